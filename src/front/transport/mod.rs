//! How bytes get to and from a client: TCP and Unix sockets, the PROXY header that may come first, and TLS.

mod certificates;
mod listener;
pub mod proxy_header;
mod stream;
pub mod tls;
pub mod token;

use std::io;
use std::os::fd::BorrowedFd;

pub use self::certificates::{Certificates, Security};
pub use self::listener::{Listener, Passed};
pub use self::stream::Stream;
use self::tls::Tls;
use crate::http::Peer;

/// Where a response's bytes leave. Transfers return `None` when they must wait, and are then offered the same bytes again.
pub trait Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<Option<usize>>;

    fn send_file(&mut self, file: BorrowedFd<'_>, offset: u64, length: u64) -> io::Result<Option<usize>>;
}

/// For an outlet that cannot take a file as it is.
pub fn read_piece(file: BorrowedFd<'_>, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut piece = vec![0; length];
    let read =
        nix::sys::uio::pread(file, &mut piece, offset.try_into().map_err(|_| io::ErrorKind::InvalidInput)?)?;
    piece.truncate(read);
    Ok(piece)
}

#[derive(Debug)]
pub enum ReadError {
    Socket,
    ProxyHeader,
}

/// A client's bytes, less what is not HTTP. Transfers return `None` when they must wait.
pub struct Transport {
    stream: Stream,
    peer: Peer,
    /// What has come of a PROXY header, while one is expected.
    proxy_header: Option<Vec<u8>>,
    tls: Option<Box<Tls>>,
}

impl Transport {
    pub fn new(stream: Stream, peer: Peer, expects_proxy_header: bool) -> Self {
        Self { stream, peer, proxy_header: expects_proxy_header.then(Vec::new), tls: None }
    }

    /// From the end of its handshake on.
    pub fn secure(&mut self, session: rustls::ServerConnection) {
        self.tls = Some(Box::new(Tls::new(session)));
        self.peer.secure = true;
    }

    /// After a PROXY header, the client that it named.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn stream_mut(&mut self) -> &mut Stream {
        &mut self.stream
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<Option<usize>, ReadError> {
        if let Some(tls) = &mut self.tls {
            return tls.read(&mut self.stream, buffer).map_err(|_| ReadError::Socket);
        }
        loop {
            let read = self.stream.read(buffer).map_err(|_| ReadError::Socket)?;
            let (Some(seen), Some(length @ 1..)) = (&mut self.proxy_header, read) else {
                return Ok(read);
            };
            seen.extend_from_slice(&buffer[..length]);
            let Some(header) = proxy_header::parse(seen).map_err(|_| ReadError::ProxyHeader)? else {
                continue;
            };
            // The header was not whole before this read, so what follows it is the end of this read.
            let following = seen.len() - header.length;
            buffer.copy_within(length - following..length, 0);
            self.peer = header.client.unwrap_or(self.peer);
            self.proxy_header = None;
            if following > 0 {
                return Ok(Some(following));
            }
        }
    }

    /// Sends what TLS has to say for itself.
    pub fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| tls.flush(&mut self.stream).map(drop))
    }

    pub fn finish_writing(&mut self) {
        match &mut self.tls {
            Some(tls) => tls.finish_writing(&mut self.stream),
            None => self.stream.finish_writing(),
        }
    }

    /// Before a close that is not to look like a fault.
    pub fn take_leave(&mut self) {
        if self.tls.is_some() {
            self.stream.start_turn();
            self.finish_writing();
        }
    }
}

impl Outlet for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        match &mut self.tls {
            Some(tls) => tls.write(&mut self.stream, bytes),
            None => self.stream.write(bytes),
        }
    }

    fn send_file(&mut self, file: BorrowedFd<'_>, offset: u64, length: u64) -> io::Result<Option<usize>> {
        let Some(tls) = &mut self.tls else { return self.stream.send_file(file, offset, length) };
        if !tls.flush(&mut self.stream)? {
            return Ok(None);
        }
        let piece = read_piece(file, offset, length.min(tls::LONGEST_WRITE as u64) as usize)?;
        if piece.is_empty() { Ok(Some(0)) } else { tls.write(&mut self.stream, &piece) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_proxy_header_is_taken_off_wherever_the_reads_split_it() {
        let input = b"PROXY TCP4 192.0.2.7 192.0.2.1 1 2\r\nPROXY again";
        for size in 1..=input.len() {
            let (poll, (mut client, server)) = (mio::Poll::new().unwrap(), UnixStream::pair().unwrap());
            server.set_nonblocking(true).unwrap();
            let stream = Stream::new(OwnedFd::from(server).into(), mio::Token(0), poll.registry()).unwrap();
            let (mut transport, mut received) = (Transport::new(stream, Peer::default(), true), Vec::new());
            for piece in input.chunks(size) {
                client.write_all(piece).unwrap();
                transport.stream_mut().start_turn();
                transport.stream_mut().assume_ready();
                let mut buffer = [0; 64];
                let length = transport.read(&mut buffer).unwrap();
                assert_ne!(length, Some(0), "that would mean the end of the input");
                received.extend_from_slice(&buffer[..length.unwrap_or(0)]);
            }
            assert_eq!((&received[..], transport.peer().port), (&b"PROXY again"[..], Some(1)));
        }
    }
}
