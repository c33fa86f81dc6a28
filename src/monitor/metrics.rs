//! Prometheus metrics. Their names and labels are public, like the status JSON.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::route_metrics::RouteMetrics;
use crate::front::{Delivery, Record};
use crate::loss::Loss;
use crate::routes::Accounts;
use crate::status::{Pool, ProcessMemory, Status};
use crate::supervisor::Count;

type Labels = Vec<(&'static str, String)>;

const BUCKETS: [f64; 15] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const WORKER_STATES: [&str; 8] =
    ["idle", "busy", "collecting", "blocked", "promoting", "starting", "draining", "exiting"];
const JOB_STATES: [&str; 4] = ["starting", "running", "stopping", "waiting"];

pub struct Metrics {
    registry: Registry,
    pools: Vec<String>,
    /// By pool.
    queue_time: Vec<Histogram>,
    latency: Histogram,
    /// From 1xx to 5xx.
    responses: [Counter; 5],
    exits: Family<Labels, Counter>,
    reforks: Family<Labels, Counter>,
    undone: Family<Labels, Counter>,
    blocked: Family<Labels, Counter>,
    jobs_lost: Counter,
    routes: RouteMetrics,
}

impl Metrics {
    pub fn new(pools: Vec<String>) -> Self {
        let mut registry = Registry::with_prefix("refork");
        let queue = Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
        let queue_time =
            pools.iter().map(|pool| queue.get_or_create_owned(&vec![("pool", pool.clone())])).collect();
        registry.register("queue_time_seconds", "Time that whole requests waited for a worker", queue);
        let latency = Histogram::new(BUCKETS);
        registry.register(
            "request_duration_seconds",
            "Time from a whole request to the end of its response",
            latency.clone(),
        );
        let mut counters = |name: &str, help: &str| {
            let family = Family::<Labels, Counter>::default();
            registry.register(name, help, family.clone());
            family
        };
        let classes = counters("responses", "Responses, by the class of their status");
        let responses =
            [1, 2, 3, 4, 5].map(|class| classes.get_or_create_owned(&vec![("status", format!("{class}xx"))]));
        let exits = counters("worker_exits", "Workers that have exited, by reason");
        let reforks = counters("reforks", "Rolls onto a new mold, by cause");
        let undone = counters("reforks_undone", "Rolls that were undone");
        let blocked = counters("promotions_blocked", "Promotions that were tried and did not happen");
        let jobs_lost = Counter::default();
        registry.register(
            "jobs_lost",
            "Background jobs of the monitor that were given up",
            jobs_lost.clone(),
        );
        let metrics = Self {
            jobs_lost,
            routes: RouteMetrics::default(),
            registry,
            pools,
            queue_time,
            latency,
            responses,
            exits,
            reforks,
            undone,
            blocked,
        };
        // A series that first appears at 1 shows no increase.
        for pool in 0..metrics.pools.len() {
            for count in Count::all() {
                metrics.counter(pool, count);
            }
        }
        metrics
    }

    pub fn queued(&self, pool: usize, waited: Duration) {
        self.queue_time[pool].observe(waited.as_secs_f64());
    }

    /// A client that left before there was a response does not count.
    pub fn ended(&self, record: &Record) {
        let Some(&Delivery { status: Some(status), duration, .. }) = record.delivery() else { return };
        self.latency.observe(duration.as_secs_f64());
        self.responses[usize::from(status / 100).clamp(1, 5) - 1].inc();
    }

    pub fn count(&self, pool: usize, count: Count) {
        self.counter(pool, count).inc();
    }

    pub fn job_lost(&self) {
        self.jobs_lost.inc();
    }

    fn counter(&self, pool: usize, count: Count) -> Counter {
        let (family, label) = match count {
            Count::Exit(reason) => (&self.exits, Some(("reason", reason.name()))),
            Count::Refork(cause) => (&self.reforks, Some(("cause", cause.name()))),
            Count::Undo => (&self.undone, None),
            Count::Blocked => (&self.blocked, None),
        };
        let mut labels = vec![("pool", self.pools[pool].clone())];
        labels.extend(label.map(|(name, value)| (name, value.to_owned())));
        family.get_or_create_owned(&labels)
    }

    pub fn render(
        &mut self,
        status: &Status,
        accounts: &mut Accounts,
        losses: impl Fn(Loss) -> u64,
    ) -> String {
        let (mut text, mut snapshot) = (String::new(), snapshot(status, losses));
        self.routes.register(accounts, &mut snapshot);
        // Writing to a string cannot fail.
        let _ = encode_registry(&mut text, &self.registry).and_then(|()| encode(&mut text, &snapshot));
        text
    }
}

/// The metrics that are read off the status at each scrape.
fn snapshot(status: &Status, losses: impl Fn(Loss) -> u64) -> Registry {
    let mut registry = Registry::with_prefix("refork");
    let by_pool = |value: fn(&Pool) -> f64| {
        status.pools.iter().map(move |pool| (vec![("pool", pool.name.clone())], value(pool)))
    };
    let mut gauge = |name: &str, help: &str, values: &mut dyn Iterator<Item = (Labels, f64)>| {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        registry.register(name, help, family);
    };
    let mut workers = status.pools.iter().flat_map(|pool| {
        WORKER_STATES.map(|state| {
            let all = status.workers.iter().chain(&status.other_workers);
            let count = all.filter(|worker| worker.pool == pool.name && worker.state == state).count();
            (vec![("pool", pool.name.clone()), ("state", state.to_owned())], count as f64)
        })
    });
    gauge("workers", "Workers, by state", &mut workers);
    gauge("workers_wanted", "Workers that the pool should have", &mut by_pool(|pool| pool.workers as f64));
    gauge("generation", "The pool's generation", &mut by_pool(|pool| pool.generation.into()));
    let is_blocked = |pool: &Pool| (pool.promotion.state == "blocked").into();
    gauge("promotion_blocked", "1 while something keeps the pool from reforking", &mut by_pool(is_blocked));
    gauge(
        "kept_routes",
        "Routes that the heir is kept from",
        &mut by_pool(|pool| pool.kept_routes.len() as f64),
    );
    let held_back = |pool: &Pool| pool.held_back_routes.len() as f64;
    gauge("held_back_routes", "Slow routes that wait so that others find a worker", &mut by_pool(held_back));
    gauge(
        "shedding",
        "1 while the pool is overloaded, and sheds requests",
        &mut by_pool(|pool| pool.shedding.into()),
    );
    gauge("queue_depth", "Requests that wait for a worker", &mut by_pool(|pool| pool.queue.depth as f64));
    let by_worker = |value: fn(&ProcessMemory) -> u64| {
        status.workers.iter().map(move |worker| {
            let labels = vec![("pool", worker.pool.clone()), ("worker", worker.id.to_string())];
            (labels, value(&worker.process.memory) as f64)
        })
    };
    gauge("worker_pss_bytes", "A worker's proportional set size", &mut by_worker(|memory| memory.pss_bytes));
    gauge("worker_private_bytes", "A worker's private memory", &mut by_worker(|memory| memory.private_bytes));
    let job_names: BTreeSet<_> = status.jobs.iter().map(|job| &job.name).collect();
    let of_job = |name: &String| status.jobs.iter().filter(|job| job.name == *name).collect::<Vec<_>>();
    let mut processes = job_names.iter().flat_map(|&name| {
        JOB_STATES.map(|state| {
            let count = of_job(name).iter().filter(|job| job.state == state).count();
            (vec![("name", name.clone()), ("state", state.to_owned())], count as f64)
        })
    });
    gauge("job_processes", "A job's processes, by state", &mut processes);
    let pss = |name| of_job(name).iter().map(|job| job.memory.pss_bytes as f64).sum();
    let mut sizes = job_names.iter().map(|&name| (vec![("name", name.clone())], pss(name)));
    gauge("job_pss_bytes", "The proportional set size of a job's processes", &mut sizes);
    let restarts = Family::<Labels, Counter>::default();
    // A process that is stopping shares its post with its successor.
    let posts: BTreeSet<_> = status.jobs.iter().map(|job| (&job.name, job.number, job.restarts)).collect();
    for (name, _, count) in posts {
        restarts.get_or_create(&vec![("name", name.clone())]).inc_by(count);
    }
    registry.register("job_restarts", "Restarts of a job's processes, but for those of reloads", restarts);
    let memory = &status.memory;
    for (name, help, value) in [
        ("connections", "Open client connections", status.connections as u64),
        ("memory_pss_bytes", "Proportional set size of all processes", memory.pss_bytes),
        ("memory_private_bytes", "Private memory of all processes", memory.private_bytes),
    ] {
        let gauge = Gauge::<u64, AtomicU64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    }
    for (name, help, values) in [
        ("request_cpu_seconds", "CPU time of requests", by_pool(|pool| pool.cpu_seconds)),
        ("request_wall_seconds", "Wall time of requests in their workers", by_pool(|pool| pool.wall_seconds)),
    ] {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        registry.register(name, help, family);
    }
    let dropped = Family::<Labels, Counter>::default();
    for loss in Loss::ALL {
        dropped.get_or_create(&vec![("reason", loss.name().to_owned())]).inc_by(losses(loss));
    }
    registry.register("dropped", "Requests and connections that were refused, shed or given up", dropped);
    let lines = Counter::<u64>::default();
    lines.inc_by(crate::log::dropped_lines());
    registry.register("log_dropped_lines", "Lines that a log could not take", lines);
    registry
}
