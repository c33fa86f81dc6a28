//! What lasts as long as a lineage: its root, and what exit handlers were kept from cleaning up.
//!
//! Under plain preforking, what the boot started lives as long as the master. The root, a lineage's
//! generation-0 mold, stands in for that master if it has anything to keep alive.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::children::{Child, Children};
use super::messages::Action;
use super::tick::Tick;
use crate::child_id::ChildId;
use crate::log;
use crate::protocol::{Leftover, Role};

/// Of one lineage. Every worker's exit names the boot's files again, so only an app's own excess gets here.
const MOST_LEFTOVERS: usize = 4096;

struct Root {
    mold: ChildId,
    must_stay: bool,
    /// Each with when it was first named.
    leftovers: BTreeMap<Leftover, Instant>,
}

#[derive(Default)]
pub struct Roots {
    /// By lineage.
    roots: BTreeMap<u32, Root>,
    /// Clean-ups that are under way.
    cleaning: usize,
    /// Children for which a clean-up has been turned down, which is logged once for each.
    refused: BTreeSet<ChildId>,
}

impl Roots {
    pub fn booted(&mut self, lineage: u32, mold: ChildId, must_stay: bool) {
        self.roots.insert(lineage, Root { mold, must_stay, leftovers: BTreeMap::new() });
    }

    /// The lineage's root, unless it has left or is to be replaced.
    pub fn sound_mold<'a>(&self, lineage: u32, children: &'a Children) -> Option<&'a Child> {
        children.active(Some(self.roots.get(&lineage)?.mold)).filter(|root| root.reason().is_none())
    }

    pub fn must_stay(&self, lineage: u32) -> bool {
        self.roots.get(&lineage).is_some_and(|root| root.must_stay)
    }

    pub fn is_lost(&self, lineage: u32, children: &Children) -> bool {
        self.must_stay(lineage) && self.sound_mold(lineage, children).is_none()
    }

    /// Whether the child is a root that has to stay. `in_service` has the lineages that pools fork from.
    pub fn needs(
        &self,
        child: &Child,
        in_service: &BTreeSet<u32>,
        children: &Children,
        now: Instant,
    ) -> bool {
        let lineage = child.lineage.number;
        let depends = |other: &Child| {
            let stays_long = match other {
                Child::Worker(worker) => worker.stays_long(now),
                _ => other.finishing_long_from().is_some_and(|from| now >= from),
            };
            other.lineage.number == lineage && other.role() != Role::Mold && !stays_long
        };
        self.must_stay(lineage)
            && self.sound_mold(lineage, children).is_some_and(|root| root.id == child.id)
            && (in_service.contains(&lineage) || children.iter().any(depends))
    }

    /// Keeps what the child's exit handler was kept from doing, for the end of its lineage.
    pub fn defer(&mut self, child: &Child, leftover: Leftover, tick: &mut Tick) {
        let problem = match self.roots.get_mut(&child.lineage.number) {
            // The monitor must not lend its rights to an app that has given up its own.
            _ if !child.runs_as_monitor_user() => "it does not run as the monitor's user",
            Some(Root { leftovers, .. }) if leftovers.contains_key(&leftover) => return,
            Some(Root { leftovers, .. }) if leftovers.len() < MOST_LEFTOVERS => {
                leftovers.insert(leftover, tick.now);
                return;
            }
            Some(_) => "too much is waiting for the lineage's end",
            None => return,
        };
        if self.refused.insert(child.id) {
            let message = format!("nobody will clean up after {child}: {problem} ({leftover:?})");
            tick.log(child.describe(log::warn("leftover", message)));
        }
    }

    pub fn forget(&mut self, child: ChildId) {
        self.refused.remove(&child);
    }

    /// Cleans up after each lineage that is out of service and has no process left.
    pub fn advance(&mut self, in_service: &BTreeSet<u32>, children: &Children, tick: &mut Tick) {
        let has_ended = |&lineage: &u32| {
            !in_service.contains(&lineage) && children.iter().all(|child| child.lineage.number != lineage)
        };
        let ended: Vec<_> = self.roots.keys().copied().filter(has_ended).collect();
        tick.look_again(!ended.is_empty());
        let roots = ended.iter().filter_map(|lineage| self.roots.remove(lineage));
        let leftovers: Vec<_> =
            roots.flat_map(|root| root.leftovers).map(|(it, at)| (it, tick.now - at)).collect();
        if !leftovers.is_empty() {
            self.cleaning += 1;
            tick.act(Action::CleanUp(leftovers));
        }
    }

    pub fn cleaned_up(&mut self) {
        self.cleaning -= 1;
    }

    /// Every lineage has ended, and has been cleaned up after.
    pub fn is_done(&self) -> bool {
        self.roots.is_empty() && self.cleaning == 0
    }
}
