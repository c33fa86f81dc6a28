//! Decides which worker runs each request and when it has taken too long. Does no I/O.
//!
//! A request waits in its pool's [`queue`] until [`admission`] lets its class go. It then goes to the open
//! worker with the fewest requests running; among equals, to the one used last, whose caches are hot.
//! While all are busy and requests are very short, a few are sent ahead, and recalled if they would wait.
//!
//! A request leaves a worker in one of two ways. Either it is recalled, which proves that the worker
//! never read it, and queues again; or it ends there. So none runs twice.

mod actions;
mod admission;
mod collect;
mod cpus;
mod duty;
mod flood;
mod handout;
mod job;
mod lag;
mod overload;
mod pinning;
mod pool;
mod queue;
mod rules;
mod specialists;
mod turns;
mod usage;
mod worker;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use actions::{Action, Load, Notice, Rejection, RequestId};
pub use duty::{Duty, Lane, Takes};
pub use job::{Flow, Progress};
pub use rules::Rules;
pub use usage::{Cost, Usage};
pub use worker::{Activity, Collects, Model};

use crate::child_id::ChildId;
use crate::routes::{HEAVY_REQUEST, Route};
use job::{Arrival, Stage};
use pool::Pool;
use worker::Worker;

/// How often deadlines are looked at while there are any.
const TICK: Duration = Duration::from_millis(25);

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
}

impl Dispatcher {
    pub fn new(rules: Vec<Rules>, cpus: usize, now: Instant) -> Self {
        Self {
            pools: rules.into_iter().map(|rules| Pool::new(rules, cpus)).collect(),
            cpus,
            workers: FxHashMap::default(),
            actions: VecDeque::new(),
            has_deadlines: false,
            last_tick: now,
            uses: 0,
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn set_rules(&mut self, pool: usize, rules: Rules) {
        self.pools[pool].set_rules(rules);
    }

    pub fn route(&self, path: &[u8]) -> usize {
        Rules::pool_of(path, self.pools.iter().map(|pool| &pool.rules))
    }

    pub fn submit(&mut self, pool: usize, request: RequestId, route: &Route, lane: Lane, now: Instant) {
        let pool = &mut self.pools[pool];
        let arrival = pool.arrival(request, route, lane, now);
        pool.submit(arrival);
    }

    /// A request that no client has sent, for the pool's canary alone. It has one at a time.
    pub fn submit_warm_up(&mut self, pool: usize, request: RequestId, route: &Route, now: Instant) {
        let pool = &mut self.pools[pool];
        let arrival = pool.arrival(request, route, Lane { warm_up: true, ..Lane::default() }, now);
        self.actions.extend(pool.specialists.offer_warm_up(arrival).map(unserved));
    }

    /// The client has gone. `worker` is where the request was last sent, unless it was recalled.
    pub fn abandon(&mut self, pool: usize, worker: Option<ChildId>, request: RequestId, now: Instant) {
        if let Some(worker) = worker {
            self.progress(worker, request, Progress::Abandoned, now);
        } else if let pool = &mut self.pools[pool]
            && pool.queue.abandon(request, pool.rules.schedules, now)
        {
            self.actions.push_back(Action::Reject(request, Rejection::ClientGone));
        }
    }

    pub fn reject_queued(&mut self) {
        for pool in &mut self.pools {
            let queued = std::iter::from_fn(|| pool.queue.pop_surplus());
            self.actions.extend(queued.map(|request| Action::Reject(request, Rejection::ShuttingDown)));
        }
    }

    /// Adds a worker, closed.
    pub fn add(&mut self, id: ChildId, pool: usize, model: Model) {
        self.workers.insert(id, Worker::new(pool, model));
    }

    pub fn open(&mut self, id: ChildId) {
        self.uses += 1;
        let uses = self.uses;
        self.change(id, |worker, _, _| worker.open(uses));
    }

    pub fn assign(&mut self, id: ChildId, duty: Duty) {
        self.change(id, |worker, pool, actions| {
            worker.duty = duty;
            pool.paused.take_if(|paused| *paused == id);
            if duty.paused {
                pool.paused = Some(id);
            }
            worker.is_pinned |= duty.pinned;
            actions.extend(pool.specialists.assign(id, duty.takes).map(unserved));
        });
    }

    pub fn glanced(&mut self, id: ChildId) {
        self.change(id, |worker, _, _| worker.unseen = false);
    }

    /// Sends the worker nothing more.
    pub fn close(&mut self, id: ChildId) {
        self.change(id, |worker, pool, actions| {
            pool.paused.take_if(|paused| *paused == id);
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
        self.actions.extend(self.pools[worker.pool].specialists.assign(id, Takes::All).map(unserved));
        self.pools[worker.pool].awake -= usize::from(worker.is_awake());
        for job in worker.jobs.iter().chain(worker.detached.values()) {
            self.actions.push_back(Action::Reject(job.arrival.request, Rejection::WorkerDied));
        }
    }

    pub fn recalled(&mut self, id: ChildId, requests: &[RequestId], now: Instant) {
        self.change(id, |worker, pool, actions| {
            for &request in requests {
                let Some(job) = worker.take(request, &pool.rules, now) else { continue };
                if job.stage == Stage::TimedOut {
                    actions.retain(|action| *action != Action::TimedOut { worker: id, request });
                    actions.extend(worker.give_up(now).then_some(Action::Hung(id)));
                }
                if job.arrival.lane.warm_up {
                    actions.push_back(unserved(job.arrival));
                } else if job.is_wanted() {
                    pool.requeue(job.arrival);
                } else {
                    actions.push_back(Action::Reject(request, Rejection::ClientGone));
                }
            }
            worker.slow = !worker.jobs.is_empty();
        });
    }

    pub fn progress(&mut self, id: ChildId, request: RequestId, progress: Progress, now: Instant) {
        self.change(id, |worker, pool, _| {
            worker.progress(request, progress, &pool.rules, now);
        });
    }

    pub fn tunnel_closed(&mut self, id: ChildId) {
        self.change(id, |worker, _, _| worker.tunnels = worker.tunnels.saturating_sub(1));
    }

    /// The worker is through with the request.
    pub fn done(&mut self, id: ChildId, request: RequestId, cost: Cost, now: Instant) {
        self.free(id, request, cost, false, now);
    }

    /// The request's stream stays open, and takes none of its worker's room. [`Self::done`] follows at its end.
    pub fn detach(&mut self, id: ChildId, request: RequestId, cost: Cost, now: Instant) {
        self.free(id, request, cost, true, now);
    }

    fn free(&mut self, id: ChildId, request: RequestId, cost: Cost, stays_open: bool, now: Instant) {
        self.uses += 1;
        let uses = self.uses;
        self.change(id, |worker, pool, actions| {
            let Some(mut job) = worker.take(request, &pool.rules, now) else {
                worker.detached.remove(&request).inspect(|job| job.ended(now));
                return;
            };
            worker.last_used = uses;
            worker.slow = false;
            worker.heard(now);
            if !job.arrival.lane.warm_up {
                pool.learn(&job, cost, now);
            }
            if worker.runs_many() {
                let lag = job.lag(cost, now);
                pool.lag.record(lag, now);
                // An interpreter runs one request at a time, so one that computes holds its neighbours up.
                let loss = lag.max(cost.cpu);
                if job.arrival.lane.kept && !job.alone && loss >= HEAVY_REQUEST {
                    pool.specialists.crowded(loss, now);
                }
            }
            if stays_open {
                job.opened_stream();
                worker.detached.insert(request, job);
            } else {
                job.ended(now);
            }
            worker.warmed_by(cost);
            worker.unseen = worker.duty.watched;
            actions.extend(worker.unseen.then_some(Action::Glance(id)));
            worker.garbage.accrue(cost);
            let is_due = worker.may_collect() && pool.wants_collection(&worker.garbage);
            let is_rush = is_due && pool.is_in_rush(now);
            if is_due && !(is_rush && worker.garbage.put_off()) {
                let trim = worker.garbage.begin(!is_rush, now);
                pool.last_collection = Some(now);
                actions.push_back(Action::Collect { worker: id, trim });
            }
        });
    }

    pub fn has_grown(&mut self, id: ChildId) {
        self.change(id, |worker, _, _| worker.garbage.probe());
    }

    pub fn collected(&mut self, id: ChildId, cpu: Option<Duration>, now: Instant) {
        self.change(id, |worker, _, _| worker.garbage.end(cpu, now));
    }

    pub fn pong(&mut self, id: ChildId, now: Instant) {
        self.change(id, |worker, _, _| worker.heard(now));
    }

    /// Hands out queued requests and enforces deadlines. Call it after each batch of events, and
    /// again after answering an action.
    pub fn advance(&mut self, now: Instant) {
        if self.next_tick().is_some_and(|tick| now >= tick) {
            self.tick(now);
        }
        for pool in 0..self.pools.len() {
            self.hand_out(pool, now);
        }
    }

    fn give(&mut self, id: ChildId, arrival: Arrival, now: Instant) {
        self.has_deadlines = true;
        self.change(id, |worker, pool, actions| {
            let waited = now.saturating_duration_since(arrival.arrived);
            let limit = pool.rules.request_timeout;
            actions.push_back(Action::Send { worker: id, request: arrival.request, waited, limit });
            worker.give(arrival, &pool.rules, now);
        });
    }

    /// When `advance` next has work, if no event comes.
    pub fn deadline(&self) -> Option<Instant> {
        self.pools.iter().filter_map(|pool| pool.look_again).chain(self.next_tick()).min()
    }

    fn next_tick(&self) -> Option<Instant> {
        if self.pools.iter().any(Pool::has_sent_ahead) {
            return Some(self.last_tick + worker::AHEAD_PATIENCE);
        }
        let waiting = self.has_deadlines || self.pools.iter().any(|pool| !pool.queue.is_empty());
        waiting.then(|| self.last_tick + TICK)
    }

    /// How many requests wait for a worker, and since when the oldest has.
    pub fn queue(&self, pool: usize) -> (usize, Option<Instant>) {
        let queue = &self.pools[pool].queue;
        (queue.len(), queue.oldest())
    }

    /// The requests of slow routes that wait so that others find a worker.
    pub fn held_back(&self, pool: usize) -> impl Iterator<Item = RequestId> {
        self.pools[pool].held_back()
    }

    pub fn is_overloaded(&self, pool: usize, now: Instant) -> bool {
        self.pools[pool].queue.patience(now).is_some()
    }

    pub fn is_open(&self, id: ChildId) -> bool {
        self.workers.get(&id).is_some_and(|worker| worker.open)
    }

    pub fn is_idle(&self, id: ChildId) -> bool {
        self.workers.get(&id).is_none_or(|worker| worker.jobs.is_empty() && worker.detached.is_empty())
    }

    pub fn is_detached(&self, id: ChildId, request: RequestId) -> bool {
        self.workers.get(&id).is_some_and(|worker| worker.detached.contains_key(&request))
    }

    /// Whether the worker stays if this request, which has timed out, ends soon. If not, [`Action::Stuck`] follows.
    pub fn may_give_way(&self, id: ChildId, request: RequestId) -> bool {
        let mut jobs = self.workers.get(&id).into_iter().flat_map(|worker| &worker.jobs);
        jobs.any(|job| job.arrival.request == request && job.may_give_way_until.is_some())
    }

    pub fn is_in_burst(&self) -> bool {
        let heavy = self.pools.iter().filter(|pool| pool.usage.is_heavy());
        cpus::is_burst(heavy.map(|pool| pool.awake).sum(), self.cpus)
    }

    pub fn activities(&self, now: Instant) -> Vec<(ChildId, Activity)> {
        self.workers.iter().map(|(&id, worker)| (id, worker.activity(now))).collect()
    }

    pub fn usage(&self, pool: usize) -> &Usage {
        &self.pools[pool].usage
    }

    /// The requests that a worker has started, and when.
    pub fn running(&self, id: ChildId) -> impl Iterator<Item = (RequestId, Instant)> {
        let jobs = self.workers.get(&id).into_iter().flat_map(|worker| &worker.jobs);
        jobs.filter_map(|job| Some((job.arrival.request, job.started?)))
    }

    pub fn activity(&self, id: ChildId, now: Instant) -> Option<Activity> {
        self.workers.get(&id).map(|worker| worker.activity(now))
    }

    fn tick(&mut self, now: Instant) {
        self.last_tick = now;
        for pool in &mut self.pools {
            while let Some(request) = pool.queue.pop_expired(now) {
                self.actions.push_back(Action::Reject(request, Rejection::QueueTooOld));
            }
        }
        let watched: Vec<_> =
            self.workers.iter().filter(|(_, worker)| worker.has_deadlines()).map(|(&id, _)| id).collect();
        self.has_deadlines = !watched.is_empty();
        for id in watched {
            self.change(id, |worker, pool, actions| {
                worker.watch(id, &pool.rules, now, actions);
                for job in &mut worker.jobs {
                    if job.overruns(now) {
                        pool.overran(&job.arrival.route, now);
                    }
                }
            });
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

/// Ends a warm-up request whose worker will not run it.
fn unserved(arrival: Arrival) -> Action {
    Action::Reject(arrival.request, Rejection::WorkerDied)
}

#[cfg(test)]
mod tests;
