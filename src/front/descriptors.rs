//! The descriptors that clients may make the monitor hold: sockets, spool files and the app's files.
//!
//! They are counted, so that what the monitor needs for its workers stays free.

use std::sync::Arc;

/// Connections past the limit that may linger over their 503.
const MOST_REFUSED: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("clients hold every descriptor that the limit on open files leaves for them")]
pub struct Exhausted;

/// Counts as one descriptor until it is dropped.
#[derive(Debug)]
pub struct Claim(#[expect(dead_code, reason = "only its owners are counted")] Arc<()>);

pub struct Descriptors {
    pub budget: usize,
    claims: Arc<()>,
}

impl Descriptors {
    pub fn new(budget: usize) -> Self {
        Self { budget, claims: Arc::default() }
    }

    /// An eighth is left for refusals, files and tunnels.
    pub fn most_connections(&self) -> usize {
        self.budget - self.budget / 8
    }

    /// These need no claim.
    pub fn most_refused(&self) -> usize {
        (self.budget / 16).clamp(1, MOST_REFUSED)
    }

    pub fn claim(&self) -> Result<Claim, Exhausted> {
        self.claim_leaving(0)
    }

    /// Uploads stop short, so that small requests and responses get past a crowd of them.
    pub fn claim_for_upload(&self) -> Result<Claim, Exhausted> {
        self.claim_leaving(self.budget / 32)
    }

    /// How many must be given back, after the budget has shrunk.
    pub fn excess(&self) -> usize {
        self.used().saturating_sub(self.budget)
    }

    fn claim_leaving(&self, spare: usize) -> Result<Claim, Exhausted> {
        (self.used() + spare < self.budget).then(|| Claim(self.claims.clone())).ok_or(Exhausted)
    }

    fn used(&self) -> usize {
        Arc::strong_count(&self.claims) - 1 + self.most_refused()
    }
}
