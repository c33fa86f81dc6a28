//! The monitor: one loop that does the I/O for the state machines.
//!
//! It feeds what happens on sockets and to processes into the [`Front`], the [`Dispatcher`] and the
//! [`Supervisor`], and carries out what they decide. Whatever could block runs on a [`ThreadPool`].

mod admin;
mod allowance;
mod backtraces;
mod certificates;
mod children;
mod clock;
mod descriptors;
mod helper;
mod holdings;
mod inquiries;
mod leftovers;
mod link;
mod losses;
mod metrics;
mod notices;
mod pending;
mod pid_file;
mod preflight;
mod records;
mod releases;
mod replies;
mod reports;
mod requests;
mod route_metrics;
mod signals;
mod startup;
mod systemd;
mod warm_up;

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use mio::{Events, Poll, Token};
use rustc_hash::FxHashMap;

use crate::child_id::ChildId;
use crate::config::{self, Source};
use crate::dispatch::Dispatcher;
use crate::front::{self, Front};
use crate::loss::Losses;
use crate::routes::{Accounts, Routes};
use crate::supervisor::{Action, Event, Supervisor, Survey};
use crate::thread_pool::ThreadPool;
use crate::{launch, log, sys};
use link::{Link, Side};
pub use preflight::preflight;

const SIGNALS: Token = Token(usize::MAX - 1);
const HELPER: Token = Token(usize::MAX - 2);

/// Each is the whole message for the operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Launch(#[from] launch::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Start(String),
}

/// Serves until told to stop.
pub fn run(source: Source) -> Result<(), Error> {
    let mut monitor = Monitor::start(source)?;
    let outcome = monitor.serve();
    monitor.kill_leftovers();
    if outcome.is_ok() {
        log::info("stopped", "stopped").emit();
    }
    outcome
}

struct Monitor {
    poll: Poll,
    clock: clock::Clock,
    front: Front,
    dispatcher: Dispatcher,
    supervisor: Supervisor,
    releases: releases::Releases,
    _pid_file: Option<pid_file::PidFile>,
    renewals: certificates::Renewals,
    requests: pending::Requests,
    replies: replies::Replies,
    routes: Routes,
    accounts: Accounts,
    /// For reading a worker's memory after a light request.
    light_readings: allowance::Allowance,
    backtraces: backtraces::Backtraces,
    admin: admin::Admin,
    links: FxHashMap<ChildId, Link>,
    /// Process groups that outlive their leaders. They die with the monitor all the same.
    orphans: Vec<(i32, sys::Lifeline)>,
    /// Channels with more to read than one turn allows.
    unread: VecDeque<(ChildId, Side)>,
    /// ASGI workers whose requests are sent together, once the dispatcher has handed out all that it can.
    unflushed: Vec<ChildId>,
    /// For one message at a time. Lent out while a message is being handled.
    buffers: Vec<Vec<u8>>,
    signals: signals::Signals,
    helper: ThreadPool<Self>,
    throttle: log::Throttle,
    losses: Losses,
    systemd: systemd::Systemd,
    metrics: Option<metrics::Metrics>,
    /// The limit on open files that refork was started with, which the app gets too.
    file_limit: (u64, u64),
    /// The monitor's own, which it has raised.
    open_files: usize,
    /// Listeners are closed, and the supervisor is yet to hear that the last client has gone.
    draining: bool,
    outcome: Option<Result<(), String>>,
}

impl Monitor {
    fn serve(&mut self) -> Result<(), Error> {
        let mut events = Events::with_capacity(1024);
        loop {
            self.settle();
            if let Some(outcome) = self.outcome.take() {
                self.front.tick(self.clock.real);
                self.follow_front();
                return outcome.map_err(Error::Start);
            }
            if let Some(roots) = self.releases.changed_roots(&self.supervisor) {
                self.front.serve_files(roots);
            }
            self.resume_replies();
            let wait = self.clock.wait(self.own_deadline(), self.front.deadline());
            match self.poll.poll(&mut events, Some(wait)) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
                _ => self.clock.wake(wait),
            }
            self.throttle.tick(self.clock.now);
            self.losses.tick(self.clock.now);
            self.follow_helper();
            for _ in 0..self.unread.len() {
                if let Some((child, side)) = self.unread.pop_front() {
                    self.read_some(child, side);
                }
            }
            for event in &events {
                match event.token() {
                    token if token.0 < front::TOKEN_LIMIT => self.front.ready(event, self.clock.real),
                    SIGNALS => self.on_signals(),
                    HELPER => {}
                    token => self.on_channel_ready(token, event.is_writable()),
                }
            }
            self.front.tick(self.clock.real);
            self.answer_overdue_observers();
            self.systemd.feed_watchdog(self.clock.now);
        }
    }

    fn own_deadline(&self) -> Option<Instant> {
        let unread = (!self.unread.is_empty()).then_some(self.clock.now);
        [
            unread,
            self.dispatcher.deadline(),
            self.supervisor.deadline(),
            self.systemd.deadline(),
            self.backtraces.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Runs the state machines until none has anything more to do.
    fn settle(&mut self) {
        loop {
            self.follow_front();
            // The supervisor goes first, so that a worker which it closes gets no further request.
            self.supervisor.set_burst(self.dispatcher.is_in_burst(), self.clock.now);
            self.supervisor.advance(self.clock.now);
            let mut acted = false;
            while let Some(action) = self.supervisor.next_action() {
                self.perform(action);
                self.follow_dispatcher();
                acted = true;
            }
            if !acted {
                self.dispatcher.advance(self.clock.now);
                acted = self.follow_dispatcher() || self.follow_inquiries();
            }
            if !acted && self.draining && self.front.connections() == 0 {
                self.draining = false;
                self.tell(Event::Drained);
            } else if !acted {
                return;
            }
        }
    }

    fn tell(&mut self, event: Event) {
        self.supervisor.handle(event, self.clock.now);
    }

    fn on_surveyed(&mut self, survey: Survey) {
        self.tell(Event::Surveyed(Survey { activities: self.dispatcher.activities(), ..survey }));
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Boot { child, release, audit } => self.boot(child, &release, audit),
            Action::Fork { parent, child, order } => self.fork(parent, child, order),
            Action::Order(child, order) => self.order(child, &order, Vec::new()),
            Action::AskChanged { mold, release } => self.ask_changed(mold, release),
            Action::Kill(child) => self.kill(child),
            Action::Pause(child, pause) => self.pause(child, pause),
            Action::Release { child, with_subprocesses } => self.release(child, with_subprocesses),
            Action::Enlist { worker, pool, model } => self.enlist(worker, pool, model),
            Action::Close(worker) => self.dispatcher.close(worker),
            Action::Open(worker) => self.dispatcher.open(worker),
            Action::Assign(worker, duty) => self.dispatcher.assign(worker, duty),
            Action::WarmUp { pool, worker, url } => self.send_warm_up(pool, worker, &url),
            Action::Cut(worker) => self.cut(worker),
            Action::Baseline { pool, worker } => self.dispatcher.set_baseline(pool, worker),
            Action::Configure { pool, release } => self.configure(pool, &release),
            Action::Survey { number, children, full_above } => self.helper.run(
                "measuring memory",
                move || crate::inspect::survey(Some(number), &children, full_above),
                move |monitor, survey| {
                    monitor
                        .on_surveyed(survey.unwrap_or(Survey { number: Some(number), ..Survey::default() }))
                },
            ),
            Action::Inspect(child, depth) => self.inspect(child, depth),
            Action::Look { worker, number, is_whole } => self.look(worker, number, is_whole),
            Action::CleanUp(leftovers) => self.helper.run(
                "cleaning up after a lineage",
                move || leftovers::clean_up(leftovers),
                |monitor, _| monitor.tell(Event::CleanedUp),
            ),
            Action::Answer(ticket, answer) => self.answer(ticket, answer),
            Action::Log(event) => event.emit(),
            Action::LogGrowth(worker, event) => self.log_growth(worker, event),
            Action::Count(pool, count) => self.metrics.iter().for_each(|metrics| metrics.count(pool, count)),
            Action::Ready => self.systemd.ready(),
            Action::StopKeepAlive => {
                self.front.stop_keep_alive();
                self.systemd.stopping();
            }
            Action::StopAccepting => {
                self.front.stop_accepting(self.clock.real);
                self.draining = true;
            }
            Action::RejectQueued => self.dispatcher.reject_queued(),
            Action::Finish(outcome) => self.outcome = Some(outcome),
        }
    }
}
