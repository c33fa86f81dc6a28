//! A request's body while it arrives.

use std::mem;

use super::message::Body;
use crate::front::descriptors::Descriptors;
use crate::front::spool::{Spool, SpoolError, SpoolWriter};

pub struct Upload {
    /// Once there is a file, this gathers small pieces for it.
    buffer: Vec<u8>,
    room: usize,
    file: Option<SpoolWriter>,
    ended: bool,
}

pub enum Uploaded {
    /// It has room for more.
    Partly,
    /// The client must wait until the disk has taken what it sent.
    Writing,
    Whole(Body),
}

impl Upload {
    /// A body longer than `room` goes to a file.
    pub fn new(room: usize) -> Self {
        Self { buffer: Vec::new(), room, file: None, ended: false }
    }

    /// [`Self::store`] follows, before more is read from the client.
    pub fn push(&mut self, data: &[u8]) {
        self.buffer.extend_from_slice(data);
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn is_writing(&self) -> bool {
        self.file.as_ref().is_some_and(SpoolWriter::is_writing)
    }

    /// Moves to the spool what does not belong in memory. `slot` gets a turn when that is written.
    pub fn store(
        &mut self,
        spool: &mut Spool,
        descriptors: &Descriptors,
        slot: usize,
    ) -> Result<Uploaded, SpoolError> {
        self.file.as_mut().map_or(Ok(()), SpoolWriter::poll)?;
        let overflows = self.buffer.len() > self.room;
        match &mut self.file {
            Some(file) if file.is_writing() => {}
            Some(file) if overflows || self.ended && !self.buffer.is_empty() => {
                spool.append(file, mem::take(&mut self.buffer))?;
            }
            None if overflows => {
                self.file =
                    Some(spool.create(descriptors.claim_for_upload()?, mem::take(&mut self.buffer), slot)?);
            }
            _ if self.ended => {
                let file = self.file.take().and_then(SpoolWriter::finish);
                return Ok(Uploaded::Whole(
                    file.map_or(Body::Memory(mem::take(&mut self.buffer)), Body::Spooled),
                ));
            }
            _ => return Ok(Uploaded::Partly),
        }
        Ok(Uploaded::Writing)
    }
}
