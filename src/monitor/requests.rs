//! Carries requests from the front to workers, and back into the queue if they go unread.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Monitor;
use crate::dispatch::{Action, Cost, Progress, RequestId};
use crate::fitness::Depth;
use crate::front::{self, Body, Exchange, Request, Service};
use crate::inspect;
use crate::loss::Loss;
use crate::protocol::{Frame, Header, Kind, Order};
use crate::routes::Route;
use crate::supervisor::{ChildId, Event, Outcome};
use crate::sys::Channel;

/// A request, from its arrival until its worker is through with it.
pub struct Pending {
    pub exchange: Exchange,
    pub worker: Option<ChildId>,
    /// The client has had, or will never get, the end of the response.
    pub ended: bool,
    /// Of a head that came with none of its body.
    pub status: u16,
    pub pool: usize,
    pub arrived: Instant,
    /// Until it was last sent to a worker.
    pub waited: Duration,
    /// When it was sent to its worker, until the supervisor has heard how it went.
    owed: Option<Instant>,
    route: Route,
    request: Request,
}

/// A request on its way into a worker's channel.
pub struct Dispatched {
    request: RequestId,
    waited: Duration,
    limit: Option<Duration>,
}

#[derive(Default)]
pub struct Requests {
    pub pending: FxHashMap<RequestId, Pending>,
    /// Hijacked connections, and the workers that they lead to.
    pub tunnels: FxHashMap<Exchange, ChildId>,
    ids: FxHashMap<Exchange, RequestId>,
    last_id: RequestId,
}

impl Requests {
    /// The method and the path, which leaves out the query and the secrets that it may hold.
    pub fn line(&self, id: RequestId) -> Option<(String, String)> {
        let request = &self.pending.get(&id)?.request;
        Some((request.method().to_owned(), String::from_utf8_lossy(request.path()).into_owned()))
    }

    pub fn remove(&mut self, id: RequestId) {
        if let Some(pending) = self.pending.remove(&id) {
            self.ids.remove(&pending.exchange);
        }
    }

    fn add(
        &mut self,
        exchange: Exchange,
        pool: usize,
        route: Route,
        request: Request,
        arrived: Instant,
    ) -> RequestId {
        // After the ids wrap, a stream that has been open all along may still have one.
        self.last_id = self.last_id.wrapping_add(1);
        while self.pending.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        self.pending.insert(
            self.last_id,
            Pending {
                exchange,
                worker: None,
                owed: None,
                status: 0,
                ended: false,
                pool,
                arrived,
                waited: Duration::ZERO,
                route,
                request,
            },
        );
        self.ids.insert(exchange, self.last_id);
        self.last_id
    }

    fn send(&self, channel: &Channel, dispatched: &Dispatched) -> io::Result<()> {
        let Some(Pending { request, .. }) = self.pending.get(&dispatched.request) else { return Ok(()) };
        let mut digits = itoa::Buffer::new();
        let waited = digits.format(dispatched.waited.as_micros() as u64).as_bytes();
        let strings = [&request.environment[..], b"REFORK_QUEUE_TIME\0", waited, b"\0"];
        let header = Header {
            count: request.count + 2,
            length: strings.iter().map(|part| part.len() as u32).sum(),
            first: dispatched.limit.map_or(0, |limit| u32::try_from(limit.as_millis()).unwrap_or(u32::MAX)),
            ..Header::new(Kind::REQUEST, dispatched.request)
        };
        let (inline, file) = match &request.body {
            Body::Memory(bytes) => (&bytes[..], None),
            Body::Spooled(file) => (&[][..], Some(file.as_fd())),
        };
        let header = header.encode();
        let parts = [&header, strings[0], strings[1], strings[2], strings[3], inline].map(IoSlice::new);
        channel.try_send(&parts, file.as_slice())
    }
}

impl Monitor {
    pub(super) fn on_front_event(&mut self, event: front::Event) {
        let now = self.clock.now;
        match event {
            front::Event::Request(exchange, Service::App, request) => {
                let path = request.path();
                let (pool, route) = (self.dispatcher.route(path), self.routes.find(request.method(), path));
                let lane = self.supervisor.lane(pool, &route);
                let id = self.requests.add(exchange, pool, route, request, now);
                self.dispatcher.submit(pool, id, lane, now);
            }
            front::Event::Request(exchange, Service::Control, request) => self.on_control(exchange, &request),
            front::Event::Request(exchange, Service::Metrics, request) => self.on_probe(exchange, &request),
            front::Event::Gone(exchange) => {
                if let Some(&request) = self.requests.ids.get(&exchange) {
                    self.abandon(request);
                }
            }
            front::Event::Credit(exchange, bytes) => {
                let request = self.requests.ids.get(&exchange).copied();
                if let Some((request, worker)) =
                    request.and_then(|id| Some((id, self.requests.pending.get(&id)?.worker?)))
                {
                    self.dispatcher.progress(worker, request, Progress::Drained(bytes), now);
                    self.order(worker, &Order::Credit { request, bytes }, Vec::new());
                }
            }
            front::Event::TunnelClosed(exchange) => {
                let Some(worker) = self.requests.tunnels.remove(&exchange) else { return };
                self.dispatcher.tunnel_closed(worker);
                if let Some(&request) = self.requests.ids.get(&exchange) {
                    self.dispatcher.progress(worker, request, Progress::Abandoned, now);
                }
            }
            front::Event::Answered { status, elapsed } => {
                self.metrics.iter().for_each(|metrics| metrics.answered(status, elapsed));
            }
        }
    }

    /// Nothing more of this request's response can reach its client.
    pub(super) fn abandon(&mut self, request: RequestId) {
        let Some(pending) = self.requests.pending.get_mut(&request) else { return };
        pending.ended = true;
        let (pool, worker) = (pending.pool, pending.worker);
        self.dispatcher.abandon(pool, worker, request, self.clock.now);
        if let Some(worker) = worker {
            self.order(worker, &Order::Cancel { request }, Vec::new());
        }
    }

    /// Carries out the dispatcher's decisions. Returns whether there were any.
    pub(super) fn follow_dispatcher(&mut self) -> bool {
        let mut acted = false;
        while let Some(action) = self.dispatcher.next_action() {
            acted = true;
            match action {
                Action::Send { worker, request, waited, limit } => {
                    self.send(worker, Dispatched { request, waited, limit })
                }
                Action::Recall(worker) => self.recall(worker),
                Action::Reject(request, rejection) => self.reject(request, rejection),
                Action::TimedOut { worker, request } => self.on_timed_out(worker, request),
                Action::Hung(worker) => self.on_hung(worker),
                Action::Sense { pool, cpus } => {
                    self.dispatcher.sensed(pool, self.are_taken(cpus), self.clock.now)
                }
                Action::Glance(worker) => self.inspect(worker, Depth::Glance),
                Action::Collect(worker) => self.order(worker, &Order::Collect, Vec::new()),
                Action::Ping(worker) => self.order(worker, &Order::Ping, Vec::new()),
                Action::Blocked(worker) => self.on_blocked(worker),
                Action::Load(worker, load) => self.tell(Event::Load(worker, load)),
            }
        }
        acted
    }

    /// By requests, collections, or a mold that is tidying its heap.
    fn are_taken(&self, cpus: usize) -> bool {
        let busy = self.links.iter().filter(|&(&child, _)| !self.dispatcher.is_asleep(child));
        let mut running = busy.filter_map(|(_, link)| link.pid).filter(|&pid| inspect::is_running(pid));
        running.nth(cpus - 1).is_some()
    }

    fn send(&mut self, worker: ChildId, dispatched: Dispatched) {
        let line = self.links.get_mut(&worker).and_then(|link| link.requests.as_mut());
        let Some((pending, requests)) = self.requests.pending.get_mut(&dispatched.request).zip(line) else {
            return;
        };
        (pending.worker, pending.owed, pending.waited) =
            (Some(worker), Some(self.clock.now), dispatched.waited);
        self.supervisor.dispatched(worker, &pending.route, self.clock.now);
        self.metrics.iter().for_each(|metrics| metrics.queued(pending.pool, dispatched.waited));
        requests.line.waiting.push_back(dispatched);
        self.flush_requests(worker);
    }

    pub(super) fn flush_requests(&mut self, worker: ChildId) {
        let Some(requests) = self.links.get_mut(&worker).and_then(|link| link.requests.as_mut()) else {
            return;
        };
        let failed = requests
            .line
            .flush(self.poll.registry(), |channel, dispatched| self.requests.send(channel, dispatched));
        for (dispatched, error) in failed {
            self.on_send_failed(worker, dispatched, &error);
        }
    }

    /// A message that the socket's buffer or the kernel has no room for may go once its body is in a file.
    fn on_send_failed(&mut self, worker: ChildId, dispatched: Dispatched, error: &io::Error) {
        let (request, code) = (dispatched.request, error.raw_os_error());
        if matches!(code, Some(libc::EMSGSIZE | libc::ENOBUFS | libc::ENOMEM))
            && self
                .requests
                .pending
                .get_mut(&request)
                .is_some_and(|pending| self.front.spool(&mut pending.request.body))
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
        // Its generation is not to blame.
        self.judge(request, Outcome::Unknown);
        self.fail_request(request, status, cause);
        self.requests.remove(request);
        self.dispatcher.done(worker, request, Cost::default(), self.clock.now);
    }

    /// For a worker that read a request with no room for its descriptor.
    pub(super) fn send_body(&mut self, worker: ChildId, request: RequestId) {
        let pending = self.requests.pending.get(&request).filter(|pending| pending.worker == Some(worker));
        let file = pending.and_then(|pending| match &pending.request.body {
            Body::Spooled(file) => file.as_fd().try_clone_to_owned().ok(),
            Body::Memory(_) => None,
        });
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
        unread.retain(|request| {
            self.requests.pending.get_mut(request).is_some_and(|pending| pending.worker.take().is_some())
        });
        self.dispatcher.recalled(worker, &unread, self.clock.now);
    }

    pub(super) fn fail_request(&mut self, request: RequestId, status: u16, cause: &str) {
        self.answered(request, status);
        if let Some(pending) = self.requests.pending.get_mut(&request) {
            pending.ended = true;
            self.front.fail(pending.exchange, status, cause, self.clock.real);
        }
    }

    /// A request has its status. If a worker had it, that teaches its route.
    pub(super) fn answered(&mut self, request: RequestId, status: u16) {
        if let Some(Pending { request, owed: Some(_), .. }) = self.requests.pending.get(&request) {
            self.routes.learn(request.method(), request.path(), status);
        }
        self.judge(request, Outcome::of(status));
    }

    /// Counts a request, once, for or against the worker that it was sent to.
    pub(super) fn judge(&mut self, request: RequestId, outcome: Outcome) {
        let Some(pending) = self.requests.pending.get_mut(&request) else { return };
        if let Some((worker, sent)) = pending.worker.zip(pending.owed.take()) {
            self.supervisor.responded(worker, &pending.route, outcome, sent, self.clock.now);
        }
    }

    /// Ends the streams and hijacked connections of a worker that must leave.
    pub(super) fn cut(&mut self, worker: ChildId) {
        let held = self.requests.pending.iter().filter(|(_, pending)| pending.worker == Some(worker));
        for request in held.map(|(&request, _)| request).collect::<Vec<_>>() {
            if !self.requests.pending[&request].ended {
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
        self.follow_dispatcher();
        self.close_tunnels(worker);
    }

    fn close_tunnels(&mut self, worker: ChildId) {
        for (&exchange, _) in self.requests.tunnels.iter().filter(|&(_, &holder)| holder == worker) {
            let message = "closed a hijacked connection: its worker has left";
            self.losses.record(Loss::WorkerLeft, self.clock.now, message, |event| {
                self.supervisor.describe(event, worker)
            });
            self.front.fail(exchange, 502, "the worker has gone", self.clock.real);
        }
    }
}
