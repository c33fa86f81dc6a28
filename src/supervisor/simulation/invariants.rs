//! What must hold after every step, and what must hold once things have calmed down.

use std::collections::BTreeSet;

use super::world::World;
use crate::protocol::Role;
use crate::supervisor::children::{Child, Worker};
use crate::supervisor::lifecycle::Phase;
use crate::supervisor::pool::{Plan, Pool};

impl World {
    pub fn check_invariants(&self) {
        let (cx, children) = (&self.supervisor.cx, &self.supervisor.cx.children);
        let mut slots = BTreeSet::new();
        let is_canary = |worker: &Worker| {
            self.supervisor.pools[worker.pool].warm_up().is_some_and(|it| it.canary() == Some(worker.id))
        };
        for worker in
            children.iter().filter_map(Child::as_worker).filter(|it| it.is_active() && !is_canary(it))
        {
            assert!(slots.insert(worker.slot), "two active workers have the id {}", worker.slot);
        }
        assert!(
            children.ids(|child| child.role() == Role::Service).len() <= 1,
            "the service worker runs twice"
        );
        assert!(
            children.ids(|child| child.is_booted_mold() && child.is_starting()).len() <= 1,
            "two boots at once"
        );
        assert!(
            children.iter().all(|child| !(child.is_active() && cx.bursts.has_paused(child.id))),
            "a process that is in service is paused"
        );
        self.supervisor.pools.iter().for_each(|pool| self.check_pool(pool));
    }

    /// A release boots again only for a pool that has lost every usable mold, or a root that has to stay.
    pub fn check_boot(&mut self, release: usize) {
        let cx = &self.supervisor.cx;
        let has_lost_all = |pool: &Pool| {
            let lineage = pool.plan().template().lineage.number;
            let is_usable = |mold| cx.children.active(mold).is_some_and(|mold| mold.reason().is_none());
            cx.roots.is_lost(lineage, &cx.children) || !pool.templates().any(|it| is_usable(it.mold))
        };
        let is_first = self.booted_releases.insert(release);
        assert!(is_first || self.supervisor.pools.iter().any(has_lost_all), "release {release} boots again");
    }

    fn check_pool(&self, pool: &Pool) {
        let (children, plan) = (&self.supervisor.cx.children, pool.plan());
        let workers = || children.workers(plan.pool());
        let is_promoted = |it: &&Child| it.role() == Role::Mold && it.generation > 0 && it.is_starting();
        let promoted: Vec<_> =
            children.iter().filter(is_promoted).filter(|mold| mold.pool == plan.pool()).collect();
        assert!(promoted.len() <= 1, "two promotions at once");
        for mold in promoted {
            assert_eq!(
                mold.epoch,
                pool.promoting_plan().template().epoch,
                "a worker of a past generation or release is being promoted"
            );
        }
        let has_predecessor =
            |slot| workers().any(|other| other.slot == slot && other.is_active() && !other.extra);
        // A canary has the id of a slot, and replaces nobody.
        let surging =
            workers().filter(|it| it.is_starting() && !it.extra && has_predecessor(it.slot)).count();
        assert!(
            surging <= plan.settings().refork.max_surge.of(plan.size().max(10)),
            "the surge is too large"
        );
        if self.expects_full_strength {
            assert!(workers().filter(|worker| worker.is_active()).count() >= plan.size(), "capacity dipped");
        }
    }

    /// Every slot is served by an open worker of the present mold, and nothing else lingers.
    pub fn assert_at_rest(&self) {
        let (cx, plans) = (&self.supervisor.cx, || self.supervisor.pools.iter().map(Pool::plan));
        assert_eq!((cx.lifecycle.phase(), &self.finished), (Phase::Running, &None));
        assert!(cx.children.ids(|_| true).iter().eq(self.processes.keys()), "a process is unaccounted for");
        assert!(cx.children.iter().all(|child| child.is_active()), "{:#?}", cx.children);
        // An older mold may stay in each pool, for a route that has not come again.
        let most_molds = self.supervisor.pools.iter().map(|pool| pool.templates().count()).max();
        assert!(most_molds <= Some(2) && plans().all(|plan| plan.mold(&cx.children).is_some()));
        let templates = self.supervisor.pools.iter().flat_map(Pool::templates);
        let mut molds: BTreeSet<_> = templates.filter_map(|template| template.mold).collect();
        for lineage in plans().map(|plan| plan.template().lineage.number).filter(|&it| cx.roots.must_stay(it))
        {
            molds.insert(cx.roots.sound_mold(lineage, &cx.children).expect("a root").id);
        }
        let workers: usize = plans().map(Plan::size).sum();
        assert_eq!(self.processes.len(), molds.len() + workers + 1, "molds, workers and the service worker");
        for plan in plans() {
            assert!(plan.is_met(&cx.children));
            let open = self.processes.values().filter(|it| it.pool == plan.pool() && it.open && !it.prepared);
            assert_eq!(open.count(), plan.size());
            assert_eq!(
                plan.template().lineage.release.number,
                self.supervisor.release(),
                "pools run different releases"
            );
        }
        assert!(self.answers.values().all(Option::is_some), "a command was never answered");
        assert!(self.requests.is_empty(), "a request never ended");
    }
}
