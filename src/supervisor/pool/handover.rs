//! Sees to it that a refork replaces only workers that would lose nothing.
//!
//! ```text
//!           ┌→ Free → Draining → Leaving → (it exits)
//! Checking ─┤                       │
//!           └← ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─┘ it gets its place back
//! ```
//!
//! A worker is checked while it serves, and a pinned one is checked again now and then. A check walks its heap, so the
//! first ones go at the roll's pace. A free one is replaced,
//! but its last requests may yet pin it. So it is looked at once more when it has drained. If it is pinned then,
//! it gets its place back. One that has no place to go back to lingers until it is free.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::plan::Plan;
use crate::child_id::ChildId;
use crate::fitness::Pin;
use crate::log;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::children::{Sight, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::reason::Reason;
use crate::supervisor::steps::{Change, Step, Steps};

/// For a worker that serves to say what it holds.
const ANSWER: Duration = Duration::from_millis(500);
/// A pin counts once this many looks in a row have found it.
const LOOKS: u32 = 4;
const BETWEEN_LOOKS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
/// After a worker got its place back, so that a busy one costs few forks.
const BETWEEN_TRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
/// The longest that a new worker waits for its predecessor.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A worker with this much private memory frees more by leaving than several new ones take.
const LARGE: u64 = 64 << 20;
const MOST_NAMES: usize = 128;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    Checking,
    Free,
    Draining,
    Leaving,
}

struct Case {
    stage: Stage,
    is_looking: bool,
    /// While it has streams, nothing else matters, so its mold is not disturbed.
    has_streams: bool,
    /// What the last look has found, and how many looks in a row have found something.
    pins: Vec<Pin>,
    looks: u32,
    next_look: Backoff,
    next_try: Backoff,
}

impl Case {
    fn new(stage: Stage, has_streams: bool) -> Self {
        let (next_look, next_try) = (BETWEEN_LOOKS, BETWEEN_TRIES);
        Self { stage, is_looking: false, has_streams, pins: Vec::new(), looks: 0, next_look, next_try }
    }

    fn enter(&mut self, stage: Stage, has_streams: bool) {
        *self = Self { next_try: self.next_try, ..Self::new(stage, has_streams) };
    }

    /// Looks at the worker when that is due, and gives it `patience` to answer. Returns what a look has found.
    fn look(
        &mut self,
        worker: &Worker,
        patience: Duration,
        now: Instant,
        steps: &mut Steps,
    ) -> Option<Sight> {
        if self.is_looking {
            let sight = worker.sight()?;
            self.is_looking = false;
            let had_streams = std::mem::replace(&mut self.has_streams, sight.pins.contains(&Pin::stream()));
            if self.has_streams || !had_streams {
                return Some(sight);
            }
        }
        if self.next_look.is_over(now) {
            self.is_looking = true;
            steps.change(worker.id, Change::Look((!self.has_streams).then_some(now + patience)));
        }
        None
    }

    fn awaits_first_sight(&self) -> bool {
        self.stage == Stage::Checking && self.looks == 0
    }

    fn found(&mut self, pins: Vec<Pin>, now: Instant) {
        self.looks = if pins.is_empty() { 0 } else { self.looks + 1 };
        self.pins = pins;
        self.next_look.fail(now);
    }
}

#[derive(Default)]
pub struct Handover {
    cases: BTreeMap<ChildId, Case>,
    /// What `before_fork` has been seen to end, so that the app does not count on it.
    ended_by_hooks: BTreeSet<String>,
    /// What it has been seen to leave.
    left_by_hooks: BTreeSet<String>,
    /// New workers that take no requests yet, each with its predecessor and the end of its wait.
    waiting: Vec<(ChildId, ChildId, Instant)>,
}

impl Handover {
    /// Whether the spawner may replace the worker now, if it wants to.
    pub fn lets_go(&self, worker: &Worker, plan: &Plan) -> bool {
        !is_wanted(worker, plan) || self.cases.get(&worker.id).is_some_and(|case| case.stage == Stage::Free)
    }

    pub fn left_by_hooks(&self) -> &BTreeSet<String> {
        &self.left_by_hooks
    }

    /// `pins` are those that a candidate had, each with whether it is gone.
    pub fn hooks_have_run(&mut self, pins: &[(Pin, bool)]) {
        for (pin, is_gone) in pins {
            let seen = if *is_gone { &mut self.ended_by_hooks } else { &mut self.left_by_hooks };
            if seen.len() < MOST_NAMES {
                seen.insert(pin.what.clone());
            }
        }
    }

    pub fn forget_release(&mut self) {
        self.ended_by_hooks.clear();
        self.left_by_hooks.clear();
    }

    /// A fresh heir waits for the worker that it displaces to give its memory back. And where requests pin workers,
    /// a new one waits until its predecessor is found free: if both were pinned, one would linger.
    pub fn replaced(&mut self, old: ChildId, new: ChildId, cx: &Context, steps: &mut Steps) {
        let has_pins = self.cases.values().any(|case| !case.pins.is_empty() && !case.has_streams);
        if cx.children.worker(old).is_some_and(|old| is_displaced(old) || has_pins && old.awaits_handover()) {
            steps.change(new, Change::Hold);
            self.waiting.push((new, old, cx.now() + LONGEST_WAIT));
        }
    }

    /// `most_looks` is how many workers may be checked for the first time at once.
    pub fn advance(&mut self, most_looks: usize, plan: &Plan, cx: &Context, steps: &mut Steps) {
        let is_awaited = |old: &Worker| is_displaced(old) || old.awaits_handover();
        let is_over = |&mut (_, old, until): &mut _| {
            !cx.children.worker(old).is_some_and(is_awaited) || cx.now() >= until
        };
        for (new, ..) in self.waiting.extract_if(.., is_over) {
            steps.change(new, Change::LetGo);
        }
        let has_case = |worker: &&Worker| {
            worker.awaits_handover()
                || worker.is_active() && (is_wanted(worker, plan) || worker.pin().is_some())
        };
        let mut workers: Vec<_> = cx.children.workers(plan.pool()).filter(has_case).collect();
        self.cases.retain(|id, _| workers.iter().any(|worker| worker.id == *id));
        if workers.is_empty() {
            return;
        }
        workers.sort_by_key(|worker| Reverse(cost_of_keeping(worker, cx)));
        let is_first_look = |case: &Case| case.awaits_first_sight() && case.is_looking;
        let mut looks = self.cases.values().filter(|case| is_first_look(case)).count();
        for worker in workers {
            let (id, has_streams) = (worker.id, cx.surveys.has_streams(worker.id));
            let mut case = self.cases.remove(&id).unwrap_or_else(|| Case::new(Stage::Checking, has_streams));
            if worker.is_active() {
                let was_first_look = is_first_look(&case);
                if looks < most_looks || was_first_look || !case.awaits_first_sight() {
                    self.check(id, &mut case, cx, steps);
                }
                looks = looks + usize::from(is_first_look(&case)) - usize::from(was_first_look);
            } else {
                self.see_off(id, &mut case, plan, cx, steps);
            }
            self.cases.insert(id, case);
        }
    }

    fn check(&mut self, id: ChildId, case: &mut Case, cx: &Context, steps: &mut Steps) {
        let now = cx.now();
        // A promotion has its own look.
        let Some(worker) = cx.children.worker(id).filter(|worker| !worker.is_held()) else {
            case.is_looking = false;
            return;
        };
        if case.stage == Stage::Free || !case.next_try.is_over(now) {
            return;
        }
        let Some(Sight { mut pins, is_whole, has_requests }) = case.look(worker, ANSWER, now, steps) else {
            return;
        };
        if !is_whole && pins.is_empty() && worker.pin().is_some() {
            // It was too busy to say that it is no longer pinned.
            case.next_look.fail(now);
            return;
        }
        // What comes and goes with its requests will be gone once it has drained.
        let is_new = |pin: &Pin| case.looks > 0 && !case.pins.iter().any(|old| old.is_same(pin));
        pins.retain(|pin| self.is_missed(pin) && !(has_requests && pin.is_passing || is_new(pin)));
        case.found(pins, now);
        if case.pins.is_empty() {
            case.enter(Stage::Free, false);
            steps.change(id, Change::Pin(None));
            steps.push(Step::LookAgain);
        } else if case.looks >= LOOKS {
            self.keep(id, case, cx, steps);
        } else if case.looks == 1 {
            steps.push(Step::LookAgain);
        }
    }

    fn see_off(&mut self, id: ChildId, case: &mut Case, plan: &Plan, cx: &Context, steps: &mut Steps) {
        let now = cx.now();
        let Some(worker) = cx.children.worker(id) else { return };
        if case.stage != Stage::Leaving {
            let has_drained = worker.load().is_some_and(|load| load.requests + load.stuck == 0);
            if !has_drained || worker.is_held() {
                return case.enter(Stage::Draining, false);
            }
            case.enter(Stage::Leaving, worker.only_holds_streams());
        }
        let Some(mut sight) = case.look(worker, plan.waits().promotion_step, now, steps) else { return };
        sight.pins.retain(|pin| self.is_missed(pin));
        case.found(sight.pins, now);
        if case.pins.is_empty() {
            steps.change(id, Change::HandOver { is_known_free: sight.is_whole });
        } else if case.looks >= LOOKS && has_place(worker, plan) && cx.lifecycle.is_running() {
            steps.change(id, Change::BringBack);
            case.stage = Stage::Checking;
            case.next_try.fail(now);
            self.keep(id, case, cx, steps);
        } else if case.looks >= LOOKS {
            steps.change(id, Change::Pin(case.pins.first().map(|pin| pin.what.clone())));
        }
    }

    fn is_missed(&self, pin: &Pin) -> bool {
        !self.ended_by_hooks.contains(&pin.what)
    }

    /// The worker stays in its place.
    fn keep(&self, id: ChildId, case: &Case, cx: &Context, steps: &mut Steps) {
        let Some((worker, pin)) = cx.children.worker(id).zip(case.pins.first()) else { return };
        if worker.pin().is_none() {
            let event = log::info("pinned", format!("{worker} keeps its place, since it has {}", pin.what));
            steps.log(worker.describe(event).data("pin", &pin.what));
        }
        steps.change(id, Change::Pin(Some(pin.what.clone())));
        for route in case.pins.iter().filter_map(|pin| pin.route.as_ref()) {
            route.learn(|known| known.pins = true);
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let looks = self.cases.values().flat_map(|case| [case.next_look.end(), case.next_try.end()]);
        looks.flatten().chain(self.waiting.iter().map(|&(.., until)| until))
    }
}

/// Whether a refork, and nothing more urgent, wants the worker's place.
pub fn is_wanted(worker: &Worker, plan: &Plan) -> bool {
    match worker.reason() {
        Some(Reason::Heir) => true,
        None | Some(Reason::Roll | Reason::Undo) => plan.has_reforked_since(worker),
        Some(_) => false,
    }
}

/// Of an old worker, in memory. An unused one counts as large, since a request would make it warm up alone.
pub fn cost_of_keeping(worker: &Worker, cx: &Context) -> u64 {
    if worker.is_unused() { LARGE } else { cx.surveys.memory(worker.id).private_bytes }
}

fn is_displaced(worker: &Worker) -> bool {
    worker.reason() == Some(Reason::Heir)
}

fn has_place(worker: &Worker, plan: &Plan) -> bool {
    !worker.extra
        && !worker.is_half_shut_down
        && plan.slots().contains(&worker.slot)
        && is_wanted(worker, plan)
}
