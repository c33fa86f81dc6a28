//! Has a refork, and the boot of a reload, give way to bursts of requests.
//!
//! The slowest requests are those that come in a burst, and a refork's own work would slow just these
//! further. So it waits for the gaps: forks are put off, and a process is paused while it boots or tidies its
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
/// A booting app may hold a database's lock or a timed connection, so each of its pauses is short.
const BOOT_PAUSE: Duration = Duration::from_millis(250);
/// For how long it then runs, if the burst goes on.
const BOOT_STRETCH: Duration = Duration::from_millis(25);
/// The most by which its pauses lengthen a reload.
const BOOT_PAUSES: Duration = Duration::from_secs(30);

/// How long some work may be put off in all, by a clock that runs only during bursts.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Allowance {
    until: Duration,
}

impl Allowance {
    pub const NONE: Self = Self { until: Duration::ZERO };
}

/// A process that no request waits for.
struct Pausable {
    allowance: Allowance,
    is_boot: bool,
    paused_since: Option<Instant>,
    /// The end of a boot's stretch between two pauses.
    runs_until: Option<Instant>,
}

impl Pausable {
    fn new(allowance: Allowance, is_boot: bool) -> Self {
        Self { allowance, is_boot, paused_since: None, runs_until: None }
    }

    fn end_of_pause(&self) -> Option<Instant> {
        self.paused_since.filter(|_| self.is_boot).map(|since| since + BOOT_PAUSE)
    }

    fn must_run(&mut self, now: Instant) -> bool {
        if self.end_of_pause().is_some_and(|end| now >= end) {
            self.runs_until = Some(now + BOOT_STRETCH);
        }
        self.runs_until.is_some_and(|until| now < until)
    }
}

#[derive(Default)]
pub struct Bursts {
    since: Option<Instant>,
    /// The length of all earlier ones.
    past: Duration,
    pausable: BTreeMap<ChildId, Pausable>,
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
            self.pausable.entry(child.id).or_insert(Pausable::new(allowance, false));
        }
    }

    /// The old release serves meanwhile.
    pub fn began_reload(&mut self, mold: ChildId, now: Instant) {
        self.pausable.insert(mold, Pausable::new(self.allow(BOOT_PAUSES, now), true));
    }

    #[cfg(test)]
    pub fn may_pause(&self, child: ChildId) -> bool {
        self.pausable.contains_key(&child)
    }

    pub fn has_pausable(&self) -> bool {
        !self.pausable.is_empty()
    }

    pub fn has_paused(&self, child: ChildId) -> bool {
        self.pausable.get(&child).is_some_and(|it| it.paused_since.is_some())
    }

    /// Pauses and continues them.
    pub fn advance(&mut self, children: &mut Children, is_shutting_down: bool, tick: &mut Tick) {
        let mut all = std::mem::take(&mut self.pausable);
        all.retain(|&id, it| {
            let Some(child) = children.get_mut(id) else { return false };
            let is_rolled_away = matches!(child.life(), Life::Exiting { .. })
                && child.reason() == Some(Reason::Roll)
                && !is_shutting_down;
            // One that somebody else has stopped is not ours to continue.
            let pause = (child.is_loading() || is_rolled_away)
                && !child.is_halted()
                && !it.must_run(tick.now)
                && self.holds_up(it.allowance, tick.now);
            if pause != it.paused_since.is_some() {
                tick.act(Action::Pause(id, pause));
                if let Some(since) = std::mem::replace(&mut it.paused_since, pause.then_some(tick.now)) {
                    child.was_paused_for(tick.now - since);
                }
            }
            !child.is_active()
        });
        self.pausable = all;
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        let ends = |it: &Pausable| [self.end_of(it.allowance), it.end_of_pause(), it.runs_until];
        timers.set(self.pausable.values().flat_map(ends).flatten());
    }
}
