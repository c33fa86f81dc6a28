//! A request's head as ASGI wants it: a few facts, then every header as it was sent. `docs/internals/protocol.md` lists them.

use std::time::Duration;

use super::cgi::{push_address, push_request_start};
use crate::http::RequestHead;
use crate::http::syntax::push_decimal;

/// Appends strings, each followed by a NUL.
pub struct Pairs<'a> {
    out: &'a mut Vec<u8>,
    strings: u32,
    has_request_start: bool,
}

impl<'a> Pairs<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, strings: 0, has_request_start: false }
    }

    pub fn strings(&self) -> u32 {
        self.strings
    }

    pub fn push_head(&mut self, head: &RequestHead, protocol: &str) {
        self.string(|out| {
            let version = protocol.trim_start_matches("HTTP/");
            for part in [head.method_bytes(), b" ", version.as_bytes(), b" ", head.scheme().as_bytes()] {
                out.extend_from_slice(part);
            }
            if let Some(server) = head.server() {
                out.push(b' ');
                push_address(out, server.ip());
                out.push(b' ');
                push_decimal(out, server.port());
            }
        });
        self.string(|out| out.extend_from_slice(head.path()));
        self.string(|out| out.extend_from_slice(head.query()));
        let (client, port) = head.client();
        self.string(|out| push_address(out, client));
        self.string(|out| push_decimal(out, port.unwrap_or(0)));
        if let Some(authority) = head.authority() {
            self.push("host", authority);
        }
        // ASGI keeps names as they were sent, so only a framework that rewrites them could be misled.
        let underscored = head.underscored_fields().filter(|(name, _)| !head.passes_for_another(name));
        for (name, value) in head.fields().chain(underscored) {
            let start = self.out.len();
            self.out.extend(name.iter().map(u8::to_ascii_lowercase));
            match &self.out[start..] {
                b"content-length" | b"transfer-encoding" | b"proxy" => self.out.truncate(start),
                name => {
                    self.has_request_start |= name == b"x-request-start";
                    self.string(|_| {});
                    self.string(|out| out.extend_from_slice(value));
                }
            }
        }
    }

    /// Does nothing if a trusted proxy has told its own time. `time` is since the Unix epoch.
    pub fn push_request_start(&mut self, time: Duration) {
        if !self.has_request_start {
            self.string(|out| out.extend_from_slice(b"x-request-start"));
            self.string(|out| push_request_start(out, time));
        }
    }

    pub fn push(&mut self, name: &str, value: &[u8]) {
        self.string(|out| out.extend_from_slice(name.as_bytes()));
        self.string(|out| out.extend_from_slice(value));
    }

    #[inline]
    fn string(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(self.out);
        self.out.push(0);
        self.strings += 1;
    }
}
