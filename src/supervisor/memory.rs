//! Watches memory: workers past their limit, workers that leak, and workers too bloated to promote.

use std::fmt;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::child::Child;
use super::spawning::describe;
use super::{Action, ChildId, Phase, Reason, Sample, Supervisor, Survey};
use crate::config::MoldMemory;
use crate::log;
use crate::protocol::Role;
use crate::status::ProcessMemory;

const MIB: u64 = 1 << 20;
const SURVEY_PATIENCE: Duration = Duration::from_secs(5);
const CALM_INTERVAL: Duration = Duration::from_secs(1);
/// Once this many requests have been served, so that a fast leak is seen in time.
const BUSY_REQUESTS: u64 = 32;
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// For a worker past its limit to be replaced, before the log says that it has not been.
const REPLACEMENT_PATIENCE: Duration = Duration::from_secs(10);

/// Orders surveys, and remembers which have been answered.
pub struct Gauge {
    asked: u64,
    answered: u64,
    last: Instant,
    /// The last survey of every worker, busy or not.
    last_of_all: Instant,
    has_estimated: bool,
    requests_since: u64,
    room: Option<u64>,
    pub streaming: Vec<ChildId>,
}

impl Gauge {
    pub fn new(now: Instant) -> Self {
        Self {
            asked: 0,
            answered: 0,
            last: now,
            last_of_all: now,
            has_estimated: false,
            requests_since: 0,
            room: None,
            streaming: Vec::new(),
        }
    }

    /// Returns whether that brings the next survey nearer.
    pub fn count_request(&mut self) -> bool {
        self.requests_since += 1;
        self.requests_since == 1 || self.requests_since == BUSY_REQUESTS
    }

    pub fn has_room_for(&self, worker_bytes: u64) -> bool {
        self.room.is_none_or(|room| room > worker_bytes.max(16 * MIB))
    }
}

/// Tells a leak from one large load: past a limit, a leak keeps growing with the requests.
#[derive(Debug, Default)]
pub struct Growth {
    /// Requests served when it was last measured.
    measured_at: Option<u64>,
    /// Size and requests at the last step.
    mark: (u64, u64),
    steps: u32,
    /// It has served within its limit, so that limit is not too low for it.
    has_fitted: bool,
    /// The resident size of its mold, if its private memory has to be estimated.
    inherited: Option<u64>,
    /// When it was marked for replacement, until the log has said that none has come.
    doomed_at: Option<Instant>,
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

#[derive(Clone, Copy, Debug)]
pub enum Bloat {
    PastMoldLimit { resident: u64, limit: u64 },
    PastWorkerLimit { private: u64 },
    Outlier { growth: u64, usual: u64 },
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

fn mold_limit(worker: &Child) -> Option<u64> {
    match worker.settings().limits.mold_memory {
        MoldMemory::Off => None,
        MoldMemory::Bytes(limit) => Some(limit),
        MoldMemory::Auto => worker.lineage.resident.get().map(|&booted| (booted * 4).max(booted + 512 * MIB)),
    }
}

impl Supervisor {
    /// Returns the survey's number.
    pub(super) fn survey_in_full(&mut self) -> u64 {
        self.survey(|_| true, 0)
    }

    /// Reading a process's memory can hang with the process, and nothing waits for that.
    pub(super) fn is_surveyed(&self, survey: u64) -> bool {
        self.gauge.answered >= survey || self.reached(self.gauge.last + SURVEY_PATIENCE)
    }

    fn survey(&mut self, wanted: impl Fn(&Child) -> bool, full_above: u64) -> u64 {
        let children = self.children.values().filter(|child| wanted(child));
        let children = children.filter_map(|child| Some((child.id, child.pid?))).collect();
        self.gauge.asked += 1;
        (self.gauge.last, self.gauge.requests_since) = (self.now, 0);
        self.act(Action::Survey { number: self.gauge.asked, children, full_above });
        self.gauge.asked
    }

    pub(super) fn advance_gauge(&mut self) {
        let gauge = &self.gauge;
        let limit = self.pools.iter().filter_map(|pool| pool.settings().limits.worker_memory).min();
        let wanted =
            limit.is_some() || gauge.requests_since > 0 && self.pools.iter().any(super::Pool::reforks);
        // One that is past its limit and spared for now must soon show whether it leaks.
        let on_watch = |child: &Child| child.is_active() && child.growth.steps > 0 && child.reason.is_none();
        let hurried = limit.is_some() && gauge.requests_since > 0 && self.children.values().any(on_watch);
        let interval =
            if hurried || gauge.requests_since >= BUSY_REQUESTS { BUSY_INTERVAL } else { CALM_INTERVAL };
        if self.phase != Phase::Running
            || !wanted
            || gauge.asked > gauge.answered
            || !self.reached(gauge.last + interval)
        {
            return;
        }
        // A worker also grows in a long request or in threads of its own, which only an explicit limit watches.
        let watches_idle = limit.is_some() && self.now >= gauge.last_of_all + CALM_INTERVAL;
        if watches_idle {
            self.gauge.last_of_all = self.now;
        }
        let changed = |child: &Child| {
            child.growth.measured_at != Some(child.requests) || watches_idle && child.is_worker()
        };
        // Private memory is costly to read, and never more than the resident size.
        self.survey(|child| child.is_active() && changed(child), limit.unwrap_or(u64::MAX));
    }

    pub(super) fn on_surveyed(&mut self, survey: Survey) {
        self.gauge.answered = self.gauge.answered.max(survey.number.unwrap_or(0));
        (self.gauge.room, self.gauge.streaming) = (survey.room, survey.streaming);
        for (id, sample) in survey.samples {
            if let Sample::Unreadable(resident, _) = sample {
                self.estimate_memory(id, resident);
            }
            let Some(child) = self.children.get_mut(&id) else { continue };
            match sample {
                Sample::Unreadable(_, cpu) => child.cpu = cpu.unwrap_or(child.cpu),
                Sample::Full(memory, cpu) => (child.memory, child.cpu) = (memory, cpu),
                Sample::Resident(bytes) => {
                    child.memory.rss_bytes = bytes;
                    child.memory.private_bytes = child.memory.private_bytes.min(bytes);
                }
            }
            if !child.is_active() {
                continue;
            }
            let first = child.growth.measured_at.replace(child.requests).is_none();
            if child.role == Role::Mold && child.generation == 0 {
                child.lineage.resident.get_or_init(|| child.memory.rss_bytes);
            } else if child.is_worker() && child.reason.is_none() {
                self.enforce_limits(id, first);
            } else if child.growth.doomed_at.take_if(|at| self.now >= *at + REPLACEMENT_PATIENCE).is_some() {
                let message =
                    format!("{child} is past its memory limit, and serves on until a replacement is ready");
                let record = describe(log::warn("limit_suspended", message), child);
                self.log(record);
            }
        }
    }

    /// Takes what a worker has beyond the size of its mold for private, which misses the pages that it has copied.
    fn estimate_memory(&mut self, id: ChildId, resident: u64) {
        let Some(child) = self.children.get(&id) else { return };
        let molds = [child.parent, self.pools[child.pool].template.mold];
        let mold = molds
            .iter()
            .flatten()
            .find_map(|mold| self.children.get(mold))
            .filter(|_| child.role != Role::Mold);
        let inherited =
            child.growth.inherited.or(mold.map(|mold| mold.memory.rss_bytes).filter(|&size| size > 0));
        let private = resident.saturating_sub(inherited.unwrap_or(resident));
        let memory = ProcessMemory {
            rss_bytes: resident,
            private_bytes: private,
            shared_bytes: resident - private,
            pss_bytes: if child.role == Role::Mold { resident } else { private },
        };
        if !std::mem::replace(&mut self.gauge.has_estimated, true) {
            let message = format!(
                "cannot read smaps_rollup of {child}, so the status and limits.worker_memory take what a worker \
                 has grown beyond its mold's resident size for its private memory"
            );
            let record = describe(log::warn("memory_estimated", message), child);
            self.log(record);
        }
        self.alter(id, |child| (child.memory, child.growth.inherited) = (memory, inherited));
    }

    fn enforce_limits(&mut self, id: ChildId, first_look: bool) {
        let (worker, pool) = (&self.children[&id], self.children[&id].pool);
        let (bytes, bloat, explicit) = match self.past_limit(worker) {
            Some(bloat @ Bloat::PastWorkerLimit { private }) => (private, bloat, true),
            Some(bloat @ Bloat::PastMoldLimit { resident, .. }) if self.pools[pool].reforks() => {
                (resident, bloat, false)
            }
            _ => return self.alter(id, |worker| worker.growth.has_fitted |= worker.requests > 1),
        };
        let rested = worker.growth.has_fitted || self.waited_out(&self.pools[pool].recycle_backoff);
        let Some(worker) = self.children.get_mut(&id) else { return };
        let leaking = worker.growth.is_leaking(bytes, worker.requests);
        if !(leaking || explicit && rested) {
            return;
        }
        let mut message = format!(
            "{worker} {bloat}{}, and will be replaced",
            if leaking { " and still growing" } else { "" }
        );
        let mut event = "worker_memory";
        if !leaking && (first_look || worker.growth.steps > 0 && worker.requests < 2) {
            let wait = self.pools[pool].recycle_backoff.fail(self.now).as_secs();
            message += &format!(
                "; it is new, so the limit may be too low, and other new ones are left alone for {wait} s"
            );
            event = "memory_limit_low";
        }
        worker.growth.doomed_at = Some(self.now);
        let record = describe(log::warn(event, message), worker).data("bytes", bytes);
        self.log(record);
        self.doom(id, Reason::Memory);
    }

    fn past_limit(&self, worker: &Child) -> Option<Bloat> {
        let (resident, private) = (worker.memory.rss_bytes, worker.memory.private_bytes);
        if worker.settings().limits.worker_memory.is_some_and(|limit| private > limit) {
            return Some(Bloat::PastWorkerLimit { private });
        }
        mold_limit(worker)
            .filter(|&limit| resident > limit)
            .map(|limit| Bloat::PastMoldLimit { resident, limit })
    }

    /// Why this worker would make a bad mold, by its size.
    pub(super) fn bloat(&self, worker: &Child) -> Option<Bloat> {
        self.past_limit(worker).or_else(|| {
            // Only workers that are about as warm show what warming up costs.
            let comparable = |peer: &&Child| {
                peer.id != worker.id && peer.requests > 0 && peer.requests * 4 >= worker.requests
            };
            let usual = self
                .current_workers(worker.pool)
                .filter(comparable)
                .map(|peer| peer.memory.private_bytes)
                .min()?;
            let growth = worker.memory.private_bytes;
            (growth > usual * 4 + 64 * MIB).then_some(Bloat::Outlier { growth, usual })
        })
    }

    /// Of the pool's workers and its mold, as last measured in full. A mold on its way out adds only what
    /// it shares with them.
    pub(super) fn pool_pss(&self, index: usize) -> Option<u64> {
        let pool = &self.pools[index];
        let memory = |mold: Option<ChildId>| Some(self.children.get(&mold?)?.memory);
        let fallback = memory(pool.roll.as_ref().and_then(|roll| roll.fallback.mold)).unwrap_or_default();
        let workers: u64 = self
            .workers(index)
            .filter(|worker| worker.finishing.is_none())
            .map(|worker| worker.memory.pss_bytes)
            .sum();
        let molds = memory(pool.template.mold).unwrap_or_default().pss_bytes
            + fallback.pss_bytes.saturating_sub(fallback.private_bytes);
        (workers > 0).then_some(workers + molds)
    }
}
