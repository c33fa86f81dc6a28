//! Which memory maps are being read, so that a process that hangs one survey does not hang the next.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const HUNG_AFTER: Duration = Duration::from_secs(5);

static READINGS: Mutex<Vec<(i32, Instant)>> = Mutex::new(Vec::new());

pub struct Reading((i32, Instant));

impl Reading {
    /// None while an earlier reading of this process hangs.
    pub fn begin(pid: i32, now: Instant) -> Option<Self> {
        let mut readings = READINGS.lock().unwrap_or_else(PoisonError::into_inner);
        if readings.iter().any(|&(other, since)| other == pid && now >= since + HUNG_AFTER) {
            return None;
        }
        readings.push((pid, now));
        Some(Self((pid, now)))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        READINGS.lock().unwrap_or_else(PoisonError::into_inner).retain(|&reading| reading != self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_process_whose_reading_hangs_is_passed_over() {
        let start = Instant::now();
        let hung = Reading::begin(-1, start);
        assert!(Reading::begin(-1, start + HUNG_AFTER / 2).is_some());
        assert!(Reading::begin(-1, start + HUNG_AFTER).is_none());
        assert!(Reading::begin(-2, start + HUNG_AFTER).is_some());
        drop(hung);
        assert!(Reading::begin(-1, start + HUNG_AFTER).is_some());
    }
}
