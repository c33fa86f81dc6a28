//! Tells a flood of slow requests from a pool that is only busy.
//!
//! A worker that is kept free is lost to the slow routes, so that pays only if they would take every worker for
//! good. A full pool proves nothing, since chance fills one at any load. There are three kinds of evidence:
//!
//! - The backlog *grows*, far beyond what chance brings, and would do so with every worker at its service.
//! - The backlog *stands*: each answer brings one more request, as from clients that wait for theirs.
//! - A route fills the pool before its first request has ended. That counts for as long as the backlog then grows.

use std::time::{Duration, Instant};

/// The least backlog that counts. A larger pool needs three requests for two places.
const DEEP: f64 = 12.0;
/// A backlog that has fallen by this many grows no more. A larger pool needs three for four places.
const FALL: f64 = 6.0;
/// A new route's backlog must grow by this share of what the pool serves.
const LEAST_GROWTH: f64 = 0.1;
/// Answers for which a backlog must have stood. A larger pool needs two for each place.
const STANDING: usize = 12;
/// How many requests the mean time is taken over.
const SAMPLES: u32 = 64;

/// The slow requests of a pool.
pub struct Facts {
    pub running: usize,
    pub waiting: usize,
    /// Requests that the pool can run at once.
    pub capacity: usize,
    /// How many of those the other routes run, on average.
    pub others: f64,
    /// The oldest that waits is of a route that has yet to finish a request.
    pub is_untimed: bool,
}

#[derive(Debug, Default)]
pub struct Flood {
    mean_time: Duration,
    samples: u32,
    growth: Growth,
    standstill: Standstill,
}

/// How many slow requests the pool would have if none were ever held back.
#[derive(Debug, Default)]
struct Growth {
    requests: f64,
    peak: f64,
    as_of: Option<Instant>,
    /// How many could have been served since the backlog has been deep, and has not fallen.
    served_while_deep: f64,
    /// What the backlog of a new route must stay above.
    floor: Option<f64>,
}

/// The most slow requests that the pool has had, for as long as it keeps coming back to that number.
#[derive(Debug, Default)]
struct Standstill {
    peak: usize,
    answers: usize,
    answers_since_peak: usize,
}

impl Flood {
    pub fn arrived(&mut self) {
        self.growth.requests += 1.0;
    }

    pub fn answered(&mut self, wall: Duration) {
        self.samples = (self.samples + 1).min(SAMPLES);
        self.mean_time = (self.mean_time * (self.samples - 1) + wall) / self.samples;
        self.standstill.answers += 1;
        self.standstill.answers_since_peak += 1;
    }

    /// Returns whether there is a flood. It must be told at each slow request's arrival, and while one waits.
    pub fn observe(&mut self, facts: &Facts, now: Instant) -> bool {
        let grows = self.growth.observe(facts, self.mean_time, now);
        let stands = self.standstill.observe(facts);
        grows || stands
    }
}

impl Growth {
    fn observe(&mut self, facts: &Facts, mean_time: Duration, now: Instant) -> bool {
        let (real, capacity) = ((facts.running + facts.waiting) as f64, facts.capacity as f64);
        let room = (capacity - facts.others).max(capacity / 2.0);
        let rounds = match self.as_of.replace(now) {
            Some(before) if !mean_time.is_zero() => {
                now.saturating_duration_since(before).div_duration_f64(mean_time)
            }
            _ => 0.0,
        };
        let served = room.min(self.requests) * rounds;
        self.requests = (self.requests - served).max(0.0);
        self.floor = self.floor.map(|floor| floor + room * rounds * LEAST_GROWTH);
        if real < room {
            self.requests = real;
            self.peak = real;
            self.floor = None;
        } else if facts.is_untimed {
            self.requests = self.requests.max(real);
            self.floor = Some(self.requests - capacity * 0.75);
        }
        self.peak = self.peak.max(self.requests);
        let fall = FALL.max(capacity * 0.75);
        let has_fallen = self.requests < self.peak - fall;
        self.floor.take_if(|floor| has_fallen || self.requests < *floor);
        if has_fallen || self.requests < room + DEEP.max(capacity * 1.5) {
            self.served_while_deep = 0.0;
        } else {
            self.served_while_deep += served;
        }
        // A burst is deep too, but would have fallen by now.
        self.floor.is_some() || self.served_while_deep > 1.5 * fall
    }
}

impl Standstill {
    fn observe(&mut self, facts: &Facts) -> bool {
        let requests = facts.running + facts.waiting;
        // All that run may end together, before any of their clients is back.
        if requests > self.peak || self.answers_since_peak > facts.capacity + 1 {
            *self = Self { peak: requests, ..Self::default() };
        } else if requests == self.peak {
            self.answers_since_peak = 0;
        }
        self.peak > facts.capacity
            && self.answers - self.answers_since_peak >= STANDING.max(2 * facts.capacity)
    }
}
