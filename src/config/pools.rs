//! Pools: groups of workers with their own paths and policy.

use super::{Config, Limits, Refork, Timeouts};

/// The pool for every path that no other claims.
pub const MAIN_POOL: &str = "main";

/// A pool, with all that it inherits filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    /// Prefixes that start with a slash and do not end in one. None for the main pool.
    pub paths: Vec<String>,
    pub workers: usize,
    pub threads: u32,
    /// 0 for none.
    pub fibers: u32,
    pub refork: Refork,
    pub timeouts: Timeouts,
    pub limits: Limits,
}

impl Pool {
    /// How many retired workers may stay for their streams.
    pub fn draining_workers(&self) -> usize {
        self.limits.draining_workers.unwrap_or(2 * self.workers)
    }
}

impl Config {
    /// Every pool, the main one first.
    pub fn pools(&self) -> Vec<Pool> {
        let mut pools = vec![self.as_pool(MAIN_POOL, Vec::new())];
        pools.extend_from_slice(&self.other_pools);
        pools
    }

    pub(super) fn as_pool(&self, name: &str, paths: Vec<String>) -> Pool {
        Pool {
            name: name.to_owned(),
            paths,
            workers: self.workers,
            threads: self.threads,
            fibers: self.fibers,
            refork: self.refork.clone(),
            timeouts: self.timeouts.clone(),
            limits: self.limits.clone(),
        }
    }
}
