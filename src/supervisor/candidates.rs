//! Whether a promotion is due, and which worker should be the one.

use std::cmp::Reverse;

use super::Supervisor;
use super::child::Child;
use super::heir::Taint;

impl Supervisor {
    /// Healthy workers of the present generation, best first.
    pub(super) fn candidates(&self, index: usize) -> Vec<&Child> {
        let pool = &self.pools[index];
        let mut candidates: Vec<_> = (self.current_workers(index))
            .filter(|worker| worker.reason.is_none() && worker.taint != Taint::Barred)
            .filter(|worker| worker.unforkable.is_none() || self.audit)
            .collect();
        candidates.sort_by_key(|worker| {
            let is_warm_heir = pool.heir.is(worker.id) && pool.is_warm(worker);
            let is_streaming = self.gauge.streaming.contains(&worker.id);
            (is_streaming, !is_warm_heir, worker.taint, worker.failed_promotions, Reverse(worker.requests))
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
        let draining = self.workers(index).filter(|worker| worker.stays_long(self.now)).count();
        if draining >= pool.settings().draining_workers().max(1) {
            Some(format!(
                "{draining} retired workers still hold streams or have work to finish (limits.draining_workers)"
            ))
        } else if self.boots.is_booting() || self.boots.is_reloading() {
            Some("a new lineage is on its way".into())
        } else {
            pool.obstacle.clone().filter(|_| pool.frozen)
        }
    }

    /// Whether it is time for the next generation, if a worker is fit to be its mold.
    pub(super) fn has_reached_threshold(&self, index: usize) -> bool {
        let pool = &self.pools[index];
        pool.threshold()
            .is_some_and(|threshold| self.current_workers(index).any(|worker| worker.requests >= threshold))
            && pool.schedule.not_before(&pool.settings().refork).is_none_or(|time| self.reached(time))
            && self.hindrance(index).is_none()
    }

    pub(super) fn is_promotion_due(&self, index: usize) -> bool {
        let pool = &self.pools[index];
        let heir = pool.heir.appointment().and_then(|heir| self.children.get(&heir.worker));
        self.has_reached_threshold(index)
            && if heir.is_some_and(|heir| pool.is_warm(heir)) {
                pool.heir.is_awaited() || self.waited_out(&pool.promotion_backoff)
            } else {
                pool.heir.warming_until().is_none_or(|time| self.reached(time))
                    && self.waited_out(&pool.promotion_backoff)
            }
    }
}
