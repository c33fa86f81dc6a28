//! How long each step of a fork may take. Only this file reads `timeouts.spawn`, and molds choose no wait.

use std::time::Duration;

use crate::config::Timeouts;

/// For a candidate that its pool cannot spare, or whose stream may never end.
const BRIEF_PAUSE: Duration = Duration::from_secs(1);
/// A new mold that gets less than one part in this many of a CPU is stuck, not slow.
const LEAST_CPU_SHARE: u32 = 50;

#[derive(Clone, Copy, Debug)]
pub struct Waits {
    /// For a process to answer `fork`, and for the worker that it forks to be ready.
    pub fork: Duration,
    /// For a mold to get the app's no-fork guard. The rest of `fork` is left for its `before_fork` hook.
    pub mold_guard: Duration,
    /// For each step of a promotion.
    pub promotion_step: Duration,
    /// CPU time that earns a new mold one more step.
    pub least_progress: Duration,
    /// For a promotion, and again for its roll, to give way to bursts. A paused mold thus never looks stuck.
    pub giving_way: Duration,
}

impl Waits {
    pub fn new(timeouts: &Timeouts) -> Self {
        let whole = timeouts.spawn;
        Self {
            fork: whole,
            mold_guard: whole / 2,
            promotion_step: whole,
            least_progress: whole / LEAST_CPU_SHARE,
            giving_way: whole / 2,
        }
    }

    /// For a candidate to finish its requests.
    pub fn pause(&self, is_brief: bool) -> Duration {
        if is_brief { self.promotion_step.min(BRIEF_PAUSE) } else { self.promotion_step }
    }

    /// For a candidate to get the app's no-fork guard. It serves nothing meanwhile.
    pub fn candidate_guard(&self, is_brief: bool) -> Duration {
        self.pause(is_brief) / 2
    }
}
