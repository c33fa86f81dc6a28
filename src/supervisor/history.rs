//! The most recent reforks, for `refork status`.

use std::collections::BTreeMap;

use crate::status::Refork;

const LENGTH: usize = 20;

#[derive(Default)]
pub struct History {
    entries: BTreeMap<u64, Refork>,
}

impl History {
    pub fn list(&self) -> Vec<Refork> {
        self.entries.values().cloned().collect()
    }

    pub fn next_entry(&self) -> u64 {
        self.entries.last_key_value().map_or(0, |(entry, _)| entry + 1)
    }

    pub fn record(&mut self, entry: u64, refork: Refork) {
        self.entries.insert(entry, refork);
        if self.entries.len() > LENGTH {
            self.entries.pop_first();
        }
    }
}
