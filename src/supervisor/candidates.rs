//! Whether a promotion is due, and which worker should be the one.

use std::cmp::Reverse;

use super::Supervisor;
use super::child::Child;

impl Supervisor {
    /// Healthy workers of the present generation, best first.
    pub(super) fn candidates(&self, pool: usize) -> Vec<&Child> {
        let mut candidates: Vec<_> = (self.current_workers(pool))
            .filter(|worker| worker.reason.is_none() && (worker.unforkable.is_none() || self.audit))
            .collect();
        candidates.sort_by_key(|worker| {
            (self.gauge.streaming.contains(&worker.id), worker.failed_promotions, Reverse(worker.requests))
        });
        candidates
    }

    pub(super) fn current_workers(&self, pool: usize) -> impl Iterator<Item = &Child> {
        let epoch = self.pools[pool].template.epoch;
        self.workers(pool).filter(move |worker| worker.is_active() && worker.epoch == epoch)
    }

    /// Why no automatic promotion may start now, whatever the request counts.
    pub(super) fn hindrance(&self, index: usize) -> Option<String> {
        let pool = &self.pools[index];
        let draining = self.workers(index).filter(|worker| worker.only_holds_streams()).count();
        if draining >= pool.settings().draining_workers().max(1) {
            Some(format!("{draining} retired workers still hold streams (limits.draining_workers)"))
        } else if self.boots.is_booting() || self.boots.is_reloading() {
            Some("a new lineage is on its way".into())
        } else {
            pool.obstacle.clone().filter(|_| pool.frozen || !self.waited_out(&pool.promotion_backoff))
        }
    }

    pub(super) fn is_promotion_due(&self, index: usize) -> bool {
        let pool = &self.pools[index];
        pool.threshold()
            .is_some_and(|threshold| self.current_workers(index).any(|worker| worker.requests >= threshold))
            && pool.schedule.not_before(&pool.settings().refork).is_none_or(|time| self.reached(time))
            && self.waited_out(&pool.promotion_backoff)
            && self.hindrance(index).is_none()
    }
}
