//! A connection of HTTP/1.0 or 1.1, which carries one exchange at a time.
//!
//! ```text
//! receiving <-> responding -> [tunnel or websocket] -> closing -> lingering
//! ```
//!
//! Nothing is read while a request is out, so pipelined requests wait in the kernel's buffer.

mod receiver;
mod responder;

use std::mem;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mio::event::Event as PollEvent;
use socket2::Socket;

use self::receiver::{Received, Receiver};
use self::responder::{Responder, Sink};
use super::timer::{Timer, Wait};
use super::{Carrier, Closed, Connection, Turn, already_hijacked};
use crate::front::context::Context;
use crate::front::exchange::{
    Event, Exchange, ExchangeId, Output, OutputError, Pulse, Relayed, ResponsePart, Takeover, Tunnel,
    Websocket,
};
use crate::front::service::Service;
use crate::front::transport::token::{Kind, token};
use crate::front::transport::{Stream, Transport};
use crate::http::h1::{Afterwards, Stage, Terms};
use crate::http::websocket::End;
use crate::http::{BadResponse, Peer, Rejection};
use crate::loss::Loss;

/// For a client that goes on sending after its response.
const LONGEST_LINGER: Duration = Duration::from_secs(30);

enum Phase {
    Receiving,
    Responding(Responder),
    Tunnel(Box<Tunnel>),
    Websocket(Box<Websocket>),
    /// Writing the last of the output.
    Closing,
    /// Discarding input: closing on unread bytes would send a reset, which can destroy the response.
    Lingering {
        since: Instant,
    },
}

pub struct H1 {
    slot: usize,
    service: Service,
    transport: Transport,
    receiver: Receiver,
    /// Its exchanges follow each other in one stream of bytes, so they share this.
    output: Output,
    timer: Timer,
    phase: Phase,
}

impl Connection for H1 {
    fn peer(&self) -> &Peer {
        self.transport.peer()
    }

    fn deadline(&self, cx: &Context) -> Option<Instant> {
        self.timer.deadline(&cx.settings.of(self.service).timeouts)
    }

    fn idle_since(&self) -> Option<Instant> {
        let idle = self.timer.wait() == Wait::NextRequest && !self.transport.stream().may_have_input();
        idle.then(|| self.timer.since())
    }

    fn stalled_since(&self) -> Option<Instant> {
        (!matches!(self.timer.wait(), Wait::App | Wait::AppEnd)).then(|| self.timer.since())
    }

    fn is_receiving(&self) -> bool {
        matches!(self.phase, Phase::Receiving) && !self.receiver.has_whole_request()
    }

    fn start_turn(&mut self) {
        for stream in self.streams() {
            stream.start_turn();
        }
    }

    fn notice(&mut self, event: &PollEvent) {
        for stream in self.streams() {
            stream.notice(event);
        }
    }

    fn catch_up(&mut self, cx: &mut Context) -> Result<(), Closed> {
        self.transport.stream_mut().assume_ready();
        self.advance(cx).map(drop)
    }

    fn expire(&mut self, cx: &mut Context) -> Result<(), Closed> {
        // A slow reader frees too little of the socket's buffer to cause an event.
        self.catch_up(cx)?;
        if self.deadline(cx).is_none_or(|deadline| deadline > cx.now) {
            return Ok(());
        }
        match (self.timer.wait(), &mut self.phase) {
            (Wait::Head, _) => self.answer_with(Rejection::HeadTimeout, cx),
            (Wait::Body, _) => self.answer_with(Rejection::BodyTimeout, cx),
            (Wait::AppEnd, _) => self.end_without_app(cx),
            (Wait::Quiet, Phase::Websocket(websocket)) => websocket.ping(),
            (Wait::Pong, Phase::Websocket(websocket)) => websocket.close_session(End::ClientGone),
            (Wait::Send, _) => {
                let message = "cut a response off: its client has stopped reading (timeouts.send)";
                self.count_loss(Loss::SendTimeout, message, cx);
                return Err(Closed);
            }
            _ => return Err(Closed),
        }
        Ok(())
    }

    fn refuse(&mut self, rejection: Rejection, cx: &mut Context) -> Result<(), Closed> {
        self.answer_with(rejection, cx);
        Ok(())
    }

    fn advance(&mut self, cx: &mut Context) -> Result<Turn, Closed> {
        while self.step(cx)? || self.output.failure().is_some() {}
        self.timer.wait_for(self.wait(cx), cx.now);
        self.streams().try_fold(Turn::Done, |turn, stream| {
            Ok(if stream.end_turn(&cx.registry)? { Turn::Again } else { turn })
        })
    }

    fn successor(self: Box<Self>, _: &mut Context) -> Box<dyn Connection> {
        self
    }

    fn close(&mut self, cx: &mut Context) {
        let (unfinished, is_cut) = match &self.phase {
            Phase::Responding(it) => {
                (it.open_exchange().is_some(), it.afterwards() == Some(Afterwards::Reset))
            }
            _ => (false, false),
        };
        if unfinished || is_cut || self.output.failure().is_some() || !self.output.is_empty() {
            self.transport.stream().reset_on_close();
        } else {
            self.transport.take_leave();
        }
        self.enter(Phase::Closing, cx);
    }

    fn carrier(&mut self, exchange: ExchangeId) -> Option<&mut dyn Carrier> {
        let carried = match &self.phase {
            Phase::Responding(responder) => responder.open_exchange(),
            Phase::Tunnel(tunnel) => Some(tunnel.id()),
            Phase::Websocket(websocket) => Some(websocket.id()),
            _ => None,
        };
        (carried == Some(exchange)).then_some(self)
    }
}

impl Carrier for H1 {
    fn respond(&mut self, part: ResponsePart<'_>, end: bool, cx: &mut Context) -> Result<(), BadResponse> {
        let (responder, mut sink) = self.responder().ok_or_else(already_hijacked)?;
        responder.add(part, end, &mut sink, cx)
    }

    fn hijack(
        &mut self,
        exchange: ExchangeId,
        takeover: Takeover<'_>,
        socket: OwnedFd,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        let Ok(claim) = cx.descriptors.claim() else {
            let refusal = Rejection::NoDescriptor;
            cx.warnings.refused(refusal, self.transport.peer(), cx.now);
            self.fail(refusal.status(), &refusal.to_string(), cx);
            cx.events.push_back(Event::TunnelClosed(exchange));
            return Ok(());
        };
        let (socket, token) = (Socket::from(socket), token(Kind::Tunnel, self.slot, exchange.serial));
        let (responder, mut sink) = self.responder().ok_or_else(already_hijacked)?;
        let app = socket.set_nonblocking(true).and_then(|()| Stream::new(socket, token, &cx.registry));
        let head = match takeover {
            Takeover::Hijack(head) => head,
            Takeover::Websocket(head) => Some(head),
        };
        let (app, sent_ahead) = responder.hijack(head, app, &mut sink, cx)?;
        let (early, largest) = (self.receiver.take_unread(), cx.settings.of(self.service).websocket_message);
        let next = match takeover {
            Takeover::Hijack(_) => {
                Phase::Tunnel(Box::new(Tunnel::new(exchange, app, claim, early, sent_ahead)))
            }
            Takeover::Websocket(_) => {
                Phase::Websocket(Box::new(Websocket::new(exchange, app, claim, &early, largest)))
            }
        };
        self.enter(next, cx);
        Ok(())
    }

    fn fail(&mut self, status: u16, cause: &str, cx: &mut Context) {
        if let Phase::Tunnel(tunnel) = &mut self.phase {
            let buffering = &cx.settings.of(self.service).buffering;
            tunnel.drain(&mut self.transport, &mut self.output, &mut cx.read_buffer, buffering);
            self.enter(Phase::Closing, cx);
        } else if let Phase::Websocket(websocket) = &mut self.phase {
            websocket.cut(&mut self.transport, &mut self.output, &mut cx.read_buffer);
            self.enter(Phase::Closing, cx);
        } else if let Some((responder, mut sink)) = self.responder() {
            responder.fail(status, cause, &mut sink, cx);
        }
    }

    fn is_backlogged(&self, cx: &Context) -> bool {
        self.output.is_backlogged(&cx.settings.of(self.service).buffering)
    }

    fn has_unsent(&self) -> bool {
        !self.output.is_empty()
    }
}

impl H1 {
    /// `early` has been read from the client already.
    pub fn new(slot: usize, service: Service, transport: Transport, early: Vec<u8>, now: Instant) -> Self {
        let (receiver, output, timer) =
            (Receiver::new(slot, service, early), Output::default(), Timer::new(now));
        Self { slot, service, transport, receiver, output, timer, phase: Phase::Receiving }
    }

    /// For a connection of any kind that has only its last bytes to send.
    pub fn closing(slot: usize, transport: Transport, last: &[u8], now: Instant) -> Self {
        let mut closing =
            Self { phase: Phase::Closing, ..Self::new(slot, Service::App, transport, Vec::new(), now) };
        closing.output.send(last, &mut closing.transport);
        closing
    }

    /// Answers without the app, and closes afterwards.
    pub fn answer_with(&mut self, rejection: Rejection, cx: &mut Context) {
        let peer = self.transport.peer();
        cx.warnings.refused(rejection, peer, cx.now);
        let exchange = Exchange::refused(self.receiver.refuse(peer, cx), cx.now);
        let terms = Terms { keep_alive: false, ..self.receiver.terms() };
        self.phase = Phase::Responding(Responder::new(exchange, self.service, terms));
        self.fail(rejection.status(), &rejection.to_string(), cx);
    }

    fn count_loss(&self, loss: Loss, message: impl std::fmt::Display, cx: &mut Context) {
        cx.warnings.lost(loss, message, self.transport.peer(), cx.now);
    }

    /// Returns whether another step may get further.
    fn step(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        self.flush(cx)?;
        match self.phase {
            Phase::Tunnel(_) | Phase::Websocket(_) => self.relay(cx),
            _ if self.transport.stream().hung_up() => Err(Closed),
            Phase::Receiving => self.receive(cx),
            Phase::Responding(_) => self.conclude(cx),
            Phase::Closing if self.output.is_empty() => {
                self.transport.finish_writing();
                self.phase = Phase::Lingering { since: cx.now };
                Ok(true)
            }
            Phase::Closing if self.transport.stream().peer_finished() => Ok(false),
            Phase::Closing => Ok(self.discard_input(cx)?.is_some_and(|length| length > 0)),
            Phase::Lingering { since } => match self.discard_input(cx)? {
                Some(1..) if cx.now < since + LONGEST_LINGER => Ok(true),
                Some(_) => Err(Closed),
                None => Ok(false),
            },
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Result<(), Closed> {
        self.transport.flush()?;
        if !self.output.is_empty() {
            if self.output.flush(&mut self.transport) {
                self.timer.progress(Wait::Send, cx.now);
            }
            self.output.spill(
                &mut cx.spool,
                &cx.descriptors,
                &cx.settings.of(self.service).buffering,
                self.slot,
            );
        }
        match self.output.failure() {
            None => return Ok(()),
            Some(OutputError::Socket) => {}
            Some(error) => self.count_loss(Loss::CutOff, format_args!("cut a response off: {error}"), cx),
        }
        Err(Closed)
    }

    fn receive(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        match self.receiver.receive(&mut self.transport, &mut self.output, cx) {
            Ok(Received::Nothing) => return Ok(false),
            Ok(Received::End) => return Err(Closed),
            Ok(Received::Bytes) => self.timer.progress(Wait::Body, cx.now),
            Ok(Received::Request(request)) => {
                let id = ExchangeId { slot: self.slot, serial: cx.next_serial() };
                let exchange = Exchange::handed_over(id, cx.now);
                self.phase = Phase::Responding(Responder::new(exchange, self.service, self.receiver.terms()));
                cx.events.push_back(Event::Request(id, self.service, request));
            }
            Err(rejection) => self.answer_with(rejection, cx),
        }
        Ok(true)
    }

    /// Moves on once the response is over and sent.
    fn conclude(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        let Some((responder, mut sink)) = self.responder() else {
            return Ok(false);
        };
        let Some(afterwards) = responder.afterwards() else {
            responder.attend(&mut sink, cx);
            return Ok(false);
        };
        if !sink.output.is_empty() {
            return Ok(false);
        }
        let was_last = !responder.is_refusal() && !self.receiver.terms().keep_alive;
        let more_input = self.receiver.has_unread() || self.transport.stream().may_have_input();
        match afterwards {
            Afterwards::KeepAlive => {
                self.enter(Phase::Receiving, cx);
                // Requests that the monitor answers at once would follow each other for ever.
                if more_input {
                    self.transport.stream_mut().give_up_turn();
                }
                Ok(false)
            }
            Afterwards::Close if was_last && !more_input => Err(Closed),
            Afterwards::Close => {
                self.receiver.take_unread();
                self.enter(Phase::Closing, cx);
                Ok(true)
            }
            Afterwards::Reset => Err(Closed),
        }
    }

    fn relay(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        let (client, output) = (&mut self.transport, &mut self.output);
        let buffering = &cx.settings.of(self.service).buffering;
        let relayed = match &mut self.phase {
            Phase::Tunnel(tunnel) => tunnel.relay(client, output, &mut cx.read_buffer, buffering),
            Phase::Websocket(websocket) => {
                // Its client can reconnect at once, and the server need not wait for it.
                if !cx.accepting && !cx.keeps_websockets {
                    websocket.close_session(End::Restart);
                }
                let relayed = websocket.relay(client, output, &mut cx.read_buffer, buffering);
                if websocket.take_news() {
                    self.timer.progress(Wait::Quiet, cx.now);
                }
                relayed
            }
            _ => Relayed::Nothing,
        };
        match relayed {
            Relayed::Bytes => {}
            Relayed::Nothing => return Ok(false),
            Relayed::Ended => self.enter(Phase::Closing, cx),
            Relayed::ClientGone => return Err(Closed),
        }
        Ok(true)
    }

    fn discard_input(&mut self, cx: &mut Context) -> Result<Option<usize>, Closed> {
        let read = self.transport.stream_mut().read(&mut cx.read_buffer)?;
        if read.is_some() {
            self.timer.progress(Wait::Linger, cx.now);
        }
        Ok(read)
    }

    /// The client has all that it will get, and is not kept waiting for an app that goes on,
    /// as an event stream does after `HEAD`.
    fn end_without_app(&mut self, cx: &mut Context) {
        if let Some((responder, mut sink)) = self.responder() {
            cx.events.extend(responder.open_exchange().map(Event::Gone));
            // A failure has ended the response too, and nobody is left to tell.
            let _ = responder.add(ResponsePart::Body(&[]), true, &mut sink, cx);
        }
    }

    /// Ends the response or the tunnel, if that is the phase which it leaves.
    fn enter(&mut self, next: Phase, cx: &mut Context) {
        match mem::replace(&mut self.phase, next) {
            Phase::Responding(responder) => responder.end(cx),
            Phase::Tunnel(tunnel) => cx.events.push_back(tunnel.close(&cx.registry)),
            Phase::Websocket(websocket) => {
                let cause = match websocket.end() {
                    Some(End::TooLarge) => {
                        Some("its client's message is too large (limits.websocket_message)")
                    }
                    Some(End::NoRoom) => Some("too many large messages at once (limits.websocket_total)"),
                    _ => None,
                };
                if let Some(cause) = cause {
                    self.count_loss(Loss::TooLarge, format_args!("closed a websocket: {cause}"), cx);
                }
                cx.events.push_back(websocket.close(&cx.registry));
            }
            _ => {}
        }
    }

    fn wait(&self, cx: &Context) -> Wait {
        match &self.phase {
            Phase::Receiving if self.receiver.awaits_spool() => Wait::Spool,
            Phase::Receiving => match self.receiver.stage() {
                Stage::Head => Wait::Head,
                Stage::Body => Wait::Body,
                Stage::Nothing if self.service == Service::App && !cx.accepting => Wait::LastCall,
                Stage::Nothing if self.timer.wait() == Wait::FirstRequest => Wait::FirstRequest,
                Stage::Nothing => Wait::NextRequest,
            },
            Phase::Lingering { .. } => Wait::Linger,
            _ if self.output.awaits_spool() && !self.transport.stream().is_full() => Wait::Spool,
            _ if !self.output.is_empty() => Wait::Send,
            Phase::Responding(responder) if responder.lacks_only_its_end() => Wait::AppEnd,
            Phase::Websocket(websocket) => match websocket.pulse() {
                Pulse::Heard => Wait::Quiet,
                Pulse::Pinged => Wait::Pong,
                Pulse::Unread => Wait::App,
                Pulse::Over => Wait::Farewell,
            },
            _ => Wait::App,
        }
    }

    fn responder(&mut self) -> Option<(&mut Responder, Sink<'_>)> {
        let Phase::Responding(responder) = &mut self.phase else {
            return None;
        };
        Some((responder, Sink { client: &mut self.transport, output: &mut self.output }))
    }

    fn streams(&mut self) -> impl Iterator<Item = &mut Stream> {
        let app = match &mut self.phase {
            Phase::Tunnel(tunnel) => Some(tunnel.app_stream()),
            Phase::Websocket(websocket) => Some(websocket.app_stream()),
            _ => None,
        };
        std::iter::once(self.transport.stream_mut()).chain(app)
    }
}
