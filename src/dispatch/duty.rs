//! The workers that get only some requests: a pool's heir, and its clean worker.
//!
//! They are in none of the pool's lists. They pick from the queue before the other workers do, and
//! again after them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::RequestId;
use super::job::Arrival;
use crate::child_id::ChildId;

/// The longest that the oldest request waits for the heir's sake.
const HEIR_PATIENCE: Duration = Duration::from_millis(250);
/// How far into the queue the heir looks for a route that is new to it.
const LOOK_AHEAD: usize = 64;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Duty {
    pub takes: Takes,
    /// It runs one request at a time, and is looked at after each.
    pub watched: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Takes {
    #[default]
    All,
    /// The pool is at full strength without an `extra` one, so that never gets a kept request.
    Unkept {
        extra: bool,
    },
    Clean,
}

/// Which of these workers a request is for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    /// From the heir.
    pub kept: bool,
    /// The heir has not served this route, and so lacks what the route loads at its first use.
    pub new_to_heir: bool,
    pub clean: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Round {
    BeforeOthers,
    AfterOthers,
}

#[derive(Default)]
pub struct Specialists {
    heir: Option<(ChildId, bool)>,
    clean: Option<ChildId>,
    /// The oldest request, if the heir could have run it, and since when.
    passed_over: Option<(RequestId, Instant)>,
}

impl Specialists {
    pub fn assign(&mut self, worker: ChildId, takes: Takes) {
        self.heir.take_if(|(heir, _)| *heir == worker);
        self.clean.take_if(|clean| *clean == worker);
        match takes {
            Takes::All => {}
            Takes::Unkept { extra } => self.heir = Some((worker, extra)),
            Takes::Clean => self.clean = Some(worker),
        }
    }

    /// A request's place in the queue, and its worker. `running` tells how many requests a worker
    /// has, if it has room for another. `can_wait` is false if holding the oldest would get a request refused.
    pub fn pick(
        &mut self,
        queue: &VecDeque<Arrival>,
        round: Round,
        can_wait: bool,
        running: impl Fn(ChildId) -> Option<usize>,
        now: Instant,
    ) -> Option<(usize, ChildId)> {
        let clean = self.clean.filter(|&clean| running(clean).is_some());
        if let found @ Some(_) =
            clean.and_then(|clean| Some((queue.iter().position(|it| it.lane.clean)?, clean)))
        {
            return found;
        }
        let (heir, extra) = self.heir?;
        // It goes first only while it is idle, which warms it soonest.
        running(heir).filter(|&requests| requests == 0 || round == Round::AfterOthers)?;
        let oldest = queue.front()?;
        if oldest.lane.kept && !extra && round == Round::AfterOthers {
            if !can_wait {
                return Some((0, heir));
            }
            self.passed_over.take_if(|(request, _)| *request != oldest.request);
            self.passed_over.get_or_insert((oldest.request, now));
        }
        match self.passed_over {
            Some((request, since)) if request == oldest.request && now >= since + HEIR_PATIENCE => {
                Some((0, heir))
            }
            _ => {
                let new = queue.iter().take(LOOK_AHEAD).position(|it| it.lane.new_to_heir && !it.lane.kept);
                Some((new.or_else(|| queue.iter().position(|arrival| !arrival.lane.kept))?, heir))
            }
        }
    }
}
