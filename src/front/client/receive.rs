//! Reads a connection until a request is whole, or refused.

use std::mem;

use super::respond::Reply;
use super::{Client, Closed, Phase};
use crate::front::access_log::Entry;
use crate::front::context::Context;
use crate::front::spool::SpoolError;
use crate::front::upload::Upload;
use crate::front::{Event, Exchange, Request};
use crate::http::{Environment, Part, Rejection, RequestHead, Response, Stage, Terms, Wait};
use crate::loss::Loss;

/// A request whose head has arrived.
pub struct Incoming {
    environment: Environment,
    upload: Upload,
}

impl Client {
    /// Returns whether another step may get further.
    pub(super) fn receive(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        if !self.unread.is_empty() {
            self.parse(&[], cx);
            if !matches!(self.phase, Phase::Receiving(_)) {
                return Ok(true);
            }
        }
        match self.wire.read(&mut cx.read_buffer)? {
            None => return Ok(false),
            Some(0) if self.reader.stage() == Stage::Nothing => return Err(Closed),
            Some(0) => self.reject(Rejection::Truncated, cx),
            Some(length) => {
                self.timer.progress(Wait::Body, cx.now);
                let buffer = mem::take(&mut cx.read_buffer);
                self.parse(&buffer[..length], cx);
                cx.read_buffer = buffer;
            }
        }
        Ok(true)
    }

    /// Answers without the app, and closes afterwards.
    pub fn reject(&mut self, rejection: Rejection, cx: &mut Context) {
        cx.warnings.refused(rejection, self.reader.peer(), cx.now);
        let environment = match &self.phase {
            Phase::Receiving(Some(incoming)) => &incoming.environment.strings[..],
            _ => &[],
        };
        let entry = self.access_entry(environment, cx);
        let terms = Terms { keep_alive: false, ..self.reader.terms() };
        self.phase = Phase::Responding(Reply::new(None, terms, entry, cx.now));
        self.fail(rejection.status(), &rejection.to_string(), cx);
    }

    /// Parses what was left unread and then `fresh`, as far as the end of one request.
    fn parse(&mut self, fresh: &[u8], cx: &mut Context) {
        let mut unread = mem::take(&mut self.unread);
        let carried = !unread.is_empty();
        if carried {
            unread.extend_from_slice(fresh);
        }
        let mut input = if carried { &unread[..] } else { fresh };
        if let Err(rejection) = self.read_request(&mut input, cx) {
            return self.reject(rejection, cx);
        }
        self.unread = if carried && !input.is_empty() {
            unread.drain(..unread.len() - input.len());
            unread
        } else {
            input.to_vec()
        };
    }

    fn read_request(&mut self, input: &mut &[u8], cx: &mut Context) -> Result<(), Rejection> {
        while let Some(part) = self.reader.read(input, &cx.settings.of(self.service).http)? {
            match (part, &mut self.phase) {
                (Part::Head(head), _) => self.start_request(head, cx)?,
                (Part::Body(data), Phase::Receiving(Some(incoming))) => {
                    let pushed = incoming.upload.push(data, &cx.spool, &cx.descriptors);
                    pushed.map_err(|error| self.refusal(error, cx))?;
                }
                (Part::End(length), Phase::Receiving(incoming)) => {
                    return incoming.take().map_or(Ok(()), |whole| self.hand_over(whole, length, cx));
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn start_request(&mut self, head: RequestHead, cx: &mut Context) -> Result<(), Rejection> {
        let RequestHead { environment, declared_length, awaits_continue } = head;
        if environment.distrusted {
            cx.warnings.untrusted_proxy(self.reader.peer());
        }
        let settings = cx.settings.of(self.service);
        let room =
            (settings.http.limits.message - environment.final_length()).min(settings.buffering.in_memory);
        self.phase = Phase::Receiving(Some(Incoming { environment, upload: Upload::new(room) }));
        if declared_length > room as u64 {
            cx.spool.check_room(declared_length).map_err(|error| self.refusal(error, cx))?;
        }
        if awaits_continue {
            self.send(Response::CONTINUE, cx);
        }
        Ok(())
    }

    fn hand_over(
        &mut self,
        incoming: Incoming,
        length: Option<u64>,
        cx: &mut Context,
    ) -> Result<(), Rejection> {
        let Incoming { mut environment, upload } = incoming;
        let body = upload.finish(&cx.spool).map_err(|error| self.refusal(error, cx))?;
        environment.complete(length, cx.clock.since_epoch(cx.now));

        let exchange = Exchange { slot: self.slot, serial: cx.next_serial() };
        let entry = self.access_entry(&environment.strings, cx);
        self.phase = Phase::Responding(Reply::new(Some(exchange), self.reader.terms(), entry, cx.now));
        let request = Request { environment: environment.strings, count: environment.count, body };
        cx.events.push_back(Event::Request(exchange, self.service, request));
        Ok(())
    }

    fn access_entry(&self, environment: &[u8], cx: &Context) -> Option<Box<Entry>> {
        let format = cx.settings.of(self.service).access_log?;
        Some(Box::new(Entry::new(format, environment, self.reader.peer())))
    }

    fn refusal(&self, error: SpoolError, cx: &mut Context) -> Rejection {
        let rejection = match error {
            SpoolError::NoDescriptor(_) => return Rejection::NoDescriptor,
            SpoolError::Full => Rejection::SpoolFull,
            SpoolError::Failed(_) => Rejection::SpoolFailed,
        };
        self.record(Loss::Spool, format_args!("refused a request's body: {error}"), cx);
        rejection
    }
}
