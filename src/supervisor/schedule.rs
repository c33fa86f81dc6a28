//! When the next refork is due: by a fixed list, or by `auto`.

use std::time::{Duration, Instant};

use super::Supervisor;
use super::roll::Cause;
use crate::config::{After, Refork};
use crate::log;

/// `auto`'s first threshold: enough to load most of what an app loads lazily.
const FIRST: u64 = 50;
const LARGEST: u64 = 1_000_000;
/// Reforking may take one part in this many of the time, at most.
const TIME_SHARE: u32 = 20;
/// A refork that frees this share of the pool's memory was worth doing as often, and one that frees
/// less than `POOR_GAIN` was not worth doing.
const GOOD_GAIN: f64 = 0.25;
const POOR_GAIN: f64 = 0.10;

pub struct Schedule {
    threshold: u64,
    /// When the last refork ended. `None` before the first of a lineage.
    last: Option<Instant>,
    /// How long it took.
    cost: Duration,
    promotion_cost: Duration,
}

impl Schedule {
    pub fn new() -> Self {
        Self { threshold: FIRST, last: None, cost: Duration::ZERO, promotion_cost: Duration::ZERO }
    }

    /// A new lineage is cold again.
    pub fn restart(&mut self) {
        *self = Self::new();
    }

    pub fn threshold(&self, after: &After, generation: u32) -> Option<u64> {
        match after {
            After::Off => None,
            After::Auto => Some(self.threshold),
            After::Fixed { thresholds, repeat } => {
                thresholds.get(generation as usize).or(thresholds.last().filter(|_| *repeat)).copied()
            }
        }
    }

    /// The two bounds that keep `auto` from thrashing, whatever the app does.
    pub fn not_before(&self, refork: &Refork) -> Option<Instant> {
        let last = self.last.filter(|_| refork.after == After::Auto)?;
        Some(last + refork.min_interval.max(self.cost * TIME_SHARE))
    }

    pub fn spend(&mut self, promotion: Duration) {
        self.promotion_cost = promotion;
    }

    /// `gain` is the share of the pool's memory that the refork freed.
    fn learn(&mut self, gain: f64, roll: Duration, now: Instant) {
        (self.last, self.cost) = (Some(now), self.promotion_cost + roll);
        let factor = if gain >= GOOD_GAIN {
            1
        } else if gain >= POOR_GAIN {
            2
        } else {
            4
        };
        self.threshold = (self.threshold * factor).min(LARGEST);
    }
}

impl Supervisor {
    pub(super) fn plan_next_refork(
        &mut self,
        index: usize,
        cause: Cause,
        roll: Duration,
        pss: Option<(u64, u64)>,
    ) {
        let pool = &mut self.pools[index];
        if cause != Cause::Auto {
            return;
        }
        let gain = pss.map_or(0.0, |(before, after)| 1.0 - after as f64 / before.max(1) as f64);
        pool.schedule.learn(gain, roll, self.now);
        let threshold = pool.schedule.threshold;
        let wait = pool
            .schedule
            .not_before(&pool.settings().refork)
            .map_or(0.0, |time| (time - self.now).as_secs_f64());
        let message = format!(
            "{}that refork freed {:.0}% of memory and took {:.1} s; the next is after {threshold} requests by one \
             worker, and {wait:.0} s from now at the earliest",
            pool.prefix(),
            gain.max(0.0) * 100.0,
            pool.schedule.cost.as_secs_f64(),
        );
        let record = log::info("schedule", message).data("pool", pool.settings().name.clone());
        self.log(record.data("threshold", threshold).data("gain", gain).data("wait_seconds", wait));
    }
}
