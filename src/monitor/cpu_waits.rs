//! How much of requests' waiting was for a CPU. To a request that looks like I/O, and only the kernel can tell.
//!
//! The kernel counts for a whole worker, and is asked only once that worker's requests have waited for a while.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Monitor;
use super::allowance::Allowance;
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::inspect::{self, CpuTimes};

const WORTH_A_READING: Duration = Duration::from_millis(20);
const READINGS: Allowance = Allowance::new(Duration::from_millis(20), 100);

/// A worker's requests since its last reading.
#[derive(Default)]
pub struct Unread {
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
    readings: Allowance,
}

impl Default for CpuWaits {
    fn default() -> Self {
        Self { pools: FxHashMap::default(), readings: READINGS }
    }
}

impl CpuWaits {
    pub fn of(&self, pool: usize) -> Waited {
        self.pools.get(&pool).copied().unwrap_or_default()
    }
}

impl Monitor {
    /// For a request that has just ended, and has computed for long enough to have had to wait its turn.
    pub(super) fn count_cpu_wait(&mut self, pool: usize, worker: ChildId, request: RequestId, cpu: Duration) {
        let started = self.dispatcher.running(worker).find(|&(it, _)| it == request);
        let (Some((_, started)), Some(link)) = (started, self.links.get_mut(&worker)) else { return };
        let (unread, now) = (&mut link.unread_waits, self.clock.now);
        unread.cpu += cpu;
        unread.waited += now.saturating_duration_since(started).saturating_sub(cpu);
        unread.overlapped |=
            unread.last_end.is_some_and(|end| started < end) || self.dispatcher.running(worker).count() > 1;
        unread.last_end = Some(now);
        if let Some(pid) = link.pid
            && unread.waited >= WORTH_A_READING
            && self.cpu_waits.readings.take(now)
        {
            let overlapped = unread.overlapped;
            let wait = unread.settle(inspect::cpu_times(pid));
            let waited = self.cpu_waits.pools.entry(pool).or_default();
            waited.all += wait;
            if !overlapped {
                waited.alone += wait;
            }
        }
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
