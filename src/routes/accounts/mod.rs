//! Each route's account: its requests, where their time went, and the memory that they added to workers.
//!
//! The table is bounded. When it is full, the routes with the fewest recent requests are added to `other`.

mod leak;
mod ledger;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Route;
use crate::child_id::ChildId;
use crate::status;
use leak::Leak;
pub use ledger::Company;
use ledger::{Ledger, Settled};

const MOST_ROUTES: usize = 512;
/// The requests that a route's percentiles are of.
const RECENT: usize = 1000;
/// After this many requests of all routes, those before count half as much towards being busy.
const HALF_LIFE: u32 = 10_000;

/// One request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Visit {
    /// None if the client left before there was one.
    pub status: Option<u16>,
    pub queue: Duration,
    pub run: Duration,
    pub cpu: Duration,
    pub gc: Duration,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    requests: u64,
    errors: u64,
    queue: Duration,
    run: Duration,
    cpu: Duration,
    gc: Duration,
    growth: u64,
}

impl Sums {
    fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.errors += more.errors;
        self.queue += more.queue;
        self.run += more.run;
        self.cpu += more.cpu;
        self.gc += more.gc;
        self.growth = self.growth.saturating_add(more.growth);
    }
}

#[derive(Default)]
struct Account {
    sums: Sums,
    /// In seconds: a ring, once it is full.
    latencies: Vec<f32>,
    leak: Leak,
    is_pinned: bool,
    /// Its requests, of which the older ones count less.
    busyness: f64,
}

impl Account {
    fn count(&mut self, Visit { status, queue, run, cpu, gc }: Visit) {
        let (latency, oldest) = ((queue + run).as_secs_f32(), self.sums.requests as usize % RECENT);
        match self.latencies.len() {
            RECENT => self.latencies[oldest] = latency,
            _ => self.latencies.push(latency),
        }
        self.busyness += 1.0;
        let errors = status.is_some_and(|status| status >= 500).into();
        self.sums.add(Sums { requests: 1, errors, queue, run, cpu, gc, growth: 0 });
    }

    fn figures(&self, route: &Route, unsettled: u64) -> status::Route {
        let mut latencies = self.latencies.clone();
        let [p50_seconds, p99_seconds] = [50, 99].map(|rank| match (latencies.len() * rank).div_ceil(100) {
            0 => 0.0,
            place => {
                (f64::from(*latencies.select_nth_unstable_by(place - 1, f32::total_cmp).1) * 1e6).round()
                    / 1e6
            }
        });
        let seconds = |time: Duration| time.as_micros() as f64 / 1e6;
        // Many routes together are no culprit.
        let leak = self.leak.bytes_per_request().filter(|_| *route != Route::other());
        status::Route {
            route: route.to_string(),
            requests: self.sums.requests,
            errors: self.sums.errors,
            p50_seconds,
            p99_seconds,
            queue_seconds: seconds(self.sums.queue),
            run_seconds: seconds(self.sums.run),
            cpu_seconds: seconds(self.sums.cpu),
            gc_seconds: seconds(self.sums.gc),
            memory_growth_bytes: self.sums.growth.saturating_add(unsettled),
            leak_bytes_per_request: leak,
            leaking: leak.is_some(),
            ..status::Route::default()
        }
    }
}

type Table = FxHashMap<Route, Account>;

#[derive(Default)]
pub struct Accounts {
    table: Table,
    ledgers: FxHashMap<ChildId, Ledger>,
    since_halving: u32,
}

impl Accounts {
    pub fn count(&mut self, route: &Route, visit: Visit) {
        self.since_halving += 1;
        if self.since_halving == HALF_LIFE {
            self.since_halving = 0;
            for account in self.table.values_mut() {
                // A route that has come twice stays ahead of paths that are made up.
                account.busyness = (account.busyness / 2.0).max(account.busyness.min(2.0));
            }
        }
        if let Some(account) = self.table.get_mut(route) {
            return account.count(visit);
        }
        // As for routes themselves, a path that the app does not have teaches nothing.
        let route = if matches!(visit.status, Some(404 | 405)) { Route::other() } else { route.clone() };
        if self.table.len() >= MOST_ROUTES && !self.table.contains_key(&route) {
            self.make_room();
        }
        self.table.entry(route).or_default().count(visit);
    }

    fn make_room(&mut self) {
        let other = Route::other();
        let loose = self.table.iter().filter(|(route, account)| !account.is_pinned && **route != other);
        let mut loose: Vec<_> = loose.map(|(route, account)| (account.busyness, route.clone())).collect();
        loose.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
        for (_, route) in loose.into_iter().take(MOST_ROUTES / 4) {
            let sums = self.table.remove(&route).unwrap_or_default().sums;
            self.table.entry(other.clone()).or_default().sums.add(sums);
        }
    }

    /// A pinned route stays in the table. It is for a small part of the table's size.
    pub fn set_pinned(&mut self, route: &Route, is_pinned: bool) {
        if let Some(account) = self.table.get_mut(route) {
            account.is_pinned = is_pinned;
        }
    }

    /// About how many requests a route has had lately.
    pub fn busyness(&self, route: &Route) -> f64 {
        self.table.get(route).map_or(0.0, |account| account.busyness)
    }

    /// Those with the most requests first.
    pub fn figures(&self) -> Vec<status::Route> {
        let mut unsettled = FxHashMap::<&Route, u64>::default();
        for (route, bytes) in self.ledgers.values().flat_map(Ledger::unsettled) {
            *unsettled.entry(route).or_default() += bytes;
        }
        let of = |(route, account): (_, &Account)| {
            account.figures(route, unsettled.get(route).copied().unwrap_or(0))
        };
        let mut figures: Vec<_> = self.table.iter().map(of).collect();
        figures.sort_by_key(|route| Reverse(route.requests));
        figures
    }
}

/// Workers' memory. `resident` is what no file backs, which copying a shared page leaves as it is.
impl Accounts {
    /// `is_cold` if the app has much warming up left to do in it.
    pub fn open(&mut self, worker: ChildId, resident: Option<u64>, is_cold: bool) {
        self.ledgers.insert(worker, Ledger::new(resident, is_cold));
    }

    pub fn close(&mut self, worker: ChildId) {
        if let Some(mut ledger) = self.ledgers.remove(&worker) {
            ledger.settle_all(|settled| book(&mut self.table, settled));
        }
    }

    /// `route` is None for a request that is not traffic.
    pub fn served(&mut self, worker: ChildId, route: Option<&Route>, cpu: Duration, company: Company) {
        if let Some(ledger) = self.ledgers.get_mut(&worker) {
            ledger.served(route.cloned(), cpu, company, |settled| book(&mut self.table, settled));
        }
    }

    pub fn measured(&mut self, worker: ChildId, resident: u64) {
        if let Some(ledger) = self.ledgers.get_mut(&worker) {
            ledger.measured(resident, |route| usual(&self.table, route));
        }
    }

    /// Whether it has grown much since this last said so.
    pub fn has_grown(&mut self, worker: ChildId) -> bool {
        self.ledgers.get_mut(&worker).is_some_and(Ledger::has_grown)
    }

    /// `kept` is by how much its live memory has grown since its last collection, if it can tell.
    pub fn collected(&mut self, worker: ChildId, resident: Option<u64>, kept: Option<i64>) {
        resident.into_iter().for_each(|resident| self.measured(worker, resident));
        if let Some(ledger) = self.ledgers.get_mut(&worker) {
            ledger.collected(kept, |route| usual(&self.table, route));
        }
    }

    /// The routes that have grown a worker, most first. `running` are to blame for what has not been measured yet.
    pub fn growers(&self, worker: ChildId, resident: Option<u64>, running: &[&Route]) -> Vec<(Route, u64)> {
        self.ledgers.get(&worker).map(|ledger| ledger.growers(resident, running)).unwrap_or_default()
    }
}

fn usual(table: &Table, route: &Route) -> u64 {
    table.get(route).map_or(0, |account| account.leak.usual())
}

fn book(table: &mut Table, Settled { route, bytes, evidence }: Settled) {
    if let Some(account) = table.get_mut(&route) {
        account.sums.growth = account.sums.growth.saturating_add(bytes);
        evidence.into_iter().for_each(|bytes| account.leak.record(bytes));
    }
}
