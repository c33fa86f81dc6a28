//! What `/proc` and `/sys` tell of other processes. Most of it can block, so the monitor asks from a thread.

mod audit;
mod cgroup;

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use procfs::process::Process;

pub use audit::audit;
pub use cgroup::room;

use crate::status::ProcessMemory;
use crate::supervisor::{ChildId, Sample, Survey};

const LONGEST_DUMP: u64 = 64 * 1024;
/// Of one process, the oldest, so that no app can make a look at them take long.
const MOST_THREADS: usize = 32;

/// Leaves out processes that have gone.
pub fn survey(number: Option<u64>, children: &[(ChildId, i32)], full_above: u64) -> Survey {
    let sample = |pid| {
        let resident = Process::new(pid).ok()?.statm().ok()?.resident * procfs::page_size();
        let full =
            (resident > full_above).then(|| Some(Sample::Full(memory(pid)?, cpu_time(pid)?))).flatten();
        (resident > 0).then_some(full.unwrap_or(Sample::Resident(resident)))
    };
    let samples = children.iter().filter_map(|&(child, pid)| Some((child, sample(pid)?))).collect();
    Survey { number, samples, room: cgroup::room(), streaming: Vec::new() }
}

pub fn memory(pid: i32) -> Option<ProcessMemory> {
    let rollup = Process::new(pid).ok()?.smaps_rollup().ok()?;
    let fields = &rollup.memory_map_rollup.0.first()?.extension.map;
    let bytes = |name: &str| fields.get(name).copied().unwrap_or(0);
    Some(ProcessMemory {
        pss_bytes: bytes("Pss"),
        private_bytes: bytes("Private_Clean") + bytes("Private_Dirty"),
        shared_bytes: bytes("Shared_Clean") + bytes("Shared_Dirty"),
        rss_bytes: bytes("Rss"),
    })
}

fn cpu_time(pid: i32) -> Option<Duration> {
    let stat = Process::new(pid).ok()?.stat().ok()?;
    Some(Duration::from_millis((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second()))
}

/// Whether a signal has stopped the process. It does not block.
pub fn is_halted(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.status()).is_ok_and(|status| status.state.starts_with('T'))
}

/// Whether a thread of the process is on a CPU or waits for one. It does not block.
pub fn is_running(pid: i32) -> bool {
    let threads = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    threads
        .take(MOST_THREADS)
        .filter_map(|thread| thread.status().ok())
        .any(|status| status.state.starts_with('R'))
}

/// The text in a file that a process has open. It does not block, whatever the descriptor is.
pub fn read_dump(pid: i32, fd: i32) -> Option<String> {
    let path = format!("/proc/{pid}/fd/{fd}");
    std::fs::read_link(&path).ok().filter(|target| target.to_string_lossy().starts_with("/memfd:"))?;
    let mut bytes = Vec::new();
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    file.take(LONGEST_DUMP).read_to_end(&mut bytes).ok()?;
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
