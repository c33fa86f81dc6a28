//! What `/proc` and `/sys` tell of other processes. Most of it can block, so the monitor asks from a thread.

mod cgroup;
mod holdings;
mod libraries;
mod reading;

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use procfs::FromRead;
use procfs::process::{Process, Schedstat};

pub use cgroup::room;
pub use holdings::{holdings, may_hold_socket};
use reading::Reading;

use crate::status::ProcessMemory;
use crate::supervisor::{Measured, Sample, Survey};

const LONGEST_DUMP: u64 = 64 * 1024;
/// Of one process, the oldest, so that no app can make a look at them take long.
const MOST_THREADS: usize = 32;

/// Leaves out processes that have gone.
pub fn survey(number: Option<u64>, children: &[Measured], full_above: u64) -> Survey {
    let measure =
        |it: &Measured| if it.with_family { family_sample(it.pid) } else { sample(it.pid, full_above) };
    let samples = children.iter().filter_map(|it| Some((it.child, measure(it)?))).collect();
    let monitor = (full_above == 0).then(|| memory(std::process::id() as i32)).flatten();
    Survey { number, samples, monitor, room: room(), activities: Vec::new() }
}

fn sample(pid: i32, full_above: u64) -> Option<Sample> {
    let resident = || {
        let pages = Process::new(pid).ok()?.statm().ok()?.resident;
        (pages > 0).then(|| pages * procfs::page_size())
    };
    let size = resident()?;
    if size <= full_above {
        return Some(Sample::Resident(size));
    }
    let Some(_reading) = Reading::begin(pid, Instant::now()) else {
        return Some(Sample::Unreadable(size, None));
    };
    Some(match (memory(pid), cpu_time(pid)) {
        (Some(memory), Some(cpu)) => Sample::Full(memory, cpu),
        // It may just have exited.
        (_, cpu) => Sample::Unreadable(resident()?, cpu),
    })
}

/// Of a process and all that it has started.
fn family_sample(pid: i32) -> Option<Sample> {
    let own = sample(pid, 0)?;
    let Sample::Full(mut sum, cpu) = own else { return Some(own) };
    for each in holdings::descendants(pid).into_iter().filter_map(memory) {
        sum.pss_bytes += each.pss_bytes;
        sum.private_bytes += each.private_bytes;
        sum.shared_bytes += each.shared_bytes;
        sum.rss_bytes += each.rss_bytes;
    }
    Some(Sample::Full(sum, cpu))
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
    state(Path::new(&format!("/proc/{pid}"))) == Some(b'T')
}

/// Whether the main thread of the process is on a CPU or waits for one. It does not block.
pub fn is_running(pid: i32) -> bool {
    state(Path::new(&format!("/proc/{pid}"))) == Some(b'R')
}

/// The same for any of its threads.
pub fn has_running_thread(pid: i32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.take(MOST_THREADS).any(|thread| state(&thread.path()) == Some(b'R'))
}

/// The time that a process's threads have spent on a CPU, and in line for one.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTimes {
    pub running: Duration,
    pub waiting: Duration,
}

/// Zero where the kernel does not keep count. It does not block.
pub fn cpu_times(pid: i32) -> CpuTimes {
    let mut times = CpuTimes::default();
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    for thread in threads.take(MOST_THREADS) {
        if let Ok(counts) = Schedstat::from_file(thread.path().join("schedstat")) {
            times.running += Duration::from_nanos(counts.sum_exec_runtime);
            times.waiting += Duration::from_nanos(counts.run_delay);
        }
    }
    times
}

/// `procfs` refuses a `status` that lacks fields, as gVisor's does.
fn state(task: &Path) -> Option<u8> {
    let status = std::fs::read(task.join("status")).ok()?;
    let state = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"State:"))?;
    state.trim_ascii().first().copied()
}

/// Resident memory that no file backs. Copying a shared page leaves it as it is. It does not block.
pub fn anonymous_memory(pid: i32) -> Option<u64> {
    // This may follow every request, so it parses only the two fields that it needs.
    let statm = std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let mut pages = statm.split(' ').skip(1).map_while(|field| field.parse::<u64>().ok());
    let (resident, shared) = (pages.next().filter(|&pages| pages > 0)?, pages.next()?);
    Some(resident.saturating_sub(shared) * procfs::page_size())
}

/// The text in a file that a process has open, which is then empty. It does not block, whatever the descriptor is.
pub fn take_dump(pid: i32, fd: i32) -> Option<String> {
    let path = format!("/proc/{pid}/fd/{fd}");
    std::fs::read_link(&path).ok().filter(|target| target.to_string_lossy().starts_with("/memfd:"))?;
    let mut bytes = Vec::new();
    let file = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    (&file).take(LONGEST_DUMP).read_to_end(&mut bytes).ok()?;
    let _ = file.set_len(0);
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_is_read_from_a_status_with_few_fields() {
        let task = tempfile::tempdir().unwrap();
        std::fs::write(task.path().join("status"), b"Name:\tw\xff\nState:\tT (stopped)\nTgid:\t7\n").unwrap();
        assert_eq!(state(task.path()), Some(b'T'));
    }
}
