//! Simulated requests, from the real dispatcher's queue to their end in a simulated worker.

use std::time::Duration;

use super::requests::{Inbox, Kind, Request};
use super::world::{Export, MONITOR, Step, World};
use crate::child_id::ChildId;
use crate::dispatch::{Action, Cost, Flow, Progress, RequestId};
use crate::routes::Route;
use crate::supervisor::{Event, Outcome, WarmUpAnswer};

impl World {
    fn route(&mut self, kind: Kind) -> Route {
        let path = match kind {
            Kind::Export => "/export",
            Kind::Slow => "/slow",
            _ => "/",
        };
        self.routes.find("GET", path.as_bytes())
    }

    pub fn submit_any(&mut self) {
        let kind = if self.random.u8(..10) == 0 { Kind::Export } else { Kind::Page };
        let pool = self.random.usize(..self.supervisor.pools.len());
        // Clients wait for their answers, so only so many requests are open at once.
        if self.dispatcher.queue(pool).0 < 8 {
            self.submit(pool, kind);
        }
    }

    pub fn submit(&mut self, pool: usize, kind: Kind) {
        self.add_request(kind, None);
        let route = self.route(kind);
        let lane = self.supervisor.lane(pool, &route);
        self.dispatcher.submit(pool, self.submitted, &route, lane, self.now);
    }

    pub fn submit_warm_up(&mut self, pool: usize, worker: ChildId) {
        self.add_request(Kind::Page, Some((pool, worker)));
        let route = self.route(Kind::Page);
        self.dispatcher.submit_warm_up(pool, self.submitted, &route, self.now);
    }

    fn add_request(&mut self, kind: Kind, warm_up: Option<(usize, ChildId)>) {
        self.submitted += 1;
        self.requests
            .insert(self.submitted, Request { kind, owed: None, read: None, submitted: self.now, warm_up });
    }

    /// The clients leave whose requests have been in the queue for this long.
    pub fn give_up_after(&mut self, patience: Duration) {
        let is_late =
            |it: &Request| it.owed.is_none() && it.read.is_none() && self.now >= it.submitted + patience;
        for (&id, _) in self.requests.iter().filter(|(_, request)| is_late(request)) {
            self.dispatcher.abandon(0, None, id, self.now);
        }
        self.settle();
    }

    fn end(&mut self, id: RequestId, status: u16) {
        self.judge(id, Outcome::of(status));
        let request = self.requests.remove(&id).expect("a request ends once");
        match request.warm_up {
            Some((pool, worker)) => {
                let answer = WarmUpAnswer { status, ..WarmUpAnswer::default() };
                self.tell(Event::WarmedUp { pool, worker, answer });
            }
            None if status == 200 => self.latencies.push((request.kind, self.now - request.submitted)),
            None => {}
        }
    }

    /// Returns whether the dispatcher had decided anything.
    pub fn follow_dispatcher(&mut self) -> bool {
        let mut acted = false;
        while let Some(action) = self.dispatcher.next_action() {
            acted = true;
            match action {
                Action::Send { worker, request, .. } => self.send(worker, request),
                Action::Recall(worker) => self.recall(worker),
                Action::Reject(request, _) => self.end(request, 502),
                Action::TimedOut { worker, request } => {
                    self.judge(request, Outcome::Hung);
                    self.tell(Event::TimedOut(worker));
                }
                Action::Hung(worker) | Action::Stuck(worker) => self.tell(Event::TimedOut(worker)),
                Action::Sense(pool) => {
                    let is_running = |id, _| self.habits.computes && self.processes.contains_key(&id);
                    self.dispatcher.sense(pool, is_running, self.now);
                }
                Action::Short { pool, requests } => self.tell(Event::Short { pool, requests }),
                Action::Notice(..) | Action::Slow { .. } => {}
                Action::Glance(worker) => self.plan(MONITOR, 5, Step::Glanced(worker, self.holdings(worker))),
                Action::Load(worker, load) => self.tell(Event::Load(worker, load)),
                Action::Collect { .. } | Action::Ping(_) | Action::Blocked(_) => {
                    panic!("{action:?} is only for workers that collect or run fibers")
                }
            }
        }
        acted
    }

    fn inbox(&mut self, worker: ChildId) -> &mut Inbox {
        &mut self.processes.get_mut(&worker).expect("a worker that lives").inbox
    }

    fn send(&mut self, worker: ChildId, id: RequestId) {
        let process = &self.processes[&worker];
        let is_held =
            self.supervisor.cx.children.worker(worker).is_some_and(|it| it.is_held() && it.is_active());
        let is_pausing = is_held && !process.inbox.is_empty();
        assert!(process.open || is_pausing, "a request went to a worker that is closed");
        assert!(!process.is_half_shut_down, "a worker serves on after `before_fork`");
        let request = self.requests.get_mut(&id).expect("a request that has not ended");
        assert!(request.warm_up.is_none_or(|(_, own)| own == worker), "a warm-up went to another worker");
        request.owed = Some((worker, self.now));
        let route = self.route(self.requests[&id].kind);
        self.supervisor.dispatched(worker, &route, self.now);
        self.inbox(worker).unread.push_back(id);
        self.plan(worker, 1, Step::Read);
    }

    pub fn recall(&mut self, worker: ChildId) {
        let Some(process) = self.processes.get_mut(&worker) else { return };
        let unread = Vec::from(std::mem::take(&mut process.inbox.unread));
        unread.iter().for_each(|&request| self.judge(request, Outcome::Unknown));
        self.dispatcher.recalled(worker, &unread, self.now);
    }

    pub fn read(&mut self, worker: ChildId) {
        while let Some(id) = self.inbox(worker).read() {
            let request = self.requests.get_mut(&id).expect("a request that has not ended");
            assert_eq!(request.read.replace(self.now), None, "a request ran twice");
            match request.kind {
                Kind::Page | Kind::Export => self.plan(worker, 60, Step::Finish(id)),
                Kind::Stream => {
                    self.judge(id, Outcome::Answered);
                    for progress in [Progress::Began(Flow::Unsized), Progress::Wrote(1), Progress::Drained(1)]
                    {
                        self.dispatcher.progress(worker, id, progress, self.now);
                    }
                }
                Kind::Slow => self.plan_exactly(worker, Duration::from_secs(2), Step::Finish(id)),
                Kind::Hang => {}
            }
        }
    }

    pub fn finish(&mut self, worker: ChildId, id: RequestId) {
        let release = self.supervisor.cx.children.get(worker).map(|child| child.lineage.release.number);
        let (process, habits) = (self.processes.get_mut(&worker).expect("a worker that lives"), &self.habits);
        let Request { kind, read, .. } = self.requests[&id];
        let exports = kind == Kind::Export;
        process.inbox.running.retain(|&other| other != id);
        process.resident += habits.leak;
        process.exported.0 |= exports;
        process.has_thread |= exports && matches!(habits.export, Export::StartsThread | Export::StartsWork);
        let failed = habits.requests_fail_from.is_some_and(|first| process.generation >= first)
            || habits.broken_release.is_some() && habits.broken_release == release
            || exports
                && (habits.export == Export::Fails
                    || habits.export != Export::Harmless && process.exported.1);
        if habits.hijacks && process.inbox.tunnels == 0 {
            process.inbox.tunnels = 1;
            self.dispatcher.progress(worker, id, Progress::Hijacked, self.now);
        }
        self.failures += usize::from(failed);
        self.end(id, if failed { 500 } else { 200 });
        let wall = read.map_or(Duration::ZERO, |read| self.now - read);
        let cpu = if self.habits.computes { wall } else { wall / 50 };
        self.dispatcher.done(worker, id, Cost { cpu, wall }, self.now);
        self.supervisor.completed(worker, self.now);
        self.read(worker);
    }

    /// Ends its tunnels. A stream learns of it at its next write, which never comes.
    pub fn cut(&mut self, worker: ChildId) {
        let Some(process) = self.processes.get_mut(&worker) else { return };
        for _ in 0..std::mem::take(&mut process.inbox.tunnels) {
            self.dispatcher.tunnel_closed(worker);
        }
        for &request in &process.inbox.running {
            self.dispatcher.progress(worker, request, Progress::Abandoned, self.now);
        }
    }

    /// Counts a request, once, for or against the worker that it was sent to.
    fn judge(&mut self, id: RequestId, outcome: Outcome) {
        let request = self.requests.get_mut(&id).expect("a request that has not ended");
        if let Some((worker, sent)) = request.owed.take() {
            let route = self.route(self.requests[&id].kind);
            self.supervisor.responded(worker, &route, outcome, sent, self.now);
        }
    }
}
