//! Unlinked files for large bodies, under one cap.
//!
//! A disk can stall, so the files are made and written on threads. A file goes to a thread for one
//! write at a time, and its connection gets a turn when it is back.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use mio::Waker;

use super::descriptors::{Claim, Exhausted};
use crate::thread_pool::ThreadPool;

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("spool.total is used up")]
    Full,
    #[error("cannot write to spool.directory: {0}")]
    Failed(#[from] io::Error),
    #[error(transparent)]
    NoDescriptor(#[from] Exhausted),
}

pub struct Spool {
    directory: Arc<Path>,
    total: u64,
    used: Arc<AtomicU64>,
    /// Each write ends by listing the slot of its connection.
    threads: ThreadPool<Vec<usize>>,
}

/// A body that is all in its file.
#[derive(Debug)]
pub struct SpoolFile {
    handle: Handle,
    space: Space,
}

/// A file that is still being filled.
pub struct SpoolWriter {
    /// None while a thread has it, and after a write has failed.
    handle: Option<Handle>,
    returned: Rc<Cell<Option<io::Result<Handle>>>>,
    space: Space,
    slot: usize,
}

#[derive(Debug)]
struct Handle {
    file: File,
    _claim: Claim,
}

/// Counted against `spool.total` until it is dropped.
#[derive(Debug)]
struct Space {
    length: u64,
    used: Arc<AtomicU64>,
}

pub fn check_directory(directory: &Path) -> io::Result<()> {
    tempfile::tempfile_in(directory).map(drop).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot use {} as spool.directory: {error}", directory.display()),
        )
    })
}

impl Spool {
    /// Fails if no file can be made in `directory`.
    pub fn new(directory: PathBuf, total: u64, waker: Arc<Waker>, now: Instant) -> io::Result<Self> {
        check_directory(&directory)?;
        Ok(Self {
            directory: directory.into(),
            total,
            used: Arc::default(),
            threads: ThreadPool::new(waker, now),
        })
    }

    pub fn reconfigure(&mut self, directory: PathBuf, total: u64) {
        self.directory = directory.into();
        self.total = total;
    }

    pub fn check_room(&self, length: u64) -> Result<(), SpoolError> {
        let room = self.total.saturating_sub(self.used.load(Relaxed));
        if length <= room { Ok(()) } else { Err(SpoolError::Full) }
    }

    /// Starts a new file with `bytes`, for the connection in `slot`.
    pub fn create(&mut self, claim: Claim, bytes: Vec<u8>, slot: usize) -> Result<SpoolWriter, SpoolError> {
        let writer =
            SpoolWriter { handle: None, returned: Rc::default(), space: self.reserve(&bytes)?, slot };
        let directory = self.directory.clone();
        self.start(&writer, move || Handle::create(&directory, claim)?.write(&bytes, 0));
        Ok(writer)
    }

    /// Starts to write `bytes` at the end of a file that no thread has.
    pub fn append(&mut self, writer: &mut SpoolWriter, bytes: Vec<u8>) -> Result<(), SpoolError> {
        let space = self.reserve(&bytes)?;
        let handle =
            writer.handle.take().ok_or_else(|| io::Error::other("an earlier write has not ended"))?;
        let offset = writer.space.length;
        writer.space.merge(space);
        self.start(writer, move || handle.write(&bytes, offset));
        Ok(())
    }

    /// The work of putting all of a body in a file, for a thread of the caller's.
    pub fn job(
        &self,
        claim: Claim,
        bytes: Vec<u8>,
    ) -> Result<impl FnOnce() -> io::Result<SpoolFile> + Send + use<>, SpoolError> {
        let (space, directory) = (self.reserve(&bytes)?, self.directory.clone());
        Ok(move || Ok(SpoolFile { handle: Handle::create(&directory, claim)?.write(&bytes, 0)?, space }))
    }

    /// Returns the slots of the connections whose writes have ended, or have been given up.
    pub fn ended_writes(&mut self, now: Instant) -> Vec<usize> {
        let mut slots = Vec::new();
        for ended in self.threads.advance(now) {
            ended.run_sequel(&mut slots);
        }
        slots
    }

    fn reserve(&self, bytes: &[u8]) -> Result<Space, SpoolError> {
        let length = bytes.len() as u64;
        self.check_room(length)?;
        self.used.fetch_add(length, Relaxed);
        Ok(Space { length, used: self.used.clone() })
    }

    fn start(&mut self, writer: &SpoolWriter, write: impl FnOnce() -> io::Result<Handle> + Send + 'static) {
        let (returned, slot) = (writer.returned.clone(), writer.slot);
        self.threads.run("writing to the spool", write, move |slots, written| {
            returned.set(Some(written.unwrap_or_else(|lost| Err(io::Error::other(lost)))));
            slots.push(slot);
        });
    }
}

impl SpoolWriter {
    /// With the write that is under way.
    pub fn length(&self) -> u64 {
        self.space.length
    }

    /// Takes the file back, if its write has ended.
    pub fn poll(&mut self) -> Result<(), SpoolError> {
        if let Some(returned) = self.returned.take() {
            self.handle = Some(returned?);
        }
        Ok(())
    }

    pub fn is_writing(&self) -> bool {
        self.handle.is_none()
    }

    /// None during a write, since some file systems would make a reader wait for it.
    pub fn file(&self) -> Option<BorrowedFd<'_>> {
        self.handle.as_ref().map(|handle| handle.file.as_fd())
    }

    /// None during a write.
    pub fn finish(self) -> Option<SpoolFile> {
        Some(SpoolFile { handle: self.handle?, space: self.space })
    }
}

impl SpoolFile {
    pub fn length(&self) -> u64 {
        self.space.length
    }
}

impl AsFd for SpoolFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.file.as_fd()
    }
}

impl Handle {
    fn create(directory: &Path, claim: Claim) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(directory)?, _claim: claim })
    }

    fn write(self, bytes: &[u8], offset: u64) -> io::Result<Self> {
        self.file.write_all_at(bytes, offset).map(|()| self)
    }
}

impl Space {
    fn merge(&mut self, mut other: Self) {
        self.length += std::mem::take(&mut other.length);
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        self.used.fetch_sub(self.length, Relaxed);
    }
}
