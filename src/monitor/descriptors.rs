//! Shares the limit on open files between the monitor's own work and its clients.

use crate::supervisor::Release;

/// The monitor's ends of a child's channels, and its lifeline.
const PER_CHILD: usize = 5;
/// The lifeline of a process group that has outlived its leader.
const PER_ORPHAN: usize = 2;
/// Listeners, logs, files of `/proc`, the ends that a new child is being given, and room for a few more children.
const SPARE: usize = 56;

/// What is left of `limit` for clients, with room for one in five children to be replaced at once.
pub fn for_clients(limit: usize, release: &Release, children: usize, orphans: usize) -> usize {
    let children = children.max(release.pools.iter().map(|pool| pool.workers.least + 1).sum());
    limit.saturating_sub(children * (PER_CHILD + 1) + orphans * PER_ORPHAN + SPARE).max(limit / 4)
}
