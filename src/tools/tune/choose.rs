//! Which setup to recommend. Nothing here does I/O.
//!
//! The field narrows in steps. Setups that failed more than others go first, then those clearly
//! slower, then those with a clearly worse tail, then those clearly larger. Of the rest the present
//! setup wins, or else the simplest. "Clearly" means by more than the noise.

use serde::Serialize;

use super::figures::{Figures, Trial};

/// The smallest differences that count, as shares: two runs can agree by luck.
const FLOOR: Margins = Margins { throughput: 0.10, tail: 0.30, memory: 0.05 };
/// Below this many milliseconds, tails differ by scheduling alone.
const TAIL_SLACK: f64 = 2.0;
/// A percentile says little unless this many requests lie beyond it.
const TAIL_SAMPLES: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Margins {
    pub throughput: f64,
    pub tail: f64,
    pub memory: f64,
}

/// How trials are compared.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Yardstick {
    /// The highest that the number of requests supports.
    pub tail_percentile: f64,
    /// How far two runs of one setup were apart.
    pub noise: Margins,
    pub margins: Margins,
}

/// Why a setup was passed over.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Recommended,
    /// As good, within the noise.
    Tied,
    Larger,
    WorseTail,
    Slower,
    Failures,
}

impl Yardstick {
    pub fn from_two_runs(first: &Figures, second: &Figures) -> Self {
        let samples = first.steady_requests.min(second.steady_requests) as f64;
        let tail_percentile = [99.0, 95.0, 90.0]
            .into_iter()
            .find(|percentile| samples * (100.0 - percentile) / 100.0 >= TAIL_SAMPLES)
            .unwrap_or(75.0);
        let gap = |figure: &dyn Fn(&Figures) -> f64| {
            let (one, other) = (figure(first), figure(second));
            // Of the smaller, as margins are applied. A figure of 0 must not make it endless.
            (one - other).abs() / one.min(other).max((one + other) / 100.0).max(f64::EPSILON)
        };
        let noise = Margins {
            throughput: gap(&|figures| figures.throughput),
            tail: gap(&|figures| figures.latency(tail_percentile)),
            memory: gap(&|figures| figures.pss_bytes as f64),
        };
        // The standard deviation of the gap between two counts of random events.
        let chance = (2.0 / first.throughput_requests.max(1) as f64).sqrt();
        let margins = Margins {
            throughput: FLOOR.throughput.max(2.0 * noise.throughput).max(chance),
            tail: FLOOR.tail.max(2.0 * noise.tail),
            memory: FLOOR.memory.max(2.0 * noise.memory),
        };
        Self { tail_percentile, noise, margins }
    }

    pub fn tail(&self, figures: &Figures) -> f64 {
        figures.latency(self.tail_percentile)
    }

    pub fn is_slower(&self, one: &Figures, other: &Figures) -> bool {
        one.throughput * (1.0 + self.margins.throughput) < other.throughput
    }

    pub fn has_worse_tail(&self, one: &Figures, other: &Figures) -> bool {
        let (one, other) = (self.tail(one), self.tail(other));
        one > other * (1.0 + self.margins.tail) && one > other + TAIL_SLACK
    }

    pub fn is_larger(&self, one: &Figures, other: &Figures) -> bool {
        one.pss_bytes as f64 > other.pss_bytes as f64 * (1.0 + self.margins.memory)
    }

    /// The standing of each trial. The first is the present setup. Exactly one is recommended.
    fn rank(&self, trials: &[&Trial]) -> Vec<Standing> {
        type Loses<'a> = &'a dyn Fn(&Figures, &Figures) -> bool;
        let steps: [(Standing, Loses<'_>); 4] = [
            (Standing::Failures, &fails_more),
            (Standing::Slower, &|one, other| self.is_slower(one, other)),
            (Standing::WorseTail, &|one, other| self.has_worse_tail(one, other)),
            (Standing::Larger, &|one, other| self.is_larger(one, other)),
        ];
        let mut standings = vec![Standing::Tied; trials.len()];
        let mut field: Vec<usize> = (0..trials.len()).collect();
        for (standing, loses) in steps {
            let rivals = field.clone();
            field.retain(|&one| {
                let beaten = |&other: &usize| loses(&trials[one].figures, &trials[other].figures);
                let out = rivals.iter().any(beaten);
                if out {
                    standings[one] = standing;
                }
                !out
            });
        }
        let preference = |&index: &usize| {
            let (setup, present) = (&trials[index].setup, &trials[0].setup);
            (setup != present, setup.model, setup.workers.most, setup.schedule != present.schedule)
        };
        if let Some(best) = field.into_iter().min_by_key(preference) {
            standings[best] = Standing::Recommended;
        }
        standings
    }

    /// As `rank`, but a schedule that loses to another on the same workers is judged by that. Its
    /// standing then says what the schedule costs, and not that other workers were faster.
    pub fn standings(&self, trials: &[&Trial]) -> Vec<Standing> {
        let mut standings = self.rank(trials);
        let same_workers = |(_, trial): &(usize, &Trial)| trial.setup.shape() == trials[0].setup.shape();
        let (places, schedules): (Vec<_>, Vec<_>) =
            trials.iter().copied().enumerate().filter(same_workers).unzip();
        for (place, standing) in places.into_iter().zip(self.rank(&schedules)) {
            let lost = |standing| !matches!(standing, Standing::Recommended | Standing::Tied);
            if lost(standing) && lost(standings[place]) {
                standings[place] = standing;
            }
        }
        standings
    }

    pub fn best<'a>(&self, trials: &[&'a Trial]) -> &'a Trial {
        let best = self.rank(trials).iter().position(|standing| *standing == Standing::Recommended);
        trials[best.expect("every step keeps its best")]
    }
}

/// Broken URLs fail under any setup, so only failures beyond chance count. If `other` had none, one does.
fn fails_more(one: &Figures, other: &Figures) -> bool {
    let expected = one.requests as f64 * other.failures as f64 / other.requests.max(1) as f64;
    one.failures as f64 > expected + 3.0 * expected.sqrt()
}

#[cfg(test)]
mod tests;
