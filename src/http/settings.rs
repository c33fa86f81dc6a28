//! The part of the configuration that HTTP obeys.

use std::net::IpAddr;

use crate::config::{Config, Trusted};

#[derive(Clone, Debug)]
pub struct Settings {
    pub limits: Limits,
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
            },
            trusted: config.proxy.trusted.clone(),
            underscore_headers: config.http.underscore_headers.clone(),
        }
    }

    /// Whether a field of this name may reach the app. `X_Foo` would pass for the `X-Foo` that a proxy vouches for.
    pub(super) fn admits(&self, name: &str) -> bool {
        !name.contains('_') || self.underscore_headers.iter().any(|listed| listed.eq_ignore_ascii_case(name))
    }

    /// `address` is None for a peer on a Unix socket.
    pub fn trusts(&self, address: Option<IpAddr>) -> bool {
        self.trusted.all || address.map_or(self.trusted.unix, |address| self.trusted.contains(address))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(&Config::default())
    }
}
