//! What a trusted proxy's headers say of the real client.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use super::field::{Field, same_name, values};
use super::syntax::{elements, parse};
use crate::config::Trusted;

/// A client's address, and its port if that was told with it.
pub type Hop = (IpAddr, Option<u16>);

/// Besides those that start with `X-Forwarded`.
const PROXY_FIELDS: [&[u8]; 6] =
    [b"forwarded", b"x-real-ip", b"client-ip", b"x-client-ip", b"x-request-start", b"x-queue-start"];

/// Whether only a proxy may send a field of this name.
pub fn is_proxy_field(name: &[u8]) -> bool {
    name.first_chunk::<11>().is_some_and(|start| same_name(start, b"x-forwarded"))
        || PROXY_FIELDS.iter().any(|field| same_name(name, field))
}

/// Only the first kind of header present counts: a proxy that sets one may pass on a client's
/// forgery of the next.
pub fn client_address(fields: &[Field<'_>], trusted: &Trusted) -> Option<Hop> {
    for name in ["x-forwarded-for", "x-real-ip"] {
        let mut hops = values(fields, name).flat_map(elements).rev().peekable();
        if hops.peek().is_some() {
            return first_untrusted(hops, trusted);
        }
    }
    first_untrusted(forwarded(fields, b"for=").rev(), trusted)
}

/// Whether the client used HTTPS, if a header says.
pub fn is_secure(fields: &[Field<'_>]) -> Option<bool> {
    let first = |name| values(fields, name).flat_map(elements).next();
    let claim = first("x-forwarded-proto")
        .or_else(|| first("x-forwarded-scheme"))
        .or_else(|| first("x-forwarded-ssl"))
        .or_else(|| forwarded(fields, b"proto=").next_back())?;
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
    pub fn of(name: &[u8]) -> Option<Self> {
        let claims: [(&[u8], _); 4] = [
            (b"x-forwarded-proto", Self::Name),
            (b"x-forwarded-scheme", Self::Name),
            (b"x-forwarded-ssl", Self::Switch),
            (b"forwarded", Self::Parameters),
        ];
        claims.into_iter().find_map(|(field, claim)| same_name(name, field).then_some(claim))
    }

    /// Whether it says nothing but the scheme, so that a repeat adds nothing.
    pub fn is_single(self) -> bool {
        !matches!(self, Self::Parameters)
    }

    pub fn restate(self, mut sent: &[u8], secure: bool) -> Cow<'static, [u8]> {
        let (scheme, switch): (&[u8], &[u8]) = if secure { (b"https", b"on") } else { (b"http", b"off") };
        match self {
            Self::Name => scheme.into(),
            Self::Switch => switch.into(),
            // Within quotes too, since parsers differ on where those end.
            Self::Parameters => {
                let mut out = Vec::with_capacity(sent.len());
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
                out.into()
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
fn forwarded<'a>(fields: &[Field<'a>], prefix: &[u8]) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    values(fields, "forwarded").flat_map(elements).map(move |element| {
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
