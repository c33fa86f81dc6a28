//! The monitor's ends of one child's channels.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::Monitor;
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::front::{Identity, TOKEN_LIMIT};
use crate::log;
use crate::protocol::{MAX_MESSAGE, Order, Ready};
use crate::supervisor::Event;
use crate::sys::{Channel, Lifeline};

/// Messages read from one channel before the others get their turn.
const TURN: usize = 32;
/// More than a socket can hold, for reading all that is there from a peer that may still be writing.
const ALL: usize = 4096;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Side {
    Orders,
    Requests,
}

/// A channel, and what waits for room in it.
pub struct Line<T> {
    pub channel: Channel,
    pub waiting: VecDeque<T>,
    token: Token,
    wants_room: bool,
}

impl<T> Line<T> {
    fn new(channel: Channel, child: ChildId, side: Side, registry: &Registry) -> io::Result<Self> {
        let token = Token(TOKEN_LIMIT + child.0 as usize * 2 + side as usize);
        registry.register(&mut SourceFd(&channel.as_fd().as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self { channel, waiting: VecDeque::new(), token, wants_room: false })
    }

    /// Sends what waits, for as long as there is room. Returns what could not be sent at all.
    pub fn flush(
        &mut self,
        registry: &Registry,
        mut send: impl FnMut(&Channel, &T) -> io::Result<()>,
    ) -> Vec<(T, io::Error)> {
        let mut failed = Vec::new();
        while let Some(item) = self.waiting.pop_front() {
            match send(&self.channel, &item) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.waiting.push_front(item);
                    break;
                }
                Err(error) => failed.push((item, error)),
            }
        }
        // Asking for room all the time would wake the monitor whenever the child reads.
        if self.wants_room == self.waiting.is_empty() {
            self.wants_room = !self.wants_room;
            let interest =
                if self.wants_room { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
            let _ =
                registry.reregister(&mut SourceFd(&self.channel.as_fd().as_raw_fd()), self.token, interest);
        }
        failed
    }
}

pub struct RequestLine {
    pub line: Line<super::pending::Dispatched>,
    /// A copy of the worker's end, from which unread requests are taken back.
    pub worker_end: Channel,
}

pub struct Link {
    pub orders: Line<(Vec<u8>, Vec<OwnedFd>)>,
    pub requests: Option<RequestLine>,
    pub lifeline: Lifeline,
    /// Set from when it is known until it is reaped, and so always safe to signal.
    pub pid: Option<i32>,
    /// Its process group, unless it shares the terminal's.
    pub group: Option<i32>,
    pub parent: Option<ChildId>,
    pub ready: Ready,
    pub identity: Identity,
    pub event_loop: bool,
    /// The request that timed out, until its backtrace has come.
    pub owes_backtrace: Option<RequestId>,
    pub unread_waits: super::cpu_waits::Unread,
}

impl Link {
    /// Also returns the child's ends.
    pub fn new(child: ChildId, serves: bool, registry: &Registry) -> io::Result<(Self, Vec<OwnedFd>)> {
        let (orders, their_orders) = Channel::pair()?;
        let mut theirs = vec![OwnedFd::from(their_orders)];
        let mut requests = None;
        if serves {
            let (ours, worker_end) = Channel::pair()?;
            theirs.push(worker_end.as_fd().try_clone_to_owned()?);
            requests =
                Some(RequestLine { line: Line::new(ours, child, Side::Requests, registry)?, worker_end });
        }
        let orders = Line::new(orders, child, Side::Orders, registry)?;
        let (lifeline, ready) = (Lifeline::new()?, Ready::default());
        Ok((
            Self {
                orders,
                requests,
                lifeline,
                pid: None,
                group: None,
                parent: None,
                ready,
                identity: Identity::default(),
                event_loop: false,
                owes_backtrace: None,
                unread_waits: super::cpu_waits::Unread::default(),
            },
            theirs,
        ))
    }

    fn channel(&self, side: Side) -> Option<&Channel> {
        match side {
            Side::Orders => Some(&self.orders.channel),
            Side::Requests => self.requests.as_ref().map(|requests| &requests.line.channel),
        }
    }
}

impl Monitor {
    pub(super) fn order(&mut self, child: ChildId, order: &Order, descriptors: Vec<OwnedFd>) {
        if let Some(link) = self.links.get_mut(&child) {
            link.orders.waiting.push_back((order.encode(), descriptors));
            self.flush_orders(child);
        }
    }

    fn flush_orders(&mut self, child: ChildId) {
        let Some(link) = self.links.get_mut(&child) else { return };
        let failed = link.orders.flush(self.poll.registry(), |channel, (message, descriptors)| {
            channel
                .try_send(&[IoSlice::new(message)], &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        });
        // What waits for the order runs into its deadline. A child that is dying needs none.
        let is_news = |error: &io::Error| {
            !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
        };
        for (_, error) in failed.into_iter().filter(|(_, error)| is_news(error)) {
            self.throttle.emit("order_failed", "", self.clock.now, || {
                log::error(
                    "order_failed",
                    format!("cannot send an order to {}: {error}", self.supervisor.name(child)),
                )
            });
        }
    }

    pub(super) fn on_channel_ready(&mut self, token: Token, writable: bool) {
        let number = token.0 - TOKEN_LIMIT;
        let (child, side) = (
            ChildId((number / 2) as u32),
            if number.is_multiple_of(2) { Side::Orders } else { Side::Requests },
        );
        match side {
            Side::Orders if writable => self.flush_orders(child),
            Side::Requests if writable => self.flush_requests(child),
            _ => {}
        }
        if !self.unread.contains(&(child, side)) {
            self.read_some(child, side);
        }
    }

    pub(super) fn read_some(&mut self, child: ChildId, side: Side) {
        if !self.read(child, side, TURN, |monitor| side == Side::Requests && monitor.replies.is_paused(child))
        {
            self.unread.push_back((child, side));
        }
    }

    pub(super) fn read_all(&mut self, child: ChildId, side: Side) {
        self.read(child, side, ALL, |_| false);
    }

    /// Returns whether it got to the end of what is waiting, or to a pause.
    fn read(&mut self, child: ChildId, side: Side, most: usize, is_paused: impl Fn(&Self) -> bool) -> bool {
        self.with_buffer(|monitor, buffer| {
            (0..most).any(|_| {
                let link = monitor.links.get(&child).filter(|_| !is_paused(monitor));
                let channel = link.and_then(|link| link.channel(side));
                let Some(Ok(Some(received))) = channel.map(|channel| channel.try_receive(buffer)) else {
                    return true;
                };
                let message = &buffer[..received.length];
                match side {
                    _ if received.truncated => monitor.broke_protocol(child, "a message is too long"),
                    Side::Orders if message.is_empty() => {
                        monitor.tell(Event::HungUp(child));
                        return true;
                    }
                    Side::Orders => monitor.on_report(child, message),
                    Side::Requests => {
                        monitor.on_reply(child, message, received.descriptors.into_iter().next())
                    }
                }
                // A worker with no request has nothing more to say, which saves a call to find that out.
                side == Side::Requests && monitor.dispatcher.is_idle(child)
            })
        })
    }

    pub(super) fn with_buffer<T>(&mut self, work: impl FnOnce(&mut Self, &mut [u8]) -> T) -> T {
        let mut buffer = self.buffers.pop().unwrap_or_else(|| vec![0; MAX_MESSAGE]);
        let result = work(self, &mut buffer);
        self.buffers.push(buffer);
        result
    }
}
