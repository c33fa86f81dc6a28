//! Keeps a freshly booted app from warming up in every worker at once.
//!
//! A cold worker's first requests take many times as long as later ones, and the first refork makes
//! that work unnecessary for all workers but one. While every CPU is already running a worker, waking
//! another finishes nothing sooner and slows those that are warming. So the request waits for them.
//! The same goes for another thread of a busy worker.

use std::time::{Duration, Instant};

/// If the workers finish nothing for this long, they are not just warming up.
const STALL: Duration = Duration::from_secs(3);
/// If no refork has come after this many requests, the cold workers have to warm up by themselves.
const REQUESTS: u32 = 400;
/// An app whose requests are this light is warm enough.
const LIGHT_REQUEST: Duration = Duration::from_millis(5);
/// For how long a look at the CPUs holds.
const FRESH: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Advice {
    Wake,
    Hold,
    /// Find out whether the CPUs are all taken.
    Sense,
}

#[derive(Debug, Default)]
pub struct WarmUp {
    requests_left: u32,
    last_done: Option<Instant>,
    crowded: Option<(bool, Instant)>,
}

impl WarmUp {
    pub fn begin(&mut self) {
        self.requests_left = REQUESTS;
    }

    pub fn count_request(&mut self, typical_cpu: Duration, now: Instant) {
        self.last_done = Some(now);
        self.requests_left =
            if typical_cpu < LIGHT_REQUEST { 0 } else { self.requests_left.saturating_sub(1) };
    }

    pub fn sensed(&mut self, crowded: bool, now: Instant) {
        self.crowded = Some((crowded, now));
    }

    /// For a request that arrived then, and finds no warm worker idle.
    pub fn advise(&mut self, arrived: Instant, now: Instant) -> Advice {
        let stalled = now >= self.last_done.map_or(arrived, |done| done.max(arrived)) + STALL;
        match self.crowded.filter(|&(_, at)| now < at + FRESH) {
            _ if self.requests_left == 0 || stalled => Advice::Wake,
            Some((true, _)) => Advice::Hold,
            Some((false, _)) => {
                self.crowded = None;
                Advice::Wake
            }
            None => Advice::Sense,
        }
    }
}
