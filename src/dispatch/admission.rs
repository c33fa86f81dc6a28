//! Which classes of request may go to a worker now.
//!
//! Two rules hold a request back from a worker that is free. No more requests compute than there are CPUs,
//! since more would only slow each other and unshare more memory. And in a flood, slow routes leave as many
//! workers free as the other routes have lately needed. Routes that need little also pass the slow ones at
//! any time, which leaves no worker idle.

use std::time::{Duration, Instant};

use super::cpus::Computing;
use super::queue::{Admitted, Queue};
use crate::routes::{Class, Route};

/// The other routes' need is taken from the last one or two of these.
const SPELL: Duration = Duration::from_secs(2);
/// Fewer requests in that time keep no worker free. They still get the next one.
const STEADY: u32 = 3;
/// Routes that need at most this share of the pool delay the slow ones little by going first.
const LIGHT_SHARE: f64 = 0.1;

/// What a pool's workers are doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// Requests that they can run at once, less those that may never end.
    pub capacity: usize,
    pub slow_requests: usize,
    pub ordinary: Computing,
    pub slow: Computing,
    /// The most CPU time that the route of a running request typically takes.
    pub heaviest: Duration,
    /// With any request at all.
    pub awake: Computing,
    /// Requests that they could start at once.
    pub room: usize,
}

/// How much the routes that are not slow have lately used the workers.
#[derive(Debug, Default)]
pub struct Demand {
    since: Option<Instant>,
    /// Requests and their time in workers: in the spell before `since`, and from then on.
    spells: [(u32, Duration); 2],
}

impl Demand {
    pub fn record(&mut self, route: &Route, wall: Duration, now: Instant) {
        route.learn(|known| known.last_quick = Some(now));
        if self.since.is_none_or(|since| now >= since + SPELL) {
            (self.spells, self.since) = ([self.spells_at(now)[0], Default::default()], Some(now));
        }
        self.spells[1] = (self.spells[1].0 + 1, self.spells[1].1 + wall);
    }

    /// The route has turned slow, and no worker must be kept from it for its own earlier requests.
    pub fn forget(&mut self, route: &Route, now: Instant) {
        if route.known().last_quick.is_some_and(|last| now < last + SPELL * 2) {
            *self = Self::default();
        }
    }

    /// How many requests run at once, on average.
    pub fn load(&self, now: Instant) -> f64 {
        let [earlier, later] = self.spells_at(now);
        earlier.1.max(later.1).div_duration_f64(SPELL)
    }

    fn spells_at(&self, now: Instant) -> [(u32, Duration); 2] {
        match self.since {
            Some(since) if now < since + SPELL => self.spells,
            Some(since) if now < since + SPELL * 2 => [self.spells[1], Default::default()],
            _ => Default::default(),
        }
    }

    /// The mean of the requests that run at once, and two standard deviations.
    fn reserve(&self, now: Instant) -> usize {
        let [earlier, later] = self.spells_at(now);
        let load = self.load(now);
        if earlier.0 + later.0 < STEADY { 0 } else { ((load + 2.0 * load.sqrt()).ceil() as usize).max(1) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub admitted: Admitted,
    /// Slow requests wait for the others' sake.
    pub holds_slow: bool,
    /// A request waits for a CPU.
    pub holds_computing: bool,
    /// It has to be found out which workers are running.
    pub must_sense: bool,
}

impl Verdict {
    pub const OPEN: Self =
        Self { admitted: Admitted::ALL, holds_slow: false, holds_computing: false, must_sense: false };
}

pub struct Facts<'a> {
    pub queue: &'a Queue,
    pub census: Census,
    pub demand: &'a Demand,
    pub cpus: usize,
    /// The kernel has just been asked.
    pub is_fresh: bool,
    /// Waiting for a CPU would get no request refused.
    pub can_wait: bool,
    pub is_flooded: bool,
}

pub fn decide(facts: &Facts<'_>, now: Instant) -> Verdict {
    let &Facts { queue, census, demand, cpus, is_fresh, can_wait, is_flooded } = facts;
    let waits = |class: Class| !queue.line(class).is_empty();
    let others_wait = Class::ALL.into_iter().any(|class| !class.is_slow() && waits(class));
    let reserve = demand.reserve(now).max(others_wait.into()).min(census.capacity / 2);
    let is_capped = is_flooded && reserve > 0 && census.slow_requests >= census.capacity - reserve;
    let others_are_light = demand.load(now) <= LIGHT_SHARE * census.capacity as f64;

    let mut verdict = Verdict::OPEN;
    let mut another_goes = false;
    // The slow classes are asked last.
    verdict.admitted = Admitted::by(|class| {
        if !waits(class) {
            return true;
        }
        if class.is_slow() && is_capped {
            verdict.holds_slow = true;
            return false;
        }
        if class.is_slow() && another_goes && others_are_light {
            return false;
        }
        let is_short = if !(class.computes() && can_wait && census.room > 0) {
            Some(false)
        } else if class.is_slow() {
            census.slow.and(census.ordinary).is_short_of(cpus, is_fresh)
        } else {
            // A cap that counted the slow requests would put all others behind them.
            census.ordinary.is_short_of(cpus, is_fresh)
        };
        let goes = is_short == Some(false);
        verdict.must_sense |= is_short.is_none();
        verdict.holds_computing |= !goes;
        another_goes |= goes && !class.is_slow();
        goes
    });
    verdict
}
