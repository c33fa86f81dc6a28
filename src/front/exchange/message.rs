//! A request as the monitor gets it, and a response as the monitor gives it.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Duration;

use crate::front::spool::SpoolFile;
use crate::http::{RequestHead, ResponseHead};

/// A request that has arrived whole.
#[derive(Debug)]
pub struct Request {
    pub head: RequestHead,
    pub body: Body,
    /// What its connection speaks, such as `HTTP/1.1`. It is only passed on, to the app and the log.
    pub protocol: &'static str,
    /// Since the Unix epoch.
    pub received: Duration,
}

#[derive(Debug)]
pub enum Body {
    Absent,
    /// It fits a message to a worker, beside its head.
    Memory(Vec<u8>),
    Spooled(SpoolFile),
}

impl Body {
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Absent => None,
            Self::Memory(bytes) => Some(bytes.len() as u64),
            Self::Spooled(file) => Some(file.length()),
        }
    }

    /// Empty unless it is in memory.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Memory(bytes) = self { bytes } else { &[] }
    }

    pub fn file(&self) -> Option<&SpoolFile> {
        if let Self::Spooled(file) = self { Some(file) } else { None }
    }
}

#[derive(Debug)]
pub enum ResponsePart<'a> {
    /// Fields, as in a head.
    EarlyHints(&'a [u8]),
    /// With the start of the body.
    Head(ResponseHead<'a>, &'a [u8]),
    Body(&'a [u8]),
    File(OwnedFd, Range<u64>),
}

/// How an app takes a connection over.
#[derive(Debug)]
pub enum Takeover<'a> {
    /// It speaks to the client itself, after this head if there is one.
    Hijack(Option<ResponseHead<'a>>),
    /// It has whole messages, after this head.
    Websocket(ResponseHead<'a>),
}
