//! The client side of the monitor: listeners, connections, spooled bodies and relayed sockets.
//!
//! It turns sockets into whole [`Request`]s, and takes responses at any speed. What HTTP demands
//! is decided in [`crate::http`]; this module does the I/O.
#![allow(unused_variables, dead_code)]

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use crate::config::Config;

/// Poll tokens below this belong to the front.
pub const TOKEN_LIMIT: usize = 1 << (usize::BITS - 1);

/// Who answers the requests of a listener.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Service {
    App,
    Control,
    Metrics,
}

/// One request and its response. Never reused, so a call with a stale one does nothing.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Exchange(u64);

/// A request that has arrived whole.
#[derive(Debug)]
pub struct Request {
    /// The strings of the protocol's `R` message, all but `REFORK_QUEUE_TIME`.
    pub environment: Vec<u8>,
    /// How many strings that is.
    pub count: u32,
    /// In memory only if it fits a message with `environment` and 128 bytes to spare.
    pub body: Body,
}

impl Request {
    pub fn method(&self) -> &str {
        unimplemented!()
    }

    /// Not decoded, and without the query.
    pub fn path(&self) -> &[u8] {
        unimplemented!()
    }
}

#[derive(Debug)]
pub enum Body {
    Memory(Vec<u8>),
    Spooled(SpoolFile),
}

/// An unlinked file, counted against `spool.total` until it is dropped. Implements `AsFd`.
#[derive(Debug)]
pub struct SpoolFile(File);

impl std::os::fd::AsFd for SpoolFile {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Debug)]
pub enum Event {
    Request(Exchange, Service, Request),
    /// The response can no longer be delivered: the client left, or stopped reading.
    Gone(Exchange),
    /// This many more body bytes of an unfinished response are no longer waiting.
    /// Batched, but always in time for an app that has used up `limits.response_buffer`.
    Credit(Exchange, u64),
    /// A hijacked connection has ended. Follows every `hijack` that succeeded, once.
    TunnelClosed(Exchange),
    /// A response of [`Service::App`] has ended, also one that the front gave by itself.
    /// The duration runs from when the request was whole.
    Answered { status: u16, elapsed: Duration },
}

/// A response's head as the app gave it, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub status: u16,
    /// Empty for the usual one.
    pub reason: &'a [u8],
    /// Names and values in turn, each followed by a NUL.
    pub fields: &'a [u8],
}

/// The app's response broke HTTP. The front has answered 500 or cut the response off.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadResponse(pub String);

pub struct Front {}

impl Front {
    /// Fails if the spool directory cannot be used. Keeps connections below `descriptors`.
    pub fn new(registry: mio::Registry, config: &Config, descriptors: usize) -> io::Result<Self> {
        unimplemented!()
    }

    /// Applies changed limits, timeouts and trust.
    pub fn reconfigure(&mut self, config: &Config) {}

    /// Binds, and returns the address as bound. A control socket is its owner's alone. A stale
    /// Unix socket is replaced, and ours are unlinked when closed. Errors name address and cause.
    pub fn listen(&mut self, address: &crate::config::Address, service: Service) -> io::Result<String> {
        unimplemented!()
    }

    /// Serves the app on a listener from systemd, which is never unlinked or shut down.
    pub fn adopt(&mut self, listener: OwnedFd) -> io::Result<String> {
        unimplemented!()
    }

    pub fn ready(&mut self, event: &mio::event::Event, now: Instant) {}

    /// Called once in every turn of the loop: continues unfinished I/O and enforces deadlines.
    pub fn tick(&mut self, now: Instant) {}

    /// When `tick` next has work. Cheap.
    pub fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Any other method may add events.
    pub fn next_event(&mut self) -> Option<Event> {
        None
    }

    pub fn early_hints(&mut self, exchange: Exchange, fields: &[u8], now: Instant) -> Result<(), BadResponse> {
        Ok(())
    }

    pub fn head(&mut self, exchange: Exchange, head: Head<'_>, body: &[u8], end: bool, now: Instant) -> Result<(), BadResponse> {
        Ok(())
    }

    pub fn body(&mut self, exchange: Exchange, body: &[u8], end: bool, now: Instant) -> Result<(), BadResponse> {
        Ok(())
    }

    pub fn file(&mut self, exchange: Exchange, file: OwnedFd, range: std::ops::Range<u64>, end: bool, now: Instant) -> Result<(), BadResponse> {
        Ok(())
    }

    /// Relays between the client and `socket`, after writing `head` if there is one.
    /// If the client has already gone, `TunnelClosed` follows at once.
    pub fn hijack(&mut self, exchange: Exchange, head: Option<Head<'_>>, socket: OwnedFd, now: Instant) -> Result<(), BadResponse> {
        Ok(())
    }

    /// Ends an exchange that the app will not finish: with `status` and `cause` as plain text if
    /// no head was given yet, and otherwise by cutting it off after what was already given.
    /// Also closes a tunnel. Does nothing to a response that has ended.
    pub fn fail(&mut self, exchange: Exchange, status: u16, cause: &str, now: Instant) {}

    /// From now on every response of the app closes its connection.
    pub fn stop_keep_alive(&mut self) {}

    /// Accepts what waits in the app listeners' backlogs and closes them. Idle connections get a
    /// short grace, in case a request is on its way.
    pub fn stop_accepting(&mut self, now: Instant) {}

    /// Open connections of [`Service::App`].
    pub fn connections(&self) -> usize {
        0
    }
}
