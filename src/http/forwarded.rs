//! What a trusted proxy's headers say of the real client.

use std::net::{IpAddr, SocketAddr};

use httparse::Header;

use super::fields::values;
use super::syntax::{elements, parse};
use crate::config::Trusted;

/// A client's address, and its port if that was told with it.
pub type Hop = (IpAddr, Option<u16>);

/// Whether only a proxy may send the header with this CGI name, given without `HTTP_`.
pub fn is_proxy_header(name: &[u8]) -> bool {
    name.starts_with(b"X_FORWARDED")
        || matches!(
            name,
            b"FORWARDED"
                | b"X_REAL_IP"
                | b"CLIENT_IP"
                | b"X_CLIENT_IP"
                | b"X_REQUEST_START"
                | b"X_QUEUE_START"
        )
}

/// Only the first kind of header present counts: a proxy that sets one may pass on a client's
/// forgery of the next.
pub fn client_address(headers: &[Header<'_>], trusted: &Trusted) -> Option<Hop> {
    for name in ["x-forwarded-for", "x-real-ip"] {
        let mut hops = values(headers, name).flat_map(elements).rev().peekable();
        if hops.peek().is_some() {
            return first_untrusted(hops, trusted);
        }
    }
    first_untrusted(forwarded(headers, b"for=").rev(), trusted)
}

/// Whether the client used HTTPS, if a header says.
pub fn is_secure(headers: &[Header<'_>]) -> Option<bool> {
    let first = |name| values(headers, name).flat_map(elements).next();
    let claim = first("x-forwarded-proto")
        .or_else(|| first("x-forwarded-scheme"))
        .or_else(|| first("x-forwarded-ssl"))
        .or_else(|| forwarded(headers, b"proto=").next_back())?;
    Some([&b"https"[..], b"wss", b"on"].iter().any(|secure| claim.eq_ignore_ascii_case(secure)))
}

/// A header that names the scheme. Frameworks differ in which they believe, and in which of its
/// values, so each reaches the app saying what [`is_secure`] found.
#[derive(Clone, Copy)]
pub enum SchemeClaim {
    Name,
    Switch,
    Parameters,
}

impl SchemeClaim {
    /// By the header's CGI name, without `HTTP_`.
    pub fn of(name: &[u8]) -> Option<Self> {
        match name {
            b"X_FORWARDED_PROTO" | b"X_FORWARDED_SCHEME" => Some(Self::Name),
            b"X_FORWARDED_SSL" => Some(Self::Switch),
            b"FORWARDED" => Some(Self::Parameters),
            _ => None,
        }
    }

    pub fn restate(self, mut sent: &[u8], secure: bool, out: &mut Vec<u8>) {
        let (scheme, switch): (&[u8], &[u8]) = if secure { (b"https", b"on") } else { (b"http", b"off") };
        match self {
            Self::Name => out.extend_from_slice(scheme),
            Self::Switch => out.extend_from_slice(switch),
            // Within quotes too, since parsers differ on where those end.
            Self::Parameters => {
                while let Some(equals) = memchr::memchr(b'=', sent) {
                    let name = sent[..equals].trim_ascii_end();
                    out.extend_from_slice(&sent[..=equals]);
                    sent = &sent[equals + 1..];
                    if name.last_chunk::<5>().is_some_and(|end| end.eq_ignore_ascii_case(b"proto")) {
                        out.extend_from_slice(scheme);
                        sent = &sent[memchr::memchr2(b',', b';', sent).unwrap_or(sent.len())..];
                    }
                }
                out.extend_from_slice(sent);
            }
        }
    }
}

/// Walks from the nearest hop outwards, for as long as each can vouch for the next.
fn first_untrusted<'a>(hops: impl Iterator<Item = &'a [u8]>, trusted: &Trusted) -> Option<Hop> {
    let mut client = None;
    for (address, port) in hops.map_while(parse_hop) {
        client = Some((address, port));
        if !trusted.contains(address) {
            break;
        }
    }
    client
}

fn parse_hop(hop: &[u8]) -> Option<Hop> {
    let (address, port): Hop = match hop {
        [b'[', address @ .., b']'] => (parse(address)?, None),
        _ => match parse(hop) {
            Some(address) => (address, None),
            None => parse(hop).map(|socket: SocketAddr| (socket.ip(), Some(socket.port())))?,
        },
    };
    Some((address.to_canonical(), port))
}

/// One parameter of each element of `Forwarded` (RFC 7239). Empty where an element lacks it.
fn forwarded<'a>(headers: &[Header<'a>], prefix: &[u8]) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    values(headers, "forwarded").flat_map(elements).map(move |element| {
        let value = element.split(|&byte| byte == b';').find_map(|parameter| {
            let (name, value) = parameter.trim_ascii().split_at_checked(prefix.len())?;
            name.eq_ignore_ascii_case(prefix).then_some(value)
        });
        match value.unwrap_or_default() {
            [b'"', quoted @ .., b'"'] => quoted,
            bare => bare,
        }
    })
}
