//! The children as the kernel has them: their processes and their channels.

mod link;
mod sender;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use mio::Registry;
use nix::unistd::{Pid, setpgid};
use rustc_hash::FxHashMap;

use self::link::Link;
pub use self::link::{Side, channel_of};
use self::sender::Sender;
use super::requests::{Dispatched, Requests};
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::front::{ExchangeId, Identity};
use crate::launch::Launch;
use crate::protocol::{self, Connection, Fork, Frame, MAX_MESSAGE, Order, Ready, Role};
use crate::supervisor::Exit;
use crate::sys::{self, Lifeline, Received};
use crate::{inspect, log};

#[derive(Default)]
pub struct Links {
    links: FxHashMap<ChildId, Link>,
    /// Process groups that outlive their leaders. They die with the monitor all the same.
    orphans: Vec<(i32, Lifeline)>,
    /// Channels with more to read than one turn allows.
    unread: VecDeque<(ChildId, Side)>,
    /// Workers that are not read, until the spool or a compression has caught up with this response of theirs. Credit
    /// cannot hold them back, since each response starts with far more than belongs in memory.
    paused: Vec<(ChildId, ExchangeId)>,
    /// ASGI workers whose requests are sent together, once the dispatcher has handed out all that it can.
    unflushed: Vec<ChildId>,
    /// For one message at a time. Lent out while a message is being handled.
    buffers: Vec<Vec<u8>>,
    sender: Sender,
}

/// Processes.
impl Links {
    /// Starts a mold with this limit on open files, and returns its pid.
    pub fn boot(
        &mut self,
        child: ChildId,
        launch: &Launch,
        debug: bool,
        file_limit: (u64, u64),
        registry: &Registry,
    ) -> io::Result<i32> {
        let (link, theirs) = Link::new(child, false, registry)?;
        let (mut command, sources) = launch.command()?;
        if sources.is_some() {
            sys::start_ignoring_steering(&mut command);
        }
        let passed = theirs.into_iter().chain(sources).zip([protocol::ORDERS_FD, protocol::SOURCE_FD]);
        sys::pass_descriptors(&mut command, passed.collect(), file_limit)?;
        self.spawn(child, link, command, debug)
    }

    /// The same for a program that knows nothing of refork.
    pub fn execute(
        &mut self,
        child: ChildId,
        mut command: Command,
        debug: bool,
        file_limit: (u64, u64),
        registry: &Registry,
    ) -> io::Result<i32> {
        let (link, _) = Link::new(child, false, registry)?;
        sys::pass_descriptors(&mut command, Vec::new(), file_limit)?;
        self.spawn(child, link, command, debug)
    }

    fn spawn(&mut self, child: ChildId, link: Link, mut command: Command, debug: bool) -> io::Result<i32> {
        if !debug {
            let (stdout, stderr) = log::app_output()?;
            command.process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        }
        let pid = command.spawn()?.id() as i32;
        self.links.insert(child, link);
        self.register(child, pid, !debug);
        Ok(pid)
    }

    /// Makes the channels of a child that is yet to be forked, and returns its ends.
    pub fn expect(
        &mut self,
        parent: ChildId,
        child: ChildId,
        order: &Fork,
        registry: &Registry,
    ) -> io::Result<Vec<OwnedFd>> {
        let (link, theirs) = Link::new(child, order.role == Role::Worker, registry)?;
        let identity = Identity { id: order.id, pid: 0, generation: order.generation };
        self.links.insert(child, Link { parent: Some(parent), identity, ..link });
        Ok(theirs)
    }

    /// A forked child has told its pid. It is believed only if the kernel agrees that it is ours.
    pub fn adopt(&mut self, child: ChildId, pid: i32, debug: bool) -> bool {
        let is_expected = self.links.get(&child).is_some_and(|link| link.pid.is_none());
        if !is_expected || self.child_with(pid).is_some() || !sys::is_child(pid) {
            return false;
        }
        let leads_group = !debug && setpgid(Pid::from_raw(pid), Pid::from_raw(pid)).is_ok();
        self.register(child, pid, leads_group);
        true
    }

    fn register(&mut self, child: ChildId, pid: i32, leads_group: bool) {
        let Some(link) = self.links.get_mut(&child) else { return };
        link.pid = Some(pid);
        link.identity.pid = pid;
        link.group = leads_group.then_some(pid);
        if let Err(error) = link.lifeline.tie(if leads_group { -pid } else { pid }) {
            log::warn("lifeline", format!("pid {pid} may outlive a killed monitor: {error}")).emit();
        }
    }

    pub fn set_ready(&mut self, child: ChildId, ready: &Ready) {
        self.links.entry(child).and_modify(|link| link.ready = ready.clone());
    }

    /// Returns its generation, unless it has gone.
    pub fn enlist(&mut self, worker: ChildId, event_loop: bool) -> Option<u32> {
        let link = self.links.get_mut(&worker).filter(|link| link.pid.is_some())?;
        link.event_loop = event_loop;
        Some(link.identity.generation)
    }

    pub fn pid(&self, child: ChildId) -> Option<i32> {
        self.links.get(&child)?.pid
    }

    pub fn child_with(&self, pid: i32) -> Option<ChildId> {
        self.links.iter().find(|(_, link)| link.pid == Some(pid)).map(|(&child, _)| child)
    }

    pub fn identity(&self, child: ChildId) -> Identity {
        self.links.get(&child).map(|link| link.identity).unwrap_or_default()
    }

    /// How many children there are, and how many orphaned groups.
    pub fn counts(&self) -> (usize, usize) {
        (self.links.len(), self.orphans.len())
    }

    pub fn anonymous_memory(&self, child: ChildId) -> Option<u64> {
        inspect::anonymous_memory(self.pid(child)?)
    }

    /// A library may connect in its fork callback, and that connection is the child's own.
    pub fn has_inherited(&self, child: ChildId, connection: &Connection) -> bool {
        let parent = self.links.get(&child).and_then(|link| self.pid(link.parent?));
        parent.is_none_or(|pid| inspect::may_hold_socket(pid, connection.fd, connection.inode))
    }

    /// Sends the signal that `choose` picks from what the child has said of itself. Returns whether there was one.
    pub fn signal(&self, child: ChildId, choose: impl FnOnce(&Ready) -> Option<i32>) -> bool {
        let target = self.links.get(&child).and_then(|link| link.pid.zip(choose(&link.ready)));
        let Some((pid, signal)) = target else { return false };
        let _ = sys::signal(pid, signal);
        true
    }

    /// Asks a worker where this request of its stands, if its runtime can tell.
    pub fn timed_out(&mut self, worker: ChildId, request: RequestId) {
        let Some(link) = self.links.get_mut(&worker) else { return };
        link.owes_backtrace = Some(request);
        if !link.event_loop {
            self.signal(worker, |ready| ready.signal);
        }
    }

    pub fn owes_backtrace(&self, worker: ChildId) -> bool {
        self.links.get(&worker).is_some_and(|link| link.owes_backtrace.is_some())
    }

    pub fn take_owed_backtrace(&mut self, worker: ChildId) -> Option<RequestId> {
        self.links.get_mut(&worker)?.owes_backtrace.take()
    }

    pub fn can_dump(&self, worker: ChildId) -> bool {
        self.links.get(&worker).is_some_and(|link| link.ready.dump_signal.is_some())
    }

    pub fn take_dump(&self, worker: ChildId) -> Option<String> {
        let link = self.links.get(&worker)?;
        inspect::take_dump(link.pid?, link.ready.dump?)
    }

    /// Returns false if it has no pid.
    pub fn kill(&self, child: ChildId) -> bool {
        let Some(&Link { pid: Some(pid), group, .. }) = self.links.get(&child) else { return false };
        if let Some(group) = group {
            let _ = sys::signal(-group, libc::SIGKILL);
        }
        // The app may have moved it out of its group.
        let _ = sys::signal(pid, libc::SIGKILL);
        true
    }

    pub fn reaped(&mut self, child: ChildId, status: ExitStatus) -> Exit {
        self.links.entry(child).and_modify(|link| link.pid = None);
        status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), Exit::Code)
    }

    pub fn remove(&mut self, child: ChildId, with_subprocesses: bool) {
        if let Some(Link { group: Some(group), lifeline, .. }) = self.links.remove(&child)
            && !with_subprocesses
        {
            self.orphans.push((group, lifeline));
        }
        self.forget_empty_groups();
    }

    pub fn forget_empty_groups(&mut self) {
        self.orphans.retain(|&(group, _)| has_members(group));
    }

    /// Kills what the app has left running, and gives it a moment to be gone before the monitor is.
    pub fn kill_leftovers(&mut self) {
        let groups: Vec<_> = self.orphans.drain(..).map(|(group, _)| group).collect();
        self.links.clear();
        let deadline = Instant::now() + Duration::from_secs(1);
        while groups.iter().any(|&group| has_members(group)) && Instant::now() < deadline {
            if sys::next_child_change().is_none() {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

/// Channels.
impl Links {
    pub fn queue_order(&mut self, child: ChildId, order: &Order, descriptors: Vec<OwnedFd>) {
        if let Some(link) = self.links.get_mut(&child) {
            link.orders.waiting.push_back((order.encode(), descriptors));
        }
    }

    /// Returns why orders could not be sent, unless that is because the child is dying.
    pub fn flush_orders(&mut self, child: ChildId, registry: &Registry) -> Vec<io::Error> {
        let Some(link) = self.links.get_mut(&child) else { return Vec::new() };
        let failed = link.orders.flush(registry, |channel, (message, descriptors)| {
            let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            channel.try_send(&[IoSlice::new(message)], &descriptors)
        });
        let errors = failed.into_iter().map(|(_, error)| error);
        errors.filter(|it| !matches!(it.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)).collect()
    }

    /// A worker's identity, whether it speaks ASGI, and the requests that wait for its channel.
    pub fn outbox(&mut self, worker: ChildId) -> Option<(Identity, bool, &mut VecDeque<Dispatched>)> {
        let link = self.links.get_mut(&worker)?;
        Some((link.identity, link.ready.asgi, &mut link.requests.as_mut()?.line.waiting))
    }

    pub fn flush_later(&mut self, worker: ChildId) {
        if !self.unflushed.contains(&worker) {
            self.unflushed.push(worker);
        }
    }

    pub fn next_unflushed(&mut self) -> Option<ChildId> {
        self.unflushed.pop()
    }

    /// Returns those that could not be sent at all.
    pub fn flush_requests(
        &mut self,
        worker: ChildId,
        requests: &Requests,
        registry: &Registry,
    ) -> Vec<(Dispatched, io::Error)> {
        let Some(Link { requests: Some(ends), ready, .. }) = self.links.get_mut(&worker) else {
            return Vec::new();
        };
        if ends.line.waiting.len() > 1 {
            self.sender.send_together(&mut ends.line, requests, ready.asgi);
        }
        ends.line.flush(registry, |channel, it| self.sender.send(channel, it, requests, ready.asgi))
    }

    /// Each message is read exactly once, by the worker or here, so what comes back has not run.
    pub fn take_back(&mut self, worker: ChildId) -> Vec<RequestId> {
        let (mut buffer, mut unread) = (self.lend_buffer(), Vec::new());
        if let Some(Link { requests: Some(ends), .. }) = self.links.get_mut(&worker) {
            while let Ok(Some(Received { length: length @ 1.., .. })) =
                ends.worker_end.try_receive(&mut buffer)
            {
                unread.extend(Frame::decode(&buffer[..length]).map(|frame| frame.header.request));
            }
            unread.extend(ends.line.waiting.drain(..).map(|dispatched| dispatched.request));
        }
        self.return_buffer(buffer);
        unread
    }

    pub fn lend_buffer(&mut self) -> Vec<u8> {
        self.buffers.pop().unwrap_or_else(|| vec![0; MAX_MESSAGE])
    }

    pub fn return_buffer(&mut self, buffer: Vec<u8>) {
        self.buffers.push(buffer);
    }

    pub fn receive(&self, child: ChildId, side: Side, buffer: &mut [u8]) -> Option<Received> {
        self.links.get(&child)?.channel(side)?.try_receive(buffer).ok()?
    }

    /// The channels whose turn comes without an event.
    pub fn unread(&self) -> &VecDeque<(ChildId, Side)> {
        &self.unread
    }

    pub fn read_later(&mut self, child: ChildId, side: Side) {
        self.unread.push_back((child, side));
    }

    pub fn next_unread(&mut self) -> Option<(ChildId, Side)> {
        self.unread.pop_front()
    }

    pub fn pause_replies(&mut self, worker: ChildId, backlogged: ExchangeId) {
        self.paused.push((worker, backlogged));
    }

    pub fn is_paused(&self, child: ChildId, side: Side) -> bool {
        side == Side::Requests && self.paused.iter().any(|&(paused, _)| paused == child)
    }

    pub fn resume_replies(&mut self, mut is_backlogged: impl FnMut(ExchangeId) -> bool) {
        for (worker, _) in self.paused.extract_if(.., |&mut (_, exchange)| !is_backlogged(exchange)) {
            if !self.unread.contains(&(worker, Side::Requests)) {
                self.unread.push_back((worker, Side::Requests));
            }
        }
    }
}

fn has_members(group: i32) -> bool {
    sys::signal(-group, 0).is_ok()
}
