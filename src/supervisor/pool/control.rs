//! The worker of an older mold that a trial compares the new workers with.

use std::time::{Duration, Instant};

use super::trial::PATIENCE;
use crate::child_id::ChildId;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::children::Children;

pub struct Control {
    worker: Option<ChildId>,
    backoff: Backoff,
}

impl Default for Control {
    fn default() -> Self {
        Self { worker: None, backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(10)) }
    }
}

impl Control {
    pub fn worker(&self) -> Option<ChildId> {
        self.worker
    }

    /// `epoch` is the older mold's, if a control is wanted. Returns whether to fork one now.
    pub fn advance(&mut self, epoch: Option<u32>, children: &Children, now: Instant) -> bool {
        let is_stale = self.stale_at(children).is_some_and(|time| now >= time);
        let worker = self.worker.and_then(|id| children.worker(id));
        if is_stale || !worker.is_some_and(|worker| Some(worker.epoch) == epoch && !worker.is_leaving()) {
            self.worker = None;
        }
        epoch.is_some() && self.worker.is_none() && self.backoff.is_over(now)
    }

    pub fn forked(&mut self, worker: ChildId, now: Instant) {
        self.worker = Some(worker);
        self.backoff.fail(now);
    }

    /// A fresh fork takes no memory while it waits for a rare route, and one that has served does.
    fn stale_at(&self, children: &Children) -> Option<Instant> {
        let worker = children.worker(self.worker?).filter(|it| it.has_served() && it.is_through())?;
        Some(worker.idle_since() + PATIENCE)
    }

    pub fn deadlines(&self, children: &Children) -> impl Iterator<Item = Instant> {
        self.backoff.end().into_iter().chain(self.stale_at(children))
    }
}
