//! One request in a worker's hands, and its deadline.

use std::time::{Duration, Instant};

use super::{Lane, RequestId, Rules};

/// A request as it waits in a queue.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub request: RequestId,
    pub arrived: Instant,
    pub lane: Lane,
}

/// What a response's head says of the body to come.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Flow {
    /// It has a `Content-Length`.
    Sized,
    Unsized,
    /// It carries events as they happen, so it may start late and never end.
    Events,
}

#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// A head was given without the whole body.
    Began(Flow),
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
    Streaming(Flow),
    Hijacked,
    TimedOut,
}

#[derive(Debug)]
pub struct Job {
    pub arrival: Arrival,
    pub stage: Stage,
    /// `None` while it waits behind another.
    pub started: Option<Instant>,
    /// It has shared its worker with no other request.
    pub alone: bool,
    /// It was hijacked, so its wall time says nothing about the app.
    pub held_open: bool,
    /// It may never end, and has had its time beside a request that is stuck.
    pub expendable: bool,
    /// By `timeouts.request`, from its start or its last sign of life.
    busy_until: Option<Instant>,
    /// By `timeouts.stream_idle`, likewise.
    idle_until: Option<Instant>,
    /// The app has asked for time, and nothing shortens that.
    extended_until: Option<Instant>,
    has_written: bool,
    undrained: u64,
    abandoned: bool,
}

impl Job {
    pub fn new(arrival: Arrival) -> Self {
        Self {
            arrival,
            stage: Stage::Running,
            started: None,
            alone: true,
            held_open: false,
            expendable: false,
            busy_until: None,
            idle_until: None,
            extended_until: None,
            has_written: false,
            undrained: 0,
            abandoned: false,
        }
    }

    pub fn start(&mut self, rules: &Rules, now: Instant) {
        self.started = Some(now);
        self.busy_until = rules.request_timeout.map(|limit| now + limit);
    }

    pub fn is_wanted(&self) -> bool {
        !self.abandoned
    }

    pub fn is_overdue(&self, rules: &Rules, now: Instant) -> bool {
        let deadline = match self.stage {
            Stage::TimedOut => None,
            Stage::Running => self.busy_until,
            Stage::Hijacked if !self.abandoned => None,
            // The app is waiting for the client, whose own timeout applies.
            _ if self.undrained >= rules.window => None,
            Stage::Streaming(Flow::Sized) => self.busy_until,
            _ if self.awaits_first_chunk() => self.busy_until.or(self.idle_until),
            _ => self.idle_until,
        };
        self.has_passed(deadline, now)
    }

    /// A stream whose client left as long ago as a request may take. It finds out at its next write.
    pub fn is_forsaken(&self, now: Instant) -> bool {
        let is_open = matches!(self.stage, Stage::Streaming(_) | Stage::Hijacked);
        is_open && self.abandoned && self.has_passed(self.busy_until, now)
    }

    /// Whether there is no point in waiting for its end beyond `deadline`, and that has passed.
    pub fn outstays(&self, deadline: Option<Instant>, now: Instant) -> bool {
        matches!(self.stage, Stage::Streaming(Flow::Events) | Stage::Hijacked)
            && self.has_passed(deadline, now)
    }

    pub fn progress(&mut self, progress: Progress, rules: &Rules, now: Instant) {
        if self.stage == Stage::TimedOut {
            return;
        }
        let was_open = self.stage != Stage::Running;
        match progress {
            Progress::Extended(extra) => {
                self.busy_until = self.busy_until.map(|deadline| deadline.max(now) + extra);
                self.idle_until = self.idle_until.map(|deadline| deadline + extra);
                self.extended_until = self.busy_until;
                return;
            }
            Progress::Began(flow) => self.stage = Stage::Streaming(flow),
            Progress::Wrote(_) if self.abandoned => return,
            Progress::Wrote(bytes) => (self.has_written, self.undrained) = (true, self.undrained + bytes),
            Progress::Drained(bytes) => self.undrained = self.undrained.saturating_sub(bytes),
            Progress::Responded => self.stage = Stage::Running,
            Progress::Hijacked => (self.stage, self.held_open) = (Stage::Hijacked, true),
            Progress::Abandoned => (self.abandoned, self.undrained) = (true, 0),
        }
        // Clean-up after a stream gets its own time. Otherwise the request's deadline stands.
        if self.stage == Stage::Running && !was_open {
            return;
        }
        self.idle_until = rules.stream_idle.map(|limit| now + limit);
        if !self.awaits_first_chunk() {
            self.busy_until =
                rules.request_timeout.map(|limit| (now + limit).max(self.busy_until.unwrap_or(now)));
        }
    }

    /// A head alone is no sign that the app is getting on.
    fn awaits_first_chunk(&self) -> bool {
        matches!(self.stage, Stage::Streaming(Flow::Sized | Flow::Unsized)) && !self.has_written
    }

    fn has_passed(&self, deadline: Option<Instant>, now: Instant) -> bool {
        deadline.is_some_and(|deadline| now >= deadline)
            && self.extended_until.is_none_or(|until| now >= until)
    }
}
