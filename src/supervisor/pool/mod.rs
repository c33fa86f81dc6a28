//! One pool of workers, and its way from one mold to the next.
//!
//! The [`Policy`] says when a refork is due and picks a worker, a promotion turns that into a mold, and a roll
//! moves the [`Plan`] onto it, whereupon the [`Spawner`] replaces the workers that the [`Handover`] lets go. The
//! [`Trial`] judges the result. The pool only hands each part's outcome to the next: here for its workers and
//! requests, and in [`promoting`] and [`rolling`] for each step of its [`Phase`].

mod blockage;
mod control;
mod elastic;
mod handover;
mod heir;
mod memory;
mod phase;
mod plan;
mod policy;
mod promoting;
mod promotion;
mod roll;
mod rolling;
mod sizing;
mod spawner;
mod succession;
mod trial;
mod warm_up;

use std::time::Instant;

use blockage::Obstacle;
use control::Control;
use handover::Handover;
use memory::MemoryLimits;
use phase::Phase;
pub use plan::Plan;
use policy::Policy;
use promotion::Promotion;
use roll::Roll;
use sizing::{Resize, Sizing};
pub use spawner::Trouble;
use spawner::{Spawner, Wishes};
use succession::Succession;
use trial::Trial;
pub use warm_up::Warmed;
use warm_up::{Traffic, WarmUp};

use super::bursts::Allowance;
use super::children::{Child, Children, Departure, Worker};
use super::context::Context;
use super::messages::{Action, Count, Exit, Outcome, WarmUpAnswer};
use super::reason::{Cause, Reason};
use super::release::Template;
use super::timers::Timers;
use crate::child_id::ChildId;
use crate::config::Workers;
use crate::dispatch::{Collects, Lane, Model};
use crate::protocol::Ready;
use crate::routes::Route;
use crate::{log, status};

pub struct Pool {
    plan: Plan,
    phase: Phase,
    policy: Policy,
    /// Of the plan's mold, unless that has none to go back to.
    trial: Option<Trial>,
    control: Control,
    spawner: Spawner,
    handover: Handover,
    succession: Succession,
    memory: MemoryLimits,
    sizing: Sizing,
    traffic: Traffic,
    answers: u64,
}

impl Pool {
    pub fn new(template: Template, children: &mut Children) -> Self {
        Self {
            plan: Plan::new(template, children),
            phase: Phase::Serving,
            policy: Policy::default(),
            trial: None,
            control: Control::default(),
            spawner: Spawner::default(),
            handover: Handover::default(),
            succession: Succession::default(),
            memory: MemoryLimits::default(),
            sizing: Sizing::default(),
            traffic: Traffic::default(),
            answers: 0,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn warm_up(&self) -> Option<&WarmUp> {
        self.phase.warm_up()
    }

    /// The present one, those that the pool may go back to, and those of a warm-up.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let (roll, warm_up) = (self.phase.roll(), self.phase.warm_up());
        let templates = [
            Some(self.plan.template()),
            self.older_mold(),
            roll.and_then(|roll| roll.cold_mold.as_ref()),
            roll.and_then(|roll| roll.earlier_trial.as_ref()?.control()),
            warm_up.map(|warm_up| warm_up.plan().template()),
            warm_up.and_then(WarmUp::promoted),
        ];
        templates.into_iter().flatten()
    }

    pub fn serves(&self, cx: &Context) -> bool {
        let only_runs_jobs = self.plan.size() == 0 && self.plan.mold(&cx.children).is_some();
        only_runs_jobs
            || cx.children.workers(self.plan.pool()).any(|worker| worker.is_active() && !worker.extra)
    }

    pub fn can_fork(&self, cx: &Context) -> bool {
        self.plan.mold(&cx.children).is_some() && !self.spawner.is_failing()
    }

    /// Whether workers are still being moved onto a new mold.
    pub fn is_rolling(&self) -> bool {
        self.phase.roll().is_some_and(Roll::is_moving)
    }

    pub fn is_reloading(&self) -> bool {
        self.phase.roll().is_some_and(|roll| roll.cause() == Cause::Reload)
            || self.warm_up().is_some_and(WarmUp::is_reload)
    }

    pub fn has_memory_suspect(&self, cx: &Context) -> bool {
        self.memory.has_suspect(&cx.children)
    }

    /// Of the step that would give way to a burst now.
    pub fn allowance_in_use(&self) -> Option<Allowance> {
        let roll = self.phase.roll().filter(|roll| roll.is_moving()).map(Roll::allowance);
        self.phase.promotion().and_then(Promotion::allowance_in_use).or(roll)
    }

    /// Of the refork that the child is tidying its heap for.
    pub fn allowance_of(&self, child: &Child) -> Option<Allowance> {
        if child.is_starting() {
            self.phase.promotion()?.allowance_of(child.id)
        } else if self.phase.promotion().is_some_and(|it| !it.vacated_slots().is_empty()) {
            // The promotion waits for this exit, with a worker less.
            Some(Allowance::NONE)
        } else {
            self.phase.roll().map(Roll::allowance).filter(|_| child.is_leaving())
        }
    }

    pub fn set_timers(&self, cx: &Context, timers: &mut Timers) {
        timers.set(self.policy.deadlines(&self.plan));
        timers.set(self.allowance_in_use().and_then(|allowance| cx.bursts.end_of(allowance)));
        timers.set(self.phase.promotion().map(Promotion::deadline));
        timers.set(self.warm_up().into_iter().flat_map(WarmUp::deadlines));
        timers.set(self.trial.iter().flat_map(Trial::deadlines));
        timers.set(self.control.deadlines(&cx.children));
        timers.set(self.succession.deadlines());
        timers.set(self.handover.deadlines());
        timers.set(self.spawner.deadline().into_iter().chain(self.sizing.deadline()));
    }

    pub fn status(&self, cx: &Context) -> status::Pool {
        let (settings, standing) = (self.plan.settings(), self.policy.status(&self.plan, cx));
        let in_state = |state: &str, reason: Option<&str>| status::Promotion {
            state: state.into(),
            threshold: standing.threshold,
            reason: reason.map(String::from),
        };
        let range = self.plan.range().unwrap_or(Workers::exactly(self.plan.size()));
        status::Pool {
            name: settings.name.clone(),
            paths: settings.paths.clone(),
            workers: self.plan.size(),
            least_workers: range.least,
            most_workers: range.most,
            last_scaling: self.sizing.last_change().map(String::from),
            threads: settings.threads,
            fibers: settings.fibers,
            tasks: if self.plan.template().lineage.is_asgi() { settings.tasks } else { 0 },
            generation: self.plan.template().generation,
            mold: self.plan.mold(&cx.children).and_then(|mold| cx.surveys.status_of(mold)),
            promotion: match &self.phase {
                Phase::Serving => standing.clone(),
                Phase::Warming(_) => in_state("warming", None),
                Phase::Promoting(..) => in_state("promoting", self.policy.setback()),
                Phase::Rolling(roll) => {
                    in_state(if roll.is_moving() { "rolling" } else { "probation" }, None)
                }
            },
            kept_routes: self.succession.heir().kept_routes().map(ToString::to_string).collect(),
            ..status::Pool::default()
        }
    }
}

/// Requests and workers.
impl Pool {
    pub fn lane(&mut self, route: &Route, children: &Children) -> Lane {
        let heir = self.succession.heir().appointment().and_then(|heir| children.worker(heir.worker));
        let kept = self.succession.is_kept(route);
        Lane {
            kept,
            pins: (kept || route.known().pins) && !self.succession.is_blocked(),
            new_to_heir: heir.is_some_and(|heir| heir.lacks(route)),
            control: self
                .control
                .worker()
                .and(self.trial.as_mut())
                .is_some_and(|trial| trial.take_turn(route)),
            trickle: !kept && self.phase.warm_up_mut().is_some_and(|warm_up| warm_up.offers(route)),
            warm_up: false,
        }
    }

    /// This and the next two return whether there may be a next step.
    pub fn dispatched(&mut self, worker: &mut Worker, route: &Route, now: Instant) -> bool {
        if let Some(trial) = &mut self.trial {
            trial.dispatched(worker.epoch, route);
        }
        if let Some(warm_up) = self.phase.warm_up_mut() {
            warm_up.dispatched(worker, route);
        }
        self.succession.dispatched(worker, route, now)
    }

    pub fn responded(&mut self, worker: &Worker, route: &Route, outcome: Outcome, now: Instant) -> bool {
        if outcome != Outcome::Unknown && self.warm_up().and_then(WarmUp::canary) != Some(worker.id) {
            self.traffic.count(now);
        }
        let is_news = self.trial.as_mut().is_some_and(|it| it.responded(worker.epoch, route, outcome, now))
            | self.phase.warm_up_mut().is_some_and(|it| it.responded(worker, route, outcome, now));
        if outcome.is_answer() {
            self.answers += 1;
            route.learn(|known| {
                (known.answers, known.last_answer) = (known.answers.saturating_add(1), self.answers);
                if outcome == Outcome::Redirected {
                    known.first_redirect.get_or_insert(now);
                } else {
                    known.has_given_page = true;
                }
            });
        }
        is_news
    }

    pub fn is_milestone(&self, requests: u64) -> bool {
        self.policy.is_milestone(requests, &self.plan)
    }

    pub fn on_warm_up_answer(&mut self, worker: ChildId, answer: &WarmUpAnswer, now: Instant) {
        if let Some(warm_up) = self.phase.warm_up_mut() {
            warm_up.on_answer(worker, answer, now);
        }
    }

    /// Compiling early makes a cold worker much larger and slower, so of a boot's workers only one does, and heirs.
    pub fn starts_plain(&self, id: ChildId, cx: &Context) -> bool {
        let Some(worker) = cx.children.worker(id) else { return false };
        let is_early_peer = |peer: &Worker| {
            peer.id != id
                && peer.epoch == worker.epoch
                && peer.pid().is_some()
                && !peer.is_leaving()
                && !peer.is_plain
        };
        worker.may_compile_early()
            && worker.generation == 0
            && !worker.extra
            && !self.succession.heir().is_displacing()
            && (self.succession.is_blocked() || cx.children.workers(worker.pool).any(is_early_peer))
    }

    pub fn on_worker_ready(&mut self, id: ChildId, ready: &Ready, cx: &mut Context) {
        let Some(worker) = cx.children.worker(id) else { return };
        let (pool, settings) = (worker.pool, worker.settings());
        let has_served = |peer: &Worker| peer.epoch == worker.epoch && peer.is_active() && peer.has_served();
        let model = Model {
            capacity: settings.capacity(ready.asgi),
            event_loop: settings.fibers > 0 || ready.asgi,
            has_tasks: ready.asgi,
            collects: match (ready.collects, ready.asgi) {
                (false, _) => Collects::Never,
                (true, true) => Collects::WhenProbed,
                (true, false) => Collects::WhenItPays,
            },
            cold: worker.generation == 0 && self.policy.threshold(&self.plan).is_some(),
            // Until one worker of a new mold has served, each goes first, so that a bad mold shows early.
            spare: cx.children.workers(pool).any(has_served),
        };
        self.policy.worker_started(cx.now() - worker.born);
        cx.tick.log(worker.describe(log::info("worker_ready", format!("{worker} is ready"))));
        cx.tick.act(Action::Enlist { worker: id, pool, model });
        let predecessor = cx.ask(|cx, steps| self.spawner.worker_is_ready(id, &self.plan, cx, steps));
        if let Some(old) = predecessor {
            cx.ask(|cx, steps| self.handover.replaced(old, id, cx, steps));
        }
    }

    /// The app has marked a worker as never to be promoted, on a request.
    pub fn on_marked(&mut self, worker: &Worker, now: Instant) {
        self.succession.unfit(worker, worker.mark().as_ref().map(Obstacle::of).as_slice(), now);
    }

    pub fn on_measured(&mut self, child: ChildId, is_first_look: bool, cx: &mut Context) {
        cx.ask(|cx, steps| self.memory.enforce(child, is_first_look, &self.plan, cx, steps));
    }

    pub fn on_worker_gone(&mut self, worker: &Worker, gone: &Departure, cx: &mut Context) -> Option<Trouble> {
        self.memory.forget(worker.id);
        if worker.pid().is_some() {
            cx.tick.act(Action::Count(worker.pool, Count::Exit(gone.reason)));
        }
        // `SIGKILL` comes from outside, and says nothing about the mold.
        let crashed = matches!(gone.reason, Reason::Crash | Reason::Protocol)
            && gone.exit != Exit::Signal(libc::SIGKILL);
        let failed_to_start = !worker.was_ready() && gone.reason.is_abrupt();
        let what = if failed_to_start { "failed to start" } else { "crashed" };
        let strike = (crashed || failed_to_start).then(|| format!("new workers {what}: {}", gone.fault));
        if let Some(warm_up) = self.phase.warm_up_mut().filter(|it| it.canary() == Some(worker.id)) {
            warm_up.on_canary_gone(strike);
            return None;
        }
        let strike = strike.filter(|_| self.plan.outdated(worker).is_none())?;
        if let (Phase::Rolling(_), Some(trial)) = (&self.phase, &mut self.trial) {
            trial.strike(strike);
        }
        if !failed_to_start {
            self.spawner.worker_crashed(worker, cx);
            return None;
        }
        let trouble =
            cx.ask(|cx, steps| self.spawner.start_failed(worker, &gone.fault, &self.plan, cx, steps));
        if let Some(Trouble::Retrying { gave_up_mold: true }) = trouble {
            self.policy.put_off(cx.now());
        }
        trouble
    }

    pub fn scale(&mut self, workers: usize, cx: &mut Context) {
        cx.ask(|_, steps| self.sizing.scale(workers, &self.plan, steps));
        self.plan.scale(workers, &mut cx.children);
    }

    pub fn is_short_of(&mut self, requests: usize, now: Instant) {
        self.sizing.is_short_of(requests, now);
    }

    pub fn advance_workers(&mut self, cx: &mut Context) {
        if cx.lifecycle.is_running() {
            match cx.ask(|cx, steps| self.sizing.advance(self.phase.is_serving(), &self.plan, cx, steps)) {
                Some(Resize::To(size)) => self.plan.resize(size, &mut cx.children),
                Some(Resize::Drop(slot)) => self.plan.drop_slot(slot, &mut cx.children),
                None => {}
            }
        }
        let allowance = self.phase.roll().map(Roll::allowance);
        let gives_way = allowance.is_some_and(|it| cx.bursts.holds_up(it, cx.now()));
        let most_looks = if gives_way { 0 } else { spawner::surge(&self.plan, cx).max(1) };
        cx.ask(|cx, steps| self.handover.advance(most_looks, &self.plan, cx, steps));
        let heir = self.succession.heir().appointment().filter(|heir| heir.extra).map(|heir| heir.worker);
        let (control, canary) = (self.control.worker(), self.warm_up().and_then(WarmUp::canary));
        let wishes = Wishes {
            reserved: match self.warm_up() {
                Some(warm_up) if !warm_up.is_reload() => self.plan.slots(),
                Some(warm_up) if spawner::surge(warm_up.plan(), cx) == 0 => {
                    warm_up.plan().slots().get(..1).unwrap_or_default()
                }
                _ => self.phase.promotion().map_or(&[], Promotion::vacated_slots),
            },
            kept: [heir, control, canary],
            allowance,
            is_tight: self.phase.roll().is_some_and(Roll::is_tight),
            handover: &self.handover,
        };
        if !cx.lifecycle.is_ending_children() {
            cx.ask(|cx, steps| self.spawner.advance(&self.plan, &wishes, cx, steps));
        }
        cx.ask(|cx, steps| self.succession.assign_duties(control, canary, &self.plan, cx, steps));
    }
}
