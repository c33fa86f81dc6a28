//! The metrics of routes, with a bounded number of labels.
//!
//! A route loses its label only to a far busier one, and at a bounded rate, so no traffic can make series without end.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::allowance::Allowance;
use crate::routes::{Accounts, Route};
use crate::status;

const MOST_LABELS: usize = 100;
/// Of those, the last are for routes that turn out to leak.
const KEPT_FOR_LEAKS: usize = 10;
/// A path that is made up, crawled or meant for one user comes a few times at most.
const LEAST_REQUESTS: u64 = 10;
/// How many times as busy a route must be as the one whose label it takes.
const FAR_BUSIER: f64 = 4.0;
const REPLACEMENTS: Allowance = Allowance::new(Duration::from_secs(600), 50);

type Labels = [(&'static str, String); 1];
type Metric = (&'static str, &'static str, fn(&status::Route) -> f64);

const COUNTERS: [Metric; 6] = [
    ("route_requests", "Requests of a route", |route| route.requests as f64),
    ("route_errors", "Those that got a 5xx status", |route| route.errors as f64),
    ("route_queue_seconds", "Time that they waited for a worker", |route| route.queue_seconds),
    ("route_run_seconds", "Time that workers took to answer them", |route| route.run_seconds),
    ("route_cpu_seconds", "Their CPU time", |route| route.cpu_seconds),
    ("route_gc_seconds", "Garbage collection while they ran", |route| route.gc_seconds),
];
const GAUGES: [Metric; 4] = [
    ("route_p50_seconds", "The median of a route's last 1,000 requests", |route| route.p50_seconds),
    ("route_p99_seconds", "Their 99th percentile", |route| route.p99_seconds),
    ("route_memory_growth_bytes", "What its requests added to workers", |it| it.memory_growth_bytes as f64),
    ("route_leaking", "1 while it leaks", |route| route.leaking.into()),
];

pub struct RouteMetrics {
    labelled: BTreeSet<String>,
    replacements: Allowance,
}

impl Default for RouteMetrics {
    fn default() -> Self {
        Self { labelled: BTreeSet::new(), replacements: REPLACEMENTS }
    }
}

impl RouteMetrics {
    fn choose_labels(&mut self, routes: &[status::Route], accounts: &mut Accounts, now: Instant) {
        let mut ranked = Vec::new();
        for route in routes.iter().filter(|route| route.requests >= LEAST_REQUESTS) {
            let key = Route::new(route.route.as_str());
            ranked.push((accounts.busyness(&key), key, route));
        }
        ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
        let (mut holders, newcomers): (Vec<_>, Vec<_>) =
            ranked.into_iter().partition(|(.., route)| self.labelled.contains(&route.route));
        holders.retain(|(.., route)| !route.leaking);
        for (busyness, key, route) in newcomers {
            let most = if route.leaking { MOST_LABELS } else { MOST_LABELS - KEPT_FOR_LEAKS };
            if self.labelled.len() >= most {
                let gives_way = |(idlest, ..): &mut (f64, _, _)| {
                    busyness > FAR_BUSIER * idlest.max(1.0) && self.replacements.take(now)
                };
                let Some((_, old_key, old)) = holders.pop_if(gives_way) else { continue };
                self.labelled.remove(&old.route);
                accounts.set_pinned(&old_key, false);
            }
            self.labelled.insert(route.route.clone());
            accounts.set_pinned(&key, true);
        }
    }

    pub fn register(&mut self, accounts: &mut Accounts, registry: &mut Registry) {
        let routes = accounts.figures();
        self.choose_labels(&routes, accounts, Instant::now());
        let labelled = || routes.iter().filter(|route| self.labelled.contains(&route.route));
        let labels = |route: &status::Route| [("route", route.route.clone())];
        for (name, help, value) in COUNTERS {
            let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
            for route in labelled() {
                family.get_or_create(&labels(route)).inc_by(value(route));
            }
            registry.register(name, help, family);
        }
        for (name, help, value) in GAUGES {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for route in labelled() {
                family.get_or_create(&labels(route)).set(value(route));
            }
            registry.register(name, help, family);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routes::Visit;

    #[test]
    fn a_busy_route_takes_an_idle_ones_label_and_series_stay_few() {
        let (mut metrics, mut accounts, now) = (RouteMetrics::default(), Accounts::default(), Instant::now());
        let mut series = BTreeSet::new();
        for number in 0..400 {
            let name = format!("GET /{number}");
            for _ in 0..if number < 200 { 20 } else { 500 } {
                accounts.count(&Route::new(name.as_str()), Visit::default());
            }
            metrics.choose_labels(&accounts.figures(), &mut accounts, now);
            series.extend(metrics.labelled.clone());
        }
        assert!(series.contains("GET /200") && !series.contains("GET /199"));
        assert_eq!((metrics.labelled.len(), series.len()), (90, 90 + 50));
    }
}
