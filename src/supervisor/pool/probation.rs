//! Judges a new generation.
//!
//! Workers that crash or never start condemn it at once. Errors alone do not, because an outage or a
//! broken URL causes them too. They start a comparison, in which old and new workers get requests at random
//! over the same stretch of time, and only a clear excess on the new ones counts.
//!
//! New workers that have only failed, or are all stuck, are in doubt when the probation's term is up.
//! That starts a comparison too, which they pass only by answering, or by the old ones failing as well.

use std::time::{Duration, Instant};

use crate::supervisor::messages::Outcome;

/// Crashes and failed starts that condemn a generation.
const STRIKES: u32 = 2;
/// Failures that raise suspicion, if they are also this much of all the new workers' responses.
const SUSPICIOUS_FAILURES: u64 = 3;
const CLEAR_EXCESS: f64 = 0.2;
/// Standard errors by which the new workers must be worse. High, because the test is repeated after
/// every response.
const CERTAINTY: f64 = 4.0;
/// Responses from each side after which a comparison without a clear excess ends.
const FULL_COMPARISON: u64 = 100;
/// The same for a comparison in which the two sides fail alike.
const SHORT_COMPARISON: u64 = 20;
const LONGEST_COMPARISON: Duration = Duration::from_secs(30);
/// Responses after which a generation under no suspicion has served its probation.
const SERVED: u64 = 100;
/// For how long after the term new workers may all be busy, before they count as stuck.
const STUCK: Duration = Duration::from_secs(2);
/// A comparison waits for requests that hang to time out, but for no longer than this past its end.
const LONGEST_WAIT: Duration = Duration::from_secs(90);
/// Either condemns workers that have answered nothing, while old ones only answer.
const HOPELESS_FAILURES: u32 = 7;
const HOPELESS_HANGS: u32 = 2;
const SOUND_ANSWERS: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    responses: u64,
    failures: u64,
}

impl Tally {
    fn rate(self) -> f64 {
        self.failures as f64 / self.responses.max(1) as f64
    }

    fn answers(self) -> u64 {
        self.responses - self.failures
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum Standing {
    #[default]
    Watched,
    Comparing {
        until: Instant,
        /// It began with no excess of errors, so one answer ends it.
        for_doubt: bool,
    },
    Cleared,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fine,
    /// It must not end, and is to be judged again by then.
    InDoubt {
        until: Instant,
    },
    Comparing {
        until: Instant,
    },
    Bad(String),
}

/// How the pool stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// When `refork.probation` is up. `None` while workers are still being replaced.
    pub term: Option<Instant>,
    /// Of the new workers, by whether they owe a response.
    pub some_busy: bool,
    pub all_busy: bool,
    /// There is an old worker, or a mold to fork one from.
    pub has_fallback: bool,
    pub baseline_busy: bool,
}

#[derive(Debug, Default)]
pub struct Probation {
    standing: Standing,
    new: Tally,
    old: Tally,
    /// When a new worker last answered.
    last_answer: Option<Instant>,
    /// Of new workers, before their first answer.
    early_failures: u32,
    early_hangs: u32,
    /// The last verdict hangs on the next response.
    in_doubt: bool,
    strikes: u32,
    last_strike: String,
}

impl Probation {
    pub fn strike(&mut self, why: String) {
        self.strikes += 1;
        self.last_strike = why;
    }

    /// Returns whether the verdict may have changed.
    pub fn record(&mut self, by_new_worker: bool, outcome: Outcome, now: Instant) -> bool {
        match outcome {
            Outcome::Unknown => return self.in_doubt,
            _ if !by_new_worker => {}
            Outcome::Answered | Outcome::Missing => self.last_answer = Some(now),
            _ if self.last_answer.is_some() => {}
            Outcome::Failed => self.early_failures += 1,
            Outcome::Hung => self.early_hangs += 1,
        }
        // In a comparison the two sides must cover the same time, so it counts from the baseline's first response.
        if self.is_comparing() && by_new_worker && self.old.responses == 0 {
            return true;
        }
        let tally = if by_new_worker { &mut self.new } else { &mut self.old };
        tally.responses += 1;
        tally.failures += u64::from(outcome.weight() > 0);
        match self.standing {
            Standing::Watched => self.in_doubt || self.is_suspect() || self.new.responses == SERVED,
            Standing::Comparing { .. } => true,
            Standing::Cleared => false,
        }
    }

    pub fn is_comparing(&self) -> bool {
        matches!(self.standing, Standing::Comparing { .. })
    }

    /// Whether nothing speaks against ending it, as of the last verdict.
    pub fn may_end(&self) -> bool {
        self.standing == Standing::Cleared
            || !(self.is_comparing() || self.in_doubt || self.has_only_failed())
    }

    pub fn is_served(&self) -> bool {
        self.standing == Standing::Cleared
            || self.standing == Standing::Watched && self.new.responses >= SERVED
    }

    pub fn judge(&mut self, facts: Facts, now: Instant) -> Verdict {
        if self.strikes >= STRIKES {
            return Verdict::Bad(self.last_strike.clone());
        }
        let term = facts.term.filter(|&term| now >= term && self.standing != Standing::Cleared);
        self.in_doubt = term.is_some_and(|term| match self.last_answer {
            None => self.has_only_failed() || facts.some_busy,
            Some(answered) => facts.all_busy && answered < term,
        });
        match (self.standing, term.filter(|_| self.in_doubt)) {
            (Standing::Watched, _) if self.is_suspect() => self.begin_comparison(false, now),
            (Standing::Watched, Some(term)) if now < term + STUCK => {
                return Verdict::InDoubt { until: term + STUCK };
            }
            (Standing::Watched, Some(_)) => self.begin_comparison(true, now),
            (Standing::Comparing { for_doubt: true, .. }, None) if self.new.failures == 0 => {
                self.standing = Standing::Watched;
            }
            _ => {}
        }
        match self.standing {
            Standing::Comparing { until, .. } => self.compare(facts, until, now),
            _ => Verdict::Fine,
        }
    }

    fn begin_comparison(&mut self, for_doubt: bool, now: Instant) {
        self.standing = Standing::Comparing { until: now + LONGEST_COMPARISON, for_doubt };
        (self.new, self.old) = Default::default();
    }

    fn compare(&mut self, facts: Facts, until: Instant, now: Instant) -> Verdict {
        let (new, old) = (self.new, self.old);
        let excess = new.rate() - old.rate();
        if excess >= CLEAR_EXCESS && old.responses > 0 && excess >= CERTAINTY * self.standard_error() {
            return Verdict::Bad(format!(
                "new workers failed {} of {} requests, while old ones failed {} of {}",
                new.failures, new.responses, old.failures, old.responses
            ));
        }
        let only_failed = self.has_only_failed();
        let is_hopeless = self.early_failures >= HOPELESS_FAILURES || self.early_hangs >= HOPELESS_HANGS;
        if only_failed && is_hopeless && old.failures == 0 && old.responses >= SOUND_ANSWERS {
            return self.condemn();
        }
        let enough = if excess < CLEAR_EXCESS / 2.0 { SHORT_COMPARISON } else { FULL_COMPARISON };
        if now < until && new.responses.min(old.responses) < enough {
            return Verdict::Comparing { until };
        }
        // If old workers only fail too, going back to them would help nobody.
        let is_outage = old.failures > 0 && old.answers() == 0 || !facts.has_fallback;
        let is_pending = if only_failed { old.responses == 0 && facts.baseline_busy } else { self.in_doubt };
        match () {
            () if is_outage || !(only_failed || self.in_doubt) => {
                (self.standing, self.in_doubt) = (Standing::Cleared, false);
                Verdict::Fine
            }
            () if is_pending && now < until + LONGEST_WAIT => {
                Verdict::Comparing { until: until + LONGEST_WAIT }
            }
            () => self.condemn(),
        }
    }

    fn condemn(&self) -> Verdict {
        let old = format!("while old ones answered {} of {}", self.old.answers(), self.old.responses);
        Verdict::Bad(match self.early_failures + self.early_hangs {
            failures @ 1.. if self.last_answer.is_none() => {
                format!("new workers failed or hung on every request ({failures}), {old}")
            }
            _ => format!("new workers were stuck, {old}"),
        })
    }

    fn has_only_failed(&self) -> bool {
        self.last_answer.is_none() && self.early_failures + self.early_hangs > 0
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

    fn idle(term: Option<Instant>) -> Facts {
        Facts { term, has_fallback: true, ..Facts::default() }
    }

    /// How many of 1,000 seeded rolls are undone, when each side fails at these rates.
    fn undone(new_rate: f64, old_rate: f64) -> usize {
        let now = Instant::now();
        let is_undone = |&seed: &u64| {
            let (mut random, mut probation) = (fastrand::Rng::with_seed(seed), Probation::default());
            while !probation.is_served() {
                let new = !probation.is_comparing() || random.bool();
                let fails = random.f64() < if new { new_rate } else { old_rate };
                probation.record(new, if fails { Outcome::Failed } else { Outcome::Answered }, now);
                if matches!(probation.judge(idle(None), now), Verdict::Bad(_)) {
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
    fn a_comparison_with_no_traffic_ends_against_workers_that_have_only_failed() {
        for answered in [true, false] {
            let (now, mut probation) = (Instant::now(), Probation::default());
            probation.record(true, if answered { Outcome::Answered } else { Outcome::Failed }, now);
            (0..SUSPICIOUS_FAILURES).for_each(|_| _ = probation.record(true, Outcome::Failed, now));
            assert_eq!(
                probation.judge(idle(None), now),
                Verdict::Comparing { until: now + LONGEST_COMPARISON }
            );
            assert_eq!(probation.judge(idle(None), now + LONGEST_COMPARISON) == Verdict::Fine, answered);
        }
    }

    #[test]
    fn busy_workers_pass_with_their_first_answer_after_the_term() {
        let (now, mut probation) = (Instant::now(), Probation::default());
        let busy = Facts { some_busy: true, all_busy: true, ..idle(Some(now + STUCK)) };
        probation.record(true, Outcome::Answered, now);
        assert!(
            matches!(probation.judge(busy, now + STUCK), Verdict::InDoubt { .. }) && !probation.may_end()
        );
        assert!(matches!(probation.judge(busy, now + STUCK * 2), Verdict::Comparing { .. }));
        assert!(probation.record(true, Outcome::Answered, now + STUCK * 3));
        assert!(probation.judge(busy, now + STUCK * 3) == Verdict::Fine && probation.may_end());
    }

    #[test]
    fn workers_that_hang_with_no_timeout_never_pass() {
        let (now, mut probation) = (Instant::now(), Probation::default());
        let stuck = Facts { some_busy: true, all_busy: true, ..idle(Some(now)) };
        let mut verdict = probation.judge(stuck, now);
        probation.record(false, Outcome::Answered, now);
        while let Verdict::InDoubt { until } | Verdict::Comparing { until } = verdict {
            verdict = probation.judge(stuck, until);
        }
        assert!(matches!(verdict, Verdict::Bad(_)));
    }
}
