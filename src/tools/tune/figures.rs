//! What a trial measured.

use serde::Serialize;

use super::setup::Setup;
use crate::config::MAIN_POOL;
use crate::status::Status;

pub const PERCENTILES: [f64; 6] = [50.0, 75.0, 90.0, 95.0, 99.0, 99.9];

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    #[serde(flatten)]
    pub setup: Setup,
    #[serde(flatten)]
    pub figures: Figures,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    /// Requests a second that did not fail, at full load, once warm.
    pub throughput: f64,
    /// How many requests that rests on.
    pub throughput_requests: usize,
    pub requests: usize,
    /// Those answered with 5xx, cut off or not answered.
    pub failures: usize,
    pub steady_requests: usize,
    /// At the steady rate.
    pub latencies: Vec<Latency>,
    /// Of all processes together: the mean once warm.
    pub pss_bytes: u64,
    pub peak_pss_bytes: u64,
    pub reforks: usize,
    /// Why reforks were refused or undone, if any was.
    pub refork_trouble: Option<String>,
    pub full_usage: Usage,
    pub steady_usage: Usage,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub percentile: f64,
    pub milliseconds: f64,
}

impl Figures {
    /// In milliseconds, for one of [`PERCENTILES`].
    pub fn latency(&self, percentile: f64) -> f64 {
        let found = self.latencies.iter().find(|latency| latency.percentile == percentile);
        found.map_or(0.0, |latency| latency.milliseconds)
    }
}

/// The server at one moment of a trial.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Sample {
    pub seconds: f64,
    pub pss_bytes: u64,
    pub generation: u32,
    #[serde(skip)]
    pub usage: Usage,
}

impl Sample {
    pub fn new(seconds: f64, status: &Status) -> Self {
        let main = status.pools.iter().find(|pool| pool.name == MAIN_POOL);
        let usage = main.map_or_else(Usage::default, |pool| Usage {
            requests: pool.requests,
            cpu_seconds: pool.cpu_seconds,
            wall_seconds: pool.wall_seconds - pool.cpu_wait_seconds,
        });
        Self { seconds, pss_bytes: status.memory.pss_bytes, generation: status.generation, usage }
    }
}

/// The time that requests spent inside workers, but for their wait for a CPU.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub requests: u64,
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
}

impl Usage {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            cpu_seconds: self.cpu_seconds - earlier.cpu_seconds,
            wall_seconds: self.wall_seconds - earlier.wall_seconds,
        }
    }

    /// The share of that time not spent on a CPU. In single-request workers, this is I/O.
    pub fn wait_share(self) -> Option<f64> {
        self.share(self.waited())
    }

    /// The share spent waiting beyond what as many requests wait when each has a worker `alone`.
    pub fn lock_wait_share(self, alone: Self) -> Option<f64> {
        let each = (alone.requests > 0).then(|| alone.waited() / alone.requests as f64)?;
        self.share(self.waited() - each * self.requests as f64)
    }

    fn waited(self) -> f64 {
        (self.wall_seconds - self.cpu_seconds).max(0.0)
    }

    fn share(self, seconds: f64) -> Option<f64> {
        (self.wall_seconds > 0.0).then(|| (seconds / self.wall_seconds).clamp(0.0, 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALONE: Usage = Usage { requests: 100, cpu_seconds: 3.0, wall_seconds: 4.0 };

    #[test]
    fn only_the_excess_over_single_request_workers_is_lock_wait() {
        let threaded = Usage { requests: 200, cpu_seconds: 6.0, wall_seconds: 16.0 };
        assert_eq!(ALONE.wait_share(), Some(0.25));
        assert_eq!(threaded.lock_wait_share(ALONE), Some(0.5));
    }

    #[test]
    fn less_waiting_than_alone_is_no_lock_wait() {
        let lucky = Usage { wall_seconds: 3.5, ..ALONE };
        assert_eq!(lucky.lock_wait_share(ALONE), Some(0.0));
    }

    #[test]
    fn no_requests_give_no_share() {
        assert_eq!(Usage::default().wait_share(), None);
        assert_eq!(ALONE.lock_wait_share(Usage::default()), None);
    }
}
