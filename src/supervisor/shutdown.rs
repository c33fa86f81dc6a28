//! Stopping: a delay for balancers, then the requests in hand, then the processes.

use super::child::Life;
use super::{Action, Phase, Reason, Supervisor};
use crate::log;

const STOPPING: &str = "the server is stopping";

impl Supervisor {
    pub(super) fn stop(&mut self, now: bool) {
        let was = self.phase;
        if !self.is_shutting_down() {
            let delay = self.pools[0].settings().timeouts.drain_delay;
            self.phase = Phase::Delaying { until: self.now + delay };
            if self.failure.is_none() {
                self.log(log::info(
                    "stopping",
                    if now { "stopping at once" } else { "stopping after the requests in hand" },
                ));
            }
            self.act(Action::StopKeepAlive);
            self.cancel_boots(STOPPING);
            for pool in 0..self.pools.len() {
                self.end_promotion(pool, STOPPING, false);
                self.end_roll(pool, &Err(STOPPING.into()));
            }
        }
        // Before any worker has started, nothing can finish the requests that wait.
        let hopeless = was == Phase::Starting && self.pools[0].template.mold.is_none();
        if (now || hopeless) && was != Phase::Stopped {
            self.act(Action::StopAccepting);
            self.stop_children();
            self.kill_children(|_| true);
        }
    }

    /// Ends a server that could not start.
    pub(super) fn give_up(&mut self, why: String) {
        self.failure.get_or_insert(why);
        self.stop(true);
    }

    pub(super) fn on_drained(&mut self) {
        if matches!(self.phase, Phase::Draining { .. }) {
            self.stop_children();
        }
    }

    pub(super) fn advance_shutdown(&mut self) {
        match self.phase {
            Phase::Delaying { until } if self.reached(until) => {
                self.phase =
                    Phase::Draining { deadline: self.now + self.pools[0].settings().timeouts.shutdown };
                self.act(Action::StopAccepting);
            }
            Phase::Draining { deadline } if self.reached(deadline) => {
                self.log(log::warn(
                    "shutdown_timeout",
                    "timeouts.shutdown has passed: ending the requests that are left",
                ));
                self.stop_children();
            }
            Phase::Stopping { .. } if self.children.is_empty() && self.is_cleaned_up() => {
                self.phase = Phase::Stopped;
                self.answer_waiting();
                let outcome = self.failure.take().map_or(Ok(()), Err);
                self.act(Action::Finish(outcome));
            }
            Phase::Stopping { deadline } if self.reached(deadline) => {
                let draining =
                    self.children.values().filter(|child| matches!(child.life, Life::Draining { .. }));
                // Those that hold only hijacked connections are idle, and can still run their exit hooks.
                let idle = draining.filter(|child| {
                    child.load.is_some_and(|load| load.requests + load.streams + load.stuck == 0)
                });
                for worker in idle.map(|child| child.id).collect::<Vec<_>>() {
                    self.cut_and_exit(worker);
                }
                self.kill_children(|child| {
                    matches!(child.life, Life::Draining { .. }) && child.load.is_some()
                });
            }
            _ => {}
        }
    }

    fn is_cleaned_up(&self) -> bool {
        self.roots.is_empty() && self.cleaning == 0
    }

    fn stop_children(&mut self) {
        let deadline = match self.phase {
            Phase::Draining { deadline } | Phase::Stopping { deadline } => deadline,
            _ => self.now,
        };
        self.phase = Phase::Stopping { deadline };
        // A root leaves last, as a preforking master does.
        let others = self.children.values().filter(|child| !self.is_needed_as_root(child));
        for id in others.map(|child| child.id).collect::<Vec<_>>() {
            self.retire(id, Reason::Shutdown);
        }
        for child in self.children.values_mut().filter(|child| child.finishing.is_some()) {
            let latest = deadline + child.settings().timeouts.exit;
            if let Life::Exiting { deadline } = &mut child.life {
                *deadline = latest.min(*deadline);
            }
        }
        // Last, since closing a worker puts its unread requests back in the queue.
        self.act(Action::RejectQueued);
    }

    fn kill_children(&mut self, wanted: impl Fn(&super::Child) -> bool) {
        for id in
            self.children.values().filter(|child| wanted(child)).map(|child| child.id).collect::<Vec<_>>()
        {
            self.kill(id, Reason::Shutdown);
        }
    }
}
