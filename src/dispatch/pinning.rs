//! Sends requests that pin a worker to workers that are pinned already, so that a refork can replace the rest.
//!
//! No request waits for such a worker while another is free. One only goes ahead of its turn, by a little.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::job::Arrival;
use super::pool::Pool;
use super::queue::Place;
use super::specialists::LOOK_AHEAD;
use super::worker::Worker;
use crate::child_id::ChildId;

/// How much later than the next request one may have come, and still go first.
const HEAD_START: Duration = Duration::from_millis(250);
/// What goes through a stream takes CPU that the monitor does not see, so more of them are spread as usual.
const MOST_STREAMS: usize = 64;

/// A request that pins, and a pinned worker that is free for it. `next` is the request whose turn it is.
pub fn pick(
    pool: &Pool,
    workers: &FxHashMap<ChildId, Worker>,
    next: Place,
    now: Instant,
) -> Option<(Place, ChildId)> {
    if !pool.queue.has_pinning() {
        return None;
    }
    let latest = pool.queue.get(next).arrived + HEAD_START;
    let (_, fewest_jobs) = pool.free_workers().next()?;
    pool.free_workers().find_map(|(id, jobs)| {
        let worker = workers.get(&id)?;
        let streams = worker.lasting_streams();
        if !worker.is_pinned && streams == 0 {
            return None;
        }
        // A stream is soon opened. Any other request would be slowed by those that the worker runs.
        let suits = |it: &Arrival| {
            if it.opens_stream { streams + jobs < MOST_STREAMS } else { it.lane.pins && jobs == fewest_jobs }
        };
        let place = pool
            .queue
            .next_among(pool.verdict.admitted, LOOK_AHEAD, now, |it| it.arrived <= latest && suits(it))?;
        Some((place, id))
    })
}
