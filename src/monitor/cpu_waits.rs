//! How much of requests' waiting was for a CPU. To a request that looks like I/O, and only the kernel can tell.
//!
//! The kernel counts for a whole worker, and is asked only once that worker's requests have waited for a while.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use crate::child_id::ChildId;
use crate::inspect::{self, CpuTimes};

const WORTH_A_READING: Duration = Duration::from_millis(20);
const READINGS: Allowance = Allowance::new(Duration::from_millis(20), 100);

/// A worker's requests since its last reading.
#[derive(Default)]
struct Unread {
    last_reading: CpuTimes,
    cpu: Duration,
    waited: Duration,
    overlapped: bool,
    last_end: Option<Instant>,
}

impl Unread {
    /// Returns their part of the worker's wait for a CPU, and starts anew.
    fn settle(&mut self, reading: CpuTimes) -> Duration {
        let running = reading.running.saturating_sub(self.last_reading.running);
        let waiting = reading.waiting.saturating_sub(self.last_reading.waiting);
        // The worker also runs, and waits to, for light requests and for collections.
        let part = if running > self.cpu { self.cpu.div_duration_f64(running) } else { 1.0 };
        let wait = waiting.mul_f64(part).min(self.waited);
        *self = Self { last_reading: reading, last_end: self.last_end, ..Self::default() };
        wait
    }
}

#[derive(Clone, Copy, Default)]
pub struct Waited {
    pub all: Duration,
    /// By requests that had a worker to themselves.
    pub alone: Duration,
}

pub struct CpuWaits {
    pools: FxHashMap<usize, Waited>,
    workers: FxHashMap<ChildId, Unread>,
    readings: Allowance,
}

impl Default for CpuWaits {
    fn default() -> Self {
        Self { pools: FxHashMap::default(), workers: FxHashMap::default(), readings: READINGS }
    }
}

impl CpuWaits {
    pub fn of(&self, pool: usize) -> Waited {
        self.pools.get(&pool).copied().unwrap_or_default()
    }

    /// For a request that has just ended, and has computed for long enough to have had to wait its turn.
    pub fn add(&mut self, worker: ChildId, started: Instant, cpu: Duration, has_company: bool, now: Instant) {
        let unread = self.workers.entry(worker).or_default();
        unread.cpu += cpu;
        unread.waited += now.saturating_duration_since(started).saturating_sub(cpu);
        unread.overlapped |= has_company || unread.last_end.is_some_and(|end| started < end);
        unread.last_end = Some(now);
    }

    pub fn read_if_due(&mut self, pool: usize, worker: ChildId, pid: i32, now: Instant) {
        let Some(unread) = self.workers.get_mut(&worker) else { return };
        if unread.waited >= WORTH_A_READING && self.readings.take(now) {
            let overlapped = unread.overlapped;
            let wait = unread.settle(inspect::cpu_times(pid));
            let waited = self.pools.entry(pool).or_default();
            waited.all += wait;
            if !overlapped {
                waited.alone += wait;
            }
        }
    }

    pub fn forget(&mut self, worker: ChildId) {
        self.workers.remove(&worker);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_get_their_part_of_a_workers_wait_and_no_more_than_they_waited() {
        let millis = Duration::from_millis;
        let reading = CpuTimes { running: millis(100), waiting: millis(200) };
        for (cpu, waited, expected) in [(100, 500, 200), (25, 500, 50), (100, 30, 30)] {
            let mut unread = Unread { cpu: millis(cpu), waited: millis(waited), ..Unread::default() };
            assert_eq!(unread.settle(reading), millis(expected));
            unread.waited = millis(500);
            assert_eq!(unread.settle(reading), Duration::ZERO);
        }
    }
}
