//! What a request's headers mean to the server: its host, its framing and its connection.

use httparse::Header;

use super::syntax::{decimal, elements, lists};
use super::target::Authority;
use super::{Rejection, Version};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BodyLength {
    Absent,
    Declared(u64),
    Chunked,
}

pub struct Fields<'a> {
    pub host: Option<Authority<'a>>,
    pub body: BodyLength,
    pub keep_alive: bool,
    pub expects_continue: bool,
}

impl<'a> Fields<'a> {
    pub fn read(headers: &[Header<'a>], version: Version) -> Result<Self, Rejection> {
        let connection = |token| values(headers, "connection").any(|list| lists(list, token));
        Ok(Self {
            host: host(headers, version)?,
            body: body_length(headers, version)?,
            keep_alive: !connection(b"close") && (version == Version::Http11 || connection(b"keep-alive")),
            expects_continue: version == Version::Http11 && expects_continue(headers)?,
        })
    }
}

/// The value of every header called `name`, in order.
pub fn values<'a>(headers: &[Header<'a>], name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}

fn host<'a>(headers: &[Header<'a>], version: Version) -> Result<Option<Authority<'a>>, Rejection> {
    let mut hosts = values(headers, "host");
    match (hosts.next(), hosts.next()) {
        (None, _) if version == Version::Http10 => Ok(None),
        (Some([]), None) => Ok(None),
        (Some(host), None) => Authority::parse(host).map(Some).ok_or(Rejection::Host),
        _ => Err(Rejection::Host),
    }
}

/// Refuses whatever a proxy in front might have framed differently (RFC 9112, section 6.3).
fn body_length(headers: &[Header<'_>], version: Version) -> Result<BodyLength, Rejection> {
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

fn expects_continue(headers: &[Header<'_>]) -> Result<bool, Rejection> {
    values(headers, "expect").flat_map(elements).try_fold(false, |_, expectation| {
        let known = expectation.eq_ignore_ascii_case(b"100-continue");
        known.then_some(true).ok_or(Rejection::Expectation)
    })
}
