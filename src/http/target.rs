//! Request targets and authorities (RFC 9112, section 3.2).
//!
//! Paths and queries may hold any byte but a control character, since real clients leave `|`, `{`
//! and UTF-8 unescaped. Authorities are held to the grammar, since apps build URLs from them.

use std::net::Ipv6Addr;
use std::ops::Range;

use memchr::memchr;

use super::rejection::Rejection;
use super::syntax::{decimal, parse};

pub struct Target<'a> {
    pub text: &'a [u8],
    /// Empty where an absolute-form target leaves out its `/`.
    pub path: Range<usize>,
    pub query: Range<usize>,
    /// Of an absolute-form target, where it replaces `Host`.
    pub authority: Option<Authority<'a>>,
}

#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub text: &'a [u8],
    /// An IPv6 address keeps its brackets.
    pub host: &'a [u8],
    pub port: Option<u16>,
}

impl<'a> Target<'a> {
    pub fn parse(method: &[u8], text: &'a [u8]) -> Result<Self, Rejection> {
        if method == b"CONNECT" {
            return Err(Rejection::Connect);
        }
        if text.iter().any(u8::is_ascii_control) {
            return Err(Rejection::Target);
        }
        let (resource, _fragment) = split(text, b'#');
        let (path, query) = split(resource, b'?');
        let (end, query) = (path.len(), resource.len() - query.len()..resource.len());
        if path.starts_with(b"/") || (text == b"*" && method == b"OPTIONS") {
            return Ok(Self { text, path: 0..end, query, authority: None });
        }
        let (authority, path) = split_absolute(path).ok_or(Rejection::Target)?;
        Ok(Self { text, path: end - path.len()..end, query, authority: Some(authority) })
    }
}

impl<'a> Authority<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (host, rest) = text.split_at(match text {
            [b'[', ..] => memchr(b']', text)? + 1,
            _ => memchr(b':', text).unwrap_or(text.len()),
        });
        let port = match rest {
            [] | [b':'] => None,
            [b':', digits @ ..] => Some(decimal(digits)?.try_into().ok()?),
            _ => return None,
        };
        is_host(host).then_some(Self { text, host, port })
    }
}

fn split(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    memchr(separator, text).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

fn split_absolute(url: &[u8]) -> Option<(Authority<'_>, &[u8])> {
    let (scheme, rest) = split(url, b':');
    if !scheme.eq_ignore_ascii_case(b"http") && !scheme.eq_ignore_ascii_case(b"https") {
        return None;
    }
    let rest = rest.strip_prefix(b"//")?;
    let (authority, path) = rest.split_at(memchr(b'/', rest).unwrap_or(rest.len()));
    Some((Authority::parse(authority)?, path))
}

fn is_host(host: &[u8]) -> bool {
    match host {
        [] => false,
        [b'[', address @ .., b']'] => parse::<Ipv6Addr>(address).is_some(),
        name => name.iter().enumerate().all(|(at, byte)| match byte {
            b'%' => name.get(at + 1..at + 3).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit)),
            _ => byte.is_ascii_alphanumeric() || b".-_~!$&'()*+,;=".contains(byte),
        }),
    }
}
