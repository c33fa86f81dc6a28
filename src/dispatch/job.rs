//! One request in a worker's hands, and its deadline.

use std::time::{Duration, Instant};

use super::actions::RequestId;
use super::duty::Lane;
use super::rules::Rules;
use super::usage::Cost;
use crate::routes::{Class, Route, SLOW_REQUEST};

/// No request keeps others from a CPU for longer. A cold worker's first requests can take as long.
const LONGEST_TURN: Duration = Duration::from_secs(3);
/// A stream that has gone on for this long may never end.
const ENDLESS: Duration = Duration::from_secs(30);
/// A younger one, of a route that ends its streams, may be no more than an answer in several parts.
const MOMENT: Duration = Duration::from_millis(500);

/// A request as it waits in a queue.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub request: RequestId,
    pub arrived: Instant,
    pub lane: Lane,
    pub route: Route,
    pub class: Class,
    /// Its route opens websockets, or event streams that last.
    pub opens_stream: bool,
    pub turn: Turn,
}

/// How far a request has come in waiting for a CPU.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Turn {
    /// No worker has been free for it.
    Unheld,
    HeldSince(Instant),
    /// It waits for a worker alone.
    Due,
}

impl Arrival {
    /// The line of the queue that it waits in.
    pub fn line(&self) -> Class {
        match (self.turn, self.class) {
            (Turn::Due, Class::Computing) => Class::Waiting,
            (Turn::Due, Class::SlowComputing) => Class::SlowWaiting,
            (_, class) => class,
        }
    }

    pub fn pins(&self) -> bool {
        self.lane.pins || self.opens_stream
    }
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
    /// Since when its client may have had the whole response.
    pub responded: Option<Instant>,
    /// It has shared its worker with no other request.
    pub alone: bool,
    /// It was hijacked, so its wall time says nothing about the app.
    pub held_open: bool,
    /// It may never end, and has had its time beside a request that is stuck.
    pub expendable: bool,
    /// It is a stream that takes none of its worker's room.
    pub is_aside: bool,
    /// Such a stream, which is likely to last, and so to wait most of the time.
    pub is_quiet: bool,
    /// It has timed out and been cancelled. If it ends by then, its worker stays.
    pub may_give_way_until: Option<Instant>,
    /// Its worker is still warming up, so that its time says little about its route.
    is_cold: bool,
    /// It has turned out slow.
    overran: bool,
    logged: bool,
    /// By `timeouts.request`, from its start or its last sign of life.
    busy_until: Option<Instant>,
    /// By `timeouts.stream_idle`, likewise.
    idle_until: Option<Instant>,
    /// The app has asked for time, and nothing shortens that.
    extended_until: Option<Instant>,
    has_written: bool,
    /// It is or was an event stream, or a detached one.
    has_streamed: bool,
    undrained: u64,
    abandoned: bool,
}

impl Job {
    pub fn new(arrival: Arrival, is_cold: bool) -> Self {
        Self {
            arrival,
            is_cold,
            overran: false,
            logged: false,
            stage: Stage::Running,
            started: None,
            responded: None,
            alone: true,
            held_open: false,
            expendable: false,
            is_aside: false,
            is_quiet: false,
            has_streamed: false,
            may_give_way_until: None,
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

    /// True once, when it turns out slow.
    pub fn overruns(&mut self, now: Instant) -> bool {
        let limit = if self.is_cold { LONGEST_TURN } else { SLOW_REQUEST };
        let is_news = !self.overran && !self.arrival.lane.warm_up && self.has_run_for(limit, now);
        self.overran |= is_news;
        is_news
    }

    /// True once, when it has run for `log.slow`. A stream is meant to take long.
    pub fn is_worth_logging(&mut self, rules: &Rules, now: Instant) -> bool {
        let is_news = rules.slow_after.is_some_and(|limit| self.has_run_for(limit, now))
            && !(self.logged || self.arrival.lane.warm_up)
            && (self.stage == Stage::Running || self.awaits_first_chunk());
        self.logged |= is_news;
        is_news
    }

    /// `None` if that has been told already, or if a cold worker may be the cause.
    pub fn was_slow(&self, cost: Cost) -> Option<bool> {
        let is_slow = cost.wall >= SLOW_REQUEST;
        let was_warming = is_slow && self.is_cold && cost.cpu >= SLOW_REQUEST / 4;
        (!self.overran && !was_warming).then_some(is_slow)
    }

    /// For how long it lay in its worker's channel: the time that the worker's own clock has missed.
    pub fn lag(&self, cost: Cost, now: Instant) -> Duration {
        match self.started {
            // A worker's figure for a long stream may have wrapped.
            Some(started) if !self.held_open && !self.has_run_for(ENDLESS, now) => {
                now.saturating_duration_since(started).saturating_sub(cost.wall)
            }
            _ => Duration::ZERO,
        }
    }

    /// Whether it is likely to run on for much longer than that request would take.
    pub fn outlasts(&self, other: &Arrival, now: Instant) -> bool {
        let long = SLOW_REQUEST.max(other.route.typical_wall().unwrap_or_default() * 3);
        self.is_slow() && !other.class.is_slow() || self.has_run_for(long, now)
    }

    pub fn is_slow(&self) -> bool {
        self.overran || self.arrival.class.is_slow()
    }

    /// Whether it counts against the CPUs while its worker runs.
    pub fn may_compute(&self, now: Instant) -> bool {
        self.arrival.class.computes() && !self.has_run_for(LONGEST_TURN, now)
    }

    pub fn may_never_end(&self, now: Instant) -> bool {
        match self.stage {
            Stage::Running => false,
            Stage::Streaming(Flow::Events) | Stage::Hijacked | Stage::TimedOut => true,
            Stage::Streaming(_) => self.has_run_for(ENDLESS, now),
        }
    }

    pub fn opened_stream(&mut self) {
        self.has_streamed |= self.stage != Stage::Hijacked;
        self.arrival.route.learn(|known| known.opens_streams = true);
    }

    pub fn is_likely_to_last(&self, now: Instant) -> bool {
        !self.arrival.route.known().ends_streams || self.has_run_for(ENDLESS, now)
    }

    /// A busy worker is never without one of these, and has none once it has drained.
    pub fn is_brief_stream(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Streaming(_))
            && self.arrival.route.known().ends_streams
            && !self.has_run_for(MOMENT, now)
    }

    /// A stream that its client has left early says nothing of its route.
    pub fn ended(&self, now: Instant) {
        let has_lasted = self.has_run_for(ENDLESS, now);
        if self.has_streamed && (has_lasted || self.is_wanted()) {
            self.arrival.route.learn(|known| known.ends_streams = !has_lasted);
        }
    }

    fn has_run_for(&self, time: Duration, now: Instant) -> bool {
        self.started.is_some_and(|started| now >= started + time)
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
        if matches!(progress, Progress::Responded | Progress::Began(Flow::Sized)) {
            self.responded = Some(now);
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
