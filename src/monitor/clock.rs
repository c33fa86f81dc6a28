//! The time, less any stretch in which the monitor itself did not run.
//!
//! When a container is frozen or a laptop sleeps, the workers stand still too. Their deadlines must
//! not all have passed when it wakes.

use std::time::{Duration, Instant};

/// Waking this much later than asked is a pause, and not a busy machine.
const PAUSE: Duration = Duration::from_secs(1);
/// A pause shows only as waking late, so no wait is long.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct Clock {
    /// For workers' deadlines.
    pub now: Instant,
    /// For clients' deadlines, since they were not paused.
    pub real: Instant,
}

impl Clock {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { now, real: now }
    }

    /// How long to wait for the earlier of a deadline on each of the two scales.
    pub fn wait(&self, own: Option<Instant>, real: Option<Instant>) -> Duration {
        let left = |deadline: Option<Instant>, now| {
            deadline.map_or(LONGEST_WAIT, |at| at.saturating_duration_since(now))
        };
        left(own, self.now).min(left(real, self.real)).min(LONGEST_WAIT)
    }

    /// Reads the time, after a wait of `asked` at most.
    pub fn wake(&mut self, asked: Duration) {
        let elapsed = self.real.elapsed();
        self.real += elapsed;
        self.now += if elapsed > asked + PAUSE { asked } else { elapsed };
    }
}
