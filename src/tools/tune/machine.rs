//! What the machine has to spare for the trials.

use std::thread;
use std::time::Duration;

use procfs::{Current, CurrentSI, KernelStats, Meminfo};

/// Long enough for the kernel's ticks to add up.
const WATCH: Duration = Duration::from_millis(300);

pub fn available_memory() -> u64 {
    let free = Meminfo::current().ok().and_then(|memory| memory.mem_available);
    free.into_iter().chain(crate::inspect::room()).min().unwrap_or(u64::MAX)
}

/// The share of the CPUs that other programs are using. Call it while no trial runs.
pub fn busy_share() -> f64 {
    let ticks = || {
        let time = KernelStats::current().ok()?.total;
        let busy = time.user + time.nice + time.system + time.steal.unwrap_or(0);
        Some((busy as f64, (busy + time.idle + time.iowait.unwrap_or(0)) as f64))
    };
    let before = ticks();
    thread::sleep(WATCH);
    before.zip(ticks()).map_or(0.0, |(from, to)| (to.0 - from.0) / (to.1 - from.1).max(1.0))
}
