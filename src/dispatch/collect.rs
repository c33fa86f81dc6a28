//! When a worker should collect garbage between requests.
//!
//! Collecting often keeps a worker allocating from the same few pages, so the rest of its heap stays
//! shared, and it keeps most collections out of requests. It is done only while it is cheap next to them.

use std::time::{Duration, Instant};

use super::Cost;

/// Requests lighter than this leave too little garbage to matter.
const LIGHTEST_REQUEST: Duration = Duration::from_millis(2);
/// A worker serves for this many times as long as it collects, at least.
const WORK_PER_COLLECTION: u32 = 8;

#[derive(Debug, Default)]
pub struct Garbage {
    /// CPU time of the requests since the last collection.
    work: Duration,
    /// How long the last collections took. The shortest counts, since a busy machine only adds to it.
    costs: [Duration; 3],
    since: Option<Instant>,
}

impl Garbage {
    pub fn accrue(&mut self, cost: Cost) {
        self.work += cost.cpu;
    }

    pub fn is_due(&self, typical_cpu: Duration) -> bool {
        let cost = self.costs.into_iter().min().unwrap_or_default();
        typical_cpu >= LIGHTEST_REQUEST && self.work >= cost * WORK_PER_COLLECTION
    }

    pub fn begin(&mut self, now: Instant) {
        self.work = Duration::ZERO;
        self.since = Some(now);
    }

    pub fn end(&mut self, now: Instant) {
        if let Some(since) = self.since.take() {
            self.costs.rotate_left(1);
            self.costs[2] = now.saturating_duration_since(since);
        }
    }

    /// When the collection under way began.
    pub fn since(&self) -> Option<Instant> {
        self.since
    }
}
