//! When the supervisor next has work, if no event comes.
//!
//! Parts keep their own deadlines, and compare them with the time when they advance. Once all have come
//! to rest, each sets its timers here. A timer that rings for nothing only costs one look.

use std::time::Instant;

#[derive(Debug)]
pub struct Timers {
    set_at: Instant,
    next: Option<Instant>,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        Self { set_at: now, next: None }
    }

    /// Times that have passed have been dealt with, and are left out.
    pub fn set(&mut self, times: impl IntoIterator<Item = Instant>) {
        self.next = times.into_iter().filter(|&time| time > self.set_at).chain(self.next).min();
    }

    pub fn next(&self) -> Option<Instant> {
        self.next
    }
}
