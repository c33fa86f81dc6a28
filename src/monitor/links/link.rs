//! The monitor's ends of one child's channels, and what it knows of the process.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::front::{Identity, TOKEN_LIMIT};
use crate::monitor::requests::Dispatched;
use crate::protocol::Ready;
use crate::sys::{Channel, Lifeline};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Side {
    Orders,
    Requests,
}

pub fn channel_of(token: Token) -> (ChildId, Side) {
    let number = token.0 - TOKEN_LIMIT;
    let side = if number.is_multiple_of(2) { Side::Orders } else { Side::Requests };
    (ChildId((number / 2) as u32), side)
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
    pub line: Line<Dispatched>,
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
        let link = Self {
            orders: Line::new(orders, child, Side::Orders, registry)?,
            requests,
            lifeline: Lifeline::new()?,
            pid: None,
            group: None,
            parent: None,
            ready: Ready::default(),
            identity: Identity::default(),
            event_loop: false,
            owes_backtrace: None,
        };
        Ok((link, theirs))
    }

    pub fn channel(&self, side: Side) -> Option<&Channel> {
        match side {
            Side::Orders => Some(&self.orders.channel),
            Side::Requests => self.requests.as_ref().map(|requests| &requests.line.channel),
        }
    }
}
