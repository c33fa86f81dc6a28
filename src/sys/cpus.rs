//! How many CPUs the server can keep busy.

use std::fs;
use std::path::Path;

use procfs::process::{MountInfo, Process};

/// Those of its affinity mask, within its cgroup's quota. A fraction counts as a whole CPU, since
/// otherwise that part of the quota could never be used. The standard library rounds it down.
pub fn cpus() -> usize {
    let rounded_down = std::thread::available_parallelism().map_or(1, usize::from);
    rounded_up().unwrap_or(rounded_down)
}

/// `None` if there is no quota.
fn rounded_up() -> Option<usize> {
    let me = Process::myself().ok()?;
    let mounts = me.mountinfo().ok()?;
    let mut quotas = Vec::new();
    for group in me.cgroups().ok()? {
        let has_cpu = group.controllers.iter().any(|name| name == "cpu");
        let shows_group = |mount: &&MountInfo| match mount.fs_type.as_str() {
            "cgroup2" => group.controllers.is_empty(),
            "cgroup" => has_cpu && mount.super_options.contains_key("cpu"),
            _ => false,
        };
        for mount in mounts.iter().filter(shows_group) {
            // A container is often shown only its own part of the tree.
            if let Ok(below) = Path::new(&group.pathname).strip_prefix(&mount.root) {
                quotas.extend(least_quota(&mount.mount_point, below));
            }
        }
    }
    let quota = quotas.into_iter().min()?;
    let allowed = me.status().ok()?.cpus_allowed_list?;
    let allowed: usize = allowed.iter().map(|&(first, last)| (first..=last).count()).sum();
    Some(quota.min(allowed).max(1))
}

/// Of a cgroup and those above it, in whole CPUs.
fn least_quota(mount: &Path, group: &Path) -> Option<usize> {
    group.ancestors().filter_map(|level| quota_in(&mount.join(level))).min()
}

fn quota_in(directory: &Path) -> Option<usize> {
    let read = |name| fs::read_to_string(directory.join(name)).ok();
    let version_1 = || Some(format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?));
    let text = read("cpu.max").or_else(version_1)?;
    // "No limit" is spelled `max` or `-1`.
    let mut numbers = text.split_whitespace().map(|word| word.parse::<usize>().ok().filter(|&it| it > 0));
    Some(numbers.next()??.div_ceil(numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(files: &[(&str, &str)]) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir(mount.path().join("pod")).unwrap();
        for (name, text) in files {
            fs::write(mount.path().join(name), format!("{text}\n")).unwrap();
        }
        least_quota(mount.path(), Path::new("pod"))
    }

    #[test]
    fn a_fraction_of_a_cpu_counts_as_one() {
        for (limit, cpus) in [("190000", Some(2)), ("200000", Some(2)), ("50000", Some(1)), ("max", None)] {
            assert_eq!(quota(&[("pod/cpu.max", &format!("{limit} 100000"))]), cpus, "{limit}");
        }
        for (limit, cpus) in [("190000", Some(2)), ("-1", None)] {
            let files = [("pod/cpu.cfs_quota_us", limit), ("pod/cpu.cfs_period_us", "100000")];
            assert_eq!(quota(&files), cpus, "{limit}");
        }
    }

    #[test]
    fn the_quota_of_a_cgroup_above_counts_too() {
        assert_eq!(quota(&[("cpu.max", "125000 50000"), ("pod/cpu.max", "800000 100000")]), Some(3));
    }
}
