//! What the demo has seen so far, and what it says about it.

use super::{OLD_PAGE_REQUESTS, SCHEDULE};
use crate::status::Status;

/// Samples taken after the last roll, so that its result can be seen.
const CLOSING_SAMPLES: usize = 8;

#[derive(Clone, Copy)]
pub struct Sample {
    pub pss_bytes: u64,
    /// The newest that has a worker.
    pub generation: u32,
    pub rolling: bool,
}

#[derive(Default)]
pub struct Timeline {
    pub status: Status,
    pub samples: Vec<Sample>,
    pub answered: u64,
    pub failed: u64,
}

impl Timeline {
    pub fn observe(&mut self, status: Status) {
        let generations = status.workers.iter().map(|worker| worker.process.generation);
        let (oldest, generation) = (generations.clone().min().unwrap_or(0), generations.max().unwrap_or(0));
        // The first mold stays for good if it has a thread that is not ours, such as an emulator's.
        let rolling = status.molds.iter().any(|mold| ![0, oldest].contains(&mold.generation))
            || !status.other_workers.is_empty();
        self.samples.push(Sample { pss_bytes: status.memory.pss_bytes, generation, rolling });
        self.status = status;
    }

    pub fn is_over(&self) -> bool {
        let closing = |sample: &&Sample| sample.generation as usize == SCHEDULE.len() && !sample.rolling;
        self.samples.iter().filter(closing).count() >= CLOSING_SAMPLES
    }

    pub fn caption(&self) -> &'static str {
        let Some(now) = self.samples.last() else { return "" };
        match now.generation {
            _ if self.is_over() => {
                "Each cache is now held once. Next: `refork serve` in your app's directory."
            }
            _ if now.rolling => "The warmest worker has forked a mold, and forks of that take over.",
            0 => "Each worker builds its own copy of the same caches, as in any server.",
            1 if self.answered >= OLD_PAGE_REQUESTS => {
                "New pages get traffic, and again each worker caches them alone."
            }
            _ => "The workers were born warm, and share one copy of the caches.",
        }
    }

    /// For each finished roll: its generation, and the last total before it and the first after.
    pub fn savings(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let calm = || self.samples.iter().filter(|sample| !sample.rolling);
        let rolls = calm().zip(calm().skip(1)).filter(|(before, after)| after.generation > before.generation);
        rolls.map(|(before, after)| (after.generation, before.pss_bytes, after.pss_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::{Process, Worker};

    #[test]
    fn it_ends_though_the_first_mold_stays() {
        let of = |generation| Process { generation, ..Process::default() };
        let mut timeline = Timeline::default();
        for _ in 0..CLOSING_SAMPLES {
            let workers = vec![Worker { process: of(2), ..Worker::default() }];
            timeline.observe(Status { workers, molds: vec![of(0), of(2)], ..Status::default() });
        }
        assert!(timeline.is_over());
    }
}
