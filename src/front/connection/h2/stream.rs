//! One stream: its request while that arrives, and then its exchange.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::{self, Poll};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{Method, StatusCode};
use mio::event::Event as PollEvent;

use super::hijacked::Hijacked;
use super::responder::{Fate, Responder};
use crate::front::connection::timer::{Timer, Wait};
use crate::front::connection::{Carrier, already_hijacked, bodies};
use crate::front::context::Context;
use crate::front::exchange::{
    Body, Event, Exchange, ExchangeId, Record, Request, ResponsePart, Takeover, Upload, Uploaded,
};
use crate::front::service::Service;
use crate::http::h1::BodyLength;
use crate::http::h2::{self as heads, PROTOCOL};
use crate::http::{BadResponse, Peer, Rejection, RequestHead};
use crate::loss::Loss;

/// A request that is not yet handed over.
struct Incoming {
    head: RequestHead,
    data: RecvStream,
    /// None if it has no body.
    upload: Option<Upload>,
    length: u64,
}

pub struct H2Stream {
    id: ExchangeId,
    peer: Peer,
    incoming: Option<Incoming>,
    exchange: Option<Exchange>,
    responder: Responder,
    hijacked: Option<Box<Hijacked>>,
    timer: Timer,
    _counted: Rc<()>,
}

impl H2Stream {
    /// None if the server has too many. A `target` takes the place of the request's own.
    pub fn open(
        id: ExchangeId,
        request: http::Request<RecvStream>,
        target: Option<&[u8]>,
        mut respond: SendResponse<Bytes>,
        peer: Peer,
        cx: &mut Context,
    ) -> Option<Box<Self>> {
        let settings = cx.settings.of(Service::App);
        if Rc::strong_count(&cx.streams) > settings.connections {
            respond.send_reset(Reason::REFUSED_STREAM);
            let message = "refused an HTTP/2 stream: as many are open as limits.connections allows";
            cx.warnings.lost(Loss::Connections, message, &peer, cx.now);
            return None;
        }
        let (parts, data) = request.into_parts();
        let mut stream = Box::new(Self {
            id,
            peer,
            incoming: None,
            exchange: None,
            responder: Responder::new(respond, parts.method == Method::HEAD),
            hijacked: None,
            timer: Timer::new(cx.now),
            _counted: cx.streams.clone(),
        });
        let admitted = heads::request_head(&parts, target, &peer, &settings.http)
            .and_then(|head| stream.admit(Incoming { head, data, upload: None, length: 0 }, cx));
        admitted.unwrap_or_else(|rejection| stream.refuse(rejection, cx));
        Some(stream)
    }

    pub fn timer(&self) -> &Timer {
        &self.timer
    }

    /// Whether the monitor may still act on it.
    pub fn is_open(&self) -> bool {
        self.exchange.is_some() && !self.responder.has_ended()
    }

    pub fn notice(&mut self, event: &PollEvent) {
        if let Some(hijacked) = &mut self.hijacked {
            hijacked.notice(event);
        }
    }

    pub fn advance(&mut self, task: &mut task::Context<'_>, cx: &mut Context) -> Fate {
        if self.responder.is_reset(task) {
            return Fate::Reset;
        }
        match self.receive(task, cx) {
            Ok(Fate::Open) => {}
            Ok(fate) => return fate,
            Err(rejection) => self.refuse(rejection, cx),
        }
        // The crate takes a piece at a time, and need not say when it has room for the next.
        let mut has_moved = self.responder.flush(self.id.slot, cx);
        if has_moved {
            self.timer.progress(Wait::Send, cx.now);
        }
        if let Some(hijacked) = &mut self.hijacked {
            has_moved |= hijacked.relay(&mut self.responder, cx);
        } else if let Some(exchange) = self.exchange.as_mut().filter(|_| !self.responder.has_ended()) {
            let window = cx.settings.of(Service::App).buffering.window;
            cx.events.extend(exchange.credit(self.responder.output(), window));
        }
        self.timer.wait_for(self.wait(), cx.now);
        match self.responder.conclude(&self.peer, cx) {
            Fate::Open if has_moved => Fate::Busy,
            fate => fate,
        }
    }

    /// Acts on its deadline, which has passed.
    pub fn expire(&mut self, cx: &mut Context) {
        match self.timer.wait() {
            Wait::Body => self.refuse(Rejection::BodyTimeout, cx),
            Wait::AppEnd => {
                cx.events.push_back(Event::Gone(self.id));
                let _ = self.responder.add(ResponsePart::Body(&[]), true, cx);
            }
            _ => {
                let message = "cut a response off: its client has stopped reading (timeouts.send)";
                cx.warnings.lost(Loss::SendTimeout, message, &self.peer, cx.now);
                self.responder.give_up();
            }
        }
    }

    /// Tells the monitor how it went.
    pub fn close(&mut self, cx: &mut Context) {
        let Some(exchange) = self.exchange.take() else { return };
        match self.hijacked.take() {
            Some(hijacked) => hijacked.close(self.id, cx),
            None if !self.responder.has_ended() => cx.events.extend(exchange.id().map(Event::Gone)),
            None => {}
        }
        let (status, body_bytes) = self.responder.outcome();
        cx.events.push_back(exchange.end(status, body_bytes, cx.now, cx.time()));
    }

    fn admit(&mut self, incoming: Incoming, cx: &mut Context) -> Result<(), Rejection> {
        let Incoming { head, data, upload, .. } = self.incoming.insert(incoming);
        let body = heads::body_length(head, data.is_end_stream(), &cx.settings.of(Service::App).http)?;
        let room = bodies::admit(head, PROTOCOL, body, Service::App, &self.peer, cx)?;
        bodies::check_spool(body, room, &self.peer, cx)?;
        *upload = (body != BodyLength::Absent).then(|| Upload::new(room));
        if heads::awaits_continue(head)? && !data.is_end_stream() {
            let _ = self.responder.interim(StatusCode::CONTINUE, b"");
        }
        Ok(())
    }

    fn receive(&mut self, task: &mut task::Context<'_>, cx: &mut Context) -> Result<Fate, Rejection> {
        let Some(Incoming { data, upload, length, .. }) = &mut self.incoming else { return Ok(Fate::Open) };
        let body = loop {
            let Some(upload) = upload else { break Body::Absent };
            let stored = upload.store(&mut cx.spool, &cx.descriptors, self.id.slot);
            match stored.map_err(|error| bodies::refusal(error, &self.peer, cx))? {
                Uploaded::Whole(body) => break body,
                Uploaded::Writing => return Ok(Fate::Open),
                Uploaded::Partly => {}
            }
            // All that has come goes to the spool in one write.
            let before = *length;
            while !upload.has_ended() {
                match data.poll_data(task) {
                    Poll::Ready(Some(Ok(bytes))) => {
                        *length += bytes.len() as u64;
                        upload.push(&bytes);
                    }
                    Poll::Ready(None) => upload.end(),
                    Poll::Ready(Some(Err(_))) => return Ok(Fate::Reset),
                    Poll::Pending if *length == before => return Ok(Fate::Open),
                    Poll::Pending => break,
                }
            }
            if *length > cx.settings.of(Service::App).http.limits.body {
                return Err(Rejection::BodyTooLarge);
            }
            let _ = data.flow_control().release_capacity((*length - before) as usize);
            self.timer.progress(Wait::Body, cx.now);
        };
        if let Some(Incoming { head, .. }) = self.incoming.take() {
            self.exchange = Some(Exchange::handed_over(self.id, cx.now));
            let request = Request { head, body, protocol: PROTOCOL, received: cx.time() };
            cx.events.push_back(Event::Request(self.id, Service::App, request));
        }
        Ok(Fate::Open)
    }

    /// Answers without the app. The connection goes on.
    fn refuse(&mut self, rejection: Rejection, cx: &mut Context) {
        cx.warnings.refused(rejection, &self.peer, cx.now);
        let head = self.incoming.take().map(|incoming| incoming.head);
        self.exchange =
            Some(Exchange::refused(Record::refused(head, PROTOCOL, self.peer.address, cx.now), cx.now));
        self.responder.fail(rejection.status(), &rejection.to_string(), cx);
    }

    fn wait(&self) -> Wait {
        let output = self.responder.output();
        match &self.incoming {
            Some(incoming) if incoming.upload.as_ref().is_some_and(Upload::is_writing) => Wait::Spool,
            Some(_) => Wait::Body,
            None if output.awaits_spool() => Wait::Spool,
            None if !output.is_empty() => Wait::Send,
            None if self.responder.is_complete() && !self.responder.has_ended() => Wait::AppEnd,
            None => Wait::App,
        }
    }
}

impl Carrier for H2Stream {
    fn respond(&mut self, part: ResponsePart<'_>, end: bool, cx: &mut Context) -> Result<(), BadResponse> {
        if self.hijacked.is_some() {
            return Err(already_hijacked());
        }
        if let Some(exchange) = &mut self.exchange {
            exchange.charge(&part);
        }
        self.responder.add(part, end, cx)
    }

    fn hijack(
        &mut self,
        _: ExchangeId,
        takeover: Takeover<'_>,
        socket: OwnedFd,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        let head = match takeover {
            _ if self.hijacked.is_some() => return Err(already_hijacked()),
            Takeover::Hijack(head) => head,
            Takeover::Websocket(head) => Some(head),
        };
        let Ok(hijacked) = Hijacked::new(self.id, socket, head.is_none(), cx) else {
            let refusal = Rejection::NoDescriptor;
            cx.warnings.refused(refusal, &self.peer, cx.now);
            self.responder.fail(refusal.status(), &refusal.to_string(), cx);
            cx.events.push_back(Event::TunnelClosed(self.id));
            return Ok(());
        };
        head.map_or(Ok(()), |head| self.responder.add(ResponsePart::Head(head, &[]), false, cx))?;
        self.hijacked = Some(Box::new(hijacked));
        Ok(())
    }

    fn fail(&mut self, status: u16, cause: &str, cx: &mut Context) {
        if let Some(hijacked) = &mut self.hijacked {
            hijacked.drain(&mut self.responder, cx);
        }
        self.responder.fail(status, cause, cx);
    }

    fn is_backlogged(&self, cx: &Context) -> bool {
        self.responder.output().is_backlogged(&cx.settings.of(Service::App).buffering)
    }

    fn has_unsent(&self) -> bool {
        !self.responder.output().is_empty()
    }
}
