//! Turns a worker's reply into a part of a response.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Instant;

use super::pending::Pending;
use crate::dispatch::Flow;
use crate::front::{Front, ResponsePart, Takeover};
use crate::http::{BadResponse, ResponseHead, websocket};
use crate::protocol::{END, Frame, Header, Kind, PLAIN, strings};

/// What a reply has done for its response.
#[derive(Default)]
pub struct Passed {
    /// The head is out, and a body follows.
    pub began: Option<Flow>,
    /// The status, if the request now counts as answered.
    pub answer: Option<u16>,
}

pub fn pass_on(
    frame: &Frame<'_>,
    descriptor: Option<OwnedFd>,
    pending: &mut Pending,
    front: &mut Front,
    now: Instant,
) -> Result<Passed, BadResponse> {
    let Header { kind, status, .. } = frame.header;
    let (exchange, record, end) = (pending.exchange, &mut pending.record, frame.has(END));
    let block = frame.strings().ok_or_else(|| BadResponse("a header contains a NUL".into()))?;
    let no_descriptor =
        || BadResponse("its descriptor did not arrive; are there too many open files?".into());
    let descriptor = || descriptor.ok_or_else(no_descriptor);
    let head = || {
        let reason = strings(block).next().unwrap_or_default();
        ResponseHead { status, reason, fields: block.get(reason.len() + 1..).unwrap_or_default() }
    };
    let mut passed = Passed::default();
    match kind {
        Kind::HINTS => front.respond(exchange, ResponsePart::EarlyHints(block), end, now)?,
        Kind::HEAD => {
            let given = head();
            let plain = if frame.has(PLAIN) { without_coding(&given) } else { None };
            let head = ResponseHead { fields: plain.as_deref().unwrap_or(given.fields), ..given };
            if let Some(asked) = record.head() {
                front.respond_to(exchange, asked, (head, frame.body), end, now)?;
            }
            passed.began = (!end).then(|| flow(&head));
            // A body that fails or hangs before its first byte is no answer.
            if passed.began.is_none_or(|flow| flow == Flow::Events) || !frame.body.is_empty() {
                passed.answer = Some(status);
            } else {
                record.worker_answered(status);
            }
        }
        Kind::BODY => front.respond(exchange, ResponsePart::Body(frame.body), end, now)?,
        Kind::FILE => {
            let no_range = || BadResponse("a file body has no valid offset and length".into());
            let range = file_range(block).ok_or_else(no_range)?;
            front.respond(exchange, ResponsePart::File(descriptor()?, range), end, now)?;
        }
        Kind::HIJACK => {
            front.hijack(exchange, Takeover::Hijack((status != 0).then(head)), descriptor()?, now)?
        }
        Kind::WEBSOCKET => {
            let Some(asked) = record.head() else { return Ok(passed) };
            let head =
                ResponseHead { status: 101, reason: b"", fields: &websocket::acceptance(asked, block)? };
            front.hijack(exchange, Takeover::Websocket(head), descriptor()?, now)?;
        }
        _ => {}
    }
    if kind.takes_connection() {
        passed.answer = Some(101);
    } else if kind == Kind::FILE || kind == Kind::BODY && (end || !frame.body.is_empty()) {
        passed.answer = Some(record.worker_status().unwrap_or(0));
    }
    Ok(passed)
}

fn file_range(block: &[u8]) -> Option<Range<u64>> {
    let mut numbers = strings(block).map(|number| str::from_utf8(number).ok()?.parse::<u64>().ok());
    let (start, length) = (numbers.next()??, numbers.next()??);
    Some(start..start.checked_add(length)?)
}

/// Its other fields, if it has a `Transfer-Encoding`. A length beside that does not count (RFC 9112, section 6.3).
fn without_coding(head: &ResponseHead<'_>) -> Option<Vec<u8>> {
    head.value("transfer-encoding").map(|_| head.fields_without(&["transfer-encoding", "content-length"]))
}

fn flow(head: &ResponseHead<'_>) -> Flow {
    if head.value("content-length").is_some() {
        Flow::Sized
    } else if head.is_event_stream() {
        Flow::Events
    } else {
        Flow::Unsized
    }
}
