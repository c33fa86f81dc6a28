//! Processes on a virtual clock, which obey the supervisor as molds do, or fail to.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::dispatch::{Duty, Load, Takes};
use crate::fitness::{Depth, Holdings, Thread};
use crate::protocol::{Fault, Fork, Leftover, Order, Ready, Report, Role, VERSION};
use crate::routes::Route;
use crate::status::ProcessMemory;
use crate::supervisor::*;

pub const MIB: u64 = 1 << 20;

pub struct Process {
    pub role: Role,
    pub pool: usize,
    pub known: bool,
    pub open: bool,
    pub busy: bool,
    pub prepared: bool,
    pub halted: bool,
    pub paused: bool,
    pub tunnels: usize,
    pub resident: u64,
    pub generation: u32,
    /// It has a thread that no fork inherits.
    pub has_thread: bool,
    /// Whether it has served `/export` or descends from a worker that had, and whether the latter.
    pub exported: (bool, bool),
    exports: bool,
    duty: Duty,
    born: Instant,
}

enum Step {
    Spawn,
    Say(Report),
    Finish,
    Exit(Exit),
    Tell(Event),
}

/// What the route `/export`, which gets a tenth of the requests, does to a worker.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Export {
    #[default]
    Harmless,
    /// It starts a thread, and fails in the worker's forks.
    StartsThread,
    /// It fails in the worker's forks, with nothing to show for it.
    BreaksForks,
    Fails,
}

fn route(exports: bool) -> Route {
    Route::new(if exports { "GET /export" } else { "GET /" })
}

/// How the app behaves.
#[derive(Default)]
pub struct Habits {
    /// The chance that any one thing a process is told to do goes wrong.
    pub mishaps: f64,
    pub boots_fail: bool,
    pub workers_fail_from: Option<u32>,
    pub requests_fail_from: Option<u32>,
    pub leak: u64,
    pub unkillable: bool,
    pub boot_starts_thread: bool,
    pub export: Export,
    /// How long a promoted mold computes before it is ready.
    pub tidying: Duration,
}

pub struct World {
    pub supervisor: Supervisor,
    pub random: fastrand::Rng,
    pub now: Instant,
    pub habits: Habits,
    pub traffic: bool,
    pub processes: BTreeMap<ChildId, Process>,
    pub answers: BTreeMap<Ticket, Option<Result<String, String>>>,
    pub finished: Option<Result<(), String>>,
    pub forks: usize,
    pub boots: usize,
    pub failures: usize,
    pub cleaned: Vec<Leftover>,
    /// While set, no pool may have fewer active workers than slots.
    pub expects_full_strength: bool,
    agenda: BTreeMap<(Instant, u64), (ChildId, Step)>,
    scheduled: u64,
    /// A bit for each pool that has a witness.
    witnessed: u32,
    next_request: Instant,
}

/// Stands for the monitor itself in the agenda.
const MONITOR: ChildId = ChildId(0);

impl World {
    pub fn new(seed: u64, config: Config, habits: Habits) -> Self {
        let now = Instant::now();
        Self {
            supervisor: Supervisor::new(Release::new(0, config), false, now),
            random: fastrand::Rng::with_seed(seed),
            now,
            habits,
            traffic: true,
            processes: BTreeMap::new(),
            answers: BTreeMap::new(),
            finished: None,
            forks: 0,
            boots: 0,
            failures: 0,
            cleaned: Vec::new(),
            expects_full_strength: false,
            agenda: BTreeMap::new(),
            scheduled: 0,
            witnessed: 0,
            next_request: now,
        }
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        self.settle();
        while self.now < end && self.finished.is_none() {
            let due = self.agenda.first_key_value().map(|(&(at, _), _)| at);
            let request = self.traffic.then_some(self.next_request);
            let next =
                [due, request, self.supervisor.deadline()].into_iter().flatten().fold(end, Instant::min);
            self.now = self.now.max(next);
            if due.is_some_and(|due| due <= self.now) {
                let (_, (id, step)) = self.agenda.pop_first().unwrap();
                self.take(id, step);
            } else if request.is_some_and(|request| request <= self.now) {
                self.next_request = self.now + self.soon(40);
                self.send_request();
            }
            self.settle();
        }
    }

    pub fn command(&mut self, command: Command) -> Ticket {
        let ticket = Ticket(self.answers.len() as u64);
        self.answers.insert(ticket, None);
        self.tell(Event::Command(ticket, command));
        self.settle();
        ticket
    }

    pub fn die(&mut self, id: ChildId, exit: Exit) {
        match self.processes.remove(&id) {
            Some(process) if process.known => self.tell(Event::Gone(id, exit)),
            Some(_) => self.tell(Event::HungUp(id)),
            None => {}
        }
    }

    pub fn tell(&mut self, event: Event) {
        self.supervisor.handle(event, self.now);
    }

    pub fn crowd(&mut self, crowded: bool) {
        self.supervisor.crowded(crowded, self.now);
        self.settle();
    }

    pub fn report_load(&mut self, id: ChildId) {
        if let Some(process) = self.processes.get(&id).filter(|process| !process.open) {
            let load = Load { requests: process.busy.into(), tunnels: process.tunnels, ..Load::default() };
            self.tell(Event::Load(id, load));
        }
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            self.supervisor.advance(self.now);
            self.check_invariants();
            let actions: Vec<_> = std::iter::from_fn(|| self.supervisor.next_action()).collect();
            if actions.is_empty() {
                return;
            }
            actions.into_iter().for_each(|action| self.perform(action));
        }
        panic!("the supervisor spins");
    }

    fn soon(&mut self, most_ms: u64) -> Duration {
        Duration::from_millis(self.random.u64(1..=most_ms))
    }

    fn plan(&mut self, id: ChildId, most_ms: u64, step: Step) {
        let at = self.now + self.soon(most_ms);
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), (id, step));
    }

    /// Plans the step, or else a crash, a hang, or `excuse`.
    fn attempt(&mut self, id: ChildId, most_ms: u64, step: Step, excuse: fn(Fault) -> Report) {
        match (self.random.f64() < self.habits.mishaps).then(|| self.random.u8(0..3)) {
            None => self.plan(id, most_ms, step),
            Some(0) => self.plan(id, most_ms, Step::Exit(Exit::Signal(libc::SIGSEGV))),
            Some(1) => self.plan(id, most_ms, Step::Say(excuse(Fault::new("a hook raised")))),
            Some(_) => self.processes.get_mut(&id).unwrap().halted = true,
        }
    }

    fn take(&mut self, id: ChildId, step: Step) {
        match (self.processes.get_mut(&id), step) {
            (_, Step::Tell(event)) => self.tell(event),
            (None, _) => {}
            (Some(process), step) if process.paused && !matches!(step, Step::Exit(Exit::Signal(_))) => {
                self.plan(id, 50, step)
            }
            (Some(process), Step::Exit(exit)) if !process.halted || exit != Exit::Code(0) => {
                self.die(id, exit)
            }
            (Some(process), step) if process.halted => self.plan(id, 2000, step),
            (Some(process), step @ Step::Say(Report::Ready(_)))
                if process.role == Role::Mold && self.now < process.born + self.habits.tidying =>
            {
                self.plan(id, 500, step)
            }
            (Some(process), Step::Spawn) => {
                process.known = true;
                self.tell(Event::Spawned { child: id, pid: id.0 as i32 + 1000 });
            }
            (Some(process), Step::Say(report)) => {
                process.prepared &= !matches!(report, Report::Forked | Report::Refused(_));
                let failed = matches!(report, Report::Failed(_));
                self.tell(Event::Report(id, report));
                if failed {
                    self.plan(id, 20, Step::Exit(Exit::Code(1)));
                }
            }
            (Some(process), _) => {
                process.busy = false;
                process.resident += self.habits.leak;
                let (exports, export, watched) = (process.exports, self.habits.export, process.duty.watched);
                process.exported.0 |= exports;
                process.has_thread |= exports && export == Export::StartsThread;
                let failed = self.habits.requests_fail_from.is_some_and(|first| process.generation >= first)
                    || exports
                        && (export == Export::Fails || export != Export::Harmless && process.exported.1);
                self.failures += usize::from(failed);
                let outcome = if failed { Outcome::Failed } else { Outcome::Answered };
                self.supervisor.responded(id, &route(exports), outcome, self.now, self.now);
                self.supervisor.completed(id, self.now);
                if watched {
                    self.tell(Event::Inspected(id, Depth::Glance, self.holdings(id)));
                }
                self.report_load(id);
            }
        }
    }

    fn send_request(&mut self) {
        let (exports, pool) = (self.random.u8(..10) == 0, self.random.usize(..self.supervisor.pools.len()));
        let lane = self.supervisor.lane(pool, &route(exports));
        let rank = |process: &Process| match process.duty.takes {
            _ if !process.open || process.busy || process.pool != pool => None,
            Takes::Clean => lane.clean.then_some(2),
            Takes::Unkept { .. } => (!lane.kept).then_some(u8::from(self.witnessed == 0)),
            Takes::All => Some(0),
        };
        let best = self.processes.values().filter_map(rank).max();
        let idle = self.processes.iter().filter(|(_, process)| best.is_some() && rank(process) == best);
        if let Some(id) = self.random.choice(idle.map(|(&id, _)| id).collect::<Vec<_>>()) {
            self.processes.entry(id).and_modify(|process| (process.busy, process.exports) = (true, exports));
            self.supervisor.dispatched(id, &route(exports), self.now);
            self.plan(id, 60, Step::Finish);
        }
    }

    fn holdings(&self, id: ChildId) -> Option<Holdings> {
        let thread = self.processes.get(&id)?.has_thread.then(|| Thread {
            id: 1,
            name: "helper".into(),
            library: None,
        });
        Some(Holdings { threads: thread.into_iter().collect(), same_user: true, ..Holdings::default() })
    }

    fn inspect(&mut self, id: ChildId, depth: Depth) {
        self.plan(MONITOR, 5, Step::Tell(Event::Inspected(id, depth, self.holdings(id))));
    }

    fn start(&mut self, id: ChildId, most_ms: u64, fails: bool) {
        let ready = Ready { protocol: VERSION, runtime: "ruby".into(), service: true, ..Ready::default() };
        let report = if fails { Report::Failed(Fault::new("boom")) } else { Report::Ready(ready) };
        self.attempt(id, most_ms, Step::Say(report), Report::Failed);
    }

    fn add(&mut self, id: ChildId, role: Role, generation: u32, resident: u64, exported: bool) {
        let pool = self.supervisor.children.get(&id).map_or(0, |child| child.pool);
        let (open, busy, prepared, halted, paused, known) = Default::default();
        self.processes.insert(
            id,
            Process {
                role,
                pool,
                known,
                open,
                busy,
                prepared,
                halted,
                paused,
                tunnels: 0,
                resident,
                generation,
                has_thread: role == Role::Mold && generation == 0 && self.habits.boot_starts_thread,
                exported: (exported, exported),
                exports: false,
                duty: Duty::default(),
                born: self.now,
            },
        );
    }

    fn fork(&mut self, parent: ChildId, child: ChildId, order: &Fork) {
        self.forks += 1;
        let Some(process) = self.processes.get(&parent) else { return self.tell(Event::HungUp(child)) };
        let may_fork = if order.role == Role::Mold { process.prepared } else { process.role == Role::Mold };
        assert!(may_fork, "only a mold forks workers, and only a prepared worker forks a mold");
        if process.halted || self.random.f64() < self.habits.mishaps {
            self.plan(MONITOR, 20, Step::Tell(Event::HungUp(child)));
            return self.plan(parent, 20, Step::Say(Report::Refused(Fault::new("out of memory"))));
        }
        self.add(child, order.role, order.generation, process.resident, process.exported.0);
        self.plan(child, 30, Step::Spawn);
        self.attempt(parent, 30, Step::Say(Report::Forked), |_| Report::Forked);
    }

    fn obey(&mut self, id: ChildId, order: &Order) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        if matches!(order, Order::Prepare { .. } | Order::Exit { .. }) {
            assert!(!process.open && !process.busy, "{order:?} is only for a worker that is closed and idle");
        }
        match order {
            Order::Start { .. } => {
                let doomed = self.habits.workers_fail_from.is_some_and(|first| process.generation >= first);
                let fails = doomed && process.role == Role::Worker;
                if process.role == Role::Mold {
                    self.tell(Event::Report(id, Report::Tidying));
                }
                self.start(id, 300, fails);
            }
            Order::Prepare { .. } => {
                process.prepared = true;
                self.attempt(id, 50, Step::Say(Report::Prepared), Report::Refused);
            }
            Order::Resume => process.prepared = false,
            Order::Gone { .. } => {}
            Order::Exit { .. } => {
                self.tell(Event::Report(id, Report::Tidying));
                self.attempt(id, 100, Step::Exit(Exit::Code(0)), Report::Failed);
            }
            _ => panic!("the supervisor does not give {order:?}"),
        }
    }

    fn set_open(&mut self, id: ChildId, open: bool) {
        self.processes.entry(id).and_modify(|process| process.open = open);
        self.report_load(id);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Boot { child, .. } => {
                self.boots += 1;
                self.add(child, Role::Mold, 0, 100 * MIB, false);
                self.take(child, Step::Spawn);
                self.start(child, 3000, self.habits.boots_fail);
            }
            Action::Fork { parent, child, order } => self.fork(parent, child, &order),
            Action::Order(id, order) => self.obey(id, &order),
            Action::AskChanged { mold, .. } => self.plan(mold, 20, Step::Say(Report::Changed { path: None })),
            Action::Kill(_) if self.habits.unkillable => {}
            Action::Kill(id) if self.processes.get(&id).is_some_and(|process| process.known) => {
                self.plan(id, 20, Step::Exit(Exit::Signal(libc::SIGKILL)));
            }
            Action::Kill(id) => {
                self.processes.remove(&id);
                self.tell(Event::Gone(id, Exit::Unknown("never heard from".into())));
            }
            Action::Enlist { worker, .. } | Action::Open(worker) => self.set_open(worker, true),
            Action::Close(worker) => self.set_open(worker, false),
            Action::Cut(worker) => _ = self.processes.entry(worker).and_modify(|process| process.tunnels = 0),
            Action::Survey { number, children, .. } => {
                let sample = |&(id, _): &(ChildId, i32)| {
                    let process = self.processes.get(&id)?;
                    let (rss_bytes, cpu) =
                        (process.resident, (self.now - process.born).min(self.habits.tidying));
                    Some((
                        id,
                        Sample::Full(
                            ProcessMemory { rss_bytes, pss_bytes: rss_bytes, ..Default::default() },
                            cpu,
                        ),
                    ))
                };
                let survey = Survey {
                    number: Some(number),
                    samples: children.iter().filter_map(sample).collect(),
                    ..Survey::default()
                };
                self.plan(MONITOR, 20, Step::Tell(Event::Surveyed(survey)));
            }
            Action::Inspect(id, depth) => self.inspect(id, depth),
            Action::Assign(id, duty) => {
                _ = self.processes.entry(id).and_modify(|process| process.duty = duty)
            }
            Action::CleanUp(leftovers) => {
                self.cleaned.extend(leftovers.into_iter().map(|(leftover, _)| leftover));
                self.plan(MONITOR, 20, Step::Tell(Event::CleanedUp));
            }
            Action::Witness { pool, worker } => {
                self.witnessed = self.witnessed & !(1 << pool) | u32::from(worker.is_some()) << pool;
            }
            Action::Pause(id, pause) => {
                self.processes.entry(id).and_modify(|process| process.paused = pause);
                self.tell(Event::Halted(id, pause));
            }
            Action::Answer(ticket, answer) => {
                assert_eq!(
                    self.answers.insert(ticket, Some(answer)),
                    Some(None),
                    "a command is answered once"
                );
            }
            Action::StopAccepting => {
                self.traffic = false;
                self.plan(MONITOR, 500, Step::Tell(Event::Drained));
            }
            Action::Finish(outcome) => self.finished = Some(outcome),
            _ => {}
        }
    }
}
