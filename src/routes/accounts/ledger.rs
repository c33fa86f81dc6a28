//! Puts one worker's growth down to the requests that it has served.
//!
//! Two things are measured. *Resident* memory can be read after any request. But it counts garbage, and
//! misses a leak for as long as that fits into free blocks of the heap. *Live* memory has neither fault, and
//! only a worker that has just collected garbage can tell it. So it replaces the other where it is known.
//!
//! A request's entry stays open for a while, since what it left may be freed after the next ones.
//!
//! Where requests overlap, resident memory cannot tell whose growth it is: it rises when the hungriest of them
//! peaks, whichever has kept memory. That growth is booked, and is no evidence of a leak.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::routes::Route;

/// Open entries, and those of them that stay open once their live memory is known.
const MOST_OPEN: usize = 32;
const STAY_OPEN: usize = 4;
/// Growth by this much is worth looking into.
const STEP: u64 = 4 << 20;
/// While a cold worker compiles and fills its caches, each request keeps up to this much for each millisecond of CPU.
const WARMING_BYTES: u64 = 4 << 10;
const COLD_REQUESTS: u32 = 200;
/// Overlapping requests that may share one measurement of live memory, and still be told apart in the long run.
const MOST_SHARERS: usize = 5;
const MOST_GROWERS: usize = 128;
/// No worker grows by more at once, whatever it says.
const MOST_BYTES: i64 = 1 << 40;

#[derive(Clone, Copy)]
enum Measure {
    Resident,
    Live,
}

/// What else a worker runs.
#[derive(Clone, Copy, Default)]
pub struct Company {
    pub threads: u32,
    /// Another request was still running when this one ended.
    pub has_others: bool,
}

#[derive(Clone, Copy, Default)]
struct Grower {
    bytes: u64,
    times: u32,
}

struct Entry {
    route: Option<Route>,
    /// By measure.
    bytes: [u64; 2],
    counts: Measure,
    /// What warming up would explain.
    excused: u64,
    /// What it is charged with may be that of requests which ran beside it.
    is_blurred: bool,
}

impl Entry {
    fn kept(&self) -> u64 {
        self.bytes[self.counts as usize]
    }

    /// Against a limit, garbage that the allocator has not given back counts too.
    fn added(&self) -> u64 {
        self.bytes[0].max(self.bytes[1])
    }
}

pub struct Settled {
    pub route: Route,
    pub bytes: u64,
    /// What of that speaks of a leak. None if that cannot be told, or if the route may still be loading what it needs.
    pub evidence: Option<u64>,
}

pub struct Ledger {
    open: VecDeque<Entry>,
    resident: Option<u64>,
    /// Resident memory at the last step.
    mark: Option<u64>,
    /// Requests since each measure was last taken.
    unmeasured: [usize; 2],
    /// Freed memory of entries that were no longer open. Growing back by as much is no growth.
    slack: [u64; 2],
    growers: FxHashMap<Route, Grower>,
    cold_requests: u32,
    /// That of the last request.
    company: Company,
}

impl Ledger {
    pub fn new(resident: Option<u64>, is_cold: bool) -> Self {
        Self {
            open: VecDeque::new(),
            resident,
            mark: resident,
            unmeasured: [0; 2],
            slack: [0; 2],
            growers: FxHashMap::default(),
            cold_requests: if is_cold { COLD_REQUESTS } else { 0 },
            company: Company::default(),
        }
    }

    pub fn served(
        &mut self,
        route: Option<Route>,
        cpu: Duration,
        company: Company,
        mut book: impl FnMut(Settled),
    ) {
        while self.open.len() >= MOST_OPEN
            || self.open.len() > self.unmeasured[Measure::Live as usize].saturating_add(STAY_OPEN)
        {
            self.settle_oldest(&mut book);
        }
        let excused = if self.cold_requests > 0 { cpu.as_millis() as u64 * WARMING_BYTES } else { 0 };
        self.cold_requests = self.cold_requests.saturating_sub(1);
        let is_blurred = company.has_others || self.company.has_others;
        self.company = company;
        self.open.push_back(Entry { route, bytes: [0; 2], counts: Measure::Resident, excused, is_blurred });
        self.unmeasured = self.unmeasured.map(|count| count.saturating_add(1));
    }

    pub fn settle_all(&mut self, mut book: impl FnMut(Settled)) {
        while !self.open.is_empty() {
            self.settle_oldest(&mut book);
        }
    }

    fn settle_oldest(&mut self, book: &mut impl FnMut(Settled)) {
        let Some(entry) = self.open.pop_front() else { return };
        let (bytes, added) = (entry.kept(), entry.added());
        let Some(route) = entry.route else { return };
        let mut is_loading = false;
        if added > 0 {
            if self.growers.len() >= MOST_GROWERS && !self.growers.contains_key(&route) {
                let least = self.growers.values().map(|grower| grower.bytes).min();
                self.growers.retain(|_, grower| Some(grower.bytes) != least);
            }
            let grower = self.growers.entry(route.clone()).or_default();
            // Each thread has caches, connections and a part of the heap of its own to fill.
            is_loading = grower.times < self.company.threads.max(1);
            grower.bytes = grower.bytes.saturating_add(added);
            grower.times = grower.times.saturating_add(1);
        }
        let unexcused = if bytes > entry.excused { bytes } else { 0 };
        let evidence = (!is_loading && !entry.is_blurred).then_some(unexcused);
        book(Settled { route, bytes, evidence });
    }

    /// `usual` is what a request of a route keeps as a rule.
    pub fn measured(&mut self, resident: u64, usual: impl Fn(&Route) -> u64) {
        let change = resident as i64 - self.resident.replace(resident).unwrap_or(resident) as i64;
        let requests = std::mem::take(&mut self.unmeasured[Measure::Resident as usize]);
        self.change(Measure::Resident, change, requests.max(1), usual);
    }

    /// True once for each step of growth.
    pub fn has_grown(&mut self) -> bool {
        let has_grown = self.resident.zip(self.mark).is_some_and(|(resident, mark)| resident >= mark + STEP);
        if has_grown {
            self.mark = self.resident;
        }
        has_grown
    }

    pub fn collected(&mut self, kept: Option<i64>, usual: impl Fn(&Route) -> u64) {
        let requests = std::mem::take(&mut self.unmeasured[Measure::Live as usize]);
        // Otherwise some of them have been settled by their resident memory.
        if let Some(change) = kept.filter(|_| requests <= self.open.len()) {
            for entry in self.open.iter_mut().rev().take(requests) {
                entry.counts = Measure::Live;
            }
            self.change(Measure::Live, change.clamp(-MOST_BYTES, MOST_BYTES), requests, usual);
            if requests <= MOST_SHARERS {
                for entry in self.open.iter_mut().rev().take(requests) {
                    entry.is_blurred = false;
                }
            }
        }
    }

    fn change(&mut self, measure: Measure, change: i64, requests: usize, usual: impl Fn(&Route) -> u64) {
        let (measure, bytes) = (measure as usize, change.unsigned_abs());
        if change < 0 {
            self.slack[measure] = self.slack[measure].saturating_add(self.give_back(measure, bytes));
        } else {
            let regrown = bytes.min(self.slack[measure]);
            self.slack[measure] -= regrown;
            self.share_out(measure, bytes - regrown, requests, usual);
        }
    }

    /// Each of the last `requests` gets what is usual for it. The rest goes by their resident memory, or evenly.
    fn share_out(&mut self, measure: usize, bytes: u64, requests: usize, usual: impl Fn(&Route) -> u64) {
        if bytes == 0 {
            return;
        }
        let first = self.open.len().saturating_sub(requests);
        let overlap = self.open.range(first..).any(|entry| entry.is_blurred);
        let weigh = |entry: &Entry| {
            (entry.route.as_ref().map_or(0, &usual), if overlap { 1 } else { entry.bytes[0] + 1 })
        };
        let weights: Vec<_> = self.open.range(first..).map(weigh).collect();
        let (all_usual, all_resident) =
            weights.iter().fold((0, 0), |sums, it| (sums.0 + it.0, sums.1 + it.1));
        let expected = bytes.min(all_usual);
        let part = |bytes: u64, weight: u64, all: u64| {
            (u128::from(bytes) * u128::from(weight) / u128::from(all.max(1))) as u64
        };
        for (entry, (usual, resident)) in self.open.range_mut(first..).zip(weights) {
            entry.bytes[measure] +=
                part(expected, usual, all_usual) + part(bytes - expected, resident, all_resident);
        }
    }

    /// What is freed was most likely taken in one piece, and lately. Returns what no open entry had taken.
    fn give_back(&mut self, measure: usize, mut bytes: u64) -> u64 {
        while bytes > 0 {
            let holders =
                self.open.iter_mut().rev().map(|entry| &mut entry.bytes[measure]).filter(|held| **held > 0);
            let Some(held) = holders.min_by_key(|held| held.abs_diff(bytes)) else { break };
            let freed = bytes.min(*held);
            (*held, bytes) = (*held - freed, bytes - freed);
        }
        bytes
    }

    pub fn unsettled(&self) -> impl Iterator<Item = (&Route, u64)> {
        self.open.iter().filter_map(|entry| Some((entry.route.as_ref()?, entry.kept())))
    }

    pub fn growers(&self, resident: Option<u64>, running: &[&Route]) -> Vec<(Route, u64)> {
        let unmeasured = resident.zip(self.resident).map_or(0, |(now, before)| now.saturating_sub(before));
        let running = running.iter().map(|&route| (route, unmeasured / running.len() as u64));
        let open = self.open.iter().filter_map(|entry| Some((entry.route.as_ref()?, entry.added())));
        let mut growers: FxHashMap<_, _> =
            self.growers.iter().map(|(route, grower)| (route.clone(), grower.bytes)).collect();
        for (route, bytes) in open.chain(running).filter(|&(_, bytes)| bytes > 0) {
            *growers.entry(route.clone()).or_default() += bytes;
        }
        let mut growers = Vec::from_iter(growers);
        growers.sort_by_key(|&(_, bytes)| Reverse(bytes));
        growers
    }
}
