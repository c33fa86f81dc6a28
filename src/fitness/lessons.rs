//! What any worker of a lineage has shown of the app's code, and so holds for them all.

use rustc_hash::{FxHashMap, FxHashSet};

use super::MOST_FACTS;
use crate::protocol::Holding;

#[derive(Debug, Default)]
pub struct Lessons {
    /// Places where one worker has asked for the pid or for entropy in two requests.
    recurring: FxHashSet<String>,
    /// Variables that something drains, each with the evidence in words.
    buffers: FxHashMap<String, String>,
    /// The threads that workers have had before their first request, by place and slot.
    started: FxHashSet<(String, u32)>,
    /// Places of threads that were expected back, and did not come.
    absent: FxHashSet<String>,
    /// A worker was unfit for something that only a sample can blame on a route.
    pub wants_blame: bool,
}

impl Lessons {
    pub fn learn(&mut self, holding: &Holding) {
        match (holding.kind.as_str(), &holding.name) {
            ("identity", _) if holding.has_sign("recurs") && self.recurring.len() < MOST_FACTS => {
                self.recurring.insert(holding.id.clone());
            }
            ("buffer", Some(evidence)) if self.buffers.len() < MOST_FACTS => {
                self.buffers.entry(holding.id.clone()).or_insert_with(|| evidence.clone());
            }
            _ => {}
        }
    }

    pub fn recurs(&self, place: &str) -> bool {
        self.recurring.contains(place)
    }

    pub fn drain_of(&self, variable: &str) -> Option<String> {
        self.buffers.get(variable).cloned()
    }

    pub fn note_started(&mut self, place: &str, slot: u32) {
        if self.started.len() < MOST_FACTS {
            self.started.insert((place.into(), slot));
        }
    }

    pub fn has_started(&self, place: &str, slot: u32) -> bool {
        self.started.contains(&(place.into(), slot))
    }

    pub fn note_absent(&mut self, place: &str) {
        if self.absent.len() < MOST_FACTS {
            self.absent.insert(place.into());
        }
    }

    pub fn was_absent(&self, place: &str) -> bool {
        self.absent.contains(place)
    }
}
