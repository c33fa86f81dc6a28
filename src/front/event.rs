//! What the front tells the monitor.

use std::time::Duration;

use super::SpoolFile;
use crate::http::variable;

/// Who answers the requests of a listener.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Service {
    App,
    Control,
    Metrics,
}

/// One request and its response. Never reused, so a call with a stale one does nothing.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Exchange {
    pub(super) slot: usize,
    pub(super) serial: u64,
}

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
        str::from_utf8(self.variable("REQUEST_METHOD")).unwrap_or_default()
    }

    /// Not decoded, and without the query.
    pub fn path(&self) -> &[u8] {
        self.variable("PATH_INFO")
    }

    /// Empty if the request has none of that name.
    pub fn variable(&self, name: &str) -> &[u8] {
        variable(&self.environment, name).unwrap_or_default()
    }
}

#[derive(Debug)]
pub enum Body {
    Memory(Vec<u8>),
    Spooled(SpoolFile),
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
    Answered {
        status: u16,
        elapsed: Duration,
    },
}
