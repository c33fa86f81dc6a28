//! Bounds how often something is done, and lets a burst through.

use std::time::{Duration, Instant};

pub struct Allowance {
    interval: Duration,
    burst: u32,
    /// When all that has been taken will have been earned back.
    repaid: Option<Instant>,
}

impl Allowance {
    pub const fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, repaid: None }
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let repaid = self.repaid.map_or(now, |repaid| repaid.max(now)) + self.interval;
        let is_allowed = repaid <= now + self.interval * self.burst;
        if is_allowed {
            self.repaid = Some(repaid);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_in_each_interval() {
        let (second, start) = (Duration::from_secs(1), Instant::now());
        let mut allowance = Allowance::new(second, 10);
        let taken = [0, 1, 4, 100].map(|at| (0..50).filter(|_| allowance.take(start + second * at)).count());
        assert_eq!(taken, [10, 1, 3, 10]);
    }
}
