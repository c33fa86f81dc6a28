//! What the dispatcher decides.

use std::time::Duration;

use crate::child_id::ChildId;

pub type RequestId = u32;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Load {
    /// Work that ends by a deadline.
    pub requests: usize,
    /// Running requests that stream or have hijacked, and detached streams. They may never end.
    pub streams: usize,
    /// Hijacked connections, which outlive their requests.
    pub tunnels: usize,
    /// Past its deadline.
    pub stuck: usize,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    Send {
        worker: ChildId,
        request: RequestId,
        waited: Duration,
        limit: Option<Duration>,
    },
    /// Take back what the worker has not read, and answer at once with [`Dispatcher::recalled`].
    Recall(ChildId),
    /// The request is over without an answer from a worker.
    Reject(RequestId, Rejection),
    TimedOut {
        worker: ChildId,
        request: RequestId,
    },
    /// A request that timed out was expected to give way, and has not.
    Stuck(ChildId),
    /// The request has run for `log.slow`.
    Slow {
        worker: ChildId,
        request: RequestId,
    },
    /// The worker has been unresponsive outside any request for as long as a request may take.
    Hung(ChildId),
    /// Find out which of this pool's workers are running, and answer at once with [`Dispatcher::sense`].
    Sense(usize),
    /// This many requests of an elastic pool wait for workers, and there are CPUs for more.
    Short {
        pool: usize,
        requests: usize,
    },
    Notice(usize, Notice),
    /// Look at what a watched worker holds, and answer with [`Dispatcher::glanced`].
    Glance(ChildId),
    /// With `trim`, it also gives its free memory back.
    Collect {
        worker: ChildId,
        trim: bool,
    },
    Ping(ChildId),
    /// A worker's event loop does not answer.
    Blocked(ChildId),
    /// What a closed worker still holds: on closing, and at each change.
    Load(ChildId, Load),
}

/// What an operator should know of a pool's scheduling.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Notice {
    /// This request's route is slow, and waits so that others find a worker.
    HeldBack(RequestId),
    /// Overload has begun, with clients that give up after this long, or it has ended.
    Overload { patience: Option<Duration> },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rejection {
    QueueFull,
    QueueTooOld,
    ClientGone,
    WorkerDied,
    ShuttingDown,
}
