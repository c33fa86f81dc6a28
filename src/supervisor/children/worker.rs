//! What only a worker has: a slot, requests and a duty.

use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::look::{Look, Sight};
use super::process::{Life, Process};
use crate::config::After;
use crate::dispatch::{Activity, Duty, Load, Takes};
use crate::fitness::{Concern, Holdings, Pin, Subject, Weight};
use crate::log;
use crate::protocol::{Order, UNKNOWN_ROUTE};
use crate::routes::Route;
use crate::supervisor::messages::{Action, Outcome};
use crate::supervisor::reason::Reason;
use crate::supervisor::tick::Tick;

/// A worker that takes longer to leave holds up no other that is past a limit.
const PROMPT_LEAVING: Duration = Duration::from_secs(1);
const MOST_ROUTES: usize = 512;
/// A plain worker makes a poorer mold, and is the warmer only with this many times the requests.
const PLAIN_HANDICAP: u64 = 4;

/// What a route does to the worker that serves it.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Harm {
    #[default]
    None,
    /// It has made a worker unfit, which a look at this one would show too.
    Suspect,
    /// It has broken a generation with no trace beforehand.
    Barred,
}

/// How far a worker has come that was retired for a refork's sake.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Clearance {
    Awaited,
    /// None of its threads is at work, so its exit waits for none.
    Given,
}

#[derive(Debug)]
pub struct Worker {
    pub process: Process,
    /// Its public id. An extra worker has its own, outside the pool's slots.
    pub slot: u32,
    /// It was forked to be the heir, the control or the canary.
    pub extra: bool,
    /// It runs without the levers that pay only in a worker that will be promoted.
    pub is_plain: bool,
    pub has_paired_hooks: bool,
    pub is_hookless: bool,
    /// It has run a `before_fork` that may have stopped what only `after_worker_fork` starts.
    pub is_half_shut_down: bool,
    /// As the dispatcher has been told.
    duty: Duty,
    requests: u64,
    /// Requests that it has been sent, and that have no status yet.
    owed: u32,
    /// Requests that it has been sent, and is not through with.
    unfinished: u32,
    /// Its predecessor's counts too, so that a roll keeps no spare worker.
    idle_since: Instant,
    has_served: bool,
    last_route: Option<Route>,
    /// In the order in which it met them.
    routes: IndexSet<Route, FxBuildHasher>,
    harm: Harm,
    /// The route that it was serving when the app marked it.
    marked_on: Option<Route>,
    failed_promotions: u32,
    max_requests: Option<u64>,
    pub(super) expires: Option<Instant>,
    /// Known only while it is closed to requests.
    pub(super) load: Option<Load>,
    pub(super) timed_out_at: Option<Instant>,
    /// It has said `settled`, so what it held then counts as what it started with.
    pub(super) has_settled: bool,
    /// A promotion keeps it from requests, and it reads no `exit` until it has been let go.
    held: bool,
    pub(super) look: Look,
    /// What it was last found to be pinned by.
    pin: Option<String>,
    pub(super) clearance: Option<Clearance>,
}

impl Worker {
    pub(super) fn new(process: Process, slot: u32, extra: bool) -> Self {
        Self {
            idle_since: process.born,
            unfinished: 0,
            process,
            slot,
            extra,
            is_plain: false,
            has_paired_hooks: false,
            is_hookless: false,
            is_half_shut_down: false,
            duty: Duty::default(),
            requests: 0,
            owed: 0,
            has_served: false,
            last_route: None,
            harm: Harm::None,
            marked_on: None,
            failed_promotions: 0,
            max_requests: None,
            expires: None,
            load: None,
            timed_out_at: None,
            has_settled: false,
            held: false,
            routes: IndexSet::default(),
            look: Look::default(),
            pin: None,
            clearance: None,
        }
    }

    pub(super) fn start_limits(&mut self, now: Instant) {
        // Up to a tenth more, so that workers which started together do not all leave together.
        let stagger = 1.0 + f64::from(self.slot * 7 % 11) / 100.0;
        let limits = &self.process.settings().limits;
        self.max_requests = limits.worker_requests.map(|most| (most as f64 * stagger) as u64);
        self.expires = limits.worker_age.map(|age| now + age.mul_f64(stagger));
    }

    pub fn dispatched(&mut self, route: &Route, harm: Harm) {
        self.unfinished += 1;
        if self.lacks(route) {
            self.routes.insert(route.clone());
        }
        self.owed += 1;
        self.harm = self.harm.max(harm);
        self.last_route = Some(route.clone());
    }

    pub fn responded(&mut self, route: &Route, outcome: Outcome, sent: Instant) {
        self.owed = self.owed.saturating_sub(1);
        self.has_served |= outcome != Outcome::Unknown;
        // It was recalled, or is about to be completed.
        self.unfinished = self.unfinished.saturating_sub((outcome == Outcome::Unknown).into());
        if outcome.is_answer() {
            // Paths that the app does not have must not crowd out those that it has.
            if (MOST_ROUTES..2 * MOST_ROUTES).contains(&self.routes.len()) {
                self.routes.insert(route.clone());
            }
            self.process.fitness.answered(sent, route);
        }
    }

    /// Returns whether that request was the last that `limits.worker_requests` allows.
    pub fn completed(&mut self, now: Instant) -> bool {
        self.requests += 1;
        self.idle_since = now;
        self.unfinished = self.unfinished.saturating_sub(1);
        self.max_requests == Some(self.requests)
    }

    /// Has its mold tell of its state, if that is due after the request that it has just completed.
    pub fn sample(&mut self, audit: bool, tick: &mut Tick) {
        let is_due = audit || self.process.fitness.wants_sample(self.requests, self.duty.watched);
        let is_of_use = || audit || self.settings().refork.after != After::Off || self.generation > 0;
        if is_due && self.fitness.samples && self.is_active() && !self.held && is_of_use() {
            let route = self.last_route.as_ref().filter(|_| self.duty.watched);
            let after = route.map_or(UNKNOWN_ROUTE.into(), Route::to_string);
            tick.act(Action::Order(self.id, Order::Sample { after }));
        }
    }

    /// It has been looked at after its last request.
    pub fn glanced(&mut self, holdings: Option<&Holdings>) {
        if let Some((holdings, route)) = holdings.zip(self.last_route.as_ref()) {
            self.process.fitness.glanced(holdings, route);
        }
    }

    pub fn set_load(&mut self, load: Load) {
        self.load = Some(load);
    }

    pub fn assign(&mut self, duty: Duty, tick: &mut Tick) {
        self.duty = duty;
        tick.act(Action::Assign(self.id, duty));
        tick.look_again(duty.takes == Takes::Trickle);
    }

    /// Keeps it from requests for a promotion.
    pub fn hold(&mut self, tick: &mut Tick) {
        self.held = true;
        self.load = None;
        tick.act(Action::Close(self.id));
    }

    pub fn let_go(&mut self, tick: &mut Tick) {
        self.held = false;
        if self.is_active() {
            self.load = None;
            tick.act(Action::Open(self.id));
        }
    }

    pub fn count_failed_promotion(&mut self) {
        self.failed_promotions += 1;
    }

    /// The app has just marked it. Returns whether a request of a route that was not yet suspect led to that.
    pub(super) fn blame_mark(&mut self, route: Option<Route>) -> bool {
        if !self.is_active() || self.last_route.is_none() {
            return false;
        }
        // Any other worker may have been sent further requests before its report is read.
        self.marked_on = route.or(self.last_route.clone().filter(|_| self.duty.watched));
        self.harm == Harm::None
    }

    /// If the app has marked it as never to be promoted.
    pub fn mark(&self) -> Option<Concern> {
        let concern = Concern::new(Subject::Marked { reason: self.unforkable()?.into() }, Weight::Obstacle);
        Some(Concern { route: self.marked_on.clone(), ..concern })
    }

    pub fn duty(&self) -> Duty {
        self.duty
    }

    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// Whether its lineage has the lever `early_jit`.
    pub fn may_compile_early(&self) -> bool {
        self.lineage.booted.get().is_some_and(|it| it.sharing.iter().any(|it| it == "early_jit"))
    }

    /// Its requests, as far as they count towards a promotion.
    pub fn warmth(&self) -> u64 {
        if self.is_plain { self.requests / PLAIN_HANDICAP } else { self.requests }
    }

    pub fn has_reached_request_limit(&self) -> bool {
        self.max_requests.is_some_and(|most| self.requests >= most)
    }

    /// It has run a request, whether to its end or not.
    pub fn has_served(&self) -> bool {
        self.has_served
    }

    /// It has never been sent a request.
    pub fn is_unused(&self) -> bool {
        self.last_route.is_none()
    }

    pub fn owes_response(&self) -> bool {
        self.owed > 0
    }

    /// It runs no request and no stream.
    pub fn is_through(&self) -> bool {
        self.unfinished == 0 && self.owed == 0
    }

    pub fn idle_since(&self) -> Instant {
        self.idle_since
    }

    pub fn take_slot(&mut self, idle_since: Option<Instant>) {
        self.extra = false;
        self.idle_since = idle_since.unwrap_or(self.idle_since);
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter()
    }

    /// Whether it has yet to serve this route.
    pub fn lacks(&self, route: &Route) -> bool {
        self.routes.len() < MOST_ROUTES && !self.routes.contains(route)
    }

    pub fn harm(&self) -> Harm {
        self.harm
    }

    pub fn failed_promotions(&self) -> u32 {
        self.failed_promotions
    }

    pub fn is_held(&self) -> bool {
        self.held
    }

    pub fn load(&self) -> Option<Load> {
        self.load
    }

    pub fn only_holds_streams(&self) -> bool {
        let holds =
            |load: Load| load.requests == 0 && (load.streams > 0 || load.stuck == 0 && load.tunnels > 0);
        matches!(self.life, Life::Draining { .. }) && self.load.is_some_and(holds)
    }

    fn is_kept_waiting(&self) -> bool {
        if self.awaits_handover() { self.pin.is_some() } else { self.only_holds_streams() }
    }

    /// Retired, and kept only for streams or background work, so that nothing should wait for it.
    pub fn lingers(&self) -> bool {
        self.is_kept_waiting() || self.finishing().is_some()
    }

    /// It lingers, and may do so for an hour.
    pub fn stays_long(&self, now: Instant) -> bool {
        self.is_kept_waiting() || self.finishing_long_from().is_some_and(|from| now >= from)
    }

    /// From when it counts as slow to leave.
    pub fn slow_to_leave_from(&self) -> Option<Instant> {
        match self.life {
            Life::Draining { since } => Some(since + PROMPT_LEAVING),
            Life::Exiting { deadline, .. } | Life::Killed { deadline } => {
                Some(deadline + PROMPT_LEAVING - self.settings().timeouts.exit)
            }
            Life::Starting { .. } | Life::Active => None,
        }
    }

    pub fn describe(&self, event: log::Event) -> log::Event {
        self.process.describe(event.data("id", self.slot))
    }
}

/// What it would lose if it were replaced.
impl Worker {
    /// Begins a look. Its mold has `until` to describe what it knows. With none, the look is only for streams.
    pub fn look(&mut self, until: Option<Instant>, tick: &mut Tick) {
        let id = self.id;
        match until {
            Some(until) => {
                self.process.fitness.forget_reports();
                self.look.begin(id, until, tick);
            }
            None => self.look.begin_with_streams(id, tick),
        }
    }

    pub fn described(&mut self, tick: &mut Tick) {
        if !self.look.described(self.process.id, tick) {
            self.process.fitness.forget_reports();
        }
    }

    pub fn looked(&mut self, number: u32, holdings: Option<Holdings>, activity: Option<Activity>) {
        let stream = activity.filter(|it| it.streams > 0 || it.is_streaming);
        let stream = stream.map(|it| Pin { is_passing: !it.has_lasting_streams(), ..Pin::stream() });
        let has_requests = activity.is_some_and(|it| it.running > 0);
        let Process { fitness, lineage, .. } = &self.process;
        let other_pins = || fitness.pins(&holdings.unwrap_or_default(), &lineage.release.config.fork_safety);
        self.look.was_read(number, stream, has_requests, other_pins);
    }

    pub fn sight(&self) -> Option<Sight> {
        self.look.sight()
    }

    pub fn pin(&self) -> Option<&str> {
        self.pin.as_deref()
    }

    pub fn set_pin(&mut self, pin: Option<String>, tick: &mut Tick) {
        tick.look_again(self.pin != pin);
        // The heir has to displace another.
        self.process
            .reason
            .take_if(|reason| pin.is_some() && *reason == Reason::Heir && self.process.life == Life::Active);
        self.pin = pin;
    }

    pub(super) fn await_handover(&mut self) {
        self.clearance = Some(Clearance::Awaited);
        self.pin = None;
    }

    pub fn awaits_handover(&self) -> bool {
        self.clearance == Some(Clearance::Awaited) && matches!(self.life, Life::Draining { .. })
    }

    /// Lets it exit. Unless it `is_known_free`, it does so as any retired worker does.
    pub fn hand_over(&mut self, is_known_free: bool, tick: &mut Tick) {
        self.clearance = is_known_free.then_some(Clearance::Given);
        tick.look_again(true);
    }

    pub(super) fn come_back(&mut self, tick: &mut Tick) {
        self.process.life = Life::Active;
        self.process.reason = None;
        self.clearance = None;
        self.let_go(tick);
    }
}

impl Deref for Worker {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl fmt::Display for Worker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.process.fmt(out)
    }
}
