//! The message that hands a request to a worker.

use std::time::Duration;

use super::cgi::{self, Variables};
use super::frame::{HEADER_LEN, Header, Kind};
use super::message::MAX_MESSAGE;
use super::pairs::Pairs;
use crate::http::{RequestHead, websocket};

/// In the `status` of a request for an ASGI worker.
const WEBSOCKET: u16 = 1;
const WARM_UP: u16 = 2;

/// Kept for the variables that are not known until the request is sent.
const LATE_VARIABLES: usize = 288;

/// What a message holds of a head's variables and a body together.
const ROOM: usize = MAX_MESSAGE - HEADER_LEN - LATE_VARIABLES;

pub struct RequestMessage<'a> {
    pub id: u32,
    pub head: &'a RequestHead,
    /// As the client's connection names it, such as `HTTP/1.1`.
    pub protocol: &'a str,
    /// None if the request has no body.
    pub body_length: Option<u64>,
    /// When the request was whole, since the Unix epoch.
    pub received: Duration,
    /// For a worker, since then.
    pub waited: Duration,
    pub time_limit: Option<Duration>,
    pub is_warm_up: bool,
    /// For the header `X-Request-Id`, which the request lacks.
    pub request_id: Option<String>,
}

impl RequestMessage<'_> {
    /// Replaces the contents of `out` with all of the message but the body.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_with(Self::push_variables, out);
    }

    /// The same for an ASGI worker.
    pub fn encode_pairs(&self, out: &mut Vec<u8>) {
        self.encode_with(Self::push_pairs, out);
    }

    fn encode_with(&self, push_strings: impl Fn(&Self, &mut Vec<u8>) -> Header, out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&[0; HEADER_LEN]);
        let header = push_strings(self, out);
        let header = Header {
            length: (out.len() - HEADER_LEN) as u32,
            first: self.time_limit.map_or(0, |limit| u32::try_from(limit.as_millis()).unwrap_or(u32::MAX)),
            ..header
        };
        out[..HEADER_LEN].copy_from_slice(&header.encode());
    }

    fn push_pairs(&self, out: &mut Vec<u8>) -> Header {
        let mut pairs = Pairs::new(out);
        pairs.push_head(self.head, self.protocol);
        if let Some(length) = self.body_length {
            pairs.push("content-length", itoa::Buffer::new().format(length).as_bytes());
        }
        pairs.push_request_start(self.received);
        if let Some(id) = &self.request_id {
            pairs.push("x-request-id", id.as_bytes());
        }
        let is_websocket = websocket::is_asked_for(self.head, self.protocol);
        Header {
            status: u16::from(is_websocket) * WEBSOCKET + u16::from(self.is_warm_up) * WARM_UP,
            count: pairs.strings(),
            second: u32::try_from(self.waited.as_micros()).unwrap_or(u32::MAX),
            ..Header::new(Kind::REQUEST, self.id)
        }
    }

    fn push_variables(&self, out: &mut Vec<u8>) -> Header {
        let mut variables = Variables::new(out);
        variables.push_head(self.head, self.protocol);
        if let Some(length) = self.body_length {
            variables.push_number("CONTENT_LENGTH", length);
        }
        variables.push_request_start(self.received);
        variables.push_number("REFORK_QUEUE_TIME", self.waited.as_micros() as u64);
        if self.is_warm_up {
            variables.push_number("REFORK_WARMUP", 1);
        }
        if let Some(id) = &self.request_id {
            variables.push("HTTP_X_REQUEST_ID", id.as_bytes());
        }
        Header { count: variables.strings(), ..Header::new(Kind::REQUEST, self.id) }
    }
}

/// How many of `wanted` body bytes fit a message beside `head`. None if the head itself does not fit.
pub fn room_for_body(head: &RequestHead, protocol: &str, wanted: usize) -> Option<usize> {
    if cgi::size_bound(head).saturating_add(wanted) <= ROOM {
        return Some(wanted);
    }
    let (mut variables, mut pairs) = (Vec::new(), Vec::new());
    Variables::new(&mut variables).push_head(head, protocol);
    Pairs::new(&mut pairs).push_head(head, protocol);
    Some(ROOM.checked_sub(variables.len().max(pairs.len()))?.min(wanted))
}
