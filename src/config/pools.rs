//! Pools: groups of workers with their own paths and policy.

use super::values::FOREVER;
use super::{After, Config, Limits, Refork, Scheduling, Timeouts, Warmup, Workers};

/// The pool for every path that no other claims.
pub const MAIN_POOL: &str = "main";

/// A pool, with all that it inherits filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    /// Prefixes that start with a slash and do not end in one. None for the main pool.
    pub paths: Vec<String>,
    pub workers: Workers,
    pub threads: u32,
    /// 0 for none.
    pub fibers: u32,
    /// Only for an ASGI app.
    pub tasks: u32,
    pub scheduling: Scheduling,
    pub refork: Refork,
    pub timeouts: Timeouts,
    pub limits: Limits,
}

impl Pool {
    /// How many retired workers may stay for their streams.
    pub fn draining_workers(&self) -> usize {
        self.limits.draining_workers.unwrap_or(2 * self.workers.most)
    }

    /// Requests that one worker runs at once.
    pub fn capacity(&self, is_asgi: bool) -> usize {
        (if is_asgi { self.tasks } else { self.threads.max(self.fibers).max(1) }) as usize
    }

    /// `auto` does not refork one worker, which has nobody to share with.
    pub fn is_left_alone_with(&self, workers: usize) -> bool {
        workers == 0 || workers == 1 && self.refork.after == After::Auto
    }
}

impl Config {
    /// Every pool, the main one first.
    pub fn pools(&self) -> Vec<Pool> {
        let mut pools = vec![self.as_pool(MAIN_POOL, Vec::new())];
        pools.extend_from_slice(&self.other_pools);
        pools
    }

    /// Nothing may end a process that is waiting at a breakpoint.
    pub(super) fn prepare_for_debugger(&mut self) {
        let relax = |refork: &mut Refork, timeouts: &mut Timeouts, limits: &mut Limits| {
            refork.after = After::Off;
            (timeouts.request, timeouts.stream_idle) = (None, None);
            (timeouts.boot, timeouts.spawn) = (FOREVER, FOREVER);
            (timeouts.stopped, timeouts.blocked) = (FOREVER, FOREVER);
            (limits.queue_age, limits.worker_age) = (None, None);
            (limits.worker_memory, limits.worker_requests) = (None, None);
        };
        self.workers = Workers::exactly(self.workers.most.min(1));
        self.warmup = Warmup { live: None, ..Warmup::default() };
        relax(&mut self.refork, &mut self.timeouts, &mut self.limits);
        for pool in &mut self.other_pools {
            pool.workers = Workers::exactly(1);
            relax(&mut pool.refork, &mut pool.timeouts, &mut pool.limits);
        }
    }

    pub(super) fn as_pool(&self, name: &str, paths: Vec<String>) -> Pool {
        Pool {
            name: name.to_owned(),
            paths,
            workers: self.workers,
            threads: self.threads,
            fibers: self.fibers,
            tasks: self.tasks,
            scheduling: self.scheduling,
            refork: self.refork.clone(),
            timeouts: self.timeouts.clone(),
            limits: self.limits.clone(),
        }
    }
}
