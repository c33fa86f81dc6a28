//! Does at a lineage's end what its exit handlers were kept from doing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use procfs::Current;
use procfs::process::Process;

use crate::protocol::Leftover;
use crate::sys;

/// Process start times are counted in ticks.
const TICK_ERROR: Duration = Duration::from_millis(50);

/// Each comes with how long ago it was named. One that fails would have failed in the app too.
pub fn clean_up(mut leftovers: Vec<(Leftover, Duration)>) {
    // Processes go first, and what is in a directory before the directory.
    let first_path = leftovers.iter().position(|(leftover, _)| matches!(leftover, Leftover::Remove { .. }));
    if let Some(first) = first_path {
        leftovers[first..].reverse();
    }
    for (leftover, ago) in leftovers {
        let _ = match leftover {
            Leftover::Kill { pid, signal } if is_the_same(pid, ago) => sys::signal(pid, signal),
            Leftover::Kill { .. } => continue,
            Leftover::Remove { path, inode, tree } => match fs::symlink_metadata(&path) {
                Ok(found) if found.ino() != inode => continue,
                Ok(found) if found.is_dir() && tree => fs::remove_dir_all(path),
                Ok(found) if found.is_dir() => fs::remove_dir(path),
                _ => fs::remove_file(path),
            },
        };
    }
}

/// Whether the pid or group has not been given to another process since.
fn is_the_same(target: i32, ago: Duration) -> bool {
    let pid = target.saturating_abs();
    if pid <= 1 || pid as u32 == std::process::id() || pid == nix::unistd::getpgrp().as_raw() {
        return false;
    }
    match Process::new(pid).and_then(|process| Ok((process.stat()?, procfs::Uptime::current()?))) {
        Ok((stat, uptime)) => {
            let started = Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second());
            started + ago <= uptime.uptime_duration() + TICK_ERROR
        }
        // A group outlives its leader.
        Err(_) => target < 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_inode_is_removed() {
        let top = tempfile::tempdir().unwrap();
        let remove = |name: &str| {
            let path = top.path().join(name);
            let inode = fs::metadata(&path).unwrap().ino();
            (Leftover::Remove { path: path.display().to_string(), inode, tree: false }, Duration::ZERO)
        };
        fs::create_dir(top.path().join("a")).unwrap();
        for name in ["a/file", "b", "new"] {
            fs::write(top.path().join(name), "").unwrap();
        }
        let leftovers = ["a", "a/file", "b"].map(remove);
        fs::rename(top.path().join("new"), top.path().join("b")).unwrap();
        clean_up(leftovers.into());
        assert_eq!(["a", "b"].map(|name| top.path().join(name).exists()), [false, true]);
    }

    #[test]
    fn a_process_that_is_younger_than_the_report_is_another() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let found = [0, 3600].map(|ago| is_the_same(child.id() as i32, Duration::from_secs(ago)));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(found, [true, false]);
        assert!(!is_the_same(-1, Duration::ZERO) && !is_the_same(0, Duration::ZERO));
    }
}
