//! What goes into the supervisor and what comes out.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::reason::{Cause, Reason};
use super::release::Release;
use crate::child_id::ChildId;
use crate::config::Job;
use crate::dispatch::{Activity, Duty, Load, Model};
use crate::fitness::{Depth, Holdings};
use crate::log;
use crate::protocol::{Connection, Fork, Holding, Leftover, Order, Report};
use crate::routes::Route;
use crate::status::ProcessMemory;
use crate::urls;

/// Names a command until it is answered. Every ticket gets one answer.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Leaving {
    /// Another monitor has the listeners, so streams have as long as at a reload.
    ForSuccessor,
    /// A file was saved, and somebody waits to see what that does.
    ForNewCode,
}

#[derive(Debug)]
pub enum Command {
    /// With no name, the main pool.
    Promote {
        pool: Option<String>,
    },
    Reload(Rc<Release>),
    Scale {
        pool: Option<String>,
        workers: usize,
    },
    ScaleBy(isize),
    /// `worker` is a number, `id:N`, `pid:N`, or a job's `NAME` or `NAME.N`.
    Kill {
        worker: String,
        now: bool,
    },
    Stop {
        now: bool,
    },
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// There is no exit status, for this reason.
    Unknown(String),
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

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Measured {
    pub child: ChildId,
    pub pid: i32,
    /// What it has started counts as its own.
    pub with_family: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Sample {
    /// Cheap to read.
    Resident(u64),
    /// With the CPU time that it has used.
    Full(ProcessMemory, Duration),
    /// The kernel tells only its resident size, and perhaps its CPU time.
    Unreadable(u64, Option<Duration>),
}

#[derive(Debug, Default)]
pub struct Survey {
    /// From the [`Action::Survey`] that asked for it.
    pub number: Option<u64>,
    pub samples: Vec<(ChildId, Sample)>,
    /// Bytes left under the cgroup's memory limit, if there is one.
    pub room: Option<u64>,
    /// If the survey is a full one.
    pub monitor: Option<ProcessMemory>,
    pub activities: Vec<(ChildId, Activity)>,
}

/// How a request went in its worker.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Answered,
    Redirected,
    /// With 404 or 405, which says little about the route.
    Missing,
    /// With a 5xx, or with the worker's death.
    Failed,
    Hung,
    /// It was recalled, or its client had gone.
    Unknown,
}

impl Outcome {
    pub fn of(status: u16) -> Self {
        match status {
            301..=303 | 307 | 308 => Self::Redirected,
            404 | 405 => Self::Missing,
            500.. => Self::Failed,
            _ => Self::Answered,
        }
    }

    pub fn is_answer(self) -> bool {
        matches!(self, Self::Answered | Self::Redirected)
    }

    /// As a failure.
    pub fn weight(self) -> u32 {
        match self {
            Self::Failed => 1,
            Self::Hung => 2,
            Self::Answered | Self::Redirected | Self::Missing | Self::Unknown => 0,
        }
    }
}

/// How a request of a warm-up has ended.
#[derive(Debug, Default)]
pub struct WarmUpAnswer {
    pub status: u16,
    /// Why the monitor gave that status. Empty if the app did.
    pub cause: String,
    pub cpu: Duration,
    /// Its response is a stream that has not ended. If it does end, a second answer follows.
    pub is_open: bool,
}

#[derive(Debug)]
pub enum Event {
    /// Ends the supervisor, though not the server.
    Leave(Leaving),
    /// Whether an earlier monitor may still have job processes.
    JobsElsewhere(bool),
    /// Something outside the supervisor has failed the start.
    CannotStart(String),
    /// The process is the monitor's child, in its own group.
    Spawned {
        child: ChildId,
        pid: i32,
    },
    Report(ChildId, Report),
    /// It has closed its order channel, and has not yet exited.
    HungUp(ChildId),
    Gone(ChildId, Exit),
    /// By `SIGSTOP`, or continued.
    Halted(ChildId, bool),
    BrokeProtocol(ChildId),
    TimedOut(ChildId),
    Load(ChildId, Load),
    /// This many requests of a pool wait for workers.
    Short {
        pool: usize,
        requests: usize,
    },
    WarmedUp {
        pool: usize,
        worker: ChildId,
        answer: WarmUpAnswer,
    },
    Surveyed(Survey),
    /// With the route of the request that led to it.
    Holding(ChildId, Holding, Option<Route>),
    /// By the app, as never to be promoted: why, and in a request of which route.
    Marked(ChildId, String, Option<Route>),
    Connection {
        child: ChildId,
        connection: Connection,
        /// Its parent holds it too.
        inherited: bool,
    },
    /// `None` if the kernel did not show them.
    Inspected(ChildId, Depth, Option<Holdings>),
    Looked {
        worker: ChildId,
        number: u32,
        holdings: Option<Holdings>,
        activity: Option<Activity>,
    },
    CleanedUp,
    Command(Ticket, Command),
    /// After [`Action::StopAccepting`], no client is left.
    Drained,
}

/// Something for the metrics, of one pool.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    Exit(Reason),
    Refork(Cause),
    Undo,
    Blocked,
}

impl Count {
    pub fn all() -> impl Iterator<Item = Self> {
        Reason::ALL
            .map(Self::Exit)
            .into_iter()
            .chain(Cause::ALL.map(Self::Refork))
            .chain([Self::Undo, Self::Blocked])
    }
}

#[derive(Debug)]
pub enum Action {
    Boot {
        child: ChildId,
        release: Rc<Release>,
        audit: bool,
    },
    Fork {
        parent: ChildId,
        child: ChildId,
        order: Fork,
    },
    /// Start a job with no fork. [`Event::Spawned`] or [`Event::Gone`] follows.
    Execute {
        child: ChildId,
        release: Rc<Release>,
        job: Job,
    },
    Order(ChildId, Order),
    /// Send `TERM` to a job, which reads no orders.
    Terminate(ChildId),
    /// With its subprocesses. [`Event::Gone`] follows.
    Kill(ChildId),
    /// Stop the process, or let it continue.
    Pause(ChildId, bool),
    /// The child has gone: let go of all that was kept for it.
    Release {
        child: ChildId,
        with_subprocesses: bool,
    },
    /// A new worker may take requests.
    Enlist {
        worker: ChildId,
        pool: usize,
        model: Model,
    },
    /// Stop giving it requests. [`Event::Load`] follows.
    Close(ChildId),
    Open(ChildId),
    Assign(ChildId, Duty),
    /// Send a request to a pool's canary. [`Event::WarmedUp`] follows.
    WarmUp {
        pool: usize,
        worker: ChildId,
        url: urls::Request,
    },
    /// End its streams and hijacked connections.
    Cut(ChildId),
    /// The pool now runs by this release's settings.
    Configure {
        pool: usize,
        release: Rc<Release>,
    },
    /// Measure these, in full where their resident size is above `full_above`.
    Survey {
        number: u64,
        children: Vec<Measured>,
        full_above: u64,
    },
    /// [`Event::Inspected`] follows.
    Inspect(ChildId, Depth),
    /// At what the worker is doing and, if `is_whole`, at what it holds. [`Event::Looked`] follows.
    Look {
        worker: ChildId,
        number: u32,
        is_whole: bool,
    },
    /// What a lineage has left behind, each with how long ago it was named. [`Event::CleanedUp`] follows.
    CleanUp(Vec<(Leftover, Duration)>),
    Answer(Ticket, Result<String, String>),
    Log(log::Event),
    /// The same, with the routes that have grown this worker most.
    LogGrowth(ChildId, log::Event),
    Count(usize, Count),
    Ready,
    StopKeepAlive,
    StopAccepting,
    RejectQueued,
    Finish(Result<(), String>),
}
