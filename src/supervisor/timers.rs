//! When the supervisor next has work, if no event comes.
//!
//! Parts keep their own deadlines, and compare them with the time when they advance. Once all have come
//! to rest, each sets its timers here. A timer that rings for nothing only costs one look.

use std::time::Instant;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Timer {
    /// A child is late to start, fork, drain or exit.
    Child,
    WorkerAge,
    Shutdown,
    Survey,
    /// A refork has given way to a burst for as long as it may.
    GivingWay,
    /// The earliest time for the next automatic refork.
    Schedule,
    Promotion,
    Probation,
    Heir,
    /// A worker that a refork would replace is to be looked at again.
    Handover,
    Healing,
    WarmUp,
    /// A worker of an elastic pool has been idle for too long.
    Sizing,
    BootBackoff,
    PromotionBackoff,
    ServiceBackoff,
    SpawnBackoff,
}

#[derive(Debug)]
pub struct Timers {
    set_at: Instant,
    /// The earliest time for each name, earliest first.
    pending: Vec<(Instant, Timer)>,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        Self { set_at: now, pending: Vec::new() }
    }

    /// Times that have passed have been dealt with, and are left out.
    pub fn set(&mut self, timer: Timer, times: impl IntoIterator<Item = Instant>) {
        let Some(new) = times.into_iter().filter(|&time| time > self.set_at).min() else { return };
        let old = self.pending.extract_if(.., |(_, name)| *name == timer).last();
        let time = old.map_or(new, |(old, _)| old.min(new));
        self.pending.insert(self.pending.partition_point(|&(other, _)| other < time), (time, timer));
    }

    pub fn next(&self) -> Option<Instant> {
        self.pending.first().map(|&(time, _)| time)
    }

    #[cfg(test)]
    pub fn names(&self) -> Vec<Timer> {
        self.pending.iter().map(|&(_, timer)| timer).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_name_keeps_its_earliest_time_that_is_yet_to_come() {
        let now = Instant::now();
        let (mut timers, after) = (Timers::new(now), |seconds| now + Duration::from_secs(seconds));
        timers.set(Timer::Heir, [now]);
        timers.set(Timer::Child, [after(9), now, after(3)]);
        timers.set(Timer::Survey, [after(2)]);
        timers.set(Timer::Child, [after(5)]);
        assert_eq!((timers.next(), timers.names()), (Some(after(2)), vec![Timer::Survey, Timer::Child]));
        timers.set(Timer::Child, [after(1)]);
        assert_eq!((timers.next(), timers.names()), (Some(after(1)), vec![Timer::Child, Timer::Survey]));
    }
}
