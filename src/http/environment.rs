//! A request as the CGI strings that a worker gets. `docs/protocol.md` lists them.

use std::cell::LazyCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use httparse::Header;

use super::forwarded::{Hop, SchemeClaim};
use super::head::RawHead;
use super::syntax::{pairs, push_decimal};
use super::target::{Authority, Target};
use super::{Peer, Settings, Version, forwarded};

/// Room for the names and values that do not come from the head, so that one allocation does.
const USUAL_OVERHEAD: usize = 340;

/// The most that [`Environment::complete`] adds.
const COMPLETION: usize = 96;

/// Names and values in turn, each followed by a NUL. No parser lets a NUL into either.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Environment {
    pub strings: Vec<u8>,
    pub count: u32,
    /// The peer is not trusted, and its proxy headers were dropped.
    pub distrusted: bool,
    has_request_start: bool,
}

/// Looks a name up in the strings of an [`Environment`].
pub fn variable<'a>(strings: &'a [u8], name: &str) -> Option<&'a [u8]> {
    pairs(strings).find_map(|(found, value)| (found == name.as_bytes()).then_some(value))
}

impl Environment {
    pub(super) fn new(
        head: &RawHead<'_>,
        headers: &[Header<'_>],
        target: &Target<'_>,
        authority: Option<Authority<'_>>,
        peer: &Peer,
        settings: &Settings,
    ) -> Self {
        let capacity = head.length + head.target.len() + 4 * headers.len() + USUAL_OVERHEAD;
        let mut environment = Self { strings: Vec::with_capacity(capacity), ..Self::default() };
        environment.push_request_line(head, target);

        let trusted = settings.trusts(peer.address);
        let mut client = peer.address.map(|address| (address, peer.port));
        // Most requests have no proxy's header, and are spared the search.
        let secure = LazyCell::new(|| forwarded::is_secure(headers).unwrap_or(peer.secure));
        let proxied = environment.push_headers(headers, trusted, || *secure, settings);
        if proxied {
            client = forwarded::client_address(headers, &settings.trusted).or(client);
        }
        environment.push_client(client.unwrap_or((Ipv4Addr::LOCALHOST.into(), None)));
        environment.push_server(authority, peer.server, if proxied { *secure } else { peer.secure });
        environment
    }

    /// The most bytes that the strings take once complete.
    pub fn final_length(&self) -> usize {
        self.strings.len() + COMPLETION
    }

    /// Adds what is known only when the request is whole. `time` is since the Unix epoch.
    pub fn complete(&mut self, body_length: Option<u64>, time: Duration) {
        if let Some(length) = body_length {
            self.push_with("CONTENT_LENGTH", |out| push_decimal(out, length));
        }
        if !self.has_request_start {
            self.push_with("HTTP_X_REQUEST_START", |out| {
                out.extend_from_slice(b"t=");
                push_decimal(out, time.as_secs());
                let millis = time.subsec_millis();
                out.push(b'.');
                out.extend([100, 10, 1].map(|unit| b'0' + (millis / unit % 10) as u8));
            });
        }
    }

    fn push_request_line(&mut self, head: &RawHead<'_>, target: &Target<'_>) {
        self.push("REQUEST_METHOD", head.method);
        self.push("PATH_INFO", target.path);
        self.push("QUERY_STRING", target.query);
        self.push("REQUEST_URI", head.target);
        let protocol = match head.version {
            Version::Http10 => b"HTTP/1.0",
            Version::Http11 => b"HTTP/1.1",
        };
        self.push("SERVER_PROTOCOL", protocol);
    }

    fn push_client(&mut self, (client, port): Hop) {
        if let Some(port) = port {
            self.push_with("REMOTE_PORT", |out| push_decimal(out, port));
        }
        self.push_with("REMOTE_ADDR", |out| match client {
            IpAddr::V4(address) => {
                for octet in address.octets() {
                    push_decimal(out, octet);
                    out.push(b'.');
                }
                out.pop();
            }
            IpAddr::V6(address) => out.extend_from_slice(address.to_string().as_bytes()),
        });
    }

    fn push_server(&mut self, authority: Option<Authority<'_>>, listener: Option<SocketAddr>, secure: bool) {
        let (scheme, usual_port) = if secure { ("https", 443) } else { ("http", 80) };
        self.push("REQUEST_SCHEME", scheme.as_bytes());
        let port = if let Some(authority) = authority {
            self.push("HTTP_HOST", authority.text);
            self.push("SERVER_NAME", authority.host);
            authority.port
        } else {
            let name = match listener.map(|address| address.ip()).filter(|ip| !ip.is_unspecified()) {
                Some(IpAddr::V4(address)) => address.to_string(),
                Some(IpAddr::V6(address)) => format!("[{address}]"),
                None => "localhost".to_owned(),
            };
            self.push("SERVER_NAME", name.as_bytes());
            listener.map(|address| address.port())
        };
        self.push_with("SERVER_PORT", |out| push_decimal(out, port.unwrap_or(usual_port)));
    }

    /// Returns whether a proxy's headers are among those kept.
    fn push_headers(
        &mut self,
        headers: &[Header<'_>],
        trusted: bool,
        is_secure: impl Fn() -> bool,
        settings: &Settings,
    ) -> bool {
        // `X_Foo` would pass for the `X-Foo` that a proxy vouches for.
        let admitted = |header: &&Header<'_>| {
            !header.name.contains('_')
                || settings.underscore_headers.iter().any(|name| name.eq_ignore_ascii_case(header.name))
        };
        let mut proxied = false;
        for (index, header) in headers.iter().enumerate().filter(|(_, header)| admitted(header)) {
            let namesake = |other: &&Header<'_>| same_variable(header.name, other.name) && admitted(other);
            if headers[..index].iter().any(|earlier| namesake(&earlier)) {
                continue;
            }
            let start = self.strings.len();
            self.strings.extend_from_slice(b"HTTP_");
            self.strings.extend(header.name.bytes().map(variable_byte));
            let (mut separator, mut claim) = (b", ", None);
            match &self.strings[start + b"HTTP_".len()..] {
                // As HTTP_PROXY, the last would redirect the app's own outgoing requests.
                b"HOST" | b"CONTENT_LENGTH" | b"TRANSFER_ENCODING" | b"PROXY" => {
                    self.strings.truncate(start);
                    continue;
                }
                b"CONTENT_TYPE" => drop(self.strings.drain(start..start + b"HTTP_".len())),
                b"COOKIE" => separator = b"; ",
                name if forwarded::is_proxy_header(name) => {
                    if !trusted {
                        self.distrusted = true;
                        self.strings.truncate(start);
                        continue;
                    }
                    (proxied, claim) = (true, SchemeClaim::of(name));
                    self.has_request_start |= name == b"X_REQUEST_START";
                }
                _ => {}
            }
            self.push_value(|out| {
                let start = out.len();
                out.extend_from_slice(header.value);
                for repeat in headers[index + 1..].iter().filter(namesake) {
                    out.extend_from_slice(separator);
                    out.extend_from_slice(repeat.value);
                }
                if let Some(claim) = claim {
                    let sent = out.split_off(start);
                    claim.restate(&sent, is_secure(), out);
                }
            });
        }
        proxied
    }

    fn push(&mut self, name: &str, value: &[u8]) {
        self.push_with(name, |out| out.extend_from_slice(value));
    }

    fn push_with(&mut self, name: &str, write_value: impl FnOnce(&mut Vec<u8>)) {
        self.strings.extend_from_slice(name.as_bytes());
        self.push_value(write_value);
    }

    /// Ends the name just written, and adds its value.
    fn push_value(&mut self, write_value: impl FnOnce(&mut Vec<u8>)) {
        self.strings.push(0);
        write_value(&mut self.strings);
        self.strings.push(0);
        self.count += 2;
    }
}

fn variable_byte(byte: u8) -> u8 {
    if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() }
}

fn same_variable(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.bytes().map(variable_byte).eq(other.bytes().map(variable_byte))
}
