//! Keeps a freshly booted app from warming up in every worker at once.
//!
//! A cold worker's first requests take many times as long as later ones, and the first refork makes
//! that work unnecessary for all workers but one. While every CPU is already running a worker, waking
//! another finishes nothing sooner and slows those that are warming. So the request waits for them.
//! The same goes for another thread of a busy worker.

use std::time::{Duration, Instant};

use super::cpus::Saturation;

/// If the workers finish nothing for this long, they are not just warming up.
const STALL: Duration = Duration::from_secs(3);
/// If no refork has come after this many requests, the cold workers have to warm up by themselves.
const REQUESTS: u32 = 400;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Advice {
    Wake,
    Hold,
    /// Find out whether the CPUs are saturated.
    Sense,
}

#[derive(Debug, Default)]
pub struct WarmUp {
    requests_left: u32,
    last_done: Option<Instant>,
    saturation: Saturation,
}

impl WarmUp {
    pub fn begin(&mut self) {
        self.requests_left = REQUESTS;
    }

    /// An app whose requests are light is warm enough.
    pub fn count_request(&mut self, are_heavy: bool, now: Instant) {
        self.last_done = Some(now);
        self.requests_left = if are_heavy { self.requests_left.saturating_sub(1) } else { 0 };
    }

    pub fn sensed(&mut self, is_saturated: bool, now: Instant) {
        self.saturation.read(is_saturated, now);
    }

    /// For a request that arrived then, and finds no warm worker idle.
    pub fn advise(&mut self, arrived: Instant, now: Instant) -> Advice {
        let stalled = now >= self.last_done.map_or(arrived, |done| done.max(arrived)) + STALL;
        if self.requests_left == 0 || stalled {
            return Advice::Wake;
        }
        match self.saturation.take(now) {
            Some(true) => Advice::Hold,
            Some(false) => Advice::Wake,
            None => Advice::Sense,
        }
    }
}
