//! Adds the figures of requests to the supervisor's status.

use std::collections::BTreeSet;
use std::time::Instant;

use super::accounting::Accounting;
use super::requests::Requests;
use crate::dispatch::Dispatcher;
use crate::routes::Route;
use crate::status::{self, Queue, Status};
use crate::supervisor::Supervisor;

/// Of those that one pool holds back.
const MOST_ROUTES: usize = 16;

pub fn gather(
    supervisor: &Supervisor,
    dispatcher: &Dispatcher,
    requests: &Requests,
    accounting: &Accounting,
    now: Instant,
) -> Status {
    let age = |since: Instant| now.saturating_duration_since(since).as_secs_f64();
    let mut status = supervisor.status(now, |id, worker| {
        let Some(activity) = dispatcher.activity(id, now) else { return };
        worker.state = activity.state.into();
        worker.running = activity.running;
        worker.streams = activity.streams;
        worker.request = activity.oldest.and_then(|(request, started)| {
            let (method, path) = requests.line(request)?;
            Some(status::Request { method, path, age_seconds: age(started) })
        });
    });
    for (index, pool) in status.pools.iter_mut().enumerate() {
        let ((depth, oldest), usage) = (dispatcher.queue(index), dispatcher.usage(index));
        pool.queue = Queue { depth, oldest_seconds: oldest.map_or(0.0, age) };
        let held_back: BTreeSet<_> =
            dispatcher.held_back(index).filter_map(|it| requests.route_of(it)).collect();
        pool.held_back_routes = held_back.into_iter().take(MOST_ROUTES).map(Route::to_string).collect();
        pool.shedding = dispatcher.is_overloaded(index, now);
        pool.requests = usage.all.requests;
        pool.cpu_seconds = usage.all.cpu.as_secs_f64();
        pool.wall_seconds = usage.all.wall.as_secs_f64();
        let for_cpu = accounting.cpu_waits(index);
        let waits = usage.waits(for_cpu.all, for_cpu.alone);
        pool.cpu_wait_seconds = for_cpu.all.as_secs_f64();
        pool.wait_share = usage.wait_share();
        pool.cpu_wait_share = waits.for_cpu;
        pool.io_share = waits.io;
        pool.lock_wait_share = waits.lock;
        status.requests += pool.requests;
        status.queue.depth += depth;
        status.queue.oldest_seconds = status.queue.oldest_seconds.max(pool.queue.oldest_seconds);
    }
    status
}
