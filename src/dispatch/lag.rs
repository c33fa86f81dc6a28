//! How long requests lie unread in workers that have room for them.
//!
//! A worker with an event loop or with threads takes many requests, so they wait in it and not in the queue.

use std::time::{Duration, Instant};

/// So that it takes several requests to raise the mean.
const LONGEST_SAMPLE: Duration = Duration::from_millis(40);
/// For how long the mean holds after a request.
const FRESH: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub struct Lag {
    mean: Duration,
    as_of: Option<Instant>,
}

impl Lag {
    pub fn record(&mut self, lag: Duration, now: Instant) {
        self.mean = (self.mean * 7 + lag.min(LONGEST_SAMPLE)) / 8;
        self.as_of = Some(now);
    }

    pub fn is_at_least(&self, limit: Duration, now: Instant) -> bool {
        self.mean >= limit && self.as_of.is_some_and(|as_of| now < as_of + FRESH)
    }
}
