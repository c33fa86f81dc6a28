//! One request in a worker's hands, and its deadline.

use std::time::{Duration, Instant};

use super::{RequestId, Rules};

#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub request: RequestId,
    pub arrived: Instant,
}

#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// A head was given without the whole body. `sized` if it has a `Content-Length`.
    Began {
        sized: bool,
    },
    /// More body bytes, and not the last.
    Wrote(u64),
    /// The client has taken this many of them.
    Drained(u64),
    /// The response is complete, but the worker is not through.
    Responded,
    Hijacked,
    Extended(Duration),
    /// Nobody waits for the response any more.
    Abandoned,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stage {
    Running,
    Streaming { sized: bool },
    Hijacked,
    TimedOut,
}

#[derive(Debug)]
pub struct Job {
    pub ticket: Ticket,
    pub stage: Stage,
    /// `None` while it waits behind another.
    pub started: Option<Instant>,
    /// It has shared its worker with no other request.
    pub alone: bool,
    /// It was hijacked, so its wall time says nothing about the app.
    pub held_open: bool,
    deadline: Option<Instant>,
    undrained: u64,
    abandoned: bool,
}

impl Job {
    pub fn new(ticket: Ticket) -> Self {
        Self {
            ticket,
            stage: Stage::Running,
            started: None,
            alone: true,
            held_open: false,
            deadline: None,
            undrained: 0,
            abandoned: false,
        }
    }

    pub fn start(&mut self, rules: &Rules, now: Instant) {
        self.started = Some(now);
        self.deadline = rules.request_timeout.map(|limit| now + limit);
    }

    pub fn is_wanted(&self) -> bool {
        !self.abandoned && self.stage != Stage::TimedOut
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.stage != Stage::TimedOut && self.deadline.is_some_and(|deadline| now >= deadline)
    }

    /// `exclusive` if the job keeps a whole worker from other requests.
    pub fn progress(&mut self, progress: Progress, exclusive: bool, rules: &Rules, now: Instant) {
        if self.stage == Stage::TimedOut {
            return;
        }
        let was_open = self.stage != Stage::Running;
        match progress {
            Progress::Extended(extra) => {
                self.deadline = self.deadline.map(|deadline| deadline + extra);
                return;
            }
            Progress::Began { sized } => self.stage = Stage::Streaming { sized },
            Progress::Wrote(_) if self.abandoned => return,
            Progress::Wrote(bytes) => self.undrained += bytes,
            Progress::Drained(bytes) => self.undrained = self.undrained.saturating_sub(bytes),
            Progress::Responded => self.stage = Stage::Running,
            Progress::Hijacked => (self.stage, self.held_open) = (Stage::Hijacked, true),
            Progress::Abandoned => (self.abandoned, self.undrained) = (true, 0),
        }
        let limit = match self.stage {
            // Clean-up after a stream gets its own time. Otherwise the request's deadline stands.
            Stage::Running | Stage::TimedOut if !was_open => return,
            Stage::Running | Stage::TimedOut => rules.request_timeout,
            _ if self.abandoned && exclusive => rules.request_timeout,
            Stage::Hijacked if !self.abandoned => None,
            // The app is waiting for the client, whose own timeout applies.
            _ if self.undrained >= rules.window => None,
            Stage::Streaming { sized: true } => rules.request_timeout,
            _ => rules.stream_idle,
        };
        let renewed = limit.map(|limit| now + limit);
        // An extension that the app asked for outlasts a renewal.
        let keeps_extension = self.stage == (Stage::Streaming { sized: true }) && !self.abandoned;
        self.deadline =
            if keeps_extension && renewed.is_some() { renewed.max(self.deadline) } else { renewed };
    }
}
