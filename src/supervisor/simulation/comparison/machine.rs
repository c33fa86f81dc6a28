//! The dispatcher alone, with workers that share a few CPUs as the kernel has them do.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::workloads::{Call, Phase, Shape, Workload};
use crate::child_id::ChildId;
use crate::config::{After, Config, Scheduling};
use crate::dispatch::{Action, Collects, Cost, Dispatcher, Lane, Model, RequestId};
use crate::supervisor::Release;

pub const CPUS: usize = 2;
/// From an answer to its client's next request.
const ROUND_TRIP: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Results {
    /// Of the calls that were answered, by their labels.
    pub latencies: BTreeMap<&'static str, Vec<Duration>>,
    /// Refused, timed out or given up.
    pub lost: usize,
    /// For how long requests waited while a worker was idle.
    pub held: Duration,
    /// For how long workers computed or waited for a CPU, all together.
    pub runnable: Duration,
}

struct Request {
    call: Call,
    sent: Instant,
    /// The request that waits for this one.
    caller: Option<RequestId>,
}

struct Running {
    id: RequestId,
    started: Instant,
    cpu: Duration,
    /// The first is under way, and has this much left.
    phases: VecDeque<Phase>,
}

impl Running {
    fn computes(&self) -> bool {
        matches!(self.phases.front(), Some(Phase::Compute(_)))
    }
}

#[derive(Default)]
struct Worker {
    unread: VecDeque<RequestId>,
    running: Vec<Running>,
}

impl Worker {
    fn computing(&self) -> u32 {
        self.running.iter().filter(|it| it.computes()).count() as u32
    }
}

pub struct Machine {
    dispatcher: Dispatcher,
    capacity: usize,
    workers: Vec<Worker>,
    /// By when they are due, and a number that keeps them apart.
    calls: BTreeMap<(Instant, usize), Call>,
    planned: usize,
    requests: BTreeMap<RequestId, Request>,
    last_id: RequestId,
    now: Instant,
    /// Clients that wait for their answers come back until then.
    end: Instant,
    results: Results,
}

impl Machine {
    pub fn run(workload: Workload, scheduling: Scheduling) -> Results {
        let mut machine = Self::new(workload, scheduling);
        while !(machine.calls.is_empty() && machine.requests.is_empty()) {
            machine.pass_time();
            machine.send_calls();
            machine.give_up();
            machine.settle();
        }
        machine.results
    }

    fn new(Workload { shape, calls }: Workload, scheduling: Scheduling) -> Self {
        let Shape { workers, capacity, event_loop } = shape;
        let mut config = Config { scheduling, ..Config::default() };
        config.refork.after = After::Off;
        let now = Instant::now();
        let mut dispatcher = Dispatcher::new(vec![Release::new(0, config).rules(0)], CPUS, now);
        let model = Model {
            capacity,
            event_loop,
            has_tasks: event_loop,
            collects: Collects::Never,
            cold: false,
            spare: false,
        };
        for id in (0..workers as u32).map(ChildId) {
            dispatcher.add(id, 0, model);
            dispatcher.open(id);
        }
        let end = now + calls.iter().map(|(due, _)| *due).max().unwrap_or_default();
        Self {
            dispatcher,
            capacity,
            workers: (0..workers).map(|_| Worker::default()).collect(),
            planned: calls.len(),
            calls: calls
                .into_iter()
                .enumerate()
                .map(|(number, (due, call))| ((now + due, number), call))
                .collect(),
            requests: BTreeMap::new(),
            last_id: 0,
            now,
            end,
            results: Results::default(),
        }
    }

    /// Up to the next event. The workers that compute share the CPUs, and each one's requests share its part.
    fn pass_time(&mut self) {
        let busy = self.workers.iter().filter(|worker| worker.computing() > 0).count();
        let crowding = (busy as f64 / CPUS as f64).max(1.0);
        let next_call = self.calls.keys().next().map(|&(due, _)| due);
        let next = next_call.into_iter().chain(self.dispatcher.deadline()).min();
        let mut step = next.map_or(Duration::MAX, |next| next.saturating_duration_since(self.now));
        for worker in &self.workers {
            let slowdown = crowding * f64::from(worker.computing());
            for running in &worker.running {
                match running.phases.front() {
                    Some(Phase::Compute(left)) => step = step.min(left.mul_f64(slowdown)),
                    Some(Phase::Wait(left)) => step = step.min(*left),
                    _ => {}
                }
            }
        }
        step = step.max(Duration::from_micros(10));
        if self.dispatcher.queue(0).0 > 0 && self.workers.iter().any(|worker| worker.running.is_empty()) {
            self.results.held += step;
        }
        self.results.runnable += step * busy as u32;
        for worker in &mut self.workers {
            let share = step.div_f64(crowding * f64::from(worker.computing().max(1)));
            for running in &mut worker.running {
                match running.phases.front_mut() {
                    Some(Phase::Compute(left)) => {
                        running.cpu += share.min(*left);
                        *left = left.saturating_sub(share);
                    }
                    Some(Phase::Wait(left)) => *left = left.saturating_sub(step),
                    _ => {}
                }
            }
        }
        self.now += step;
    }

    fn send_calls(&mut self) {
        while let Some(entry) = self.calls.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let call = entry.remove();
            self.submit(call, None);
            self.settle();
        }
    }

    fn submit(&mut self, call: Call, caller: Option<RequestId>) {
        self.last_id += 1;
        self.dispatcher.submit(0, self.last_id, &call.route, Lane::default(), self.now);
        self.requests.insert(self.last_id, Request { call, sent: self.now, caller });
    }

    /// A request that has started runs on, though its answer comes too late.
    fn give_up(&mut self) {
        for (&id, request) in &self.requests {
            if request.call.patience.is_none_or(|patience| self.now < request.sent + patience) {
                break;
            }
            self.dispatcher.abandon(0, None, id, self.now);
        }
    }

    fn settle(&mut self) {
        loop {
            let mut has_moved = false;
            for worker in 0..self.workers.len() {
                has_moved |= self.work(worker);
            }
            self.dispatcher.advance(self.now);
            while let Some(action) = self.dispatcher.next_action() {
                self.follow(action);
                has_moved = true;
            }
            if !has_moved {
                return;
            }
        }
    }

    /// Returns whether a request has begun or has moved on.
    fn work(&mut self, index: usize) -> bool {
        let worker = &mut self.workers[index];
        if worker.running.len() < self.capacity
            && let Some(id) = worker.unread.pop_front()
        {
            let phases = self.requests[&id].call.phases.iter().cloned().collect();
            worker.running.push(Running { id, started: self.now, cpu: Duration::ZERO, phases });
            return true;
        }
        for at in 0..worker.running.len() {
            let running = &mut worker.running[at];
            match running.phases.front_mut() {
                Some(Phase::Compute(left) | Phase::Wait(left)) if left.is_zero() => {
                    running.phases.pop_front();
                }
                Some(Phase::Call(call)) if call.is_some() => {
                    let (call, caller) = (call.take().expect("a call"), running.id);
                    self.submit(*call, Some(caller));
                }
                Some(_) => continue,
                None => {
                    let Running { id, started, cpu, .. } = worker.running.remove(at);
                    let cost = Cost { cpu, wall: self.now - started };
                    self.dispatcher.done(ChildId(index as u32), id, cost, self.now);
                    self.finish(id, true);
                }
            }
            return true;
        }
        false
    }

    fn follow(&mut self, action: Action) {
        match action {
            Action::Send { worker, request, .. } => self.workers[worker.0 as usize].unread.push_back(request),
            Action::Recall(worker) => {
                let unread = Vec::from(std::mem::take(&mut self.workers[worker.0 as usize].unread));
                self.dispatcher.recalled(worker, &unread, self.now);
            }
            Action::Reject(request, _) => self.finish(request, false),
            Action::Sense(pool) => {
                let is_running = |id: ChildId, _| self.workers[id.0 as usize].computing() > 0;
                self.dispatcher.sense(pool, is_running, self.now);
            }
            Action::Ping(worker) => self.dispatcher.pong(worker, self.now),
            // As if the worker were replaced at once.
            Action::TimedOut { worker, request } => {
                self.workers[worker.0 as usize].running.retain(|running| running.id != request);
                self.dispatcher.done(worker, request, Cost::default(), self.now);
                self.dispatcher.open(worker);
                self.finish(request, false);
            }
            _ => {}
        }
    }

    fn finish(&mut self, id: RequestId, is_answered: bool) {
        let Request { call, sent, caller } = self.requests.remove(&id).expect("a request ends once");
        let latency = self.now - sent;
        if is_answered && call.patience.is_none_or(|patience| latency < patience) {
            self.results.latencies.entry(call.label).or_default().push(latency);
        } else {
            self.results.lost += 1;
        }
        let mut running = self.workers.iter_mut().flat_map(|worker| &mut worker.running);
        if let Some(caller) = caller.and_then(|caller| running.find(|it| it.id == caller)) {
            caller.phases.pop_front();
        }
        if call.comes_back && self.now < self.end {
            self.planned += 1;
            self.calls.insert((self.now + ROUND_TRIP, self.planned), call);
        }
    }
}
