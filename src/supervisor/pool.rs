//! What the supervisor knows of one pool.

use std::rc::Rc;
use std::time::Duration;

use super::backoff::Backoff;
use super::child::{Child, Lineage};
use super::healing::Healing;
use super::heir::Heir;
use super::promotion::Promotion;
use super::roll::Roll;
use super::schedule::Schedule;
use super::{ChildId, Supervisor};
use crate::config;

/// Requests after which a worker is warm, however high the threshold.
const WARM: u64 = 100;

/// What a pool's workers should be forks of.
#[derive(Clone, Debug)]
pub struct Template {
    /// `None` while it boots, or is lost.
    pub mold: Option<ChildId>,
    pub lineage: Rc<Lineage>,
    pub generation: u32,
    /// Workers of any other epoch are to be replaced.
    pub epoch: u32,
}

pub struct Pool {
    index: usize,
    pub template: Template,
    /// The ids of the workers that it should have.
    pub slots: Vec<u32>,
    /// Its size was set by command, so a reload keeps it.
    pub scaled: bool,
    pub roll: Option<Roll>,
    /// The last roll was undone, which is why workers of other epochs are leaving.
    pub undone: bool,
    pub promotion: Option<Promotion>,
    pub schedule: Schedule,
    pub heir: Heir,
    pub healing: Healing,
    /// Why the last promotion did not happen, or was undone.
    pub obstacle: Option<String>,
    /// Loaded files have changed on disk, and the mold is too large to promote further.
    pub frozen: bool,
    /// Workers that failed to start since the last that did.
    pub spawn_failures: u32,
    pub spawn_backoff: Backoff,
    pub promotion_backoff: Backoff,
    pub renewal_backoff: Backoff,
    pub recycle_backoff: Backoff,
}

impl Pool {
    pub fn new(index: usize, lineage: Rc<Lineage>) -> Self {
        let seconds = Duration::from_secs;
        Self {
            index,
            template: Template { mold: None, lineage, generation: 0, epoch: 0 },
            slots: Vec::new(),
            scaled: false,
            roll: None,
            undone: false,
            promotion: None,
            schedule: Schedule::default(),
            heir: Heir::default(),
            healing: Healing::default(),
            obstacle: None,
            frozen: false,
            spawn_failures: 0,
            spawn_backoff: Backoff::new(Duration::from_millis(100), seconds(10)),
            promotion_backoff: Backoff::new(seconds(1), seconds(300)),
            renewal_backoff: Backoff::new(seconds(1), seconds(3600)),
            recycle_backoff: Backoff::new(seconds(5), seconds(300)),
        }
    }

    pub fn settings(&self) -> &config::Pool {
        &self.template.lineage.release.pools[self.index]
    }

    /// Requests by one worker that end this generation.
    pub fn threshold(&self) -> Option<u64> {
        let threshold = self.schedule.threshold(&self.settings().refork.after, self.template.generation);
        threshold.filter(|_| !self.is_left_alone() && !self.healing.has_stopped_reforks())
    }

    /// One worker has nobody to share with.
    pub fn is_left_alone(&self) -> bool {
        self.slots.len() == 1 && self.settings().refork.after == config::After::Auto
    }

    /// Requests that a worker must have served to be promoted automatically.
    pub fn warmth(&self) -> Option<u64> {
        self.threshold().map(|threshold| threshold.min(WARM))
    }

    pub fn is_warm(&self, worker: &Child) -> bool {
        self.warmth().is_none_or(|warmth| worker.requests >= warmth)
    }

    /// Whether it is one that the pool keeps beside those in its slots.
    pub fn keeps_extra(&self, worker: ChildId) -> bool {
        self.roll.as_ref().is_some_and(|roll| roll.witness == Some(worker))
            || self.heir.appointment().is_some_and(|heir| heir.extra && heir.worker == worker)
            || self.healing.worker() == Some(worker)
    }

    /// Moves onto another template, and returns the last.
    pub fn adopt(&mut self, template: Template) -> Template {
        self.heir.new_generation();
        self.healing.new_generation(template.generation == 0);
        self.spawn_failures = 0;
        self.spawn_backoff.reset();
        std::mem::replace(&mut self.template, template)
    }

    pub fn reforks(&self) -> bool {
        self.settings().refork.after != config::After::Off
    }

    /// To begin a message with. The main pool goes without saying.
    pub fn prefix(&self) -> String {
        if self.index == 0 { String::new() } else { format!("pool {}: ", self.settings().name) }
    }
}

impl Supervisor {
    pub(super) fn resize(&mut self, pool: usize, workers: usize) {
        self.pools[pool].slots.truncate(workers);
        while self.pools[pool].slots.len() < workers {
            let slot = self.unused_slot();
            self.pools[pool].slots.push(slot);
        }
    }

    /// Ids are unique across pools, so that one names a worker.
    pub(super) fn unused_slot(&self) -> u32 {
        let staying = self.children.values().filter(|child| child.is_worker() && !child.is_leaving());
        let mut taken: Vec<u32> = self.pools.iter().flat_map(|pool| &pool.slots).copied().collect();
        taken.extend(staying.map(|worker| worker.slot));
        taken.sort_unstable();
        taken.dedup();
        taken.iter().zip(0..).take_while(|&(&slot, index)| slot == index).count() as u32
    }
}
