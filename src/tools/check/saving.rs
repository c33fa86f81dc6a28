//! What the reforks saved, from the private memory of the one worker before and after them.

use serde::Serialize;

use crate::config::MAIN_POOL;
use crate::inspect;
use crate::status::Status;
use crate::tools::view::units::{memory, percent};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Saving {
    pub private_bytes_before: u64,
    pub private_bytes_after: u64,
}

/// Read now, since the status only has a sample, which may be from before the URLs were sent.
pub fn private_bytes(status: &Status) -> Option<u64> {
    let workers = status.workers.iter().filter(|worker| worker.pool == MAIN_POOL);
    workers.filter_map(|worker| inspect::memory(worker.process.pid)).map(|memory| memory.private_bytes).max()
}

impl Saving {
    pub fn between(before: Option<u64>, after: Option<u64>) -> Option<Self> {
        Some(Self { private_bytes_before: before?, private_bytes_after: after? })
    }

    pub fn text(&self) -> String {
        let (before, after) = (self.private_bytes_before, self.private_bytes_after);
        let saved = match before.saturating_sub(after) {
            0 => "nothing".into(),
            saved => format!("{}, or {}", memory(saved), percent(saved as f64 / before as f64)),
        };
        format!(
            "A worker had {} to itself before the reforks and {} after them, so each saves {saved}.",
            memory(before),
            memory(after),
        )
    }
}
