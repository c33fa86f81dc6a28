//! What a request's headers mean to the server: its host, its framing and its connection.

use super::terms::Version;
use crate::http::field::{Field, values};
use crate::http::rejection::Rejection;
use crate::http::syntax::{decimal, elements, lists};
use crate::http::target::Authority;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BodyLength {
    Absent,
    Declared(u64),
    Chunked,
}

pub struct ServerHeaders<'a> {
    pub host: Option<Authority<'a>>,
    pub body: BodyLength,
    pub keep_alive: bool,
    pub expects_continue: bool,
}

impl<'a> ServerHeaders<'a> {
    pub fn read(headers: &[Field<'a>], version: Version) -> Result<Self, Rejection> {
        let connection = |token| values(headers, "connection").any(|list| lists(list, token));
        Ok(Self {
            host: host(headers, version)?,
            body: body_length(headers, version)?,
            keep_alive: !connection(b"close") && (version == Version::Http11 || connection(b"keep-alive")),
            expects_continue: version == Version::Http11 && expects_continue(headers)?,
        })
    }
}

fn host<'a>(headers: &[Field<'a>], version: Version) -> Result<Option<Authority<'a>>, Rejection> {
    let mut hosts = values(headers, "host");
    match (hosts.next(), hosts.next()) {
        (None, _) if version == Version::Http10 => Ok(None),
        (Some([]), None) => Ok(None),
        (Some(host), None) => Authority::parse(host).map(Some).ok_or(Rejection::Host),
        _ => Err(Rejection::Host),
    }
}

/// Refuses whatever a proxy in front might have framed differently (RFC 9112, section 6.3).
fn body_length(headers: &[Field<'_>], version: Version) -> Result<BodyLength, Rejection> {
    let mut lengths = values(headers, "content-length");
    let mut encodings = values(headers, "transfer-encoding").peekable();
    match (lengths.next(), encodings.peek()) {
        (None, None) => Ok(BodyLength::Absent),
        (Some(_), Some(_)) => Err(Rejection::TwoFramings),
        (Some(length), None) => decimal(length)
            .filter(|_| lengths.next().is_none())
            .map(BodyLength::Declared)
            .ok_or(Rejection::ContentLength),
        (None, Some(_)) => {
            let is_chunked = |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked");
            let mut codings = encodings.flat_map(elements);
            if version == Version::Http10 || !codings.next_back().is_some_and(is_chunked) {
                return Err(Rejection::TransferEncoding);
            }
            match codings.next() {
                None => Ok(BodyLength::Chunked),
                Some(coding) if is_chunked(coding) => Err(Rejection::TransferEncoding),
                Some(_) => Err(Rejection::UnknownCoding),
            }
        }
    }
}

fn expects_continue(headers: &[Field<'_>]) -> Result<bool, Rejection> {
    values(headers, "expect").flat_map(elements).try_fold(false, |_, expectation| {
        let known = expectation.eq_ignore_ascii_case(b"100-continue");
        known.then_some(true).ok_or(Rejection::Expectation)
    })
}
