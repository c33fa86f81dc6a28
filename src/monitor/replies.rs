//! Passes what workers send on their request channels to the front.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Monitor;
use super::link::Side;
use crate::child_id::ChildId;
use crate::dispatch::{Cost, Flow, Progress};
use crate::front::{ExchangeId, ResponsePart, Takeover};
use crate::http::{BadResponse, ResponseHead, websocket};
use crate::log;
use crate::protocol::{DONE, END, Frame, Header, Kind, PLAIN, strings};
use crate::supervisor::Outcome;

/// What outlasts a single reply.
#[derive(Default)]
pub struct Replies {
    /// Hijacked connections, and the workers that they lead to.
    pub tunnels: FxHashMap<ExchangeId, ChildId>,
    /// Workers that are not read, until the spool or a compression has caught up with this response of theirs. Credit
    /// cannot hold them back, since each response starts with far more than belongs in memory.
    paused: Vec<(ChildId, ExchangeId)>,
}

impl Replies {
    pub fn is_paused(&self, worker: ChildId) -> bool {
        self.paused.iter().any(|&(paused, _)| paused == worker)
    }
}

impl Monitor {
    /// Goes back to reading the workers for which the spool has caught up.
    pub(super) fn resume_replies(&mut self) {
        self.replies.paused.retain(|&(worker, exchange)| {
            let backlogged = self.front.is_backlogged(exchange);
            if !backlogged && !self.unread.contains(&(worker, Side::Requests)) {
                self.unread.push_back((worker, Side::Requests));
            }
            backlogged
        });
    }

    pub(super) fn on_reply(&mut self, worker: ChildId, message: &[u8], descriptor: Option<OwnedFd>) {
        let frame = match Frame::decode(message) {
            Ok(frame) => frame,
            Err(error) => return self.broke_protocol(worker, error),
        };
        let Header { kind, request, first, second, .. } = frame.header;
        let now = self.clock.now;
        // A thread of the app may write after its request has ended.
        let Some(pending) =
            self.requests.get_mut(request).filter(|pending| pending.record.worker() == Some(worker))
        else {
            return;
        };
        let (exchange, had_ended) = (pending.exchange, pending.ended);
        let ends = frame.has(END) || kind == Kind::ABORT || kind.takes_connection();
        pending.ended |= ends;
        let micros = |count: u32| Duration::from_micros(count.into());
        if ends && !had_ended && !kind.takes_connection() {
            pending.record.worker_responded(now);
        }
        // What a request has cost is told once: when its stream is detached, or else when it is done.
        let tells_cost = (frame.has(DONE) || kind == Kind::DETACH) && pending.record.cpu().is_none();
        let cost = Cost { cpu: micros(first), wall: micros(second) };
        if tells_cost {
            pending.record.worker_finished(cost.cpu);
        } else if kind == Kind::GARBAGE {
            return pending.record.worker_collected(micros(first));
        }
        if kind == Kind::ABORT {
            // The exception was sent first, and is logged with its request while that is known.
            self.read_all(worker, Side::Orders);
        }
        if kind == Kind::EXTEND {
            self.dispatcher.progress(
                worker,
                request,
                Progress::Extended(Duration::from_millis(first.into())),
                now,
            );
        } else if !had_ended
            && let Err(BadResponse(fault)) = self.pass_on(worker, exchange, &frame, descriptor)
        {
            let event = log::error("bad_response", format!("the app's response is not valid: {fault}"));
            self.about(event, worker, Some(request)).emit();
            self.fail_request(request, 500, "");
            self.abandon(request);
        }
        if frame.has(DONE) {
            if !had_ended && !ends {
                self.fail_request(request, 500, "");
            }
            self.judge(request, Outcome::Unknown);
            self.end_warm_up(request, "", micros(first));
            if tells_cost {
                self.on_served(worker, request, cost.cpu);
            }
            self.release_request(request);
            self.dispatcher.done(worker, request, cost, now);
            self.supervisor.completed(worker, now);
        } else if tells_cost {
            self.on_served(worker, request, cost.cpu);
            self.dispatcher.detach(worker, request, cost, now);
            // After a timeout, nothing else would tell the worker that its stream leads nowhere.
            if had_ended {
                self.abandon(request);
            }
        } else if ends && !kind.takes_connection() {
            self.dispatcher.progress(worker, request, Progress::Responded, now);
        }
    }

    fn pass_on(
        &mut self,
        worker: ChildId,
        exchange: ExchangeId,
        frame: &Frame<'_>,
        descriptor: Option<OwnedFd>,
    ) -> Result<(), BadResponse> {
        let Header { kind, request, status, .. } = frame.header;
        let (now, real, end) = (self.clock.now, self.clock.real, frame.has(END));
        let block = frame.strings().ok_or_else(|| BadResponse("a header contains a NUL".into()))?;
        let descriptor = || {
            descriptor.ok_or_else(|| {
                BadResponse("its descriptor did not arrive; are there too many open files?".into())
            })
        };
        let head = || {
            let reason = strings(block).next().unwrap_or_default();
            ResponseHead { status, reason, fields: block.get(reason.len() + 1..).unwrap_or_default() }
        };
        match kind {
            Kind::HINTS => self.front.respond(exchange, ResponsePart::EarlyHints(block), end, real)?,
            Kind::HEAD => {
                let given = head();
                let plain = if frame.has(PLAIN) { without_coding(&given) } else { None };
                let head = ResponseHead { fields: plain.as_deref().unwrap_or(given.fields), ..given };
                if let Some(asked) = self.requests.get(request).and_then(|pending| pending.record.head()) {
                    self.front.respond_to(exchange, asked, (head, frame.body), end, real)?;
                }
                let flow = (!end).then(|| flow(&head));
                if let Some(flow) = flow {
                    self.dispatcher.progress(worker, request, Progress::Began(flow), now);
                }
                // A body that fails or hangs before its first byte is no answer.
                if flow.is_none_or(|flow| flow == Flow::Events) || !frame.body.is_empty() {
                    self.answered(request, status);
                } else if let Some(pending) = self.requests.get_mut(request) {
                    pending.record.worker_answered(status);
                }
            }
            Kind::BODY => self.front.respond(exchange, ResponsePart::Body(frame.body), end, real)?,
            Kind::FILE => {
                let mut numbers =
                    strings(block).map(|number| str::from_utf8(number).ok()?.parse::<u64>().ok());
                let mut range = || {
                    numbers
                        .next()?
                        .zip(numbers.next()?)
                        .and_then(|(start, length)| Some(start..start.checked_add(length)?))
                };
                let range = range()
                    .ok_or_else(|| BadResponse("a file body has no valid offset and length".into()))?;
                self.front.respond(exchange, ResponsePart::File(descriptor()?, range), end, real)?;
            }
            Kind::HIJACK => self.front.hijack(
                exchange,
                Takeover::Hijack((status != 0).then(head)),
                descriptor()?,
                real,
            )?,
            Kind::WEBSOCKET => {
                let Some(asked) = self.requests.get(request).and_then(|pending| pending.record.head()) else {
                    return Ok(());
                };
                let head =
                    ResponseHead { status: 101, reason: b"", fields: &websocket::acceptance(asked, block)? };
                self.front.hijack(exchange, Takeover::Websocket(head), descriptor()?, real)?;
            }
            Kind::ABORT => self.fail_request(request, 500, ""),
            _ => {}
        }
        if kind.takes_connection() {
            self.answered(request, 101);
            self.replies.tunnels.insert(exchange, worker);
            self.dispatcher.progress(worker, request, Progress::Hijacked, now);
        }
        if kind == Kind::FILE || kind == Kind::BODY && (end || !frame.body.is_empty()) {
            let status = self.requests.get(request).and_then(|pending| pending.record.worker_status());
            self.answered(request, status.unwrap_or(0));
        }
        if !end && (matches!(kind, Kind::BODY | Kind::FILE) || kind == Kind::HEAD && !frame.body.is_empty()) {
            self.dispatcher.progress(worker, request, Progress::Wrote(frame.body.len() as u64), now);
            if self.front.is_backlogged(exchange) {
                self.replies.paused.push((worker, exchange));
            }
        }
        Ok(())
    }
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
