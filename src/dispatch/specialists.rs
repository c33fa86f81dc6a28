//! The workers that get only some requests: a pool's heir, its control and its canary.
//!
//! They are in none of the pool's lists. They pick from the queue before the other workers do, and
//! again after them.

use std::time::{Duration, Instant};

use super::actions::RequestId;
use super::duty::Takes;
use super::job::Arrival;
use super::queue::{Admitted, Place, Queue};
use crate::child_id::ChildId;

/// The longest that the oldest request waits for the heir's sake.
const HEIR_PATIENCE: Duration = Duration::from_millis(250);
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
    /// The oldest request, if the heir could have run it, and since when.
    passed_over: Option<(RequestId, Instant)>,
}

impl Specialists {
    pub fn any(&self) -> bool {
        self.heir.is_some() || self.control.is_some() || self.canary.is_some()
    }

    /// Returns the warm-up request that was waiting for the worker.
    pub fn assign(&mut self, worker: ChildId, takes: Takes) -> Option<Arrival> {
        self.heir.take_if(|(heir, _)| *heir == worker);
        self.control.take_if(|control| *control == worker);
        self.canary.take_if(|canary| *canary == worker);
        match takes {
            Takes::All => {}
            Takes::Unkept { extra } => self.heir = Some((worker, extra)),
            Takes::Control => self.control = Some(worker),
            Takes::Trickle => self.canary = Some(worker),
        }
        self.warm_up.take_if(|_| self.canary.is_none())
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
        // It goes first only while it is idle, which warms it soonest.
        running(heir).filter(|&requests| requests == 0 || round == Round::AfterOthers)?;
        let place = queue.next(admitted, now)?;
        let next = queue.get(place);
        if next.lane.kept && !extra && round == Round::AfterOthers {
            if !can_wait {
                return Some((place, heir));
            }
            self.passed_over.take_if(|(request, _)| *request != next.request);
            self.passed_over.get_or_insert((next.request, now));
        }
        match self.passed_over {
            Some((request, since)) if request == next.request && now >= since + HEIR_PATIENCE => {
                Some((place, heir))
            }
            _ => {
                // What pins the heir keeps it in an old generation, and an extra one has no place to keep.
                let may_pin = !extra && round == Round::AfterOthers;
                let suits = |it: &Arrival| !it.lane.kept && (may_pin || !it.pins());
                let new = queue.next_among(admitted, LOOK_AHEAD, now, |it| it.lane.new_to_heir && suits(it));
                Some((new.or_else(|| queue.next_among(admitted, usize::MAX, now, suits))?, heir))
            }
        }
    }
}
