//! A request's head as CGI variables. `docs/internals/protocol.md` lists them.

use std::net::IpAddr;
use std::time::Duration;

use crate::http::syntax::push_decimal;
use crate::http::{RequestHead, same_name};

/// More than the names and values take that are not copied from the head.
const FIXED_SIZE: usize = 256;

/// The most bytes that [`Variables::push_head`] can write for `head`. ASGI's pairs take no more.
pub fn size_bound(head: &RequestHead) -> usize {
    // The target and the host are written twice.
    2 * head.size() + FIXED_SIZE
}

/// Appends names and values in turn, each followed by a NUL.
pub struct Variables<'a> {
    out: &'a mut Vec<u8>,
    strings: u32,
    has_request_start: bool,
}

impl<'a> Variables<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, strings: 0, has_request_start: false }
    }

    /// How many names and values it has written.
    pub fn strings(&self) -> u32 {
        self.strings
    }

    pub fn push_head(&mut self, head: &RequestHead, protocol: &str) {
        self.push("REQUEST_METHOD", head.method_bytes());
        self.push("PATH_INFO", head.path());
        self.push("QUERY_STRING", head.query());
        self.push("REQUEST_URI", head.target());
        self.push("SERVER_PROTOCOL", protocol.as_bytes());
        self.push_fields(head);
        let (address, port) = head.client();
        if let Some(port) = port {
            self.push_number("REMOTE_PORT", port);
        }
        self.push_with("REMOTE_ADDR", |out| push_address(out, address));
        self.push("REQUEST_SCHEME", head.scheme().as_bytes());
        if let Some(authority) = head.authority() {
            self.push("HTTP_HOST", authority);
        }
        self.push("SERVER_NAME", head.host());
        self.push_number("SERVER_PORT", head.port());
    }

    /// Does nothing if a trusted proxy has told its own time. `time` is since the Unix epoch.
    pub fn push_request_start(&mut self, time: Duration) {
        if !self.has_request_start {
            self.push_with("HTTP_X_REQUEST_START", |out| push_request_start(out, time));
        }
    }

    #[inline]
    pub fn push_number(&mut self, name: &str, number: impl itoa::Integer) {
        self.push_with(name, |out| push_decimal(out, number));
    }

    /// A name can be given only once, so its first field brings the values of the later ones.
    fn push_fields(&mut self, head: &RequestHead) {
        let repeats = possible_repeats(head);
        for (index, (name, value)) in head.fields().enumerate() {
            let may_repeat = repeats & name_bit(name) != 0;
            if may_repeat && head.fields().take(index).any(|(earlier, _)| same_name(earlier, name)) {
                continue;
            }
            let start = self.out.len();
            self.out.extend_from_slice(b"HTTP_");
            self.out.extend(name.iter().map(|&byte| variable_byte(byte)));
            let mut separator = b", ";
            match &self.out[start + b"HTTP_".len()..] {
                // As HTTP_PROXY, the last would redirect the app's own outgoing requests.
                b"CONTENT_LENGTH" | b"TRANSFER_ENCODING" | b"PROXY" => {
                    self.out.truncate(start);
                    continue;
                }
                b"CONTENT_TYPE" => drop(self.out.drain(start..start + b"HTTP_".len())),
                b"COOKIE" => separator = b"; ",
                b"X_REQUEST_START" => self.has_request_start = true,
                _ => {}
            }
            self.push_value(|out| {
                out.extend_from_slice(value);
                if may_repeat {
                    for repeat in head.values(name).skip(1) {
                        out.extend_from_slice(separator);
                        out.extend_from_slice(repeat);
                    }
                }
            });
        }
    }

    #[inline]
    pub fn push(&mut self, name: &str, value: &[u8]) {
        self.push_with(name, |out| out.extend_from_slice(value));
    }

    #[inline]
    fn push_with(&mut self, name: &str, write_value: impl FnOnce(&mut Vec<u8>)) {
        self.out.extend_from_slice(name.as_bytes());
        self.push_value(write_value);
    }

    /// Ends the name just written, and adds its value.
    #[inline]
    fn push_value(&mut self, write_value: impl FnOnce(&mut Vec<u8>)) {
        self.out.push(0);
        write_value(self.out);
        self.out.push(0);
        self.strings += 2;
    }
}

/// The bits that two or more names have. A field with any other bit needs no search for repeats.
fn possible_repeats(head: &RequestHead) -> u64 {
    let bits = head.fields().map(|(name, _)| name_bit(name));
    bits.fold((0, 0), |(once, twice), bit| (once | bit, twice | once & bit)).1
}

fn name_bit(name: &[u8]) -> u64 {
    let last = name.last().map_or(0, |&byte| variable_byte(byte));
    1 << ((name.len() * 7 + usize::from(last)) % 64)
}

fn variable_byte(byte: u8) -> u8 {
    if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() }
}

pub fn push_request_start(out: &mut Vec<u8>, time: Duration) {
    out.extend_from_slice(b"t=");
    push_decimal(out, time.as_secs());
    let digit = |unit: u32| b'0' + (time.subsec_millis() / unit % 10) as u8;
    out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
}

pub fn push_address(out: &mut Vec<u8>, address: IpAddr) {
    match address {
        IpAddr::V4(address) => {
            for octet in address.octets() {
                push_decimal(out, octet);
                out.push(b'.');
            }
            out.pop();
        }
        IpAddr::V6(address) => out.extend_from_slice(address.to_string().as_bytes()),
    }
}
