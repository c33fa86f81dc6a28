//! The app's requests, and what follows from each reply, failure and departure.
//!
//! A reply's bytes are only borrowed, so they go straight to the front. All else comes out as an [`Action`].

mod pending;
mod replies;
mod warm_ups;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use self::pending::{Dispatched, Pending};
use self::replies::Passed;
use self::warm_ups::WarmUps;
use super::clock::Clock;
use crate::child_id::ChildId;
use crate::dispatch::{Cost, Progress, Rejection, RequestId};
use crate::front::{Body, Delivery, ExchangeId, Front, Identity, Request};
use crate::http::BadResponse;
use crate::log;
use crate::loss::Loss;
use crate::protocol::{DONE, END, Frame, Header, Kind};
use crate::routes::{Route, Routes};
use crate::supervisor::{Event, Outcome};

pub enum Action {
    /// A request counts for or against the worker that it was sent to.
    Judge {
        worker: ChildId,
        route: Route,
        outcome: Outcome,
        sent: Instant,
    },
    WarmedUp(Box<Event>),
    Progress(ChildId, RequestId, Progress),
    /// The worker writes faster than the front can take this response.
    Backlogged(ChildId, ExchangeId),
    Invalid(ChildId, RequestId, BadResponse),
    Lost(Loss, RequestId, String),
    TunnelLost(ChildId),
    Fail(ExchangeId, u16, &'static str),
    /// Nothing more of the response can reach its client.
    Abandon {
        pool: usize,
        worker: Option<ChildId>,
        request: RequestId,
    },
    /// Its stream goes on without a thread.
    Detach {
        worker: ChildId,
        request: RequestId,
        cost: Cost,
    },
    /// The cost is told once: when the stream is detached, or else here.
    Done {
        worker: ChildId,
        request: RequestId,
        cost: Cost,
        tells_cost: bool,
    },
    /// No worker will finish it. `unsent_to` is one that it was meant for, and never reached.
    Release {
        request: RequestId,
        unsent_to: Option<ChildId>,
    },
}

/// All methods but [`Self::end`] leave out a request that has been released.
#[derive(Default)]
pub struct Requests {
    pending: FxHashMap<RequestId, Pending>,
    ids: FxHashMap<ExchangeId, RequestId>,
    last_id: RequestId,
    routes: Routes,
    /// Hijacked connections, and the workers that they lead to.
    tunnels: FxHashMap<ExchangeId, ChildId>,
    warm_ups: WarmUps,
    /// `http.request_id`.
    adds_ids: bool,
    actions: VecDeque<Action>,
}

impl Requests {
    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn adds_ids(&self) -> bool {
        self.adds_ids
    }

    pub fn set_adds_ids(&mut self, adds_ids: bool) {
        self.adds_ids = adds_ids;
    }

    pub fn find_route(&mut self, method: &str, target: &str) -> Route {
        self.routes.find(method, target.split('?').next().unwrap_or_default().as_bytes())
    }

    pub fn add(
        &mut self,
        exchange: ExchangeId,
        request: Request,
        pool: usize,
        now: Instant,
    ) -> (RequestId, Route) {
        let route = self.routes.find(request.head.method(), request.head.path());
        // After the ids wrap, a stream that has been open all along may still have one.
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if let Entry::Vacant(vacant) = self.pending.entry(self.last_id) {
                vacant.insert(Pending::new(exchange, request, pool, route.clone(), now));
                self.ids.insert(exchange, self.last_id);
                return (self.last_id, route);
            }
        }
    }

    pub fn mark_as_warm_up(&mut self, id: RequestId, worker: ChildId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.is_warm_up = true;
            self.warm_ups.add(id, pending.pool, worker);
        }
    }

    pub fn next_endless_warm_up(&mut self, now: Instant) -> Option<Event> {
        self.warm_ups.next_stream(now)
    }

    pub fn get(&self, id: RequestId) -> Option<&Pending> {
        self.pending.get(&id).filter(|pending| !pending.released)
    }

    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Pending> {
        self.pending.get_mut(&id).filter(|pending| !pending.released)
    }

    pub fn id_of(&self, exchange: ExchangeId) -> Option<RequestId> {
        self.ids.get(&exchange).copied().filter(|&id| self.get(id).is_some())
    }

    pub fn worker_of(&self, id: RequestId) -> Option<ChildId> {
        self.get(id)?.record.worker()
    }

    pub fn route_of(&self, id: RequestId) -> Option<&Route> {
        self.get(id)?.record.route()
    }

    /// For a worker that read the request with no room for its descriptor.
    pub fn body_file(&self, worker: ChildId, id: RequestId) -> Option<OwnedFd> {
        let pending = self.get(id).filter(|pending| pending.record.worker() == Some(worker))?;
        pending.body.file()?.as_fd().try_clone_to_owned().ok()
    }

    /// The method and the path, which leaves out the query and the secrets that it may hold.
    pub fn line(&self, id: RequestId) -> Option<(String, String)> {
        let head = self.get(id)?.record.head()?;
        Some((head.method().to_owned(), String::from_utf8_lossy(head.path()).into_owned()))
    }

    /// Adds the fields that say which request a log event is about.
    pub fn describe(&self, event: log::Event, id: RequestId) -> log::Event {
        let Some(((method, path), pending)) = self.line(id).zip(self.get(id)) else { return event };
        event.field("method", method).field("path", path).field("request_id", pending.record.id())
    }

    pub fn sent_to(
        &mut self,
        worker: ChildId,
        identity: Identity,
        dispatched: &Dispatched,
        now: Instant,
    ) -> Option<&Pending> {
        let pending = self.get_mut(dispatched.request)?;
        pending.record.sent_to(worker, identity, dispatched.waited, now);
        Some(pending)
    }

    /// Its worker never read it. Returns whether it is to be queued again.
    pub fn recalled(&mut self, id: RequestId) -> bool {
        self.judge(id, Outcome::Unknown);
        self.get_mut(id).is_some_and(|pending| pending.record.recalled())
    }

    pub fn on_reply(
        &mut self,
        worker: ChildId,
        frame: &Frame<'_>,
        descriptor: Option<OwnedFd>,
        front: &mut Front,
        clock: &Clock,
    ) {
        let Header { kind, request, first, second, .. } = frame.header;
        // A thread of the app may write after its request has ended.
        let Some(pending) = self.get_mut(request).filter(|it| it.record.worker() == Some(worker)) else {
            return;
        };
        let (exchange, had_ended) = (pending.exchange, pending.ended);
        let ends = frame.has(END) || kind == Kind::ABORT || kind.takes_connection();
        pending.ended |= ends;
        if ends && !had_ended && !kind.takes_connection() {
            pending.record.worker_responded(clock.now);
        }
        let micros = |count: u32| Duration::from_micros(count.into());
        let tells_cost = (frame.has(DONE) || kind == Kind::DETACH) && pending.record.cpu().is_none();
        let cost = Cost { cpu: micros(first), wall: micros(second) };
        if tells_cost {
            pending.record.worker_finished(cost.cpu);
        } else if kind == Kind::GARBAGE {
            return pending.record.worker_collected(micros(first));
        }

        if kind == Kind::EXTEND {
            let extension = Progress::Extended(Duration::from_millis(first.into()));
            self.actions.push_back(Action::Progress(worker, request, extension));
        } else if !had_ended {
            match replies::pass_on(frame, descriptor, pending, front, clock.real) {
                Ok(passed) => self.on_passed(worker, exchange, frame, passed, front),
                Err(fault) => {
                    self.actions.push_back(Action::Invalid(worker, request, fault));
                    self.fail(request, 500, "");
                    self.abandon(request);
                }
            }
        }

        if frame.has(DONE) {
            if !had_ended && !ends {
                self.fail(request, 500, "");
            }
            self.judge(request, Outcome::Unknown);
            self.end_warm_up(request, "", cost.cpu);
            self.actions.push_back(Action::Done { worker, request, cost, tells_cost });
        } else if tells_cost {
            self.actions.push_back(Action::Detach { worker, request, cost });
            // After a timeout, nothing else would tell the worker that its stream leads nowhere.
            if had_ended {
                self.abandon(request);
            }
        } else if ends && !kind.takes_connection() {
            self.actions.push_back(Action::Progress(worker, request, Progress::Responded));
        }
    }

    fn on_passed(
        &mut self,
        worker: ChildId,
        exchange: ExchangeId,
        frame: &Frame<'_>,
        passed: Passed,
        front: &mut Front,
    ) {
        let Header { kind, request, .. } = frame.header;
        if let Some(flow) = passed.began {
            self.actions.push_back(Action::Progress(worker, request, Progress::Began(flow)));
        }
        if let Some(status) = passed.answer {
            self.answered(request, status);
        }
        let has_body =
            matches!(kind, Kind::BODY | Kind::FILE) || kind == Kind::HEAD && !frame.body.is_empty();
        if kind == Kind::ABORT {
            self.fail(request, 500, "");
        } else if kind.takes_connection() {
            self.tunnels.insert(exchange, worker);
            self.actions.push_back(Action::Progress(worker, request, Progress::Hijacked));
        } else if has_body && !frame.has(END) {
            self.actions.push_back(Action::Progress(
                worker,
                request,
                Progress::Wrote(frame.body.len() as u64),
            ));
            if front.is_backlogged(exchange) {
                self.actions.push_back(Action::Backlogged(worker, exchange));
            }
        }
    }

    /// Returns the worker that it led to.
    pub fn on_tunnel_closed(&mut self, exchange: ExchangeId) -> Option<ChildId> {
        let worker = self.tunnels.remove(&exchange)?;
        if let Some(request) = self.id_of(exchange) {
            self.actions.push_back(Action::Progress(worker, request, Progress::Abandoned));
        }
        Some(worker)
    }

    pub fn abandon(&mut self, request: RequestId) {
        let Some(pending) = self.get_mut(request) else { return };
        pending.ended = true;
        let (pool, worker) = (pending.pool, pending.record.worker());
        self.actions.push_back(Action::Abandon { pool, worker, request });
    }

    pub fn time_out(&mut self, id: RequestId, worker_name: &str) {
        let (method, path) = self.line(id).unwrap_or_default();
        self.lose(Loss::Timeout, id, format!("{method} {path} timed out in {worker_name}"));
        self.judge(id, Outcome::Hung);
        self.fail(id, 504, "the app took longer than timeouts.request");
    }

    pub fn time_out_stream(&mut self, id: RequestId) {
        let (method, path) = self.line(id).unwrap_or_default();
        let message = format!("{method} {path} timed out: the app neither wrote to its stream nor closed it");
        self.lose(Loss::Timeout, id, message);
        self.fail(id, 504, "the app left its stream idle");
        self.abandon(id);
    }

    pub fn reject(&mut self, id: RequestId, rejection: Rejection, name: impl FnOnce(ChildId) -> String) {
        let (loss, status, cause) = match rejection {
            Rejection::QueueFull => {
                (Loss::QueueLength, 503, "too many requests are waiting (limits.queue_length)")
            }
            Rejection::QueueTooOld => {
                (Loss::QueueAge, 503, "the request waited too long for a worker (limits.queue_age)")
            }
            Rejection::ShuttingDown => (Loss::Shutdown, 503, "the server is stopping"),
            Rejection::ClientGone => (Loss::ClientGone, 503, "the client has gone"),
            Rejection::WorkerDied => (Loss::WorkerDied, 502, "the worker died while it ran the request"),
        };
        match self.get(id).map(|pending| (pending.record.worker(), pending.ended)) {
            Some((Some(worker), false)) => {
                self.lose(loss, id, format!("a request was lost with {}", name(worker)))
            }
            Some((None, _)) => self.lose(loss, id, format!("a request was not run: {cause}")),
            _ => {}
        }
        self.end_unrun(id, status, cause);
    }

    pub fn end_unrun(&mut self, id: RequestId, status: u16, cause: &'static str) {
        self.fail(id, status, cause);
        self.actions.push_back(Action::Release { request: id, unsent_to: None });
    }

    pub fn on_send_failed(&mut self, worker: ChildId, id: RequestId, error: &io::Error) {
        let (status, cause, hint) = if error.raw_os_error() == Some(libc::EMSGSIZE) {
            (431, "the request is too large to hand to a worker", "; is net.core.wmem_max low?")
        } else {
            (503, "the server is short of resources", "")
        };
        self.lose(
            Loss::SendFailed,
            id,
            format!("a request could not be handed to its worker: {error}{hint}"),
        );
        self.withdraw(worker, id, status, cause);
    }

    /// Ends a request that was meant for this worker, and never reached it.
    pub fn withdraw(&mut self, worker: ChildId, id: RequestId, status: u16, cause: &'static str) {
        // Its generation is not to blame.
        self.judge(id, Outcome::Unknown);
        self.fail(id, status, cause);
        self.actions.push_back(Action::Release { request: id, unsent_to: Some(worker) });
    }

    /// Ends the streams and hijacked connections of a worker that must leave.
    pub fn cut(&mut self, worker: ChildId) {
        let held = self.pending.iter().filter(|(_, it)| !it.released && it.record.worker() == Some(worker));
        for (id, has_ended) in held.map(|(&id, pending)| (id, pending.ended)).collect::<Vec<_>>() {
            if !has_ended {
                self.lose(Loss::WorkerLeft, id, "cut a response off: its worker had to leave".into());
            }
            self.fail(id, 502, "the worker had to leave");
            self.abandon(id);
        }
        self.close_tunnels(worker);
    }

    pub fn close_tunnels(&mut self, worker: ChildId) {
        for (&exchange, _) in self.tunnels.iter().filter(|&(_, &holder)| holder == worker) {
            self.actions.push_back(Action::TunnelLost(worker));
            self.actions.push_back(Action::Fail(exchange, 502, "the worker has gone"));
        }
    }

    /// The workers are through with the request. If its client is too, shows it to `close`.
    pub fn release(&mut self, id: RequestId, close: impl FnOnce(&Pending)) {
        let Entry::Occupied(mut entry) = self.pending.entry(id) else { return };
        let pending = entry.get_mut();
        pending.released = true;
        pending.body = Body::Absent;
        if pending.record.delivery().is_some() || pending.is_warm_up {
            close(pending);
            self.ids.remove(&pending.exchange);
            entry.remove();
        }
    }

    /// The client is through with the exchange. Ends its record, and tells `read` whether the workers are too.
    pub fn end(&mut self, exchange: ExchangeId, delivery: Delivery, read: impl FnOnce(&mut Pending, bool)) {
        let Entry::Occupied(id) = self.ids.entry(exchange) else { return };
        let Entry::Occupied(mut entry) = self.pending.entry(*id.get()) else { return };
        let pending = entry.get_mut();
        let is_released = pending.released;
        pending.record.end(delivery);
        read(pending, is_released);
        if is_released {
            id.remove();
            entry.remove();
        }
    }

    fn lose(&mut self, loss: Loss, id: RequestId, message: String) {
        self.actions.push_back(Action::Lost(loss, id, message));
    }

    fn fail(&mut self, id: RequestId, status: u16, cause: &'static str) {
        self.answered(id, status);
        if let Some(pending) = self.get_mut(id) {
            pending.ended = true;
            let exchange = pending.exchange;
            self.actions.push_back(Action::Fail(exchange, status, cause));
        }
        self.end_warm_up(id, cause, Duration::ZERO);
    }

    /// A request has its status. If a worker had it, that teaches its route.
    fn answered(&mut self, id: RequestId, status: u16) {
        self.warm_ups.answered(id, status);
        let Some(pending) = self.pending.get_mut(&id).filter(|pending| !pending.released) else { return };
        let Some(judgement) = judgement(pending, Outcome::of(status)) else { return };
        self.actions.push_back(judgement);
        if let Some(head) = pending.record.head() {
            self.routes.learn(head.method(), head.path(), status);
        }
    }

    fn judge(&mut self, id: RequestId, outcome: Outcome) {
        if let Some(judgement) = self.get_mut(id).and_then(|pending| judgement(pending, outcome)) {
            self.actions.push_back(judgement);
        }
    }

    fn end_warm_up(&mut self, id: RequestId, cause: &str, cpu: Duration) {
        if let Some(event) = self.warm_ups.end(id, cause, cpu) {
            self.actions.push_back(Action::WarmedUp(Box::new(event)));
        }
    }
}

/// None if the request has been judged, or has no worker.
fn judgement(pending: &mut Pending, outcome: Outcome) -> Option<Action> {
    let (worker, route, sent) = pending.record.take_for_judging()?;
    Some(Action::Judge { worker, route: route.clone(), outcome, sent })
}
