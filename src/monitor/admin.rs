//! Those who ask over the control socket and the metrics listener, until they have their answers.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::control::{self, Outcome};
use crate::front::{ExchangeId, Front, Request, ResponsePart};
use crate::http::ResponseHead;
use crate::launch::Launch;
use crate::log;
use crate::status::{ProcessMemory, Status};
use crate::supervisor::{Command, Measured, Ticket};

/// Measuring costs milliseconds for each process, so those who ask in quick succession share it.
const FRESH: Duration = Duration::from_millis(200);
/// After this, an observer gets the last figures rather than none.
const MEASURING_PATIENCE: Duration = Duration::from_secs(2);

const JSON: &str = "application/json";
const TEXT: &str = "text/plain";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy)]
pub enum View {
    Status,
    Metrics,
}

/// What a request calls for.
pub enum Step {
    Reply(Reply),
    /// It has joined the observers.
    Observe,
    Routes,
    Backtrace {
        worker: String,
    },
    Command(Ticket, Command),
    Reload(Ticket),
    Upgrade(Ticket, Option<PathBuf>),
}

#[derive(Default)]
pub struct Admin {
    listen: Vec<String>,
    metrics_listen: Option<String>,
    /// Commands that came over the socket and await their results. Those from signals are only logged.
    askers: FxHashMap<Ticket, (ExchangeId, Option<String>)>,
    last_ticket: u64,
    /// Waiting for memory to be measured, and since when.
    observers: Vec<(ExchangeId, View, Instant)>,
    measuring: bool,
    /// When the last measuring began, and of whom.
    measured: Option<(Instant, Vec<Measured>)>,
    own_memory: ProcessMemory,
}

impl Admin {
    pub fn listens_on(&mut self, listen: Vec<String>, metrics_listen: Option<String>) {
        (self.listen, self.metrics_listen) = (listen, metrics_listen);
    }

    pub fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    /// Adds a sentence to a command's answer.
    pub fn remark(&mut self, ticket: Ticket, remark: String) {
        self.askers.entry(ticket).and_modify(|asker| asker.1 = Some(remark));
    }

    pub fn on_control(&mut self, exchange: ExchangeId, request: &Request, now: Instant) -> Step {
        let command = match serde_json::from_slice(request.body.bytes()) {
            Ok(control::Command::Status) => return self.observe(exchange, View::Status, now),
            Ok(control::Command::Routes) => return Step::Routes,
            Ok(control::Command::Backtrace { worker }) => return Step::Backtrace { worker },
            Ok(control::Command::Reload) => return Step::Reload(self.ticket_for(exchange)),
            Ok(control::Command::Upgrade { program }) => {
                return Step::Upgrade(self.ticket_for(exchange), program);
            }
            Ok(control::Command::Promote { pool }) => Command::Promote { pool },
            Ok(control::Command::Scale { workers, pool }) => Command::Scale { pool, workers },
            Ok(control::Command::Kill { worker, now }) => Command::Kill { worker, now },
            Ok(control::Command::Stop) => Command::Stop { now: false },
            Err(error) => {
                let message = format!("this server does not know that command: {error}");
                return Step::Reply(Reply::outcome(400, message));
            }
        };
        Step::Command(self.ticket_for(exchange), command)
    }

    fn ticket_for(&mut self, exchange: ExchangeId) -> Ticket {
        let ticket = self.ticket();
        self.askers.insert(ticket, (exchange, None));
        ticket
    }

    pub fn on_probe(
        &mut self,
        exchange: ExchangeId,
        request: &Request,
        is_ready: bool,
        now: Instant,
    ) -> Step {
        let (status, text) = match request.head.path() {
            b"/metrics" => return self.observe(exchange, View::Metrics, now),
            b"/live" => (200, "live\n"),
            b"/ready" if is_ready => (200, "ready\n"),
            b"/ready" => (503, "not ready\n"),
            _ => (404, "there are /metrics, /live and /ready\n"),
        };
        Step::Reply(Reply { status, content_type: TEXT, body: text.into() })
    }

    pub fn answer(&mut self, ticket: Ticket, answer: Result<String, String>) -> Option<(ExchangeId, Reply)> {
        let Some((exchange, remark)) = self.askers.remove(&ticket) else {
            let error = answer.err()?;
            let message = format!("a signal had no effect: {}", error.lines().next().unwrap_or_default());
            log::warn("signal_refused", message).emit();
            return None;
        };
        let reply = match (answer, remark) {
            (Ok(message), Some(remark)) => Reply::outcome(200, format!("{message}; {remark}")),
            (Ok(message), None) => Reply::outcome(200, message),
            (Err(error), _) => Reply::outcome(409, error),
        };
        Some((exchange, reply))
    }

    fn observe(&mut self, exchange: ExchangeId, view: View, now: Instant) -> Step {
        self.observers.push((exchange, view, now));
        Step::Observe
    }

    /// Whether there are observers, and no measuring for them to wait for.
    pub fn needs_figures(&self) -> bool {
        !self.measuring && !self.observers.is_empty()
    }

    /// Returns false if the last figures are fresh enough.
    pub fn begin_measuring(&mut self, pids: &[Measured], now: Instant) -> bool {
        if self.measured.as_ref().is_some_and(|(at, of)| now < *at + FRESH && of == pids) {
            return false;
        }
        self.measuring = true;
        self.measured = Some((now, pids.to_vec()));
        true
    }

    pub fn end_measuring(&mut self, own_memory: Option<ProcessMemory>) {
        self.measuring = false;
        self.own_memory = own_memory.unwrap_or(self.own_memory);
    }

    /// Those who had asked by `time`.
    pub fn take_observers(&mut self, time: Instant) -> Vec<(ExchangeId, View, Instant)> {
        self.observers.extract_if(.., |&mut (.., asked)| asked <= time).collect()
    }

    pub fn take_overdue(&mut self, now: Instant) -> Vec<(ExchangeId, View, Instant)> {
        self.observers.extract_if(.., |&mut (.., asked)| now >= asked + MEASURING_PATIENCE).collect()
    }

    /// Adds what concerns the server as a whole.
    pub fn complete(&self, mut status: Status, launch: &Launch, connections: usize) -> Status {
        status.memory.pss_bytes += self.own_memory.pss_bytes;
        status.memory.private_bytes += self.own_memory.private_bytes;
        status.memory.monitor_pss_bytes = self.own_memory.pss_bytes;
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id() as i32,
            app: launch.app.clone(),
            directory: launch.directory.to_string_lossy().into_owned(),
            listen: self.listen.clone(),
            metrics_listen: self.metrics_listen.clone(),
            connections,
            ..status
        }
    }
}

pub struct Reply {
    status: u16,
    content_type: &'static str,
    body: Vec<u8>,
}

impl Reply {
    pub fn json(answer: &impl Serialize) -> Self {
        Self { status: 200, content_type: JSON, body: serde_json::to_vec(answer).unwrap_or_default() }
    }

    pub fn outcome(status: u16, message: String) -> Self {
        Self { status, ..Self::json(&Outcome { message }) }
    }

    pub fn metrics(text: String) -> Self {
        Self { status: 200, content_type: OPEN_METRICS, body: text.into() }
    }

    pub fn send(self, exchange: ExchangeId, front: &mut Front, now: Instant) {
        let fields = format!("Content-Type\0{}\0", self.content_type);
        let head = ResponseHead { status: self.status, reason: b"", fields: fields.as_bytes() };
        // Only an app can give a head that is not valid.
        let _ = front.respond(exchange, ResponsePart::Head(head, &self.body), true, now);
    }
}
