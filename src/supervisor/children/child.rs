//! One child's life: started, active, retired, told to exit, killed, gone. Each step has a deadline.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use super::job::Job;
use super::look::Look;
use super::process::{GRACE, Life, Process};
use super::worker::{Clearance, Worker};
use crate::child_id::ChildId;
use crate::fitness::{Depth, Holdings};
use crate::log;
use crate::protocol::{self, Fault, Order, Ready, Role};
use crate::routes::Route;
use crate::supervisor::messages::{Action, Exit};
use crate::supervisor::reason::Reason;
use crate::supervisor::tick::Tick;
use crate::supervisor::timers::Timers;
use crate::supervisor::waits::Waits;

/// A child that cannot be looked at in this time starts all the same, and is never promoted.
const INSPECTION: Duration = Duration::from_secs(5);
/// For a process that is already on its way out, so that its own exit status is the one reported.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Child {
    Mold(Box<Process>),
    Worker(Box<Worker>),
    Job(Box<Job>),
}

/// An event that the supervisor waits for no longer.
pub enum Overdue {
    Inspection,
    /// Stuck in the kernel, on a dead disk perhaps. It will run no more code.
    Death,
}

/// A child that has gone.
pub struct Departure {
    pub child: Child,
    pub reason: Reason,
    pub exit: Exit,
    pub fault: Fault,
}

impl Child {
    pub fn role(&self) -> Role {
        match self {
            Self::Mold(_) => Role::Mold,
            Self::Worker(_) => Role::Worker,
            Self::Job(_) => Role::Service,
        }
    }

    pub fn as_worker(&self) -> Option<&Worker> {
        if let Self::Worker(worker) = self { Some(worker) } else { None }
    }

    pub fn as_job(&self) -> Option<&Job> {
        if let Self::Job(job) = self { Some(job) } else { None }
    }

    /// It is a job that runs the user's command, which reads no orders and may close its channel.
    pub fn runs_command(&self) -> bool {
        self.as_job().is_some_and(|job| job.entry().is_some())
    }

    pub fn is_booted_mold(&self) -> bool {
        self.role() == Role::Mold && self.generation == 0
    }

    pub fn requests(&self) -> u64 {
        self.as_worker().map_or(0, Worker::requests)
    }

    /// Adds the fields that say which process an event is about.
    pub fn describe(&self, event: log::Event) -> log::Event {
        match self {
            Self::Worker(worker) => worker.describe(event),
            Self::Mold(process) => process.describe(event),
            Self::Job(job) => job.describe(event),
        }
    }

    pub fn spawned(&mut self, pid: i32) {
        self.pid = Some(pid);
        if self.runs_command() && self.parent.is_none() && self.is_starting() {
            (self.life, self.was_ready) = (Life::Active, true);
        }
    }

    /// That time does not count against `timeouts.boot`.
    pub fn was_paused_for(&mut self, time: Duration) {
        if self.is_booted_mold()
            && let Life::Starting { deadline } = &mut self.life
        {
            *deadline += time;
        }
    }

    /// A worker has run its hooks. What it gains from here on is the app's, whose start-up may take as long as a boot.
    pub fn said_settled(&mut self, tick: &mut Tick) {
        let deadline = tick.now + self.settings().timeouts.boot;
        if let Self::Worker(worker) = self
            && worker.is_loading()
            && !std::mem::replace(&mut worker.has_settled, true)
        {
            worker.process.life = Life::Starting { deadline };
            tick.act(Action::Inspect(self.id, Depth::Start));
        }
    }

    /// It becomes active once the monitor has looked at what it holds.
    pub fn said_ready(&mut self, ready: Ready, tick: &mut Tick) {
        if self.is_loading() && self.pid.is_some() {
            (self.ready, self.life) = (Some(ready), Life::Starting { deadline: tick.now + INSPECTION });
            let depth = if self.role() == Role::Mold { Depth::Full } else { Depth::Start };
            tick.act(Action::Inspect(self.id, depth));
        }
    }

    /// Returns its `ready`, if that has made it active.
    pub fn activate(&mut self, holdings: Option<&Holdings>, tick: &mut Tick) -> Option<Ready> {
        if let Self::Worker(worker) = self
            && worker.has_settled
            && worker.is_loading()
        {
            if self.start_fitness(holdings, tick) {
                tick.act(Action::Order(self.id, Order::Resume));
            }
            return None;
        }
        let ready = self.ready.take().filter(|_| self.is_starting())?;
        if ready.protocol != protocol::VERSION {
            let error = format!("it speaks protocol {}, not {}", ready.protocol, protocol::VERSION);
            self.kill_for(Fault::new(error), Reason::Protocol, tick);
            return None;
        }
        if self.as_worker().is_some_and(|worker| !worker.has_settled) && !self.start_fitness(holdings, tick) {
            return None;
        }
        (self.life, self.was_ready) = (Life::Active, true);
        self.same_user = holdings.is_some_and(|holdings| holdings.same_user);
        if let Self::Worker(worker) = self {
            if worker.has_settled {
                worker.process.fitness.started_up(holdings);
            }
            worker.has_paired_hooks = ready.paired_hooks;
            worker.is_hookless = ready.hookless;
            worker.look = Look::new(ready.describes);
            worker.process.fitness.separates = ready.separates;
            worker.process.fitness.samples = ready.samples;
            worker.start_limits(tick.now);
        }
        Some(ready)
    }

    /// A worker's hooks have run. It fails, and this returns false, if it lacks a thread that was expected back.
    fn start_fitness(&mut self, holdings: Option<&Holdings>, tick: &mut Tick) -> bool {
        self.fitness.started(holdings);
        let slot = self.as_worker().map_or(0, |worker| worker.slot);
        let Some(why) = self.fitness.missing_thread(holdings, slot) else { return true };
        self.kill_for(Fault::new(why), Reason::SpawnFailed, tick);
        false
    }

    /// Returns the child that it had been ordered to fork.
    pub fn answered_fork(&mut self) -> Option<ChildId> {
        self.forking.take().map(|(child, _)| child)
    }

    /// Returns whether it is a worker, and a request of a route that was not yet suspect led to that.
    pub fn mark_unforkable(&mut self, reason: String, route: Option<Route>) -> bool {
        let is_new = self.unforkable.replace(reason).is_none();
        if let Self::Worker(worker) = self { is_new && worker.blame_mark(route) } else { false }
    }

    pub fn failed(&mut self, fault: Fault, tick: &mut Tick) {
        self.fault.get_or_insert(fault);
        self.hung_up(tick);
    }

    pub fn hung_up(&mut self, tick: &mut Tick) {
        if self.has_begun_command() {
            return;
        }
        match self.life {
            Life::Starting { .. } | Life::Active => self.reason = None,
            Life::Draining { .. } => {}
            Life::Exiting { .. } | Life::Killed { .. } => return,
        }
        let deadline = tick.now + LAST_WORDS;
        self.leave(Life::Exiting { deadline, may_finish: Duration::ZERO, finishing: None }, tick);
    }

    fn has_begun_command(&self) -> bool {
        self.runs_command() && (self.was_ready || self.ready.is_some())
    }

    pub fn halted(&mut self, halted: bool, tick: &mut Tick) {
        if self.lineage.release.config.debug {
            return;
        }
        self.halted_since = halted.then(|| self.halted_since.unwrap_or(tick.now));
        if halted && self.role() == Role::Worker && self.is_active() {
            self.retire(Reason::Stopped, None, tick);
        }
    }

    pub fn timed_out(&mut self, tick: &mut Tick) {
        self.retire(Reason::Timeout, None, tick);
        if let Self::Worker(worker) = self {
            (worker.timed_out_at, worker.process.reason) = (Some(tick.now), Some(Reason::Timeout));
        }
    }

    /// It serves on until its replacement is ready.
    pub fn mark_for_replacement(&mut self, reason: Reason, tick: &mut Tick) {
        tick.look_again(self.reason.is_none());
        self.reason.get_or_insert(reason);
    }

    /// Gives it no more work, and lets it finish what it has. `stop_by` is the end of a shutdown under way.
    pub(super) fn retire(&mut self, reason: Reason, stop_by: Option<Instant>, tick: &mut Tick) {
        match self.life {
            Life::Starting { .. } if !self.has_begun_command() => self.kill(reason, tick),
            Life::Starting { .. } | Life::Active => {
                self.reason = Some(reason);
                if let Some(time) = self.as_job().and_then(Job::time_to_finish) {
                    let deadline = tick.now + time;
                    self.leave(Life::Exiting { deadline, may_finish: Duration::ZERO, finishing: None }, tick);
                    tick.act(Action::Terminate(self.id));
                } else if self.role() == Role::Worker {
                    self.leave(Life::Draining { since: tick.now }, tick);
                } else {
                    self.order_exit(stop_by, tick);
                }
            }
            // Whatever asks for this is more urgent than a refork.
            Life::Draining { .. } => {
                if let Self::Worker(worker) = self
                    && worker.awaits_handover()
                {
                    worker.process.reason = Some(reason);
                    worker.hand_over(false, tick);
                }
            }
            _ => {}
        }
    }

    pub(super) fn cut_and_exit(&mut self, stop_by: Option<Instant>, tick: &mut Tick) {
        tick.act(Action::Cut(self.id));
        self.order_exit(stop_by, tick);
    }

    fn order_exit(&mut self, stop_by: Option<Instant>, tick: &mut Tick) {
        let (timeouts, now) = (&self.settings().timeouts, tick.now);
        let (finish, grace) = match (stop_by, self.life) {
            _ if self.role() == Role::Mold => (Duration::ZERO, Duration::ZERO),
            (Some(deadline), _) => (deadline.saturating_duration_since(now), Duration::ZERO),
            (None, Life::Draining { since }) => {
                let is_free = self.as_worker().is_some_and(|it| it.clearance == Some(Clearance::Given));
                let finish = (since + timeouts.stream_drain).saturating_duration_since(now).max(GRACE);
                (finish, if is_free { Duration::ZERO } else { GRACE })
            }
            // The next service worker waits for this one.
            (None, _) => (GRACE, GRACE),
        };
        self.leave(
            Life::Exiting { deadline: now + timeouts.exit, may_finish: finish, finishing: None },
            tick,
        );
        let (finish_ms, grace_ms) = (finish.as_millis() as u64, grace.as_millis() as u64);
        tick.act(Action::Order(self.id, Order::Exit { finish_ms, grace_ms }));
    }

    pub fn began_finishing(&mut self, work: &str, tick: &mut Tick) {
        let Life::Exiting { deadline, may_finish, finishing: None } = self.life else { return };
        self.life = Life::Exiting { deadline: deadline + may_finish, may_finish, finishing: Some(tick.now) };
        tick.log(self.describe(log::info("finishing", format!("{self} exits once it has finished {work}"))));
    }

    /// Its background work ends by then, which leaves it `timeouts.exit` for the rest.
    pub fn end_finishing_by(&mut self, time: Instant) {
        let latest = time + self.settings().timeouts.exit;
        if let Life::Exiting { deadline, finishing: Some(_), .. } = &mut self.life {
            *deadline = latest.min(*deadline);
        }
    }

    pub(super) fn kill(&mut self, reason: Reason, tick: &mut Tick) {
        if !matches!(self.life, Life::Killed { .. }) {
            self.reason = Some(reason);
            self.leave(Life::Killed { deadline: tick.now + self.settings().timeouts.exit }, tick);
            tick.act(Action::Kill(self.id));
        }
    }

    pub fn kill_for(&mut self, fault: Fault, reason: Reason, tick: &mut Tick) {
        self.fault = Some(fault);
        self.kill(reason, tick);
    }

    fn leave(&mut self, life: Life, tick: &mut Tick) {
        let was_active = std::mem::replace(&mut self.life, life) == Life::Active;
        tick.look_again(true);
        if let (true, Self::Worker(worker)) = (was_active, self) {
            worker.load = None;
            tick.act(Action::Close(worker.id));
        }
    }

    /// `is_awaited` is `None` if its parent has gone, and else whether that has yet to answer the `fork`.
    pub(super) fn advance(
        &mut self,
        is_awaited: Option<bool>,
        stop_by: Option<Instant>,
        tick: &mut Tick,
    ) -> Option<Overdue> {
        let (now, halt_limit) = (tick.now, self.settings().timeouts.stopped);
        if let Self::Worker(worker) = self {
            worker.look.advance(worker.process.id, tick);
        }
        match self.life {
            Life::Killed { deadline } => return (now >= deadline).then_some(Overdue::Death),
            _ if self.halted_since.is_some_and(|since| now >= since + halt_limit) => {
                self.kill(Reason::Stopped, tick)
            }
            _ if self.forking.is_some_and(|(_, deadline)| now >= deadline) => {
                self.kill(Reason::Timeout, tick)
            }
            Life::Starting { deadline } if now < deadline => {}
            Life::Starting { .. } if self.ready.is_some() => return Some(Overdue::Inspection),
            Life::Starting { .. } => self.kill_for(self.late_start(), Reason::SpawnFailed, tick),
            Life::Active => self.enforce_limits(tick),
            Life::Draining { since } => self.drain(since, stop_by, tick),
            // It hung up unheard of. Its parent may still say why, and if that died, the fault is not the app's.
            Life::Exiting { .. } if self.pid.is_none() => match is_awaited {
                Some(true) => {}
                Some(false) => self.kill(Reason::SpawnFailed, tick),
                None => self.kill(Reason::Undo, tick),
            },
            Life::Exiting { deadline, .. } if now >= deadline => {
                if self.has_begun_command() {
                    let message = format!("{self} has not ended within its timeouts.shutdown, and is killed");
                    tick.log(self.describe(log::warn("job_timeout", message)));
                }
                self.kill(self.reason_for_leaving(), tick);
            }
            Life::Exiting { .. } => {}
        }
        None
    }

    fn late_start(&self) -> Fault {
        let timeouts = &self.settings().timeouts;
        let (key, limit) = match self {
            Self::Mold(_) => ("boot", timeouts.boot),
            Self::Worker(worker) if worker.has_settled => ("boot", timeouts.boot),
            Self::Worker(_) | Self::Job(_) => ("spawn", Waits::new(timeouts).fork),
        };
        Fault::new(format!("it was not ready within timeouts.{key} ({})", humantime::format_duration(limit)))
    }

    fn enforce_limits(&mut self, tick: &mut Tick) {
        let Self::Worker(worker) = self else { return };
        if worker.has_reached_request_limit() {
            self.mark_for_replacement(Reason::Requests, tick);
        } else if worker.expires.is_some_and(|expiry| tick.now >= expiry) {
            self.mark_for_replacement(Reason::Age, tick);
        }
    }

    fn drain(&mut self, since: Instant, stop_by: Option<Instant>, tick: &mut Tick) {
        let Self::Worker(worker) = self else { return };
        let Some(load) = worker.load.filter(|load| load.requests == 0) else { return };
        let timeouts = &worker.settings().timeouts;
        let streams_had_their_time = tick.now >= since + timeouts.stream_drain;
        let has_cleaned_up = worker.timed_out_at.is_some_and(|at| tick.now >= at + timeouts.cleanup);
        if load.stuck > 0 {
            // A neighbour's response runs by its own deadline, as in any retired worker.
            if has_cleaned_up && (load.streams == 0 || streams_had_their_time) {
                self.kill(Reason::Timeout, tick);
            }
            return;
        }
        let has_lingered_enough = worker.lingers() && streams_had_their_time;
        if worker.is_held() || worker.awaits_handover() && stop_by.is_none() && !has_lingered_enough {
            return;
        }
        if load.streams + load.tunnels == 0 {
            self.order_exit(stop_by, tick);
        } else if streams_had_their_time {
            self.cut_and_exit(stop_by, tick);
        }
    }

    pub(super) fn set_timers(&self, timers: &mut Timers) {
        let timeouts = &self.settings().timeouts;
        let step = match self.life {
            Life::Starting { deadline } | Life::Exiting { deadline, .. } | Life::Killed { deadline } => {
                Some(deadline)
            }
            Life::Draining { since } => Some(since + timeouts.stream_drain),
            Life::Active => None,
        };
        let halt = self.halted_since.map(|since| since + timeouts.stopped);
        let fork = self.forking.map(|(_, deadline)| deadline);
        timers.set([step, halt, fork, self.finishing_long_from()].into_iter().flatten());
        if let Self::Worker(worker) = self {
            let cleanup = worker.timed_out_at.map(|at| at + timeouts.cleanup);
            timers.set([cleanup, worker.slow_to_leave_from(), worker.look.deadline()].into_iter().flatten());
            timers.set(worker.expires);
        }
    }

    fn reason_for_leaving(&self) -> Reason {
        let unasked =
            if self.was_ready || self.has_begun_command() { Reason::Crash } else { Reason::SpawnFailed };
        self.reason.filter(|_| self.is_leaving()).unwrap_or(unasked)
    }

    pub(super) fn depart(self, exit: Exit, tick: &mut Tick) -> Departure {
        let reason = self.reason_for_leaving();
        // What the app started while it booted serves every generation, and outlives its mold.
        // A job's own children must not work on beside its successor's.
        let with_subprocesses =
            self.runs_command() || reason.is_abrupt() && !(self.role() == Role::Mold && self.was_ready);
        tick.act(Action::Release { child: self.id, with_subprocesses });
        // A boot that fails is told once, with its cause.
        if self.pid.is_some() && (self.was_ready || !self.is_booted_mold()) {
            tick.log(self.exit_event(reason, &exit));
        }
        let command = self.as_job().and_then(Job::entry).map(|entry| &entry.run);
        let fault = self.fault.clone().unwrap_or_else(|| match (&exit, command) {
            (Exit::Unknown(why), _) => Fault::new(why),
            // As the shell says it.
            (Exit::Code(126 | 127), Some(run)) => {
                Fault::new(format!("`{run}` exited with {exit}: a program is missing or cannot be run"))
            }
            _ => Fault::new(format!("it exited with {exit}")),
        });
        Departure { child: self, reason, exit, fault }
    }

    /// Of a job.
    pub fn ready_event(&self) -> log::Event {
        let (name, what) = match (self.runs_command(), self.parent) {
            (false, _) => ("service_ready", "is ready"),
            (true, Some(_)) => ("job_started", "has started, in a fork of the mold"),
            (true, None) => ("job_started", "has started by itself"),
        };
        self.describe(log::info(name, format!("{self} {what}")))
    }

    fn exit_event(&self, reason: Reason, exit: &Exit) -> log::Event {
        let name = match self {
            Self::Worker(_) => "worker_exit",
            Self::Mold(_) => "mold_exit",
            Self::Job(_) if self.runs_command() => "job_exit",
            Self::Job(_) => "service_exit",
        };
        let how = if *exit == Exit::Code(0) { String::new() } else { format!(" with {exit}") };
        let is_through = self.runs_command() && reason == Reason::Crash && how.is_empty();
        let why = if is_through { "its command has ended by itself" } else { reason.explanation() };
        let message = format!("{self} has exited{how}: {why}");
        let event = if reason.is_abrupt() { log::warn(name, message) } else { log::info(name, message) };
        let event = self.describe(event).data("reason", reason.name()).data("status", exit.to_string());
        event.data("requests", self.requests())
    }
}

impl Deref for Child {
    type Target = Process;

    fn deref(&self) -> &Process {
        match self {
            Self::Mold(process) => process,
            Self::Job(job) => &job.process,
            Self::Worker(worker) => &worker.process,
        }
    }
}

impl DerefMut for Child {
    fn deref_mut(&mut self) -> &mut Process {
        match self {
            Self::Mold(process) => process,
            Self::Job(job) => &mut job.process,
            Self::Worker(worker) => &mut worker.process,
        }
    }
}

impl fmt::Display for Child {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Process::fmt(self, out)
    }
}
