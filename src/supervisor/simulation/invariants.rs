//! What must hold after every step, and what must hold once things have calmed down.

use std::collections::BTreeSet;

use super::world::World;
use crate::protocol::Role;
use crate::supervisor::Phase;
use crate::supervisor::child::Life;

impl World {
    pub fn check_invariants(&self) {
        let supervisor = &self.supervisor;
        let mut slots = BTreeSet::new();
        for worker in supervisor.children.values().filter(|child| child.is_worker() && child.is_active()) {
            assert!(slots.insert(worker.slot), "two active workers have the id {}", worker.slot);
        }
        let count = |role| supervisor.children.values().filter(move |child| child.role == role);
        assert!(count(Role::Service).count() <= 1, "the service worker runs twice");
        assert!(
            count(Role::Mold).filter(|mold| mold.is_starting() && mold.generation == 0).count() <= 1,
            "two boots at once"
        );

        assert!(
            supervisor
                .children
                .values()
                .all(|child| !child.paused || child.is_leaving() || child.is_starting()),
            "a process that is in service is paused"
        );

        for (index, pool) in supervisor.pools.iter().enumerate() {
            let (template, workers) = (&pool.template, || supervisor.workers(index));
            if let Some(mold) = template.mold {
                assert!(supervisor.children[&mold].is_active(), "a pool forks from a mold that is leaving");
            }
            let promoted: Vec<_> = count(Role::Mold)
                .filter(|mold| mold.pool == index && mold.is_starting() && mold.generation > 0)
                .collect();
            assert!(promoted.len() <= 1, "two promotions at once");
            for mold in promoted {
                assert_eq!(
                    mold.epoch, template.epoch,
                    "a worker of a past generation or release is being promoted"
                );
            }
            let has_predecessor = |slot| workers().any(|other| other.slot == slot && other.is_active());
            let surging =
                workers().filter(|worker| worker.is_starting() && has_predecessor(worker.slot)).count();
            assert!(
                surging <= pool.settings().refork.max_surge.of(pool.slots.len().max(10)),
                "the surge is too large"
            );
            if self.expects_full_strength {
                assert!(
                    workers().filter(|worker| worker.is_active()).count() >= pool.slots.len(),
                    "capacity dipped"
                );
            }
        }
    }

    /// Every slot is served by an open worker of the present mold, and nothing else lingers.
    pub fn assert_at_rest(&self) {
        let supervisor = &self.supervisor;
        assert_eq!((supervisor.phase, &self.finished), (Phase::Running, &None));
        assert!(supervisor.children.keys().eq(self.processes.keys()), "a process is unaccounted for");
        assert!(
            supervisor.children.values().all(|child| child.life == Life::Active),
            "{:#?}",
            supervisor.children
        );
        let mut molds: BTreeSet<_> =
            supervisor.pools.iter().map(|pool| pool.template.mold.expect("a mold")).collect();
        for lineage in supervisor.pools.iter().map(|pool| pool.template.lineage.number) {
            molds.extend(
                supervisor.roots.must_stay(lineage).then(|| supervisor.roots.mold(lineage).expect("a root")),
            );
        }
        let workers: usize = supervisor.pools.iter().map(|pool| pool.slots.len()).sum();
        assert_eq!(self.processes.len(), molds.len() + workers + 1, "molds, workers and the service worker");
        for (index, pool) in supervisor.pools.iter().enumerate() {
            assert!(supervisor.is_staffed(index));
            let open = self
                .processes
                .values()
                .filter(|process| process.pool == index && process.open && !process.prepared);
            assert_eq!(open.count(), pool.slots.len());
            assert_eq!(
                pool.template.lineage.release.number,
                supervisor.release(),
                "pools run different releases"
            );
        }
        assert!(self.answers.values().all(Option::is_some), "a command was never answered");
    }
}
