//! The monitor: one loop that does the I/O for the state machines.
//!
//! It feeds what happens on sockets and to processes into the [`Front`], the [`Dispatcher`] and the
//! [`Supervisor`], and carries out what they decide. Whatever could block runs on a [`ThreadPool`].
//!
//! Each part owns its state, and `Monitor` only wires them: here for processes and commands, in
//! `traffic` for requests, and in `upgrading` and `watching` for what replaces it or its supervisor.

mod accounting;
mod admin;
mod allowance;
mod backtraces;
mod certificates;
mod clock;
mod cpu_waits;
mod descriptors;
mod error;
mod handover;
mod inquiries;
mod leftovers;
mod links;
mod listeners;
mod metrics;
mod notices;
mod pid_file;
mod preflight;
mod releases;
mod requests;
mod route_metrics;
mod signals;
mod status;
mod systemd;
mod traffic;
mod upgrading;
mod watcher;
mod watching;

use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use mio::{Events, Poll, Token, Waker};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::accounting::Accounting;
use self::admin::{Admin, Reply, Step, View};
use self::backtraces::Backtraces;
use self::certificates::Renewals;
use self::clock::Clock;
pub use self::error::Error;
use self::handover::{Invocation, Legacy};
use self::links::{Links, Side};
use self::metrics::Metrics;
use self::pid_file::PidFile;
pub use self::preflight::preflight;
use self::releases::{Earlier, Loaded, Releases};
use self::requests::Requests;
use self::signals::{Signal, Signals};
use self::systemd::Systemd;
use self::traffic::Extent;
use self::upgrading::Upgrade;
use self::watching::Watching;
use crate::child_id::ChildId;
use crate::config::{Job, Source};
use crate::dispatch::{Dispatcher, RequestId};
use crate::fitness::Depth;
use crate::front::{self, ExchangeId, Front, Passed, Request, Service};
use crate::protocol::{Fault, Fork, Order, Report, Role};
use crate::status::Status;
use crate::supervisor::{Action, Command, Event, Exit, Release, Supervisor, Survey, Ticket, WarmUpAnswer};
use crate::sys::{self, ChildChange};
use crate::thread_pool::ThreadPool;
use crate::tools::import::hints;
use crate::{inspect, log, urls};

const SIGNALS: Token = Token(usize::MAX - 1);
const HELPER: Token = Token(usize::MAX - 2);
/// Set by `refork check`.
const AUDIT_VARIABLE: &str = "REFORK_AUDIT";

/// Serves until told to stop.
pub fn run(source: Source) -> Result<(), Error> {
    let legacy = Legacy::take()?;
    let predecessor = legacy.as_ref().map(|legacy| legacy.channel.try_clone()).transpose()?;
    let outcome = Monitor::start(source, legacy).and_then(|mut monitor| {
        let outcome = monitor.serve();
        monitor.links.kill_leftovers();
        monitor.systemd.finish();
        outcome
    });
    match (&outcome, predecessor) {
        (Ok(()), _) => log::info("stopped", "stopped").emit(),
        (Err(error), Some(mut channel)) => _ = channel.write_all(error.to_string().as_bytes()),
        (Err(_), None) => {}
    }
    outcome
}

struct Monitor {
    poll: Poll,
    clock: Clock,
    front: Front,
    dispatcher: Dispatcher,
    supervisor: Supervisor,
    releases: Releases,
    pid_file: Option<PidFile>,
    invocation: Invocation,
    upgrade: Upgrade,
    watching: Option<Watching>,
    renewals: Renewals,
    requests: Requests,
    accounting: Accounting,
    backtraces: Backtraces,
    admin: Admin,
    links: Links,
    signals: Signals,
    helper: ThreadPool<Self>,
    throttle: log::Throttle,
    systemd: Systemd,
    /// The limit on open files that refork was started with, which the app gets too.
    file_limit: (u64, u64),
    /// The monitor's own, which it has raised.
    open_files: usize,
    /// Listeners are closed, and the supervisor is yet to hear that the last client has gone.
    draining: bool,
    outcome: Option<Result<(), String>>,
}

impl Monitor {
    /// Everything that can be wrong with the config or the machine shows here, before the app is booted.
    fn start(source: Source, legacy: Option<Legacy>) -> Result<Self, Error> {
        let activated = sys::inherit_listeners()?.into_iter().map(|socket| Passed { address: None, socket });
        let earlier =
            legacy.as_ref().map(|it| Earlier { file: None, first_directory: it.first_directory.clone() });
        let mut loaded = releases::load(&source, earlier.as_ref())?;
        let invocation = Invocation::own(source.absolute(""));
        let certificates = mem::take(&mut loaded.certificates);
        // While there is no other thread.
        sys::set_title("refork monitor");
        log::init(&loaded.config.log)?;
        hints::warn_of_unread(
            &loaded.launch.directory,
            loaded.file.is_some(),
            !loaded.config.jobs.is_empty(),
        );
        nix::sys::prctl::set_child_subreaper(true).map_err(io::Error::from)?;
        let file_limit = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?;
        let raised = setrlimit(Resource::RLIMIT_NOFILE, file_limit.1, file_limit.1)
            .map_or(file_limit.0, |()| file_limit.1);

        let (poll, clock) = (Poll::new()?, Clock::new());
        let waker = Arc::new(Waker::new(poll.registry(), HELPER)?);
        let signals = Signals::install(poll.registry(), SIGNALS)?;
        let file = loaded.file.as_ref().map(|file| source.absolute(file));
        let watch = |paths| Watching::begin(paths, &loaded.launch, file, waker.clone());
        let watching = loaded.config.watch.as_deref().map(watch).transpose()?;
        let mut releases = Releases::new(source);
        let release = releases.add(loaded);
        let for_clients = descriptors::for_clients(raised as usize, &release, 0, 0);
        let mut front =
            Front::new(poll.registry().try_clone()?, waker.clone(), &release.config, for_clients)?;
        front.use_certificates(certificates)?;

        let rules = (0..release.pools.len()).map(|pool| release.rules(pool)).collect();
        let pool_names = release.pools.iter().map(|pool| pool.name.clone()).collect();
        let (mut requests, mut renewals) = (Requests::default(), Renewals::default());
        requests.set_adds_ids(release.config.http.request_id);
        renewals.adopt(&release.config.tls);
        let mut monitor = Self {
            pid_file: None,
            admin: Admin::default(),
            upgrade: Upgrade::of_new_monitor(legacy, poll.registry())?,
            accounting: Accounting::new(
                release.config.metrics.listen.is_some().then(|| Metrics::new(pool_names)),
            ),
            dispatcher: Dispatcher::new(rules, sys::cpus(), clock.now),
            supervisor: Supervisor::new(release, std::env::var_os(AUDIT_VARIABLE).is_some(), clock.now),
            helper: ThreadPool::new(waker, clock.now),
            throttle: log::Throttle::default(),
            systemd: Systemd::connect(clock.now)?,
            backtraces: Backtraces::default(),
            links: Links::default(),
            open_files: raised as usize,
            draining: false,
            outcome: None,
            poll,
            clock,
            front,
            releases,
            renewals,
            requests,
            signals,
            file_limit,
            invocation,
            watching,
        };
        if matches!(monitor.upgrade, Upgrade::None) {
            monitor.open(activated.collect())?;
        } else {
            preflight(&monitor.running().config, None)?;
            monitor.tell(Event::JobsElsewhere(true));
        }
        Ok(monitor)
    }

    /// Takes the server's addresses and its pid file.
    fn open(&mut self, passed: Vec<Passed>) -> io::Result<()> {
        let config = &self.releases.get(self.supervisor.release()).config;
        listeners::open(&mut self.front, config, passed, &mut self.admin)?;
        self.pid_file = config.pid_file.as_deref().map(PidFile::write).transpose()?;
        Ok(())
    }

    fn serve(&mut self) -> Result<(), Error> {
        let mut events = Events::with_capacity(1024);
        loop {
            self.settle();
            if let Some(outcome) = self.outcome.take() {
                self.front.tick(self.clock.real);
                self.follow_front();
                return outcome.map_err(Error::Start);
            }
            if let Some(roots) = self.releases.changed_roots(self.supervisor.release()) {
                self.front.serve_files(roots);
            }
            self.links.resume_replies(|exchange| self.front.is_backlogged(exchange));
            let unread = (!self.links.unread().is_empty()).then_some(self.clock.now);
            let deadlines = [
                unread,
                self.dispatcher.deadline(),
                self.supervisor.deadline(),
                self.systemd.deadline(),
                self.backtraces.deadline(),
            ];
            let wait = self.clock.wait(deadlines.into_iter().flatten().min(), self.front.deadline());
            match self.poll.poll(&mut events, Some(wait)) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
                _ => self.clock.wake(wait),
            }
            self.turn(&events);
        }
    }

    /// Takes in all that has happened during a wait, which lasts a second at most.
    fn turn(&mut self, events: &Events) {
        let now = self.clock.now;
        self.follow_saves();
        self.throttle.tick(now);
        self.accounting.tick(now);
        for ended in self.helper.advance(now) {
            if let Some((kind, lost)) = ended.lost() {
                if let Some(metrics) = self.accounting.metrics() {
                    metrics.job_lost();
                }
                let event = || log::error("job_lost", format!("gave up {kind}: {lost}")).data("job", kind);
                self.throttle.emit("job_lost", kind, now, event);
            }
            ended.run_sequel(self);
        }
        for _ in 0..self.links.unread().len() {
            if let Some((child, side)) = self.links.next_unread() {
                self.read(child, side, Extent::Turn);
            }
        }
        for event in events {
            match event.token() {
                token if token.0 < front::TOKEN_LIMIT => self.front.ready(event, self.clock.real),
                SIGNALS => self.on_signals(),
                HELPER => {}
                token => {
                    let (child, side) = links::channel_of(token);
                    match side {
                        Side::Orders if event.is_writable() => self.flush_orders(child),
                        Side::Requests if event.is_writable() => self.flush_requests(child),
                        _ => {}
                    }
                    if !self.links.unread().contains(&(child, side)) {
                        self.read(child, side, Extent::Turn);
                    }
                }
            }
        }
        self.front.tick(self.clock.real);
        let overdue = self.admin.take_overdue(now);
        self.show(overdue);
        while let Some(event) = self.requests.next_endless_warm_up(now) {
            self.tell(event);
        }
        self.systemd.feed_watchdog(now);
        self.follow_upgrade();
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
                if let Some(action) = self.unless_watching(action) {
                    self.perform(action);
                }
                self.follow_dispatcher();
                acted = true;
            }
            if !acted {
                if self.watching.as_ref().and_then(Watching::failure).is_some() {
                    self.dispatcher.reject_queued();
                }
                self.dispatcher.advance(self.clock.now);
                acted = self.follow_dispatcher();
            }
            if !acted && let Some(answers) = self.backtraces.advance(&self.links, self.clock.now) {
                for (exchange, stacks) in answers {
                    Reply::json(&stacks).send(exchange, &mut self.front, self.clock.real);
                }
                acted = true;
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
        if matches!(event, Event::Command(_, Command::Stop { .. })) {
            self.end_watching();
        }
        self.supervisor.handle(event, self.clock.now);
    }

    fn on_surveyed(&mut self, survey: Survey) {
        let activities = self.dispatcher.activities(self.clock.now);
        self.tell(Event::Surveyed(Survey { activities, ..survey }));
    }

    fn running(&self) -> &Release {
        self.releases.get(self.supervisor.release())
    }

    /// Adds which process and request an event is about.
    fn about(&self, event: log::Event, child: ChildId, request: Option<RequestId>) -> log::Event {
        let event = self.supervisor.describe(event, child);
        match request {
            Some(request) => self.requests.describe(event, request),
            None => event,
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Boot { child, release, audit } => self.boot(child, &release, audit),
            Action::Fork { parent, child, order } => self.fork(parent, child, order),
            Action::Execute { child, release, job } => self.execute(child, &release, &job),
            Action::Terminate(child) => _ = self.links.signal(child, |_| Some(libc::SIGTERM)),
            Action::Order(child, order) => self.order(child, &order),
            Action::Kill(child) => {
                // A worker stuck in native code sends no backtrace, but may have had one written for it.
                if self.links.owes_backtrace(child)
                    && let Some(dump) = self.links.take_dump(child)
                {
                    self.log_backtrace(child, None, &dump);
                }
                // If it does come to life, it finds its channel closed and exits.
                if !self.links.kill(child) {
                    let why = "the forked process was never heard from";
                    self.tell(Event::Gone(child, Exit::Unknown(why.into())));
                }
            }
            Action::Pause(child, pause) => {
                self.links.signal(child, |_| Some(if pause { libc::SIGSTOP } else { libc::SIGCONT }));
            }
            Action::Release { child, with_subprocesses } => {
                if self.links.pid(child).is_some() {
                    // It was killed, and given up before it could be reaped.
                    self.on_worker_died(child);
                }
                self.links.remove(child, with_subprocesses);
                self.share_descriptors(0);
            }
            Action::Enlist { worker, pool, model } => {
                let Some(generation) = self.links.enlist(worker, model.event_loop) else { return };
                self.accounting.add_worker(worker, self.links.anonymous_memory(worker), generation);
                self.dispatcher.add(worker, pool, model);
                self.dispatcher.open(worker);
            }
            Action::Close(worker) => self.dispatcher.close(worker),
            Action::Open(worker) => self.dispatcher.open(worker),
            Action::Assign(worker, duty) => self.dispatcher.assign(worker, duty),
            Action::WarmUp { pool, worker, url } => self.send_warm_up(pool, worker, &url),
            Action::Cut(worker) => {
                // A worker with one thread reads no order while the app waits for its stream's next event.
                self.links.signal(worker, |ready| ready.cut_signal);
                self.requests.cut(worker);
                self.follow_requests();
            }
            Action::Configure { pool, release } => {
                self.dispatcher.set_rules(pool, release.rules(pool));
                if pool == 0 {
                    self.front.reconfigure(&release.config);
                    self.requests.set_adds_ids(release.config.http.request_id);
                    if let Err(error) = log::init(&release.config.log) {
                        log::error("log", format!("the log settings stay as they were: {error}")).emit();
                    }
                }
            }
            Action::Survey { number, children, full_above } => self.helper.run(
                "measuring memory",
                move || inspect::survey(Some(number), &children, full_above),
                move |monitor, survey| {
                    let empty = Survey { number: Some(number), ..Survey::default() };
                    monitor.on_surveyed(survey.unwrap_or(empty));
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
            Action::LogGrowth(worker, event) => {
                let running = self.dispatcher.running(worker);
                let routes: Vec<_> = running.filter_map(|(it, _)| self.requests.route_of(it)).collect();
                let memory = self.links.anonymous_memory(worker);
                self.accounting.describe_growth(event, worker, memory, &routes).emit();
            }
            Action::Count(pool, count) => {
                if let Some(metrics) = self.accounting.metrics() {
                    metrics.count(pool, count);
                }
            }
            Action::Ready => {
                self.take_over();
                self.systemd.ready(matches!(self.upgrade, Upgrade::None));
            }
            Action::StopKeepAlive => {
                self.front.stop_keep_alive();
                if !matches!(self.upgrade, Upgrade::Booting { .. }) {
                    self.systemd.stopping();
                }
            }
            Action::StopAccepting => {
                self.front.stop_accepting(self.clock.real);
                self.draining = true;
            }
            Action::RejectQueued => self.dispatcher.reject_queued(),
            Action::Finish(outcome) => self.outcome = Some(outcome),
        }
    }

    fn boot(&mut self, child: ChildId, release: &Release, audit: bool) {
        self.share_descriptors(1);
        let (launch, booted_before) = self.releases.booting(release.number);
        if let Some(time) = booted_before {
            let launch = launch.clone();
            self.helper.run(
                "looking for changed code",
                move || releases::warn_of_changes(&launch, time),
                |_, _| {},
            );
        }
        let directory = launch.directory.display();
        log::info("booting", format!("booting {} in {directory}", launch.app)).emit();
        match self.links.boot(child, &launch, release.config.debug, self.file_limit, self.poll.registry()) {
            Ok(pid) => {
                self.tell(Event::Spawned { child, pid });
                self.order(child, &releases::boot_order(&launch, release, audit));
            }
            Err(error) => {
                let why = format!("cannot run {} in {directory}: {error}", launch.program.display());
                self.tell(Event::Gone(child, Exit::Unknown(why)));
            }
        }
    }

    fn execute(&mut self, child: ChildId, release: &Release, job: &Job) {
        self.share_descriptors(1);
        let (debug, registry) = (release.config.debug, self.poll.registry());
        let command = self.releases.launch(release.number).job_command(job);
        let event =
            match command.and_then(|it| self.links.execute(child, it, debug, self.file_limit, registry)) {
                Ok(pid) => Event::Spawned { child, pid },
                Err(error) => Event::Gone(child, Exit::Unknown(format!("cannot run `{}`: {error}", job.run))),
            };
        self.tell(event);
    }

    fn fork(&mut self, parent: ChildId, child: ChildId, order: Fork) {
        self.share_descriptors(1);
        match self.links.expect(parent, child, &order, self.poll.registry()) {
            Ok(theirs) => {
                self.links.queue_order(parent, &Order::Fork(order), theirs);
                self.flush_orders(parent);
            }
            Err(error) => {
                if order.role == Role::Mold {
                    self.order(parent, &Order::Resume);
                }
                let fault = Fault::new(format!("the monitor could not make its channels: {error}"));
                self.tell(Event::Report(parent, Report::Refused(fault)));
            }
        }
    }

    /// Called when a child comes or goes.
    fn share_descriptors(&mut self, coming: usize) {
        let (children, orphans) = self.links.counts();
        let left = descriptors::for_clients(self.open_files, self.running(), children + coming, orphans);
        self.front.limit_descriptors(left, self.clock.real);
    }

    fn order(&mut self, child: ChildId, order: &Order) {
        self.links.queue_order(child, order, Vec::new());
        self.flush_orders(child);
    }

    /// What waits for an order that fails runs into its deadline.
    fn flush_orders(&mut self, child: ChildId) {
        for error in self.links.flush_orders(child, self.poll.registry()) {
            let message = format!("cannot send an order to {}: {error}", self.supervisor.name(child));
            self.throttle.emit("order_failed", "", self.clock.now, || log::error("order_failed", message));
        }
    }

    fn send_warm_up(&mut self, pool: usize, worker: ChildId, url: &urls::Request) {
        let host = url.host.as_deref().unwrap_or("localhost");
        let head =
            format!("{url} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: refork-warmup\r\nAccept: */*\r\n\r\n");
        match self.front.request_without_client(head.as_bytes(), url.secure) {
            Ok((exchange, request)) => {
                let (id, route) = self.requests.add(exchange, request, pool, self.clock.now);
                self.requests.mark_as_warm_up(id, worker);
                self.dispatcher.submit_warm_up(pool, id, &route, self.clock.now);
            }
            Err(rejection) => {
                let answer =
                    WarmUpAnswer { status: 500, cause: rejection.to_string(), ..WarmUpAnswer::default() };
                self.tell(Event::WarmedUp { pool, worker, answer });
            }
        }
    }

    fn inspect(&mut self, child: ChildId, depth: Depth) {
        let pid = self.links.pid(child);
        let lag = self.clock.real - self.clock.now;
        self.helper.run(
            if depth == Depth::Full { "inspecting a process" } else { "glancing at a process" },
            move || inspect::holdings(pid?, depth, lag),
            move |monitor, holdings| {
                monitor.tell(Event::Inspected(child, depth, holdings.ok().flatten()));
                if depth == Depth::Glance {
                    monitor.dispatcher.glanced(child);
                }
            },
        );
    }

    /// Unless the look `is_whole`, it is only for the worker's streams.
    fn look(&mut self, worker: ChildId, number: u32, is_whole: bool) {
        let pid = self.links.pid(worker).filter(|_| is_whole);
        let lag = self.clock.real - self.clock.now;
        self.helper.run(
            "looking at a worker",
            move || inspect::holdings(pid?, Depth::Full, lag),
            move |monitor, holdings| {
                let (holdings, activity) =
                    (holdings.ok().flatten(), monitor.dispatcher.activity(worker, monitor.clock.now));
                monitor.tell(Event::Looked { worker, number, holdings, activity });
            },
        );
    }

    fn on_report(&mut self, child: ChildId, message: &[u8]) {
        let report = match Report::decode(message) {
            Ok(Some(report)) => report,
            Ok(None) => return,
            Err(error) => return self.broke_protocol(child, error),
        };
        match report {
            Report::Spawned { pid } => {
                if !self.links.adopt(child, pid, self.running().config.debug) {
                    return self.tell(Event::HungUp(child));
                }
                self.tell(Event::Spawned { child, pid });
                // Its halt was reported while it was still a stranger.
                if inspect::is_halted(pid) {
                    self.tell(Event::Halted(child, true));
                }
            }
            Report::Collected { cpu_micros, kept_bytes } => {
                self.accounting.collected(child, self.links.anonymous_memory(child), kept_bytes);
                let cpu = cpu_micros.map(|micros| Duration::from_micros(micros.into()));
                self.dispatcher.collected(child, cpu, self.clock.now);
            }
            Report::Holding(holding) => {
                let line = holding.method.as_ref().zip(holding.path.as_ref());
                let route = line.map(|(method, target)| self.requests.find_route(method, target));
                self.tell(Event::Holding(child, *holding, route));
            }
            Report::Unforkable { reason, method, path } => {
                let route =
                    method.zip(path).map(|(method, target)| self.requests.find_route(&method, &target));
                self.tell(Event::Marked(child, reason, route));
            }
            Report::Connection(connection) => {
                let inherited = self.links.has_inherited(child, &connection);
                self.tell(Event::Connection { child, connection, inherited });
            }
            Report::Pong => self.dispatcher.pong(child, self.clock.now),
            Report::Body { request } => {
                let file = self.requests.body_file(child, request);
                let order = if file.is_some() { Order::Body { request } } else { Order::Cancel { request } };
                self.links.queue_order(child, &order, Vec::from_iter(file));
                self.flush_orders(child);
            }
            Report::Log { level, message, backtrace, request } => {
                let event = self.about(notices::of_app(&level, message), child, request);
                event.field("from", self.supervisor.name(child)).field("backtrace", backtrace).emit();
            }
            Report::Backtrace { request, backtrace } => {
                self.log_backtrace(child, request, &backtrace);
                self.retire_if_stuck_in_thread(child, &backtrace);
            }
            Report::Stack { request, backtrace } => self.backtraces.settle(child, request, Some(backtrace)),
            report => {
                if let Report::Ready(ready) = &report {
                    self.links.set_ready(child, ready);
                }
                self.tell(Event::Report(child, report));
            }
        }
    }

    fn broke_protocol(&mut self, child: ChildId, how: impl std::fmt::Display) {
        let message = format!("{} broke the mold protocol: {how}", self.supervisor.name(child));
        self.about(log::error("protocol", message), child, None).emit();
        self.tell(Event::BrokeProtocol(child));
    }

    fn log_backtrace(&mut self, worker: ChildId, request: Option<RequestId>, backtrace: &str) {
        let owed = self.links.take_owed_backtrace(worker);
        let event = log::warn("backtrace", format!("where {} stands", self.supervisor.name(worker)));
        self.about(event, worker, request.or(owed)).field("backtrace", backtrace).emit();
    }

    fn on_signals(&mut self) {
        for signal in self.signals.take() {
            let ticket = self.admin.ticket();
            match signal {
                Signal::Command(command) => self.tell(Event::Command(ticket, command)),
                Signal::Reload => self.reload(ticket),
                Signal::Reopen => {
                    log::reopen();
                    let Some((number, work)) = self.renewals.begin() else { continue };
                    self.helper.run("reading the certificates", work, move |monitor, read| {
                        monitor.renewals.end(number, read, &mut monitor.front)
                    });
                }
                Signal::ChildChanged => self.reap(),
            }
        }
    }

    /// Reaps every child, also the app's orphans, whose exits mean nothing to the server.
    fn reap(&mut self) {
        while let Some((pid, change)) = sys::next_child_change() {
            let Some(child) = self.links.child_with(pid) else { continue };
            match change {
                ChildChange::Stopped => self.tell(Event::Halted(child, true)),
                ChildChange::Continued => self.tell(Event::Halted(child, false)),
                ChildChange::Ended(status) => {
                    let exit = self.links.reaped(child, status);
                    self.read(child, Side::Requests, Extent::All);
                    self.read(child, Side::Orders, Extent::All);
                    self.on_worker_died(child);
                    self.tell(Event::Gone(child, exit));
                }
            }
        }
        self.links.forget_empty_groups();
        self.share_descriptors(0);
    }

    fn reload(&mut self, ticket: Ticket) {
        if self.watching.is_some() {
            self.boot_afresh();
            return self.answer(ticket, Ok("booting the app again, as after a save".into()));
        }
        self.systemd.reloading(ticket);
        let known = self.releases.count();
        self.read_release(move |monitor, loaded| {
            // A slow read must not put back what a later one has replaced.
            if loaded.is_ok() && monitor.releases.count() != known {
                return monitor.reload(ticket);
            }
            match loaded.and_then(|loaded| monitor.add_release(loaded)) {
                Ok((release, remark)) => {
                    remark.into_iter().for_each(|remark| monitor.admin.remark(ticket, remark));
                    monitor.tell(Event::Command(ticket, Command::Reload(release)));
                }
                Err(error) => {
                    let error = format!("not reloaded, and the old release keeps serving: {error}");
                    log::error("reload", error.clone()).data("outcome", "failed").emit();
                    monitor.answer(ticket, Err(error));
                }
            }
        });
    }

    fn read_release(&mut self, sequel: impl FnOnce(&mut Self, Result<Loaded, String>) + 'static) {
        let read = self.releases.reading(self.supervisor.release());
        let work = move || read().map_err(|error| error.to_string());
        self.helper.run("reading the config", work, move |monitor, loaded| {
            sequel(monitor, loaded.unwrap_or_else(|lost| Err(format!("cannot read the config: {lost}"))))
        });
    }

    /// Also returns a remark on the settings that stay as they were.
    fn add_release(&mut self, mut loaded: Loaded) -> Result<(Rc<Release>, Option<String>), String> {
        let remark = releases::keep_fixed_settings(&mut loaded.config, &self.running().config)?;
        remark.iter().for_each(|remark| log::warn("restart_needed", remark.clone()).emit());
        // They have nothing to do with the app, so they stay even if that fails to boot.
        self.renewals.adopt(&loaded.config.tls);
        self.front
            .use_certificates(mem::take(&mut loaded.certificates))
            .map_err(|error| error.to_string())?;
        Ok((self.releases.add(loaded), remark))
    }

    fn on_admin(&mut self, exchange: ExchangeId, service: Service, request: &Request) {
        let now = self.clock.now;
        let step = match service {
            Service::Control => self.admin.on_control(exchange, request, now),
            _ => self.admin.on_probe(exchange, request, self.supervisor.is_ready(), now),
        };
        let reply = match step {
            Step::Reply(reply) => reply,
            Step::Routes => Reply::json(&self.accounting.route_figures(&self.status())),
            Step::Observe => return self.serve_observers(),
            Step::Command(ticket, command) => return self.tell(Event::Command(ticket, command)),
            Step::Reload(ticket) => return self.reload(ticket),
            Step::Upgrade(ticket, program) => return self.upgrade(ticket, program),
            Step::Backtrace { worker } => match self.supervisor.worker_named(&worker) {
                Ok(worker) => {
                    let running = self.dispatcher.running(worker);
                    if self.backtraces.ask(exchange, worker, running, &self.requests, &self.links, now) {
                        self.order(worker, &Order::Stacks);
                    }
                    return;
                }
                Err(why) => Reply::outcome(409, why),
            },
        };
        reply.send(exchange, &mut self.front, self.clock.real);
    }

    fn answer(&mut self, ticket: Ticket, answer: Result<String, String>) {
        self.systemd.answered(ticket, &answer);
        if let Some((exchange, reply)) = self.admin.answer(ticket, answer) {
            reply.send(exchange, &mut self.front, self.clock.real);
        }
    }

    /// Answers those for whom the last figures are fresh enough, and measures again for the rest.
    fn serve_observers(&mut self) {
        if !self.admin.needs_figures() {
            return;
        }
        let (pids, began) = (self.supervisor.pids(), self.clock.now);
        if !self.admin.begin_measuring(&pids, began) {
            let observers = self.admin.take_observers(began);
            return self.show(observers);
        }
        let work = move || inspect::survey(None, &pids, 0);
        self.helper.run("measuring memory for the status", work, move |monitor, survey| {
            monitor.admin.end_measuring(survey.as_ref().ok().map(|it| it.monitor.unwrap_or_default()));
            if let Ok(survey) = survey {
                monitor.on_surveyed(survey);
            }
            let observers = monitor.admin.take_observers(began);
            monitor.show(observers);
            monitor.serve_observers();
        });
    }

    fn show(&mut self, observers: Vec<(ExchangeId, View, Instant)>) {
        if observers.is_empty() {
            return;
        }
        let status = self.status();
        for (exchange, view, _) in observers {
            let metrics = match view {
                View::Metrics => self.accounting.render_metrics(&status, &self.front),
                View::Status => None,
            };
            let reply = metrics.map_or_else(|| Reply::json(&status), Reply::metrics);
            reply.send(exchange, &mut self.front, self.clock.real);
        }
    }

    fn status(&self) -> Status {
        let now = self.clock.now;
        let status =
            status::gather(&self.supervisor, &self.dispatcher, &self.requests, &self.accounting, now);
        self.admin.complete(status, self.releases.launch(self.supervisor.release()), self.front.connections())
    }
}
