//! The most recent reforks, for `refork status`.

use std::collections::VecDeque;

use crate::status::Refork;

const LENGTH: usize = 20;

#[derive(Default)]
pub struct History {
    entries: VecDeque<Refork>,
    dropped: u64,
}

impl History {
    pub fn list(&self) -> Vec<Refork> {
        self.entries.iter().cloned().collect()
    }

    /// Returns the number of its entry.
    pub fn add(&mut self, refork: Refork) -> u64 {
        if self.entries.len() == LENGTH {
            self.entries.pop_front();
            self.dropped += 1;
        }
        self.entries.push_back(refork);
        self.dropped + self.entries.len() as u64 - 1
    }

    pub fn update(&mut self, entry: u64, change: impl FnOnce(&mut Refork)) -> Refork {
        let refork = entry.checked_sub(self.dropped).and_then(|at| self.entries.get_mut(at as usize));
        refork.map_or_else(Refork::default, |refork| {
            change(refork);
            refork.clone()
        })
    }
}
