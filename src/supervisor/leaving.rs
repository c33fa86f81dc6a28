//! The end of any child's life: retired, drained, told to exit, killed, gone.

use std::time::Duration;

use super::child::{GRACE, Life};
use super::spawning::describe;
use super::{Action, ChildId, Exit, Phase, Reason, Supervisor};
use crate::log;
use crate::protocol::{Fault, Order, Role};

/// For a process that is already on its way out, so that its own exit status is the one reported.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// While no mold can be told of them.
const MOST_DEATHS: usize = 1024;

impl Supervisor {
    pub(super) fn on_hung_up(&mut self, id: ChildId) {
        let deadline = self.now + LAST_WORDS;
        match self.children.get(&id).map(|child| child.life) {
            Some(Life::Starting { .. } | Life::Active) => self.alter(id, |child| child.reason = None),
            Some(Life::Draining { .. }) => {}
            _ => return,
        }
        self.set_leaving(id, Life::Exiting { deadline });
    }

    pub(super) fn on_halted(&mut self, id: ChildId, halted: bool) {
        let Some(child) = self.children.get_mut(&id).filter(|child| !child.lineage.release.config.debug)
        else {
            return;
        };
        let halted = halted && !child.paused;
        child.halted_since = halted.then(|| child.halted_since.unwrap_or(self.now));
        if halted && child.is_worker() && child.is_active() {
            self.retire(id, Reason::Stopped);
        }
    }

    pub(super) fn on_timed_out(&mut self, id: ChildId) {
        self.retire(id, Reason::Timeout);
        let now = self.now;
        self.alter(id, |child| (child.timed_out_at, child.reason) = (Some(now), Some(Reason::Timeout)));
    }

    /// Marks a child for replacement. It serves on until its replacement is ready.
    pub(super) fn doom(&mut self, id: ChildId, reason: Reason) {
        if let Some(child) = self.children.get_mut(&id).filter(|child| child.reason.is_none()) {
            child.reason = Some(reason);
            self.dirty = true;
        }
    }

    /// Gives a child no more work, and lets it finish what it has.
    pub(super) fn retire(&mut self, id: ChildId, reason: Reason) {
        let Some(child) = self.children.get_mut(&id) else { return };
        match child.life {
            Life::Starting { .. } => self.kill(id, reason),
            Life::Active => {
                child.reason = Some(reason);
                if child.is_worker() {
                    self.set_leaving(id, Life::Draining { since: self.now });
                } else {
                    self.order_exit(id);
                }
            }
            _ => {}
        }
    }

    pub(super) fn kill(&mut self, id: ChildId, reason: Reason) {
        let Some(child) =
            self.children.get_mut(&id).filter(|child| !matches!(child.life, Life::Killed { .. }))
        else {
            return;
        };
        child.reason = Some(reason);
        child.finishing = None;
        let deadline = self.now + child.settings().timeouts.exit;
        self.set_leaving(id, Life::Killed { deadline });
        self.act(Action::Kill(id));
    }

    pub(super) fn cut_and_exit(&mut self, id: ChildId) {
        self.act(Action::Cut(id));
        self.order_exit(id);
    }

    fn order_exit(&mut self, id: ChildId) {
        let child = &self.children[&id];
        let timeouts = &child.settings().timeouts;
        let (finish, grace) = match (self.phase, child.life) {
            _ if child.role == Role::Mold => (Duration::ZERO, Duration::ZERO),
            (Phase::Draining { deadline } | Phase::Stopping { deadline }, _) => {
                (deadline.saturating_duration_since(self.now), Duration::ZERO)
            }
            (_, Life::Draining { since }) => {
                ((since + timeouts.stream_drain).saturating_duration_since(self.now).max(GRACE), GRACE)
            }
            // The next service worker waits for this one.
            _ => (GRACE, GRACE),
        };
        self.set_leaving(id, Life::Exiting { deadline: self.now + timeouts.exit });
        self.alter(id, |child| child.may_finish = finish);
        let (finish_ms, grace_ms) = (finish.as_millis() as u64, grace.as_millis() as u64);
        self.act(Action::Order(id, Order::Exit { finish_ms, grace_ms }));
    }

    pub(super) fn on_finishing(&mut self, id: ChildId, work: &str) {
        let Some(child) = self.children.get_mut(&id).filter(|child| child.finishing.is_none()) else {
            return;
        };
        let Life::Exiting { deadline } = child.life else { return };
        (child.finishing, child.life) =
            (Some(self.now), Life::Exiting { deadline: deadline + child.may_finish });
        let record =
            describe(log::info("finishing", format!("{child} exits once it has finished {work}")), child);
        self.log(record);
    }

    /// Lets the libraries in a mold forget the processes that have ended.
    pub(super) fn announce_deaths(&mut self) {
        if let Some(mold) = self.pools[0].template.mold {
            for pid in std::mem::take(&mut self.deaths) {
                self.act(Action::Order(mold, Order::Gone { pid }));
            }
        }
    }

    fn set_leaving(&mut self, id: ChildId, life: Life) {
        let Some(child) = self.children.get_mut(&id) else { return };
        let was_active = std::mem::replace(&mut child.life, life) == Life::Active;
        self.dirty = true;
        if was_active && child.is_worker() {
            child.load = None;
            self.act(Action::Close(id));
        }
        self.forget_mold(id);
    }

    pub(super) fn advance_children(&mut self) {
        let ids: Vec<_> = self.children.keys().copied().collect();
        for id in ids {
            self.advance_child(id);
        }
        for pool in 0..self.pools.len() {
            self.cap_draining(pool);
        }
    }

    /// At `limits.draining_workers` automatic reforks wait, and one more roll still fits. Limits and
    /// reloads do not wait, so beyond that the oldest worker's streams are ended.
    fn cap_draining(&mut self, pool: usize) {
        let most = self.pools[pool].settings().draining_workers() + self.pools[pool].slots.len();
        let draining: Vec<_> = self.workers(pool).filter(|worker| worker.stays_long(self.now)).collect();
        if let Some(oldest) = draining.first().filter(|_| draining.len() > most) {
            let record = describe(
                log::warn(
                    "streams_cut",
                    format!(
                        "ending the streams and work of {oldest}: too many retired workers have some (limits.draining_workers)"
                    ),
                ),
                oldest,
            );
            if oldest.finishing.is_some() {
                self.kill(oldest.id, oldest.reason.unwrap_or(Reason::Roll));
            } else {
                self.cut_and_exit(oldest.id);
            }
            self.log(record);
        }
    }

    fn advance_child(&mut self, id: ChildId) {
        let child = &self.children[&id];
        let timeouts = &child.settings().timeouts;
        if let Life::Killed { deadline } = child.life {
            // Stuck in the kernel, on a dead disk perhaps. It will run no more code, so do not wait for it.
            if self.reached(deadline) {
                self.on_gone(id, Exit::Unknown("SIGKILL still pending".into()));
            }
            return;
        }
        if child.halted_since.is_some_and(|since| self.reached(since + timeouts.stopped)) {
            return self.kill(id, Reason::Stopped);
        }
        if child.forking.is_some_and(|(_, deadline)| self.reached(deadline)) {
            return self.kill(id, Reason::Timeout);
        }
        match child.life {
            Life::Starting { deadline } if child.ready.is_some() && self.reached(deadline) => {
                self.on_inspected(id, crate::fitness::Depth::Start, None);
            }
            Life::Starting { deadline } if self.reached(deadline) => {
                let (key, limit) = if child.role == Role::Mold {
                    ("boot", timeouts.boot)
                } else {
                    ("spawn", timeouts.spawn)
                };
                let error =
                    format!("it was not ready within timeouts.{key} ({})", humantime::format_duration(limit));
                self.alter(id, |child| child.fault = Some(Fault::new(error)));
                self.kill(id, Reason::SpawnFailed);
            }
            Life::Active if child.max_requests.is_some_and(|most| child.requests >= most) => {
                self.doom(id, Reason::Requests);
            }
            Life::Active if child.expires.is_some_and(|expiry| self.reached(expiry)) => {
                self.doom(id, Reason::Age)
            }
            Life::Draining { since } => {
                let Some(load) = child.load.filter(|load| load.requests == 0) else { return };
                if load.stuck > 0 {
                    // A neighbour's response runs by its own deadline, as in any retired worker.
                    if child.timed_out_at.is_some_and(|at| self.reached(at + timeouts.cleanup))
                        && (load.streams == 0 || self.reached(since + timeouts.stream_drain))
                    {
                        self.kill(id, Reason::Timeout);
                    }
                } else if self.is_held_for_promotion(id) {
                    // It reads no `exit` until it has been let go.
                } else if load.streams + load.tunnels == 0 {
                    self.order_exit(id);
                } else if self.reached(since + timeouts.stream_drain) {
                    self.cut_and_exit(id);
                }
            }
            // It hung up unheard of. Its parent may still say why, and if that died, the fault is not the app's.
            Life::Exiting { .. } if child.pid.is_none() => {
                match child.parent.and_then(|parent| self.children.get(&parent)) {
                    Some(parent) if parent.forking.is_some_and(|(forked, _)| forked == id) => {}
                    Some(_) => self.kill(id, Reason::SpawnFailed),
                    None => self.kill(id, Reason::Undo),
                }
            }
            Life::Exiting { deadline } if self.reached(deadline) => {
                self.kill(
                    id,
                    child.reason.unwrap_or(if child.was_ready { Reason::Crash } else { Reason::SpawnFailed }),
                );
            }
            _ => {}
        }
    }

    pub(super) fn on_gone(&mut self, id: ChildId, exit: Exit) {
        let Some(child) = self.children.remove(&id) else { return };
        let reason = match child.reason {
            Some(reason) if child.is_leaving() => reason,
            _ if child.was_ready => Reason::Crash,
            _ => Reason::SpawnFailed,
        };
        self.forget_mold(id);
        self.deaths.extend(child.pid.filter(|_| self.deaths.len() < MOST_DEATHS));
        // What the app started while it booted serves every generation, and outlives its mold.
        let with_subprocesses = reason.is_abrupt() && !(child.role == Role::Mold && child.was_ready);
        self.act(Action::Release { child: id, with_subprocesses });
        if child.pid.is_some() {
            let (event, level): (_, fn(_, String) -> _) = (
                match child.role {
                    Role::Worker => "worker_exit",
                    Role::Mold => "mold_exit",
                    Role::Service => "service_exit",
                },
                if reason.is_abrupt() { log::warn } else { log::info },
            );
            let how = if exit == Exit::Code(0) { String::new() } else { format!(" with {exit}") };
            let record = level(event, format!("{child} has exited{how}: {}", reason.explanation()));
            let record =
                describe(record, &child).data("reason", reason.name()).data("status", exit.to_string());
            // A first boot that fails is told once, as the server's own last words.
            if child.was_ready || child.role != Role::Mold || child.generation > 0 {
                self.log(record.data("requests", child.requests));
            }
        }
        let fault = child.fault.clone().unwrap_or_else(|| match &exit {
            Exit::Unknown(why) => Fault::new(why),
            _ => Fault::new(format!("it exited with {exit}")),
        });
        match child.role {
            Role::Worker => self.on_worker_gone(&child, reason, &exit, &fault),
            Role::Mold => self.on_mold_gone(&child, &fault),
            Role::Service => self.on_service_gone(&child, reason, &fault),
        }
    }
}
