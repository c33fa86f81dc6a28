//! Tells lasting overload from a burst, by the clients that give up in the queue.
//!
//! Under overload the oldest request is the one whose client is about to leave, so the newest goes first.
//! Nobody is refused for that: a request that is passed over waits until its client has left, or has
//! outstayed the others and so shown that it is patient.

use std::time::{Duration, Instant};

/// A client that leaves sooner has not given up because of the queue.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
const MOST_PATIENCE: Duration = Duration::from_secs(24);
/// For how long requests must have been waiting with no break.
const LASTING: Duration = Duration::from_secs(1);
/// Clients that must have given up, with no long gap between them.
const EVIDENCE: usize = 4;
const LONGEST_GAP: Duration = Duration::from_secs(3);

/// Of one line of the queue, for as long as it is not empty.
#[derive(Debug, Default)]
pub struct Overload {
    first_seen: Option<Instant>,
    last_give_up: Option<Instant>,
    give_ups: usize,
    /// How long the last of those clients had waited.
    waits: [Duration; 8],
}

impl Overload {
    pub fn gave_up(&mut self, arrived: Instant, now: Instant) {
        let waited = now.saturating_duration_since(arrived);
        if waited < LEAST_PATIENCE {
            return;
        }
        if !self.is_recent(now) {
            *self = Self { first_seen: Some(arrived), ..Self::default() };
        }
        self.waits[self.give_ups % self.waits.len()] = waited.min(MOST_PATIENCE);
        (self.give_ups, self.last_give_up) = (self.give_ups + 1, Some(now));
    }

    pub fn end(&mut self) {
        if self.give_ups > 0 {
            *self = Self::default();
        }
    }

    /// How long clients wait before they give up, if there is overload.
    pub fn patience(&self, now: Instant) -> Option<Duration> {
        let is_lasting = self.give_ups >= EVIDENCE && self.last_give_up? >= self.first_seen? + LASTING;
        self.waits.into_iter().max().filter(|_| is_lasting && self.is_recent(now))
    }

    /// Whether the newest request goes before the oldest, which arrived then.
    pub fn passes_over(&self, oldest: Instant, queue_age: Option<Duration>, now: Instant) -> bool {
        self.patience(now).is_some_and(|patience| {
            let proof = patience + patience / 4;
            now < oldest + queue_age.map_or(proof, |age| proof.min(age / 2))
        })
    }

    fn is_recent(&self, now: Instant) -> bool {
        self.last_give_up.is_some_and(|last| now < last + LONGEST_GAP)
    }
}
