//! What is known of a process's heap beyond its present size. A fork inherits it.

const MIB: u64 = 1 << 20;
/// The heap of the first molds grows because the app is warming up.
const WARMING_GENERATIONS: u32 = 2;
/// Growth by one part in this many may all be garbage, and is worth a full collection.
const GARBAGE_SHARE: u64 = 4;
const LARGE_LOAD: u64 = 64 * MIB;
/// An app loads a model or an index, or a few. What keeps loading is a leak.
const MOST_LOADS: u32 = 4;

/// A new mold collects only what is young, so garbage that has grown old adds up over the generations.
#[derive(Clone, Copy, Debug, Default)]
pub struct OldGarbage {
    /// What the objects took, dead or alive: in the last mold, and in the last that had no old garbage.
    size: u64,
    clean_size: u64,
    is_being_collected: bool,
}

impl OldGarbage {
    pub fn is_due(self) -> bool {
        self.size > self.clean_size + self.clean_size / GARBAGE_SHARE
    }

    /// The most that a full collection copies.
    pub fn cost(self) -> u64 {
        self.size
    }

    pub fn collect(&mut self) {
        self.is_being_collected = true;
    }

    /// The process is a mold, and has tidied its heap.
    pub fn molded(&mut self, size: u64, generation: u32) {
        self.size = size;
        if std::mem::take(&mut self.is_being_collected) || generation <= WARMING_GENERATIONS {
            self.clean_size = size;
        }
    }
}

/// Memory that came all at once, as a model does that a request loads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loads {
    count: u32,
    bytes: u64,
    /// Those bytes that this process has loaded itself.
    own_bytes: u64,
}

impl Loads {
    pub fn bequeath(self) -> Self {
        Self { own_bytes: 0, ..self }
    }

    /// The resident size has changed between two readings, with no request running through both.
    pub fn resized(&mut self, before: u64, after: u64) {
        if after >= before + LARGE_LOAD {
            self.count += 1;
            self.bytes += after - before;
            self.own_bytes += after - before;
        } else if before >= after + LARGE_LOAD {
            self.count = self.count.saturating_sub(1);
            self.bytes = self.bytes.saturating_sub(before - after);
            self.own_bytes = self.own_bytes.saturating_sub(before - after);
        }
    }

    /// What is not to be taken for a leak.
    pub fn bytes(self) -> u64 {
        if self.count <= MOST_LOADS { self.bytes } else { 0 }
    }

    /// The part of that which its mold lacks.
    pub fn own_bytes(self) -> u64 {
        self.own_bytes.min(self.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_collection_is_due_once_a_warm_heap_has_grown_by_a_quarter() {
        let mut garbage = OldGarbage::default();
        let mut due = Vec::new();
        for (generation, size) in (0..).zip([50, 90, 100, 125, 126, 110, 137, 138]) {
            if garbage.is_due() {
                garbage.collect();
            }
            garbage.molded(size, generation);
            due.extend(garbage.is_due().then_some(size));
        }
        assert_eq!(due, [126, 138]);
    }

    #[test]
    fn a_few_large_loads_are_no_leak_but_many_are() {
        let mut loads = Loads::default();
        loads.resized(0, 10 * MIB);
        loads.resized(0, 900 * MIB);
        assert_eq!((loads.bytes(), loads.own_bytes()), (900 * MIB, 900 * MIB));
        let mut loads = loads.bequeath();
        assert_eq!((loads.bytes(), loads.own_bytes()), (900 * MIB, 0));
        for _ in 0..MOST_LOADS {
            loads.resized(0, 100 * MIB);
        }
        assert_eq!(loads.bytes(), 0);
    }
}
