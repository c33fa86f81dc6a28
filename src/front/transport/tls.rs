//! TLS on a stream, once its handshake is over.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use rustls::ServerConnection;

use super::stream::Stream;

/// Read at once, at most. With a record that the read before has cut, the plain text fits 64 KiB.
pub const LONGEST_READ: usize = 32 * 1024;
pub const LONGEST_WRITE: usize = 64 * 1024;

pub struct Tls {
    session: ServerConnection,
    /// Bytes that are encrypted, and count as unwritten until their records are out. So whoever holds
    /// them waits for the client as for any others, and offers them again.
    unreported: usize,
    /// The client has said that it sends no more.
    has_closed: bool,
    /// The stream is to be shut down once the last record is out.
    is_finishing: bool,
}

impl Tls {
    pub fn new(mut session: ServerConnection) -> Self {
        session.set_buffer_limit(None);
        Self { session, unreported: 0, has_closed: false, is_finishing: false }
    }

    /// `buffer` holds 64 KiB at least, so that nothing is left over for which no event would come.
    pub fn read(&mut self, stream: &mut Stream, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        while !self.has_closed {
            let read = stream.read(&mut buffer[..LONGEST_READ])?;
            let Some(length @ 1..) = read else { return Ok(read) };
            let mut plain = Vec::new();
            let decrypted = decrypt(&mut self.session, &buffer[..length], &mut plain);
            // That may be an alert.
            self.flush(stream)?;
            self.has_closed = decrypted?;
            if !plain.is_empty() {
                buffer.get_mut(..plain.len()).ok_or(ErrorKind::InvalidData)?.copy_from_slice(&plain);
                return Ok(Some(plain.len()));
            }
        }
        Ok(Some(0))
    }

    /// After `None`, the next call must begin with the same bytes.
    pub fn write(&mut self, stream: &mut Stream, bytes: &[u8]) -> io::Result<Option<usize>> {
        if self.unreported == 0 && self.flush(stream)? {
            self.unreported = self.session.writer().write(&bytes[..bytes.len().min(LONGEST_WRITE)])?;
        }
        if self.unreported == 0 || !self.flush(stream)? {
            return Ok(None);
        }
        let reported = self.unreported.min(bytes.len());
        self.unreported -= reported;
        Ok(Some(reported))
    }

    /// Returns whether every record is out.
    pub fn flush(&mut self, stream: &mut Stream) -> io::Result<bool> {
        let is_flushed = send_records(&mut self.session, stream)?;
        if is_flushed && std::mem::take(&mut self.is_finishing) {
            stream.finish_writing();
        }
        Ok(is_flushed)
    }

    pub fn finish_writing(&mut self, stream: &mut Stream) {
        self.session.send_close_notify();
        self.is_finishing = true;
        // It fails only if the peer has gone, which the next event reports.
        let _ = self.flush(stream);
    }
}

/// Gives all of `records` to the session. Returns whether the client has closed it.
pub fn decrypt(session: &mut ServerConnection, mut records: &[u8], plain: &mut Vec<u8>) -> io::Result<bool> {
    while !records.is_empty() && session.read_tls(&mut records)? > 0 {
        let state =
            session.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        let start = plain.len();
        plain.resize(start + state.plaintext_bytes_to_read(), 0);
        session.reader().read_exact(&mut plain[start..])?;
        if state.peer_has_closed() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns whether they are all out.
pub fn send_records(session: &mut ServerConnection, stream: &mut Stream) -> io::Result<bool> {
    while session.wants_write() {
        match session.write_tls(&mut Records(stream)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            written => written?,
        };
    }
    Ok(true)
}

struct Records<'a>(&'a mut Stream);

impl Write for Records<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)?.ok_or(ErrorKind::WouldBlock.into())
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.write_vectored(parts)?.ok_or(ErrorKind::WouldBlock.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
