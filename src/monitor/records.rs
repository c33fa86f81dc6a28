//! Gives what is known of each request to the access log, the metrics and its route's account.

use std::time::Duration;

use bytesize::ByteSize;
use serde_json::json;

use super::Monitor;
use super::allowance::Allowance;
use super::pending::Pending;
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::front::{Delivery, ExchangeId, Front, Record};
use crate::routes::{Accounts, Company};
use crate::status::{self, Status};
use crate::{inspect, log};

/// Reading a worker's memory takes some microseconds, which is nothing beside a request of this CPU time.
const WORTH_A_READING: Duration = Duration::from_millis(1);
pub const LIGHT_READINGS: Allowance = Allowance::new(Duration::from_millis(50), 2000);
/// A request that has run for longer is most likely a stream, which keeps little and may never end.
const LONGEST_COMPANY: Duration = Duration::from_secs(30);
/// In the log, of a worker that is past its limit.
const NAMED_ROUTES: usize = 3;

impl Monitor {
    pub(super) fn on_answered_by_front(&self, record: &Record) {
        self.metrics.iter().for_each(|metrics| metrics.ended(record));
        self.front.log_access(record);
    }

    pub(super) fn on_ended(&mut self, exchange: ExchangeId, delivery: Delivery) {
        self.requests.end(exchange, delivery, |pending, is_released| {
            self.metrics.iter().for_each(|metrics| metrics.ended(&pending.record));
            pending.is_unlogged = pending.record.awaits_cpu() && self.front.logs_cpu_time();
            if !pending.is_unlogged {
                self.front.log_access(&pending.record);
            }
            if is_released {
                close(pending, &self.front, &mut self.accounts);
            }
        });
    }

    pub(super) fn release_request(&mut self, request: RequestId) {
        if self.backtraces.deadline().is_some()
            && let Some(worker) = self.requests.get(request).and_then(|pending| pending.record.worker())
        {
            // Its stack may be waiting on the other channel.
            self.read_all(worker, super::link::Side::Orders);
            self.backtraces.settle(worker, request, None);
        }
        self.requests.release(request, |pending| close(pending, &self.front, &mut self.accounts));
    }

    pub(super) fn on_served(&mut self, worker: ChildId, request: RequestId, cpu: Duration) {
        let Some(pending) = self.requests.get(request) else { return };
        let route = pending.record.route().filter(|_| pending.errand.is_none());
        let threads = self.releases.running(&self.supervisor).pools[pending.pool].threads;
        let is_other = |(other, started)| other != request && self.clock.now < started + LONGEST_COMPANY;
        let has_others = self.dispatcher.running(worker).any(is_other);
        self.accounts.served(worker, route, cpu, Company { threads, has_others });
        if cpu >= WORTH_A_READING && route.is_some() {
            self.count_cpu_wait(pending.pool, worker, request, cpu);
        }
        if cpu >= WORTH_A_READING || self.light_readings.take(self.clock.now) {
            self.anonymous_memory(worker).into_iter().for_each(|bytes| self.accounts.measured(worker, bytes));
            if self.accounts.has_grown(worker) {
                self.dispatcher.has_grown(worker);
            }
        }
    }

    pub(super) fn on_collected(&mut self, worker: ChildId, kept: Option<i64>) {
        self.accounts.collected(worker, self.anonymous_memory(worker), kept);
    }

    fn anonymous_memory(&self, worker: ChildId) -> Option<u64> {
        inspect::anonymous_memory(self.links.get(&worker)?.pid?)
    }

    /// Adds the routes that have grown the worker most.
    pub(super) fn log_growth(&self, worker: ChildId, event: log::Event) {
        let running = self
            .dispatcher
            .running(worker)
            .filter_map(|(request, _)| self.requests.get(request)?.record.route());
        let mut routes =
            self.accounts.growers(worker, self.anonymous_memory(worker), &running.collect::<Vec<_>>());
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
        event.data("routes", data).emit();
    }

    pub(super) fn route_figures(&self, status: &Status) -> status::Routes {
        let mut routes = self.accounts.figures();
        for route in &mut routes {
            route.kept = status.pools.iter().any(|pool| pool.kept_routes.contains(&route.route));
            route.held_back = status.pools.iter().any(|pool| pool.held_back_routes.contains(&route.route));
        }
        status::Routes { routes }
    }
}

/// Both the client and the workers are through with the request.
fn close(pending: &Pending, front: &Front, accounts: &mut Accounts) {
    if pending.is_unlogged {
        front.log_access(&pending.record);
    }
    if let Some((route, visit)) = pending.record.visit().filter(|_| pending.errand.is_none()) {
        accounts.count(route, visit);
    }
}
