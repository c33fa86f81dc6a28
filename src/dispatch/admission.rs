//! Which classes of request may go to a worker now.
//!
//! Two rules hold a request back from a worker that is free. No more requests compute than there are CPUs,
//! since more would only slow each other and unshare more memory. And slow routes leave as many workers
//! free as the other routes have lately needed.

use std::time::{Duration, Instant};

use super::queue::{Admitted, Queue};
use crate::routes::Class;

/// The other routes' need is taken from the last one or two of these.
const SPELL: Duration = Duration::from_secs(2);
/// Fewer requests in that time keep no worker free. They still get the next one.
const STEADY: u32 = 3;

/// Workers that may be computing, and those of them that were when the kernel was last asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Computing {
    pub at_most: usize,
    pub seen: usize,
}

impl Computing {
    pub fn count(&mut self, is_running: bool) {
        self.at_most += 1;
        self.seen += usize::from(is_running);
    }

    fn and(self, other: Self) -> Self {
        Self { at_most: self.at_most + other.at_most, seen: self.seen + other.seen }
    }

    /// `None` if only the kernel can tell.
    fn is_below(self, limit: usize, is_fresh: bool) -> Option<bool> {
        if self.at_most < limit { Some(true) } else { is_fresh.then_some(self.seen < limit) }
    }
}

/// What a pool's workers are doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// Requests that they can run at once, less those that may never end.
    pub capacity: usize,
    pub slow_requests: usize,
    pub ordinary: Computing,
    pub slow: Computing,
    /// With any request at all.
    pub awake: Computing,
    /// One of them could start a request at once.
    pub has_room: bool,
}

/// How much the routes that are not slow have lately used the workers.
#[derive(Debug, Default)]
pub struct Demand {
    since: Option<Instant>,
    /// Requests and their time in workers: in the spell before `since`, and from then on.
    spells: [(u32, Duration); 2],
}

impl Demand {
    pub fn record(&mut self, wall: Duration, now: Instant) {
        if self.since.is_none_or(|since| now >= since + SPELL) {
            (self.spells, self.since) = ([self.spells_at(now)[0], Default::default()], Some(now));
        }
        self.spells[1] = (self.spells[1].0 + 1, self.spells[1].1 + wall);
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
        let load = earlier.1.max(later.1).div_duration_f64(SPELL);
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
}

pub fn decide(Facts { queue, census, demand, cpus, is_fresh, can_wait }: Facts<'_>, now: Instant) -> Verdict {
    let waits = |class: Class| !queue.line(class).is_empty();
    let others_wait = Class::ALL.into_iter().any(|class| !class.is_slow() && waits(class));
    let reserve = demand.reserve(now).max(others_wait.into()).min(census.capacity / 2);
    let is_capped = reserve > 0 && census.slow_requests >= census.capacity - reserve;

    let mut verdict = Verdict::OPEN;
    verdict.admitted = Admitted::by(|class| {
        let has_cpu = match class {
            _ if !waits(class) => return true,
            _ if class.is_slow() && is_capped => {
                verdict.holds_slow = true;
                return false;
            }
            _ if !(class.computes() && can_wait && census.has_room) => return true,
            // A cap that counted the slow requests would put all others behind them.
            Class::Computing => census.ordinary.is_below(cpus, is_fresh),
            _ => match census.slow.is_below((cpus / 2).max(1), is_fresh) {
                Some(true) => Some(true),
                _ => census.slow.and(census.ordinary).is_below(cpus, is_fresh),
            },
        };
        verdict.must_sense |= has_cpu.is_none();
        verdict.holds_computing |= has_cpu != Some(true);
        has_cpu == Some(true)
    });
    verdict
}
