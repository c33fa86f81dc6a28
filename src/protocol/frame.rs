//! Messages of the request channel: a fixed header, strings, then body bytes.

use super::message::Error;

pub const HEADER_LEN: usize = 24;

/// The response is complete.
pub const END: u8 = 1;
/// The worker is through with the request.
pub const DONE: u8 = 2;
/// On a head: the body is not chunked, whatever the app's `Transfer-Encoding` says.
pub const PLAIN: u8 = 4;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Kind(pub u8);

impl Kind {
    pub const REQUEST: Self = Self(b'R');
    pub const HINTS: Self = Self(b'I');
    pub const HEAD: Self = Self(b'H');
    pub const BODY: Self = Self(b'B');
    pub const FILE: Self = Self(b'F');
    pub const HIJACK: Self = Self(b'J');
    pub const WEBSOCKET: Self = Self(b'W');
    pub const DETACH: Self = Self(b'D');
    pub const ABORT: Self = Self(b'A');
    pub const EXTEND: Self = Self(b'T');
    pub const GARBAGE: Self = Self(b'G');

    /// Whether the connection outlives the response, as a tunnel to the worker.
    pub fn takes_connection(self) -> bool {
        matches!(self, Self::HIJACK | Self::WEBSOCKET)
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Header {
    pub kind: Kind,
    pub flags: u8,
    pub status: u16,
    pub request: u32,
    pub count: u32,
    pub length: u32,
    pub first: u32,
    pub second: u32,
}

impl Header {
    pub fn new(kind: Kind, request: u32) -> Self {
        Self { kind, flags: 0, status: 0, request, count: 0, length: 0, first: 0, second: 0 }
    }

    pub fn encode(&self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        bytes[0] = self.kind.0;
        bytes[1] = self.flags;
        bytes[2..4].copy_from_slice(&self.status.to_le_bytes());
        let words = [self.request, self.count, self.length, self.first, self.second];
        for (place, word) in bytes[4..].chunks_exact_mut(4).zip(words) {
            place.copy_from_slice(&word.to_le_bytes());
        }
        bytes
    }

    fn decode(bytes: &[u8; HEADER_LEN]) -> Self {
        let word = |at: usize| u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        Self {
            kind: Kind(bytes[0]),
            flags: bytes[1],
            status: u16::from_le_bytes([bytes[2], bytes[3]]),
            request: word(4),
            count: word(8),
            length: word(12),
            first: word(16),
            second: word(20),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub header: Header,
    strings: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self, Error> {
        let (header, rest) = message.split_first_chunk().ok_or(Error::Short)?;
        let header = Header::decode(header);
        let (strings, body) = rest.split_at_checked(header.length as usize).ok_or(Error::Short)?;
        Ok(Self { header, strings, body })
    }

    /// The strings, each with its NUL. `None` if they are not as many as the header says, which is
    /// how a NUL inside one of them is caught before it can start another.
    pub fn strings(&self) -> Option<&'a [u8]> {
        let count = memchr::memchr_iter(0, self.strings).count();
        let terminated = self.strings.last().is_none_or(|&last| last == 0);
        (terminated && count == self.header.count as usize).then_some(self.strings)
    }

    pub fn has(&self, flag: u8) -> bool {
        self.header.flags & flag != 0
    }
}
