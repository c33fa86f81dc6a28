//! Has a refork give way to bursts of requests.
//!
//! The slowest requests are those that come in a burst, and a refork's own work would slow just these
//! further. So it waits for the gaps: forks are put off, and a process is paused while it tidies its
//! heap. A lower priority would not do, because an unprivileged process cannot take it back, and it
//! counts for nothing under a CPU quota.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::child::{Child, Life};
use super::roll::Cause;
use super::{Action, ChildId, Reason, Supervisor};

/// CPUs that are taken for longer are saturated, and no gap is worth waiting for.
const LONGEST_BURST: Duration = Duration::from_secs(3);

/// A clock that runs only during bursts.
#[derive(Default)]
pub struct Bursts {
    since: Option<Instant>,
    past: Duration,
    /// Some decision hangs on whether there is one now.
    pub awaited: Cell<bool>,
}

impl Bursts {
    fn time(&self, now: Instant) -> Duration {
        self.past + self.since.map_or(Duration::ZERO, |since| (now - since).min(LONGEST_BURST))
    }
}

/// How long some work may be put off in all, by the clock of bursts.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Allowance {
    until: Duration,
}

impl Supervisor {
    /// Whether heavy requests need the CPUs. It is apart from `handle` because it changes so often.
    pub fn crowded(&mut self, crowded: bool, now: Instant) {
        if crowded != self.bursts.since.is_some() {
            (self.bursts.past, self.bursts.since) = (self.bursts.time(now), crowded.then_some(now));
            self.dirty |= self.bursts.awaited.get();
        }
    }

    /// For a promotion or a roll. With half of `timeouts.spawn` left to it, a paused mold never looks stuck.
    pub(super) fn allowance(&self, pool: usize, cause: Cause) -> Allowance {
        // The others repair something or deploy code, which should not wait.
        let can_wait = matches!(cause, Cause::Threshold | Cause::Auto | Cause::Command);
        self.allow(if can_wait { self.pools[pool].settings().timeouts.spawn / 2 } else { Duration::ZERO })
    }

    fn allow(&self, time: Duration) -> Allowance {
        Allowance { until: self.bursts.time(self.now) + time }
    }

    /// Whether work with this allowance should wait now.
    pub(super) fn gives_way(&self, allowance: Allowance) -> bool {
        let left = allowance.until.saturating_sub(self.bursts.past).min(LONGEST_BURST);
        self.bursts.awaited.set(true);
        self.bursts.since.is_some_and(|since| !self.reached(since + left))
    }

    pub(super) fn on_tidying(&mut self, id: ChildId) {
        let Some(child) = self.children.get_mut(&id) else { return };
        if let (Some(_), Life::Exiting { deadline }) = (child.finishing, child.life) {
            child.life = Life::Exiting { deadline: deadline.min(self.now + child.settings().timeouts.exit) };
        }
        let child = &self.children[&id];
        let allowance = match child.life {
            Life::Exiting { deadline } => {
                let own = self.allow(deadline.saturating_duration_since(self.now) / 2);
                Some(self.pools[child.pool].roll.as_ref().map_or(own, |roll| own.min(roll.allowance)))
            }
            _ => self.promotion_of(id).map(|promotion| promotion.allowance),
        };
        self.alter(id, |child| child.tidying = child.tidying.or(allowance));
    }

    pub(super) fn advance_pauses(&mut self) {
        let changes: Vec<_> = (self.children.values())
            .filter(|child| self.should_pause(child) != child.paused)
            .map(|child| (child.id, !child.paused))
            .collect();
        for (id, pause) in changes {
            self.alter(id, |child| child.paused = pause);
            self.act(Action::Pause(id, pause));
        }
    }

    fn should_pause(&self, child: &Child) -> bool {
        let in_refork = match child.life {
            Life::Starting { .. } => child.ready.is_none(),
            Life::Exiting { .. } => child.reason == Some(Reason::Roll) && !self.is_shutting_down(),
            _ => false,
        };
        // One that somebody else has stopped is not ours to continue.
        in_refork && child.halted_since.is_none() && child.tidying.is_some_and(|it| self.gives_way(it))
    }
}
