//! A bounded queue of lines, and the thread that writes them to a file or a standard stream.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Bytes that may wait for a slow reader, beyond those being written.
const CAPACITY: usize = 2 << 20;

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Of all logs, since the start.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    fn with<T>(self, act: impl FnOnce(BorrowedFd) -> T) -> T {
        match self {
            Self::Stdout => act(io::stdout().as_fd()),
            Self::Stderr => act(io::stderr().as_fd()),
        }
    }

    /// Whether it is a pipe or a socket, whose reader may stall.
    pub fn can_block(self) -> bool {
        self.with(|stream| {
            let kind = nix::sys::stat::fstat(stream).map(|found| found.st_mode & libc::S_IFMT);
            !stream.is_terminal() && matches!(kind, Ok(libc::S_IFIFO | libc::S_IFSOCK))
        })
    }
}

pub struct LogFile {
    path: PathBuf,
    file: File,
}

pub fn open(path: &Path) -> io::Result<LogFile> {
    // Without O_NONBLOCK, opening a named pipe would wait for its reader.
    let opened = OpenOptions::new().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path);
    match opened {
        Ok(file) => Ok(LogFile { path: path.to_owned(), file }),
        Err(error) => {
            let message = format!("cannot open the log file {}: {error}", path.display());
            Err(io::Error::new(error.kind(), message))
        }
    }
}

pub struct Sink {
    name: &'static str,
    /// Where lines go while there is no file.
    stream: Stream,
    queue: Mutex<Queue>,
    has_work: Condvar,
    is_done: Condvar,
}

struct Queue {
    lines: Vec<u8>,
    dropped: usize,
    file: Option<Arc<LogFile>>,
    reopen: bool,
    writer: Writer,
}

#[derive(PartialEq)]
enum Writer {
    Unstarted,
    Idle,
    Busy,
}

impl Sink {
    pub const fn new(name: &'static str, stream: Stream) -> Self {
        let queue =
            Queue { lines: Vec::new(), dropped: 0, file: None, reopen: false, writer: Writer::Unstarted };
        Self { name, stream, queue: Mutex::new(queue), has_work: Condvar::new(), is_done: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues whole lines, or counts them as dropped.
    pub fn push(&'static self, lines: &[u8]) {
        let mut queue = self.lock();
        if queue.lines.len() + lines.len() > CAPACITY {
            let count = count_lines(lines).max(1);
            queue.dropped += count;
            DROPPED.fetch_add(count as u64, Relaxed);
        } else {
            queue.lines.extend_from_slice(lines);
            if !lines.ends_with(b"\n") {
                queue.lines.push(b'\n');
            }
        }
        self.wake(&mut queue);
    }

    pub fn redirect(&self, file: Option<LogFile>) {
        self.lock().file = file.map(Arc::new);
    }

    pub fn reopen(&'static self) {
        let mut queue = self.lock();
        if queue.file.is_some() {
            queue.reopen = true;
            self.wake(&mut queue);
        }
    }

    pub fn flush(&self, deadline: Instant) {
        let patience = deadline.saturating_duration_since(Instant::now());
        let is_busy = |queue: &mut Queue| queue.writer == Writer::Busy;
        drop(self.is_done.wait_timeout_while(self.lock(), patience, is_busy));
    }

    fn wake(&'static self, queue: &mut Queue) {
        match queue.writer {
            Writer::Busy => return,
            Writer::Idle => self.has_work.notify_one(),
            Writer::Unstarted => {
                // If there is no room for a thread now, the next line tries again.
                if thread::Builder::new().name("log".into()).spawn(|| self.run()).is_err() {
                    return;
                }
            }
        }
        queue.writer = Writer::Busy;
    }

    fn run(&self) {
        let mut lost = 0;
        loop {
            let mut queue = self.lock();
            while queue.lines.is_empty() && queue.dropped == 0 && !queue.reopen {
                queue.writer = Writer::Idle;
                self.is_done.notify_all();
                queue = self.has_work.wait(queue).unwrap_or_else(PoisonError::into_inner);
            }
            let lines = mem::take(&mut queue.lines);
            lost += mem::take(&mut queue.dropped);
            let (mut file, reopen) = (queue.file.clone(), mem::take(&mut queue.reopen));
            drop(queue);

            if reopen {
                file = file.map(|old| self.replace(old));
            }
            let failed = match &file {
                Some(log) => write_lines(log.file.as_fd(), &lines),
                None => self.stream.with(|stream| write_lines(stream, &lines)),
            };
            lost += failed;
            DROPPED.fetch_add(failed as u64, Relaxed);
            // Only once writes work again, or the report would be lost too, and so on for ever.
            if failed == 0 && lost > 0 {
                let message = format!("dropped {lost} lines that the {} could not take", self.name);
                super::warn("log_dropped", message).field("lines", mem::take(&mut lost)).emit();
            }
        }
    }

    fn replace(&self, old: Arc<LogFile>) -> Arc<LogFile> {
        match open(&old.path) {
            Ok(new) => {
                let new = Arc::new(new);
                // A reload may have named another file meanwhile.
                if let Some(file) = self.lock().file.as_mut().filter(|file| Arc::ptr_eq(file, &old)) {
                    *file = new.clone();
                }
                new
            }
            Err(error) => {
                super::error("log_reopen_failed", format!("{error}; the old file stays in use")).emit();
                old
            }
        }
    }
}

fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// Writes pieces that a pipe keeps whole, so that writers who share one do not cut into each
/// other's lines. Returns how many lines could not be written.
fn write_lines(output: BorrowedFd, mut lines: &[u8]) -> usize {
    while !lines.is_empty() {
        let end = memchr::memrchr(b'\n', &lines[..lines.len().min(libc::PIPE_BUF)])
            .or_else(|| memchr::memchr(b'\n', lines))
            .unwrap_or(lines.len() - 1);
        match nix::unistd::write(output, &lines[..=end]) {
            Ok(written @ 1..) => lines = &lines[written..],
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) => {
                let _ = poll(&mut [PollFd::new(output, PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Ok(0) | Err(_) => break,
        }
    }
    count_lines(lines)
}
