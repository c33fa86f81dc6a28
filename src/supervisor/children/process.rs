//! What molds, workers and jobs have in common.

use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::heap::{Loads, OldGarbage};
use crate::child_id::ChildId;
use crate::config;
use crate::fitness::Fitness;
use crate::log;
use crate::protocol::{Fault, Ready};
use crate::supervisor::reason::Reason;
use crate::supervisor::release::{Lineage, Template};

/// For a retired worker's threads whose work cannot be counted.
pub const GRACE: Duration = Duration::from_secs(5);

/// A process moves down this list, but for a draining worker that a refork gives its place back.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Life {
    Starting {
        deadline: Instant,
    },
    Active,
    /// A worker that takes no more requests, and still has some.
    Draining {
        since: Instant,
    },
    /// Expected to exit by itself.
    Exiting {
        deadline: Instant,
        /// The time that its `exit` gives it for background work, and since when it has been using that.
        may_finish: Duration,
        finishing: Option<Instant>,
    },
    Killed {
        deadline: Instant,
    },
}

/// The public fields are fixed at its birth, but for the last three, which are state machines of their own.
#[derive(Debug)]
pub struct Process {
    pub id: ChildId,
    pub pool: usize,
    pub lineage: Rc<Lineage>,
    pub generation: u32,
    /// Which of its pool's templates it comes from.
    pub epoch: u32,
    pub parent: Option<ChildId>,
    pub born: Instant,
    /// As in its process title, after `refork`.
    pub name: String,
    pub fitness: Fitness,
    pub old_garbage: OldGarbage,
    pub loads: Loads,
    pub(super) pid: Option<i32>,
    pub(super) life: Life,
    /// Its `ready`, while the monitor looks at what it holds.
    pub(super) ready: Option<Ready>,
    pub(super) was_ready: bool,
    pub(super) same_user: bool,
    pub(super) reason: Option<Reason>,
    pub(super) fault: Option<Fault>,
    /// The child that it was ordered to fork, and by when it must have answered.
    pub(super) forking: Option<(ChildId, Instant)>,
    pub(super) halted_since: Option<Instant>,
    pub(super) unforkable: Option<String>,
}

impl Process {
    pub(super) fn new(
        id: ChildId,
        name: String,
        template: &Template,
        parent: Option<&Self>,
        born: Instant,
        deadline: Instant,
    ) -> Self {
        Self {
            id,
            pool: template.pool,
            lineage: template.lineage.clone(),
            generation: template.generation,
            epoch: template.epoch,
            parent: parent.map(|parent| parent.id),
            born,
            name,
            fitness: parent.map(|parent| parent.fitness.bequeath()).unwrap_or_default(),
            old_garbage: parent.map(|parent| parent.old_garbage).unwrap_or_default(),
            loads: parent.map(|parent| parent.loads.bequeath()).unwrap_or_default(),
            pid: None,
            life: Life::Starting { deadline },
            ready: None,
            was_ready: false,
            same_user: false,
            reason: None,
            fault: None,
            forking: None,
            halted_since: None,
            unforkable: parent.and_then(|parent| parent.unforkable.clone()),
        }
    }

    pub fn settings(&self) -> &config::Pool {
        &self.lineage.release.pools[self.pool]
    }

    /// For a pool that moves onto this mold.
    pub fn as_template(&self, pool: usize) -> Template {
        let (lineage, generation) = (self.lineage.clone(), self.generation);
        Template { pool, mold: Some(self.id), lineage, generation, epoch: self.id.0 }
    }

    pub fn pid(&self) -> Option<i32> {
        self.pid
    }

    pub fn life(&self) -> Life {
        self.life
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.life, Life::Starting { .. })
    }

    /// It is starting, and has not yet said that it is ready.
    pub fn is_loading(&self) -> bool {
        self.is_starting() && self.ready.is_none()
    }

    pub fn is_active(&self) -> bool {
        self.life == Life::Active
    }

    pub fn is_leaving(&self) -> bool {
        !self.is_starting() && !self.is_active()
    }

    /// By a signal that the monitor did not send.
    pub fn is_halted(&self) -> bool {
        self.halted_since.is_some()
    }

    pub fn was_ready(&self) -> bool {
        self.was_ready
    }

    pub fn runs_as_monitor_user(&self) -> bool {
        self.same_user
    }

    /// Why it is leaving or, while it is still active, why it is to be replaced.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// Why the app has marked it, or a process that it descends from, as never to be promoted.
    pub fn unforkable(&self) -> Option<&str> {
        self.unforkable.as_deref()
    }

    /// Since when it has been finishing background work on its way out.
    pub fn finishing(&self) -> Option<Instant> {
        if let Life::Exiting { finishing, .. } = self.life { finishing } else { None }
    }

    /// From when that work is more than threads using up their grace.
    pub fn finishing_long_from(&self) -> Option<Instant> {
        self.finishing().map(|since| since + GRACE * 2)
    }

    /// Adds the fields that say which process an event is about.
    pub fn describe(&self, event: log::Event) -> log::Event {
        event.data("pid", self.pid).data("generation", self.generation).data("pool", &self.settings().name)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)?;
        self.pid.map_or(Ok(()), |pid| write!(out, " (pid {pid})"))
    }
}
