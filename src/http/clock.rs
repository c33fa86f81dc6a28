//! The time of day, read once a second and worked out from the monotonic clock in between.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

#[derive(Debug)]
pub struct Clock {
    set_at: Instant,
    since_epoch: Duration,
    next_second: Instant,
    date: String,
}

impl Clock {
    pub fn new(now: Instant, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            set_at: now,
            since_epoch,
            next_second: now + (Duration::from_secs(since_epoch.as_secs() + 1) - since_epoch),
            date: httpdate::fmt_http_date(UNIX_EPOCH + since_epoch),
        }
    }

    /// Whether a new one is needed.
    pub fn is_stale(&self, now: Instant) -> bool {
        now >= self.next_second
    }

    /// For the `Date` header.
    pub fn date(&self) -> &str {
        &self.date
    }

    pub fn since_epoch(&self, now: Instant) -> Duration {
        self.since_epoch + now.saturating_duration_since(self.set_at)
    }
}
