//! Carries the app's output to a queue, in whole lines, so that writing it never stalls a worker.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::sink::Sink;

/// A line with no end is passed on in pieces of this size. It is also what a pipe holds.
const LONGEST_LINE: usize = 64 << 10;

/// One pipe for all lineages, made at the first use.
pub struct Relay {
    sink: fn() -> &'static Sink,
    pipe: Mutex<Option<Pipe>>,
}

struct Pipe {
    reader: Arc<PipeReader>,
    writer: PipeWriter,
    unfinished: Vec<u8>,
}

impl Relay {
    pub const fn new(sink: fn() -> &'static Sink) -> Self {
        Self { sink, pipe: Mutex::new(None) }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Pipe>> {
        self.pipe.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The end for a mold to write to.
    pub fn input(&'static self) -> io::Result<PipeWriter> {
        let mut pipe = self.lock();
        if let Some(pipe) = &*pipe {
            return pipe.writer.try_clone();
        }
        let (reader, writer) = io::pipe()?;
        let reader = Arc::new(reader);
        let watched = reader.clone();
        thread::Builder::new().name("app output".into()).spawn(move || {
            loop {
                is_readable(&watched, PollTimeout::NONE);
                if let Some(pipe) = &mut *self.lock() {
                    pipe.forward((self.sink)());
                }
            }
        })?;
        pipe.insert(Pipe { reader, writer, unfinished: Vec::new() }).writer.try_clone()
    }

    /// Passes on what the app has written so far, even half a line.
    pub fn drain(&self) {
        if let Some(pipe) = &mut *self.lock() {
            pipe.forward((self.sink)());
            if !pipe.unfinished.is_empty() {
                (self.sink)().push(&std::mem::take(&mut pipe.unfinished));
            }
        }
    }
}

impl Pipe {
    fn forward(&mut self, sink: &'static Sink) {
        if !is_readable(&self.reader, PollTimeout::ZERO) {
            return;
        }
        let mut buffer = [0; LONGEST_LINE];
        let length = (&*self.reader).read(&mut buffer).unwrap_or(0);
        self.unfinished.extend_from_slice(&buffer[..length]);
        let end = match memchr::memrchr(b'\n', &self.unfinished) {
            Some(newline) => newline + 1,
            None if self.unfinished.len() >= LONGEST_LINE => self.unfinished.len(),
            None => return,
        };
        sink.push(&self.unfinished[..end]);
        self.unfinished.drain(..end);
    }
}

fn is_readable(reader: &PipeReader, wait: PollTimeout) -> bool {
    poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], wait) == Ok(1)
}
