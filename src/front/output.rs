//! The bytes that wait for a client to read them: first in memory, then in spool files.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use super::descriptors::{Claim, Descriptors, Exhausted};
use super::settings::Buffering;
use super::spool::{Spool, SpoolError, SpoolFile};
use super::wire::Wire;

/// Bounds the descriptors that an app can pile up behind one slow client.
const MOST_SEGMENTS: usize = 1024;

/// Each holds what is left to send of it.
enum Segment {
    Memory(VecDeque<u8>),
    Spooled { file: SpoolFile, sent: u64 },
    File { file: OwnedFd, range: Range<u64>, _claim: Claim },
}

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("the client has gone")]
    Socket,
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error("cannot send its file: {0}")]
    File(io::Error),
    #[error("too many of its files are waiting")]
    TooManyFiles,
    #[error(transparent)]
    NoDescriptor(#[from] Exhausted),
}

#[derive(Default)]
pub struct Output {
    segments: VecDeque<Segment>,
    in_memory: usize,
    spooled: u64,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// The app's own files do not count.
    pub fn buffered(&self) -> u64 {
        self.in_memory as u64 + self.spooled
    }

    /// Writes what the socket takes at once, and keeps the rest.
    pub fn send(
        &mut self,
        mut bytes: &[u8],
        wire: &mut Wire,
        spool: &Spool,
        descriptors: &Descriptors,
        buffering: &Buffering,
    ) -> Result<(), OutputError> {
        if self.is_empty() && !bytes.is_empty() {
            let written = wire.write(bytes).map_err(|_| OutputError::Socket)?;
            bytes = &bytes[written.unwrap_or(0)..];
        }
        if bytes.is_empty() {
            return Ok(());
        }
        let fits_memory = self.in_memory + bytes.len() <= buffering.in_memory;
        match self.segments.back_mut() {
            // A file's space returns only when all of it is sent, so a long stream moves on to new ones.
            Some(Segment::Spooled { file, .. }) if file.length() < buffering.file_length() => {
                spool.append(file, bytes)?;
                self.spooled += bytes.len() as u64;
            }
            Some(Segment::Memory(buffer)) if fits_memory => {
                buffer.extend(bytes);
                self.in_memory += bytes.len();
            }
            _ if fits_memory => {
                self.segments.push_back(Segment::Memory(bytes.to_vec().into()));
                self.in_memory += bytes.len();
            }
            _ => {
                let mut file = spool.create(descriptors.claim()?)?;
                spool.append(&mut file, bytes)?;
                self.segments.push_back(Segment::Spooled { file, sent: 0 });
                self.spooled += bytes.len() as u64;
            }
        }
        Ok(())
    }

    pub fn queue_file(
        &mut self,
        file: OwnedFd,
        range: Range<u64>,
        descriptors: &Descriptors,
    ) -> Result<(), OutputError> {
        if self.segments.len() >= MOST_SEGMENTS {
            return Err(OutputError::TooManyFiles);
        }
        if !range.is_empty() {
            self.segments.push_back(Segment::File { file, range, _claim: descriptors.claim()? });
        }
        Ok(())
    }

    /// Returns whether anything was written.
    pub fn flush(&mut self, wire: &mut Wire) -> Result<bool, OutputError> {
        let mut progressed = false;
        while let Some(segment) = self.segments.front_mut() {
            let Some(length) = segment.write(wire)? else {
                break;
            };
            progressed = true;
            let finished = match segment {
                Segment::Memory(buffer) => {
                    buffer.drain(..length);
                    self.in_memory -= length;
                    buffer.is_empty()
                }
                Segment::Spooled { file, sent } => {
                    *sent += length as u64;
                    self.spooled -= length as u64;
                    *sent == file.length()
                }
                Segment::File { range, .. } => {
                    range.start += length as u64;
                    range.is_empty()
                }
            };
            if finished {
                self.segments.pop_front();
            }
        }
        if progressed && self.is_empty() {
            self.segments = VecDeque::new();
        }
        Ok(progressed)
    }
}

impl Segment {
    fn write(&self, wire: &mut Wire) -> Result<Option<usize>, OutputError> {
        let (file, range) = match self {
            Self::Memory(buffer) => return wire.write(buffer.as_slices().0).map_err(|_| OutputError::Socket),
            Self::Spooled { file, sent } => (file.as_fd(), *sent..file.length()),
            Self::File { file, range, .. } => (file.as_fd(), range.clone()),
        };
        match wire.send_file(file, range.start, range.end - range.start) {
            Ok(Some(0)) => Err(OutputError::File(io::Error::other("it is shorter than announced"))),
            Ok(sent) => Ok(sent),
            Err(error) => Err(match error.kind() {
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::TimedOut => {
                    OutputError::Socket
                }
                _ => OutputError::File(error),
            }),
        }
    }
}
