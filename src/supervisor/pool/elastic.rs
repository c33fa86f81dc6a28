//! Lets the workers of a pool with a range come and go with the need.
//!
//! The pool grows as soon as requests wait for workers while there are CPUs for them. It shrinks slowly:
//! requests go to the worker that was used last, so one that has long been idle is one too many.

use std::time::{Duration, Instant};

const IDLE: Duration = Duration::from_secs(30);
const LONGEST_IDLE: Duration = Duration::from_secs(480);
/// A shortage that the dispatcher has not told again within this time is over.
const SHORTAGE: Duration = Duration::from_millis(100);

pub struct Facts {
    pub size: usize,
    pub most: usize,
    /// Requests that one worker runs at once.
    pub capacity: usize,
    /// How many more workers the cgroup's memory limit allows.
    pub room: usize,
}

pub struct Elastic {
    /// Requests that wait for workers, and when that was told.
    shortage: Option<(usize, Instant)>,
    /// For how long a worker stays without a request.
    patience: Duration,
    last_shrunk: Option<Instant>,
}

impl Default for Elastic {
    fn default() -> Self {
        Self { shortage: None, patience: IDLE, last_shrunk: None }
    }
}

impl Elastic {
    pub fn is_short_of(&mut self, requests: usize, now: Instant) {
        self.shortage = Some((requests, now));
    }

    pub fn forget_shortage(&mut self) {
        self.shortage = None;
    }

    /// How many requests wait for workers.
    pub fn shortage(&self, now: Instant) -> Option<usize> {
        self.shortage.filter(|&(_, told)| now < told + SHORTAGE).map(|(requests, _)| requests)
    }

    /// How many workers to add. It is at most as many as there are, since those may be enough to fill the CPUs.
    pub fn grow(&mut self, facts: &Facts, now: Instant) -> usize {
        let wanted = self.shortage(now).map_or(0, |requests| requests.div_ceil(facts.capacity));
        let added = wanted.min(facts.size).min(facts.most.saturating_sub(facts.size)).min(facts.room);
        self.shortage = None;
        // Workers that are needed again soon after they left should have stayed.
        if let Some(shrunk) = self.last_shrunk.take_if(|_| added > 0) {
            self.patience =
                if now < shrunk + LONGEST_IDLE { (self.patience * 2).min(LONGEST_IDLE) } else { IDLE };
        }
        added
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    pub fn shrunk(&mut self, now: Instant) {
        self.last_shrunk = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACTS: Facts = Facts { size: 4, most: 32, capacity: 1, room: usize::MAX };

    #[test]
    fn growth_is_bounded_by_the_need_the_size_the_range_and_the_memory() {
        let now = Instant::now();
        let added = |requests, facts| {
            let mut elastic = Elastic::default();
            elastic.is_short_of(requests, now);
            elastic.grow(&facts, now)
        };
        assert_eq!([added(3, FACTS), added(100, FACTS), added(5, Facts { capacity: 4, ..FACTS })], [3, 4, 2]);
        assert_eq!([added(100, Facts { most: 5, ..FACTS }), added(100, Facts { room: 0, ..FACTS })], [1, 0]);
    }

    #[test]
    fn workers_stay_longer_each_time_that_they_left_too_soon() {
        let (mut elastic, now) = (Elastic::default(), Instant::now());
        let patience = [5, 5, 1000].map(|seconds| {
            let later = now + Duration::from_secs(seconds);
            elastic.shrunk(now);
            elastic.is_short_of(1, later);
            elastic.grow(&FACTS, later);
            elastic.patience().as_secs()
        });
        assert_eq!(patience, [60, 120, 30]);
    }
}
