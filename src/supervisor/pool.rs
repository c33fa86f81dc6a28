//! What the supervisor knows of one pool.

use std::rc::Rc;
use std::time::Duration;

use super::backoff::Backoff;
use super::child::Lineage;
use super::promotion::Promotion;
use super::roll::Roll;
use super::schedule::Schedule;
use super::{ChildId, Supervisor};
use crate::config;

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
        self.schedule.threshold(&self.settings().refork.after, self.template.generation)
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
