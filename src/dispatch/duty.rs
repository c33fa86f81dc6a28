//! Which requests a worker takes, and which workers a request is for.

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Duty {
    pub takes: Takes,
    /// It runs one request at a time, and is looked at after each.
    pub watched: bool,
    /// It has been found to hold something, so one more request that pins does no harm there.
    pub pinned: bool,
    /// It is closed only until it has finished its requests and forked, and will then serve on.
    pub paused: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Takes {
    #[default]
    All,
    /// The pool is at full strength without an `extra` one, so that never gets a kept request.
    Unkept { extra: bool },
    /// A worker of the older mold, which the trial compares the others with.
    Control,
    /// The canary, which warms a release up before that takes over.
    Trickle,
}

/// Which of these workers a request is for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    /// From the heir.
    pub kept: bool,
    /// It leaves something in a worker, so it goes first to one that has run its like.
    pub pins: bool,
    /// The heir has not served this route, and so lacks what the route loads at its first use.
    pub new_to_heir: bool,
    pub control: bool,
    /// The canary takes it if it is idle.
    pub trickle: bool,
    /// It is for the canary alone, and never queues.
    pub warm_up: bool,
}
