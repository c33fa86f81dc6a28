//! Numbers in a few characters.

use bytesize::{GIB, MIB};
use thousands::Separable;

/// In one unit for all that a worker is likely to take, so that a column can be compared at a glance.
pub fn memory(bytes: u64) -> String {
    let mebibytes = bytes as f64 / MIB as f64;
    match bytes {
        0 => "-".to_owned(),
        _ if bytes < 10 * MIB => format!("{mebibytes:.1} MiB"),
        _ if bytes < 10 * GIB => format!("{mebibytes:.0} MiB"),
        _ => format!("{:.1} GiB", bytes as f64 / GIB as f64),
    }
}

pub fn time(seconds: f64) -> String {
    match seconds as u64 {
        0 => format!("{}ms", (seconds * 1000.0) as u64),
        1..10 => format!("{seconds:.1}s"),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole @ 3600..86400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d{:02}h", whole / 86400, whole / 3600 % 24),
    }
}

/// Finer than [`time`], for what may take under a millisecond.
pub fn request_time(seconds: f64) -> String {
    if seconds < 0.01 { format!("{:.1}ms", seconds * 1000.0) } else { time(seconds) }
}

pub fn number(count: u64) -> String {
    count.separate_with_commas()
}

/// `1 worker`, `2 workers`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// `4 workers`, `2 workers of 8 threads`.
pub fn pool_size(workers: usize, threads: u32, fibers: u32, tasks: u32) -> String {
    let workers = counted(workers as u64, "worker");
    match (threads, fibers) {
        _ if tasks > 0 => format!("{workers} of {}", counted(tasks.into(), "task")),
        (0 | 1, 0) => workers,
        (_, 0) => format!("{workers} of {}", counted(threads.into(), "thread")),
        _ => format!("{workers} of {}", counted(fibers.into(), "fiber")),
    }
}
