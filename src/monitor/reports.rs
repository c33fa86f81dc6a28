//! Takes what children say on their order channels, and logs what concerns a request.

use std::time::Duration;

use super::Monitor;
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::log::{self, Level};
use crate::loss::Loss;
use crate::protocol::{Order, Report};
use crate::supervisor::{Event, Outcome};
use crate::sys;

impl Monitor {
    pub(super) fn on_report(&mut self, child: ChildId, message: &[u8]) {
        let report = match Report::decode(message) {
            Ok(Some(report)) => report,
            Ok(None) => return,
            Err(error) => return self.broke_protocol(child, error),
        };
        match report {
            Report::Spawned { pid } => self.on_spawned(child, pid),
            Report::Collected { cpu_micros, kept_bytes } => {
                self.on_collected(child, kept_bytes);
                let cpu = cpu_micros.map(|micros| Duration::from_micros(micros.into()));
                self.dispatcher.collected(child, cpu, self.clock.now);
            }
            Report::Holding(holding) => self.on_holding(child, *holding),
            Report::Connection(connection) => self.on_connection(child, connection),
            Report::Pong => self.dispatcher.pong(child, self.clock.now),
            Report::Body { request } => self.send_body(child, request),
            Report::Log { level, message, backtrace, request } => {
                let level = match level.as_str() {
                    "debug" => Level::Debug,
                    "warn" => Level::Warn,
                    "error" => Level::Error,
                    _ => Level::Info,
                };
                self.about(log::Event::new(level, "app", message), child, request)
                    .field("from", self.supervisor.name(child))
                    .field("backtrace", backtrace)
                    .emit();
            }
            Report::Backtrace { request, backtrace } => self.log_backtrace(child, request, &backtrace),
            Report::Stack { request, backtrace } => self.backtraces.settle(child, request, Some(backtrace)),
            report => {
                if let (Report::Ready(ready), Some(link)) = (&report, self.links.get_mut(&child)) {
                    link.ready = ready.clone();
                }
                self.tell(Event::Report(child, report));
            }
        }
    }

    pub(super) fn broke_protocol(&mut self, child: ChildId, how: impl std::fmt::Display) {
        let message = format!("{} broke the mold protocol: {how}", self.supervisor.name(child));
        self.about(log::error("protocol", message), child, None).emit();
        self.tell(Event::BrokeProtocol(child));
    }

    /// Adds which process and request an event is about.
    pub(super) fn about(&self, event: log::Event, child: ChildId, request: Option<RequestId>) -> log::Event {
        let event = self.supervisor.describe(event, child);
        match request {
            Some(request) => self.requests.describe(event, request),
            None => event,
        }
    }

    pub(super) fn on_timed_out(&mut self, worker: ChildId, request: RequestId) {
        let (method, path) = self.requests.line(request).unwrap_or_default();
        let message = format!("{method} {path} timed out in {}", self.supervisor.name(worker));
        self.record_loss(Loss::Timeout, request, &message);
        self.judge(request, Outcome::Hung);
        self.fail_request(request, 504, "the app took longer than timeouts.request");
        self.order(worker, &Order::Timeout { request }, Vec::new());
        if let Some(link) = self.links.get_mut(&worker) {
            link.owes_backtrace = Some(request);
            if !link.event_loop {
                self.interrupt(worker);
            }
        }
        self.tell(Event::TimedOut(worker));
    }

    pub(super) fn on_hung(&mut self, worker: ChildId) {
        let message = format!(
            "{} has been stuck outside any request for timeouts.request; what it has not read goes to another worker",
            self.supervisor.name(worker)
        );
        self.about(log::error("worker_stuck", message), worker, None).emit();
        self.tell(Event::TimedOut(worker));
    }

    pub(super) fn on_blocked(&mut self, worker: ChildId) {
        let message = format!(
            "a request blocks the event loop of {}, which gets no new ones meanwhile",
            self.supervisor.name(worker)
        );
        self.about(log::warn("blocked_loop", message), worker, None).emit();
        self.interrupt(worker);
    }

    /// Asks a worker where it stands, if its runtime can tell.
    fn interrupt(&self, worker: ChildId) {
        if let Some((pid, signal)) = self.links.get(&worker).and_then(|link| link.pid.zip(link.ready.signal))
        {
            let _ = sys::signal(pid, signal);
        }
    }

    fn log_backtrace(&mut self, worker: ChildId, request: Option<RequestId>, backtrace: &str) {
        let owed = self.links.get_mut(&worker).and_then(|link| link.owes_backtrace.take());
        let event = log::warn("backtrace", format!("where {} stands", self.supervisor.name(worker)));
        self.about(event, worker, request.or(owed)).field("backtrace", backtrace).emit();
    }

    /// A worker stuck in native code sends no backtrace, but may have had one written for it.
    pub(super) fn log_dump(&mut self, worker: ChildId) {
        let link = self.links.get(&worker).filter(|link| link.owes_backtrace.is_some());
        if let Some(dump) = link.and_then(|link| crate::inspect::take_dump(link.pid?, link.ready.dump?)) {
            self.log_backtrace(worker, None, &dump);
        }
    }
}
