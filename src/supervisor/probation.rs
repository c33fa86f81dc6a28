//! Judges a new generation.
//!
//! Workers that crash or never start condemn it at once. Errors alone do not, because an outage or a
//! broken URL causes them too. They start a trial, in which old and new workers get requests at random
//! over the same stretch of time, and only a clear excess on the new ones counts.

use std::time::{Duration, Instant};

/// Crashes and failed starts that condemn a generation.
const STRIKES: u32 = 2;
/// Failures that raise suspicion, if they are also this much of all the new workers' responses.
const SUSPICIOUS_FAILURES: u64 = 3;
const CLEAR_EXCESS: f64 = 0.2;
/// Standard errors by which the new workers must be worse. High, because the test is repeated after
/// every response.
const CERTAINTY: f64 = 4.0;
/// Responses from each side after which a trial without a clear excess ends.
const FULL_TRIAL: u64 = 100;
/// The same for a trial in which the two sides fail alike.
const SHORT_TRIAL: u64 = 20;
const LONGEST_TRIAL: Duration = Duration::from_secs(30);
/// Responses after which a generation under no suspicion has served its probation.
const SERVED: u64 = 100;

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    responses: u64,
    failures: u64,
}

impl Tally {
    fn rate(self) -> f64 {
        self.failures as f64 / self.responses.max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum Standing {
    #[default]
    Watched,
    OnTrial {
        until: Instant,
    },
    Cleared,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fine,
    OnTrial { until: Instant },
    Bad(String),
}

#[derive(Debug, Default)]
pub struct Probation {
    standing: Standing,
    new: Tally,
    old: Tally,
    strikes: u32,
    last_strike: String,
}

impl Probation {
    pub fn strike(&mut self, why: String) {
        self.strikes += 1;
        self.last_strike = why;
    }

    /// Returns whether the verdict may have changed.
    pub fn record(&mut self, by_new_worker: bool, failed: bool) -> bool {
        // In a trial the two sides must cover the same time, so it counts from the witness's first response.
        if self.is_on_trial() && by_new_worker && self.old.responses == 0 {
            return false;
        }
        let tally = if by_new_worker { &mut self.new } else { &mut self.old };
        tally.responses += 1;
        tally.failures += u64::from(failed);
        match self.standing {
            Standing::Watched => self.is_suspect() || self.new.responses == SERVED,
            Standing::OnTrial { .. } => true,
            Standing::Cleared => false,
        }
    }

    pub fn is_on_trial(&self) -> bool {
        matches!(self.standing, Standing::OnTrial { .. })
    }

    pub fn is_served(&self) -> bool {
        self.standing == Standing::Cleared
            || self.standing == Standing::Watched && self.new.responses >= SERVED
    }

    pub fn judge(&mut self, now: Instant) -> Verdict {
        if self.strikes >= STRIKES {
            return Verdict::Bad(self.last_strike.clone());
        }
        if self.standing == Standing::Watched && self.is_suspect() {
            self.standing = Standing::OnTrial { until: now + LONGEST_TRIAL };
            (self.new, self.old) = Default::default();
        }
        let Standing::OnTrial { until } = self.standing else { return Verdict::Fine };
        let (new, old) = (self.new, self.old);
        let excess = new.rate() - old.rate();
        if excess >= CLEAR_EXCESS && old.responses > 0 && excess >= CERTAINTY * self.standard_error() {
            return Verdict::Bad(format!(
                "new workers failed {} of {} requests, while old ones failed {} of {}",
                new.failures, new.responses, old.failures, old.responses
            ));
        }
        let enough = if excess < CLEAR_EXCESS / 2.0 { SHORT_TRIAL } else { FULL_TRIAL };
        if now >= until || new.responses.min(old.responses) >= enough {
            self.standing = Standing::Cleared;
            return Verdict::Fine;
        }
        Verdict::OnTrial { until }
    }

    fn is_suspect(&self) -> bool {
        self.new.failures >= SUSPICIOUS_FAILURES && self.new.rate() >= CLEAR_EXCESS
    }

    /// Of the difference between the two rates, if both sides were alike.
    fn standard_error(&self) -> f64 {
        let (new, old) = (self.new, self.old);
        let pooled =
            Tally { responses: new.responses + old.responses, failures: new.failures + old.failures }.rate();
        (pooled * (1.0 - pooled) * (1.0 / new.responses as f64 + 1.0 / old.responses as f64)).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 seeded rolls are undone, when each side fails at these rates.
    fn undone(new_rate: f64, old_rate: f64) -> usize {
        let now = Instant::now();
        let is_undone = |&seed: &u64| {
            let (mut random, mut probation) = (fastrand::Rng::with_seed(seed), Probation::default());
            while !probation.is_served() {
                let new = !probation.is_on_trial() || random.bool();
                probation.record(new, random.f64() < if new { new_rate } else { old_rate });
                if matches!(probation.judge(now), Verdict::Bad(_)) {
                    return true;
                }
            }
            false
        };
        (0..1000).filter(is_undone).count()
    }

    #[test]
    fn a_generation_that_alone_fails_is_undone() {
        assert_eq!(undone(1.0, 0.0), 1000);
        assert!(undone(0.5, 0.0) >= 990);
    }

    #[test]
    fn an_outage_undoes_nothing() {
        assert_eq!(undone(1.0, 1.0), 0);
    }

    #[test]
    fn a_broken_url_undoes_nothing() {
        assert_eq!(undone(0.3, 0.3), 0);
        assert_eq!(undone(0.05, 0.0), 0);
    }

    #[test]
    fn a_trial_with_no_traffic_ends() {
        let (now, mut probation) = (Instant::now(), Probation::default());
        for _ in 0..SUSPICIOUS_FAILURES {
            probation.record(true, true);
        }
        assert_eq!(probation.judge(now), Verdict::OnTrial { until: now + LONGEST_TRIAL });
        assert_eq!(probation.judge(now + LONGEST_TRIAL), Verdict::Fine);
    }
}
