//! Watches a pool's memory: workers past their limit, workers that leak, and workers too bloated to promote.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::plan::Plan;
use crate::child_id::ChildId;
use crate::config::MoldMemory;
use crate::log;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::children::{Children, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::messages::Action;
use crate::supervisor::reason::Reason;
use crate::supervisor::surveys::Surveys;

const MIB: u64 = 1 << 20;
/// For a worker past its limit to be replaced, before the log says that it has not been.
const REPLACEMENT_PATIENCE: Duration = Duration::from_secs(10);

/// Tells a leak from one large load: past a limit, a leak keeps growing with the requests.
#[derive(Debug, Default)]
struct Growth {
    /// Size and requests at the last step.
    mark: (u64, u64),
    steps: u32,
    /// It has served within its limit, so that limit is not too low for it.
    has_fitted: bool,
    /// When it was marked for replacement, until the log has said that none has come.
    marked_at: Option<Instant>,
}

impl Growth {
    fn is_leaking(&mut self, bytes: u64, requests: u64) -> bool {
        if self.steps == 0 || bytes > self.mark.0 + self.mark.0 / 10 && requests >= self.mark.1 + 5 {
            self.mark = (bytes, requests);
            self.steps += 1;
        }
        self.steps > 3
    }
}

pub struct MemoryLimits {
    growth: BTreeMap<ChildId, Growth>,
    /// For replacing workers that were past their limit from the start.
    backoff: Backoff,
}

impl Default for MemoryLimits {
    fn default() -> Self {
        Self {
            growth: BTreeMap::new(),
            backoff: Backoff::new(Duration::from_secs(5), Duration::from_secs(300)),
        }
    }
}

impl MemoryLimits {
    /// Whether a worker is past a limit, and spared for now.
    pub fn has_suspect(&self, children: &Children) -> bool {
        let is_spared = |&id| children.active(Some(id)).is_some_and(|worker| worker.reason().is_none());
        self.growth.iter().any(|(id, growth)| growth.steps > 0 && is_spared(id))
    }

    /// A worker has been measured.
    pub fn enforce(&mut self, id: ChildId, is_first_look: bool, plan: &Plan, cx: &mut Context) {
        let Some(worker) = cx.children.worker(id).filter(|worker| worker.is_active()) else { return };
        let (growth, now) = (self.growth.entry(id).or_default(), cx.now());
        if worker.reason().is_some() {
            if growth.marked_at.take_if(|at| now >= *at + REPLACEMENT_PATIENCE).is_some() {
                let message =
                    format!("{worker} is past its memory limit, and serves on until a replacement is ready");
                cx.tick.log(worker.describe(log::warn("limit_suspended", message)));
            }
            return;
        }
        let (bytes, bloat, is_explicit) = match past_limit(worker, &cx.surveys) {
            Some(bloat @ Bloat::PastWorkerLimit { private }) => (private, bloat, true),
            Some(bloat @ Bloat::PastMoldLimit { resident, .. }) if plan.template().reforks() => {
                (resident, bloat, false)
            }
            _ => return growth.has_fitted |= worker.requests() > 1,
        };
        let is_leaking = growth.is_leaking(bytes, worker.requests());
        if !(is_leaking || is_explicit && (growth.has_fitted || self.backoff.is_over(now))) {
            return;
        }
        let still = if is_leaking { " and still growing" } else { "" };
        let (mut name, mut message) =
            ("worker_memory", format!("{worker} {bloat}{still}, and will be replaced"));
        if !is_leaking && (is_first_look || worker.requests() < 2) {
            let wait = self.backoff.fail(now).as_secs();
            name = "memory_limit_low";
            message += &format!(
                "; it is new, so the limit may be too low, and other new ones are left alone for {wait} s"
            );
        }
        growth.marked_at = Some(now);
        cx.tick.act(Action::LogGrowth(id, worker.describe(log::warn(name, message)).data("bytes", bytes)));
        cx.mark_for_replacement(id, Reason::Memory);
    }

    pub fn forget(&mut self, worker: ChildId) {
        self.growth.remove(&worker);
    }
}

/// Why a worker would make a bad mold, by its size.
#[derive(Clone, Copy, Debug)]
pub enum Bloat {
    PastMoldLimit { resident: u64, limit: u64 },
    PastWorkerLimit { private: u64 },
    Outlier { growth: u64, usual: u64 },
}

impl Bloat {
    pub fn of(worker: &Worker, plan: &Plan, cx: &Context) -> Option<Self> {
        past_limit(worker, &cx.surveys).or_else(|| {
            let private = |worker: &Worker| cx.surveys.memory(worker.id).private_bytes;
            // Only workers that are about as warm show what warming up costs.
            let is_comparable = |peer: &&Worker| {
                peer.id != worker.id && peer.requests() > 0 && peer.requests() * 4 >= worker.requests()
            };
            let usual = cx.children.workers_from(plan.template()).filter(is_comparable).map(private).min()?;
            let growth = private(worker);
            (growth > usual * 4 + 64 * MIB).then_some(Self::Outlier { growth, usual })
        })
    }
}

impl fmt::Display for Bloat {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::PastMoldLimit { resident, limit } => {
                write!(
                    out,
                    "has {} resident, past limits.mold_memory ({})",
                    ByteSize(resident),
                    ByteSize(limit)
                )
            }
            Self::PastWorkerLimit { private } => {
                write!(out, "has {} private, past limits.worker_memory", ByteSize(private))
            }
            Self::Outlier { growth, usual } => {
                write!(out, "has grown by {}, where others grew by {}", ByteSize(growth), ByteSize(usual))
            }
        }
    }
}

fn past_limit(worker: &Worker, surveys: &Surveys) -> Option<Bloat> {
    let (memory, limits) = (surveys.memory(worker.id), &worker.settings().limits);
    let (resident, private) = (memory.rss_bytes, memory.private_bytes);
    if limits.worker_memory.is_some_and(|limit| private > limit) {
        return Some(Bloat::PastWorkerLimit { private });
    }
    let limit = match limits.mold_memory {
        MoldMemory::Off => None,
        MoldMemory::Bytes(limit) => Some(limit),
        MoldMemory::Auto => worker.lineage.resident.get().map(|&booted| (booted * 4).max(booted + 512 * MIB)),
    };
    limit.filter(|&limit| resident > limit).map(|limit| Bloat::PastMoldLimit { resident, limit })
}
