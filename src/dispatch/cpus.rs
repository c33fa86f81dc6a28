//! Whether the app is short of CPUs. Every policy that depends on that asks here.
//!
//! Two things can be known. A *burst* is foreseen from the requests in hand, at no cost, and a refork gives
//! way to it. *Saturation* is read from the kernel, which alone can tell a request that computes from one
//! that waits. Reading it takes time, so only a warm-up asks.

use std::time::{Duration, Instant};

/// A lighter request fits into one time slice, so other processes hardly slow it.
pub const HEAVY_REQUEST: Duration = Duration::from_millis(5);
/// For how long a reading holds.
const FRESH: Duration = Duration::from_millis(20);

/// Whether this many workers with heavy requests take every CPU, or will with the next request.
pub fn is_burst(heavy_workers: usize, cpus: usize) -> bool {
    heavy_workers >= (cpus - 1).max(1)
}

/// Whether every CPU was running a process of the app, when the monitor last looked.
#[derive(Debug, Default)]
pub struct Saturation {
    reading: Option<(bool, Instant)>,
}

impl Saturation {
    pub fn read(&mut self, is_saturated: bool, now: Instant) {
        self.reading = Some((is_saturated, now));
    }

    /// `None` if it has to be read again. A free CPU is good for one request only.
    pub fn take(&mut self, now: Instant) -> Option<bool> {
        let (is_saturated, _) = self.reading.filter(|&(_, at)| now < at + FRESH)?;
        self.reading.take_if(|_| !is_saturated);
        Some(is_saturated)
    }
}
