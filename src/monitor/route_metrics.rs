//! The metrics of routes, with a bounded number of labels.
//!
//! A route that has been given a label keeps it, so no traffic can make series come and go.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::routes::{Accounts, Route};
use crate::status;

const MOST_LABELS: usize = 100;
/// Of those, the last are for routes that turn out to leak.
const KEPT_FOR_LEAKS: usize = 10;
/// A path that is made up comes once.
const LEAST_REQUESTS: u64 = 2;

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

#[derive(Default)]
pub struct RouteMetrics {
    labelled: BTreeSet<String>,
}

impl RouteMetrics {
    pub fn register(&mut self, accounts: &mut Accounts, registry: &mut Registry) {
        let routes = accounts.figures();
        for route in routes.iter().filter(|route| route.requests >= LEAST_REQUESTS) {
            let most = if route.leaking { MOST_LABELS } else { MOST_LABELS - KEPT_FOR_LEAKS };
            if self.labelled.len() < most && self.labelled.insert(route.route.clone()) {
                accounts.pin(&Route::new(route.route.as_str()));
            }
        }
        let labelled = || routes.iter().filter(|route| self.labelled.contains(&route.route));
        let labels = |route: &status::Route| [("route", route.route.clone())];
        for (name, help, value) in COUNTERS {
            let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
            labelled().for_each(|route| _ = family.get_or_create(&labels(route)).inc_by(value(route)));
            registry.register(name, help, family);
        }
        for (name, help, value) in GAUGES {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            labelled().for_each(|route| _ = family.get_or_create(&labels(route)).set(value(route)));
            registry.register(name, help, family);
        }
    }
}
