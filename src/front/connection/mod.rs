//! A client's connection: what turns the bytes of a transport into exchanges, and back.
//!
//! ```text
//! [opening] -> h1
//!           -> h2 -> h1, to close
//! ```

mod bodies;
mod h1;
mod h2;
mod opening;
mod timer;

use std::os::fd::OwnedFd;
use std::time::Instant;

use mio::event::Event as PollEvent;

use super::context::Context;
use super::exchange::{ExchangeId, ResponsePart, Takeover};
use super::service::Service;
use super::transport::Transport;
use crate::config::Http2;
use crate::http::{BadResponse, Peer, Rejection};

/// The connection is over: [`Connection::close`] must follow.
pub struct Closed;

impl From<std::io::Error> for Closed {
    fn from(_: std::io::Error) -> Self {
        Self
    }
}

/// How a turn has ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Turn {
    Done,
    /// It needs another, for which no event will come.
    Again,
    /// [`Connection::successor`] goes on.
    Succeeded,
}

pub fn new(
    slot: usize,
    service: Service,
    transport: Transport,
    is_secure: bool,
    cx: &Context,
) -> Box<dyn Connection> {
    if is_secure || service == Service::App && cx.settings.http2 == Http2::All {
        Box::new(opening::Opening::new(slot, transport, is_secure, cx.now))
    } else {
        Box::new(h1::H1::new(slot, service, transport, Vec::new(), cx.now))
    }
}

/// A turn is [`Self::start_turn`], perhaps one of the calls that act, and [`Self::advance`].
pub trait Connection {
    fn peer(&self) -> &Peer;

    fn deadline(&self, cx: &Context) -> Option<Instant>;

    /// Since when it has been kept alive with no request.
    fn idle_since(&self) -> Option<Instant>;

    /// Since when it has made no progress, unless it is the app's turn.
    fn stalled_since(&self) -> Option<Instant>;

    /// Whether closing it loses no request that has arrived whole.
    fn is_receiving(&self) -> bool;

    fn start_turn(&mut self);

    fn notice(&mut self, event: &PollEvent);

    /// Reads and writes what it can, without waiting to be told so by an event.
    fn catch_up(&mut self, cx: &mut Context) -> Result<(), Closed>;

    /// Acts on a deadline that has passed.
    fn expire(&mut self, cx: &mut Context) -> Result<(), Closed>;

    /// Answers without the app if it can, and closes.
    fn refuse(&mut self, rejection: Rejection, cx: &mut Context) -> Result<(), Closed>;

    /// This turn has only added to a response. If others may follow, the rest can wait for them.
    fn gather(&mut self) {}

    /// Does what can be done in this turn.
    fn advance(&mut self, cx: &mut Context) -> Result<Turn, Closed>;

    fn successor(self: Box<Self>, cx: &mut Context) -> Box<dyn Connection>;

    fn close(&mut self, cx: &mut Context);

    /// None unless the monitor may still act on this exchange.
    fn carrier(&mut self, exchange: ExchangeId) -> Option<&mut dyn Carrier>;
}

/// What the monitor does with one exchange.
pub trait Carrier {
    fn respond(&mut self, part: ResponsePart<'_>, end: bool, cx: &mut Context) -> Result<(), BadResponse>;

    fn hijack(
        &mut self,
        exchange: ExchangeId,
        takeover: Takeover<'_>,
        socket: OwnedFd,
        cx: &mut Context,
    ) -> Result<(), BadResponse>;

    /// Ends the response with an error or by cutting it off, and a tunnel after what the app has written.
    fn fail(&mut self, status: u16, cause: &str, cx: &mut Context);

    fn is_backlogged(&self, cx: &Context) -> bool;

    /// Whether any of the response waits for the client to read.
    fn has_unsent(&self) -> bool;
}

fn already_hijacked() -> BadResponse {
    BadResponse("the connection is already hijacked".into())
}
