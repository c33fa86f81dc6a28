//! Carries requests from the front to workers, and back into the queue if they go unread.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::Monitor;
use super::link::Link;
use super::pending::{Dispatched, Pending};
use crate::child_id::ChildId;
use crate::dispatch::{Action, Cost, Progress, RequestId};
use crate::fitness::Depth;
use crate::front::{self, ExchangeId, Record, Request, ResponsePart, Service};
use crate::http::{RequestHead, websocket};
use crate::loss::Loss;
use crate::protocol::{Frame, Order};
use crate::supervisor::{Event, Outcome, Supervisor};
use crate::{inspect, log, sys};

impl Monitor {
    pub(super) fn follow_front(&mut self) {
        while let Some(event) = self.front.next_event() {
            match event {
                front::Event::Request(exchange, Service::App, request) => self.route(exchange, request),
                front::Event::Request(exchange, Service::Control, request) => {
                    self.on_control(exchange, &request)
                }
                front::Event::Request(exchange, Service::Metrics, request) => {
                    self.on_probe(exchange, &request)
                }
                front::Event::Gone(exchange) => {
                    if let Some(request) = self.requests.id_of(exchange) {
                        self.abandon(request);
                    }
                }
                front::Event::Credit(exchange, bytes) => self.on_credit(exchange, bytes),
                front::Event::TunnelClosed(exchange) => self.on_tunnel_closed(exchange),
                front::Event::Ended(exchange, delivery) => self.on_ended(exchange, delivery),
                front::Event::Answered(record) => self.on_answered_by_front(&record),
            }
        }
    }

    /// Decides who answers a request, and queues it there.
    fn route(&mut self, exchange: ExchangeId, request: Request) {
        let (path, now) = (request.head.path(), self.clock.now);
        let (pool, route) = (self.dispatcher.route(path), self.routes.find(request.head.method(), path));
        let lane = self.supervisor.lane(pool, &route);
        let id = self.requests.add(exchange, request, pool, route.clone(), now);
        self.dispatcher.submit(pool, id, &route, lane, now);
    }

    fn on_credit(&mut self, exchange: ExchangeId, bytes: u64) {
        if let Some(request) = self.requests.id_of(exchange)
            && let Some(worker) = self.requests.get(request).and_then(|pending| pending.record.worker())
        {
            self.dispatcher.progress(worker, request, Progress::Drained(bytes), self.clock.now);
            self.order(worker, &Order::Credit { request, bytes }, Vec::new());
        }
    }

    fn on_tunnel_closed(&mut self, exchange: ExchangeId) {
        let Some(worker) = self.replies.tunnels.remove(&exchange) else { return };
        self.dispatcher.tunnel_closed(worker);
        if let Some(request) = self.requests.id_of(exchange) {
            self.dispatcher.progress(worker, request, Progress::Abandoned, self.clock.now);
        }
    }

    /// Nothing more of this request's response can reach its client.
    pub(super) fn abandon(&mut self, request: RequestId) {
        let Some(pending) = self.requests.get_mut(request) else { return };
        pending.ended = true;
        let (pool, worker) = (pending.pool, pending.record.worker());
        self.dispatcher.abandon(pool, worker, request, self.clock.now);
        if let Some(worker) = worker {
            self.order(worker, &Order::Cancel { request }, Vec::new());
        }
    }

    /// No thread is stuck in a detached stream, so its worker stays.
    fn on_stream_expired(&mut self, request: RequestId) {
        let (method, path) = self.requests.line(request).unwrap_or_default();
        let message = format!("{method} {path} timed out: the app neither wrote to its stream nor closed it");
        self.record_loss(Loss::Timeout, request, &message);
        self.fail_request(request, 504, "the app left its stream idle");
        self.abandon(request);
    }

    /// Carries out the dispatcher's decisions. Returns whether there were any.
    pub(super) fn follow_dispatcher(&mut self) -> bool {
        let mut acted = false;
        while let Some(action) = self.next_of_dispatcher() {
            acted = true;
            match action {
                Action::Send { worker, request, waited, limit } => {
                    self.send(worker, Dispatched { request, waited, limit })
                }
                Action::Recall(worker) => self.recall(worker),
                Action::Reject(request, rejection) => self.reject(request, rejection),
                Action::TimedOut { worker, request } if self.dispatcher.is_detached(worker, request) => {
                    self.on_stream_expired(request)
                }
                Action::TimedOut { worker, request } => self.on_timed_out(worker, request),
                Action::Slow { worker, request } => self.on_slow(worker, request),
                Action::Hung(worker) => self.on_hung(worker),
                Action::Sense(pool) => self.sense(pool),
                Action::Short { pool, requests } => self.tell(Event::Short { pool, requests }),
                Action::Notice(pool, notice) => self.log_notice(pool, notice),
                Action::Glance(worker) => self.inspect(worker, Depth::Glance),
                Action::Collect { worker, trim } => self.order(worker, &Order::Collect { trim }, Vec::new()),
                Action::Ping(worker) => self.order(worker, &Order::Ping, Vec::new()),
                Action::Blocked(worker) => self.on_blocked(worker),
                Action::Load(worker, load) => self.tell(Event::Load(worker, load)),
            }
        }
        acted
    }

    /// Once it has no more, what has gathered for each event loop is sent.
    fn next_of_dispatcher(&mut self) -> Option<Action> {
        loop {
            if let Some(action) = self.dispatcher.next_action() {
                return Some(action);
            }
            let worker = self.unflushed.pop()?;
            self.flush_requests(worker);
        }
    }

    fn sense(&mut self, pool: usize) {
        let is_running = |worker, has_threads| {
            let pid = self.links.get(&worker).and_then(|link| link.pid);
            pid.is_some_and(if has_threads { inspect::has_running_thread } else { inspect::is_running })
        };
        self.dispatcher.sense(pool, is_running, self.clock.now);
    }

    fn send(&mut self, worker: ChildId, dispatched: Dispatched) {
        let line = self
            .links
            .get_mut(&worker)
            .and_then(|link| Some((link.requests.as_mut()?, link.identity, link.ready.asgi)));
        let Some((pending, (requests, identity, is_asgi))) =
            self.requests.get_mut(dispatched.request).zip(line)
        else {
            return;
        };
        pending.record.sent_to(worker, identity, dispatched.waited, self.clock.now);
        if let Some(route) = pending.record.route() {
            self.supervisor.dispatched(worker, route, self.clock.now);
        }
        if let (Some(metrics), None) = (&self.metrics, pending.errand) {
            metrics.queued(pending.pool, dispatched.waited);
        }
        if let Some(name) = pending.record.head().and_then(|head| dropped_header(head, is_asgi)) {
            self.throttle.emit("underscore_header", "", self.clock.now, || dropped_header_event(name));
        }
        // Only now is it known who frames a websocket, since a reload can change the kind of app.
        let handshake = pending
            .record
            .head()
            .filter(|it| is_asgi && websocket::is_asked_for(it, pending.record.protocol()));
        if let Some((head, body)) = handshake.and_then(websocket::refusal) {
            let page = ResponsePart::Head(head, body.as_bytes());
            let _ = self.front.respond(pending.exchange, page, true, self.clock.real);
            return self.withdraw(worker, dispatched.request, head.status, "");
        }
        requests.line.waiting.push_back(dispatched);
        if !is_asgi {
            self.flush_requests(worker);
        } else if !self.unflushed.contains(&worker) {
            self.unflushed.push(worker);
        }
    }

    pub(super) fn flush_requests(&mut self, worker: ChildId) {
        let Some(Link { requests: Some(requests), ready, .. }) = self.links.get_mut(&worker) else { return };
        if requests.line.waiting.len() > 1 {
            self.requests.send_together(&requests.line.channel, &mut requests.line.waiting, ready.asgi);
        }
        let failed = requests.line.flush(self.poll.registry(), |channel, dispatched| {
            self.requests.send(channel, dispatched, ready.asgi)
        });
        for (dispatched, error) in failed {
            self.on_send_failed(worker, dispatched, &error);
        }
    }

    /// A message that the socket's buffer or the kernel has no room for may go once its body is in a file.
    fn on_send_failed(&mut self, worker: ChildId, dispatched: Dispatched, error: &io::Error) {
        let (request, code) = (dispatched.request, error.raw_os_error());
        if matches!(code, Some(libc::EMSGSIZE | libc::ENOBUFS | libc::ENOMEM))
            && self.spool_body(request)
            && let Some(requests) = self.links.get_mut(&worker).and_then(|link| link.requests.as_mut())
        {
            requests.line.waiting.push_front(dispatched);
            return self.flush_requests(worker);
        }
        let (status, cause, hint) = match code {
            Some(libc::EMSGSIZE) => {
                (431, "the request is too large to hand to a worker", "; is net.core.wmem_max low?")
            }
            _ => (503, "the server is short of resources", ""),
        };
        self.record_loss(
            Loss::SendFailed,
            request,
            &format!("a request could not be handed to its worker: {error}{hint}"),
        );
        self.withdraw(worker, request, status, cause);
    }

    /// Ends a request that was meant for this worker, and never reached it.
    fn withdraw(&mut self, worker: ChildId, request: RequestId, status: u16, cause: &str) {
        // Its generation is not to blame.
        self.judge(request, Outcome::Unknown);
        self.fail_request(request, status, cause);
        self.release_request(request);
        self.dispatcher.done(worker, request, Cost::default(), self.clock.now);
    }

    /// Returns whether it has begun. The request is sent again afterwards, however that went.
    fn spool_body(&mut self, request: RequestId) -> bool {
        let body = self.requests.get_mut(request).and_then(Pending::begin_spooling);
        let Some(work) = body.and_then(|body| self.front.spooling(body)) else { return false };
        self.helper.run("spooling a request's body", work, move |monitor, file| {
            let Some(pending) = monitor.requests.get_mut(request) else { return };
            pending.end_spooling(file.ok().and_then(Result::ok));
            if let Some(worker) = pending.record.worker() {
                monitor.flush_requests(worker);
            }
        });
        true
    }

    /// For a worker that read a request with no room for its descriptor.
    pub(super) fn send_body(&mut self, worker: ChildId, request: RequestId) {
        let pending = self.requests.get(request).filter(|pending| pending.record.worker() == Some(worker));
        let file = pending.and_then(|pending| pending.body().file()?.as_fd().try_clone_to_owned().ok());
        match file {
            Some(file) => self.order(worker, &Order::Body { request }, vec![file]),
            None => self.order(worker, &Order::Cancel { request }, Vec::new()),
        }
    }

    /// Each message is read exactly once, by the worker or here, so what comes back has not run.
    fn recall(&mut self, worker: ChildId) {
        let mut unread = self.with_buffer(|monitor, buffer| {
            let Some(requests) = monitor.links.get_mut(&worker).and_then(|link| link.requests.as_mut())
            else {
                return Vec::new();
            };
            let mut unread = Vec::new();
            while let Ok(Some(received @ crate::sys::Received { length: 1.., .. })) =
                requests.worker_end.try_receive(buffer)
            {
                unread.extend(Frame::decode(&buffer[..received.length]).map(|frame| frame.header.request));
            }
            unread.extend(requests.line.waiting.drain(..).map(|dispatched| dispatched.request));
            unread
        });
        unread.iter().for_each(|&request| self.judge(request, Outcome::Unknown));
        unread.retain(|&request| {
            self.requests.get_mut(request).is_some_and(|pending| pending.record.recalled())
        });
        self.dispatcher.recalled(worker, &unread, self.clock.now);
    }

    pub(super) fn fail_request(&mut self, request: RequestId, status: u16, cause: &str) {
        self.answered(request, status);
        if let Some(pending) = self.requests.get_mut(request) {
            pending.ended = true;
            self.front.fail(pending.exchange, status, cause, self.clock.real);
        }
        self.end_warm_up(request, cause, Duration::ZERO);
    }

    /// A request has its status. If a worker had it, that teaches its route.
    pub(super) fn answered(&mut self, request: RequestId, status: u16) {
        let Some(Pending { record, errand, .. }) = self.requests.get_mut(request) else { return };
        if let Some(errand) = errand {
            errand.status = errand.status.max(Some(status));
        }
        if judge(record, Outcome::of(status), &mut self.supervisor, self.clock.now)
            && let Some(head) = record.head()
        {
            self.routes.learn(head.method(), head.path(), status);
        }
    }

    pub(super) fn judge(&mut self, request: RequestId, outcome: Outcome) {
        if let Some(pending) = self.requests.get_mut(request) {
            judge(&mut pending.record, outcome, &mut self.supervisor, self.clock.now);
        }
    }

    /// Ends the streams and hijacked connections of a worker that must leave.
    pub(super) fn cut(&mut self, worker: ChildId) {
        // A worker with one thread reads no order while the app waits for its stream's next event.
        if let Some(Link { pid: Some(pid), ready, .. }) = self.links.get(&worker)
            && let Some(signal) = ready.cut_signal
        {
            let _ = sys::signal(*pid, signal);
        }
        for request in self.requests.held_by(worker) {
            if self.requests.get(request).is_some_and(|pending| !pending.ended) {
                self.record_loss(Loss::WorkerLeft, request, "cut a response off: its worker had to leave");
            }
            self.fail_request(request, 502, "the worker had to leave");
            self.abandon(request);
        }
        self.close_tunnels(worker);
    }

    /// Its replies have all been read.
    pub(super) fn on_worker_died(&mut self, worker: ChildId) {
        self.follow_dispatcher();
        self.recall(worker);
        self.dispatcher.remove(worker);
        self.accounts.close(worker);
        self.follow_dispatcher();
        self.close_tunnels(worker);
    }

    fn close_tunnels(&mut self, worker: ChildId) {
        for (&exchange, _) in self.replies.tunnels.iter().filter(|&(_, &holder)| holder == worker) {
            let message = "closed a hijacked connection: its worker has left";
            self.losses.record(Loss::WorkerLeft, self.clock.now, message, |event| {
                self.supervisor.describe(event, worker)
            });
            self.front.fail(exchange, 502, "the worker has gone", self.clock.real);
        }
    }
}

/// The first that the app will not get for an underscore in its name.
fn dropped_header(head: &RequestHead, is_asgi: bool) -> Option<&[u8]> {
    head.underscored_fields().map(|(name, _)| name).find(|name| !is_asgi || head.passes_for_another(name))
}

fn dropped_header_event(name: &[u8]) -> log::Event {
    let name = name[..name.len().min(100)].escape_ascii().to_string();
    let message = format!(
        "dropped the header {name}, since the app could take its underscore for a dash; \
         if the app needs it, list it in http.underscore_headers"
    );
    log::warn("underscore_header", message).data("header", name)
}

/// Counts a request for or against the worker that it was sent to. Returns false if that has been done.
fn judge(record: &mut Record, outcome: Outcome, supervisor: &mut Supervisor, now: Instant) -> bool {
    let Some((worker, route, sent)) = record.take_for_judging() else { return false };
    supervisor.responded(worker, route, outcome, sent, now);
    true
}
