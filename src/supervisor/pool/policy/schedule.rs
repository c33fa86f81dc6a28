//! When the next refork is due: by a fixed list, or by `auto`.
//!
//! Fresh workers share everything, so any refork seems to win at first. `auto` therefore waits until
//! one has settled, reckons that each worker in use will come to take as much, and spaces reforks by what is then won.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use crate::child_id::ChildId;
use crate::config::{After, Refork};
use crate::log;
use crate::supervisor::context::Context;
use crate::supervisor::pool::plan::Plan;
use crate::supervisor::steps::Steps;

/// `auto`'s first and lowest threshold: enough to load most of what an app loads lazily.
pub const FIRST: u64 = 50;
const LARGEST: u64 = 1_000_000;
/// Requests after which a worker has copied the pages that every request writes to.
const SETTLED: u64 = 25;
/// The time between reforks is at least this many times the CPU time that one takes.
const TIME_PER_COST: u32 = 20;
/// A refork that wins this share of the pool's memory scales the next threshold by this much.
const SPACING: [(f64, f64); 4] = [(0.35, 0.5), (0.15, 1.0), (0.05, 2.0), (f64::NEG_INFINITY, 4.0)];

/// The first refork follows a warm-up in few workers, so its gain says little, and the app is still warming.
const SPACING_AFTER_FIRST: f64 = 1.0;

/// The longest that the first refork waits for a better mold.
const RIPENING: Duration = Duration::from_secs(5);
const RIPENESS_STEP: u64 = 10;

/// A refork whose gain is not yet known.
#[derive(Clone, Copy)]
struct Unmeasured {
    pss_before: u64,
    is_first: bool,
    survey: Option<u64>,
}

pub struct Schedule {
    threshold: u64,
    /// When the last refork ended, and what it cost. `None` before the first of a lineage.
    last: Option<(Instant, Duration)>,
    /// Of the refork under way: the requests of its worker, and its cost.
    promoted_at: u64,
    spent: Duration,
    /// The private memory of each worker before it.
    sizes_before: Vec<u64>,
    unmeasured: Option<Unmeasured>,
    /// The end of the first refork's wait for a better mold.
    ripe_at: Option<Instant>,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            threshold: FIRST,
            last: None,
            promoted_at: 0,
            spent: Duration::ZERO,
            sizes_before: Vec::new(),
            unmeasured: None,
            ripe_at: None,
        }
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

    /// Whether a worker that has served this many requests shows what the last refork won, or may end a wait.
    pub fn is_milestone(&self, requests: u64) -> bool {
        self.unmeasured.is_some() && requests == SETTLED
            || self.ripe_at.is_some() && requests.is_multiple_of(RIPENESS_STEP)
    }

    /// A worker has reached the threshold.
    pub fn ripen(&mut self, would_gain: impl FnOnce() -> bool, now: Instant) {
        let waits = self.last.is_none() && would_gain();
        self.ripe_at = waits.then(|| self.ripe_at.unwrap_or(now + RIPENING));
    }

    /// After the first refork, two bounds keep `auto` from thrashing, whatever the app does.
    pub fn not_before(&self, refork: &Refork) -> Option<Instant> {
        let pause = self.last.map(|(ended, cost)| ended + refork.min_interval.max(cost * TIME_PER_COST));
        pause.or(self.ripe_at).filter(|_| refork.after == After::Auto)
    }

    /// `auto` promotes a worker that has served this many. On a busy server the bounds make that more
    /// than the threshold, and it is what the next one is reckoned from.
    pub fn promoting(&mut self, requests: u64, sizes: Vec<u64>) {
        self.sizes_before = sizes;
        self.promoted_at = requests.min(LARGEST);
        self.spent = Duration::ZERO;
    }

    /// A refork would take more memory than plain preforking, now that a worker has served this many.
    pub fn decline(&mut self, requests: u64, plan: &Plan) -> log::Event {
        self.threshold = self.threshold.max(requests).saturating_mul(2);
        let message = format!(
            "a refork would now take more memory than it wins; the next look comes after {} requests by one worker",
            self.threshold
        );
        let event = plan.event(log::info, "schedule", &message).data("threshold", self.threshold);
        event.data("gain", 0.0).data("wait_seconds", 0.0)
    }

    pub fn spend(&mut self, cost: Duration) {
        self.spent += cost;
    }

    pub fn rolled(&mut self, pss_before: Option<u64>, now: Instant) {
        self.threshold = self.threshold.max(self.promoted_at);
        self.ripe_at = None;
        let (is_first, spent) = (self.last.is_none(), std::mem::take(&mut self.spent));
        // The first counts as part of the boot: waiting out its cost would leave the rest of the warm-up unshared.
        self.last = Some((now, if is_first { Duration::ZERO } else { spent }));
        self.unmeasured = pss_before.map(|pss_before| Unmeasured { pss_before, is_first, survey: None });
    }

    fn learn(&mut self, gain: f64) {
        let factor = SPACING.iter().find(|&&(least, _)| gain >= least).map_or(1.0, |&(_, factor)| factor);
        let was_first = self.unmeasured.take().is_some_and(|refork| refork.is_first);
        let factor = if was_first { factor.min(SPACING_AFTER_FIRST) } else { factor };
        self.threshold = ((self.threshold as f64 * factor) as u64).clamp(FIRST, LARGEST);
    }

    /// Measures what the last refork won, once its workers have settled. `old_mold` may still be there.
    /// Returns whether it has just done so.
    pub fn advance(
        &mut self,
        plan: &Plan,
        old_mold: Option<ChildId>,
        cx: &Context,
        steps: &mut Steps,
    ) -> bool {
        let Some(Unmeasured { pss_before, survey, .. }) = &mut self.unmeasured else { return false };
        match *survey {
            None if cx.children.workers_from(plan.template()).any(|worker| worker.requests() >= SETTLED) => {
                *survey = Some(cx.survey(steps));
            }
            Some(survey) if cx.surveys.is_over(survey, cx.now()) => {
                let pss = cx.surveys.pool_pss(plan.template(), old_mold, &cx.children).unwrap_or(*pss_before);
                let sizes = cx.children.workers_from(plan.template());
                let sizes: Vec<_> = sizes.map(|worker| cx.surveys.memory(worker.id).private_bytes).collect();
                let gain = 1.0 - (pss + regrowth(&self.sizes_before, &sizes)) as f64 / *pss_before as f64;
                self.learn(gain);
                steps.log(self.event(gain, plan, cx.now()));
                return true;
            }
            _ => {}
        }
        false
    }

    fn event(&self, gain: f64, plan: &Plan, now: Instant) -> log::Event {
        let (threshold, earliest) = (self.threshold, self.not_before(&plan.settings().refork).unwrap_or(now));
        let wait = earliest.saturating_duration_since(now).as_secs_f64();
        let message = format!(
            "the last refork won back {:.0}% of memory; the next comes after {threshold} requests by one \
             worker, in {wait:.0} s at the earliest",
            gain.max(0.0) * 100.0,
        );
        let event = plan.event(log::info, "schedule", &message);
        event.data("threshold", threshold).data("gain", gain).data("wait_seconds", wait)
    }
}

/// What the workers that have hardly served will yet copy: as much as the busiest, or as their predecessors had.
fn regrowth(before: &[u64], now: &[u64]) -> u64 {
    let [before, now] = [before, now].map(|sizes| {
        let mut sizes = sizes.to_vec();
        sizes.sort_unstable_by_key(|&size| Reverse(size));
        sizes
    });
    let settled = now.first().copied().unwrap_or(0);
    let unsettled = before.into_iter().zip(now).filter(|&(_, now)| now < settled / 2);
    unsettled.map(|(before, now)| before.min(settled).saturating_sub(now)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_that_have_yet_to_serve_are_no_gain() {
        assert_eq!(regrowth(&[2, 30, 25, 25, 15], &[2, 20, 17, 2, 2]), 18 + 13);
    }

    #[test]
    fn reforks_come_sooner_the_more_they_win() {
        let thresholds = [0.5, 0.2, 0.1, 0.0, -0.3].map(|gain| {
            let mut schedule = Schedule::default();
            schedule.promoting(400, Vec::new());
            schedule.rolled(None, Instant::now());
            schedule.learn(gain);
            schedule.threshold
        });
        assert_eq!(thresholds, [200, 400, 800, 1600, 1600]);
    }

    #[test]
    fn the_first_refork_does_not_raise_the_threshold() {
        let mut schedule = Schedule::default();
        let thresholds = [(); 2].map(|()| {
            schedule.rolled(Some(1), Instant::now());
            schedule.learn(0.0);
            schedule.threshold
        });
        assert_eq!(thresholds, [50, 200]);
    }

    #[test]
    fn the_first_refork_waits_a_little_for_a_better_mold() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        let mut wait = |would_gain, seconds| {
            schedule.ripen(|| would_gain, now + Duration::from_secs(seconds));
            schedule.not_before(&Refork::default())
        };
        assert_eq!(
            [wait(true, 0), wait(true, 2), wait(false, 3)],
            [Some(now + RIPENING), Some(now + RIPENING), None]
        );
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
