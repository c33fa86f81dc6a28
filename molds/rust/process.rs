//! The one loop of a mold, a worker and a service worker. A fork returns into it with another role.

use std::backtrace::Backtrace;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::getpid;

use super::exchange::Exchange;
use super::fault::{app_frames, catch, catch_hook, record_panics};
use super::fork::{Side, fork_twice, reseed};
use super::guard::{Claim, never_promote_reason};
use super::link::{Link, abandoned};
use super::{App, Context, Result, Worker, separate, survey};
use crate::protocol::{self, Boot, Fault, Fork, Frame, Kind, Order, Ready, Report, Role};
use crate::sys::{self, Channel};

/// The request that runs, or ran last.
static RUNNING: AtomicU32 = AtomicU32::new(0);

macro_rules! hook {
    ($process:ident.$name:ident) => {
        catch_hook(stringify!($name), || $process.app.$name(&$process.worker))
    };
}

struct Process<A> {
    /// Dropping it would close what other processes share with this one.
    app: ManuallyDrop<A>,
    role: Role,
    worker: Worker,
    link: Link,
    requests: Option<Arc<Channel>>,
    buffer: Vec<u8>,
    window: u64,
    /// Held from `prepare` until `fork` or `resume`.
    claim: Option<Claim>,
    told_unforkable: bool,
    /// Those that ran when it was ready.
    first_threads: Vec<i32>,
}

/// Fails only where there is no monitor to tell.
pub fn live<A: App>(boot: impl FnOnce() -> Result<A>) -> Result<ExitCode, Fault> {
    let orders = sys::inherit(protocol::ORDERS_FD).map_err(|_| {
        Fault::new(format!("{} is set, but no monitor started this program", protocol::VERSION_VARIABLE))
    })?;
    sys::remove_variable(protocol::VERSION_VARIABLE);
    record_panics();
    catch(|| Ok(sys::disregard_steering()?))?;
    let mut link = Link::new(orders);
    let (Order::Boot(order), _) = link.wait() else { return Ok(ExitCode::SUCCESS) };
    sys::set_title(&order.title);
    let app = match check_settings(&order).and_then(|()| catch(boot)) {
        Ok(app) => app,
        Err(fault) => return Ok(fail(&link, fault)),
    };
    let mut process = Process {
        app: ManuallyDrop::new(app),
        role: Role::Mold,
        worker: Worker { id: None, generation: 0, pool: "main".into() },
        link,
        requests: None,
        buffer: vec![0; protocol::MAX_MESSAGE],
        window: order.window,
        claim: None,
        told_unforkable: false,
        first_threads: Vec::new(),
    };
    Ok(match process.boot().and_then(|()| process.obey()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => fail(&process.link, fault),
    })
}

fn check_settings(boot: &Boot) -> Result<(), Fault> {
    if boot.threads > 1 || boot.fibers > 0 {
        Err(Fault::new("a Rust app runs one request at a time in each worker: remove `threads` and `fibers`"))
    } else if boot.hooks.is_some() {
        Err(Fault::new("a Rust app's hooks are methods of `refork::App`: remove `hooks`"))
    } else {
        Ok(())
    }
}

fn fail(link: &Link, fault: Fault) -> ExitCode {
    link.report(Report::Failed(fault));
    ExitCode::FAILURE
}

impl<A: App> Process<A> {
    fn boot(&mut self) -> Result<(), Fault> {
        catch(|| Ok(self.link.trap_signals()?))?;
        let ready = self.start()?;
        separate::share_all_but(&[]);
        self.report_connections();
        self.link.report(ready);
        Ok(())
    }

    /// Returns at `exit`, or when this process is a new child that could not start.
    fn obey(&mut self) -> Result<(), Fault> {
        let grace = loop {
            let requests = self.requests.as_deref().filter(|_| self.claim.is_none());
            let Some((order, descriptors)) = self.link.next(requests) else {
                self.serve();
                continue;
            };
            match order {
                Order::Fork(fork) => self.fork(fork, descriptors)?,
                Order::Prepare { wait_ms } => match self.prepare(Duration::from_millis(wait_ms)) {
                    Ok(()) => {
                        self.report_connections();
                        self.report_descriptors();
                        self.link.report(Report::Prepared);
                    }
                    Err(fault) => self.link.report(Report::Refused(fault)),
                },
                Order::Describe => self.link.report(Report::Described),
                Order::Resume => self.claim = None,
                Order::Collect { .. } => {
                    self.link.report(Report::Collected { cpu_micros: None, kept_bytes: None })
                }
                Order::Ping => self.link.report(Report::Pong),
                Order::Exit { grace_ms, .. } => break Duration::from_millis(grace_ms),
                _ => {}
            }
        };
        self.claim = None;
        let outcome = match self.role {
            Role::Worker => hook!(self.before_worker_exit),
            Role::Service => hook!(self.before_service_worker_exit),
            Role::Mold => Ok(()),
        };
        outcome.unwrap_or_else(|fault| self.link.log(fault, None));
        self.let_threads_finish(grace);
        Ok(())
    }

    /// A thread that a request started may be in the middle of accepted work.
    fn let_threads_finish(&self, grace: Duration) {
        let is_working = || survey::threads().iter().any(|thread| !self.first_threads.contains(thread));
        if grace.is_zero() || !is_working() {
            return;
        }
        self.link.report(Report::Finishing { work: "its threads".into() });
        let deadline = Instant::now() + grace;
        while is_working() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn report_connections(&self) {
        survey::connections().into_iter().for_each(|connection| self.link.report(connection));
    }

    fn report_descriptors(&self) {
        for fact in separate::facts() {
            self.link.report(Report::Holding(fact.into()));
        }
    }

    fn serve(&mut self) {
        let Some(requests) = &self.requests else { return };
        let mut received = match requests.try_receive(&mut self.buffer) {
            Ok(Some(received)) if received.length > 0 => received,
            // The monitor took it back.
            Ok(None) => return,
            _ => abandoned(),
        };
        let frame = Frame::decode(&self.buffer[..received.length]);
        let Some(frame) = frame.ok().filter(|frame| frame.header.kind == Kind::REQUEST) else { return };
        RUNNING.store(frame.header.request, Ordering::Relaxed);
        let mut exchange = Exchange::new(&mut self.link, requests, frame.header.request, self.window);
        let context = exchange.run(&mut *self.app, &self.worker, &frame, received.descriptors.pop());
        if let Some(report) = unforkable(&mut self.told_unforkable, context.as_ref()) {
            exchange.report(report);
        }
        exchange.finish();
    }

    fn prepare(&mut self, wait: Duration) -> Result<(), Fault> {
        let held = || Fault::new(format!("a guard from `refork::no_fork` was still held after {wait:?}"));
        let claim = Claim::within(wait).ok_or_else(held)?;
        if self.role == Role::Worker {
            self.link.report(Report::Guarded);
        }
        hook!(self.before_fork)?;
        if let Some(report) = unforkable(&mut self.told_unforkable, None) {
            self.link.report(report);
        }
        let _ = std::io::stdout().flush();
        self.claim = Some(claim);
        Ok(())
    }

    fn fork(&mut self, order: Fork, mut descriptors: Vec<OwnedFd>) -> Result<(), Fault> {
        let expected = if order.role == Role::Worker { 2 } else { 1 };
        let prepared = match self.claim {
            _ if descriptors.len() < expected => Err(Fault::new("this process has run out of descriptors")),
            Some(_) => Ok(()),
            None => self.prepare(Duration::from_millis(order.wait_ms)),
        };
        // Until the child has a channel of its own, it could not answer these signals.
        let signals = SigSet::from_iter(sys::LEAVE_SIGNALS);
        let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK).unwrap_or(SigSet::empty());
        let forked = prepared.and_then(|()| {
            let forked = fork_twice(|| separate::carry_out(&order.separate));
            forked.map_err(|error| Fault::new(format!("fork: {error}")))
        });
        self.claim = None;
        if forked != Ok(Side::Child) {
            drop(descriptors);
            let _ = mask.thread_set_mask();
            self.link.report(forked.map_or_else(Report::Refused, |_| Report::Forked));
            return Ok(());
        }
        self.link = Link::new(descriptors.remove(0));
        self.requests = descriptors.into_iter().next().map(|descriptor| Arc::new(descriptor.into()));
        self.enter(&order);
        let (Order::Start { sever, .. }, _) = self.link.wait() else { std::process::exit(0) };
        catch(|| {
            sever.into_iter().try_for_each(sys::sever)?;
            self.link.trap_signals()?;
            Ok(mask.thread_set_mask()?)
        })?;
        let ready = self.start()?;
        self.link.report(ready);
        Ok(())
    }

    /// Takes on the role of a new child, and says so.
    fn enter(&mut self, order: &Fork) {
        sys::set_title(&order.title);
        reseed();
        self.role = order.role;
        self.told_unforkable = false;
        let id = (order.role == Role::Worker).then_some(order.id);
        self.worker = Worker { id, generation: order.generation, pool: order.pool.clone() };
        self.report_connections();
        self.link.report(Report::Spawned { pid: getpid().as_raw() });
    }

    /// Runs the hooks of a new process, and returns its `ready`.
    fn start(&mut self) -> Result<Report, Fault> {
        let mut ready = Ready { protocol: protocol::VERSION, runtime: "rust".into(), ..Ready::default() };
        match self.role {
            Role::Mold => {
                let before = survey::connections();
                let inherited = separate::snapshot();
                hook!(self.after_mold_fork)?;
                separate::share_all_but(&inherited);
                self.report_descriptors();
                let opened = survey::connections().into_iter().filter(|each| !before.contains(each));
                opened.for_each(|connection| self.link.report(connection));
                ready.service = catch(|| Ok(self.app.wants_service_worker()))?;
                sys::trim_heap();
            }
            Role::Worker => {
                hook!(self.after_worker_fork)?;
                hook!(self.after_worker_ready)?;
                ready.hookless = super::app::LACKS_BEFORE_FORK.load(Ordering::Relaxed);
                ready.paired_hooks =
                    !ready.hookless && !super::app::LACKS_AFTER_WORKER_FORK.load(Ordering::Relaxed);
                ready.separates = true;
                ready.describes = true;
                (ready.signal, ready.stacks_signal) =
                    sys::trap_in_copy(backtrace).ok().map(<(i32, i32)>::from).unzip();
            }
            Role::Service => hook!(self.before_service_worker_ready)?,
        }
        if let Some(report) = unforkable(&mut self.told_unforkable, None) {
            self.link.report(report);
        }
        self.first_threads = survey::threads();
        Ok(Report::Ready(ready))
    }
}

/// The app's mark, the first time that it is seen.
fn unforkable(told: &mut bool, request: Option<&Context>) -> Option<Report> {
    let reason = never_promote_reason().filter(|_| !*told)?;
    *told = true;
    let (method, path) = request.map(|it| (it.method().to_string(), it.uri().path().to_owned())).unzip();
    Some(Report::Unforkable { reason: reason.into(), method, path })
}

/// `signal` is the place of the one that came, among the two that `ready` has named.
fn backtrace(signal: usize) -> Vec<u8> {
    let (request, backtrace) =
        (RUNNING.load(Ordering::Relaxed), app_frames(&Backtrace::force_capture().to_string()));
    match signal {
        0 => Report::Backtrace { request: Some(request), backtrace }.encode(),
        _ => Report::Stack { request, backtrace }.encode(),
    }
}
