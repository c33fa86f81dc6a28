//! The wiring of a request's way: from the front through the dispatcher to a worker, and back.

use std::os::fd::OwnedFd;
use std::time::Duration;

use super::Monitor;
use super::accounting::Served;
use super::links::Side;
use super::notices;
use super::requests::{self, Dispatched, Pending};
use super::watching::Watching;
use crate::child_id::ChildId;
use crate::dispatch::{Action, Cost, Progress, RequestId};
use crate::fitness::Depth;
use crate::front::{self, ResponsePart, Service};
use crate::http::{BadResponse, websocket};
use crate::loss::Loss;
use crate::protocol::{Frame, Kind, Order};
use crate::supervisor::Event;
use crate::{inspect, log};

/// In an ASGI request's backtrace, the heading of a thread that works for it.
const IN_A_THREAD: &str = "In a thread:";

/// How many messages are read from a channel at most.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Extent {
    /// Then the others get theirs.
    Turn = 32,
    /// More than a socket can hold, for reading all that is there from a peer that may still be writing.
    All = 4096,
}

impl Monitor {
    pub(super) fn follow_front(&mut self) {
        let now = self.clock.now;
        while let Some(event) = self.front.next_event() {
            match event {
                front::Event::Request(exchange, Service::App, request) => {
                    let pool = self.dispatcher.route(request.head.path());
                    let (id, route) = self.requests.add(exchange, request, pool, now);
                    let lane = self.supervisor.lane(pool, &route);
                    self.dispatcher.submit(pool, id, &route, lane, now);
                }
                front::Event::Request(exchange, service, request) => {
                    self.on_admin(exchange, service, &request)
                }
                front::Event::Gone(exchange) => {
                    let Some(request) = self.requests.id_of(exchange) else { continue };
                    self.requests.abandon(request);
                    self.follow_requests();
                }
                front::Event::Credit(exchange, bytes) => {
                    let Some(request) = self.requests.id_of(exchange) else { continue };
                    let Some(worker) = self.requests.worker_of(request) else { continue };
                    self.dispatcher.progress(worker, request, Progress::Drained(bytes), now);
                    self.order(worker, &Order::Credit { request, bytes });
                }
                front::Event::TunnelClosed(exchange) => {
                    let Some(worker) = self.requests.on_tunnel_closed(exchange) else { continue };
                    self.dispatcher.tunnel_closed(worker);
                    self.follow_requests();
                }
                front::Event::Ended(exchange, delivery) => {
                    self.requests.end(exchange, delivery, |pending, is_released| {
                        self.accounting.delivered(pending, is_released, &self.front)
                    })
                }
                front::Event::Answered(record) => self.accounting.answered_by_front(&record, &self.front),
            }
        }
    }

    /// Carries out the dispatcher's decisions, and then sends what has gathered for each event loop.
    /// Returns whether there were any.
    pub(super) fn follow_dispatcher(&mut self) -> bool {
        let mut acted = false;
        loop {
            while let Some(action) = self.dispatcher.next_action() {
                self.dispatch(action);
                acted = true;
            }
            let Some(worker) = self.links.next_unflushed() else { return acted };
            self.flush_requests(worker);
        }
    }

    fn dispatch(&mut self, action: Action) {
        let now = self.clock.now;
        match action {
            Action::Send { worker, request, waited, limit } => {
                self.send(worker, Dispatched { request, waited, limit })
            }
            Action::Recall(worker) => self.recall(worker),
            Action::Reject(request, rejection) => {
                match self.watching.as_ref().and_then(Watching::failure).zip(self.requests.get(request)) {
                    Some((error, pending)) => {
                        self.front.fail(pending.exchange(), 500, error, self.clock.real);
                        self.requests.end_unrun(request, 500, "the app failed to boot");
                    }
                    None => self.requests.reject(request, rejection, |worker| self.supervisor.name(worker)),
                }
                self.follow_requests();
            }
            // No thread is stuck in a detached stream, so its worker stays.
            Action::TimedOut { worker, request } if self.dispatcher.is_detached(worker, request) => {
                self.requests.time_out_stream(request);
                self.follow_requests();
            }
            Action::TimedOut { worker, request } => {
                self.requests.time_out(request, &self.supervisor.name(worker));
                self.follow_requests();
                self.order(worker, &Order::Timeout { request });
                self.links.timed_out(worker, request);
                if !self.dispatcher.may_give_way(worker, request) {
                    self.tell(Event::TimedOut(worker));
                }
            }
            Action::Stuck(worker) => self.tell(Event::TimedOut(worker)),
            Action::Slow { worker, request } => {
                let started = self.dispatcher.running(worker).find(|&(it, _)| it == request);
                let running = started.map_or(Duration::ZERO, |(_, at)| now.saturating_duration_since(at));
                let (name, about) =
                    (self.supervisor.name(worker), |it| self.about(it, worker, Some(request)));
                if let Some(event) = notices::slow(request, &name, running, &self.requests, now, about)
                    && self.backtraces.log_slow(worker, request, event, &self.links, now)
                {
                    self.order(worker, &Order::Stacks);
                }
            }
            Action::Hung(worker) => {
                self.about(notices::stuck(&self.supervisor.name(worker)), worker, None).emit();
                self.tell(Event::TimedOut(worker));
            }
            Action::Blocked(worker) => {
                self.about(notices::blocked(&self.supervisor.name(worker)), worker, None).emit();
                self.links.signal(worker, |ready| ready.signal);
            }
            Action::Sense(pool) => {
                let is_running = |worker, has_threads| {
                    let pid = self.links.pid(worker);
                    pid.is_some_and(if has_threads {
                        inspect::has_running_thread
                    } else {
                        inspect::is_running
                    })
                };
                self.dispatcher.sense(pool, is_running, now);
            }
            Action::Notice(pool, notice) => {
                if let Some(event) = notices::of_scheduler(notice, &self.requests) {
                    event.field("pool", &self.running().pools[pool].name).emit();
                }
            }
            Action::Short { pool, requests } => self.tell(Event::Short { pool, requests }),
            Action::Glance(worker) => self.inspect(worker, Depth::Glance),
            Action::Collect { worker, trim } => self.order(worker, &Order::Collect { trim }),
            Action::Ping(worker) => self.order(worker, &Order::Ping),
            Action::Load(worker, load) => self.tell(Event::Load(worker, load)),
        }
    }

    /// Cancelling a task does not stop a thread that it waits for, so such a request never gives way.
    pub(super) fn retire_if_stuck_in_thread(&mut self, worker: ChildId, backtrace: &str) {
        if self.dispatcher.is_open(worker) && backtrace.lines().any(|line| line == IN_A_THREAD) {
            self.tell(Event::TimedOut(worker));
        }
    }

    /// Follows each call that can end a request or move it on, so that no action waits.
    pub(super) fn follow_requests(&mut self) {
        use requests::Action;
        let now = self.clock.now;
        while let Some(action) = self.requests.next_action() {
            match action {
                Action::Judge { worker, route, outcome, sent } => {
                    self.supervisor.responded(worker, &route, outcome, sent, now)
                }
                Action::WarmedUp(event) => self.tell(*event),
                Action::Progress(worker, request, progress) => {
                    self.dispatcher.progress(worker, request, progress, now)
                }
                Action::Backlogged(worker, exchange) => self.links.pause_replies(worker, exchange),
                Action::Invalid(worker, request, BadResponse(fault)) => {
                    let event =
                        log::error("bad_response", format!("the app's response is not valid: {fault}"));
                    self.about(event, worker, Some(request)).emit();
                }
                Action::Lost(loss, request, message) => self.record_loss(loss, request, &message),
                Action::TunnelLost(worker) => {
                    let message = "closed a hijacked connection: its worker has left";
                    self.accounting
                        .lost(Loss::WorkerLeft, message, now, |it| self.supervisor.describe(it, worker));
                }
                Action::Fail(exchange, status, cause) => {
                    self.front.fail(exchange, status, cause, self.clock.real)
                }
                Action::Abandon { pool, worker, request } => {
                    self.dispatcher.abandon(pool, worker, request, now);
                    if let Some(worker) = worker {
                        self.order(worker, &Order::Cancel { request });
                    }
                }
                Action::Detach { worker, request, cost } => {
                    self.on_served(worker, request, cost.cpu);
                    self.dispatcher.detach(worker, request, cost, now);
                }
                Action::Done { worker, request, cost, tells_cost } => {
                    if tells_cost {
                        self.on_served(worker, request, cost.cpu);
                    }
                    self.release_request(request);
                    self.dispatcher.done(worker, request, cost, now);
                    self.supervisor.completed(worker, now);
                }
                Action::Release { request, unsent_to } => {
                    self.release_request(request);
                    if let Some(worker) = unsent_to {
                        self.dispatcher.done(worker, request, Cost::default(), now);
                    }
                }
            }
        }
    }

    fn send(&mut self, worker: ChildId, dispatched: Dispatched) {
        let now = self.clock.now;
        let Some((identity, is_asgi, outbox)) = self.links.outbox(worker) else { return };
        let Some(pending) = self.requests.sent_to(worker, identity, &dispatched, now) else { return };
        let record = pending.record();
        if let Some(route) = record.route() {
            self.supervisor.dispatched(worker, route, now);
        }
        self.accounting.left_queue(pending, now);
        if let Some(name) = record.head().and_then(|head| notices::dropped_header(head, is_asgi)) {
            self.throttle.emit("underscore_header", "", now, || notices::dropped_header_event(name));
        }
        // Only now is it known who frames a websocket, since a reload can change the kind of app.
        let handshake = record.head().filter(|it| is_asgi && websocket::is_asked_for(it, record.protocol()));
        if let Some((head, body)) = handshake.and_then(websocket::refusal) {
            let page = ResponsePart::Head(head, body.as_bytes());
            let _ = self.front.respond(pending.exchange(), page, true, self.clock.real);
            self.requests.withdraw(worker, dispatched.request, head.status, "");
            return self.follow_requests();
        }
        outbox.push_back(dispatched);
        if is_asgi { self.links.flush_later(worker) } else { self.flush_requests(worker) }
    }

    pub(super) fn flush_requests(&mut self, worker: ChildId) {
        for (dispatched, error) in self.links.flush_requests(worker, &self.requests, self.poll.registry()) {
            // A message that the socket's buffer or the kernel has no room for may go once its body is in a file.
            if matches!(error.raw_os_error(), Some(libc::EMSGSIZE | libc::ENOBUFS | libc::ENOMEM))
                && self.spool_body(dispatched.request)
                && let Some((.., outbox)) = self.links.outbox(worker)
            {
                outbox.push_front(dispatched);
                self.flush_requests(worker);
            } else {
                self.requests.on_send_failed(worker, dispatched.request, &error);
                self.follow_requests();
            }
        }
    }

    /// Returns whether it has begun. The request is sent again afterwards, however that went.
    fn spool_body(&mut self, request: RequestId) -> bool {
        let body = self.requests.get_mut(request).and_then(Pending::begin_spooling);
        let Some(work) = body.and_then(|body| self.front.spooling(body)) else { return false };
        self.helper.run("spooling a request's body", work, move |monitor, file| {
            let Some(pending) = monitor.requests.get_mut(request) else { return };
            pending.end_spooling(file.ok().and_then(Result::ok));
            if let Some(worker) = pending.record().worker() {
                monitor.flush_requests(worker);
            }
        });
        true
    }

    fn recall(&mut self, worker: ChildId) {
        let mut unread = self.links.take_back(worker);
        unread.retain(|&request| self.requests.recalled(request));
        self.follow_requests();
        self.dispatcher.recalled(worker, &unread, self.clock.now);
    }

    pub(super) fn read(&mut self, child: ChildId, side: Side, extent: Extent) {
        let (mut buffer, mut left) = (self.links.lend_buffer(), extent as usize);
        while left > 0
            && (extent == Extent::All || !self.links.is_paused(child, side))
            && let Some(received) = self.links.receive(child, side, &mut buffer)
        {
            let message = &buffer[..received.length];
            match side {
                _ if received.truncated => self.broke_protocol(child, "a message is too long"),
                Side::Orders if message.is_empty() => {
                    self.tell(Event::HungUp(child));
                    break;
                }
                Side::Orders => self.on_report(child, message),
                Side::Requests => self.on_reply(child, message, received.descriptors.into_iter().next()),
            }
            // A worker with no request has nothing more to say, which saves a call to find that out.
            if side == Side::Requests && self.dispatcher.is_idle(child) {
                break;
            }
            left -= 1;
        }
        self.links.return_buffer(buffer);
        if left == 0 && extent == Extent::Turn {
            self.links.read_later(child, side);
        }
    }

    fn on_reply(&mut self, worker: ChildId, message: &[u8], descriptor: Option<OwnedFd>) {
        let frame = match Frame::decode(message) {
            Ok(frame) => frame,
            Err(error) => return self.broke_protocol(worker, error),
        };
        if frame.header.kind == Kind::ABORT && self.requests.worker_of(frame.header.request) == Some(worker) {
            // The exception was sent first, and is logged with its request while that is known.
            self.read(worker, Side::Orders, Extent::All);
        }
        self.requests.on_reply(worker, &frame, descriptor, &mut self.front, &self.clock);
        self.follow_requests();
    }

    fn on_served(&mut self, worker: ChildId, request: RequestId, cpu: Duration) {
        let Some(pending) = self.requests.get(request) else { return };
        let served =
            Served { worker, request, pending, cpu, threads: self.running().pools[pending.pool()].threads };
        if self.accounting.served(served, &self.dispatcher, &self.links, self.clock.now) {
            self.dispatcher.has_grown(worker);
        }
    }

    fn release_request(&mut self, request: RequestId) {
        if self.backtraces.deadline().is_some()
            && let Some(worker) = self.requests.worker_of(request)
        {
            // Its stack may be waiting on the other channel.
            self.read(worker, Side::Orders, Extent::All);
            self.backtraces.settle(worker, request, None);
        }
        self.requests.release(request, |pending| self.accounting.close(pending, &self.front));
    }

    fn record_loss(&mut self, loss: Loss, request: RequestId, message: &str) {
        let Some(pending) = self.requests.get(request).filter(|it| !it.is_warm_up()) else { return };
        let (record, now) = (pending.record(), self.clock.now);
        // Left out, these would make the wait look shorter just when it is longest.
        if record.worker().is_none() {
            self.accounting.left_queue(pending, now);
        }
        let pool = &self.releases.get(self.supervisor.release()).pools[pending.pool()];
        self.accounting.lost(loss, message, now, |event| {
            let event = match record.worker() {
                Some(worker) => self.supervisor.describe(event, worker),
                None => event.field("pool", &pool.name),
            };
            self.requests
                .describe(event, request)
                .field("queue_seconds", notices::seconds(record.waited(now)))
        });
    }

    /// Its replies have all been read.
    pub(super) fn on_worker_died(&mut self, worker: ChildId) {
        self.follow_dispatcher();
        self.recall(worker);
        self.dispatcher.remove(worker);
        self.accounting.remove_worker(worker);
        self.follow_dispatcher();
        self.requests.close_tunnels(worker);
        self.follow_requests();
    }
}
