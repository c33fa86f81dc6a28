//! Unlinked files for large bodies, under one cap.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::descriptors::{Claim, Exhausted};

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
    pub directory: PathBuf,
    pub total: u64,
    used: Arc<AtomicU64>,
}

/// An unlinked file, counted against `spool.total` until it is dropped.
#[derive(Debug)]
pub struct SpoolFile {
    file: File,
    length: u64,
    used: Arc<AtomicU64>,
    _claim: Claim,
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
    pub fn new(directory: PathBuf, total: u64) -> io::Result<Self> {
        check_directory(&directory)?;
        Ok(Self { directory, total, used: Arc::default() })
    }

    pub fn check_room(&self, length: u64) -> Result<(), SpoolError> {
        let room = self.total.saturating_sub(self.used.load(Relaxed));
        if length <= room { Ok(()) } else { Err(SpoolError::Full) }
    }

    pub fn create(&self, claim: Claim) -> Result<SpoolFile, SpoolError> {
        let file = tempfile::tempfile_in(&self.directory)?;
        Ok(SpoolFile { file, length: 0, used: Arc::clone(&self.used), _claim: claim })
    }

    pub fn append(&self, file: &mut SpoolFile, bytes: &[u8]) -> Result<(), SpoolError> {
        let length = bytes.len() as u64;
        self.check_room(length)?;
        file.file.write_all_at(bytes, file.length)?;
        file.length += length;
        self.used.fetch_add(length, Relaxed);
        Ok(())
    }
}

impl SpoolFile {
    pub fn length(&self) -> u64 {
        self.length
    }
}

impl AsFd for SpoolFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for SpoolFile {
    fn drop(&mut self) {
        self.used.fetch_sub(self.length, Relaxed);
    }
}
