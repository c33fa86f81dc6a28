//! One pool's queue, and its workers in the order in which they get requests.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::actions::RequestId;
use super::admission::{Census, Demand, Verdict};
use super::collect::Garbage;
use super::cpus::{Computing, FRESH, Reading};
use super::duty::Lane;
use super::flood::{self, Flood};
use super::job::{Arrival, Job, Turn};
use super::lag::Lag;
use super::queue::{Place, Queue};
use super::rules::Rules;
use super::specialists::{LOOK_AHEAD, Specialists};
use super::turns;
use super::usage::{Cost, Usage};
use super::worker::{Listing, Room};
use crate::child_id::ChildId;
use crate::routes::{Class, Costs, HEAVY_REQUEST, Route};

/// Sending ahead saves a worker some microseconds of sleep, which matters only below this.
const VERY_SHORT: Duration = Duration::from_micros(500);
/// The longest that a request waits for a better worker than the one that it could have at once.
const BRIEF: Duration = Duration::from_millis(20);

/// If no refork has come after this many, the cold workers have to warm up by themselves.
const COLD_ANSWERS: u32 = 400;
/// A worker that is being promoted takes a CPU, and is back sooner than a cold one would have answered.
const PROMOTION: Duration = Duration::from_millis(500);
/// So is one that collects its garbage.
const COLLECTION: Duration = Duration::from_millis(100);

/// A flood's hold ends if no slow request has ended for twice its route's time, or for this long if that is unknown.
/// Those that run may be waiting for the one that is held, as when the app calls itself.
const STALL: Duration = Duration::from_secs(3);

/// If requests have been waiting for longer, no lull is in sight that a collection could use.
const LONGEST_RUSH: Duration = Duration::from_secs(3);

/// A worker's place among the others, best first.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Rank {
    room: Room,
    jobs: usize,
    cold: bool,
    last_used: Reverse<u64>,
    id: ChildId,
}

impl Rank {
    fn of(id: ChildId, Listing { room, jobs, cold, last_used, .. }: Listing) -> Self {
        Self { room, jobs, cold, last_used: Reverse(last_used), id }
    }

    const FIRST_AHEAD: Self =
        Self { room: Room::Ahead, jobs: 0, cold: false, last_used: Reverse(u64::MAX), id: ChildId(0) };
}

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
    pub lag: Lag,
    /// The worker whose duty is `paused`.
    pub paused: Option<ChildId>,
    /// As of the last hand-out.
    pub verdict: Verdict,
    /// When a request that waits may be able to go, if no event comes.
    pub look_again: Option<Instant>,
    pub told: Told,
    pub last_collection: Option<Instant>,
    /// Since when every hand-out has left a request waiting.
    pub crowded_since: Option<Instant>,
    /// Workers that run a request or collect, open or not.
    pub awake: usize,
    costs: Costs,
    flood: Flood,
    /// Since when a worker has been kept from slow requests, with none of them ending.
    stalled_since: Option<Instant>,
    cpus: usize,
    /// Every open worker, best first.
    ranks: BTreeSet<Rank>,
    holding_ahead: BTreeSet<ChildId>,
    brisk: usize,
    collecting: usize,
    cold: usize,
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
            flood: Flood::default(),
            stalled_since: None,
            lag: Lag::default(),
            paused: None,
            last_collection: None,
            crowded_since: None,
            awake: 0,
            cpus,
            ranks: BTreeSet::new(),
            holding_ahead: BTreeSet::new(),
            brisk: 0,
            collecting: 0,
            cold: 0,
            cold_answers: 0,
            cold_wanted_since: None,
        }
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.queue.most_age = rules.queue_age;
        self.rules = rules;
    }

    pub fn arrival(&self, request: RequestId, route: &Route, lane: Lane, now: Instant) -> Arrival {
        let known = route.known();
        let opens_stream = self.rules.reforks && known.opens_streams && !known.ends_streams;
        let class = self.class(route);
        Arrival { request, arrived: now, lane, route: route.clone(), class, opens_stream, turn: Turn::Unheld }
    }

    pub fn submit(&mut self, arrival: Arrival) {
        if arrival.class.is_slow() {
            self.flood.arrived();
        }
        self.queue.add(arrival);
    }

    /// Under `scheduling: fifo` all requests are in one line.
    fn class(&self, route: &Route) -> Class {
        if self.rules.schedules { self.costs.class(route) } else { Class::Computing }
    }

    pub fn may_hold_for_cpus(&self) -> bool {
        self.rules.schedules || self.awaits_first_refork()
    }

    /// Requests then take turns at the CPUs strictly, even under `scheduling: fifo`: the first refork spares all
    /// workers but one their warm-up, which is when they take the most memory and time.
    pub fn awaits_first_refork(&self) -> bool {
        // Shorter requests are over before a reading of the CPUs is.
        let is_heavy = self.rules.schedules || self.cold_answers == 0 || self.usage.typical_cpu() >= FRESH;
        self.rules.reforks && self.cold > 0 && self.cold_answers < COLD_ANSWERS && is_heavy
    }

    /// Lets the requests go that have waited for a CPU for as long as pays. Returns whether there were any.
    pub fn end_holds(&mut self, census: &Census, now: Instant) -> bool {
        if self.awaits_first_refork() {
            return false;
        }
        let classes = [Class::Computing, Class::SlowComputing];
        let waiting: usize = classes.iter().map(|&class| self.queue.line(class).len()).sum();
        let requests = census.ordinary.seen + census.slow.seen + waiting.min(census.room);
        let fills_workers = self.free_workers().next().is_some_and(|(_, jobs)| jobs > 0);
        let crowd = turns::Crowd { requests, heaviest: census.heaviest, fills_workers };
        let is_over = |it: &Arrival, since| now >= turns::end_of_hold(it, since, &crowd, self.cpus);
        let mut has_ended = false;
        for class in classes {
            has_ended |= self.queue.end_holds(class, census.room.min(LOOK_AHEAD), is_over, now);
        }
        has_ended
    }

    /// Whether slow requests are to leave workers to the others.
    pub fn is_flooded(&mut self, census: &Census, now: Instant) -> bool {
        let (waiting, Some(oldest)) = self.queue.slow() else {
            self.stalled_since = None;
            return false;
        };
        let wall = oldest.route.typical_wall();
        let facts = flood::Facts {
            running: census.slow_requests,
            waiting,
            capacity: census.capacity,
            others: self.demand.load(now),
            is_untimed: wall.is_none(),
        };
        if !self.flood.observe(&facts, now) {
            self.stalled_since = None;
            return false;
        }
        let patience = wall.map_or(STALL, |wall| wall * 2);
        let patience = self.rules.queue_age.map_or(patience, |age| patience.min(age / 2));
        now < *self.stalled_since.get_or_insert(now) + patience
    }

    /// Puts a recalled request back.
    pub fn requeue(&mut self, arrival: Arrival) {
        self.queue.add(Arrival { class: self.class(&arrival.route), ..arrival });
    }

    pub fn learn(&mut self, job: &Job, cost: Cost, now: Instant) {
        self.usage.record(cost, job.alone, job.held_open);
        // Health checks warm no worker up. Under `fifo` they count too, since they are held like all others.
        let counts = cost.cpu >= HEAVY_REQUEST || !self.rules.schedules;
        self.cold_answers = self.cold_answers.saturating_add(counts.into());
        if !self.rules.schedules {
            return;
        }
        let (route, is_slow) = (&job.arrival.route, job.was_slow(cost));
        if job.is_slow() && !job.is_aside {
            self.flood.answered(cost.wall);
            self.stalled_since = None;
        }
        if let Some(class) = self.costs.record(route, cost.cpu, cost.wall, is_slow) {
            self.reclassify(route, class, now);
        }
        if is_slow == Some(false) && !route.is_slow() {
            self.demand.record(route, cost.wall, now);
        }
    }

    pub fn overran(&mut self, route: &Route, now: Instant) {
        if let Some(class) = self.costs.overran(route).filter(|_| self.rules.schedules) {
            self.reclassify(route, class, now);
        }
    }

    fn reclassify(&mut self, route: &Route, class: Class, now: Instant) {
        self.queue.reclassify(route, class);
        if class.is_slow() {
            self.demand.forget(route, now);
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
        if let Some(before) = before {
            // A roll has begun to replace the cold workers, so the rest of them need not warm up either.
            if before.cold && after.is_none() && self.cold_answers < COLD_ANSWERS {
                self.cold_answers = 0;
            }
            self.ranks.remove(&Rank::of(id, before));
            self.cold -= usize::from(before.cold);
            self.brisk -= usize::from(before.brisk);
            self.collecting -= usize::from(before.collecting);
        }
        if let Some(after) = after {
            if before.is_none() && after.cold {
                self.cold_answers = 0;
            }
            if before.is_none() {
                self.lag = Lag::default();
            }
            self.ranks.insert(Rank::of(id, after));
            self.cold += usize::from(after.cold);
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
            let best = self.ranks.range(Rank::FIRST_AHEAD..).next()?;
            return (best.room == Room::Ahead).then_some(best.id);
        }
        let &Rank { room, jobs, id: best, .. } = self.ranks.first()?;
        // A worker that collects will soon be idle, which beats sharing another.
        let soon_idle = self.collecting > 0 && self.last_collection.is_some_and(|began| now < began + BRIEF);
        if room == Room::Free && jobs > 0 && soon_idle && self.can_hold(arrived, now) {
            return None;
        }
        match room {
            Room::Free => Some(best),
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
        finishing_since: impl FnOnce() -> Option<Instant>,
        now: Instant,
    ) -> Option<Instant> {
        let &Arrival { class, arrived, .. } = self.queue.get(next);
        let is_cold = self.ranks.first().is_some_and(|rank| rank.cold);
        if !(is_cold && class.computes() && self.may_hold_for_cpus()) {
            return None;
        }
        let is_short_with = |workers| Computing::exactly(workers).is_short_of(self.cpus, true) == Some(true);
        let until = if is_short_with(self.awake) {
            *self.cold_wanted_since.get_or_insert(now) + BRIEF
        } else if is_short_with(self.awake + 1) && is_promoting() {
            arrived + PROMOTION
        } else if self.collecting > 0 {
            self.last_collection? + COLLECTION
        } else {
            // A client's next request can come before the worker has said that it is through with the last.
            finishing_since()? + BRIEF
        };
        (now < until && self.can_hold(arrived, now)).then_some(until)
    }

    /// Until when a lone request waits for a worker that is being promoted, and leaves the last untouched one so.
    /// If the promotion finds that requests pin workers, only that one can become the heir.
    pub fn spares_last_worker(&self, next: Place, now: Instant) -> Option<Instant> {
        let arrived = self.queue.get(next).arrived;
        let is_lone = self.queue.len() == 1 && self.awake == 0;
        let may_wait = is_lone && self.cold_answers < COLD_ANSWERS && self.can_hold(arrived, now);
        (may_wait && now < arrived + PROMOTION).then_some(arrived + PROMOTION)
    }

    pub fn set_verdict(&mut self, verdict: Verdict) {
        if verdict.holds_computing && !verdict.must_sense {
            self.cold_wanted_since = None;
        }
        self.verdict = verdict;
    }

    /// The workers that could start a request at once, best first, each with how many it runs.
    pub fn free_workers(&self) -> impl Iterator<Item = (ChildId, usize)> {
        self.ranks.iter().take_while(|rank| rank.room == Room::Free).map(|rank| (rank.id, rank.jobs))
    }

    pub fn has_brisk_worker(&self) -> bool {
        self.brisk > 0
    }

    pub fn has_very_short_requests(&self) -> bool {
        self.usage.typical_wall().is_some_and(|wall| wall < VERY_SHORT)
    }

    /// Whether waking another worker would cost more than the request, and find no CPU to run on.
    fn has_enough_awake(&self) -> bool {
        !self.rules.is_plain()
            && self.has_very_short_requests()
            && self.brisk >= self.usage.requests_to_fill(self.cpus)
    }

    /// Whether a request that arrived then can wait longer with nothing being refused for it.
    pub fn can_hold(&self, arrived: Instant, now: Instant) -> bool {
        !self.rules.is_plain()
            && self.queue.len() <= self.rules.queue_length
            && self.rules.queue_age.is_none_or(|age| now < arrived + age / 2)
    }

    pub fn has_sent_ahead(&self) -> bool {
        !self.holding_ahead.is_empty()
    }

    /// A worker with requests waiting behind it, while another could run them.
    pub fn worth_recalling(&self) -> Option<ChildId> {
        let holder = self.holding_ahead.first().copied().filter(|_| !self.has_enough_awake())?;
        self.ranks.first().is_some_and(|rank| rank.room == Room::Free).then_some(holder)
    }

    /// Not with many workers awake, since the garbage of each would take memory.
    pub fn is_in_rush(&self, now: Instant) -> bool {
        self.rules.schedules
            && self.awake <= 2 * self.cpus
            && self.crowded_since.is_some_and(|since| now < since + LONGEST_RUSH)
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
