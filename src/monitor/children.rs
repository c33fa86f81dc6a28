//! Starts, kills and reaps processes.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, setpgid};

use super::Monitor;
use super::link::{Link, Side};
use crate::child_id::ChildId;
use crate::dispatch::Model;
use crate::front::Identity;
use crate::log;
use crate::protocol::{self, Boot, Fault, Fork, Order, Report, Role};
use crate::supervisor::{Event, Exit, Release};
use crate::sys::{self, ChildChange};

impl Monitor {
    pub(super) fn boot(&mut self, child: ChildId, release: &Release, audit: bool) {
        self.share_descriptors(1);
        let launch = self.releases.booting(release.number).clone();
        log::info("booting", format!("booting {} in {}", launch.app, launch.directory.display())).emit();
        let debug = release.config.debug;
        let spawn = || -> io::Result<(Link, i32)> {
            let (link, theirs) = Link::new(child, false, self.poll.registry())?;
            let (mut command, sources) = launch.command()?;
            if sources.is_some() {
                sys::start_ignoring_steering(&mut command);
            }
            let passed = theirs.into_iter().chain(sources).zip([protocol::ORDERS_FD, protocol::SOURCE_FD]);
            sys::pass_descriptors(&mut command, passed.collect(), self.file_limit)?;
            if !debug {
                let (stdout, stderr) = log::app_output()?;
                command.process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
            }
            Ok((link, command.spawn()?.id() as i32))
        };
        match spawn() {
            Ok((link, pid)) => {
                self.links.insert(child, link);
                self.register(child, pid, !debug);
            }
            Err(error) => {
                let why = format!(
                    "cannot run {} in {}: {error}",
                    launch.program.display(),
                    launch.directory.display()
                );
                return self.tell(Event::Gone(child, Exit::Unknown(why)));
            }
        }
        let boot = Boot {
            app: launch.app,
            interface: release.config.interface.name().into(),
            hooks: launch.hooks.map(|hooks| hooks.to_string_lossy().into_owned()),
            title: "refork mold gen 0".into(),
            window: release.config.limits.response_buffer,
            threads: release.pools.iter().map(|pool| pool.threads).max().unwrap_or(1),
            fibers: release.pools.iter().map(|pool| pool.fibers).max().unwrap_or(0),
            audit,
            sharing: release.config.levers(),
            root_path: release.config.asgi.root_path.clone(),
            lifespan: release.config.asgi.lifespan.name().into(),
            uvloop: release.config.asgi.uvloop,
            pathsend: release.config.asgi.pathsend,
        };
        self.order(child, &Order::Boot(boot), Vec::new());
    }

    pub(super) fn fork(&mut self, parent: ChildId, child: ChildId, order: Fork) {
        self.share_descriptors(1);
        match Link::new(child, order.role == Role::Worker, self.poll.registry()) {
            Ok((link, theirs)) => {
                let identity = Identity { id: order.id, pid: 0, generation: order.generation };
                self.links.insert(child, Link { parent: Some(parent), identity, ..link });
                self.order(parent, &Order::Fork(order), theirs);
            }
            Err(error) => {
                if order.role == Role::Mold {
                    self.order(parent, &Order::Resume, Vec::new());
                }
                let fault = Fault::new(format!("the monitor could not make its channels: {error}"));
                self.tell(Event::Report(parent, Report::Refused(fault)));
            }
        }
    }

    /// A forked child has told its pid. It is believed only if the kernel agrees that it is ours.
    pub(super) fn on_spawned(&mut self, child: ChildId, pid: i32) {
        let is_new =
            self.links.get(&child).is_some_and(|link| link.pid.is_none()) && self.child_with(pid).is_none();
        if is_new && sys::is_child(pid) {
            let debug = self.releases.running(&self.supervisor).config.debug;
            let leads = !debug && setpgid(Pid::from_raw(pid), Pid::from_raw(pid)).is_ok();
            self.register(child, pid, leads);
            // Its halt was reported while it was still a stranger.
            if crate::inspect::is_halted(pid) {
                self.tell(Event::Halted(child, true));
            }
        } else {
            self.tell(Event::HungUp(child));
        }
    }

    fn register(&mut self, child: ChildId, pid: i32, leads_group: bool) {
        let Some(link) = self.links.get_mut(&child) else { return };
        (link.pid, link.identity.pid, link.group) = (Some(pid), pid, leads_group.then_some(pid));
        if let Err(error) = link.lifeline.tie(if leads_group { -pid } else { pid }) {
            log::warn("lifeline", format!("pid {pid} may outlive a killed monitor: {error}")).emit();
        }
        self.tell(Event::Spawned { child, pid });
    }

    pub(super) fn enlist(&mut self, worker: ChildId, pool: usize, model: Model) {
        if let Some(link) = self.links.get_mut(&worker).filter(|link| link.pid.is_some()) {
            link.event_loop = model.event_loop;
            self.accounts.open(
                worker,
                link.pid.and_then(crate::inspect::anonymous_memory),
                link.identity.generation <= 1,
            );
            self.dispatcher.add(worker, pool, model);
            self.dispatcher.open(worker);
        }
    }

    pub(super) fn kill(&mut self, child: ChildId) {
        self.log_dump(child);
        match self.links.get(&child).and_then(|link| Some((link.pid?, link.group))) {
            // The app may have moved it out of its group.
            Some((pid, group)) => {
                for target in group.map(|group| -group).into_iter().chain([pid]) {
                    let _ = sys::signal(target, libc::SIGKILL);
                }
            }
            // If it does come to life, it finds its channel closed and exits.
            None => {
                self.tell(Event::Gone(child, Exit::Unknown("the forked process was never heard from".into())))
            }
        }
    }

    pub(super) fn pause(&self, child: ChildId, pause: bool) {
        if let Some(pid) = self.links.get(&child).and_then(|link| link.pid) {
            let _ = sys::signal(pid, if pause { libc::SIGSTOP } else { libc::SIGCONT });
        }
    }

    pub(super) fn release(&mut self, child: ChildId, with_subprocesses: bool) {
        if self.links.get(&child).is_some_and(|link| link.pid.is_some()) {
            // It was killed, and given up before it could be reaped.
            self.on_worker_died(child);
        }
        let Some(link) = self.links.remove(&child) else { return };
        self.orphans.extend(link.group.filter(|_| !with_subprocesses).map(|group| (group, link.lifeline)));
        self.forget_empty_groups();
    }

    /// Reaps every child, also the app's orphans, whose exits mean nothing to the server.
    pub(super) fn reap(&mut self) {
        while let Some((pid, change)) = sys::next_child_change() {
            let Some(child) = self.child_with(pid) else { continue };
            match change {
                ChildChange::Stopped => self.tell(Event::Halted(child, true)),
                ChildChange::Continued => self.tell(Event::Halted(child, false)),
                ChildChange::Ended(status) => {
                    self.links.entry(child).and_modify(|link| link.pid = None);
                    self.read_all(child, Side::Requests);
                    self.read_all(child, Side::Orders);
                    self.on_worker_died(child);
                    let exit =
                        status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), Exit::Code);
                    self.tell(Event::Gone(child, exit));
                }
            }
        }
        self.forget_empty_groups();
    }

    /// Kills what the app has left running, and gives it a moment to be gone before the monitor is.
    pub(super) fn kill_leftovers(&mut self) {
        let groups: Vec<_> = self.orphans.drain(..).map(|(group, _)| group).collect();
        self.links.clear();
        let deadline = Instant::now() + Duration::from_secs(1);
        while groups.iter().any(|&group| has_members(group)) && Instant::now() < deadline {
            if sys::next_child_change().is_none() {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }

    fn forget_empty_groups(&mut self) {
        self.orphans.retain(|&(group, _)| has_members(group));
        self.share_descriptors(0);
    }

    fn child_with(&self, pid: i32) -> Option<ChildId> {
        self.links.iter().find(|(_, link)| link.pid == Some(pid)).map(|(&child, _)| child)
    }
}

fn has_members(group: i32) -> bool {
    sys::signal(-group, 0).is_ok()
}
