//! Answers the control socket and the metrics listener.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Monitor;
use crate::child_id::ChildId;
use crate::control::{self, Outcome};
use crate::front::{ExchangeId, Request, ResponsePart};
use crate::http::ResponseHead;
use crate::status::{self, ProcessMemory, Queue, Status};
use crate::supervisor::{Command, Event, Ticket};
use crate::{inspect, log};

/// Measuring costs milliseconds for each process, so those who ask in quick succession share it.
const FRESH: Duration = Duration::from_millis(200);
/// After this, an observer gets the last figures rather than none.
const MEASURING_PATIENCE: Duration = Duration::from_secs(2);

const JSON: &str = "application/json";
const TEXT: &str = "text/plain";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy)]
enum View {
    Status,
    Metrics,
}

#[derive(Default)]
pub struct Admin {
    pub listen: Vec<String>,
    pub metrics_listen: Option<String>,
    /// Commands that came over the socket and await their results. Those from signals are only logged.
    askers: FxHashMap<Ticket, (ExchangeId, Option<String>)>,
    last_ticket: u64,
    /// Waiting for memory to be measured, and since when.
    observers: Vec<(ExchangeId, View, Instant)>,
    measuring: bool,
    /// When the last measuring began, and of whom.
    measured: Option<(Instant, Vec<(ChildId, i32)>)>,
    own_memory: ProcessMemory,
}

impl Admin {
    pub fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    /// Adds a sentence to a command's answer.
    pub fn remark(&mut self, ticket: Ticket, remark: String) {
        self.askers.entry(ticket).and_modify(|asker| asker.1 = Some(remark));
    }
}

impl Monitor {
    pub(super) fn on_control(&mut self, exchange: ExchangeId, request: &Request) {
        let command = match serde_json::from_slice(request.body.bytes()) {
            Ok(control::Command::Status) => return self.observe(exchange, View::Status),
            Ok(control::Command::Routes) => {
                return self.reply_json(exchange, 200, &self.route_figures(&self.status()));
            }
            Ok(control::Command::Backtrace { worker }) => {
                let asked = self.ask_for_stacks(exchange, &worker);
                return asked.unwrap_or_else(|why| self.reply_outcome(exchange, 409, why));
            }
            Ok(control::Command::Reload) => None,
            Ok(control::Command::Promote { pool }) => Some(Command::Promote { pool }),
            Ok(control::Command::Scale { workers, pool }) => Some(Command::Scale { pool, workers }),
            Ok(control::Command::Kill { worker, now }) => Some(Command::Kill { worker, now }),
            Ok(control::Command::Stop) => Some(Command::Stop { now: false }),
            Err(error) => {
                return self.reply_outcome(
                    exchange,
                    400,
                    format!("this server does not know that command: {error}"),
                );
            }
        };
        let ticket = self.admin.ticket();
        self.admin.askers.insert(ticket, (exchange, None));
        match command {
            Some(command) => self.tell(Event::Command(ticket, command)),
            None => self.reload(ticket),
        }
    }

    pub(super) fn answer(&mut self, ticket: Ticket, answer: Result<String, String>) {
        self.systemd.answered(ticket, &answer);
        match (self.admin.askers.remove(&ticket), answer) {
            (Some((exchange, Some(remark))), Ok(message)) => {
                self.reply_outcome(exchange, 200, format!("{message}; {remark}"))
            }
            (Some((exchange, None)), Ok(message)) => self.reply_outcome(exchange, 200, message),
            (Some((exchange, _)), Err(error)) => self.reply_outcome(exchange, 409, error),
            (None, Err(error)) => {
                log::warn(
                    "signal_refused",
                    format!("a signal had no effect: {}", error.lines().next().unwrap_or_default()),
                )
                .emit();
            }
            (None, Ok(_)) => {}
        }
    }

    pub(super) fn on_probe(&mut self, exchange: ExchangeId, request: &Request) {
        match request.head.path() {
            b"/metrics" => self.observe(exchange, View::Metrics),
            b"/live" => self.reply(exchange, 200, TEXT, b"live\n"),
            b"/ready" if self.supervisor.is_ready() => self.reply(exchange, 200, TEXT, b"ready\n"),
            b"/ready" => self.reply(exchange, 503, TEXT, b"not ready\n"),
            _ => self.reply(exchange, 404, TEXT, b"there are /metrics, /live and /ready\n"),
        }
    }

    fn observe(&mut self, exchange: ExchangeId, view: View) {
        self.admin.observers.push((exchange, view, self.clock.now));
        self.serve_observers();
    }

    /// Answers those for whom the last figures are fresh enough, and measures again for the rest.
    fn serve_observers(&mut self) {
        if self.admin.measuring || self.admin.observers.is_empty() {
            return;
        }
        let pids = self.supervisor.pids();
        let is_fresh = |(at, of): &(Instant, Vec<_>)| self.clock.now < *at + FRESH && *of == pids;
        if self.admin.measured.as_ref().is_some_and(is_fresh) {
            return self.show(|_| true);
        }
        let began = self.clock.now;
        (self.admin.measuring, self.admin.measured) = (true, Some((began, pids.clone())));
        self.helper.run(
            "measuring memory for the status",
            move || inspect::survey(None, &pids, 0),
            move |monitor, measured| {
                monitor.admin.measuring = false;
                if let Ok(survey) = measured {
                    monitor.admin.own_memory = survey.monitor.unwrap_or_default();
                    monitor.on_surveyed(survey);
                }
                monitor.show(|asked| asked <= began);
                monitor.serve_observers();
            },
        );
    }

    pub(super) fn answer_overdue_observers(&mut self) {
        let now = self.clock.now;
        self.show(|asked| now >= asked + MEASURING_PATIENCE);
    }

    fn show(&mut self, is_due: impl Fn(Instant) -> bool) {
        let due: Vec<_> = self.admin.observers.extract_if(.., |&mut (_, _, asked)| is_due(asked)).collect();
        if due.is_empty() {
            return;
        }
        let status = self.status();
        for (exchange, view, _) in due {
            match (view, &mut self.metrics) {
                (View::Metrics, Some(metrics)) => {
                    let losses = |loss| self.losses.count(loss) + self.front.losses(loss);
                    let text = metrics.render(&status, &mut self.accounts, losses);
                    self.reply(exchange, 200, OPEN_METRICS, text.as_bytes())
                }
                _ => self.reply_json(exchange, 200, &status),
            }
        }
    }

    fn status(&self) -> Status {
        let now = self.clock.now;
        let age = |since: Instant| now.saturating_duration_since(since).as_secs_f64();
        let mut status = self.supervisor.status(now, |id, worker| {
            let Some(activity) = self.dispatcher.activity(id) else { return };
            (worker.state, worker.running, worker.streams) =
                (activity.state.into(), activity.running, activity.streams);
            worker.request = activity.oldest.and_then(|(request, started)| {
                let (method, path) = self.requests.line(request)?;
                Some(status::Request { method, path, age_seconds: age(started) })
            });
        });
        for (index, pool) in status.pools.iter_mut().enumerate() {
            let ((depth, oldest), usage) = (self.dispatcher.queue(index), self.dispatcher.usage(index));
            pool.queue = Queue { depth, oldest_seconds: oldest.map_or(0.0, age) };
            (pool.held_back_routes, pool.shedding) =
                (self.held_back_routes(index), self.dispatcher.is_overloaded(index, now));
            pool.requests = usage.all.requests;
            (pool.cpu_seconds, pool.wall_seconds) =
                (usage.all.cpu.as_secs_f64(), usage.all.wall.as_secs_f64());
            let for_cpu = self.cpu_waits.of(index);
            let waits = usage.waits(for_cpu.all, for_cpu.alone);
            pool.cpu_wait_seconds = for_cpu.all.as_secs_f64();
            pool.wait_share = usage.wait_share();
            pool.cpu_wait_share = waits.for_cpu;
            pool.io_share = waits.io;
            pool.lock_wait_share = waits.lock;
            status.requests += pool.requests;
            status.queue.depth += depth;
            status.queue.oldest_seconds = status.queue.oldest_seconds.max(pool.queue.oldest_seconds);
        }
        let (launch, own) = (self.releases.running_launch(&self.supervisor), self.admin.own_memory);
        status.memory.pss_bytes += own.pss_bytes;
        status.memory.private_bytes += own.private_bytes;
        status.memory.monitor_pss_bytes = own.pss_bytes;
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id() as i32,
            app: launch.app.clone(),
            directory: launch.directory.to_string_lossy().into_owned(),
            listen: self.admin.listen.clone(),
            metrics_listen: self.admin.metrics_listen.clone(),
            connections: self.front.connections(),
            ..status
        }
    }

    fn reply_outcome(&mut self, exchange: ExchangeId, status: u16, message: String) {
        self.reply_json(exchange, status, &Outcome { message });
    }

    pub(super) fn reply_json(&mut self, exchange: ExchangeId, status: u16, answer: &impl Serialize) {
        self.reply(exchange, status, JSON, &serde_json::to_vec(answer).unwrap_or_default());
    }

    fn reply(&mut self, exchange: ExchangeId, status: u16, content_type: &str, body: &[u8]) {
        let fields = format!("Content-Type\0{content_type}\0");
        let head = ResponseHead { status, reason: b"", fields: fields.as_bytes() };
        // Only an app can give a head that is not valid.
        let _ = self.front.respond(exchange, ResponsePart::Head(head, body), true, self.clock.real);
    }
}
