//! Keeps each slot of a pool filled with an up-to-date worker, and slows down when workers fail to start.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::handover::{self, Handover};
use super::plan::Plan;
use crate::child_id::ChildId;
use crate::log;
use crate::protocol::Fault;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::bursts::Allowance;
use crate::supervisor::children::{Offspring, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::lifecycle::Phase;
use crate::supervisor::reason::Reason;
use crate::supervisor::steps::{Change, Steps};

/// Failed starts in a row that end a server which has not yet served.
const FATAL_FAILURES: u32 = 3;
/// Failed starts in a row after which a promoted mold is given up.
const BAD_MOLD_FAILURES: u32 = 5;
/// A worker that crashes this soon, with no request to blame, has failed to start.
const INFANCY: Duration = Duration::from_secs(2);

/// What the pool's other parts ask of it.
pub struct Wishes<'a> {
    /// Workers that stay although they have no slot: the heir, the control and the canary.
    pub kept: [Option<ChildId>; 3],
    /// Slots that are not to be filled, since a warm-up or a promotion has to end first.
    pub reserved: &'a [u32],
    /// Of the roll under way.
    pub allowance: Option<Allowance>,
    /// That roll lets an old worker leave before its replacement comes, unless it is slow to.
    pub is_tight: bool,
    pub handover: &'a Handover,
}

/// What a failed start means for more than its slot.
pub enum Trouble {
    /// The server cannot start, for this reason.
    Fatal(String),
    /// It is logged, and will be tried again.
    Retrying { gave_up_mold: bool },
}

#[derive(Clone, Copy, Default)]
struct Slot<'a> {
    active: Option<&'a Worker>,
    starting: bool,
    /// It has a retired worker that will soon be gone.
    leaving: bool,
    /// That has not yet taken long.
    leaves_promptly: bool,
}

pub struct Spawner {
    /// Workers that failed to start since the last that did.
    failures: u32,
    backoff: Backoff,
}

impl Default for Spawner {
    fn default() -> Self {
        Self { failures: 0, backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(10)) }
    }
}

impl Spawner {
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Takes at most one step: a fork, or the retirement that makes room for one.
    pub fn advance(&self, plan: &Plan, wishes: &Wishes<'_>, cx: &Context, steps: &mut Steps) {
        let has_strays = retire_strays(plan, wishes, cx, steps);
        let Some(mold) = cx.children.idle_mold(plan.template().mold) else { return };
        let (slots, now) = (slots(plan, cx), cx.now());
        let has_no_surge = surge(plan, cx) == 0;
        let is_cold = |worker: &Worker| worker.is_unused() && plan.outdated(worker).is_some();
        let is_tight = wishes.is_tight && !slots.values().filter_map(|slot| slot.active).any(is_cold);
        let surge = if is_tight { 0 } else { surge(plan, cx) };
        if is_tight && (has_strays || cx.children.workers(plan.pool()).any(|it| leaves_promptly(it, now))) {
            return;
        }
        let is_vacant =
            |slot: &Slot| slot.active.is_none() && !slot.starting && !(has_no_surge && slot.leaving);
        let next =
            match slots.iter().find(|(number, slot)| is_vacant(slot) && !wishes.reserved.contains(number)) {
                Some((&number, _)) => Some((number, None)),
                None => next_to_replace(plan, &slots, surge, wishes, cx)
                    .map(|(worker, why)| (worker.slot, Some((worker.id, why)))),
            };
        let Some((slot, predecessor)) = next.filter(|_| self.backoff.is_over(now)) else { return };
        match predecessor {
            Some((_, Reason::Roll)) if wishes.allowance.is_some_and(|it| cx.bursts.holds_up(it, now)) => {}
            Some((worker, why)) if surge == 0 => retire(worker, why, plan, cx, steps),
            _ => _ = cx.fork(mold, Offspring::Worker { slot }, plan.template(), steps),
        }
    }

    /// Retires the worker whose slot the new one takes, and returns it.
    pub fn worker_is_ready(
        &mut self,
        id: ChildId,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Option<ChildId> {
        self.failures = 0;
        cx.children.worker(id).filter(|worker| !worker.extra)?;
        take_slot(id, plan, cx, steps)
    }

    pub fn worker_crashed(&mut self, worker: &Worker, cx: &Context) {
        if !worker.has_served() && cx.now() < worker.born + INFANCY {
            self.backoff.fail(cx.now());
        }
    }

    pub fn start_failed(
        &mut self,
        worker: &Worker,
        fault: &Fault,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Option<Trouble> {
        let wait = self.backoff.fail(cx.now()).as_secs_f64();
        self.failures += 1;
        if cx.lifecycle.phase() == Phase::Starting
            && !cx.children.workers(plan.pool()).any(|it| it.is_active())
        {
            // The cause is told once, by whichever of this and the next worker's start ends the wait.
            let why = || format!("{}no worker could start: {fault}", plan.template().prefix());
            return (self.failures >= FATAL_FAILURES).then(|| Trouble::Fatal(why()));
        }
        let message = format!("{worker} failed to start, next try in {wait:.1} s: {}", fault.error);
        steps.log(
            worker.describe(log::error("spawn_failed", message)).field("backtrace", fault.backtrace.clone()),
        );
        let is_bad = worker.generation > 0 && self.failures >= BAD_MOLD_FAILURES;
        let bad_mold = plan.mold(&cx.children).filter(|_| is_bad).map(|mold| mold.id);
        if let Some(mold) = bad_mold {
            steps.change(mold, Change::Replace(Reason::Undo));
        }
        Some(Trouble::Retrying { gave_up_mold: bad_mold.is_some() })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.backoff.end()
    }
}

/// Gives a canary the slot whose id it has.
pub fn adopt(id: ChildId, plan: &Plan, cx: &Context, steps: &mut Steps) {
    if cx.children.active(Some(id)).is_some() {
        take_slot(id, plan, cx, steps);
    }
}

fn take_slot(id: ChildId, plan: &Plan, cx: &Context, steps: &mut Steps) -> Option<ChildId> {
    let slot = cx.children.worker(id).map(|worker| worker.slot);
    let is_predecessor = |it: &&Worker| Some(it.slot) == slot && it.is_active() && !it.extra && it.id != id;
    let old = cx.children.workers(plan.pool()).find(is_predecessor);
    steps.change(id, Change::TakeSlot(old.map(Worker::idle_since)));
    let old = old?;
    retire(old.id, old.reason().or(plan.outdated(old)).unwrap_or(Reason::Roll), plan, cx, steps);
    Some(old.id)
}

fn retire(id: ChildId, reason: Reason, plan: &Plan, cx: &Context, steps: &mut Steps) {
    let Some(worker) = cx.children.worker(id) else { return };
    if reason == Reason::Extra || reason != Reason::Scale && handover::is_wanted(worker, plan) {
        steps.change(id, Change::RetireIfFree(reason));
    } else {
        steps.change(id, Change::Retire(reason));
    }
}

/// How many workers may exist beside those in the slots. With none, a worker leaves before its replacement comes.
pub fn surge(plan: &Plan, cx: &Context) -> usize {
    let sizes = cx.children.workers(plan.pool()).map(|worker| cx.surveys.memory(worker.id).private_bytes);
    if cx.surveys.has_room_for(sizes.max().unwrap_or(0)) {
        plan.settings().refork.max_surge.of(plan.size())
    } else {
        0
    }
}

fn slots<'a>(plan: &Plan, cx: &'a Context) -> BTreeMap<u32, Slot<'a>> {
    let mut slots: BTreeMap<_, _> = plan.slots().iter().map(|&slot| (slot, Slot::default())).collect();
    for worker in cx.children.workers(plan.pool()).filter(|worker| !worker.extra) {
        let Some(slot) = slots.get_mut(&worker.slot) else { continue };
        if worker.is_active() {
            slot.active = Some(worker);
        }
        // One that has failed keeps its place until it has gone, which is when the back-off begins.
        slot.starting |= !worker.was_ready();
        slot.leaving |= worker.is_leaving() && !worker.lingers();
        slot.leaves_promptly |= leaves_promptly(worker, cx.now());
    }
    slots
}

fn leaves_promptly(worker: &Worker, now: Instant) -> bool {
    worker.slow_to_leave_from().is_some_and(|from| now < from)
}

/// Retires workers that have no slot, and those still starting from a template that is past. Returns whether there are any.
fn retire_strays(plan: &Plan, wishes: &Wishes<'_>, cx: &Context, steps: &mut Steps) -> bool {
    let mut slots = plan.slots().to_vec();
    slots.sort_unstable();
    let reason_to_go = |worker: &Worker| match (slots.binary_search(&worker.slot), plan.outdated(worker)) {
        _ if worker.is_leaving() || wishes.kept.contains(&Some(worker.id)) => None,
        _ if worker.extra => worker.reason().or(Some(Reason::Extra)),
        (Err(_), outdated) => outdated.or(Some(Reason::Scale)),
        (Ok(_), outdated) => outdated.filter(|_| worker.is_starting()),
    };
    let mut has_strays = false;
    for worker in cx.children.workers(plan.pool()) {
        if let Some(reason) = reason_to_go(worker) {
            retire(worker.id, reason, plan, cx, steps);
            has_strays = true;
        }
    }
    has_strays
}

fn next_to_replace<'a>(
    plan: &Plan,
    slots: &BTreeMap<u32, Slot<'a>>,
    surge: usize,
    wishes: &Wishes<'_>,
    cx: &Context,
) -> Option<(&'a Worker, Reason)> {
    let serving = slots.values().filter(|slot| !slot.starting).filter_map(|slot| slot.active);
    let due = serving
        .filter(|worker| wishes.handover.lets_go(worker, plan))
        .filter_map(|worker| Some((worker, worker.reason().or(plan.outdated(worker))?)));
    // After a refork the new workers are as warm as any. Otherwise the coldest go first, so that the warm ones serve for longest.
    let (next, why) = due.min_by_key(|(worker, _)| {
        let cost = plan.has_reforked_since(worker).then(|| handover::cost_of_keeping(worker, cx));
        (worker.reason().is_none(), Reverse(cost), worker.requests())
    })?;
    // A limit does not wait for another worker's long request, though a roll does.
    let in_transit = |slot: &&Slot| {
        slot.leaving && (next.reason().is_none() || slot.leaves_promptly)
            || slot.starting && (surge == 0 || slot.active.is_some())
    };
    (cx.lifecycle.is_running() && slots.values().filter(in_transit).count() < surge.max(1))
        .then_some((next, why))
}
