//! A warm-up's requests, which have no client. The supervisor hears how each went.

use std::time::{Duration, Instant};

use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::supervisor::{Event, WarmUpAnswer};

/// A response that has begun, and is still open after this long, is a stream.
const LONGEST_BODY: Duration = Duration::from_secs(2);

/// A request whose end the supervisor has yet to hear of.
struct Unanswered {
    request: RequestId,
    pool: usize,
    worker: ChildId,
    status: Option<u16>,
    /// When its response was first seen to have begun.
    began: Option<Instant>,
    is_stream: bool,
}

#[derive(Default)]
pub struct WarmUps(Vec<Unanswered>);

impl WarmUps {
    pub fn add(&mut self, request: RequestId, pool: usize, worker: ChildId) {
        self.0.push(Unanswered { request, pool, worker, status: None, began: None, is_stream: false });
    }

    pub fn answered(&mut self, request: RequestId, status: u16) {
        if let Some(warm_up) = self.0.iter_mut().find(|it| it.request == request) {
            warm_up.status = warm_up.status.max(Some(status));
        }
    }

    /// None for a client's request, or for one that has already failed.
    pub fn end(&mut self, request: RequestId, cause: &str, cpu: Duration) -> Option<Event> {
        let index = self.0.iter().position(|it| it.request == request)?;
        let Unanswered { pool, worker, status, .. } = self.0.swap_remove(index);
        let answer = WarmUpAnswer { status: status.unwrap_or(500), cause: cause.into(), cpu, is_open: false };
        Some(Event::WarmedUp { pool, worker, answer })
    }

    /// Finds a response that does not end, since no client will ever hang up on it.
    pub fn next_stream(&mut self, now: Instant) -> Option<Event> {
        for warm_up in self.0.iter_mut().filter(|it| !it.is_stream) {
            let Some(status) = warm_up.status else { continue };
            if now >= *warm_up.began.get_or_insert(now) + LONGEST_BODY {
                warm_up.is_stream = true;
                let answer = WarmUpAnswer { status, is_open: true, ..WarmUpAnswer::default() };
                return Some(Event::WarmedUp { pool: warm_up.pool, worker: warm_up.worker, answer });
            }
        }
        None
    }
}
