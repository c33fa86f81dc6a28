//! The server's own life. A stop is a delay for balancers, then the requests in hand, then the processes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::children::{Child, Children, Life};
use super::messages::Action;
use super::reason::Reason;
use super::roots::Roots;
use super::tick::Tick;
use super::timers::Timers;
use crate::config::Timeouts;
use crate::dispatch::Load;
use crate::log;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Phase {
    /// Until every pool has a worker. Only now can a failure end the server.
    Starting,
    Running,
    /// Told to stop, and still taking requests while balancers notice.
    Delaying {
        until: Instant,
    },
    /// Finishing the requests that it has.
    Draining {
        deadline: Instant,
    },
    /// Waiting for its children to exit.
    Stopping {
        deadline: Instant,
    },
    Stopped,
}

pub struct Lifecycle {
    phase: Phase,
    started: Instant,
    /// Why the server could not start.
    failure: Option<String>,
    was_hurried: bool,
}

impl Lifecycle {
    pub fn new(now: Instant) -> Self {
        Self { phase: Phase::Starting, started: now, failure: None, was_hurried: false }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn is_shutting_down(&self) -> bool {
        !matches!(self.phase, Phase::Starting | Phase::Running)
    }

    /// No request is left to serve, so no process is wanted.
    pub fn is_ending_children(&self) -> bool {
        matches!(self.phase, Phase::Stopping { .. } | Phase::Stopped)
    }

    pub fn uptime(&self, now: Instant) -> Duration {
        now - self.started
    }

    pub fn every_pool_serves(&mut self, tick: &mut Tick) {
        if self.phase == Phase::Starting {
            self.phase = Phase::Running;
            let took = self.uptime(tick.now).as_secs_f64();
            tick.log(log::info("ready", format!("serving requests, {took:.1} s after the start")));
            tick.act(Action::Ready);
            tick.look_again(true);
        }
    }

    pub fn fail(&mut self, why: String) {
        self.failure.get_or_insert(why);
    }

    pub fn begin_shutdown(&mut self, at_once: bool, timeouts: &Timeouts, tick: &mut Tick) {
        match &mut self.phase {
            Phase::Starting | Phase::Running => {}
            // After an upgrade, that may be far off.
            Phase::Draining { deadline } => return *deadline = (tick.now + timeouts.shutdown).min(*deadline),
            _ => return,
        }
        self.phase = Phase::Delaying { until: tick.now + timeouts.drain_delay };
        if self.failure.is_none() {
            let message = if at_once { "stopping at once" } else { "stopping after the requests in hand" };
            tick.log(log::info("stopping", message));
        }
        tick.act(Action::StopKeepAlive);
    }

    pub fn drain(&mut self, time: Duration, children: &mut Children, tick: &mut Tick) {
        let deadline = tick.now + time;
        self.phase = Phase::Draining { deadline };
        children.stop_by(deadline);
        tick.act(Action::StopAccepting);
    }

    /// A job that is killed may be lost, so that takes a second time.
    pub fn stop_at_once(&mut self, children: &mut Children, roots: &Roots, tick: &mut Tick) {
        if self.phase != Phase::Stopped {
            tick.act(Action::StopAccepting);
            self.end_children(children, roots, tick);
            let is_again = std::mem::replace(&mut self.was_hurried, true);
            for id in children.ids(|child| is_again || !child.runs_command()) {
                children.kill(id, Reason::Shutdown, tick);
            }
        }
    }

    /// No client is left.
    pub fn drained(&mut self, children: &mut Children, roots: &Roots, tick: &mut Tick) {
        if matches!(self.phase, Phase::Draining { .. }) {
            self.end_children(children, roots, tick);
        }
    }

    /// Returns how the server has ended, once it has.
    pub fn advance(
        &mut self,
        timeouts: &Timeouts,
        children: &mut Children,
        roots: &Roots,
        tick: &mut Tick,
    ) -> Option<Result<(), String>> {
        match self.phase {
            Phase::Delaying { until } if tick.now >= until => self.drain(timeouts.shutdown, children, tick),
            Phase::Draining { deadline } if tick.now >= deadline => {
                let message = "timeouts.shutdown has passed: ending the requests that are left";
                tick.log(log::warn("shutdown_timeout", message));
                self.end_children(children, roots, tick);
            }
            Phase::Stopping { .. } if children.is_empty() && roots.is_done() => {
                self.phase = Phase::Stopped;
                return Some(self.failure.take().map_or(Ok(()), Err));
            }
            Phase::Stopping { deadline } if tick.now >= deadline => {
                for worker in children.ids(can_still_exit) {
                    children.cut_and_exit(worker, tick);
                }
                for worker in children.ids(|child| draining_load(child).is_some()) {
                    children.kill(worker, Reason::Shutdown, tick);
                }
            }
            _ => {}
        }
        None
    }

    fn end_children(&mut self, children: &mut Children, roots: &Roots, tick: &mut Tick) {
        let deadline = match self.phase {
            Phase::Draining { deadline } | Phase::Stopping { deadline } => deadline,
            _ => tick.now,
        };
        self.phase = Phase::Stopping { deadline };
        children.stop_by(deadline);
        // A root leaves last, as a preforking master does.
        for id in children.ids(|child| !roots.needs(child, &BTreeSet::new(), children, tick.now)) {
            children.retire(id, Reason::Shutdown, tick);
            children.change(id, |child| child.end_finishing_by(deadline));
        }
        // Last, since closing a worker puts its unread requests back in the queue.
        tick.act(Action::RejectQueued);
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        if let Phase::Delaying { until: at }
        | Phase::Draining { deadline: at }
        | Phase::Stopping { deadline: at } = self.phase
        {
            timers.set([at]);
        }
    }
}

fn draining_load(child: &Child) -> Option<Load> {
    child.as_worker().filter(|worker| matches!(worker.life(), Life::Draining { .. }))?.load()
}

/// Whether a retired worker would read an order to exit, once its responses have been cut off.
fn can_still_exit(child: &Child) -> bool {
    let reads_orders_meanwhile = child.settings().capacity(child.lineage.is_asgi()) > 1;
    draining_load(child).is_some_and(|load| load.stuck == 0 && (load.requests == 0 || reads_orders_meanwhile))
}
