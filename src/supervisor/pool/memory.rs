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
use crate::supervisor::steps::{Change, Steps};
use crate::supervisor::surveys::Surveys;

const MIB: u64 = 1 << 20;
/// For a worker past its limit to be replaced, before the log says that it has not been.
const REPLACEMENT_PATIENCE: Duration = Duration::from_secs(10);
/// By one part in this many, a retired worker may grow past its limit.
const RETIRED_GROWTH: u64 = 10;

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
    /// When the last step was.
    stepped_at: Option<Instant>,
    /// Its size when it was first seen past its limit while retired.
    retired_size: Option<u64>,
}

impl Growth {
    fn is_leaking(&mut self, bytes: u64, requests: u64, now: Instant) -> bool {
        if self.steps == 0 || bytes > self.mark.0 + self.mark.0 / 10 && requests >= self.mark.1 + 5 {
            self.mark = (bytes, requests);
            self.steps += 1;
            self.stepped_at = Some(now);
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
    pub fn enforce(
        &mut self,
        id: ChildId,
        is_first_look: bool,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) {
        let Some(worker) = cx.children.worker(id).filter(|worker| worker.was_ready()) else { return };
        if worker.is_leaving() {
            return self.bound_retired(id, cx, steps);
        }
        let (growth, now) = (self.growth.entry(id).or_default(), cx.now());
        if worker.reason().is_some() {
            if growth.marked_at.take_if(|at| now >= *at + REPLACEMENT_PATIENCE).is_some() {
                let message =
                    format!("{worker} is past its memory limit, and serves on until a replacement is ready");
                steps.log(worker.describe(log::warn("limit_suspended", message)));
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
        // A request that loads a model takes long, while others are answered beside it.
        let is_loading = growth.stepped_at.is_some_and(|at| cx.surveys.has_been_in_one_request_since(id, at));
        let is_leaking = !is_loading && growth.is_leaking(bytes, worker.requests(), now);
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
        steps.act(Action::LogGrowth(id, worker.describe(log::warn(name, message)).data("bytes", bytes)));
        steps.change(id, Change::Replace(Reason::Memory));
    }

    /// A worker may have been retired for being past its limit, and then has its time. But it may not go on growing.
    fn bound_retired(&mut self, id: ChildId, cx: &Context, steps: &mut Steps) {
        let Some(worker) = cx.children.worker(id).filter(|worker| worker.lingers()) else { return };
        let Some(bloat @ Bloat::PastWorkerLimit { private }) = past_limit(worker, &cx.surveys) else {
            return;
        };
        let first = &mut self.growth.entry(id).or_default().retired_size;
        let size = *first.get_or_insert(private);
        if private <= size + size / RETIRED_GROWTH {
            return;
        }
        *first = None;
        let message =
            format!("{worker} is retired, {bloat} and still growing, so its streams and work are ended");
        steps.log(worker.describe(log::warn("worker_memory", message)).data("bytes", private));
        steps.change(id, Change::EndLingering(Reason::Memory));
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
            let growth = private(worker).saturating_sub(worker.loads.own_bytes());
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

/// The new mold and the worker both go on to copy some of what the worker has to itself. Not a large
/// load, which they only read, so the boot's size bounds it.
pub fn has_room_to_promote(id: ChildId, cx: &Context) -> bool {
    let Some(worker) = cx.children.get(id) else { return false };
    let copied = if worker.old_garbage.is_due() {
        worker.old_garbage.cost()
    } else {
        cx.surveys.memory(id).private_bytes.min(worker.lineage.resident.get().copied().unwrap_or(u64::MAX))
            / 2
    };
    cx.surveys.has_room_for(copied)
}

fn past_limit(worker: &Worker, surveys: &Surveys) -> Option<Bloat> {
    let (memory, limits) = (surveys.memory(worker.id), &worker.settings().limits);
    let (resident, private) = (memory.rss_bytes, surveys.own_bytes(worker.id));
    if limits.worker_memory.is_some_and(|limit| private > limit) {
        return Some(Bloat::PastWorkerLimit { private });
    }
    let limit = match limits.mold_memory {
        MoldMemory::Off => None,
        MoldMemory::Bytes(limit) => Some(limit),
        MoldMemory::Auto => worker
            .lineage
            .resident
            .get()
            .map(|&booted| (booted * 4).max(booted + 512 * MIB) + worker.loads.bytes()),
    };
    limit.filter(|&limit| resident > limit).map(|limit| Bloat::PastMoldLimit { resident, limit })
}
