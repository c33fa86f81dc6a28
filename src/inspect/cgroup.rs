//! How much memory the monitor's cgroup has left.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Version 1 spells "no limit" as a huge number.
const UNLIMITED: u64 = 1 << 60;

struct Layout {
    /// The files with a limit. Past `memory.high` nothing is killed, but everything is slowed.
    limits: &'static [&'static str],
    usage: &'static str,
    /// The line of `memory.stat` that counts cache to be had back.
    cache: &'static str,
}

const VERSION_2: Layout =
    Layout { limits: &["memory.max", "memory.high"], usage: "memory.current", cache: "inactive_file" };
const VERSION_1: Layout = Layout {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: "total_inactive_file",
};

/// The cgroups, ours and those above it, that had a limit at the start.
static LIMITED: LazyLock<Vec<(PathBuf, &Layout)>> = LazyLock::new(|| {
    let groups = procfs::process::Process::myself().and_then(|me| me.cgroups());
    let mut limited = Vec::new();
    for group in groups.into_iter().flatten() {
        let (root, layout) = match &group.controllers[..] {
            [] => ("/sys/fs/cgroup", &VERSION_2),
            names if names.iter().any(|name| name == "memory") => ("/sys/fs/cgroup/memory", &VERSION_1),
            _ => continue,
        };
        let levels = Path::new(group.pathname.trim_start_matches('/'))
            .ancestors()
            .map(|level| Path::new(root).join(level));
        limited.extend(levels.filter(|level| room_in(level, layout).is_some()).map(|level| (level, layout)));
    }
    limited
});

/// `None` if nothing limits it.
pub fn room() -> Option<u64> {
    LIMITED.iter().filter_map(|(directory, layout)| room_in(directory, layout)).min()
}

fn room_in(directory: &Path, &Layout { limits, usage, cache }: &Layout) -> Option<u64> {
    let number = |file| fs::read_to_string(directory.join(file)).ok()?.trim().parse::<u64>().ok();
    let limit = limits.iter().filter_map(|&file| number(file)).min().filter(|&limit| limit < UNLIMITED)?;
    let statistics = fs::read_to_string(directory.join("memory.stat")).unwrap_or_default();
    let cache = statistics.lines().find_map(|line| line.strip_prefix(cache)?.trim().parse().ok());
    Some(limit.saturating_sub(number(usage)?.saturating_sub(cache.unwrap_or(0))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_the_limit_less_what_cannot_be_reclaimed() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(directory.path().join(name), text).unwrap();
        write("memory.max", "1000\n");
        write("memory.current", "900\n");
        write("memory.stat", "anon 600\ninactive_file 250\n");
        assert_eq!(room_in(directory.path(), &VERSION_2), Some(350));
        write("memory.max", "max\n");
        assert_eq!(room_in(directory.path(), &VERSION_2), None);
        write("memory.high", "700\n");
        assert_eq!(room_in(directory.path(), &VERSION_2), Some(50));
    }
}
