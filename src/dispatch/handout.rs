//! Hands a pool's queued requests to its workers, and says what it holds back and what it lacks.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Dispatcher;
use super::actions::{Action, Notice, Rejection};
use super::admission::{self, Census, Facts, Verdict};
use super::cpus::Computing;
use super::duty::Takes;
use super::pinning;
use super::pool::Pool;
use super::queue::Place;
use super::specialists::Round;
use super::worker::Worker;
use crate::child_id::ChildId;
use crate::routes::Class;

/// A request that has waited this long for a worker asks for more of them, and does so again as often.
const SHORTAGE: Duration = Duration::from_millis(10);
/// Between two notices that a pool holds a route back.
const NOTICES: Duration = Duration::from_secs(10);

impl Dispatcher {
    pub(super) fn hand_out(&mut self, pool: usize, now: Instant) {
        self.serve_warm_up(pool, now);
        self.pools[pool].verdict = Verdict::OPEN;
        self.pools[pool].look_again = None;
        if !self.pools[pool].queue.is_empty() {
            self.judge(pool, now);
            self.serve_specialists(pool, Round::BeforeOthers, now);
            self.serve_others(pool, now);
            self.serve_specialists(pool, Round::AfterOthers, now);
            self.follow_verdict(pool, now);
        } else if self.pools[pool].lag.is_at_least(SHORTAGE, now) {
            self.follow_verdict(pool, now);
        }
        let (index, pool) = (pool, &mut self.pools[pool]);
        if pool.queue.is_empty() {
            pool.specialists.nobody_waits();
            pool.crowded_since = None;
        } else {
            pool.crowded_since.get_or_insert(now);
        }
        while pool.queue.len() > pool.rules.queue_length {
            self.actions.extend(pool.queue.pop_surplus().map(|it| Action::Reject(it, Rejection::QueueFull)));
        }
        self.actions.extend(pool.worth_recalling().map(Action::Recall));
        if pool.told.overload || !pool.queue.is_empty() {
            let patience = pool.queue.patience(now);
            if std::mem::replace(&mut pool.told.overload, patience.is_some()) != patience.is_some() {
                self.actions.push_back(Action::Notice(index, Notice::Overload { patience }));
            }
        }
    }

    fn judge(&mut self, index: usize, now: Instant) {
        let pool = &self.pools[index];
        let may_hold =
            |class: Class| (class.computes() || class.is_slow()) && !pool.queue.line(class).is_empty();
        if !(pool.may_hold_for_cpus() && Class::ALL.into_iter().any(may_hold)) {
            return self.pools[index].set_verdict(Verdict::OPEN);
        }
        let census = self.census(index, now);
        let (pool, cpus) = (&mut self.pools[index], self.cpus);
        let is_flooded = pool.is_flooded(&census, now);
        let decide = |pool: &Pool| {
            let oldest = [Class::Computing, Class::SlowComputing].map(|it| pool.queue.line(it).front());
            let facts = Facts {
                queue: &pool.queue,
                census,
                demand: &pool.demand,
                cpus,
                is_fresh: pool.reading.is_fresh(now),
                can_wait: oldest.into_iter().flatten().all(|oldest| pool.can_hold(oldest.arrived, now)),
                is_flooded,
            };
            admission::decide(&facts, now)
        };
        let mut verdict = decide(pool);
        if verdict.holds_computing && !verdict.must_sense && pool.end_holds(&census, now) {
            verdict = decide(pool);
        }
        pool.set_verdict(verdict);
    }

    fn census(&self, pool: usize, now: Instant) -> Census {
        let (mut census, strict) = (Census::default(), self.pools[pool].awaits_first_refork());
        for worker in self.workers.values().filter(|it| it.pool == pool) {
            worker.count_in(&mut census, strict, now);
        }
        census
    }

    fn serve_others(&mut self, index: usize, now: Instant) {
        loop {
            let pool = &mut self.pools[index];
            let Some(place) = pool.queue.next(pool.verdict.admitted, now) else { return };
            let own = || self.workers.values().filter(|it| it.pool == index);
            let is_promoting = || own().any(|it| !it.open && !it.is_awake());
            let finishing_since = || own().filter_map(Worker::finishing_since).max();
            let is_down_to_last = pool.paused.is_some() && has_only_untouched_worker(index, &self.workers);
            let spares_last = pool.spares_last_worker(place, now).filter(|_| is_down_to_last);
            if let Some(until) =
                spares_last.or_else(|| pool.spares_cold_worker(place, is_promoting, finishing_since, now))
            {
                pool.look_again = Some(until);
                return;
            }
            let pinned = pinning::pick(pool, &self.workers, place, now);
            let any = || Some((place, pool.choose(pool.queue.get(place).arrived, now)?));
            let paused = || Some((place, paused_worker_for(pool, &self.workers, place, now)?));
            let Some((place, id)) = pinned.or_else(paused).or_else(any) else { return };
            let arrival = pool.queue.remove(place);
            self.give(id, arrival, now);
            self.judge(index, now);
        }
    }

    fn serve_specialists(&mut self, index: usize, round: Round, now: Instant) {
        while self.pools[index].specialists.any() && !self.pools[index].queue.is_empty() {
            let pool = &self.pools[index];
            let next = pool.queue.next(pool.verdict.admitted, now);
            let can_wait = next.is_none_or(|place| pool.can_hold(pool.queue.get(place).arrived, now));
            let Pool { specialists, queue, verdict, .. } = &mut self.pools[index];
            let running = |id| self.workers.get(&id)?.running_with_room();
            let Some((place, id)) = specialists.pick(queue, verdict.admitted, round, can_wait, running, now)
            else {
                return;
            };
            let arrival = queue.remove(place);
            self.give(id, arrival, now);
            self.judge(index, now);
        }
    }

    fn serve_warm_up(&mut self, index: usize, now: Instant) {
        let Pool { specialists, queue, .. } = &mut self.pools[index];
        let is_idle = |id| self.workers.get(&id).is_some_and(|it| it.running_with_room() == Some(0));
        // At a start no worker serves the queue yet, so giving way would only keep its clients waiting.
        let serves = |it: &Worker| it.pool == index && it.open && it.duty.takes != Takes::Trickle;
        let others_wait = || !queue.is_empty() && self.workers.values().any(serves);
        if let Some((id, arrival)) = specialists.take_warm_up(others_wait, is_idle, now) {
            self.give(id, arrival, now);
        }
    }

    fn follow_verdict(&mut self, index: usize, now: Instant) {
        let (is_short, verdict) = (self.is_short(index, now), self.pools[index].verdict);
        let pool = &mut self.pools[index];
        if verdict.must_sense || is_short.is_none() {
            self.actions.push_back(Action::Sense(index));
        } else if is_short == Some(true) {
            self.actions.push_back(Action::Short { pool: index, requests: pool.queue.len().max(1) });
        }
        if is_short == Some(true) && !verdict.must_sense {
            pool.told.shortage = Some(now);
        }
        let next_shortage = (pool.rules.is_elastic && !pool.queue.is_empty()).then(|| now + SHORTAGE);
        let next_look = pool.reading.end().filter(|_| verdict.holds_computing).or(next_shortage);
        pool.look_again = next_look.into_iter().chain(pool.look_again).min();
        let held_back = pool.held_back().next();
        if let Some(request) =
            held_back.filter(|_| pool.told.held_back.is_none_or(|told| now >= told + NOTICES))
        {
            self.actions.push_back(Action::Notice(index, Notice::HeldBack(request)));
            pool.told.held_back = Some(now);
        }
    }

    /// Whether more workers would get requests answered sooner. `None` if only the kernel can tell.
    fn is_short(&self, index: usize, now: Instant) -> Option<bool> {
        let pool = &self.pools[index];
        let has_waited = |since: Instant| now >= since + SHORTAGE;
        let lags = pool.lag.is_at_least(SHORTAGE, now);
        if !pool.rules.is_elastic
            || pool.verdict.holds_computing
            || !(lags || pool.queue.oldest().is_some_and(has_waited))
            || !pool.told.shortage.is_none_or(has_waited)
        {
            return Some(false);
        }
        let census = self.census(index, now);
        if census.room > 0 && !pool.verdict.holds_slow && !lags {
            return Some(false);
        }
        // Between two very short requests a worker sleeps, though it waits for nothing.
        let is_short_of_cpus = if pool.has_very_short_requests() && pool.has_brisk_worker() {
            Computing::exactly(census.awake.at_most).is_short_of(self.cpus, true)
        } else {
            census.awake.is_short_of(self.cpus, pool.reading.is_fresh(now))
        };
        is_short_of_cpus.map(|is_short| !is_short)
    }

    /// The answer to [`Action::Sense`]. `is_running` is told whether the worker runs requests on threads.
    pub fn sense(&mut self, pool: usize, is_running: impl Fn(ChildId, bool) -> bool, now: Instant) {
        let mut workers = Computing::default();
        for (&id, worker) in self.workers.iter_mut().filter(|(_, it)| it.pool == pool && it.is_awake()) {
            worker.is_running = is_running(id, worker.may_have_threads());
            workers.count(worker.is_running);
        }
        self.pools[pool].reading.taken(workers, now);
    }
}

fn has_only_untouched_worker(pool: usize, workers: &FxHashMap<ChildId, Worker>) -> bool {
    let mut open = workers.values().filter(|worker| worker.pool == pool && worker.open);
    open.next().is_some_and(Worker::is_untouched) && open.next().is_none()
}

/// A paused worker cannot fork before its longest request has ended. Until then it takes shorter ones, which would
/// otherwise wait or crowd another worker.
fn paused_worker_for(
    pool: &Pool,
    workers: &FxHashMap<ChildId, Worker>,
    next: Place,
    now: Instant,
) -> Option<ChildId> {
    let paused = pool.paused?;
    let jobs = workers.get(&paused)?.running_beside_longer(pool.queue.get(next), now)?;
    pool.free_workers().next().is_none_or(|(_, fewest)| jobs < fewest).then_some(paused)
}
