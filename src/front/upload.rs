//! A request's body while it arrives.

use super::Body;
use super::descriptors::Descriptors;
use super::spool::{Spool, SpoolError, SpoolFile};

/// Once there is a file, the buffer gathers small pieces for it.
pub struct Upload {
    buffer: Vec<u8>,
    room: usize,
    file: Option<SpoolFile>,
}

impl Upload {
    /// A body longer than `room` goes to a file.
    pub fn new(room: usize) -> Self {
        Self { buffer: Vec::new(), room, file: None }
    }

    pub fn push(&mut self, data: &[u8], spool: &Spool, descriptors: &Descriptors) -> Result<(), SpoolError> {
        if self.buffer.len() + data.len() <= self.room {
            self.buffer.extend_from_slice(data);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(spool.create(descriptors.claim_for_upload()?)?),
        };
        spool.append(file, &std::mem::take(&mut self.buffer))?;
        spool.append(file, data)
    }

    pub fn finish(self, spool: &Spool) -> Result<Body, SpoolError> {
        let Some(mut file) = self.file else {
            return Ok(Body::Memory(self.buffer));
        };
        spool.append(&mut file, &self.buffer)?;
        Ok(Body::Spooled(file))
    }
}
