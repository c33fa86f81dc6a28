//! Gives what is known of each request to the access log, the metrics and its route's account.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::json;

use super::allowance::Allowance;
use super::cpu_waits::{CpuWaits, Waited};
use super::links::Links;
use super::metrics::Metrics;
use super::requests::Pending;
use crate::child_id::ChildId;
use crate::dispatch::{Dispatcher, RequestId};
use crate::front::{Front, Record};
use crate::log;
use crate::loss::{Loss, Losses};
use crate::routes::{Accounts, Company, Route};
use crate::status::{self, Status};

/// Reading a worker's memory takes some microseconds, which is nothing beside a request of this CPU time.
const WORTH_A_READING: Duration = Duration::from_millis(1);
const LIGHT_READINGS: Allowance = Allowance::new(Duration::from_millis(50), 2000);
/// A request that has run for longer is most likely a stream, which keeps little and may never end.
const LONGEST_COMPANY: Duration = Duration::from_secs(30);
/// In the log, of a worker that is past its limit.
const NAMED_ROUTES: usize = 3;

pub struct Accounting {
    accounts: Accounts,
    metrics: Option<Metrics>,
    losses: Losses,
    cpu_waits: CpuWaits,
    /// For reading a worker's memory after a light request.
    light_readings: Allowance,
}

/// A request whose cost has just been told.
pub struct Served<'a> {
    pub worker: ChildId,
    pub request: RequestId,
    pub pending: &'a Pending,
    pub cpu: Duration,
    /// Of its worker.
    pub threads: u32,
}

impl Accounting {
    pub fn new(metrics: Option<Metrics>) -> Self {
        let (accounts, losses, cpu_waits) = Default::default();
        Self { accounts, metrics, losses, cpu_waits, light_readings: LIGHT_READINGS }
    }

    pub fn metrics(&self) -> Option<&Metrics> {
        self.metrics.as_ref()
    }

    pub fn tick(&mut self, now: Instant) {
        self.losses.tick(now);
    }

    pub fn add_worker(&mut self, worker: ChildId, memory: Option<u64>, generation: u32) {
        self.accounts.open(worker, memory, generation <= 1);
    }

    pub fn remove_worker(&mut self, worker: ChildId) {
        self.accounts.close(worker);
        self.cpu_waits.forget(worker);
    }

    pub fn collected(&mut self, worker: ChildId, memory: Option<u64>, kept: Option<i64>) {
        self.accounts.collected(worker, memory, kept);
    }

    pub fn left_queue(&self, pending: &Pending, now: Instant) {
        if let Some(metrics) = self.metrics().filter(|_| !pending.is_warm_up()) {
            metrics.queued(pending.pool(), pending.record().waited(now));
        }
    }

    pub fn lost(
        &mut self,
        loss: Loss,
        message: &str,
        now: Instant,
        describe: impl FnOnce(log::Event) -> log::Event,
    ) {
        self.losses.record(loss, now, message, describe);
    }

    pub fn answered_by_front(&self, record: &Record, front: &Front) {
        if let Some(metrics) = &self.metrics {
            metrics.ended(record);
        }
        front.log_access(record);
    }

    /// The client is through with the request.
    pub fn delivered(&mut self, pending: &mut Pending, is_released: bool, front: &Front) {
        if let Some(metrics) = &self.metrics {
            metrics.ended(pending.record());
        }
        if pending.record().awaits_cpu() && front.logs_cpu_time() {
            pending.log_later();
        } else {
            front.log_access(pending.record());
        }
        if is_released {
            self.close(pending, front);
        }
    }

    /// Both the client and the workers are through with the request.
    pub fn close(&mut self, pending: &Pending, front: &Front) {
        if pending.is_unlogged() {
            front.log_access(pending.record());
        }
        if let Some((route, visit)) = pending.record().visit().filter(|_| !pending.is_warm_up()) {
            self.accounts.count(route, visit);
        }
    }

    /// Returns whether the worker has grown.
    pub fn served(
        &mut self,
        served: Served<'_>,
        dispatcher: &Dispatcher,
        links: &Links,
        now: Instant,
    ) -> bool {
        let Served { worker, request, pending, cpu, threads } = served;
        let route = pending.record().route().filter(|_| !pending.is_warm_up());
        let running = || dispatcher.running(worker);
        let has_others =
            running().any(|(other, started)| other != request && now < started + LONGEST_COMPANY);
        self.accounts.served(worker, route, cpu, Company { threads, has_others });
        if cpu >= WORTH_A_READING
            && route.is_some()
            && let Some((_, started)) = running().find(|&(it, _)| it == request)
        {
            self.cpu_waits.add(worker, started, cpu, running().count() > 1, now);
            if let Some(pid) = links.pid(worker) {
                self.cpu_waits.read_if_due(pending.pool(), worker, pid, now);
            }
        }
        if cpu < WORTH_A_READING && !self.light_readings.take(now) {
            return false;
        }
        if let Some(bytes) = links.anonymous_memory(worker) {
            self.accounts.measured(worker, bytes);
        }
        self.accounts.has_grown(worker)
    }

    /// Adds the routes that have grown the worker most.
    pub fn describe_growth(
        &self,
        event: log::Event,
        worker: ChildId,
        memory: Option<u64>,
        running: &[&Route],
    ) -> log::Event {
        let mut routes = self.accounts.growers(worker, memory, running);
        routes.truncate(NAMED_ROUTES);
        let words: Vec<_> =
            routes.iter().map(|(route, bytes)| format!("{route} ({})", ByteSize(*bytes))).collect();
        let data: Vec<_> =
            routes.iter().map(|(route, bytes)| json!({"route": route.to_string(), "bytes": bytes})).collect();
        let event = if words.is_empty() {
            event
        } else {
            event.and(&format!("; grown most by {}", words.join(", ")))
        };
        event.data("routes", data)
    }

    pub fn route_figures(&self, status: &Status) -> status::Routes {
        let mut routes = self.accounts.figures();
        for route in &mut routes {
            route.kept = status.pools.iter().any(|pool| pool.kept_routes.contains(&route.route));
            route.held_back = status.pools.iter().any(|pool| pool.held_back_routes.contains(&route.route));
        }
        status::Routes { routes }
    }

    pub fn cpu_waits(&self, pool: usize) -> Waited {
        self.cpu_waits.of(pool)
    }

    pub fn render_metrics(&mut self, status: &Status, front: &Front) -> Option<String> {
        let losses = |loss| self.losses.count(loss) + front.losses(loss);
        Some(self.metrics.as_mut()?.render(status, &mut self.accounts, losses))
    }
}
