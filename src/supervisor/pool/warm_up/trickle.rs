//! Chooses the live requests that a new release's canary gets, and says when it has had enough.

use std::time::{Duration, Instant};

use crate::supervisor::messages::Outcome;

/// Of the routes that it has served, it is offered one request in this many.
const SHARE: u32 = 3;
const ENOUGH: u32 = 100;
/// Traffic of fewer than [`Traffic`]'s requests in this time would warm nothing in good time.
const QUIET: Duration = Duration::from_secs(2);
/// Once it has served a few, it sits out a lull that is longer by this, since requests come at random.
const LULL: Duration = Duration::from_secs(3);
const A_FEW: u32 = 3;
/// Failures of the old release, if they are also half of its responses, that make the new one urgent.
const URGENT: u32 = 3;

/// When a pool last answered live requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    times: [Option<Instant>; 4],
    oldest: usize,
}

impl Traffic {
    pub fn count(&mut self, now: Instant) {
        self.times[self.oldest] = Some(now);
        self.oldest = (self.oldest + 1) % self.times.len();
    }

    /// From when it is too little for a trickle, if no more comes. `None` if it already is.
    pub fn ends(&self, now: Instant) -> Option<Instant> {
        Some(self.times[self.oldest]? + QUIET).filter(|&end| now < end)
    }
}

#[derive(Clone, Copy)]
pub struct Trickle {
    until: Instant,
    turn: u32,
    served: u32,
    /// Clients that waited for the canary send nothing meanwhile, so that is no lull.
    last_answer: Instant,
    old_responses: u32,
    old_failures: u32,
}

impl Trickle {
    pub fn new(longest: Duration, now: Instant) -> Self {
        Self { until: now + longest, turn: 0, served: 0, last_answer: now, old_responses: 0, old_failures: 0 }
    }

    pub fn served(&self) -> u32 {
        self.served
    }

    /// Whether a request that has just come is offered to the canary.
    pub fn offers(&mut self, is_new: bool) -> bool {
        self.turn += 1;
        // Never two in a row, so that the old release keeps serving whatever the paths are.
        let is_offered = self.turn >= if is_new { 2 } else { SHARE };
        if is_offered {
            self.turn = 0;
        }
        is_offered
    }

    pub fn responded(&mut self, by_canary: bool, outcome: Outcome, now: Instant) {
        match outcome {
            Outcome::Unknown => {}
            _ if by_canary => {
                self.served += 1;
                self.last_answer = now;
            }
            _ => {
                self.old_responses += 1;
                self.old_failures += u32::from(outcome.weight() > 0);
            }
        }
    }

    /// When it ends, if nothing happens. `is_busy` if the canary is running a request.
    pub fn end(&self, traffic: &Traffic, is_busy: bool, now: Instant) -> Instant {
        let is_urgent = self.old_failures >= URGENT && 2 * self.old_failures >= self.old_responses;
        if self.served >= ENOUGH || is_urgent {
            return now;
        }
        if is_busy {
            return self.until;
        }
        let lull = if self.served < A_FEW { Duration::ZERO } else { LULL };
        let quiet = traffic.times[traffic.oldest].map_or(now, |time| time + QUIET + lull);
        quiet.max(self.last_answer + QUIET / 2).min(self.until)
    }
}
