//! Where a pool's requests spend their time.

use std::time::Duration;

use crate::routes::HEAVY_REQUEST;

/// Too few requests say little about the I/O share.
const MIN_ALONE: u64 = 10;

/// One request's, as its worker measured it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub cpu: Duration,
    pub wall: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub requests: u64,
    pub cpu: Duration,
    pub wall: Duration,
}

impl Sum {
    fn add(&mut self, cost: Cost) {
        self.requests += 1;
        self.cpu += cost.cpu;
        self.wall += cost.wall;
    }

    fn cpu_share(&self) -> Option<f64> {
        (!self.wall.is_zero()).then(|| self.cpu.div_duration_f64(self.wall).min(1.0))
    }
}

#[derive(Debug, Default)]
pub struct Usage {
    pub all: Sum,
    /// Of requests that had a worker to themselves, and so waited for no lock.
    alone: Sum,
    recent: Option<Cost>,
}

impl Usage {
    pub(super) fn record(&mut self, cost: Cost, alone: bool, held_open: bool) {
        let cost = if held_open { Cost { wall: cost.cpu, ..cost } } else { cost };
        self.all.add(cost);
        if alone {
            self.alone.add(cost);
        }
        let recent = self.recent.unwrap_or(cost);
        let blend = |old: Duration, new: Duration| (old * 31 + new) / 32;
        self.recent = Some(Cost { cpu: blend(recent.cpu, cost.cpu), wall: blend(recent.wall, cost.wall) });
    }

    pub(super) fn typical_wall(&self) -> Option<Duration> {
        self.recent.map(|recent| recent.wall)
    }

    /// How many requests at once it takes to keep this many CPUs busy.
    pub(super) fn requests_to_fill(&self, cpus: usize) -> usize {
        let Cost { cpu, wall } = self.recent.unwrap_or_default();
        // With no CPU time at all, this is infinite.
        (cpus as f64 * wall.div_duration_f64(cpu).max(1.0)).ceil() as usize
    }

    pub(super) fn typical_cpu(&self) -> Duration {
        self.recent.unwrap_or_default().cpu
    }

    pub(super) fn is_heavy(&self) -> bool {
        self.typical_cpu() >= HEAVY_REQUEST
    }

    pub fn wait_share(&self) -> Option<f64> {
        Some(1.0 - self.all.cpu_share()?)
    }

    /// Waiting for a lock looks like I/O from inside a request. So take the waiting that goes with
    /// each second of CPU from requests that ran alone, and count only that much as I/O.
    pub fn io_share(&self) -> Option<f64> {
        let alone =
            self.alone.cpu_share().filter(|_| self.alone.requests >= MIN_ALONE.min(self.all.requests))?;
        let io = self.all.cpu_share()? * (1.0 - alone) / alone;
        Some(io.min(self.wait_share()?))
    }

    pub fn lock_wait_share(&self) -> Option<f64> {
        Some(self.wait_share()? - self.io_share()?)
    }
}

/// The parts of requests' wall time that make up its share of waiting.
#[derive(Debug, Default, PartialEq)]
pub struct Waits {
    pub for_cpu: Option<f64>,
    pub io: Option<f64>,
    pub lock: Option<f64>,
}

impl Usage {
    /// Takes the wait for a CPU apart: that of all requests, and that of those which ran alone.
    pub fn waits(&self, all: Duration, alone: Duration) -> Waits {
        if self.all.wall.is_zero() {
            return Waits::default();
        }
        let without =
            |sum: Sum, wait| Sum { wall: sum.wall - sum.wall.saturating_sub(sum.cpu).min(wait), ..sum };
        let rest = Self { all: without(self.all, all), alone: without(self.alone, alone), recent: None };
        let scale = rest.all.wall.div_duration_f64(self.all.wall);
        Waits {
            for_cpu: Some(1.0 - scale),
            io: rest.io_share().map(|share| share * scale),
            lock: rest.lock_wait_share().map(|share| share * scale),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_a_cpu_is_neither_io_nor_lock_wait() {
        let (mut usage, second) = (Usage::default(), Duration::from_secs(1));
        usage.record(Cost { cpu: second, wall: second * 4 }, true, false);
        let waits = Waits { for_cpu: Some(0.5), io: Some(0.25), lock: Some(0.0) };
        assert_eq!(usage.waits(second * 2, second * 2), waits);
    }
}
