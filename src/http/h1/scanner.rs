//! Finds the end of a request's head, within the limits, and parses its first line.
//!
//! `httparse` reads the headers. It is not used for the request line, because it refuses a target
//! that is not UTF-8, and old clients and links still bring Latin-1.

use std::ops::Range;

use memchr::memchr;

use super::terms::Version;
use crate::http::rejection::Rejection;
use crate::http::settings::Limits;
use crate::http::syntax::{is_token, is_token_byte};

const TLS_HANDSHAKE: u8 = 0x16;

/// A whole head, with its headers not yet parsed.
pub struct RawHead<'a> {
    pub method: &'a [u8],
    pub target: &'a [u8],
    pub version: Version,
    /// With the blank line that ends them.
    pub headers: &'a [u8],
    pub header_count: usize,
    pub length: usize,
}

/// Remembers how far it has looked, so that a head that trickles in is still scanned only once.
#[derive(Debug, Default)]
pub struct Scanner {
    request_line: Option<RequestLine>,
    line_start: usize,
    searched: usize,
    header_count: usize,
}

#[derive(Clone, Debug)]
struct RequestLine {
    target: Range<usize>,
    version: Version,
    /// With its line ending.
    length: usize,
}

impl Scanner {
    /// `input` starts at the request line, and only grows from one call to the next.
    pub fn scan<'a>(&mut self, input: &'a [u8], limits: &Limits) -> Result<Option<RawHead<'a>>, Rejection> {
        if self.request_line.is_none() {
            self.request_line = self.scan_request_line(input, limits)?;
        }
        let Some(first) = self.request_line.clone() else {
            return Ok(None);
        };
        let bound = first.length.saturating_add(limits.headers);
        while let Some(line) = self.next_line(input, bound, Rejection::HeadersTooLarge)? {
            if line.is_empty() {
                return Ok(Some(RawHead {
                    method: &input[..first.target.start - 1],
                    target: &input[first.target],
                    version: first.version,
                    headers: &input[first.length..self.line_start],
                    header_count: self.header_count,
                    length: self.line_start,
                }));
            }
            self.header_count += 1;
            if self.header_count > limits.header_count {
                return Err(Rejection::TooManyHeaders);
            }
        }
        Ok(None)
    }

    fn scan_request_line(&mut self, input: &[u8], limits: &Limits) -> Result<Option<RequestLine>, Rejection> {
        // Another protocol may never send a line ending.
        match input.first() {
            Some(&TLS_HANDSHAKE) => return Err(Rejection::Tls),
            Some(&byte) if !is_token_byte(byte) => return Err(Rejection::RequestLine),
            _ => {}
        }
        self.next_line(input, limits.request_line, Rejection::LineTooLong)?
            .map(|line| RequestLine::parse(line, self.line_start))
            .transpose()
    }

    /// The next line without its ending, which must begin by the offset `bound`.
    fn next_line<'a>(
        &mut self,
        input: &'a [u8],
        bound: usize,
        too_long: Rejection,
    ) -> Result<Option<&'a [u8]>, Rejection> {
        let bound = bound.saturating_add(b"\r\n".len());
        let window = &input[..input.len().min(bound)];
        let unsearched = window.get(self.searched..).ok_or(too_long)?;
        let Some(offset) = memchr(b'\n', unsearched) else {
            self.searched = window.len();
            return if window.len() == bound { Err(too_long) } else { Ok(None) };
        };
        let line = &window[self.line_start..self.searched + offset];
        self.searched += offset + 1;
        self.line_start = self.searched;
        Ok(Some(line.strip_suffix(b"\r").unwrap_or(line)))
    }
}

impl RequestLine {
    fn parse(line: &[u8], length: usize) -> Result<Self, Rejection> {
        if line.starts_with(b"PROXY ") {
            return Err(Rejection::UnexpectedProxyHeader);
        }
        let start = memchr(b' ', line).ok_or(Rejection::RequestLine)? + 1;
        let end = start + memchr(b' ', &line[start..]).ok_or(Rejection::RequestLine)?;
        if !is_token(&line[..start - 1]) {
            return Err(Rejection::RequestLine);
        }
        let version = match line[end + 1..].strip_prefix(b"HTTP/") {
            Some(b"1.0") => Version::Http10,
            Some([b'1', b'.', b'1'..=b'9']) => Version::Http11,
            Some([b'0'..=b'9', b'.', b'0'..=b'9']) => return Err(Rejection::Version),
            _ => return Err(Rejection::RequestLine),
        };
        Ok(Self { target: start..end, version, length })
    }
}
