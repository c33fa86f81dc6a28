//! Carries a response to its client, and decides what follows it.

use std::mem;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Instant;

use super::{Client, Closed, Phase};
use crate::front::access_log::Entry;
use crate::front::context::Context;
use crate::front::{Event, Exchange, Service};
use crate::http::{Afterwards, BadResponse, Head, Response, Terms};

/// Logged, as by nginx, when the client left before there was a head.
const CLIENT_LEFT: u16 = 499;

pub struct Reply {
    /// None for a request that the front refused.
    exchange: Option<Exchange>,
    response: Response,
    started: Instant,
    /// Body bytes taken from the app's window and not yet given back.
    uncredited: u64,
    entry: Option<Box<Entry>>,
}

impl Reply {
    pub fn new(exchange: Option<Exchange>, terms: Terms, entry: Option<Box<Entry>>, now: Instant) -> Self {
        Self { exchange, response: Response::new(terms), started: now, uncredited: 0, entry }
    }

    /// None once the response has ended.
    pub fn exchange(&self) -> Option<Exchange> {
        self.exchange.filter(|_| self.response.afterwards().is_none())
    }

    pub fn lacks_only_its_end(&self) -> bool {
        self.response.lacks_only_its_end()
    }

    /// Tells the monitor and the access log how it went.
    pub fn report(self, service: Service, cx: &mut Context) {
        cx.events.extend(self.exchange().map(Event::Gone));
        let status = self.response.status();
        let elapsed = cx.now.saturating_duration_since(self.started);
        if let (Service::App, Some(status)) = (service, status) {
            cx.events.push_back(Event::Answered { status, elapsed });
        }
        if let Some(entry) = self.entry {
            let time = cx.clock.since_epoch(cx.now);
            entry.log(status.unwrap_or(CLIENT_LEFT), self.response.body_bytes(), elapsed, time);
        }
    }
}

impl Client {
    pub fn early_hints(&mut self, fields: &[u8], cx: &mut Context) -> Result<(), BadResponse> {
        if !cx.settings.of(self.service).early_hints {
            return Ok(());
        }
        self.respond(cx, |response, _, out| response.early_hints(fields, out))
    }

    pub fn head(
        &mut self,
        head: Head<'_>,
        body: &[u8],
        end: bool,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        self.charge(body);
        self.respond(cx, |response, date, out| response.head(head, body, end, date, out))
    }

    pub fn body(&mut self, body: &[u8], end: bool, cx: &mut Context) -> Result<(), BadResponse> {
        self.charge(body);
        self.respond(cx, |response, _, out| response.body(body, end, out))
    }

    pub fn file(
        &mut self,
        file: OwnedFd,
        range: Range<u64>,
        end: bool,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        let length = range.end.saturating_sub(range.start);
        let allowed = self.respond(cx, |response, _, out| response.start_file(length, out))?;
        if let Err(error) = self.output.queue_file(file, range.start..range.start + allowed, &cx.descriptors)
        {
            self.break_off(&error, cx);
        }
        self.respond(cx, |response, _, out| response.end_file(length, allowed, end, out))
    }

    pub fn fail(&mut self, status: u16, cause: &str, cx: &mut Context) {
        if matches!(self.phase, Phase::Tunnel(_)) {
            return self.abandon_tunnel(cx);
        }
        self.write(cx, |response, date, out| response.fail(status, cause, date, out));
    }

    /// The client has all that it will get, and is not kept waiting for an app that goes on,
    /// as an event stream does after `HEAD`.
    pub(super) fn end_without_app(&mut self, cx: &mut Context) {
        cx.events.extend(self.exchange().map(Event::Gone));
        // A failure has ended the response too, and nobody is left to tell.
        let _ = self.body(&[], true, cx);
    }

    /// Moves on once the response is over. Returns whether another step may get further.
    pub(super) fn conclude(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        let Phase::Responding(reply) = &mut self.phase else {
            return Ok(false);
        };
        let Some(afterwards) = reply.response.afterwards() else {
            self.attend(cx);
            return if self.broken { Err(Closed) } else { Ok(false) };
        };
        if !self.output.is_empty() {
            return Ok(false);
        }
        let more_input = !self.unread.is_empty() || self.wire.may_have_input();
        let nothing_follows = reply.exchange.is_some() && !self.reader.terms().keep_alive && !more_input;
        match afterwards {
            Afterwards::KeepAlive => {
                self.leave_response(Phase::Receiving(None), cx);
                // Requests that the monitor answers at once would follow each other for ever.
                if more_input {
                    self.wire.give_up_turn();
                }
                return Ok(false);
            }
            Afterwards::Close if nothing_follows => return Err(Closed),
            Afterwards::Close => self.leave_response(Phase::Closing, cx),
            Afterwards::Reset => {
                self.wire.reset_on_close();
                return Err(Closed);
            }
        }
        Ok(true)
    }

    pub(super) fn leave_response(&mut self, next: Phase, cx: &mut Context) {
        if let Phase::Responding(reply) = mem::replace(&mut self.phase, next) {
            reply.report(self.service, cx);
        }
    }

    /// Lets the app add to the response. If it errs, the client gets 500 or a cut-off response.
    pub(super) fn respond<T>(
        &mut self,
        cx: &mut Context,
        add: impl FnOnce(&mut Response, &str, &mut Vec<u8>) -> Result<T, BadResponse>,
    ) -> Result<T, BadResponse> {
        self.write(cx, |response, date, out| {
            add(response, date, out).inspect_err(|_| response.fail(500, "", date, out))
        })
        .unwrap_or_else(|| Err(BadResponse("the connection is already hijacked".into())))
    }

    /// Sends what `add` writes, given the response and the date.
    fn write<T>(
        &mut self,
        cx: &mut Context,
        add: impl FnOnce(&mut Response, &str, &mut Vec<u8>) -> T,
    ) -> Option<T> {
        let Phase::Responding(reply) = &mut self.phase else {
            return None;
        };
        if self.service == Service::App && !cx.keep_alive {
            reply.response.refuse_keep_alive();
        }
        let mut out = mem::take(&mut cx.write_buffer);
        let result = add(&mut reply.response, cx.clock.date(), &mut out);
        self.send(&out, cx);
        out.clear();
        cx.write_buffer = out;
        Some(result)
    }

    fn charge(&mut self, body: &[u8]) {
        if let Phase::Responding(reply) = &mut self.phase {
            reply.uncredited += body.len() as u64;
        }
    }

    /// Looks after a response that the app is still working on.
    fn attend(&mut self, cx: &mut Context) {
        if let Phase::Responding(reply) = &mut self.phase
            && let Some(exchange) = reply.exchange
        {
            let freed = reply.uncredited.saturating_sub(self.output.buffered());
            if freed > cx.settings.of(self.service).buffering.window / 4 {
                reply.uncredited -= freed;
                cx.events.push_back(Event::Credit(exchange, freed));
            }
        }
        if self.wire.peer_finished() && self.output.is_empty() {
            self.write(cx, |response, _, out| response.probe(out));
        }
    }
}
