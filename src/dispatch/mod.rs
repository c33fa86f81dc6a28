//! Decides which worker runs each request and when it has taken too long. Does no I/O.
//!
//! A request waits in its pool's queue, oldest first, and goes to the open worker with the fewest
//! requests running; among equals, to the one used last, whose caches are hot. While all are busy
//! and requests are very short, a few are sent ahead, and recalled if they would wait.
//!
//! A request leaves a worker in one of two ways. Either it is recalled, which proves that the worker
//! never read it, and queues again; or it ends there. So none runs twice.

mod collect;
mod cpus;
mod duty;
mod job;
mod pool;
mod usage;
mod warm_up;
mod worker;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use duty::{Duty, Lane, Takes};
pub use job::{Flow, Progress};
pub use pool::Rules;
pub use usage::{Cost, Usage};
pub use worker::{Activity, Load, Model};

use crate::child_id::ChildId;
use duty::Round;
use job::{Arrival, Stage};
use pool::Pool;
use warm_up::Advice;
use worker::Worker;

pub type RequestId = u32;

/// How often deadlines are looked at while there are any.
const TICK: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    Send {
        worker: ChildId,
        request: RequestId,
        waited: Duration,
        limit: Option<Duration>,
    },
    /// Take back what the worker has not read, and answer at once with [`Dispatcher::recalled`].
    Recall(ChildId),
    /// The request is over without an answer from a worker.
    Reject(RequestId, Rejection),
    TimedOut {
        worker: ChildId,
        request: RequestId,
    },
    /// The worker has been unresponsive outside any request for as long as a request may take.
    Hung(ChildId),
    /// Find out whether the app takes every CPU, and answer at once with [`Dispatcher::sensed`].
    Sense {
        pool: usize,
        cpus: usize,
    },
    /// Look at what a watched worker holds, and answer with [`Dispatcher::glanced`].
    Glance(ChildId),
    Collect(ChildId),
    Ping(ChildId),
    /// A fiber worker's event loop does not answer.
    Blocked(ChildId),
    /// What a closed worker still holds: on closing, and at each change.
    Load(ChildId, Load),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rejection {
    QueueFull,
    QueueTooOld,
    ClientGone,
    WorkerDied,
    ShuttingDown,
}

pub struct Dispatcher {
    pools: Vec<Pool>,
    /// Those that the cgroup allows.
    cpus: usize,
    workers: FxHashMap<ChildId, Worker>,
    actions: VecDeque<Action>,
    /// Requests that workers hold, and workers that owe an answer to an order.
    has_deadlines: bool,
    last_tick: Instant,
    uses: u64,
    random: fastrand::Rng,
}

impl Dispatcher {
    pub fn new(rules: Vec<Rules>, cpus: usize, seed: u64, now: Instant) -> Self {
        Self {
            pools: rules.into_iter().map(|rules| Pool::new(rules, cpus)).collect(),
            cpus,
            workers: FxHashMap::default(),
            actions: VecDeque::new(),
            has_deadlines: false,
            last_tick: now,
            uses: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn set_rules(&mut self, pool: usize, rules: Rules) {
        self.pools[pool].rules = rules;
    }

    /// While set, this worker gets a random half of the requests that others could also take.
    pub fn set_baseline(&mut self, pool: usize, baseline: Option<ChildId>) {
        self.pools[pool].baseline = baseline;
    }

    /// The pool with the longest prefix that ends at a segment of `path`, or else the main one.
    pub fn route(&self, path: &[u8]) -> usize {
        let matches =
            self.pools.iter().enumerate().filter_map(|(index, pool)| Some((pool.rules.claim(path)?, index)));
        matches.max().map_or(0, |(_, index)| index)
    }

    pub fn submit(&mut self, pool: usize, request: RequestId, lane: Lane, now: Instant) {
        self.pools[pool].queue.push_back(Arrival { request, arrived: now, lane });
    }

    /// The client has gone. `worker` is where the request was last sent, unless it was recalled.
    pub fn abandon(&mut self, pool: usize, worker: Option<ChildId>, request: RequestId, now: Instant) {
        if let Some(worker) = worker {
            self.progress(worker, request, Progress::Abandoned, now);
        } else if let Some(at) = self.pools[pool].queue.iter().position(|arrival| arrival.request == request)
        {
            self.pools[pool].queue.remove(at);
            self.actions.push_back(Action::Reject(request, Rejection::ClientGone));
        }
    }

    pub fn reject_queued(&mut self) {
        let queued = self.pools.iter_mut().flat_map(|pool| pool.queue.drain(..));
        self.actions.extend(queued.map(|arrival| Action::Reject(arrival.request, Rejection::ShuttingDown)));
    }

    /// Adds a worker, closed.
    pub fn add(&mut self, id: ChildId, pool: usize, model: Model) {
        self.workers.insert(id, Worker::new(pool, model));
        if model.cold && !model.event_loop {
            self.pools[pool].warm_up.begin();
        }
    }

    pub fn open(&mut self, id: ChildId) {
        self.uses += 1;
        let uses = self.uses;
        self.change(id, |worker, _, _| worker.open(uses));
    }

    pub fn assign(&mut self, id: ChildId, duty: Duty) {
        self.change(id, |worker, pool, _| {
            worker.duty = duty;
            pool.specialists.assign(id, duty.takes);
        });
    }

    pub fn glanced(&mut self, id: ChildId) {
        self.change(id, |worker, _, _| worker.unseen = false);
    }

    /// Sends the worker nothing more.
    pub fn close(&mut self, id: ChildId) {
        self.change(id, |worker, _, actions| {
            worker.open = false;
            worker.reported = None;
            if !worker.jobs.is_empty() {
                actions.push_back(Action::Recall(id));
            }
        });
    }

    /// The worker has died, and its unread requests have been recalled. The rest are lost.
    pub fn remove(&mut self, id: ChildId) {
        let Some(worker) = self.workers.remove(&id) else { return };
        self.pools[worker.pool].relist(id, worker.listing(), None);
        self.pools[worker.pool].specialists.assign(id, Takes::All);
        self.pools[worker.pool].awake -= usize::from(worker.is_awake());
        self.actions
            .extend(worker.jobs.iter().map(|job| Action::Reject(job.arrival.request, Rejection::WorkerDied)));
    }

    pub fn recalled(&mut self, id: ChildId, requests: &[RequestId], now: Instant) {
        self.change(id, |worker, pool, actions| {
            for &request in requests {
                let Some(job) = worker.take(request, &pool.rules, now) else { continue };
                if job.stage == Stage::TimedOut {
                    actions.retain(|action| *action != Action::TimedOut { worker: id, request });
                    actions.extend(worker.give_up(now).then_some(Action::Hung(id)));
                }
                if job.is_wanted() {
                    pool.requeue(job.arrival);
                } else {
                    actions.push_back(Action::Reject(request, Rejection::ClientGone));
                }
            }
            worker.slow = !worker.jobs.is_empty();
        });
    }

    pub fn progress(&mut self, id: ChildId, request: RequestId, progress: Progress, now: Instant) {
        self.change(id, |worker, pool, _| worker.progress(request, progress, &pool.rules, now));
    }

    pub fn tunnel_closed(&mut self, id: ChildId) {
        self.change(id, |worker, _, _| worker.tunnels = worker.tunnels.saturating_sub(1));
    }

    /// The worker is through with the request.
    pub fn done(&mut self, id: ChildId, request: RequestId, cost: Cost, now: Instant) {
        self.uses += 1;
        let uses = self.uses;
        self.change(id, |worker, pool, actions| {
            let Some(job) = worker.take(request, &pool.rules, now) else { return };
            worker.last_used = uses;
            worker.slow = false;
            worker.heard(now);
            pool.usage.record(cost, job.alone, job.held_open);
            pool.warm_up.count_request(pool.usage.is_heavy(), now);
            worker.unseen = worker.duty.watched;
            actions.extend(worker.unseen.then_some(Action::Glance(id)));
            worker.garbage.accrue(cost);
            if worker.may_collect() && pool.may_collect() && worker.garbage.is_due(pool.usage.typical_cpu()) {
                worker.garbage.begin(now);
                pool.last_collection = Some(now);
                actions.push_back(Action::Collect(id));
            }
        });
    }

    pub fn collected(&mut self, id: ChildId, cpu: Option<Duration>, now: Instant) {
        self.change(id, |worker, _, _| worker.garbage.end(cpu, now));
    }

    pub fn sensed(&mut self, pool: usize, is_saturated: bool, now: Instant) {
        self.pools[pool].warm_up.sensed(is_saturated, now);
    }

    pub fn pong(&mut self, id: ChildId, now: Instant) {
        self.change(id, |worker, _, _| worker.heard(now));
    }

    /// Hands out queued requests and enforces deadlines. Call it after each batch of events, and
    /// again after answering an action.
    pub fn advance(&mut self, now: Instant) {
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.tick(now);
        }
        for pool in 0..self.pools.len() {
            // In a comparison the heir must not take the baseline's half.
            if self.pools[pool].baseline.is_none() {
                self.serve_specialists(pool, Round::BeforeOthers, now);
            }
            while let Some(&arrival) = self.pools[pool].queue.front() {
                let advice = self.pools[pool].advise(arrival, now);
                self.actions
                    .extend((advice == Advice::Sense).then_some(Action::Sense { pool, cpus: self.cpus }));
                if advice != Advice::Wake {
                    break;
                }
                let Some(id) = self.pools[pool].choose(arrival, now, &mut self.random) else { break };
                self.pools[pool].queue.pop_front();
                self.give(id, arrival, now);
            }
            self.serve_specialists(pool, Round::AfterOthers, now);
            let pool = &mut self.pools[pool];
            while pool.queue.len() > pool.rules.queue_length {
                let newest = pool.queue.pop_back().map(|arrival| arrival.request);
                self.actions.extend(newest.map(|request| Action::Reject(request, Rejection::QueueFull)));
            }
            self.actions.extend(pool.worth_recalling().map(Action::Recall));
        }
    }

    fn serve_specialists(&mut self, pool: usize, round: Round, now: Instant) {
        while let Some(&oldest) = self.pools[pool].queue.front() {
            let can_wait = self.pools[pool].can_hold(oldest, now);
            let Pool { specialists, queue, .. } = &mut self.pools[pool];
            let running = |id| self.workers.get(&id)?.running_with_room();
            let picked = specialists.pick(queue, round, can_wait, running, now);
            let Some((arrival, id)) = picked.and_then(|(at, id)| Some((queue.remove(at)?, id))) else {
                return;
            };
            self.give(id, arrival, now);
        }
    }

    fn give(&mut self, id: ChildId, arrival: Arrival, now: Instant) {
        self.has_deadlines = true;
        self.change(id, |worker, pool, actions| {
            worker.give(arrival, &pool.rules, now);
            let waited = now.saturating_duration_since(arrival.arrived);
            let limit = pool.rules.request_timeout;
            actions.push_back(Action::Send { worker: id, request: arrival.request, waited, limit });
        });
    }

    /// When `advance` next has work, if no event comes.
    pub fn deadline(&self) -> Option<Instant> {
        if self.pools.iter().any(Pool::has_sent_ahead) {
            return Some(self.last_tick + worker::AHEAD_PATIENCE);
        }
        let waiting = self.has_deadlines || self.pools.iter().any(|pool| !pool.queue.is_empty());
        waiting.then(|| self.last_tick + TICK)
    }

    /// How many requests wait for a worker, and since when the oldest has.
    pub fn queue(&self, pool: usize) -> (usize, Option<Instant>) {
        let queue = &self.pools[pool].queue;
        (queue.len(), queue.front().map(|arrival| arrival.arrived))
    }

    pub fn is_idle(&self, id: ChildId) -> bool {
        self.workers.get(&id).is_none_or(|worker| worker.jobs.is_empty())
    }

    /// Whether it is a worker that has been given nothing to do.
    pub fn is_asleep(&self, id: ChildId) -> bool {
        self.workers.get(&id).is_some_and(|worker| !worker.is_awake())
    }

    pub fn is_in_burst(&self) -> bool {
        let heavy = self.pools.iter().filter(|pool| pool.usage.is_heavy());
        cpus::is_burst(heavy.map(|pool| pool.awake).sum(), self.cpus)
    }

    pub fn streaming(&self) -> Vec<ChildId> {
        self.workers.iter().filter(|(_, worker)| worker.load().streams > 0).map(|(&id, _)| id).collect()
    }

    pub fn usage(&self, pool: usize) -> &Usage {
        &self.pools[pool].usage
    }

    pub fn activity(&self, id: ChildId) -> Option<Activity> {
        self.workers.get(&id).map(Worker::activity)
    }

    fn tick(&mut self, now: Instant) {
        self.last_tick = now;
        for pool in &mut self.pools {
            while let Some(request) = pool.pop_expired(now) {
                self.actions.push_back(Action::Reject(request, Rejection::QueueTooOld));
            }
        }
        let watched: Vec<_> =
            self.workers.iter().filter(|(_, worker)| worker.has_deadlines()).map(|(&id, _)| id).collect();
        self.has_deadlines = !watched.is_empty();
        for id in watched {
            self.change(id, |worker, pool, actions| worker.watch(id, &pool.rules, now, actions));
        }
    }

    /// The one way to alter a worker, so that its pool's lists and its reported load stay true.
    fn change(&mut self, id: ChildId, alter: impl FnOnce(&mut Worker, &mut Pool, &mut VecDeque<Action>)) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let pool = &mut self.pools[worker.pool];
        let (before, was_awake) = (worker.listing(), worker.is_awake());
        alter(worker, pool, &mut self.actions);
        pool.relist(id, before, worker.listing());
        pool.awake = pool.awake + usize::from(worker.is_awake()) - usize::from(was_awake);
        self.has_deadlines |= worker.has_deadlines();
        if !worker.open {
            let load = worker.load();
            if worker.reported.replace(load) != Some(load) {
                self.actions.push_back(Action::Load(id, load));
            }
        }
    }
}

#[cfg(test)]
mod tests;
