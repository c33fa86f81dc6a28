//! The part of the configuration that HTTP obeys.

use std::net::IpAddr;

use crate::config::{Config, Timeouts, Trusted};
use crate::protocol::{HEADER_LEN, MAX_MESSAGE};

/// Left in a request's message for what the dispatcher adds.
const MESSAGE_SPARE: usize = 128;

#[derive(Clone, Debug)]
pub struct Settings {
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub trusted: Trusted,
    /// Header names with an underscore that may reach the app.
    pub underscore_headers: Vec<String>,
}

/// In bytes, but for `header_count`.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub request_line: usize,
    /// Also bounds a body's trailers.
    pub headers: usize,
    pub header_count: usize,
    pub body: u64,
    /// What one message to a worker holds of a request's strings and body together.
    pub message: usize,
}

impl Settings {
    pub fn new(config: &Config) -> Self {
        let size = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
        Self {
            limits: Limits {
                request_line: size(config.limits.request_line),
                headers: size(config.limits.headers),
                header_count: config.limits.header_count,
                body: config.limits.body.unwrap_or(u64::MAX),
                message: MAX_MESSAGE - HEADER_LEN - MESSAGE_SPARE,
            },
            timeouts: config.timeouts.clone(),
            trusted: config.proxy.trusted.clone(),
            underscore_headers: config.http.underscore_headers.clone(),
        }
    }

    /// `address` is None for a peer on a Unix socket.
    pub fn trusts(&self, address: Option<IpAddr>) -> bool {
        address.map_or(self.trusted.unix, |address| self.trusted.contains(address))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(&Config::default())
    }
}
