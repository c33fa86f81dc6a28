//! For how long a request may wait for its turn at a CPU.
//!
//! Started at once, it would share the CPUs with all others that compute, and be slowed in proportion to its own
//! work. It waits for no longer than that would have cost it. So a short request never waits out a long one.

use std::time::{Duration, Instant};

use super::job::Arrival;

/// Any request may wait for this long.
const LEAST: Duration = Duration::from_millis(5);
/// And for this part of the time that it had to wait anyway.
const QUEUE_SHARE: u32 = 8;

/// The requests that compute, or would if none were held.
pub struct Crowd {
    pub requests: usize,
    /// The typical CPU time of the heaviest that runs.
    pub heaviest: Duration,
    /// No worker is idle, so the next would share an interpreter, and stay there when another became free.
    pub fills_workers: bool,
}

/// `since` is when it could first have had a worker.
pub fn end_of_hold(arrival: &Arrival, since: Instant, crowd: &Crowd, cpus: usize) -> Instant {
    let cpu = arrival.route.typical_cpu();
    let mut sharing = cpu * crowd.requests.saturating_sub(cpus) as u32 / cpus as u32;
    // Behind its like, a request's turn comes just when sharing would have ended. Chance must not end that hold.
    if arrival.route.is_well_known() && cpu * 2 >= crowd.heaviest {
        sharing *= 2;
    }
    if crowd.fills_workers {
        sharing += cpu * 2;
    }
    since + LEAST + sharing + since.saturating_duration_since(arrival.arrived) / QUEUE_SHARE
}
