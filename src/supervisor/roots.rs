//! What lasts as long as a lineage: its root, and what exit handlers were kept from cleaning up.
//!
//! Under plain preforking, what the boot started lives as long as the master. The root, a lineage's
//! generation-0 mold, stands in for that master if it has anything to keep alive.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::ChildId;
use crate::protocol::Leftover;

/// Of one lineage. Every worker's exit names the boot's files again, so only an app's own excess gets here.
const MOST_LEFTOVERS: usize = 4096;

struct Root {
    /// `None` once it has gone.
    mold: Option<ChildId>,
    must_stay: bool,
    /// Each with when it was first named.
    leftovers: BTreeMap<Leftover, Instant>,
}

#[derive(Default)]
pub struct Roots {
    /// By lineage.
    roots: BTreeMap<u32, Root>,
}

impl Roots {
    pub fn booted(&mut self, lineage: u32, mold: ChildId, must_stay: bool) {
        self.roots.insert(lineage, Root { mold: Some(mold), must_stay, leftovers: BTreeMap::new() });
    }

    pub fn leaving(&mut self, mold: ChildId) {
        self.roots.values_mut().for_each(|root| _ = root.mold.take_if(|root| *root == mold));
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub fn mold(&self, lineage: u32) -> Option<ChildId> {
        self.roots.get(&lineage)?.mold
    }

    pub fn must_stay(&self, lineage: u32) -> bool {
        self.roots.get(&lineage).is_some_and(|root| root.must_stay)
    }

    /// Returns false if there is no room for it.
    pub fn defer(&mut self, lineage: u32, leftover: Leftover, now: Instant) -> bool {
        let Some(Root { leftovers, .. }) = self.roots.get_mut(&lineage) else { return true };
        let fits = leftovers.len() < MOST_LEFTOVERS || leftovers.contains_key(&leftover);
        if fits {
            leftovers.entry(leftover).or_insert(now);
        }
        fits
    }

    /// Forgets every lineage but these, and returns what they have left behind. `None` if none has ended.
    pub fn end_all_but(&mut self, living: &BTreeSet<u32>) -> Option<Vec<(Leftover, Instant)>> {
        let ended: Vec<_> = self.roots.keys().copied().filter(|lineage| !living.contains(lineage)).collect();
        let roots = ended.iter().filter_map(|lineage| self.roots.remove(lineage));
        (!ended.is_empty()).then(|| roots.flat_map(|root| root.leftovers).collect())
    }
}
