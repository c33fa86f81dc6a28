//! A non-blocking stream socket, with what edge-triggered polling has said of it.
//!
//! It makes no system call that it knows will block, and only so many in one turn.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::sys::sendfile::sendfile64;
use socket2::Socket;

const CALLS_PER_TURN: u8 = 8;
const LARGEST_SENDFILE: u64 = 512 * 1024;

/// Transfers return `None` when they must wait, for an event or for the next turn.
pub struct Stream {
    socket: Socket,
    token: Token,
    calls_left: u8,
    readable: bool,
    writable: bool,
    watches_writes: bool,
    peer_finished: bool,
    hung_up: bool,
}

impl Stream {
    pub fn new(socket: Socket, token: Token, registry: &Registry) -> io::Result<Self> {
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self {
            socket,
            token,
            calls_left: CALLS_PER_TURN,
            readable: false,
            writable: true,
            watches_writes: false,
            peer_finished: false,
            hung_up: false,
        })
    }

    /// Ignores the events of other sockets.
    pub fn notice(&mut self, event: &Event) {
        if event.token() == self.token {
            self.hung_up |= event.is_error() || event.is_write_closed();
            self.peer_finished |= event.is_read_closed() || self.hung_up;
            self.readable |= event.is_readable() || self.peer_finished;
            self.writable |= event.is_writable() || self.hung_up;
        }
    }

    /// Makes the next transfers ask the kernel, whatever the events have said.
    pub fn assume_ready(&mut self) {
        self.readable = true;
        self.writable = true;
    }

    pub fn start_turn(&mut self) {
        self.calls_left = CALLS_PER_TURN;
    }

    /// Leaves what remains to the next turn.
    pub fn give_up_turn(&mut self) {
        self.calls_left = 0;
    }

    /// Returns whether it needs another turn, for which no event will come.
    pub fn end_turn(&mut self, registry: &Registry) -> io::Result<bool> {
        // Most connections never fill their buffer, and are spared this call and those events.
        if !self.writable && !self.watches_writes {
            let interest = Interest::READABLE | Interest::WRITABLE;
            registry.reregister(&mut SourceFd(&self.socket.as_raw_fd()), self.token, interest)?;
            self.watches_writes = true;
        }
        Ok(self.calls_left == 0)
    }

    pub fn may_have_input(&self) -> bool {
        self.readable
    }

    pub fn is_full(&self) -> bool {
        !self.writable
    }

    /// The peer will send no more than it has, though it may still read.
    pub fn peer_finished(&self) -> bool {
        self.peer_finished
    }

    /// Nothing more can be written.
    pub fn hung_up(&self) -> bool {
        self.hung_up
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let read = attempt(&mut self.readable, &mut self.calls_left, || (&self.socket).read(buffer))?;
        // A short read has emptied the socket, and whatever comes next brings an event.
        if read.is_some_and(|length| (1..buffer.len()).contains(&length)) && !self.peer_finished {
            self.readable = false;
        }
        Ok(read)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        attempt(&mut self.writable, &mut self.calls_left, || self.socket.send(bytes))
    }

    pub fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<Option<usize>> {
        attempt(&mut self.writable, &mut self.calls_left, || self.socket.send_vectored(parts))
    }

    pub fn send_file(&mut self, file: BorrowedFd<'_>, offset: u64, length: u64) -> io::Result<Option<usize>> {
        let mut offset = offset.try_into().map_err(|_| ErrorKind::InvalidInput)?;
        let length = length.min(LARGEST_SENDFILE) as usize;
        attempt(&mut self.writable, &mut self.calls_left, || {
            Ok(sendfile64(&self.socket, file, Some(&mut offset), length)?)
        })
    }

    pub fn finish_writing(&self) {
        // It fails only if the peer has gone, which the next event reports.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Makes the close a reset, so that the peer cannot take it for the end of a body.
    pub fn reset_on_close(&self) {
        let _ = self.socket.set_linger(Some(Duration::ZERO));
    }

    /// Closing is not enough to end the events while another process has a copy of the socket.
    pub fn deregister(&self, registry: &Registry) {
        let _ = registry.deregister(&mut SourceFd(&self.socket.as_raw_fd()));
    }
}

fn attempt(
    ready: &mut bool,
    calls_left: &mut u8,
    mut call: impl FnMut() -> io::Result<usize>,
) -> io::Result<Option<usize>> {
    while *ready && *calls_left > 0 {
        *calls_left -= 1;
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => *ready = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result.map(Some),
        }
    }
    Ok(None)
}
