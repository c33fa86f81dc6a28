//! The workers that get only some requests: a pool's heir, its control and its canary.
//!
//! They are in none of the pool's lists. They pick from the queue before the other workers do, and
//! again after them.

use std::time::{Duration, Instant};

use super::duty::Takes;
use super::job::Arrival;
use super::queue::{Admitted, Place, Queue};
use crate::child_id::ChildId;

/// How much time requests may lose in all to an heir that has one of the pool's places.
const HEIR_PATIENCE: Duration = Duration::from_millis(250);
/// That loss is forgotten at one part in this many of the time that passes.
const FORGETTING: u32 = 100;
/// How far into the queue a worker looks for a request that would warm it.
pub const LOOK_AHEAD: usize = 64;
/// The longest that a warm-up request gives way to live ones.
const WARM_UP_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Round {
    BeforeOthers,
    AfterOthers,
}

#[derive(Default)]
pub struct Specialists {
    heir: Option<(ChildId, bool)>,
    control: Option<ChildId>,
    canary: Option<ChildId>,
    warm_up: Option<Arrival>,
    /// Requests that came earlier were put in their lanes before it was known what the heir is kept from.
    heir_since: Option<Instant>,
    toll: Toll,
}

/// The time that kept requests have lately lost, because the heir would not run them.
#[derive(Default)]
struct Toll {
    lost: Duration,
    as_of: Option<Instant>,
    /// Since when one has been waiting while only the heir was free.
    waiting_since: Option<Instant>,
}

impl Toll {
    fn add(&mut self, loss: Duration, now: Instant) {
        let passed =
            self.as_of.replace(now).map_or(Duration::ZERO, |as_of| now.saturating_duration_since(as_of));
        self.lost = self.lost.saturating_sub(passed.saturating_sub(loss) / FORGETTING) + loss;
    }

    fn set_waiting(&mut self, is_waiting: bool, now: Instant) {
        if let Some(since) = self.waiting_since {
            self.add(now.saturating_duration_since(since), now);
        }
        self.waiting_since = is_waiting.then_some(now);
    }

    fn is_too_high(&self) -> bool {
        self.lost >= HEIR_PATIENCE
    }
}

impl Specialists {
    pub fn any(&self) -> bool {
        self.heir.is_some() || self.control.is_some() || self.canary.is_some()
    }

    /// Returns the warm-up request that was waiting for the worker.
    pub fn assign(&mut self, worker: ChildId, takes: Takes) -> Option<Arrival> {
        let was_heir = self.heir.take_if(|(heir, _)| *heir == worker).is_some();
        self.control.take_if(|control| *control == worker);
        self.canary.take_if(|canary| *canary == worker);
        match takes {
            Takes::All => {}
            Takes::Unkept { extra } => {
                self.heir = Some((worker, extra));
                if !was_heir {
                    self.toll = Toll::default();
                    self.heir_since = None;
                }
            }
            Takes::Control => self.control = Some(worker),
            Takes::Trickle => self.canary = Some(worker),
        }
        self.warm_up.take_if(|_| self.canary.is_none())
    }

    /// A kept request has lost this much time to the others in its worker.
    pub fn crowded(&mut self, loss: Duration, now: Instant) {
        self.toll.add(loss, now);
    }

    pub fn nobody_waits(&mut self) {
        self.toll.waiting_since = None;
    }

    /// Returns a request that will not be run.
    pub fn offer_warm_up(&mut self, arrival: Arrival) -> Option<Arrival> {
        if self.canary.is_some() { self.warm_up.replace(arrival) } else { Some(arrival) }
    }

    pub fn take_warm_up(
        &mut self,
        others_wait: impl FnOnce() -> bool,
        is_idle: impl Fn(ChildId) -> bool,
        now: Instant,
    ) -> Option<(ChildId, Arrival)> {
        let canary = self.canary.filter(|&canary| self.warm_up.is_some() && is_idle(canary))?;
        let may_go = |it: &mut Arrival| now >= it.arrived + WARM_UP_PATIENCE || !others_wait();
        Some((canary, self.warm_up.take_if(may_go)?))
    }

    /// A request's place in the queue, and its worker. `running` tells how many requests a worker
    /// has, if it has room for another. `can_wait` is false if holding the next would get a request refused.
    pub fn pick(
        &mut self,
        queue: &Queue,
        admitted: Admitted,
        round: Round,
        can_wait: bool,
        running: impl Fn(ChildId) -> Option<usize>,
        now: Instant,
    ) -> Option<(Place, ChildId)> {
        if let Some(control) = self.control.filter(|&control| running(control).is_some())
            && let Some(place) = queue.next_among(Admitted::ALL, usize::MAX, now, |it| it.lane.control)
        {
            return Some((place, control));
        }
        // A cold worker is slow, so it gets the request that has lost the least time so far.
        if let Some(canary) = self.canary.filter(|&canary| running(canary) == Some(0))
            && let Some(place) = queue.newest_among(LOOK_AHEAD, |it| it.lane.trickle)
        {
            return Some((place, canary));
        }
        let (heir, extra) = self.heir?;
        let since = *self.heir_since.get_or_insert(now);
        // It goes first only while it is idle, which warms it soonest.
        let has_room = running(heir).is_some_and(|requests| requests == 0 || round == Round::AfterOthers);
        let next = queue.next(admitted, now).filter(|_| has_room);
        let is_kept_out = !extra && next.is_some_and(|place| queue.get(place).lane.kept);
        let waits = is_kept_out && round == Round::AfterOthers;
        self.toll.set_waiting(waits, now);
        if is_kept_out && self.toll.is_too_high() || waits && !can_wait {
            return Some((next?, heir));
        }
        next?;
        // What pins the heir keeps it in an old generation, and an extra one has no place to keep.
        let may_pin = !extra && round == Round::AfterOthers;
        let is_known = |it: &Arrival| it.arrived >= since || round == Round::AfterOthers;
        let suits = |it: &Arrival| !it.lane.kept && (may_pin || !it.pins()) && is_known(it);
        let new = queue.next_among(admitted, LOOK_AHEAD, now, |it| it.lane.new_to_heir && suits(it));
        Some((new.or_else(|| queue.next_among(admitted, usize::MAX, now, suits))?, heir))
    }
}
