//! Whether the app is short of CPUs: it is when as many workers want one as there are. Every policy asks here.
//!
//! The requests in hand tell at no cost how many workers may want one. Only the kernel can tell a request that
//! computes from one that waits. Asking it takes time, so that is done only while a request waits for the answer.

use std::time::{Duration, Instant};

/// For how long a reading holds, and so how soon a waiting request's CPU is given to another.
pub const FRESH: Duration = Duration::from_millis(2);
/// A reading of more workers holds for longer in proportion, which bounds the monitor's share of a CPU.
const WORKERS_PER_READING: usize = 8;
/// Each reading takes a CPU from a request. So they grow rarer while they find no worker that waits, up to this factor.
const MOST_STRETCH: u32 = 5;
const READINGS_PER_STRETCH: u32 = 4;

fn is_short(workers: usize, cpus: usize) -> bool {
    workers >= cpus
}

/// Whether the next request would leave the app short, beside this many workers with heavy requests.
pub fn is_burst(heavy_workers: usize, cpus: usize) -> bool {
    heavy_workers > 0 && is_short(heavy_workers + 1, cpus)
}

/// Workers that may be computing, and those of them that were when the kernel was last asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Computing {
    pub at_most: usize,
    pub seen: usize,
}

impl Computing {
    /// Workers that there is no need to ask the kernel about.
    pub fn exactly(workers: usize) -> Self {
        Self { at_most: workers, seen: workers }
    }

    pub fn count(&mut self, is_running: bool) {
        self.at_most += 1;
        self.seen += usize::from(is_running);
    }

    pub fn and(self, other: Self) -> Self {
        Self { at_most: self.at_most + other.at_most, seen: self.seen + other.seen }
    }

    /// `None` if only the kernel can tell.
    pub fn is_short_of(self, cpus: usize, is_fresh: bool) -> Option<bool> {
        if is_short(self.at_most, cpus) { is_fresh.then_some(is_short(self.seen, cpus)) } else { Some(false) }
    }
}

/// When the kernel was last asked which workers are running.
#[derive(Debug, Default)]
pub struct Reading {
    holds_until: Option<Instant>,
    /// How many in a row have found every worker running.
    alike: u32,
}

impl Reading {
    pub fn taken(&mut self, workers: Computing, now: Instant) {
        self.alike = if workers.seen == workers.at_most { self.alike.saturating_add(1) } else { 0 };
        let stretch = (1 + self.alike / READINGS_PER_STRETCH).min(MOST_STRETCH);
        self.holds_until =
            Some(now + FRESH * stretch.max(workers.at_most.div_ceil(WORKERS_PER_READING) as u32));
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        self.holds_until.is_some_and(|until| now < until)
    }

    pub fn end(&self) -> Option<Instant> {
        self.holds_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_grow_rarer_until_one_finds_a_worker_that_waits() {
        let (mut reading, now) = (Reading::default(), Instant::now());
        let mut millis_after = |count, seen| {
            (0..count).for_each(|_| reading.taken(Computing { at_most: 2, seen }, now));
            reading.end().map(|end| (end - now).as_millis())
        };
        assert_eq!([millis_after(3, 2), millis_after(99, 2), millis_after(1, 1)], [2, 10, 2].map(Some));
    }
}
