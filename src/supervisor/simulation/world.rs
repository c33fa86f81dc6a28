//! Processes on a virtual clock, which obey the supervisor as molds do, or fail to. The world stands where the
//! monitor does: between them, the supervisor and the dispatcher.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::requests::{Inbox, Kind, Request};
use crate::child_id::ChildId;
use crate::config::Config;
use crate::dispatch::{Dispatcher, RequestId};
use crate::fitness::{Depth, Holdings, Thread, Wait};
use crate::protocol::{Fault, Fork, Leftover, Order, Ready, Report, Role, VERSION};
use crate::routes::Routes;
use crate::status::ProcessMemory;
use crate::supervisor::*;

pub const MIB: u64 = 1 << 20;
pub const CPUS: usize = 2;

pub struct Process {
    pub role: Role,
    pub pool: usize,
    pub known: bool,
    pub open: bool,
    pub inbox: Inbox,
    pub prepared: bool,
    pub is_half_shut_down: bool,
    pub halted: bool,
    pub paused: bool,
    pub resident: u64,
    pub generation: u32,
    /// It has a thread that no fork inherits.
    pub has_thread: bool,
    /// Whether it has served `/export` or descends from a worker that had, and whether the latter.
    pub exported: (bool, bool),
    born: Instant,
}

pub enum Step {
    Spawn,
    Say(Report),
    /// Start on the requests that wait for it.
    Read,
    Finish(RequestId),
    Glanced(ChildId, Option<Holdings>),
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
    /// The same, and the thread is at work for good.
    StartsWork,
    /// It fails in the worker's forks, with nothing to show for it.
    BreaksForks,
    Fails,
}

/// How the app behaves.
#[derive(Default)]
pub struct Habits {
    /// The chance that any one thing a process is told to do goes wrong.
    pub mishaps: f64,
    pub boots_fail: bool,
    pub workers_fail_from: Option<u32>,
    pub requests_fail_from: Option<u32>,
    pub broken_release: Option<usize>,
    /// Under the cgroup's memory limit.
    pub room: Option<u64>,
    pub leak: u64,
    pub unkillable: bool,
    /// Requests take the CPU for all of their time, and otherwise for hardly any.
    pub computes: bool,
    /// Each worker's first request is a websocket that never closes.
    pub hijacks: bool,
    pub boot_starts_thread: bool,
    /// The app has a `before_fork` that stops what only `after_worker_fork` starts.
    pub paired_hooks: bool,
    pub export: Export,
    /// How long a promoted mold computes before it is ready.
    pub tidying: Duration,
}

pub struct World {
    pub supervisor: Supervisor,
    pub dispatcher: Dispatcher,
    pub routes: Routes,
    pub random: fastrand::Rng,
    pub now: Instant,
    pub habits: Habits,
    pub traffic: bool,
    /// Those that have not ended.
    pub requests: BTreeMap<RequestId, Request>,
    pub submitted: RequestId,
    pub processes: BTreeMap<ChildId, Process>,
    pub answers: BTreeMap<Ticket, Option<Result<String, String>>>,
    pub finished: Option<Result<(), String>>,
    pub forks: usize,
    pub boots: usize,
    pub booted_releases: BTreeSet<usize>,
    pub failures: usize,
    /// Of workers that were told to exit.
    pub lost_threads: usize,
    /// Of the clients' requests that were answered.
    pub latencies: Vec<(Kind, Duration)>,
    pub cleaned: Vec<Leftover>,
    /// While set, no pool may have fewer active workers than slots.
    pub expects_full_strength: bool,
    agenda: BTreeMap<(Instant, u64), (ChildId, Step)>,
    scheduled: u64,
    /// Whatever the simulated requests take.
    in_burst: bool,
    next_request: Instant,
}

/// Stands for the monitor itself in the agenda.
pub const MONITOR: ChildId = ChildId(0);

impl World {
    pub fn new(seed: u64, config: Config, habits: Habits) -> Self {
        let now = Instant::now();
        let release = Release::new(0, config);
        let rules = (0..release.pools.len()).map(|pool| release.rules(pool)).collect();
        Self {
            supervisor: Supervisor::new(release, false, now),
            dispatcher: Dispatcher::new(rules, CPUS, now),
            routes: Routes::default(),
            random: fastrand::Rng::with_seed(seed),
            now,
            habits,
            traffic: true,
            requests: BTreeMap::new(),
            submitted: 0,
            processes: BTreeMap::new(),
            answers: BTreeMap::new(),
            finished: None,
            forks: 0,
            boots: 0,
            booted_releases: BTreeSet::new(),
            failures: 0,
            lost_threads: 0,
            latencies: Vec::new(),
            cleaned: Vec::new(),
            expects_full_strength: false,
            agenda: BTreeMap::new(),
            scheduled: 0,
            in_burst: false,
            next_request: now,
        }
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        self.settle();
        while self.now < end && self.finished.is_none() {
            let due = self.agenda.first_key_value().map(|(&(at, _), _)| at);
            let request = self.traffic.then_some(self.next_request);
            let next = [due, request, self.supervisor.deadline(), self.dispatcher.deadline()]
                .into_iter()
                .flatten()
                .fold(end, Instant::min);
            self.now = self.now.max(next);
            if due.is_some_and(|due| due <= self.now) {
                let (_, (id, step)) = self.agenda.pop_first().unwrap();
                self.take(id, step);
            } else if request.is_some_and(|request| request <= self.now) {
                self.next_request = self.now + self.soon(40);
                self.submit_any();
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
        self.recall(id);
        self.dispatcher.remove(id);
        self.follow_dispatcher();
        match self.processes.remove(&id) {
            Some(process) if process.known => self.tell(Event::Gone(id, exit)),
            Some(_) => self.tell(Event::HungUp(id)),
            None => {}
        }
    }

    pub fn tell(&mut self, event: Event) {
        self.supervisor.handle(event, self.now);
    }

    pub fn set_burst(&mut self, in_burst: bool) {
        self.in_burst = in_burst;
        self.settle();
    }

    pub fn settle(&mut self) {
        for _ in 0..1000 {
            self.supervisor.set_burst(self.in_burst || self.dispatcher.is_in_burst(), self.now);
            self.supervisor.advance(self.now);
            self.check_invariants();
            let mut acted = false;
            while let Some(action) = self.supervisor.next_action() {
                self.perform(action);
                self.follow_dispatcher();
                acted = true;
            }
            if !acted {
                self.dispatcher.advance(self.now);
                if !self.follow_dispatcher() {
                    return;
                }
            }
        }
        panic!("the supervisor or the dispatcher spins");
    }

    fn soon(&mut self, most_ms: u64) -> Duration {
        Duration::from_millis(self.random.u64(1..=most_ms))
    }

    pub fn plan(&mut self, id: ChildId, most_ms: u64, step: Step) {
        let delay = self.soon(most_ms);
        self.plan_exactly(id, delay, step);
    }

    pub fn plan_exactly(&mut self, id: ChildId, delay: Duration, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), (id, step));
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
            (_, Step::Glanced(worker, holdings)) => {
                self.tell(Event::Inspected(worker, Depth::Glance, holdings));
                self.dispatcher.glanced(worker);
            }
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
            (Some(_), Step::Read) => self.read(id),
            (Some(_), Step::Finish(request)) => self.finish(id, request),
            (Some(_), Step::Exit(_)) => unreachable!("a process that does not exit is halted"),
        }
    }

    pub fn holdings(&self, id: ChildId) -> Option<Holdings> {
        let thread = self.processes.get(&id)?.has_thread.then(|| Thread {
            id: 1,
            name: "helper".into(),
            library: None,
            wait: if self.habits.export == Export::StartsWork { Wait::Other } else { Wait::Parked },
        });
        Some(Holdings { threads: thread.into_iter().collect(), same_user: true, ..Holdings::default() })
    }

    fn inspect(&mut self, id: ChildId, depth: Depth) {
        self.plan(MONITOR, 5, Step::Tell(Event::Inspected(id, depth, self.holdings(id))));
    }

    fn start(&mut self, id: ChildId, most_ms: u64, fails: bool) {
        let ready = Ready {
            protocol: VERSION,
            runtime: "ruby".into(),
            service: true,
            describes: true,
            paired_hooks: self.habits.paired_hooks,
            ..Ready::default()
        };
        let report = if fails { Report::Failed(Fault::new("boom")) } else { Report::Ready(ready) };
        self.attempt(id, most_ms, Step::Say(report), Report::Failed);
    }

    fn add(&mut self, id: ChildId, role: Role, generation: u32, resident: u64, exported: bool) {
        let pool = self.supervisor.cx.children.get(id).map_or(0, |child| child.pool);
        let (open, inbox, prepared, halted, paused, known) = Default::default();
        self.processes.insert(
            id,
            Process {
                role,
                pool,
                known,
                open,
                inbox,
                prepared,
                is_half_shut_down: false,
                halted,
                paused,
                resident,
                generation,
                has_thread: role == Role::Mold && generation == 0 && self.habits.boot_starts_thread,
                exported: (exported, exported),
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
            assert!(
                !process.open && process.inbox.is_empty(),
                "{order:?} is only for a worker that is closed and idle"
            );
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
                process.is_half_shut_down = self.habits.paired_hooks;
                self.tell(Event::Report(id, Report::Guarded));
                self.attempt(id, 50, Step::Say(Report::Prepared), Report::Refused);
            }
            Order::Resume => process.prepared = false,
            Order::Gone { .. } => {}
            Order::Describe => self.plan(id, 20, Step::Say(Report::Described)),
            Order::Exit { .. } => {
                self.lost_threads += usize::from(process.has_thread && process.role == Role::Worker);
                self.tell(Event::Report(id, Report::Tidying));
                self.attempt(id, 100, Step::Exit(Exit::Code(0)), Report::Failed);
            }
            _ => panic!("the supervisor does not give {order:?}"),
        }
    }

    fn set_open(&mut self, id: ChildId, open: bool) {
        self.processes.entry(id).and_modify(|process| process.open = open);
        if open { self.dispatcher.open(id) } else { self.dispatcher.close(id) }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Boot { child, release, .. } => {
                self.check_boot(release.number);
                self.boots += 1;
                self.add(child, Role::Mold, 0, 100 * MIB, false);
                self.take(child, Step::Spawn);
                self.start(child, 3000, self.habits.boots_fail);
            }
            Action::Fork { parent, child, order } => self.fork(parent, child, &order),
            Action::Execute { .. } | Action::Terminate(_) => unreachable!("no release here has jobs"),
            Action::Order(id, order) => self.obey(id, &order),
            Action::Kill(_) if self.habits.unkillable => {}
            Action::Kill(id) if self.processes.get(&id).is_some_and(|process| process.known) => {
                self.plan(id, 20, Step::Exit(Exit::Signal(libc::SIGKILL)));
            }
            Action::Kill(id) => {
                self.processes.remove(&id);
                self.tell(Event::Gone(id, Exit::Unknown("never heard from".into())));
            }
            Action::Enlist { worker, pool, model } => {
                let Some(process) = self.processes.get_mut(&worker) else { return };
                process.inbox = Inbox::new(model.capacity);
                self.dispatcher.add(worker, pool, model);
                self.set_open(worker, true);
            }
            Action::Open(worker) => self.set_open(worker, true),
            Action::Close(worker) => self.set_open(worker, false),
            Action::WarmUp { pool, worker, .. } => self.submit_warm_up(pool, worker),
            Action::Cut(worker) => self.cut(worker),
            Action::Configure { pool, release } => self.dispatcher.set_rules(pool, release.rules(pool)),
            Action::RejectQueued => self.dispatcher.reject_queued(),
            Action::Survey { number, children, .. } => {
                let sample = |&Measured { child: id, .. }: &Measured| {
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
                    room: self.habits.room,
                    activities: self.dispatcher.activities(self.now),
                    ..Survey::default()
                };
                self.plan(MONITOR, 20, Step::Tell(Event::Surveyed(survey)));
            }
            Action::Inspect(id, depth) => self.inspect(id, depth),
            Action::Look { worker, number, .. } => {
                let (holdings, activity) =
                    (self.holdings(worker), self.dispatcher.activity(worker, self.now));
                self.plan(MONITOR, 5, Step::Tell(Event::Looked { worker, number, holdings, activity }));
            }
            Action::Assign(id, duty) => self.dispatcher.assign(id, duty),
            Action::CleanUp(leftovers) => {
                self.cleaned.extend(leftovers.into_iter().map(|(leftover, _)| leftover));
                self.plan(MONITOR, 20, Step::Tell(Event::CleanedUp));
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
