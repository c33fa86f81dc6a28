//! One pool's queue, and its workers in the order in which they get requests.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::actions::RequestId;
use super::admission::{Demand, Verdict};
use super::collect::Garbage;
use super::cpus::Reading;
use super::duty::Lane;
use super::job::{Arrival, Job};
use super::queue::{Place, Queue};
use super::rules::Rules;
use super::specialists::Specialists;
use super::usage::{Cost, Usage};
use super::worker::{Listing, Room};
use crate::child_id::ChildId;
use crate::routes::{Class, Costs, Route};

/// Sending ahead saves a worker some microseconds of sleep, which matters only below this.
const VERY_SHORT: Duration = Duration::from_micros(500);
/// The longest that a request waits for a better worker than the one that it could have at once.
const BRIEF: Duration = Duration::from_millis(20);

/// If no refork has come after this many, the cold workers have to warm up by themselves.
const COLD_ANSWERS: u32 = 400;
/// A worker that is being promoted takes a CPU, and is back sooner than a cold one would have answered.
const PROMOTION: Duration = Duration::from_millis(500);

type Rank = (Room, usize, Reverse<u64>, ChildId);

/// What a pool has last told the monitor.
#[derive(Debug, Default)]
pub struct Told {
    pub shortage: Option<Instant>,
    pub held_back: Option<Instant>,
    pub overload: bool,
}

pub struct Pool {
    pub rules: Rules,
    pub queue: Queue,
    pub usage: Usage,
    pub specialists: Specialists,
    pub demand: Demand,
    pub reading: Reading,
    /// As of the last hand-out.
    pub verdict: Verdict,
    /// When a request that waits may be able to go, if no event comes.
    pub look_again: Option<Instant>,
    pub told: Told,
    pub last_collection: Option<Instant>,
    /// Workers that run a request or collect, open or not.
    pub awake: usize,
    costs: Costs,
    cpus: usize,
    /// Every open worker, best first.
    ranks: BTreeSet<Rank>,
    holding_ahead: BTreeSet<ChildId>,
    brisk: usize,
    collecting: usize,
    /// Since a cold worker last joined.
    cold_answers: u32,
    /// Since when requests have been let go to a cold worker, although as many others as CPUs are awake.
    cold_wanted_since: Option<Instant>,
}

impl Pool {
    pub fn new(rules: Rules, cpus: usize) -> Self {
        let mut queue = Queue::default();
        queue.most_age = rules.queue_age;
        Self {
            rules,
            queue,
            usage: Usage::default(),
            specialists: Specialists::default(),
            demand: Demand::default(),
            reading: Reading::default(),
            verdict: Verdict::OPEN,
            look_again: None,
            told: Told::default(),
            costs: Costs::default(),
            last_collection: None,
            awake: 0,
            cpus,
            ranks: BTreeSet::new(),
            holding_ahead: BTreeSet::new(),
            brisk: 0,
            collecting: 0,
            cold_answers: 0,
            cold_wanted_since: None,
        }
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.queue.most_age = rules.queue_age;
        self.rules = rules;
    }

    pub fn arrival(&self, request: RequestId, route: &Route, lane: Lane, now: Instant) -> Arrival {
        let opens_stream = self.rules.reforks && route.known().opens_streams;
        Arrival { request, arrived: now, lane, route: route.clone(), class: self.class(route), opens_stream }
    }

    /// Under `scheduling: fifo` all requests are in one line.
    fn class(&self, route: &Route) -> Class {
        if self.rules.schedules { self.costs.class(route) } else { Class::Computing }
    }

    /// Even `scheduling: fifo` does so after a boot: the first refork spares all workers but one their
    /// warm-up, which is when they take the most memory and time.
    pub fn may_hold_for_cpus(&self) -> bool {
        let is_heavy = self.cold_answers == 0 || self.usage.is_heavy();
        self.rules.schedules
            || self.cold_answers < COLD_ANSWERS && is_heavy && self.ranks.iter().any(|it| it.0 == Room::Cold)
    }

    /// Puts a recalled request back.
    pub fn requeue(&mut self, arrival: Arrival) {
        self.queue.add(Arrival { class: self.class(&arrival.route), ..arrival });
    }

    pub fn learn(&mut self, job: &Job, cost: Cost, now: Instant) {
        self.usage.record(cost, job.alone, job.held_open);
        self.cold_answers = self.cold_answers.saturating_add(1);
        if !self.rules.schedules {
            return;
        }
        let (route, is_slow) = (&job.arrival.route, job.was_slow(cost));
        if is_slow == Some(false) {
            self.demand.record(cost.wall, now);
        }
        if let Some(class) = self.costs.record(route, cost.cpu, cost.wall, is_slow) {
            self.queue.reclassify(route, class);
        }
    }

    pub fn overran(&mut self, route: &Route) {
        if let Some(class) = self.costs.overran(route).filter(|_| self.rules.schedules) {
            self.queue.reclassify(route, class);
        }
    }

    pub fn held_back(&self) -> impl Iterator<Item = RequestId> {
        let slow = Class::ALL.into_iter().filter(|class| class.is_slow() && self.verdict.holds_slow);
        slow.flat_map(|class| self.queue.line(class)).map(|arrival| arrival.request)
    }

    pub fn relist(&mut self, id: ChildId, before: Option<Listing>, after: Option<Listing>) {
        if before == after {
            return;
        }
        let rank = |listing: Listing| (listing.room, listing.jobs, Reverse(listing.last_used), id);
        if let Some(before) = before {
            self.ranks.remove(&rank(before));
            self.brisk -= usize::from(before.brisk);
            self.collecting -= usize::from(before.collecting);
        }
        if let Some(after) = after {
            if before.is_none() && after.room == Room::Cold {
                self.cold_answers = 0;
            }
            self.ranks.insert(rank(after));
            self.brisk += usize::from(after.brisk);
            self.collecting += usize::from(after.collecting);
        }
        match [before, after].map(|listing| listing.is_some_and(|listing| listing.holds_ahead)) {
            [false, true] => drop(self.holding_ahead.insert(id)),
            [true, false] => drop(self.holding_ahead.remove(&id)),
            _ => {}
        }
    }

    /// The worker for the next request, if any should get it now.
    pub fn choose(&self, arrived: Instant, now: Instant) -> Option<ChildId> {
        if self.has_enough_awake() && now < arrived + BRIEF && self.can_hold(arrived, now) {
            let first_ahead = (Room::Ahead, 0, Reverse(u64::MAX), ChildId(0));
            return self
                .ranks
                .range(first_ahead..)
                .next()
                .filter(|rank| rank.0 == Room::Ahead)
                .map(|rank| rank.3);
        }
        let &(room, jobs, _, best) = self.ranks.first()?;
        // A worker that collects will soon be idle, which beats sharing another.
        let soon_idle = self.collecting > 0 && self.last_collection.is_some_and(|began| now < began + BRIEF);
        if room == Room::Free && jobs > 0 && soon_idle && self.can_hold(arrived, now) {
            return None;
        }
        match room {
            Room::Free | Room::Cold => Some(best),
            Room::Ahead => self.has_very_short_requests().then_some(best),
            Room::None => None,
        }
    }

    /// Until when the next request is kept from a cold worker. One that is woken goes on to take as much memory as
    /// the app, so the CPUs must have had room for more than an instant.
    pub fn spares_cold_worker(
        &mut self,
        next: Place,
        is_promoting: impl FnOnce() -> bool,
        now: Instant,
    ) -> Option<Instant> {
        let &Arrival { class, arrived, .. } = self.queue.get(next);
        let is_cold = self.ranks.first().is_some_and(|rank| rank.0 == Room::Cold);
        if !(is_cold && class.computes() && self.may_hold_for_cpus()) {
            return None;
        }
        let until = if self.awake >= self.cpus {
            *self.cold_wanted_since.get_or_insert(now) + BRIEF
        } else if self.awake + 1 == self.cpus && is_promoting() {
            arrived + PROMOTION
        } else {
            return None;
        };
        (now < until && self.can_hold(arrived, now)).then_some(until)
    }

    pub fn set_verdict(&mut self, verdict: Verdict) {
        if verdict.holds_computing && !verdict.must_sense {
            self.cold_wanted_since = None;
        }
        self.verdict = verdict;
    }

    /// The workers that could start a request at once, best first, each with how many it runs.
    pub fn free_workers(&self) -> impl Iterator<Item = (ChildId, usize)> {
        self.ranks.iter().take_while(|rank| rank.0 == Room::Free).map(|rank| (rank.3, rank.1))
    }

    pub fn has_brisk_worker(&self) -> bool {
        self.brisk > 0
    }

    pub fn has_very_short_requests(&self) -> bool {
        self.usage.typical_wall().is_some_and(|wall| wall < VERY_SHORT)
    }

    /// Whether waking another worker would cost more than the request, and find no CPU to run on.
    fn has_enough_awake(&self) -> bool {
        self.has_very_short_requests() && self.brisk >= self.usage.requests_to_fill(self.cpus)
    }

    /// Whether a request that arrived then can wait longer with nothing being refused for it.
    pub fn can_hold(&self, arrived: Instant, now: Instant) -> bool {
        self.queue.len() <= self.rules.queue_length
            && self.rules.queue_age.is_none_or(|age| now < arrived + age / 2)
    }

    pub fn has_sent_ahead(&self) -> bool {
        !self.holding_ahead.is_empty()
    }

    /// A worker with requests waiting behind it, while another could run them.
    pub fn worth_recalling(&self) -> Option<ChildId> {
        let holder = self.holding_ahead.first().copied().filter(|_| !self.has_enough_awake())?;
        self.ranks.first().is_some_and(|rank| rank.0 <= Room::Cold).then_some(holder)
    }

    /// Never more than half of the workers at once. The only one collects just when it is probed, and nobody waits.
    pub fn wants_collection(&self, garbage: &Garbage) -> bool {
        let (is_due, is_free) =
            (garbage.is_due(self.usage.typical_cpu()), garbage.is_probed() && self.queue.is_empty());
        self.rules.collects
            && match self.ranks.len() {
                1 => is_due && is_free,
                workers => self.collecting < workers / 2 && (is_due || is_free),
            }
    }
}
