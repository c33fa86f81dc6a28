//! Has processes measured, and keeps what was last read of each.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::children::{Child, Children, Job};
use super::messages::{Action, Measured, Sample, Survey};
use super::release::Template;
use super::tick::Tick;
use super::timers::Timers;
use crate::child_id::ChildId;
use crate::dispatch::Activity;
use crate::log;
use crate::protocol::Role;
use crate::status::{self, ProcessMemory};

/// Reading a process's memory can hang with the process, and nothing waits for longer than this.
const PATIENCE: Duration = Duration::from_secs(5);
const CALM_INTERVAL: Duration = Duration::from_secs(1);
/// Once this many requests have been served, so that a fast leak is seen in time.
const BUSY_REQUESTS: u64 = 32;
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const LEAST_ROOM: u64 = 16 << 20;

/// What the pools want regular surveys for.
pub struct Demand {
    /// The lowest `limits.worker_memory`.
    pub limit: Option<u64>,
    pub reforks: bool,
    /// A worker is past a limit and spared for now, and must soon show whether it leaks.
    pub has_suspect: bool,
}

#[derive(Default)]
struct Reading {
    memory: ProcessMemory,
    /// As of the last full survey.
    cpu: Duration,
    /// Requests served when it was last measured while active.
    requests: Option<u64>,
    /// The resident size of its mold, if its private memory has to be estimated.
    inherited: Option<u64>,
    /// Its private memory, but for what became so only because its mold has gone.
    own_bytes: u64,
    /// Its resident size at the last reading that no request ran through, and when that was.
    between_requests: Option<(u64, Instant)>,
}

pub struct Surveys {
    asked: u64,
    answered: u64,
    last: Instant,
    /// The last survey of every worker, busy or not.
    last_of_all: Instant,
    next: Option<Instant>,
    requests_since: u64,
    has_estimated: bool,
    readings: BTreeMap<ChildId, Reading>,
    room: Option<u64>,
    monitor: ProcessMemory,
    activities: BTreeMap<ChildId, Activity>,
}

impl Surveys {
    pub fn new(now: Instant) -> Self {
        Self {
            asked: 0,
            answered: 0,
            last: now,
            last_of_all: now,
            next: None,
            requests_since: 0,
            has_estimated: false,
            readings: BTreeMap::new(),
            room: None,
            monitor: ProcessMemory::default(),
            activities: BTreeMap::new(),
        }
    }

    pub fn memory(&self, child: ChildId) -> ProcessMemory {
        self.readings.get(&child).map(|reading| reading.memory).unwrap_or_default()
    }

    pub fn cpu(&self, child: ChildId) -> Duration {
        self.readings.get(&child).map(|reading| reading.cpu).unwrap_or_default()
    }

    pub fn status_of(&self, child: &Child) -> Option<status::Process> {
        let (lineage, generation) = (child.lineage.number, child.generation);
        Some(status::Process { pid: child.pid()?, lineage, generation, memory: self.memory(child.id) })
    }

    /// What `limits.worker_memory` is about.
    pub fn own_bytes(&self, worker: ChildId) -> u64 {
        self.readings.get(&worker).map_or(0, |reading| reading.own_bytes)
    }

    /// It is in the middle of a streamed response, which may last for hours.
    pub fn is_streaming(&self, worker: ChildId) -> bool {
        self.activities.get(&worker).is_some_and(|activity| activity.is_streaming)
    }

    /// That, or it has a hijacked connection.
    pub fn has_streams(&self, worker: ChildId) -> bool {
        self.activities.get(&worker).is_some_and(Activity::has_lasting_streams)
    }

    pub fn has_been_in_one_request_since(&self, worker: ChildId, time: Instant) -> bool {
        self.activities
            .get(&worker)
            .and_then(|activity| activity.busy_since)
            .is_some_and(|since| since < time)
    }

    /// Under the cgroup's memory limit.
    pub fn has_room_for(&self, worker_bytes: u64) -> bool {
        self.room.is_none_or(|room| room > worker_bytes.max(LEAST_ROOM))
    }

    pub fn has_memory_limit(&self) -> bool {
        self.room.is_some()
    }

    /// How many more workers of this template fit under the cgroup's memory limit, once they and the present
    /// ones have all grown as large as the largest, and with one to spare for a roll.
    pub fn room_for_workers(&self, template: &Template, children: &Children) -> usize {
        let Some(room) = self.room else { return usize::MAX };
        let sizes = || children.workers(template.pool).map(|worker| self.memory(worker.id).private_bytes);
        let each = sizes().max().unwrap_or(0).max(LEAST_ROOM);
        let promised: u64 = sizes().map(|size| each - size).sum();
        (room.saturating_sub(promised) / each).saturating_sub(1) as usize
    }

    /// Of every process, as last measured in full.
    pub fn server_pss(&self) -> Option<u64> {
        let children: u64 = self.readings.values().map(|reading| reading.memory.pss_bytes).sum();
        (children > 0).then_some(children + self.monitor.pss_bytes)
    }

    /// Of a pool's workers and its mold, as last measured in full. A mold on its way out adds only what
    /// it shares with them.
    pub fn pool_pss(
        &self,
        template: &Template,
        old_mold: Option<ChildId>,
        children: &Children,
    ) -> Option<u64> {
        let of_mold = |mold| children.active(mold).map(|mold| self.memory(mold.id)).unwrap_or_default();
        let workers: u64 =
            children.workers(template.pool).map(|worker| self.memory(worker.id).pss_bytes).sum();
        let old = of_mold(old_mold);
        let molds = of_mold(template.mold).pss_bytes + old.pss_bytes.saturating_sub(old.private_bytes);
        (workers > 0).then_some(workers + molds)
    }

    /// Returns whether that brings the next survey nearer.
    pub fn count_request(&mut self) -> bool {
        self.requests_since += 1;
        self.requests_since == 1 || self.requests_since == BUSY_REQUESTS
    }

    pub fn ask_in_full(&mut self, children: &Children, tick: &mut Tick) {
        self.ask(pids(children.iter()), 0, tick);
    }

    pub fn next_number(&self) -> u64 {
        self.asked + 1
    }

    /// Whether there is no more point in waiting for the survey of that number.
    pub fn is_over(&self, survey: u64, now: Instant) -> bool {
        self.answered >= survey || now >= self.last + PATIENCE
    }

    fn ask(&mut self, children: Vec<Measured>, full_above: u64, tick: &mut Tick) {
        self.asked += 1;
        self.last = tick.now;
        self.requests_since = 0;
        tick.act(Action::Survey { number: self.asked, children, full_above });
    }

    /// Orders the next regular survey when it is due. There is no `demand` unless the server is running.
    pub fn advance(&mut self, demand: Option<Demand>, children: &Children, tick: &mut Tick) {
        self.next = None;
        let Some(Demand { limit, reforks, has_suspect }) = demand else { return };
        let has_served = self.requests_since > 0;
        if !(limit.is_some() || reforks && has_served) || self.asked > self.answered {
            return;
        }
        let is_busy = limit.is_some() && has_served && has_suspect || self.requests_since >= BUSY_REQUESTS;
        let due = self.last + if is_busy { BUSY_INTERVAL } else { CALM_INTERVAL };
        if tick.now < due {
            self.next = Some(due);
            return;
        }
        // A worker also grows in a long request or in threads of its own, which only an explicit limit watches.
        let watches_idle = limit.is_some() && tick.now >= self.last_of_all + CALM_INTERVAL;
        if watches_idle {
            self.last_of_all = tick.now;
        }
        let has_own_limit =
            |it: &Child| it.as_job().and_then(Job::entry).is_some_and(|it| it.memory_limit.is_some());
        let may_have_changed = |child: &&Child| {
            child.is_active()
                && self.readings.get(&child.id).and_then(|reading| reading.requests) != Some(child.requests())
                || watches_idle && (child.role() == Role::Worker || has_own_limit(child))
        };
        let is_watched = |child: &&Child| child.is_active() || limit.is_some() && child.was_ready();
        let wanted = pids(children.iter().filter(is_watched).filter(may_have_changed));
        // Private memory is costly to read, and never more than the resident size.
        self.ask(wanted, limit.unwrap_or(u64::MAX), tick);
    }

    /// Returns its samples, each to be recorded.
    pub fn answered(&mut self, survey: Survey) -> Vec<(ChildId, Sample)> {
        self.answered = self.answered.max(survey.number.unwrap_or(0));
        self.room = survey.room;
        self.monitor = survey.monitor.unwrap_or(self.monitor);
        self.activities = survey.activities.into_iter().collect();
        survey.samples
    }

    /// `mold` is the one to compare the child with. Returns whether it is the first look at the child in service.
    pub fn record(
        &mut self,
        child: &Child,
        sample: Sample,
        mold: Option<ChildId>,
        has_own_mold: bool,
        tick: &mut Tick,
    ) -> bool {
        let mold_size = mold.map(|mold| self.memory(mold).rss_bytes).filter(|&size| size > 0);
        let reading = self.readings.entry(child.id).or_default();
        let resident_before = reading.memory.rss_bytes;
        match sample {
            Sample::Full(memory, cpu) => (reading.memory, reading.cpu) = (memory, cpu),
            Sample::Resident(bytes) => {
                reading.memory.rss_bytes = bytes;
                reading.memory.private_bytes = reading.memory.private_bytes.min(bytes);
            }
            Sample::Unreadable(resident, cpu) => {
                reading.inherited = reading.inherited.or(mold_size.filter(|_| child.role() != Role::Mold));
                reading.memory = estimate(child.role(), resident, reading.inherited);
                reading.cpu = cpu.unwrap_or(reading.cpu);
                if !std::mem::replace(&mut self.has_estimated, true) {
                    let message = format!(
                        "cannot read smaps_rollup of {child}, so the status and limits.worker_memory take what a \
                         worker has grown beyond its mold's resident size for its private memory"
                    );
                    tick.log(child.describe(log::warn("memory_estimated", message)));
                }
            }
        }
        let ProcessMemory { rss_bytes, private_bytes, .. } = reading.memory;
        reading.own_bytes = match has_own_mold || resident_before == 0 {
            true => private_bytes,
            false => (reading.own_bytes + rss_bytes).saturating_sub(resident_before).min(private_bytes),
        };
        if child.is_active() && child.is_booted_mold() {
            child.lineage.resident.get_or_init(|| reading.memory.rss_bytes);
        }
        child.is_active() && reading.requests.replace(child.requests()).is_none()
    }

    /// A worker's resident size before and now, unless one request has run through both, which may not be done.
    pub fn take_resize(&mut self, child: &Child, mold: Option<ChildId>, now: Instant) -> Option<(u64, u64)> {
        child.as_worker()?;
        let last = self.readings.get(&child.id)?.between_requests;
        if last.is_some_and(|(_, time)| self.has_been_in_one_request_since(child.id, time)) {
            return None;
        }
        let inherited = mold.map(|mold| self.memory(mold).rss_bytes).filter(|&size| size > 0);
        let reading = self.readings.get_mut(&child.id)?;
        reading.between_requests = Some((reading.memory.rss_bytes, now));
        Some((last.map(|(size, _)| size).or(inherited)?, reading.memory.rss_bytes))
    }

    pub fn forget(&mut self, child: ChildId) {
        self.readings.remove(&child);
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(self.next);
        timers.set((self.asked > self.answered).then_some(self.last + PATIENCE));
    }
}

pub fn pids<'a>(children: impl Iterator<Item = &'a Child>) -> Vec<Measured> {
    let measured =
        |it: &Child| Some(Measured { child: it.id, pid: it.pid()?, with_family: it.runs_command() });
    children.filter_map(measured).collect()
}

/// Takes what a worker has beyond the size of its mold for private, which misses the pages that it has copied.
fn estimate(role: Role, resident: u64, inherited: Option<u64>) -> ProcessMemory {
    let private = resident.saturating_sub(inherited.unwrap_or(resident));
    ProcessMemory {
        rss_bytes: resident,
        private_bytes: private,
        shared_bytes: resident - private,
        pss_bytes: if role == Role::Mold { resident } else { private },
    }
}
