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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_date_goes_stale_when_the_second_turns() {
        let start = Instant::now();
        let after = |millis| start + Duration::from_millis(millis);
        let clock = Clock::new(start, UNIX_EPOCH + Duration::from_millis(784_111_777_900));
        assert_eq!(clock.date(), "Sun, 06 Nov 1994 08:49:37 GMT");
        assert_eq!(clock.since_epoch(after(50)).as_millis(), 784_111_777_950);
        assert!(!clock.is_stale(after(99)) && clock.is_stale(after(100)));
    }
}
