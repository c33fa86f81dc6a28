//! Has a refork give way to bursts of requests.
//!
//! The slowest requests are those that come in a burst, and a refork's own work would slow just these
//! further. So it waits for the gaps: forks are put off, and a process is paused while it tidies its
//! heap. A lower priority would not do, because an unprivileged process cannot take it back, and it
//! counts for nothing under a CPU quota. The dispatcher says what a burst is.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::children::{Child, Children, Life};
use super::messages::Action;
use super::reason::{Cause, Reason};
use super::tick::Tick;
use super::timers::Timers;
use super::waits::Waits;
use crate::child_id::ChildId;

/// CPUs that are taken for longer are saturated, and no gap is worth waiting for.
const LONGEST_BURST: Duration = Duration::from_secs(3);

/// How long some work may be put off in all, by a clock that runs only during bursts.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Allowance {
    until: Duration,
}

impl Allowance {
    pub const NONE: Self = Self { until: Duration::ZERO };
}

/// A process that has said that it only works on its heap.
struct Tidying {
    allowance: Allowance,
    paused: bool,
}

#[derive(Default)]
pub struct Bursts {
    since: Option<Instant>,
    /// The length of all earlier ones.
    past: Duration,
    tidying: BTreeMap<ChildId, Tidying>,
}

impl Bursts {
    /// Returns whether that is a change.
    pub fn set(&mut self, in_burst: bool, now: Instant) -> bool {
        let changes = in_burst != self.since.is_some();
        if changes {
            self.past = self.clock(now);
            self.since = in_burst.then_some(now);
        }
        changes
    }

    fn clock(&self, now: Instant) -> Duration {
        self.past + self.since.map_or(Duration::ZERO, |since| (now - since).min(LONGEST_BURST))
    }

    /// For the promotion or the roll that leads to `generation`.
    pub fn allowance(&self, cause: Cause, generation: u32, waits: Waits, now: Instant) -> Allowance {
        let can_wait = match cause {
            // While the first waited, every worker would warm up on its own.
            _ if cause.is_automatic() => generation > 1,
            Cause::Command | Cause::WarmUp => true,
            // These repair something or deploy code.
            _ => false,
        };
        self.allow(if can_wait { waits.giving_way } else { Duration::ZERO }, now)
    }

    fn allow(&self, time: Duration, now: Instant) -> Allowance {
        Allowance { until: self.clock(now) + time }
    }

    /// Whether work with this allowance should wait now.
    pub fn holds_up(&self, allowance: Allowance, now: Instant) -> bool {
        self.end_of(allowance).is_some_and(|end| now < end)
    }

    /// When it is used up, if the present burst lasts.
    pub fn end_of(&self, allowance: Allowance) -> Option<Instant> {
        Some(self.since? + allowance.until.saturating_sub(self.past).min(LONGEST_BURST))
    }

    /// The child only works on its heap from now on. `refork` is the allowance of its promotion or its roll.
    pub fn began_tidying(&mut self, child: &Child, refork: Option<Allowance>, now: Instant) {
        let own = match child.life() {
            Life::Exiting { deadline, .. } => {
                Some(self.allow(deadline.saturating_duration_since(now) / 2, now))
            }
            _ => None,
        };
        if let Some(allowance) = own.into_iter().chain(refork).min() {
            self.tidying.entry(child.id).or_insert(Tidying { allowance, paused: false });
        }
    }

    #[cfg(test)]
    pub fn is_tidying(&self, child: ChildId) -> bool {
        self.tidying.contains_key(&child)
    }

    pub fn has_tidying(&self) -> bool {
        !self.tidying.is_empty()
    }

    pub fn has_paused(&self, child: ChildId) -> bool {
        self.tidying.get(&child).is_some_and(|tidying| tidying.paused)
    }

    /// Pauses and continues the processes that are tidying.
    pub fn advance(&mut self, children: &Children, is_shutting_down: bool, tick: &mut Tick) {
        let mut all = std::mem::take(&mut self.tidying);
        all.retain(|&id, tidying| {
            let Some(child) = children.get(id) else { return false };
            let is_rolled_away = matches!(child.life(), Life::Exiting { .. })
                && child.reason() == Some(Reason::Roll)
                && !is_shutting_down;
            // One that somebody else has stopped is not ours to continue.
            let pause = (child.is_loading() || is_rolled_away)
                && !child.is_halted()
                && self.holds_up(tidying.allowance, tick.now);
            if std::mem::replace(&mut tidying.paused, pause) != pause {
                tick.act(Action::Pause(id, pause));
            }
            !child.is_active()
        });
        self.tidying = all;
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(self.tidying.values().filter_map(|it| self.end_of(it.allowance)));
    }
}
