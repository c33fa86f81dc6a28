//! Decides which processes exist. Does no I/O: events and the time go in, actions come out.
//!
//! Events only record facts. [`Supervisor::advance`] then compares what is with what should be, and
//! takes the next step. So no order of deaths, deadlines and commands needs a case of its own.
//!
//! Each pool forks its workers from one mold. A new mold comes from a [`promotion`] or a [`boot`],
//! and starts a [`roll`], which [`probation`] may undo. [`staffing`] replaces the workers.
//! [`courtesy`] fits all that into the gaps between requests. [`heir`], [`roots`] and [`healing`]
//! keep reforks from breaking the app, and [`safety`] wires them in.

mod backoff;
mod boot;
mod candidates;
mod child;
mod commands;
mod courtesy;
mod healing;
mod heir;
mod leaving;
mod memory;
mod messages;
mod pool;
mod probation;
mod promotion;
mod roll;
mod roots;
mod safety;
mod schedule;
mod service;
mod shutdown;
mod spawning;
mod staffing;
mod status;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

pub use child::{ChildId, Reason};
pub use messages::{Action, Command, Count, Event, Exit, Outcome, Release, Sample, Survey, Ticket};

use crate::fitness::Findings;
use crate::log;
use child::Child;
use pool::Pool;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Phase {
    /// Until every pool has a worker. Only now can a failure end the server.
    Starting,
    Running,
    /// Told to stop, and still taking requests while balancers notice.
    Delaying {
        until: Instant,
    },
    /// Finishing the requests that it has.
    Draining {
        deadline: Instant,
    },
    /// Waiting for its children to exit.
    Stopping {
        deadline: Instant,
    },
    Stopped,
}

pub struct Supervisor {
    phase: Phase,
    children: BTreeMap<ChildId, Child>,
    pools: Vec<Pool>,
    boots: boot::Boots,
    service: service::Service,
    waiting: Vec<commands::Waiting>,
    gauge: memory::Gauge,
    bursts: courtesy::Bursts,
    findings: Findings,
    roots: roots::Roots,
    /// Clean-ups after lineages that are under way.
    cleaning: usize,
    /// Pids of processes that have ended, until a mold can be told.
    deaths: VecDeque<i32>,
    history: roll::History,
    /// Look harder for what a fork loses, and watch every worker.
    audit: bool,
    failure: Option<String>,
    actions: VecDeque<Action>,
    last_id: u32,
    started: Instant,
    now: Instant,
    /// Something happened that `advance` has not yet seen.
    dirty: bool,
    alarm: Cell<Option<Instant>>,
}

impl Supervisor {
    pub fn new(release: Rc<Release>, audit: bool, now: Instant) -> Self {
        let mut supervisor = Self {
            phase: Phase::Starting,
            children: BTreeMap::new(),
            pools: Vec::new(),
            boots: boot::Boots::default(),
            service: service::Service::default(),
            waiting: Vec::new(),
            gauge: memory::Gauge::new(now),
            bursts: courtesy::Bursts::default(),
            findings: Findings::default(),
            roots: roots::Roots::default(),
            cleaning: 0,
            deaths: VecDeque::new(),
            history: roll::History::default(),
            audit,
            failure: None,
            actions: VecDeque::new(),
            last_id: 0,
            started: now,
            now,
            dirty: true,
            alarm: Cell::new(None),
        };
        supervisor.first_boot(release);
        supervisor
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When `advance` next has work, if no event comes.
    pub fn deadline(&self) -> Option<Instant> {
        if self.dirty { Some(self.now) } else { self.alarm.get() }
    }

    /// Whether a balancer should send requests. A worker that is being replaced is no reason to stop,
    /// and nor is trouble in a side pool, which every instance is likely to have at once.
    pub fn is_ready(&self) -> bool {
        let can_fork = self.pools[0].template.mold.is_some() && self.pools[0].spawn_failures == 0;
        self.phase == Phase::Running && (can_fork || self.workers(0).any(Child::is_active))
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        self.now = now;
        self.dirty = true;
        match event {
            Event::Spawned { child, pid } => self.on_spawned(child, pid),
            Event::Report(child, report) => self.on_report(child, report),
            Event::HungUp(child) => self.on_hung_up(child),
            Event::Gone(child, exit) => self.on_gone(child, exit),
            Event::Halted(child, halted) => self.on_halted(child, halted),
            Event::Misspoke(child) => self.kill(child, Reason::Protocol),
            Event::TimedOut(child) => self.on_timed_out(child),
            Event::Load(child, load) => self.alter(child, |child| child.load = Some(load)),
            Event::Surveyed(survey) => self.on_surveyed(survey),
            Event::Holding(child, holding, route) => {
                self.alter(child, |child| child.fitness.note(holding, route))
            }
            Event::Connection { child, connection, inherited } => {
                self.alter(child, |child| child.fitness.connected(connection, inherited));
            }
            Event::Inspected(child, depth, holdings) => self.on_inspected(child, depth, holdings.as_ref()),
            Event::CleanedUp => self.cleaning -= 1,
            Event::Command(ticket, command) => self.on_command(ticket, command),
            Event::Drained => self.on_drained(),
        }
    }

    /// A worker has finished a request. It is apart from `handle` because it comes so often, and
    /// seldom gives `advance` anything to do.
    pub fn completed(&mut self, worker: ChildId, now: Instant) {
        self.now = now;
        let Some(child) = self.children.get_mut(&worker) else { return };
        child.requests += 1;
        let milestone = Some(child.requests);
        let pool = &self.pools[child.pool];
        self.dirty |= [pool.threshold(), pool.warmth(), child.max_requests].contains(&milestone)
            || pool.schedule.settles_at(child.requests);
        self.dirty |= self.gauge.count_request();
    }

    pub fn advance(&mut self, now: Instant) {
        self.now = now;
        self.dirty |= self.alarm.get().is_some_and(|alarm| now >= alarm);
        while std::mem::take(&mut self.dirty) {
            self.alarm.set(None);
            self.bursts.awaited.set(false);
            self.advance_shutdown();
            self.advance_children();
            for pool in 0..self.pools.len() {
                if self.phase == Phase::Running {
                    self.advance_roll(pool);
                    self.advance_recovery(pool);
                    self.advance_healing(pool);
                    self.advance_schedule(pool);
                    self.advance_heir(pool);
                    self.advance_promotion(pool);
                }
                self.advance_staffing(pool);
                self.advance_duties(pool);
            }
            self.advance_pauses();
            self.advance_boots();
            self.advance_service();
            self.advance_gauge();
            self.dismiss_unused_molds();
            self.announce_deaths();
            self.end_lineages();
            self.answer_waiting();
        }
    }

    /// Whether that time has come. If not, `advance` runs again when it does.
    fn reached(&self, time: Instant) -> bool {
        if time > self.now {
            self.alarm.set(Some(self.alarm.get().map_or(time, |alarm| alarm.min(time))));
        }
        time <= self.now
    }

    fn act(&mut self, action: Action) {
        self.dirty = true;
        self.actions.push_back(action);
    }

    fn log(&mut self, record: log::Event) {
        self.act(Action::Log(record));
    }

    fn alter(&mut self, id: ChildId, change: impl FnOnce(&mut Child)) {
        self.children.get_mut(&id).map(change);
    }

    fn workers(&self, pool: usize) -> impl Iterator<Item = &Child> {
        self.children.values().filter(move |child| child.is_worker() && child.pool == pool)
    }

    fn every_pool_serves(&self) -> bool {
        (0..self.pools.len()).all(|pool| self.workers(pool).any(Child::is_active))
    }

    fn is_shutting_down(&self) -> bool {
        !matches!(self.phase, Phase::Starting | Phase::Running)
    }
}

#[cfg(test)]
mod simulation;
