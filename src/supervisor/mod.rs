//! Decides which processes exist. Does no I/O: events and the time go in, actions come out.
//!
//! Events only record facts. [`Supervisor::advance`] then has each part compare what is with what should
//! be, and take its next step. So no order of deaths, deadlines and commands needs a case of its own.
//!
//! The supervisor itself only hands each event to the part that it concerns. Calls go one way: from here to
//! the [`Commands`], the [`Pools`] and the [`Jobs`], and from those to the parts in the [`Context`].

mod backoff;
mod boots;
mod bursts;
mod children;
mod commands;
mod context;
mod history;
mod jobs;
mod lifecycle;
mod messages;
mod pool;
mod pools;
mod reason;
mod release;
mod roots;
mod status;
mod steps;
mod surveys;
mod tick;
mod timers;
mod waits;

use std::rc::Rc;
use std::time::{Duration, Instant};

use boots::Purpose;
use children::{Child, Departure, Overdue};
use commands::{Commands, STOPPING};
use context::Context;
use jobs::Jobs;
pub use jobs::apart_event;
use lifecycle::Phase;
pub use messages::{
    Action, Command, Count, Event, Exit, Leaving, Measured, Outcome, Sample, Survey, Ticket, WarmUpAnswer,
};
use pool::{Pool, Trouble};
use pools::Pools;
pub use reason::Reason;
pub use release::Release;
use steps::Change;
use timers::Timers;

use crate::child_id::ChildId;
use crate::dispatch::Lane;
use crate::fitness::{Concern, Depth, Findings, Holdings, Subject, Weight};
use crate::log;
use crate::protocol::{Holding, Order, Ready, Report, Role};
use crate::routes::Route;
use crate::status::Status;

/// For running requests. A stream may never end, and must not hold up each save for long.
const AFTER_A_SAVE: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pools: Pools,
    jobs: Jobs,
    commands: Commands,
    cx: Context,
    timers: Timers,
}

impl Supervisor {
    pub fn new(release: Rc<Release>, audit: bool, now: Instant) -> Self {
        Self::boot(release, Context::new(audit, now))
    }

    /// Starts afresh, once this one has finished. Late news of its processes is taken for no new one's.
    pub fn successor(&self, release: Rc<Release>, now: Instant) -> Self {
        Self::boot(
            release,
            Context { children: self.cx.children.successor(), ..Context::new(self.cx.audit, now) },
        )
    }

    fn boot(release: Rc<Release>, mut cx: Context) -> Self {
        let now = cx.now();
        let pools = Pools::boot(release, &mut cx);
        Self { pools, jobs: Jobs::default(), commands: Commands::default(), cx, timers: Timers::new(now) }
    }

    /// Between the start and the stop.
    pub fn is_running(&self) -> bool {
        self.cx.lifecycle.is_running()
    }

    pub fn is_stopping(&self) -> bool {
        self.cx.lifecycle.is_shutting_down()
    }

    pub fn has_jobs(&self) -> bool {
        self.cx.children.jobs().next().is_some()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.cx.tick.next_action()
    }

    /// When `advance` next has work, if no event comes.
    pub fn deadline(&self) -> Option<Instant> {
        if self.cx.tick.has_news() { Some(self.cx.now()) } else { self.timers.next() }
    }

    pub fn advance(&mut self, now: Instant) {
        self.cx.tick.now = now;
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        self.cx.tick.look_again(true);
        let mut rounds = 0;
        while self.cx.tick.take_news() {
            rounds += 1;
            debug_assert!(rounds < 10_000, "the supervisor spins");
            self.advance_parts();
        }
        self.set_timers();
    }

    fn advance_parts(&mut self) {
        self.advance_lifecycle();
        for id in self.cx.children.ids(|_| true) {
            match self.cx.children.advance(id, &mut self.cx.tick) {
                Some(Overdue::Inspection) => self.on_inspected(id, Depth::Start, None),
                Some(Overdue::Death) => self.on_gone(id, Exit::Unknown("SIGKILL still pending".into())),
                None => {}
            }
        }
        if let Err(why) = self.pools.advance_warm_ups(&mut self.cx) {
            self.give_up(why);
        }
        let Self { pools, cx, .. } = self;
        pools.limit_lingering(cx);
        pools.advance(cx);
        if cx.lifecycle.phase() == Phase::Starting && pools.iter().all(|pool| pool.serves(cx)) {
            cx.lifecycle.every_pool_serves(&mut cx.tick);
        }
        cx.bursts.advance(&mut cx.children, cx.lifecycle.is_shutting_down(), &mut cx.tick);
        let is_running = cx.lifecycle.is_running();
        if is_running {
            cx.boots.advance(pools.iter().any(Pool::is_reloading), &mut cx.children, &mut cx.tick);
        }
        let is_reloading = pools.iter().any(Pool::is_reloading);
        cx.ask(|cx, steps| self.jobs.advance(pools.main_template(), is_reloading, cx, steps));
        let demand = is_running.then(|| pools.survey_demand(self.jobs.limit(), cx));
        cx.surveys.advance(demand, &cx.children, &mut cx.tick);
        pools.dismiss_unused_molds(cx);
        cx.children.announce_deaths(pools.main_template().mold, &mut cx.tick);
        cx.roots.advance(&pools.lineages_in_service(cx), &cx.children, &mut cx.tick);
        self.commands.advance(pools, cx);
    }

    fn advance_lifecycle(&mut self) {
        let (cx, timeouts) = (&mut self.cx, &self.pools.main_template().settings().timeouts);
        if let Some(outcome) = cx.lifecycle.advance(timeouts, &mut cx.children, &cx.roots, &mut cx.tick) {
            self.commands.advance(&self.pools, cx);
            cx.tick.act(Action::Finish(outcome));
        }
    }

    fn set_timers(&mut self) {
        let Self { cx, timers, .. } = self;
        *timers = Timers::new(cx.now());
        cx.lifecycle.set_timers(timers);
        cx.children.set_timers(timers);
        cx.boots.set_timers(timers);
        cx.surveys.set_timers(timers);
        cx.bursts.set_timers(timers);
        for pool in self.pools.iter() {
            pool.set_timers(cx, timers);
        }
        self.jobs.set_timers(timers);
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        let Context { children, tick, bursts, roots, lifecycle, .. } = &mut self.cx;
        tick.now = now;
        tick.look_again(true);
        match event {
            Event::Spawned { child, pid } => self.on_spawned(child, pid),
            Event::Report(child, report) => self.on_report(child, report),
            Event::HungUp(child) => children.change(child, |child| child.hung_up(tick)),
            Event::Gone(child, exit) => self.on_gone(child, exit),
            Event::Halted(id, halted) => {
                children.change(id, |it| it.halted(halted && !bursts.has_paused(id), tick))
            }
            Event::BrokeProtocol(child) => children.kill(child, Reason::Protocol, tick),
            Event::TimedOut(child) => children.change(child, |child| child.timed_out(tick)),
            Event::Load(worker, load) => _ = children.worker_mut(worker).map(|worker| worker.set_load(load)),
            Event::Short { pool, requests } => self.pools[pool].is_short_of(requests, now),
            Event::WarmedUp { pool, worker, answer } => {
                self.pools[pool].on_warm_up_answer(worker, &answer, now)
            }
            Event::Surveyed(survey) => self.on_surveyed(survey),
            Event::Holding(child, holding, route) => self.on_holding(child, holding, route),
            Event::Marked(child, reason, route) => self.on_marked(child, reason, route),
            Event::Connection { child, connection, inherited } => {
                children.change(child, |child| child.fitness.connected(connection, inherited));
            }
            Event::Inspected(child, depth, holdings) => self.on_inspected(child, depth, holdings.as_ref()),
            Event::Looked { worker, number, holdings, activity } => {
                if let Some(worker) = children.worker_mut(worker) {
                    worker.looked(number, holdings, activity);
                }
            }
            Event::Leave(leaving) => self.leave(leaving),
            Event::JobsElsewhere(are_elsewhere) => self.jobs.are_elsewhere = are_elsewhere,
            Event::CannotStart(why) => self.give_up(why),
            Event::CleanedUp => roots.cleaned_up(),
            Event::Command(ticket, command) => {
                if let Command::Stop { now: at_once } = command {
                    self.stop(at_once);
                }
                self.commands.take(ticket, command, &mut self.pools, &mut self.cx);
            }
            Event::Drained => lifecycle.drained(children, roots, tick),
        }
    }

    fn on_holding(&mut self, id: ChildId, holding: Holding, route: Option<Route>) {
        let cx = &mut self.cx;
        let Some(child) = cx.children.get_mut(id) else { return };
        if let Some(why) = child.fitness.note(holding, route, cx.tick.now) {
            cx.tick.log(child.describe(log::warn("thread_missing", format!("in {child}, {why}"))));
            cx.children.retire(id, Reason::Crash, &mut cx.tick);
        }
    }

    fn on_marked(&mut self, id: ChildId, reason: String, route: Option<Route>) {
        let Some(child) = self.cx.children.get_mut(id) else { return };
        let is_by_request = child.mark_unforkable(reason, route);
        if is_by_request && let Some(worker) = child.as_worker() {
            self.pools[worker.pool].on_marked(worker, self.cx.tick.now);
        }
    }

    fn on_spawned(&mut self, id: ChildId, pid: i32) {
        let Some(child) = self.cx.children.get_mut(id) else { return };
        child.spawned(pid);
        let (pool, lineage) = (&mut self.pools[child.pool], child.lineage.clone());
        match child.role() {
            Role::Service if child.is_active() => self.cx.tick.log(child.ready_event()),
            _ if !child.is_starting() => {}
            _ if child.is_booted_mold() => {
                if self.cx.boots.under_way() == Some(Purpose::Reload) {
                    self.cx.bursts.began_reload(id, self.cx.tick.now);
                }
            }
            Role::Mold => pool.on_promoted_mold_spawned(id, &mut self.cx),
            Role::Worker | Role::Service => {
                let mut sever = child.fitness.strays(&lineage.release.config.fork_safety);
                // Plain preforking shares them.
                sever.retain(|_| child.generation > 0 || pool.plan().template().reforks());
                let plain = pool.starts_plain(id, &self.cx);
                if let Some(worker) = self.cx.children.worker_mut(id) {
                    worker.is_plain = plain;
                }
                self.cx.tick.act(Action::Order(id, Order::Start { sever, full: false, plain }));
            }
        }
    }

    fn on_report(&mut self, id: ChildId, report: Report) {
        let cx = &mut self.cx;
        let Some(child) = cx.children.get_mut(id) else { return };
        let (pool, now) = (&mut self.pools[child.pool], cx.tick.now);
        match report {
            Report::Settled => child.said_settled(&mut cx.tick),
            Report::Ready(ready) => child.said_ready(ready, &mut cx.tick),
            Report::Failed(fault) => child.failed(fault, &mut cx.tick),
            Report::Prepared => pool.on_candidate_report(id, report, cx),
            Report::Guarded => cx.change(id, Change::RunBeforeFork),
            Report::Described => {
                if let Child::Worker(worker) = child {
                    worker.described(&mut cx.tick);
                }
            }
            Report::Forked | Report::Refused(_) => match (child.answered_fork(), report) {
                (_, report) if child.role() == Role::Worker => pool.on_candidate_report(id, report, cx),
                (Some(unborn), Report::Refused(fault)) => {
                    cx.children
                        .change(unborn, |unborn| unborn.kill_for(fault, Reason::SpawnFailed, &mut cx.tick));
                }
                _ => {}
            },
            Report::Tidying => {
                child.end_finishing_by(now);
                cx.bursts.began_tidying(child, pool.allowance_of(child), now);
            }
            Report::Finding { kind, name, place } => {
                if let Some(subject) = Subject::lost_in_fork(&kind, name, place) {
                    cx.report(id, &Concern::new(subject, Weight::Warning));
                }
            }
            Report::Finishing { work } => child.began_finishing(&work, &mut cx.tick),
            Report::Leftover(leftover) => cx.roots.defer(child, leftover, &mut cx.tick),
            // Under a debugger, Ctrl-C reaches every process.
            Report::Leave if child.lineage.release.config.debug => {}
            Report::Leave => child.mark_for_replacement(Reason::Signal, &mut cx.tick),
            Report::Apart { job, why } => cx.tick.log(apart_event(&job, &why)),
            Report::Broken => cx.change(id, Change::Retire(Reason::Crash)),
            _ => {}
        }
    }

    fn on_inspected(&mut self, id: ChildId, depth: Depth, holdings: Option<&Holdings>) {
        let cx = &mut self.cx;
        let Some(child) = cx.children.get_mut(id) else { return };
        match (child.activate(holdings, &mut cx.tick), child, depth) {
            (Some(ready), Child::Worker(worker), _) => {
                self.pools[worker.pool].on_worker_ready(id, &ready, cx);
                cx.boots.worker_is_ready();
            }
            (Some(ready), Child::Mold(_), _) => self.on_mold_ready(id, ready, holdings),
            (Some(_), job @ Child::Job(_), _) => cx.tick.log(job.ready_event()),
            (None, Child::Worker(worker), Depth::Glance) => worker.glanced(holdings),
            (None, Child::Worker(worker), Depth::Full) => {
                self.pools[worker.pool].on_candidate_inspected(id, holdings, cx);
            }
            _ => {}
        }
    }

    fn on_mold_ready(&mut self, id: ChildId, mut ready: Ready, holdings: Option<&Holdings>) {
        let cx = &mut self.cx;
        let Some(mold) = cx.children.get_mut(id) else { return };
        let took = (cx.tick.now - mold.born).as_secs_f64();
        let event =
            log::info("mold_ready", format!("{mold} is ready after {took:.2} s, on {}", ready.runtime));
        cx.tick.log(mold.describe(event).data("lineage", mold.lineage.number));
        let generation = mold.generation;
        mold.old_garbage.molded(ready.heap_bytes.unwrap_or(0), generation);
        let Some(purpose) = cx.boots.end(id) else {
            mold.fitness.molded(holdings);
            return self.pools[mold.pool].on_promoted_mold_ready(id, cx);
        };
        if let Some(name) =
            ready.environment.as_ref().filter(|_| matches!(purpose, Purpose::First | Purpose::Reload))
        {
            let message = format!("the app's environment is {name}");
            let event = match ready.development {
                true => log::warn("environment", message + ", which is slow and shows its errors to anyone"),
                false => log::info("environment", message),
            };
            cx.tick.log(event.data("name", name).data("development", ready.development));
        }
        let boot = mold.fitness.booted(holdings);
        if !boot.concerns.is_empty() {
            for job in ready.jobs.drain(..) {
                cx.tick.log(apart_event(
                    &job,
                    "the boot has left a thread or a connection, which each job needs its own of",
                ));
            }
        }
        mold.lineage.booted.get_or_init(|| ready);
        if purpose == Purpose::Reload {
            cx.findings = Findings::default();
        }
        cx.roots.booted(mold.lineage.number, id, boot.must_stay);
        for concern in &boot.concerns {
            cx.report(id, concern);
        }
        for pool in self.pools.iter_mut() {
            pool.on_booted(id, purpose, cx);
        }
    }

    fn on_surveyed(&mut self, survey: Survey) {
        let cx = &mut self.cx;
        for (id, sample) in cx.surveys.answered(survey) {
            let Some(child) = cx.children.get(id) else { continue };
            let pool = &mut self.pools[child.pool];
            let parent = child.parent.and_then(|parent| cx.children.get(parent));
            let mold = parent.or(pool.plan().mold(&cx.children)).map(|mold| mold.id);
            let has_own_mold = parent.is_some_and(|mold| mold.is_active());
            let is_first_look = cx.surveys.record(child, sample, mold, has_own_mold, &mut cx.tick);
            if let Some((before, after)) = cx.surveys.take_resize(child, mold, cx.tick.now) {
                cx.children.change(id, |child| child.loads.resized(before, after));
            }
            pool.on_measured(id, is_first_look, cx);
        }
    }

    fn on_gone(&mut self, id: ChildId, exit: Exit) {
        let Some(gone) = self.cx.remove(id, exit) else { return };
        match &gone.child {
            Child::Worker(worker) => {
                match self.pools[worker.pool].on_worker_gone(worker, &gone, &mut self.cx) {
                    Some(Trouble::Fatal(why)) => self.give_up(why),
                    Some(Trouble::Retrying { .. }) => {
                        self.commands.fail_scaling(worker.pool, &gone.fault, &mut self.cx.tick)
                    }
                    None => {}
                }
            }
            Child::Mold(_) => self.on_mold_gone(&gone),
            Child::Job(_) => self.jobs.gone(&gone, &mut self.cx.tick),
        }
    }

    fn on_mold_gone(&mut self, Departure { child: mold, fault, .. }: &Departure) {
        let cx = &mut self.cx;
        let purpose = cx.boots.end(mold.id);
        if cx.lifecycle.phase() == Phase::Starting && mold.is_booted_mold() {
            let what = if mold.was_ready() {
                "the mold was lost before any worker started"
            } else {
                "the app failed to boot"
            };
            return self.give_up(format!("{what}: {fault}"));
        }
        let Some(purpose) = purpose else { return self.pools[mold.pool].on_mold_gone(mold.id, fault, cx) };
        cx.boots.failed(purpose, fault, &mut cx.tick);
        if purpose == Purpose::Recovery {
            for pool in 0..self.pools.len() {
                self.commands.fail_scaling(pool, fault, &mut cx.tick);
            }
        }
    }

    /// Ends a server that could not start.
    fn give_up(&mut self, why: String) {
        self.cx.lifecycle.fail(why);
        self.stop(true);
    }

    fn stop(&mut self, at_once: bool) {
        let (cx, main) = (&mut self.cx, self.pools[0].plan());
        // Before any worker has started, nothing can finish the requests that wait.
        let is_hopeless = cx.lifecycle.phase() == Phase::Starting && main.mold(&cx.children).is_none();
        cx.lifecycle.begin_shutdown(at_once, &main.settings().timeouts, &mut cx.tick);
        self.cancel_plans();
        let cx = &mut self.cx;
        if at_once || is_hopeless {
            cx.lifecycle.stop_at_once(&mut cx.children, &cx.roots, &mut cx.tick);
        }
    }

    fn leave(&mut self, leaving: Leaving) {
        let (cx, timeouts) = (&mut self.cx, &self.pools.main_template().settings().timeouts);
        if cx.lifecycle.is_shutting_down() {
            return;
        }
        let time = match leaving {
            Leaving::ForSuccessor => timeouts.shutdown.max(timeouts.stream_drain),
            Leaving::ForNewCode => timeouts.shutdown.min(AFTER_A_SAVE),
        };
        cx.tick.act(Action::StopKeepAlive);
        cx.lifecycle.drain(time, &mut cx.children, &mut cx.tick);
        self.jobs.have_successors = true;
        self.cancel_plans();
        if leaving == Leaving::ForNewCode {
            self.cx.lifecycle.drained(&mut self.cx.children, &self.cx.roots, &mut self.cx.tick);
        }
    }

    fn cancel_plans(&mut self) {
        let cx = &mut self.cx;
        cx.boots.cancel_all(STOPPING, &mut cx.children, &mut cx.tick);
        for pool in self.pools.iter_mut() {
            pool.cancel(STOPPING, cx);
        }
    }
}

/// These are apart from `handle` because they come so often, and seldom give `advance` anything to do.
impl Supervisor {
    pub fn lane(&mut self, pool: usize, route: &Route) -> Lane {
        self.pools[pool].lane(route, &self.cx.children)
    }

    /// A worker has been sent a request. One call of `responded` follows.
    pub fn dispatched(&mut self, worker: ChildId, route: &Route, now: Instant) {
        let Some(worker) = self.cx.children.worker_mut(worker) else { return };
        self.cx.tick.look_again(self.pools[worker.pool].dispatched(worker, route, now));
    }

    pub fn responded(
        &mut self,
        worker: ChildId,
        route: &Route,
        outcome: Outcome,
        sent: Instant,
        now: Instant,
    ) {
        let Some(worker) = self.cx.children.worker_mut(worker) else { return };
        worker.responded(route, outcome, sent);
        self.cx.tick.look_again(self.pools[worker.pool].responded(worker, route, outcome, now));
    }

    /// A worker is through with a request.
    pub fn completed(&mut self, worker: ChildId, now: Instant) {
        let Some(worker) = self.cx.children.worker_mut(worker) else { return };
        let is_milestone = worker.completed(now) | self.pools[worker.pool].is_milestone(worker.requests());
        self.cx.tick.now = now;
        worker.sample(self.cx.audit, &mut self.cx.tick);
        self.cx.tick.look_again(is_milestone | self.cx.surveys.count_request());
    }

    /// Whether heavy requests need the CPUs.
    pub fn set_burst(&mut self, in_burst: bool, now: Instant) {
        if self.cx.bursts.set(in_burst, now) {
            let is_reforking = self.pools.iter().any(|pool| pool.allowance_in_use().is_some());
            self.cx.tick.look_again(is_reforking || self.cx.bursts.has_pausable());
        }
    }
}

/// Questions, which change nothing.
impl Supervisor {
    /// Whether a balancer should send requests. A worker that is being replaced is no reason to stop,
    /// and nor is trouble in a side pool, which every instance is likely to have at once.
    pub fn is_ready(&self) -> bool {
        self.cx.lifecycle.is_running() && (self.pools[0].can_fork(&self.cx) || self.pools[0].serves(&self.cx))
    }

    /// The number of the release that the main pool runs.
    pub fn release(&self) -> usize {
        self.pools.main_template().lineage.release.number
    }

    /// Every known process, to be measured.
    pub fn pids(&self) -> Vec<Measured> {
        surveys::pids(self.cx.children.iter())
    }

    /// As the log calls a child.
    pub fn name(&self, id: ChildId) -> String {
        self.cx.children.get(id).map_or_else(|| "a process that has gone".into(), Child::to_string)
    }

    /// By its id or its pid, as the operator names it.
    pub fn worker_named(&self, name: &str) -> Result<ChildId, String> {
        commands::worker_named(name, &self.cx.children).map(|worker| worker.id)
    }

    /// Adds the fields that say which process a log event is about.
    pub fn describe(&self, event: log::Event, id: ChildId) -> log::Event {
        match self.cx.children.get(id) {
            Some(child) => child.describe(event),
            None => event,
        }
    }

    /// `add_activity` fills in what a worker is doing, which only the dispatcher knows.
    pub fn status(&self, now: Instant, add_activity: impl Fn(ChildId, &mut crate::status::Worker)) -> Status {
        status::status(&self.pools, &self.jobs, &self.cx, now, add_activity)
    }
}

#[cfg(test)]
mod simulation;
