//! Asks workers where their requests stand, for `refork backtrace` and `log.slow`. The requests carry on.

use std::time::{Duration, Instant};

use super::Monitor;
use super::allowance::Allowance;
use super::inquiries::{Inquiries, Inquiry, Step};
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::front::ExchangeId;
use crate::protocol::Order;
use crate::status::{Stack, Stacks};
use crate::{inspect, log, sys};

enum Asker {
    /// With the answer, but for the stacks of these requests.
    Command(ExchangeId, Stacks, Vec<RequestId>),
    SlowLog(RequestId, log::Event),
}

pub struct Backtraces {
    inquiries: Inquiries<Asker>,
    slow_log: Allowance,
    /// Slow requests since the last one that was logged.
    skipped: u64,
}

impl Default for Backtraces {
    fn default() -> Self {
        Self {
            inquiries: Inquiries::default(),
            slow_log: Allowance::new(Duration::from_secs(1), 10),
            skipped: 0,
        }
    }
}

impl Backtraces {
    /// Without a `stack`, the request has ended.
    pub fn settle(&mut self, worker: ChildId, request: RequestId, stack: Option<String>) {
        self.inquiries.settle(worker, request, stack);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.inquiries.deadline()
    }
}

impl Monitor {
    pub(super) fn ask_for_stacks(&mut self, exchange: ExchangeId, name: &str) -> Result<(), String> {
        let worker = self.supervisor.worker_named(name)?;
        let identity = self.links.get(&worker).map(|link| link.identity).unwrap_or_default();
        let describe = |(request, started): (RequestId, Instant)| {
            let ((method, path), request_id) =
                (self.requests.line(request)?, self.requests.get(request)?.record.id());
            let age_seconds = self.clock.now.saturating_duration_since(started).as_secs_f64();
            Some((request, Stack { method, path, request_id, age_seconds, backtrace: None }))
        };
        let (ids, requests): (Vec<_>, _) = self.dispatcher.running(worker).filter_map(describe).unzip();
        let stacks =
            Stacks { worker: identity.id, pid: identity.pid, generation: identity.generation, requests };
        self.inquire(worker, Asker::Command(exchange, stacks, ids.clone()), &ids);
        Ok(())
    }

    pub(super) fn on_slow(&mut self, worker: ChildId, request: RequestId) {
        let Some(record) = self.requests.get(request).map(|pending| &pending.record) else { return };
        if !self.backtraces.slow_log.take(self.clock.now) {
            return self.backtraces.skipped += 1;
        }
        let (method, path) = self.requests.line(request).unwrap_or_default();
        let started =
            self.dispatcher.running(worker).find(|&(it, _)| it == request).map(|(_, started)| started);
        let running =
            started.map(|started| self.clock.now.saturating_duration_since(started)).unwrap_or_default();
        let message = format!(
            "{method} {path} has run for {:.1} s in {}",
            running.as_secs_f64(),
            self.supervisor.name(worker)
        );
        let event = self
            .about(log::warn("slow_request", message), worker, Some(request))
            .data("route", record.route().map(ToString::to_string))
            .data("run_seconds", running.as_micros() as f64 / 1e6)
            .field("queue_seconds", record.waited(self.clock.now).as_micros() as f64 / 1e6)
            .field("skipped", Some(self.backtraces.skipped).filter(|&skipped| skipped > 0));
        self.backtraces.skipped = 0;
        self.inquire(worker, Asker::SlowLog(request, event), &[request]);
    }

    fn inquire(&mut self, worker: ChildId, asker: Asker, requests: &[RequestId]) {
        let link = self.links.get(&worker);
        let can_dump = link.is_some_and(|link| link.ready.dump_signal.is_some());
        if self.backtraces.inquiries.open(worker, asker, requests, can_dump, self.clock.now) {
            match link.and_then(|link| link.pid.zip(link.ready.stacks_signal)) {
                Some((pid, signal)) => _ = sys::signal(pid, signal),
                None => self.order(worker, &Order::Stacks, Vec::new()),
            }
        }
    }

    /// Returns whether it has done anything.
    pub(super) fn follow_inquiries(&mut self) -> bool {
        match self.backtraces.inquiries.next_step(self.clock.now) {
            Some(Step::Dump(worker)) => {
                if let Some((pid, signal)) =
                    self.links.get(&worker).and_then(|link| link.pid.zip(link.ready.dump_signal))
                {
                    let _ = sys::signal(pid, signal);
                }
            }
            Some(Step::Conclude(worker, inquiry)) => self.conclude(worker, inquiry),
            None => return false,
        }
        true
    }

    fn conclude(&mut self, worker: ChildId, mut inquiry: Inquiry<Asker>) {
        let link = self.links.get(&worker).filter(|link| link.ready.dump_signal.is_some());
        let dump =
            |request| Some((request, link.and_then(|link| inspect::take_dump(link.pid?, link.ready.dump?))?));
        inquiry.stacks.extend(inquiry.unanswered().and_then(dump));
        for asker in inquiry.askers {
            match asker {
                Asker::Command(exchange, mut stacks, ids) => {
                    for (request, id) in stacks.requests.iter_mut().zip(ids) {
                        request.backtrace = inquiry.stacks.get(&id).cloned();
                    }
                    self.reply_json(exchange, 200, &stacks);
                }
                Asker::SlowLog(request, event) => {
                    event.field("backtrace", inquiry.stacks.get(&request)).emit()
                }
            }
        }
    }
}
