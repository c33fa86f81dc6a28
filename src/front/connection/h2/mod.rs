//! A connection of HTTP/2, which carries an exchange on each of its streams.
//!
//! The `h2` crate keeps the protocol's state. Each stream has its own output, which it sends as far as the
//! client's window allows, so a stream that is not read holds up no other.

mod hijacked;
mod pipe;
mod responder;
mod stream;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::Reason;
use h2::server::{Builder, Handshake};
use mio::event::Event as PollEvent;

use self::pipe::{Alarm, Pipe};
use self::responder::Fate;
use self::stream::H2Stream;
use super::h1::H1;
use super::timer::{Timer, Wait};
use super::{Carrier, Closed, Connection, Turn};
use crate::front::context::Context;
use crate::front::exchange::ExchangeId;
use crate::front::service::Service;
use crate::front::transport::{Outlet, Transport};
use crate::http::h2::Targets;
use crate::http::{Peer, Rejection};
use crate::loss::Loss;

/// What a client may send of one body, and of all together, before the spool has taken it.
const STREAM_WINDOW: u32 = 512 * 1024;
const CONNECTION_WINDOW: u32 = 8 * STREAM_WINDOW;
/// What the crate holds of one response.
const SEND_BUFFER: usize = 64 * 1024;
/// A client may cancel this many streams within [`RESET_SPELL`].
const MOST_RESETS: usize = 500;
const RESET_SPELL: Duration = Duration::from_secs(10);
const STEPS_PER_TURN: usize = 8;

enum State {
    Starting(Pin<Box<Handshake<Pipe, Bytes>>>),
    Open(Box<h2::server::Connection<Pipe, Bytes>>),
    Over,
}

pub struct H2 {
    slot: usize,
    transport: Transport,
    targets: Targets,
    pipe: Pipe,
    state: State,
    alarm: Arc<Alarm>,
    waker: Waker,
    /// By the serial number of their exchanges.
    streams: BTreeMap<u64, Box<H2Stream>>,
    timer: Timer,
    /// How many since when.
    resets: (usize, Instant),
    is_leaving: bool,
    is_gathering: bool,
}

impl H2 {
    /// `early` has been read from the client already.
    pub fn new(slot: usize, transport: Transport, early: Vec<u8>, cx: &Context) -> Self {
        let (pipe, alarm) = (Pipe::default(), Arc::<Alarm>::default());
        let limits = cx.settings.of(Service::App).http.limits;
        // The crate counts 32 bytes more for each field.
        let longest_head = limits.request_line + limits.headers + 32 * limits.header_count;
        let mut targets = Targets::new(2 * longest_head);
        let input = targets.filter(&early);
        let handshake = Builder::new()
            .max_concurrent_streams(cx.settings.streams)
            .max_header_list_size(longest_head.try_into().unwrap_or(u32::MAX))
            .max_pending_accept_reset_streams(MOST_RESETS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(SEND_BUFFER)
            .handshake(pipe.clone());
        let state = if input.is_ok() { State::Starting(Box::pin(handshake)) } else { State::Over };
        pipe.0.borrow_mut().input = input.unwrap_or_default();
        Self {
            slot,
            transport,
            targets,
            pipe,
            state,
            waker: alarm.clone().into(),
            alarm,
            streams: BTreeMap::new(),
            timer: Timer::new(cx.now),
            resets: (0, cx.now),
            is_leaving: false,
            is_gathering: false,
        }
    }

    /// Returns whether another step may get further.
    fn step(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        let has_read = self.read(cx)?;
        self.drive(cx);
        let is_busy = self.serve_streams(cx);
        if let State::Open(protocol) = &mut self.state
            && !(cx.keep_alive && cx.accepting)
            && !std::mem::replace(&mut self.is_leaving, true)
        {
            protocol.graceful_shutdown();
        }
        self.alarm.take();
        let has_opened = self.drive(cx);
        let has_room_again = self.write(cx)?;
        Ok(self.alarm.take()
            || is_busy
            || has_opened
            || has_room_again
            || has_read && self.transport.stream().may_have_input())
    }

    fn read(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        if self.transport.stream().hung_up() {
            return Err(Closed);
        }
        let input = &mut self.pipe.0.borrow_mut().input;
        if !input.is_empty() {
            return Ok(false);
        }
        let length = match self.transport.read(&mut cx.read_buffer) {
            Ok(None) => return Ok(false),
            Ok(Some(0)) | Err(_) => return Err(Closed),
            Ok(Some(length)) => length,
        };
        let Ok(filtered) = self.targets.filter(&cx.read_buffer[..length]) else {
            let message = "closed an HTTP/2 connection: it opens far more streams than it may";
            cx.warnings.lost(Loss::Malformed, message, self.transport.peer(), cx.now);
            return Err(Closed);
        };
        *input = filtered;
        Ok(true)
    }

    /// Returns whether the crate can go on with frames that had no room.
    fn write(&mut self, cx: &Context) -> Result<bool, Closed> {
        self.transport.flush()?;
        let buffers = &mut *self.pipe.0.borrow_mut();
        while !buffers.output.is_empty() {
            let Some(written) = self.transport.write(&buffers.output)? else { return Ok(false) };
            buffers.output = buffers.output.split_off(written);
            self.timer.progress(Wait::Send, cx.now);
        }
        Ok(std::mem::take(&mut buffers.was_full))
    }

    /// Lets the crate read and write its frames. Returns whether a stream has opened.
    fn drive(&mut self, cx: &mut Context) -> bool {
        let (mut task, mut has_opened) = (task::Context::from_waker(&self.waker), false);
        let error = loop {
            match &mut self.state {
                State::Starting(handshake) => match handshake.as_mut().poll(&mut task) {
                    Poll::Ready(Ok(protocol)) => self.state = State::Open(Box::new(protocol)),
                    Poll::Ready(Err(error)) => break Some(error),
                    Poll::Pending => return false,
                },
                State::Open(protocol) => match protocol.poll_accept(&mut task) {
                    Poll::Ready(Some(Ok((request, respond)))) => {
                        let id = ExchangeId { slot: self.slot, serial: cx.next_serial() };
                        let target = self.targets.take(respond.stream_id().as_u32());
                        let peer = *self.transport.peer();
                        let stream = H2Stream::open(id, request, target.as_deref(), respond, peer, cx);
                        self.streams.extend(stream.map(|stream| (id.serial, stream)));
                        has_opened = true;
                    }
                    Poll::Ready(ended) => break ended.and_then(Result::err),
                    Poll::Pending => return has_opened,
                },
                State::Over => return false,
            }
        };
        if let Some(error) = error.filter(|error| error.is_library()) {
            let loss = if error.reason() == Some(Reason::ENHANCE_YOUR_CALM) {
                Loss::Resets
            } else {
                Loss::Malformed
            };
            cx.warnings.lost(loss, format_args!("closed an HTTP/2 connection: {error}"), self.peer(), cx.now);
        }
        self.state = State::Over;
        false
    }

    /// Returns whether another step may get one of them further.
    fn serve_streams(&mut self, cx: &mut Context) -> bool {
        let (mut task, mut resets, mut is_busy) = (task::Context::from_waker(&self.waker), 0, false);
        self.streams.retain(|_, stream| {
            let fate = stream.advance(&mut task, cx);
            resets += usize::from(fate == Fate::Reset);
            is_busy |= fate == Fate::Busy;
            let stays = matches!(fate, Fate::Open | Fate::Busy);
            if !stays {
                stream.close(cx);
            }
            stays
        });
        if cx.now >= self.resets.1 + RESET_SPELL {
            self.resets = (0, cx.now);
        }
        self.resets.0 += resets;
        if resets > 0 && self.resets.0 > MOST_RESETS {
            let message = format_args!(
                "closed an HTTP/2 connection: it cancelled over {MOST_RESETS} streams in {RESET_SPELL:?}"
            );
            cx.warnings.lost(Loss::Resets, message, self.peer(), cx.now);
            self.leave_at_once(Reason::ENHANCE_YOUR_CALM);
        }
        is_busy
    }

    fn leave_at_once(&mut self, reason: Reason) {
        match &mut self.state {
            State::Open(protocol) => protocol.abrupt_shutdown(reason),
            _ => self.state = State::Over,
        }
    }

    fn wait(&self, cx: &Context) -> Wait {
        match &self.state {
            _ if !self.pipe.0.borrow().output.is_empty() => Wait::Send,
            _ if !self.streams.is_empty() => Wait::App,
            State::Open(protocol) if protocol.has_streams() => Wait::Farewell,
            _ if !cx.accepting => Wait::LastCall,
            _ if self.timer.wait() == Wait::FirstRequest => Wait::FirstRequest,
            _ => Wait::NextRequest,
        }
    }
}

impl Connection for H2 {
    fn peer(&self) -> &Peer {
        self.transport.peer()
    }

    fn deadline(&self, cx: &Context) -> Option<Instant> {
        let timeouts = &cx.settings.of(Service::App).timeouts;
        let timers = self.streams.values().map(|stream| stream.timer()).chain([&self.timer]);
        timers.filter_map(|timer| timer.deadline(timeouts)).min()
    }

    fn idle_since(&self) -> Option<Instant> {
        let idle = self.timer.wait() == Wait::NextRequest && !self.transport.stream().may_have_input();
        idle.then(|| self.timer.since())
    }

    fn stalled_since(&self) -> Option<Instant> {
        (self.timer.wait() != Wait::App).then(|| self.timer.since())
    }

    fn is_receiving(&self) -> bool {
        matches!(self.timer.wait(), Wait::FirstRequest | Wait::NextRequest)
    }

    fn start_turn(&mut self) {
        self.is_gathering = false;
        self.transport.stream_mut().start_turn();
    }

    fn notice(&mut self, event: &PollEvent) {
        self.transport.stream_mut().notice(event);
        for stream in self.streams.values_mut() {
            stream.notice(event);
        }
    }

    fn catch_up(&mut self, cx: &mut Context) -> Result<(), Closed> {
        self.transport.stream_mut().assume_ready();
        self.advance(cx).map(drop)
    }

    fn expire(&mut self, cx: &mut Context) -> Result<(), Closed> {
        self.catch_up(cx)?;
        let (timeouts, now) = (cx.settings.of(Service::App).timeouts.clone(), cx.now);
        let has_expired = |timer: &Timer| timer.deadline(&timeouts).is_some_and(|deadline| deadline <= now);
        for stream in self.streams.values_mut().filter(|stream| has_expired(stream.timer())) {
            stream.expire(cx);
        }
        match self.timer.wait() {
            _ if !has_expired(&self.timer) => {}
            Wait::Send | Wait::Farewell => {
                let message = "closed an HTTP/2 connection: its client has stopped reading (timeouts.send)";
                cx.warnings.lost(Loss::SendTimeout, message, self.peer(), now);
                return Err(Closed);
            }
            _ => self.leave_at_once(Reason::NO_ERROR),
        }
        Ok(())
    }

    fn refuse(&mut self, _: Rejection, _: &mut Context) -> Result<(), Closed> {
        Err(Closed)
    }

    fn gather(&mut self) {
        self.is_gathering = true;
    }

    fn advance(&mut self, cx: &mut Context) -> Result<Turn, Closed> {
        if self.is_gathering {
            return Ok(Turn::Again);
        }
        let mut unfinished = true;
        for _ in 0..STEPS_PER_TURN {
            unfinished = self.step(cx)?;
            if matches!(self.state, State::Over) {
                return Ok(Turn::Succeeded);
            } else if !unfinished {
                break;
            }
        }
        self.timer.wait_for(self.wait(cx), cx.now);
        unfinished |= self.transport.stream_mut().end_turn(&cx.registry)?;
        Ok(if unfinished { Turn::Again } else { Turn::Done })
    }

    /// Its last frames must not be lost to a reset, any more than a response of HTTP/1.1.
    fn successor(mut self: Box<Self>, cx: &mut Context) -> Box<dyn Connection> {
        for stream in self.streams.values_mut() {
            stream.close(cx);
        }
        let last = std::mem::take(&mut self.pipe.0.borrow_mut().output);
        Box::new(H1::closing(self.slot, self.transport, &last, cx.now))
    }

    fn close(&mut self, cx: &mut Context) {
        for stream in self.streams.values_mut() {
            stream.close(cx);
        }
        if self.pipe.0.borrow().output.is_empty() {
            self.transport.take_leave();
        }
    }

    fn carrier(&mut self, exchange: ExchangeId) -> Option<&mut dyn Carrier> {
        let stream = self.streams.get_mut(&exchange.serial).filter(|stream| stream.is_open())?;
        Some(&mut **stream)
    }
}
