//! Waits that double with each failure.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    /// The last wait, and when it ends.
    current: Option<(Duration, Instant)>,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, current: None }
    }

    /// Starts a wait, and returns it. Failures during a wait share its cause, so they do not add to it.
    /// After a calm of twice the longest wait, earlier failures are forgotten.
    pub fn fail(&mut self, now: Instant) -> Duration {
        let wait = match self.current {
            Some((_, end)) if now < end => return end - now,
            Some((last, end)) if now < end + self.longest * 2 => (last * 2).min(self.longest),
            _ => self.first,
        };
        self.current = Some((wait, now + wait));
        wait
    }

    pub fn fail_for_at_least(&mut self, least: Duration, now: Instant) {
        let wait = self.fail(now).max(least);
        self.current = Some((wait, now + wait));
    }

    pub fn reset(&mut self) {
        self.current = None;
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.end().is_none_or(|end| now >= end)
    }

    pub fn end(&self) -> Option<Instant> {
        self.current.map(|(_, end)| end)
    }
}
