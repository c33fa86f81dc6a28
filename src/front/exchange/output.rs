//! The bytes that wait for a client to read them.
//!
//! They gather in memory, and past `spool.threshold` move to spool files, one write at a time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use crate::front::descriptors::{Claim, Descriptors, Exhausted};
use crate::front::settings::Buffering;
use crate::front::spool::{Spool, SpoolError, SpoolWriter};
use crate::front::transport::Outlet;

/// Bounds the descriptors that an app can pile up behind one slow client.
const MOST_SEGMENTS: usize = 1024;

/// What may gather during a write, beyond `spool.threshold`, before the app must wait for the disk.
const MOST_BACKLOG: usize = 256 * 1024;

/// Each holds what is left to send of it.
enum Segment {
    Memory(VecDeque<u8>),
    Spooled { file: SpoolWriter, sent: u64 },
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
    failure: Option<Box<OutputError>>,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// The app's own files do not count.
    pub fn buffered(&self) -> u64 {
        self.in_memory as u64 + self.spooled
    }

    /// Why some bytes could be neither written nor kept. From then on it takes no more.
    pub fn failure(&self) -> Option<&OutputError> {
        self.failure.as_deref()
    }

    /// Whether bytes have come faster than the spool takes them.
    pub fn is_backlogged(&self, buffering: &Buffering) -> bool {
        self.in_memory.saturating_sub(buffering.in_memory) > MOST_BACKLOG
    }

    /// Whether more may be read for it from a socket of the app's, which no credit holds back.
    pub fn has_room(&self, buffering: &Buffering) -> bool {
        self.buffered() <= buffering.window && !self.is_backlogged(buffering)
    }

    /// Whether the next bytes are in a file that is being written.
    pub fn awaits_spool(&self) -> bool {
        self.segments.front().is_some_and(Segment::is_writing)
    }

    /// Writes what the client takes at once, and keeps the rest. [`Self::spill`] follows.
    pub fn send(&mut self, mut bytes: &[u8], client: &mut impl Outlet) {
        if self.failure.is_some() || bytes.is_empty() {
            return;
        }
        if self.is_empty() {
            match client.write(bytes) {
                Ok(Some(written)) if written == bytes.len() => return,
                Ok(written) => bytes = &bytes[written.unwrap_or(0)..],
                Err(_) => return self.fail(OutputError::Socket),
            }
        }
        self.in_memory += bytes.len();
        match self.segments.back_mut() {
            Some(Segment::Memory(buffer)) => buffer.extend(bytes),
            _ => self.segments.push_back(Segment::Memory(bytes.to_vec().into())),
        }
    }

    pub fn queue_file(&mut self, file: OwnedFd, range: Range<u64>, descriptors: &Descriptors) {
        if self.segments.len() >= MOST_SEGMENTS {
            self.fail(OutputError::TooManyFiles);
        } else if self.failure.is_none() && !range.is_empty() {
            match descriptors.claim() {
                Ok(claim) => self.segments.push_back(Segment::File { file, range, _claim: claim }),
                Err(exhausted) => self.fail(exhausted.into()),
            }
        }
    }

    /// Returns whether anything was written.
    pub fn flush(&mut self, client: &mut impl Outlet) -> bool {
        if let Err(error) = self.segments.iter_mut().try_for_each(Segment::poll) {
            self.fail(error.into());
        }
        let mut progressed = false;
        while let Some(segment) = self.segments.front_mut() {
            let length = match segment.write(client) {
                Ok(Some(length)) => length,
                Ok(None) => break,
                Err(error) => {
                    self.fail(error);
                    break;
                }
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
        progressed
    }

    /// Starts a write to the spool, if memory holds too much. `slot` gets a turn when it has ended.
    pub fn spill(
        &mut self,
        spool: &mut Spool,
        descriptors: &Descriptors,
        buffering: &Buffering,
        slot: usize,
    ) {
        if self.in_memory <= buffering.in_memory || self.segments.iter().any(Segment::is_writing) {
            return;
        }
        let Some((index, bytes)) = self.take_largest_buffer() else { return };
        let length = bytes.len() as u64;
        self.in_memory -= bytes.len();
        self.spooled += length;
        let started = match index.checked_sub(1).map(|before| &mut self.segments[before]) {
            // A file's space returns only when all of it is sent, so a long stream moves on to new ones.
            Some(Segment::Spooled { file, .. }) if file.length() + length <= buffering.file_length() => {
                spool.append(file, bytes)
            }
            _ => (descriptors.claim().map_err(SpoolError::from))
                .and_then(|claim| spool.create(claim, bytes, slot))
                .map(|file| self.segments.insert(index, Segment::Spooled { file, sent: 0 })),
        };
        if let Err(error) = started {
            // Nothing may be sent that follows the gap.
            self.segments.truncate(index);
            self.fail(error.into());
        }
    }

    /// With the place that it had. There are several only where the app's files lie between them.
    fn take_largest_buffer(&mut self) -> Option<(usize, Vec<u8>)> {
        let buffers = self.segments.iter_mut().enumerate().filter_map(|(index, segment)| match segment {
            Segment::Memory(buffer) => Some((index, buffer)),
            _ => None,
        });
        let (index, buffer) = buffers.max_by_key(|(_, buffer)| buffer.len())?;
        let bytes = mem::take(buffer).into();
        self.segments.remove(index);
        Some((index, bytes))
    }

    fn fail(&mut self, error: OutputError) {
        self.failure.get_or_insert_with(|| Box::new(error));
    }
}

impl Segment {
    fn is_writing(&self) -> bool {
        matches!(self, Self::Spooled { file, .. } if file.is_writing())
    }

    fn poll(&mut self) -> Result<(), SpoolError> {
        if let Self::Spooled { file, .. } = self { file.poll() } else { Ok(()) }
    }

    fn write(&self, client: &mut impl Outlet) -> Result<Option<usize>, OutputError> {
        let (file, range) = match self {
            Self::Memory(buffer) => {
                return client.write(buffer.as_slices().0).map_err(|_| OutputError::Socket);
            }
            Self::Spooled { file, sent } => match file.file() {
                Some(descriptor) => (descriptor, *sent..file.length()),
                None => return Ok(None),
            },
            Self::File { file, range, .. } => (file.as_fd(), range.clone()),
        };
        match client.send_file(file, range.start, range.end - range.start) {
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
