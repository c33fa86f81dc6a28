//! When the next refork is due: by a fixed list, or by `auto`.
//!
//! Fresh workers share everything, so any refork seems to win at first. `auto` therefore waits until
//! they have settled, compares memory with what it was before, and spaces reforks by that.

use std::time::{Duration, Instant};

use super::Supervisor;
use crate::config::{After, Refork};
use crate::log;

/// `auto`'s first and lowest threshold: enough to load most of what an app loads lazily.
const FIRST: u64 = 50;
const LARGEST: u64 = 1_000_000;
/// Requests after which a worker has copied the pages that every request writes to.
const SETTLED: u64 = 25;
/// The time between reforks is at least this many times the CPU time that one takes.
const TIME_PER_COST: u32 = 20;
/// A refork that wins this share of the pool's memory scales the next threshold by this much.
const SPACING: [(f64, f64); 4] = [(0.35, 0.5), (0.15, 1.0), (0.05, 2.0), (f64::NEG_INFINITY, 4.0)];

/// The first refork follows a warm-up in few workers, so its gain says little, and the app is still warming.
const SPACING_AFTER_FIRST: f64 = 2.0;

/// A refork whose gain is not yet known.
#[derive(Clone, Copy)]
struct Trial {
    pss_before: u64,
    is_first: bool,
    survey: Option<u64>,
}

pub struct Schedule {
    threshold: u64,
    /// When the last refork ended, and what it cost. `None` before the first of a lineage.
    last: Option<(Instant, Duration)>,
    /// Of the refork under way.
    spent: Duration,
    trial: Option<Trial>,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { threshold: FIRST, last: None, spent: Duration::ZERO, trial: None }
    }
}

impl Schedule {
    pub fn threshold(&self, after: &After, generation: u32) -> Option<u64> {
        match after {
            After::Off => None,
            After::Auto => Some(self.threshold),
            After::Fixed { thresholds, repeat } => {
                thresholds.get(generation as usize).or(thresholds.last().filter(|_| *repeat)).copied()
            }
        }
    }

    /// Whether a worker that has served this many requests shows what the last refork won.
    pub fn settles_at(&self, requests: u64) -> bool {
        self.trial.is_some() && requests == SETTLED
    }

    /// The two bounds that keep `auto` from thrashing, whatever the app does.
    pub fn not_before(&self, refork: &Refork) -> Option<Instant> {
        let (ended, cost) = self.last.filter(|_| refork.after == After::Auto)?;
        Some(ended + refork.min_interval.max(cost * TIME_PER_COST))
    }

    /// `auto` promotes a worker that has served this many. On a busy server the bounds make that more
    /// than the threshold, and it is what the next one is reckoned from.
    pub fn promoting(&mut self, requests: u64) {
        (self.threshold, self.spent) = (self.threshold.max(requests.min(LARGEST)), Duration::ZERO);
    }

    pub fn spend(&mut self, cost: Duration) {
        self.spent += cost;
    }

    pub fn rolled(&mut self, pss_before: Option<u64>, now: Instant) {
        let (is_first, spent) = (self.last.is_none(), std::mem::take(&mut self.spent));
        // The first counts as part of the boot: waiting out its cost would leave the rest of the warm-up unshared.
        self.last = Some((now, if is_first { Duration::ZERO } else { spent }));
        self.trial = pss_before.map(|pss_before| Trial { pss_before, is_first, survey: None });
    }

    fn learn(&mut self, gain: f64) {
        let factor = SPACING.iter().find(|&&(least, _)| gain >= least).map_or(1.0, |&(_, factor)| factor);
        let was_first = self.trial.take().is_some_and(|trial| trial.is_first);
        let factor = if was_first { factor.min(SPACING_AFTER_FIRST) } else { factor };
        self.threshold = ((self.threshold as f64 * factor) as u64).clamp(FIRST, LARGEST);
    }
}

impl Supervisor {
    pub(super) fn advance_schedule(&mut self, index: usize) {
        let Some(trial @ Trial { pss_before, survey, .. }) = self.pools[index].schedule.trial else { return };
        match survey {
            None if self.current_workers(index).any(|worker| worker.requests >= SETTLED) => {
                let survey = Some(self.survey_in_full());
                self.pools[index].schedule.trial = Some(Trial { survey, ..trial });
            }
            Some(survey) if self.is_surveyed(survey) => {
                let gain = 1.0 - self.pool_pss(index).unwrap_or(pss_before) as f64 / pss_before as f64;
                self.pools[index].schedule.learn(gain);
                self.log_schedule(index, gain);
            }
            _ => {}
        }
    }

    fn log_schedule(&mut self, index: usize, gain: f64) {
        let pool = &self.pools[index];
        let threshold = pool.schedule.threshold;
        let earliest = pool.schedule.not_before(&pool.settings().refork).unwrap_or(self.now);
        let wait = earliest.saturating_duration_since(self.now).as_secs_f64();
        let message = format!(
            "{}the last refork won back {:.0}% of memory; the next comes after {threshold} requests by one \
             worker, in {wait:.0} s at the earliest",
            pool.prefix(),
            gain.max(0.0) * 100.0,
        );
        let record = log::info("schedule", message).data("pool", &pool.settings().name);
        self.log(record.data("threshold", threshold).data("gain", gain).data("wait_seconds", wait));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reforks_come_sooner_the_more_they_win() {
        let thresholds = [0.5, 0.2, 0.1, 0.0, -0.3].map(|gain| {
            let mut schedule = Schedule::default();
            schedule.promoting(400);
            schedule.learn(gain);
            schedule.threshold
        });
        assert_eq!(thresholds, [200, 400, 800, 1600, 1600]);
    }

    #[test]
    fn the_first_refork_at_most_doubles_the_threshold() {
        let mut schedule = Schedule::default();
        let thresholds = [(); 2].map(|()| {
            schedule.rolled(Some(1), Instant::now());
            schedule.learn(0.0);
            schedule.threshold
        });
        assert_eq!(thresholds, [100, 400]);
    }

    #[test]
    fn a_costly_refork_puts_the_next_one_off_unless_it_is_the_first() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        for (cost, wait) in [(3, 10), (0, 10), (3, 60)] {
            schedule.spend(Duration::from_secs(cost));
            schedule.rolled(None, now);
            assert_eq!(schedule.not_before(&Refork::default()), Some(now + Duration::from_secs(wait)));
        }
    }
}
