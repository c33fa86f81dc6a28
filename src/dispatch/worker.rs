//! What the dispatcher knows of one worker.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::actions::{Action, Load, RequestId};
use super::admission::Census;
use super::collect::Garbage;
use super::duty::{Duty, Takes};
use super::job::{Arrival, Flow, Job, Progress, Stage};
use super::rules::Rules;
use super::usage::Cost;
use crate::child_id::ChildId;
use crate::routes::{HEAVY_REQUEST, SLOW_REQUEST};

/// Requests sent ahead of the one that a worker is running, at most.
const AHEAD: usize = 16;
/// A request that runs this long has those behind it recalled.
pub const AHEAD_PATIENCE: Duration = Duration::from_millis(4);
/// A cold worker's first heavy requests take many times as long as later ones.
const COLD_REQUESTS: u32 = 16;
/// This many quiet streams weigh as much as one request in choosing a worker.
const STREAMS_PER_REQUEST: usize = 64;
/// For a task that has timed out to end, once it has been cancelled.
const GIVING_WAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Model {
    /// Requests that it runs at once.
    pub capacity: usize,
    /// It runs them on one event loop, which any of them can block.
    pub event_loop: bool,
    /// Each is a task: there can be any number of them, and one can be cancelled.
    pub has_tasks: bool,
    pub collects: Collects,
    /// It is a fork of a fresh boot, which a refork will soon replace.
    pub cold: bool,
    /// It starts as the last choice, and so shares all its memory until it is needed.
    pub spare: bool,
}

/// When a worker is told to collect garbage between requests.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Collects {
    Never,
    /// Only to find a leak: a collection would hold up the websockets and tasks on its event loop.
    WhenProbed,
    WhenItPays,
}

/// For `refork status` and the supervisor.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub state: &'static str,
    pub running: usize,
    /// With the hijacked connections.
    pub streams: usize,
    /// Those of them that should be over in a moment.
    pub brief_streams: usize,
    /// One of the others takes up a request, which has to end before the worker can fork.
    pub is_streaming: bool,
    /// When the oldest request began that is no stream.
    pub busy_since: Option<Instant>,
    pub oldest: Option<(RequestId, Instant)>,
}

impl Activity {
    pub fn has_lasting_streams(&self) -> bool {
        self.is_streaming || self.streams > self.brief_streams
    }
}

/// An open worker's place in its pool's lists.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Listing {
    pub room: Room,
    pub jobs: usize,
    /// It is a fork of a fresh boot, and has never had a request.
    pub cold: bool,
    pub last_used: u64,
    pub holds_ahead: bool,
    /// It takes one request at a time, and is getting through them quickly.
    pub brisk: bool,
    pub collecting: bool,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Room {
    Free,
    Ahead,
    None,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Pulse {
    Unwatched,
    Heard(Instant),
    Pinged(Instant),
    Blocked(Instant),
}

#[derive(Debug)]
pub struct Worker {
    pub pool: usize,
    pub open: bool,
    pub jobs: VecDeque<Job>,
    /// Streams that the app writes from elsewhere, and that no thread waits for.
    pub detached: BTreeMap<RequestId, Job>,
    pub tunnels: usize,
    pub last_used: u64,
    /// Its request is taking too long for others to wait behind it.
    pub slow: bool,
    pub garbage: Garbage,
    pub reported: Option<Load>,
    pub duty: Duty,
    /// It is watched, and has not been looked at since its last request.
    pub unseen: bool,
    /// As the kernel last said, unless it has been given work since.
    pub is_running: bool,
    /// It has been found to hold something, or has run a request of a route that leaves something.
    pub is_pinned: bool,
    /// How many of its jobs take no room.
    aside: usize,
    /// And how many of those are quiet.
    quiet: usize,
    cold_requests_left: u32,
    model: Model,
    pulse: Pulse,
    hung: bool,
    stuck_since: Option<Instant>,
}

impl Worker {
    pub fn new(pool: usize, model: Model) -> Self {
        Self {
            pool,
            open: false,
            jobs: VecDeque::new(),
            detached: BTreeMap::new(),
            tunnels: 0,
            last_used: 0,
            slow: false,
            garbage: Garbage::default(),
            reported: None,
            duty: Duty::default(),
            unseen: false,
            is_running: false,
            is_pinned: false,
            aside: 0,
            quiet: 0,
            cold_requests_left: if model.cold { COLD_REQUESTS } else { 0 },
            model,
            pulse: Pulse::Unwatched,
            hung: false,
            stuck_since: None,
        }
    }

    /// `uses` puts it ahead of the other workers, unless it is a new spare.
    pub fn open(&mut self, uses: u64) {
        self.open = true;
        if !std::mem::take(&mut self.model.spare) {
            self.last_used = uses;
        }
    }

    pub fn give(&mut self, arrival: Arrival, rules: &Rules, now: Instant) {
        self.is_pinned |= arrival.lane.pins;
        let mut job = Job::new(arrival, self.cold_requests_left > 0);
        (self.model.cold, self.is_running) = (false, true);
        if self.occupied() < self.model.capacity {
            job.start(rules, now);
            // Any others have been marked already, when the second of them came.
            if let Some(last) = self.jobs.back_mut() {
                (last.alone, job.alone) = (false, false);
            }
        }
        if self.jobs.is_empty() {
            self.slow = false;
            self.heard(now);
        }
        self.jobs.push_back(job);
    }

    /// Removes a job, which lets the one behind it start.
    pub fn take(&mut self, request: RequestId, rules: &Rules, now: Instant) -> Option<Job> {
        let at = self.jobs.iter().rposition(|job| job.arrival.request == request)?;
        let job = self.jobs.remove(at)?;
        self.aside -= usize::from(job.is_aside);
        self.quiet -= usize::from(job.is_quiet);
        if let Some(next) = self.jobs.front_mut().filter(|next| next.started.is_none()) {
            next.start(rules, now);
        }
        Some(job)
    }

    fn occupied(&self) -> usize {
        self.jobs.len() - self.aside
    }

    /// How busy it is, next to other workers.
    fn weight(&self) -> usize {
        self.jobs.len() - self.quiet + self.quiet / STREAMS_PER_REQUEST
    }

    pub fn progress(&mut self, request: RequestId, progress: Progress, rules: &Rules, now: Instant) {
        self.tunnels += usize::from(matches!(progress, Progress::Hijacked));
        let running = self.jobs.iter_mut().rfind(|job| job.arrival.request == request);
        let Some(job) = running.or_else(|| self.detached.get_mut(&request)) else { return };
        job.progress(progress, rules, now);
        if matches!(progress, Progress::Hijacked | Progress::Began(Flow::Events)) {
            job.opened_stream();
            self.set_streams_aside(now);
        }
    }

    /// A task that waits for its next event costs no more than a websocket does.
    fn set_streams_aside(&mut self, now: Instant) {
        if !self.model.has_tasks {
            return;
        }
        for job in &mut self.jobs {
            if !job.is_aside && matches!(job.stage, Stage::Streaming(_)) && job.may_never_end(now) {
                job.is_aside = true;
                self.aside += 1;
            }
            if job.is_aside && !job.is_quiet && job.is_likely_to_last(now) {
                job.is_quiet = true;
                self.quiet += 1;
            }
        }
    }

    /// Its hijacked connections, event streams and detached streams.
    pub fn lasting_streams(&self) -> usize {
        let events = self.jobs.iter().filter(|job| job.stage == Stage::Streaming(Flow::Events)).count();
        self.tunnels + events + self.detached.len()
    }

    pub fn heard(&mut self, now: Instant) {
        if self.model.event_loop {
            self.pulse = Pulse::Heard(now);
        }
    }

    /// It has finished a request. Whatever it does next, it does on a CPU.
    pub fn warmed_by(&mut self, cost: Cost) {
        self.cold_requests_left = self.cold_requests_left.saturating_sub((cost.cpu >= HEAVY_REQUEST).into());
        self.is_running = true;
    }

    /// It is a fork of a fresh boot, and has never had a request.
    pub fn is_untouched(&self) -> bool {
        self.model.cold
    }

    /// Since when the client of its only request may have been sending the next.
    pub fn finishing_since(&self) -> Option<Instant> {
        self.jobs.front().filter(|_| self.open && self.jobs.len() == 1)?.responded
    }

    pub fn runs_many(&self) -> bool {
        self.model.capacity > 1
    }

    /// An ASGI app may run whole requests on threads.
    pub fn may_have_threads(&self) -> bool {
        self.model.has_tasks || self.model.capacity > 1 && !self.model.event_loop
    }

    /// A worker that is there for a test or a warm-up takes nothing from the others, and adds nothing.
    /// Event loops take turns at the CPUs only if those are `strict`.
    pub fn count_in(&self, census: &mut Census, strict: bool, now: Instant) {
        if matches!(self.duty.takes, Takes::Control | Takes::Trickle) {
            return;
        }
        let (mut ordinary, mut slow, mut endless) = (false, false, 0);
        for job in &self.jobs {
            if job.may_never_end(now) {
                endless += usize::from(!job.is_aside);
                continue;
            }
            census.heaviest = census.heaviest.max(job.arrival.route.typical_cpu());
            if job.is_slow() {
                census.slow_requests += usize::from(self.open);
                slow |= job.may_compute(now);
            } else {
                // It began before its route turned out slow.
                census.slow_requests += usize::from(self.open && job.arrival.route.is_slow());
                ordinary |= job.may_compute(now);
            }
        }
        if self.open {
            census.capacity += self.model.capacity.saturating_sub(endless);
            if self.room() == Room::Free {
                census.room += self.model.capacity - self.occupied();
            }
        }
        let collects = self.garbage.since().is_some_and(|since| now < since + SLOW_REQUEST);
        // An interpreter runs one thread at a time, so a worker takes one CPU at most.
        let takes_turns = strict || !self.model.event_loop;
        if takes_turns && (ordinary || collects) {
            census.ordinary.count(self.is_running);
        } else if takes_turns && slow {
            census.slow.count(self.is_running);
        }
        if self.is_awake() {
            census.awake.count(self.is_running);
        }
    }

    pub fn may_collect(&self) -> bool {
        let is_worth_it = match self.model.collects {
            Collects::Never => false,
            Collects::WhenProbed => self.garbage.is_probed(),
            Collects::WhenItPays => true,
        };
        is_worth_it && self.open && self.jobs.is_empty()
    }

    pub fn is_awake(&self) -> bool {
        !self.jobs.is_empty() || self.garbage.since().is_some()
    }

    pub fn has_deadlines(&self) -> bool {
        !self.jobs.is_empty() || !self.detached.is_empty() || self.unresponsive_since().is_some()
    }

    pub fn watch(&mut self, id: ChildId, rules: &Rules, now: Instant, actions: &mut VecDeque<Action>) {
        let started = self.jobs.front().and_then(|job| job.started);
        if self.model.capacity == 1
            && !self.slow
            && started.is_some_and(|started| now >= started + AHEAD_PATIENCE)
        {
            self.slow = true;
            if self.jobs.len() > 1 {
                actions.push_back(Action::Recall(id));
            }
        }
        for job in &mut self.jobs {
            actions.extend(
                job.is_worth_logging(rules, now)
                    .then_some(Action::Slow { worker: id, request: job.arrival.request }),
            );
        }
        self.set_streams_aside(now);
        self.enforce_deadlines(id, rules, now, actions);
        match self.pulse {
            _ if self.garbage.since().is_some() => {}
            Pulse::Heard(at) if now >= at + rules.blocked_after / 4 => {
                self.pulse = Pulse::Pinged(now);
                actions.push_back(Action::Ping(id));
            }
            Pulse::Pinged(at) if now >= at + rules.blocked_after => {
                self.pulse = Pulse::Blocked(at);
                actions.extend([Action::Blocked(id), Action::Recall(id)]);
            }
            _ => {}
        }
        // With a job, that job's deadline decides, since the app may have extended it.
        let limit = self.unresponsive_since().zip(rules.request_timeout).filter(|_| self.jobs.is_empty());
        if !self.hung && limit.is_some_and(|(since, limit)| now >= since + limit) {
            (self.hung, self.open) = (true, false);
            actions.push_back(Action::Hung(id));
        }
    }

    fn enforce_deadlines(
        &mut self,
        id: ChildId,
        rules: &Rules,
        now: Instant,
        actions: &mut VecDeque<Action>,
    ) {
        // A stream with a slow heartbeat is not worth a worker, until such streams crowd requests out.
        let is_clogged =
            2 * self.jobs.iter().filter(|job| job.is_forsaken(now)).count() >= self.model.capacity;
        // Only so many workers may linger, so replacing one for each timeout would have the oldest ones' streams cut.
        let would_lose_streams = self.model.has_tasks && self.tunnels + self.aside > 0;
        for job in &mut self.jobs {
            if job.may_give_way_until.take_if(|until| now >= *until).is_some() {
                self.open = false;
                actions.extend([Action::Recall(id), Action::Stuck(id)]);
            }
            if job.is_overdue(rules, now) || is_clogged && job.is_forsaken(now) {
                job.stage = Stage::TimedOut;
                if would_lose_streams && self.open {
                    job.may_give_way_until = Some(now + GIVING_WAY);
                } else {
                    self.open = false;
                }
                // If it turns out to be unread, the recall withdraws the timeout.
                let timeout = Action::TimedOut { worker: id, request: job.arrival.request };
                actions.extend([Action::Recall(id), timeout]);
            }
        }
        for (&request, job) in &mut self.detached {
            if job.is_wanted() && job.is_overdue(rules, now) {
                job.progress(Progress::Abandoned, rules, now);
                actions.push_back(Action::TimedOut { worker: id, request });
            }
        }
        let is_stuck = self.hung || self.jobs.iter().any(|job| job.stage == Stage::TimedOut);
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(now));
        let last_call = self.stuck_since.map(|since| since + rules.request_timeout.unwrap_or_default());
        for job in &mut self.jobs {
            job.expendable = job.outstays(last_call, now);
        }
    }

    /// It has left a request unread for as long as one may take. Returns whether that is news.
    pub fn give_up(&mut self, now: Instant) -> bool {
        (self.pulse, self.open) = (Pulse::Blocked(now), false);
        !std::mem::replace(&mut self.hung, true)
    }

    /// How many requests it runs, if it could start another at once.
    pub fn running_with_room(&self) -> Option<usize> {
        (self.open && self.room() == Room::Free).then_some(self.jobs.len())
    }

    /// The same for a paused worker, if that request would not keep it from forking.
    pub fn running_beside_longer(&self, arrival: &Arrival, now: Instant) -> Option<usize> {
        let is_sound = self.stuck_since.is_none() && self.room() == Room::Free;
        let suits = !arrival.lane.kept && matches!(self.duty.takes, Takes::All | Takes::Unkept { .. });
        (!self.open && is_sound && suits && self.jobs.iter().any(|job| job.outlasts(arrival, now)))
            .then_some(self.weight())
    }

    fn room(&self) -> Room {
        let (jobs, capacity) = (self.occupied(), self.model.capacity);
        if self.unseen || self.duty.watched && !self.jobs.is_empty() || self.unresponsive_since().is_some() {
            Room::None
        } else if jobs < capacity {
            Room::Free
        } else if capacity == 1 && jobs <= AHEAD && !self.slow {
            Room::Ahead
        } else {
            Room::None
        }
    }

    pub fn listing(&self) -> Option<Listing> {
        let (jobs, capacity) = (self.occupied(), self.model.capacity);
        (self.open && self.duty.takes == Takes::All).then_some(Listing {
            room: self.room(),
            jobs: self.weight(),
            cold: self.model.cold,
            last_used: self.last_used,
            holds_ahead: jobs > capacity && !self.slow,
            brisk: capacity == 1 && jobs > 0 && !self.slow,
            collecting: self.garbage.since().is_some(),
        })
    }

    pub fn load(&self) -> Load {
        let mut load = Load { streams: self.detached.len(), tunnels: self.tunnels, ..Load::default() };
        for job in &self.jobs {
            match job.stage {
                Stage::Running => load.requests += 1,
                _ if job.expendable => load.stuck += 1,
                Stage::Streaming(_) | Stage::Hijacked => load.streams += 1,
                Stage::TimedOut => load.stuck += 1,
            }
        }
        if self.unresponsive_since().is_some() && (self.hung || self.jobs.is_empty()) {
            *(if self.hung { &mut load.stuck } else { &mut load.requests }) += 1;
        }
        load
    }

    pub fn activity(&self, now: Instant) -> Activity {
        let brief_streams = self.jobs.iter().filter(|job| job.is_brief_stream(now)).count();
        let streaming = self.jobs.iter().filter(|job| matches!(job.stage, Stage::Streaming(_))).count();
        Activity {
            state: match self.pulse {
                Pulse::Blocked(_) => "blocked",
                _ if !self.jobs.is_empty() => "busy",
                _ if self.garbage.since().is_some() => "collecting",
                _ => "idle",
            },
            running: self.jobs.len().min(self.model.capacity),
            streams: streaming + self.detached.len() + self.tunnels,
            brief_streams,
            is_streaming: self.load().streams > brief_streams,
            busy_since: self
                .jobs
                .iter()
                .filter(|job| job.stage == Stage::Running)
                .find_map(|job| job.started),
            oldest: self.jobs.front().and_then(|job| Some((job.arrival.request, job.started?))),
        }
    }

    fn unresponsive_since(&self) -> Option<Instant> {
        match self.pulse {
            Pulse::Blocked(since) => Some(since),
            _ => self.garbage.since(),
        }
    }
}
