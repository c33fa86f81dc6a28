//! What is known of one route. Each field has one part that writes it.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    /// The dispatcher's: what its requests take, once it has had one.
    pub(super) typical: Option<Typical>,
    /// The dispatcher's: when it last counted among the routes that a flood leaves workers to.
    pub last_quick: Option<Instant>,
    /// The dispatcher's: it has opened a websocket or an event stream.
    pub opens_streams: bool,
    /// The dispatcher's: the app soon ends those, as it does a chat's answer or a tool's result.
    pub ends_streams: bool,
    /// The handover's: it has left a worker with something to lose.
    pub pins: bool,
    /// The blockage's: a worker has served it, and was fit afterwards.
    pub is_harmless: bool,
    /// The pool's: how many of its requests were answered with a page or a redirect.
    pub answers: u32,
    /// Where the last of those came among all of the pool's answers.
    pub last_answer: u64,
    pub has_given_page: bool,
    pub first_redirect: Option<Instant>,
    /// The trial's: the newest epoch in which it has succeeded.
    pub proved_in: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Typical {
    pub cpu: Duration,
    pub wall: Duration,
    /// One of its requests has ended, so the times are its own.
    pub is_timed: bool,
    /// Slow requests less the others. A mean would let one outlier decide.
    pub slow_votes: i8,
}
