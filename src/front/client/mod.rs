//! One client's connection.
//!
//! ```text
//! receiving <-> responding -> [tunnel] -> closing -> lingering
//! ```
//!
//! Nothing is read while a request is out, so pipelined requests wait in the kernel's buffer.

mod receive;
mod respond;
mod tunnel;

use std::time::{Duration, Instant};

use mio::event::Event as PollEvent;

use self::receive::Incoming;
use self::respond::Reply;
use self::tunnel::Tunnel;
use super::context::Context;
use super::output::{Output, OutputError};
use super::wire::Wire;
use super::{Exchange, Service};
use crate::http::{Peer, Reader, Rejection, Stage, Timer, Wait};
use crate::loss::Loss;

/// For a client that goes on sending after its response.
const LONGEST_LINGER: Duration = Duration::from_secs(30);

/// The connection is over: [`Client::close`] must follow.
pub struct Closed;

impl From<std::io::Error> for Closed {
    fn from(_: std::io::Error) -> Self {
        Self
    }
}

enum Phase {
    Receiving(Option<Incoming>),
    Responding(Reply),
    Tunnel(Tunnel),
    /// Writing the last of the output.
    Closing,
    /// Discarding input: closing on unread bytes would send a reset, which can destroy the response.
    Lingering {
        since: Instant,
    },
}

pub struct Client {
    slot: usize,
    service: Service,
    wire: Wire,
    reader: Reader,
    /// Read, and not yet parsed or relayed.
    unread: Vec<u8>,
    output: Output,
    timer: Timer,
    phase: Phase,
    /// Some output could be neither written nor kept.
    broken: bool,
}

impl Client {
    pub fn new(slot: usize, service: Service, wire: Wire, peer: Peer, cx: &Context) -> Self {
        let settings = cx.settings.of(service);
        let proxied = settings.proxy_protocol && settings.http.trusts(peer.address);
        Self {
            slot,
            service,
            wire,
            reader: Reader::new(peer, proxied),
            unread: Vec::new(),
            output: Output::default(),
            timer: Timer::new(cx.now),
            phase: Phase::Receiving(None),
            broken: false,
        }
    }

    pub fn service(&self) -> Service {
        self.service
    }

    /// The one that the monitor may still act on.
    pub fn exchange(&self) -> Option<Exchange> {
        match &self.phase {
            Phase::Responding(reply) => reply.exchange(),
            Phase::Tunnel(tunnel) => Some(tunnel.exchange),
            _ => None,
        }
    }

    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        self.timer.deadline(&cx.settings.of(self.service).http.timeouts)
    }

    /// Since when it has been kept alive with no request.
    pub fn idle_since(&self) -> Option<Instant> {
        (self.timer.wait() == Wait::NextRequest && !self.wire.may_have_input()).then(|| self.timer.since())
    }

    /// Since when it has kept the server waiting, if it is the client's turn.
    pub fn stalled_since(&self) -> Option<Instant> {
        (!matches!(self.timer.wait(), Wait::App | Wait::AppEnd)).then(|| self.timer.since())
    }

    /// Whether closing it loses no request that has arrived whole.
    pub fn is_receiving(&self) -> bool {
        matches!(self.phase, Phase::Receiving(_))
    }

    pub fn notice(&mut self, event: &PollEvent) {
        self.wires().for_each(|wire| wire.notice(event));
    }

    pub fn start_turn(&mut self) {
        self.wires().for_each(Wire::start_turn);
    }

    /// Does what can be done in this turn. Returns whether it needs another.
    pub fn advance(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        while self.step(cx)? {}
        self.timer.wait_for(self.wait(cx), cx.now);
        self.wires().try_fold(false, |unfinished, wire| Ok(wire.end_turn(&cx.registry)? | unfinished))
    }

    /// Reads and writes what it can, without waiting to be told so by an event.
    pub fn catch_up(&mut self, cx: &mut Context) -> Result<(), Closed> {
        self.wire.assume_ready();
        self.advance(cx).map(drop)
    }

    /// Acts on a deadline that has passed.
    pub fn expire(&mut self, cx: &mut Context) -> Result<(), Closed> {
        // A slow reader frees too little of the socket's buffer to cause an event.
        self.catch_up(cx)?;
        if self.deadline(cx).is_none_or(|deadline| deadline > cx.now) {
            return Ok(());
        }
        match self.timer.wait() {
            Wait::Head => self.reject(Rejection::HeadTimeout, cx),
            Wait::Body => self.reject(Rejection::BodyTimeout, cx),
            Wait::AppEnd => self.end_without_app(cx),
            Wait::Send => {
                self.record(
                    Loss::SendTimeout,
                    "cut a response off: its client has stopped reading (timeouts.send)",
                    cx,
                );
                return Err(Closed);
            }
            _ => return Err(Closed),
        }
        Ok(())
    }

    pub fn record(&self, loss: Loss, message: impl std::fmt::Display, cx: &mut Context) {
        cx.warnings.lost(loss, message, self.reader.peer(), cx.now);
    }

    pub fn close(mut self, cx: &mut Context) {
        let mut cut_off = self.broken || !self.output.is_empty();
        match std::mem::replace(&mut self.phase, Phase::Closing) {
            Phase::Responding(reply) => {
                cut_off |= reply.exchange().is_some();
                reply.report(self.service, cx);
            }
            Phase::Tunnel(tunnel) => tunnel.close(cx),
            _ => {}
        }
        if cut_off {
            self.wire.reset_on_close();
        }
    }

    /// Returns whether another step may get further.
    fn step(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        match self.output.flush(&mut self.wire) {
            Ok(true) => self.timer.progress(Wait::Send, cx.now),
            Ok(false) => {}
            Err(error) => self.break_off(&error, cx),
        }
        match self.phase {
            _ if self.broken => Err(Closed),
            Phase::Tunnel(_) => self.relay(cx),
            _ if self.wire.hung_up() => Err(Closed),
            Phase::Receiving(_) => self.receive(cx),
            Phase::Responding(_) => self.conclude(cx),
            Phase::Closing if self.output.is_empty() => {
                self.wire.finish_writing();
                self.phase = Phase::Lingering { since: cx.now };
                Ok(true)
            }
            Phase::Closing => Ok(self.discard_input(cx)?.is_some_and(|length| length > 0)),
            Phase::Lingering { since } => match self.discard_input(cx)? {
                Some(1..) if cx.now < since + LONGEST_LINGER => Ok(true),
                Some(_) => Err(Closed),
                None => Ok(false),
            },
        }
    }

    fn discard_input(&mut self, cx: &mut Context) -> Result<Option<usize>, Closed> {
        self.unread = Vec::new();
        if matches!(self.phase, Phase::Closing) && self.wire.peer_finished() {
            return Ok(None);
        }
        let read = self.wire.read(&mut cx.read_buffer)?;
        if read.is_some() {
            self.timer.progress(Wait::Linger, cx.now);
        }
        Ok(read)
    }

    fn wait(&self, cx: &Context) -> Wait {
        match &self.phase {
            Phase::Receiving(_) => match self.reader.stage() {
                Stage::Head => Wait::Head,
                Stage::Body => Wait::Body,
                Stage::Nothing if self.service == Service::App && !cx.accepting => Wait::LastCall,
                Stage::Nothing if self.timer.wait() == Wait::FirstRequest => Wait::FirstRequest,
                Stage::Nothing => Wait::NextRequest,
            },
            Phase::Lingering { .. } => Wait::Linger,
            _ if !self.output.is_empty() => Wait::Send,
            Phase::Responding(reply) if reply.lacks_only_its_end() => Wait::AppEnd,
            _ => Wait::App,
        }
    }

    fn send(&mut self, bytes: &[u8], cx: &mut Context) {
        if self.broken {
            return;
        }
        let buffering = &cx.settings.of(self.service).buffering;
        if let Err(error) = self.output.send(bytes, &mut self.wire, &cx.spool, &cx.descriptors, buffering) {
            self.break_off(&error, cx);
        }
    }

    fn break_off(&mut self, error: &OutputError, cx: &mut Context) {
        self.broken = true;
        if !matches!(error, OutputError::Socket) {
            self.record(Loss::CutOff, format_args!("cut a response off: {error}"), cx);
        }
    }

    fn wires(&mut self) -> impl Iterator<Item = &mut Wire> {
        let app = match &mut self.phase {
            Phase::Tunnel(tunnel) => Some(&mut tunnel.app),
            _ => None,
        };
        std::iter::once(&mut self.wire).chain(app)
    }
}
