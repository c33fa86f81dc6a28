//! What the supervisor knows of one process.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::boot::Question;
use super::courtesy::Allowance;
use super::heir::Taint;
use super::memory::Growth;
use super::{Exit, Release};
use crate::config;
use crate::dispatch::{Duty, Load};
use crate::fitness::Fitness;
use crate::protocol::{Fault, Ready, Role};
use crate::routes::Route;
use crate::status::ProcessMemory;

/// For a retired worker's threads whose work cannot be counted.
pub const GRACE: Duration = Duration::from_secs(5);

/// Never reused, unlike a pid.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct ChildId(pub u32);

/// A generation-0 mold and all that descends from it.
#[derive(Debug)]
pub struct Lineage {
    pub number: u32,
    pub release: Rc<Release>,
    pub booted: OnceCell<Booted>,
    /// Of the generation-0 mold.
    pub resident: OnceCell<u64>,
}

#[derive(Debug)]
pub struct Booted {
    pub runtime: String,
    pub has_service: bool,
}

impl Lineage {
    /// Empty until it has booted.
    pub fn runtime(&self) -> &str {
        self.booted.get().map_or("", |booted| &booted.runtime)
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Life {
    Starting {
        deadline: Instant,
    },
    Active,
    /// Takes no more requests, and still has some.
    Draining {
        since: Instant,
    },
    /// Expected to exit by itself.
    Exiting {
        deadline: Instant,
    },
    Killed {
        deadline: Instant,
    },
}

/// Why a process left.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Reason {
    Roll,
    Undo,
    Scale,
    Killed,
    Memory,
    Requests,
    Age,
    Timeout,
    Signal,
    Stopped,
    Crash,
    SpawnFailed,
    Protocol,
    Shutdown,
    Heir,
    Extra,
}

impl Reason {
    pub const ALL: [Self; 16] = [
        Self::Roll,
        Self::Undo,
        Self::Scale,
        Self::Killed,
        Self::Memory,
        Self::Requests,
        Self::Age,
        Self::Timeout,
        Self::Signal,
        Self::Stopped,
        Self::Crash,
        Self::SpawnFailed,
        Self::Protocol,
        Self::Shutdown,
        Self::Heir,
        Self::Extra,
    ];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn explanation(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Roll => ("roll", "a new generation took over"),
            Self::Undo => ("undo", "its generation was given up"),
            Self::Scale => ("scale", "the pool was scaled down"),
            Self::Killed => ("killed", "by command"),
            Self::Memory => ("memory", "it used too much memory"),
            Self::Requests => ("requests", "it reached limits.worker_requests"),
            Self::Age => ("age", "it reached limits.worker_age"),
            Self::Timeout => ("timeout", "it timed out"),
            Self::Signal => ("signal", "it was asked to by a signal"),
            Self::Stopped => ("stopped", "it was halted by a signal"),
            Self::Crash => ("crash", "it crashed"),
            Self::SpawnFailed => ("spawn_failed", "it failed to start"),
            Self::Protocol => ("protocol", "it broke the mold protocol"),
            Self::Shutdown => ("shutdown", "the server is stopping"),
            Self::Heir => ("heir", "it made room for a fresh heir"),
            Self::Extra => ("extra", "it was an extra worker, and is no longer needed"),
        }
    }

    /// Whether its subprocesses go with it. Otherwise they may finish what the app gave them to do.
    pub fn is_abrupt(self) -> bool {
        matches!(self, Self::Timeout | Self::Crash | Self::SpawnFailed | Self::Protocol)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(out, "status {code}"),
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(*number) {
                Ok(signal) => write!(out, "{signal}"),
                Err(_) => write!(out, "signal {number}"),
            },
            Self::Unknown(why) => out.write_str(why),
        }
    }
}

#[derive(Debug)]
pub struct Child {
    pub id: ChildId,
    pub role: Role,
    pub pool: usize,
    /// A worker's public id. A witness or an extra one has its own, outside the pool's slots.
    pub slot: u32,
    pub lineage: Rc<Lineage>,
    pub generation: u32,
    pub parent: Option<ChildId>,
    /// Which of its pool's templates it comes from.
    pub epoch: u32,
    pub pid: Option<i32>,
    pub born: Instant,
    pub life: Life,
    pub was_ready: bool,
    /// It has run a request, whether to its end or not.
    pub has_served: bool,
    /// Why it is leaving or, while it is still active, why it is to be replaced.
    pub reason: Option<Reason>,
    pub fault: Option<Fault>,
    /// The child that it was ordered to fork, and by when it must have answered.
    pub forking: Option<(ChildId, Instant)>,
    pub halted_since: Option<Instant>,
    /// It has said that it only works on its heap, and may be paused.
    pub tidying: Option<Allowance>,
    /// By the monitor, to give way to requests.
    pub paused: bool,
    pub timed_out_at: Option<Instant>,
    /// Known only while it is closed to requests.
    pub load: Option<Load>,
    pub requests: u64,
    pub max_requests: Option<u64>,
    pub expires: Option<Instant>,
    pub memory: ProcessMemory,
    /// As of the last full survey.
    pub cpu: Duration,
    pub growth: Growth,
    /// Its `ready`, while the monitor looks at what it holds.
    pub ready: Option<Ready>,
    pub fitness: Fitness,
    pub same_user: bool,
    /// It was forked to be the heir or the clean worker.
    pub extra: bool,
    /// As the dispatcher has been told.
    pub duty: Duty,
    pub taint: Taint,
    /// Of the request that it was sent last.
    pub last_route: Option<Route>,
    /// Requests that it has been sent, and that have no status yet.
    pub owed: u32,
    /// Why a mold was asked whether its files have changed, oldest first.
    pub questions: VecDeque<Question>,
    /// The time that its `exit` gives it for background work.
    pub may_finish: Duration,
    /// Since when it has been finishing that work.
    pub finishing: Option<Instant>,
    /// A clean-up that it asked for has been turned down.
    pub left_litter: bool,
    pub unforkable: Option<String>,
    /// The route that it was serving when the app marked it.
    pub marked_on: Option<Route>,
    /// Promotions that it has failed. Others go first.
    pub failed_promotions: u32,
}

impl Child {
    pub fn new(id: ChildId, role: Role, lineage: Rc<Lineage>, born: Instant, deadline: Instant) -> Self {
        Self {
            id,
            role,
            pool: 0,
            slot: 0,
            lineage,
            generation: 0,
            parent: None,
            epoch: 0,
            pid: None,
            born,
            life: Life::Starting { deadline },
            was_ready: false,
            has_served: false,
            reason: None,
            fault: None,
            forking: None,
            halted_since: None,
            tidying: None,
            paused: false,
            timed_out_at: None,
            load: None,
            requests: 0,
            max_requests: None,
            expires: None,
            memory: ProcessMemory::default(),
            cpu: Duration::ZERO,
            growth: Growth::default(),
            ready: None,
            fitness: Fitness::default(),
            same_user: false,
            extra: false,
            duty: Duty::default(),
            taint: Taint::None,
            last_route: None,
            owed: 0,
            questions: VecDeque::new(),
            may_finish: Duration::ZERO,
            finishing: None,
            left_litter: false,
            unforkable: None,
            marked_on: None,
            failed_promotions: 0,
        }
    }

    pub fn settings(&self) -> &config::Pool {
        &self.lineage.release.pools[self.pool]
    }

    pub fn is_worker(&self) -> bool {
        self.role == Role::Worker
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.life, Life::Starting { .. })
    }

    pub fn is_active(&self) -> bool {
        self.life == Life::Active
    }

    pub fn is_leaving(&self) -> bool {
        !self.is_starting() && !self.is_active()
    }

    /// Of the request that it is running, if it cannot be running another.
    pub fn only_route(&self) -> Option<Route> {
        let is_single = self.settings().threads.max(self.settings().fibers) <= 1 && self.owed <= 1;
        self.last_route.clone().filter(|_| is_single || self.duty.watched)
    }

    /// Retired, and kept only for streams or background work, so that nothing should wait for it.
    pub fn lingers(&self) -> bool {
        self.only_holds_streams() || self.finishing.is_some()
    }

    /// It lingers, and may do so for an hour.
    pub fn stays_long(&self, now: Instant) -> bool {
        self.only_holds_streams() || self.finishing.is_some_and(|since| now > since + GRACE * 2)
    }

    pub fn only_holds_streams(&self) -> bool {
        let holds =
            |load: Load| load.requests == 0 && (load.streams > 0 || load.stuck == 0 && load.tunnels > 0);
        matches!(self.life, Life::Draining { .. }) && self.load.is_some_and(holds)
    }

    /// As in its process title, after `refork`.
    pub fn name(&self) -> String {
        let mut name = match self.role {
            Role::Worker => format!("worker {} gen {}", self.slot, self.generation),
            role => format!("{} gen {}", role.name(), self.generation),
        };
        if self.pool != 0 {
            name += &format!(" pool {}", self.settings().name);
        }
        name
    }
}

impl fmt::Display for Child {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name())?;
        self.pid.map_or(Ok(()), |pid| write!(out, " (pid {pid})"))
    }
}
