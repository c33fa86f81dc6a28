//! Simulated requests, and a worker's share of them.

use std::collections::VecDeque;
use std::time::Instant;

use crate::child_id::ChildId;
use crate::dispatch::RequestId;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Page,
    Export,
    /// It sends a head and a first chunk, and never ends.
    Stream,
    Hang,
    /// It takes 2 s.
    Slow,
}

pub struct Request {
    pub kind: Kind,
    /// Where and when it was sent, until the supervisor has been told how it went.
    pub owed: Option<(ChildId, Instant)>,
    pub read: Option<Instant>,
    pub submitted: Instant,
    /// Of a warm-up's request: its pool and its worker.
    pub warm_up: Option<(usize, ChildId)>,
}

/// What one worker has been sent.
#[derive(Default)]
pub struct Inbox {
    capacity: usize,
    pub unread: VecDeque<RequestId>,
    pub running: Vec<RequestId>,
    pub tunnels: usize,
}

impl Inbox {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.unread.is_empty() && self.running.is_empty()
    }

    pub fn read(&mut self) -> Option<RequestId> {
        let request = (self.running.len() < self.capacity).then(|| self.unread.pop_front())??;
        self.running.push(request);
        Some(request)
    }
}
