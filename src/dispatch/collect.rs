//! When a worker should collect garbage between requests.
//!
//! Collecting often keeps a worker allocating from the same few pages, so the rest of its heap stays
//! shared, and it keeps most collections out of requests. It is done only while it is cheap next to them.
//!
//! While requests wait for a moment, a few collections are put off: those requests are the slowest of all.
//!
//! A worker that is growing is also *probed*: it collects more often for a while, since only a collection
//! shows which requests keep memory.

use std::time::{Duration, Instant};

use super::usage::Cost;

/// Requests lighter than this leave too little garbage to matter.
const LIGHTEST_REQUEST: Duration = Duration::from_millis(2);
/// A worker serves for this many times as long as it collects, at least.
const WORK_PER_COLLECTION: u32 = 8;
/// Heavy requests pay ahead for the collections after lighter ones, up to this many.
const SAVED_COLLECTIONS: u32 = 4;
/// What is given back has to be faulted in again, and most of it is what a rare large request left.
const COLLECTIONS_PER_TRIM: u32 = 4;
/// For this many requests in a row. Each takes fresh pages, which stay private until the next refork.
const MOST_PUT_OFF: u32 = 2;
const PROBED_REQUESTS: u32 = 100;

#[derive(Debug, Default)]
pub struct Garbage {
    /// CPU time of requests that no collection has been set against.
    work: Duration,
    /// What the last collections cost. The least counts, since a major one among them is not the rule.
    costs: [Duration; 3],
    since: Option<Instant>,
    /// For how many more requests.
    probed: u32,
    /// Collections since memory was last given back.
    untrimmed: u32,
    put_off: u32,
}

impl Garbage {
    pub fn accrue(&mut self, cost: Cost) {
        (self.work, self.probed) = (self.work + cost.cpu, self.probed.saturating_sub(1));
    }

    pub fn probe(&mut self) {
        self.probed = PROBED_REQUESTS;
    }

    pub fn is_probed(&self) -> bool {
        self.probed > 0
    }

    pub fn is_due(&self, typical_cpu: Duration) -> bool {
        (typical_cpu >= LIGHTEST_REQUEST || self.is_probed()) && self.work >= self.price()
    }

    /// Returns whether a collection that is due may wait for one more request.
    pub fn put_off(&mut self) -> bool {
        self.put_off += 1;
        self.put_off <= MOST_PUT_OFF
    }

    /// Returns whether it should also give free memory back to the kernel.
    pub fn begin(&mut self, may_trim: bool, now: Instant) -> bool {
        self.put_off = 0;
        self.work = self.work.saturating_sub(self.price()).min(self.price() * SAVED_COLLECTIONS);
        self.since = Some(now);
        let trims = may_trim && self.untrimmed + 1 >= COLLECTIONS_PER_TRIM;
        self.untrimmed = if trims { 0 } else { self.untrimmed.saturating_add(1) };
        trims
    }

    /// Without the worker's own figure for its CPU time, the wait for a CPU counts too.
    pub fn end(&mut self, cpu: Option<Duration>, now: Instant) {
        if let Some(since) = self.since.take() {
            let wall = now.saturating_duration_since(since);
            self.costs.rotate_left(1);
            self.costs[2] = cpu.map_or(wall, |cpu| cpu.min(wall));
        }
    }

    /// When the collection under way began.
    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    /// The work that pays for one collection.
    fn price(&self) -> Duration {
        self.costs.into_iter().min().unwrap_or_default() * WORK_PER_COLLECTION
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100 requests are followed by a collection of 5 ms that waits 50 ms for a CPU.
    fn collections(request_millis: &[u64]) -> usize {
        let (mut garbage, now) = (Garbage::default(), Instant::now());
        let requests = request_millis.iter().cycle().take(100).map(|&millis| Duration::from_millis(millis));
        let collects = |&cpu: &Duration| {
            garbage.accrue(Cost { cpu, wall: cpu });
            let due = garbage.is_due(cpu);
            if due {
                garbage.begin(true, now);
                garbage.end(Some(Duration::from_millis(5)), now + Duration::from_millis(55));
            }
            due
        };
        requests.filter(collects).count()
    }

    #[test]
    fn heavy_requests_pay_for_the_collections_after_light_ones() {
        assert_eq!(collections(&[200, 10, 10]), 100);
    }

    #[test]
    fn a_trim_that_is_left_out_comes_at_the_next_chance() {
        let (mut garbage, now) = (Garbage::default(), Instant::now());
        let trims = [true, true, true, false, false, true, true].map(|may_trim| garbage.begin(may_trim, now));
        assert_eq!(trims, [false, false, false, false, false, true, false]);
    }

    #[test]
    fn collecting_takes_a_bounded_share_of_the_time() {
        assert_eq!(collections(&[10]), 3 + 97 / 4);
    }
}
