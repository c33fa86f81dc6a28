//! Whether the app is short of CPUs. Every policy that depends on that asks here.
//!
//! Two things can be known. A *burst* is foreseen from the requests in hand, at no cost, and a refork gives
//! way to it. Which workers are *running* is read from the kernel, which alone can tell a request that
//! computes from one that waits. Reading it takes time, so it is asked only while a request waits for the answer.

use std::time::{Duration, Instant};

/// For how long a reading holds, and so how soon a waiting request's CPU is given to another.
const FRESH: Duration = Duration::from_millis(2);
/// A reading of more workers holds for longer in proportion, which bounds the monitor's share of a CPU.
const WORKERS_PER_READING: usize = 8;

/// Whether this many workers with heavy requests take every CPU, or will with the next request.
pub fn is_burst(heavy_workers: usize, cpus: usize) -> bool {
    heavy_workers >= (cpus - 1).max(1)
}

/// When the kernel was last asked which workers are running.
#[derive(Debug, Default)]
pub struct Reading {
    holds_until: Option<Instant>,
}

impl Reading {
    pub fn taken(&mut self, workers: usize, now: Instant) {
        self.holds_until = Some(now + FRESH * workers.div_ceil(WORKERS_PER_READING).max(1) as u32);
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        self.holds_until.is_some_and(|until| now < until)
    }

    pub fn end(&self) -> Option<Instant> {
        self.holds_until
    }
}
