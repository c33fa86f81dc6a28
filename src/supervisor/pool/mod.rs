//! One pool of workers, and its way from one generation to the next.
//!
//! The [`Schedule`] says when a refork is due, [`candidates`] picks a worker, a [`Promotion`] turns it into
//! a mold, and a [`Roll`] moves the [`Plan`] onto that mold, whereupon the [`Spawner`] replaces the workers
//! that the [`Handover`] lets go. Each of them hands its result back to the pool, which gives it to the next.

mod blockage;
mod candidates;
mod elastic;
mod handover;
mod healing;
mod heir;
mod memory;
mod plan;
mod probation;
mod promotion;
mod roll;
mod safeguards;
mod schedule;
mod setbacks;
mod sizing;
mod spawner;
mod status;
mod takeover;
mod warm_up;

use std::time::Instant;

use blockage::Obstacle;
use handover::Handover;
use memory::{Bloat, MemoryLimits};
pub use plan::Plan;
pub use promotion::Motive;
use promotion::{Failure, Promotion};
pub use roll::Progress;
use roll::Roll;
use safeguards::Safeguards;
use schedule::Schedule;
use setbacks::Setbacks;
use sizing::Sizing;
pub use spawner::Trouble;
use spawner::{Spawner, Wishes};
pub use warm_up::Warmed;
use warm_up::{Traffic, WarmUp};

use super::boots::{Purpose, Question};
use super::bursts::Allowance;
use super::children::{Child, Departure, Worker};
use super::context::Context;
use super::messages::{Action, Count, Exit, Outcome, Ticket};
use super::reason::{Cause, Reason};
use super::release::Template;
use super::timers::{Timer, Timers};
use crate::child_id::ChildId;
use crate::config::After;
use crate::dispatch::{Collects, Lane, Model};
use crate::fitness::Holdings;
use crate::log;
use crate::protocol::{Fault, Ready, Report};
use crate::routes::Route;

/// Requests after which a worker is warm, however high the threshold.
const WARM: u64 = 100;

pub struct Pool {
    plan: Plan,
    schedule: Schedule,
    promotion: Option<Promotion>,
    roll: Option<Roll>,
    spawner: Spawner,
    handover: Handover,
    safeguards: Safeguards,
    setbacks: Setbacks,
    memory: MemoryLimits,
    sizing: Sizing,
    warm_up: Option<WarmUp>,
    traffic: Traffic,
}

impl Pool {
    pub fn new(template: Template, cx: &mut Context) -> Self {
        Self {
            plan: Plan::new(template, &mut cx.children),
            schedule: Schedule::default(),
            promotion: None,
            roll: None,
            spawner: Spawner::default(),
            handover: Handover::default(),
            safeguards: Safeguards::default(),
            setbacks: Setbacks::default(),
            memory: MemoryLimits::default(),
            sizing: Sizing::default(),
            warm_up: None,
            traffic: Traffic::default(),
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The present one, those that a roll may go back to, and the one that is warming up.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let past = self.roll.iter().flat_map(|roll| roll.retreat().into_iter().chain([roll.fallback()]));
        past.chain([self.plan.template()]).chain(self.warm_up.iter().map(|it| it.plan().template()))
    }

    pub fn uses_mold(&self, mold: ChildId) -> bool {
        self.templates().any(|template| template.mold == Some(mold))
            || self.safeguards.healing().mold() == Some(mold)
            || self.warm_up.as_ref().and_then(WarmUp::promoted) == Some(mold)
    }

    pub fn serves(&self, cx: &Context) -> bool {
        cx.children.workers(self.plan.pool()).any(|worker| worker.is_active() && !worker.extra)
    }

    pub fn can_fork(&self, cx: &Context) -> bool {
        self.plan.mold(&cx.children).is_some() && !self.spawner.is_failing()
    }

    /// Whether workers are still being moved onto a new mold.
    pub fn is_rolling(&self) -> bool {
        self.roll.as_ref().is_some_and(Roll::is_moving)
    }

    pub fn is_reloading(&self) -> bool {
        self.roll.as_ref().is_some_and(|roll| roll.cause() == Cause::Reload)
            || self.warm_up.as_ref().is_some_and(WarmUp::is_reload)
    }

    pub fn has_memory_suspect(&self, cx: &Context) -> bool {
        self.memory.has_suspect(&cx.children)
    }

    /// Those of the steps that would give way to a burst now.
    pub fn allowances_in_use(&self) -> impl Iterator<Item = Allowance> {
        let roll = self.roll.as_ref().filter(|roll| roll.is_moving()).map(Roll::allowance);
        self.promotion.as_ref().and_then(Promotion::allowance_in_use).into_iter().chain(roll)
    }

    /// Of the refork that the child is tidying its heap for.
    pub fn allowance_of(&self, child: &Child) -> Option<Allowance> {
        if child.is_starting() {
            self.promotion.as_ref()?.allowance_of(child.id)
        } else {
            self.roll.as_ref().map(Roll::allowance).filter(|_| child.is_leaving())
        }
    }

    pub fn set_timers(&self, cx: &Context, timers: &mut Timers) {
        timers.set(Timer::Schedule, self.schedule.not_before(&self.plan.settings().refork));
        timers.set(Timer::GivingWay, self.allowances_in_use().filter_map(|it| cx.bursts.end_of(it)));
        self.promotion.iter().for_each(|promotion| promotion.set_timers(timers));
        self.roll.iter().for_each(|roll| roll.set_timers(timers));
        self.warm_up.iter().for_each(|warm_up| warm_up.set_timers(timers));
        self.spawner.set_timers(timers);
        self.handover.set_timers(timers);
        self.sizing.set_timers(timers);
        self.safeguards.set_timers(timers);
        self.setbacks.set_timers(timers);
    }
}

/// Requests and workers.
impl Pool {
    pub fn lane(&mut self, route: &Route) -> Lane {
        let lane = self.safeguards.lane(route);
        let pins = (lane.kept || self.handover.pins(route)) && !self.safeguards.is_blocked();
        Lane { pins, trickle: !lane.kept && self.warm_up.as_mut().is_some_and(|it| it.offers(route)), ..lane }
    }

    /// This and the next two return whether there may be a next step.
    pub fn dispatched(&mut self, worker: &mut Worker, route: &Route, now: Instant) -> bool {
        self.safeguards.dispatched(worker, route, now)
    }

    pub fn responded(&mut self, worker: &Worker, route: &Route, outcome: Outcome, now: Instant) -> bool {
        let understudy = self.warm_up.as_ref().and_then(WarmUp::understudy);
        if outcome != Outcome::Unknown && understudy != Some(worker.id) {
            self.traffic.count(now);
        }
        if let Some(warm_up) = &mut self.warm_up {
            return warm_up.responded(worker.id, route, outcome, now);
        }
        let is_clean = self.safeguards.healing().worker() == Some(worker.id);
        let roll = self.roll.as_mut().filter(|_| !is_clean);
        self.safeguards.responded(worker, route, outcome, &self.plan, now)
            | roll.is_some_and(|roll| roll.responded(self.plan.outdated(worker).is_none(), outcome, now))
    }

    pub fn is_milestone(&self, requests: u64) -> bool {
        self.threshold().is_some_and(|threshold| requests == threshold || requests == threshold.min(WARM))
            || self.schedule.is_milestone(requests)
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
            && !self.safeguards.heir().is_displacing()
            && (self.safeguards.is_blocked() || cx.children.workers(worker.pool).any(is_early_peer))
    }

    pub fn on_worker_ready(&mut self, id: ChildId, ready: &Ready, cx: &mut Context) {
        let Some(worker) = cx.children.worker(id) else { return };
        let (pool, settings) = (worker.pool, worker.settings());
        let has_served = |peer: &Worker| peer.epoch == worker.epoch && peer.is_active() && peer.has_served();
        let model = Model {
            capacity: settings.capacity(ready.asgi),
            event_loop: settings.fibers > 0 || ready.asgi,
            collects: match (ready.collects, ready.asgi) {
                (false, _) => Collects::Never,
                (true, true) => Collects::WhenProbed,
                (true, false) => Collects::WhenItPays,
            },
            cold: worker.generation == 0 && self.threshold().is_some(),
            // Until one worker of a new mold has served, each goes first, so that a bad mold shows early.
            spare: cx.children.workers(pool).any(has_served),
        };
        self.schedule.spend(cx.now() - worker.born);
        cx.tick.log(worker.describe(log::info("worker_ready", format!("{worker} is ready"))));
        cx.tick.act(Action::Enlist { worker: id, pool, model });
        let predecessor = self.spawner.worker_is_ready(id, &self.plan, cx).and_then(|id| cx.children.get(id));
        if let Some(displaced) = predecessor.filter(|worker| worker.reason() == Some(Reason::Heir)) {
            self.handover.hold_heir(id, displaced.id, cx);
        }
    }

    /// The app has marked a worker as never to be promoted, on a request.
    pub fn on_marked(&mut self, worker: &Worker, now: Instant) {
        self.safeguards.unfit(worker, worker.mark().as_ref().map(Obstacle::of).as_slice(), now);
    }

    pub fn on_measured(&mut self, child: ChildId, is_first_look: bool, cx: &mut Context) {
        self.memory.enforce(child, is_first_look, &self.plan, cx);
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
        if let Some(warm_up) = self.warm_up.as_mut().filter(|it| it.understudy() == Some(worker.id)) {
            warm_up.on_understudy_gone(strike);
            return None;
        }
        let strike = strike.filter(|_| self.plan.outdated(worker).is_none())?;
        if let Some(roll) = &mut self.roll {
            roll.strike(strike);
        }
        if !failed_to_start {
            self.spawner.worker_crashed(worker, cx);
            return None;
        }
        let trouble = self.spawner.start_failed(worker, &gone.fault, &self.plan, cx);
        if let Some(Trouble::Retrying { gave_up_mold: true }) = trouble {
            self.setbacks.put_off(cx.now());
        }
        trouble
    }

    pub fn scale(&mut self, workers: usize, cx: &mut Context) {
        self.sizing.scale(workers, &mut self.plan, cx);
    }

    pub fn is_short_of(&mut self, requests: usize, now: Instant) {
        self.sizing.is_short_of(requests, now);
    }

    pub fn advance_workers(&mut self, cx: &mut Context) {
        if cx.lifecycle.is_running() {
            let may_shrink = self.promotion.is_none() && self.roll.is_none() && self.warm_up.is_none();
            self.sizing.advance(may_shrink, &mut self.plan, cx);
        }
        self.handover.advance(&self.plan, cx);
        let (roll, heir) = (self.roll.as_ref(), self.safeguards.heir().appointment());
        let understudy = self.warm_up.as_ref().and_then(WarmUp::understudy);
        let wishes = Wishes {
            reserved: match &self.warm_up {
                Some(warm_up) if !warm_up.is_reload() => self.plan.slots(),
                Some(warm_up) if spawner::surge(warm_up.plan(), cx) == 0 => &warm_up.plan().slots()[..1],
                _ => &[],
            },
            kept: [
                roll.and_then(Roll::baseline),
                heir.filter(|heir| heir.extra).map(|heir| heir.worker),
                self.safeguards.healing().worker(),
                understudy,
            ],
            holds_roll: roll.is_some_and(Roll::is_comparing),
            allowance: roll.map(Roll::allowance),
            handover: &self.handover,
        };
        if !cx.lifecycle.is_ending_children() {
            self.spawner.advance(&self.plan, &wishes, cx);
        }
        self.safeguards.assign_duties(understudy, &self.plan, cx);
    }
}

/// The next mold.
impl Pool {
    /// Requests by one worker that end this generation.
    fn threshold(&self) -> Option<u64> {
        let threshold =
            self.schedule.threshold(&self.plan.settings().refork.after, self.plan.template().generation);
        threshold.filter(|_| !self.is_left_alone() && !self.safeguards.healing().has_stopped_reforks())
    }

    fn is_left_alone(&self) -> bool {
        self.plan.settings().is_left_alone_with(self.plan.size())
    }

    /// Requests that a worker must have served to be promoted automatically.
    fn warmth(&self) -> u64 {
        self.threshold().map_or(0, |threshold| threshold.min(WARM))
    }

    fn warm_heir(&self, cx: &Context) -> Option<ChildId> {
        let heir = cx.children.worker(self.safeguards.heir().appointment()?.worker)?;
        (heir.requests() >= self.warmth()).then_some(heir.id)
    }

    /// Why no automatic promotion may start now, whatever the request counts.
    fn hindrance(&self, cx: &Context) -> Option<String> {
        let is_free =
            |it: &Worker| it.is_active() && !it.extra && it.pin().is_none() && !cx.surveys.has_streams(it.id);
        if self.plan.is_met(&cx.children) && !cx.children.workers(self.plan.pool()).any(is_free) {
            Some("every worker has a stream, a job or something else that it would lose".into())
        } else if cx.boots.is_busy() {
            Some("a new lineage is on its way".into())
        } else {
            self.setbacks.last().filter(|_| self.setbacks.is_frozen()).map(String::from)
        }
    }

    /// Whether it is time for the next generation, if a worker is fit to be its mold.
    fn has_reached_threshold(&self, cx: &Context) -> bool {
        let has_served =
            |threshold| cx.children.workers_from(self.plan.template()).any(|it| it.warmth() >= threshold);
        self.threshold().is_some_and(has_served)
            && self.schedule.not_before(&self.plan.settings().refork).is_none_or(|time| cx.now() >= time)
            && self.hindrance(cx).is_none()
    }

    fn let_jit_ripen(&mut self, cx: &Context) {
        let Some(threshold) = self.threshold() else { return };
        let workers = || cx.children.workers_from(self.plan.template());
        if workers().any(|it| it.warmth() >= threshold && it.may_compile_early()) {
            self.schedule.ripen(workers().map(Worker::requests).sum(), cx.now());
        }
    }

    fn is_candidate_ready(&self, cx: &Context) -> bool {
        let (heir, may_promote) = (self.safeguards.heir(), self.setbacks.may_promote(cx.now()));
        match self.warm_heir(cx) {
            Some(_) => may_promote || heir.is_awaited(),
            None => may_promote && heir.warming_until().is_none_or(|time| cx.now() >= time),
        }
    }

    /// Everything that may lead to a new mold. The server is running.
    pub fn advance_molds(&mut self, cx: &mut Context) {
        self.recover(cx);
        if let Some((mold, detail)) = self.safeguards.advance_healing(self.roll.is_some(), &self.plan, cx) {
            self.begin_roll(mold, Motive::new(Cause::Healing, detail), cx);
        }
        self.schedule.advance(&self.plan, self.roll.as_ref().and_then(|roll| roll.fallback().mold), cx);

        self.let_jit_ripen(cx);
        let is_due = self.roll.is_none() && self.promotion.is_none() && self.has_reached_threshold(cx);
        let reforks = self.threshold().is_some() && !self.setbacks.is_frozen();
        self.safeguards.advance_heir(reforks, is_due, &self.plan, cx);
        if self.promotion.as_ref().is_some_and(|promotion| promotion.wants_candidate(cx)) {
            self.choose_candidate(cx);
        } else if self.promotion.is_some() {
            self.step_promotion(cx, Promotion::advance);
        } else if is_due && self.plan.is_met(&cx.children) && self.is_candidate_ready(cx) {
            let is_auto = self.plan.settings().refork.after == After::Auto;
            self.promotion =
                Some(Promotion::begin(if is_auto { Cause::Auto } else { Cause::Threshold }, &self.plan, cx));
        }
    }

    pub fn promote(&mut self, ticket: Ticket, cx: &mut Context) -> Result<(), String> {
        if cx.boots.is_busy() {
            return Err("no promotion: a new lineage is on its way".into());
        }
        if self.roll.as_ref().is_some_and(|roll| !roll.may_end()) {
            return Err("no promotion: the pool is still moving onto its last one".into());
        }
        if self.promotion.is_none() {
            self.pass_roll(cx);
        }
        self.promotion
            .get_or_insert_with(|| Promotion::begin(Cause::Command, &self.plan, cx))
            .add_ticket(ticket);
        Ok(())
    }

    fn choose_candidate(&mut self, cx: &mut Context) {
        let Some(cause) = self.promotion.as_ref().map(Promotion::cause) else { return };
        let is_automatic = matches!(cause, Cause::Auto | Cause::Threshold);
        let least_requests = if is_automatic { self.warmth() } else { 0 };
        let choice = candidates::choose(&self.plan, self.warm_heir(cx), least_requests, cx);
        let inherits_bloat = cause != Cause::Recovery && self.plan.template().generation > 0;
        let failure = match (choice.chosen, choice.passed_over) {
            (_, Some((_, Bloat::PastMoldLimit { .. }, why))) if inherits_bloat && self.begin_renewal(cx) => {
                format!("{why}, so a clean lineage is due").into()
            }
            (Some(worker), _) if is_automatic && !memory::has_room_to_promote(worker, cx) => {
                "the memory limit has no room for a new mold".into()
            }
            (Some(worker), _) => return self.nominate(worker, cx),
            (None, Some((worker, Bloat::Outlier { .. }, why))) => {
                Failure { why, unfit: Some((worker, Vec::new())) }
            }
            (None, Some((.., why))) => why.into(),
            (None, None) => candidates::why_none(&self.plan, cx).into(),
        };
        self.fail_promotion(failure, cx);
    }

    fn nominate(&mut self, worker: ChildId, cx: &mut Context) {
        let (threshold, requests) = (self.threshold(), cx.children.get(worker).map_or(0, Child::requests));
        let Some(promotion) = &mut self.promotion else { return };
        if promotion.cause() == Cause::Auto {
            self.schedule.promoting(requests);
        }
        self.safeguards.promoting(worker);
        promotion.nominate(worker, threshold, &self.plan, cx);
    }

    pub fn on_candidate_report(&mut self, worker: ChildId, report: Report, cx: &mut Context) {
        self.step_promotion(cx, |promotion, plan, cx| promotion.on_report(worker, report, plan, cx));
    }

    pub fn on_candidate_inspected(&mut self, worker: ChildId, holdings: Option<&Holdings>, cx: &mut Context) {
        self.step_promotion(cx, |promotion, plan, cx| promotion.on_inspected(worker, holdings, plan, cx));
    }

    pub fn on_promoted_mold_spawned(&mut self, mold: ChildId, cx: &mut Context) {
        self.step_promotion(cx, |promotion, _, cx| promotion.on_mold_spawned(mold, cx));
    }

    pub fn on_promoted_mold_ready(&mut self, mold: ChildId, cx: &mut Context) {
        let Some(mut promotion) = self.promotion.take() else { return };
        self.handover.hooks_have_ended(promotion.take_ended_pins().into_iter());
        if let Some(worker) = promotion.candidate().and_then(|id| cx.children.worker(id)) {
            self.safeguards.promoted(worker);
        }
        let motive = promotion.succeed(cx);
        match &mut self.warm_up {
            Some(warm_up) => warm_up.end(Warmed::Promoted(mold)),
            None => self.begin_roll(mold, motive, cx),
        }
    }

    pub fn on_mold_gone(&mut self, mold: ChildId, fault: &Fault, cx: &mut Context) {
        if self.promotion.as_ref().is_some_and(|promotion| promotion.allowance_of(mold).is_some()) {
            self.fail_promotion(format!("the new mold failed to start: {fault}").into(), cx);
        }
    }

    fn step_promotion(
        &mut self,
        cx: &mut Context,
        step: impl FnOnce(&mut Promotion, &Plan, &mut Context) -> Result<(), Failure>,
    ) {
        let plan = self.warm_up.as_ref().map_or(&self.plan, WarmUp::plan);
        if let Some(Err(failure)) = self.promotion.as_mut().map(|promotion| step(promotion, plan, cx)) {
            self.fail_promotion(failure, cx);
        }
    }

    fn fail_promotion(&mut self, Failure { why, unfit }: Failure, cx: &mut Context) {
        let Some(promotion) = self.promotion.take() else { return };
        let unfit = unfit.and_then(|(worker, obstacles)| Some((cx.children.worker(worker)?, obstacles)));
        if let Some((worker, obstacles)) = &unfit {
            self.safeguards.unfit(worker, obstacles, cx.now());
        }
        let is_blocked = unfit.is_some() && self.safeguards.is_blocked() && self.threshold().is_some();
        self.warm_up.iter_mut().for_each(|warm_up| warm_up.end(Warmed::Cold));
        let tickets = promotion.abort(true, cx);
        if is_blocked {
            self.setbacks.blocked(&why, self.plan.template(), &mut cx.tick);
        } else {
            self.setbacks.promotion_failed(&why, self.plan.template(), &mut cx.tick);
        }
        cx.tick.answer(tickets, &Err(format!("no promotion: {why}")));
    }

    fn cancel_promotion(&mut self, why: &str, cx: &mut Context) {
        let tickets = self.promotion.take().map(|promotion| promotion.abort(false, cx)).unwrap_or_default();
        cx.tick.answer(tickets, &Err(format!("no promotion: {why}")));
    }
}

/// Generation-0 molds.
impl Pool {
    fn needs_mold(&self, cx: &Context) -> bool {
        self.plan.mold(&cx.children).is_none_or(|mold| mold.reason().is_some())
            || cx.roots.is_lost(self.plan.template().lineage.number, &cx.children)
    }

    /// Replaces a lost mold: from a warm worker where the app is known to bear that, or else by a clean one.
    fn recover(&mut self, cx: &mut Context) {
        let is_busy = self.promotion.is_some()
            || self.roll.is_some()
            || cx.boots.under_way() == Some(Purpose::Recovery);
        if is_busy || !self.needs_mold(cx) {
            return;
        }
        let (template, now) = (self.plan.template(), cx.now());
        let promotes = template.reforks()
            && !self.safeguards.healing().has_stopped_reforks()
            && !cx.roots.is_lost(template.lineage.number, &cx.children)
            && self.setbacks.may_promote(now);
        if promotes && !candidates::ranked(&self.plan, None, cx).is_empty() {
            self.promotion = Some(Promotion::begin(Cause::Recovery, &self.plan, cx));
        } else if cx.boots.try_recovery(now) {
            match cx.roots.sound_mold(template.lineage.number, &cx.children) {
                Some(root) => self.recover_onto(root, cx),
                None => cx.boot(template, Purpose::Recovery),
            }
        }
    }

    fn recover_onto(&mut self, mold: ChildId, cx: &mut Context) {
        if self.plan.template().reforks() {
            return self.begin_roll(mold, Motive::new(Cause::Recovery, "a clean mold, for a lost one"), cx);
        }
        self.cancel_promotion("the mold was replaced", cx);
        cx.children.get(mold).inspect(|mold| self.plan.replace_mold(mold));
    }

    /// Asks whether a clean lineage would run the same code. False if it is too soon for another.
    fn begin_renewal(&mut self, cx: &mut Context) -> bool {
        let Some(mold) = self.plan.mold(&cx.children).filter(|_| self.setbacks.try_renewal(cx.tick.now))
        else {
            return false;
        };
        cx.boots.ask_changed(mold, Question::Renewal(self.plan.pool()), &mut cx.tick);
        true
    }

    /// The mold has answered. `changed` is a file that is no longer as it loaded it.
    pub fn on_changed(&mut self, mold: ChildId, question: Question, changed: Option<&str>, cx: &mut Context) {
        let template = self.plan.template();
        let root = cx.roots.sound_mold(template.lineage.number, &cx.children).filter(|_| cx.may_boot());
        match (question, root, changed) {
            (Question::Healing(_), ..) => self.safeguards.boot_clean_mold(changed, &self.plan, cx),
            _ if self.plan.mold(&cx.children).is_none_or(|own| own.id != mold) => {}
            (_, Some(root), _) => self.renew_onto(root, cx),
            (_, None, Some(path)) => self.setbacks.freeze(path, template, &mut cx.tick),
            (_, None, None) if cx.may_boot() && cx.has_room_to_boot(template) => {
                cx.boot(template, Purpose::Renewal(template.pool))
            }
            (_, None, None) => {}
        }
    }

    fn renew_onto(&mut self, mold: ChildId, cx: &mut Context) {
        let detail = "a clean mold, because the next would pass limits.mold_memory";
        self.begin_roll(mold, Motive::new(Cause::MoldMemory, detail), cx);
    }

    pub fn on_booted(&mut self, id: ChildId, purpose: Purpose, cx: &mut Context) {
        let Some(mold) = cx.children.get(id) else { return };
        let is_same_release = self.plan.template().lineage.release.number == mold.lineage.release.number;
        match purpose {
            Purpose::First => {
                self.plan.replace_mold(mold);
                self.begin_warm_up(self.plan.template().clone(), false, cx);
            }
            Purpose::Reload => self.begin_warm_up(mold.as_template(self.plan.pool()), true, cx),
            Purpose::Recovery if is_same_release && self.needs_mold(cx) => self.recover_onto(id, cx),
            Purpose::Renewal(pool) if pool == self.plan.pool() => self.renew_onto(id, cx),
            Purpose::Healing(pool) if pool == self.plan.pool() => self.safeguards.clean_mold_is_ready(id),
            _ => {}
        }
    }

    pub fn on_healing_boot_failed(&mut self, cx: &mut Context) {
        self.safeguards.abandon_healing("the app failed to boot", &self.plan, cx);
    }
}

/// Rolls.
impl Pool {
    fn begin_roll(&mut self, mold: ChildId, motive: Motive, cx: &mut Context) {
        if let Some(template) = cx.children.get(mold).map(|mold| mold.as_template(self.plan.pool())) {
            self.roll_onto(template, motive, cx);
        }
    }

    fn roll_onto(&mut self, template: Template, motive: Motive, cx: &mut Context) {
        self.cancel("a new lineage took its place", cx);
        let is_fresh = template.generation == 0 || motive.cause == Cause::Reload;
        let fallback = self.move_onto(template, false);
        self.setbacks.roll_began();
        self.roll = Some(Roll::begin(motive, fallback, &self.plan, cx));
        if is_fresh {
            self.schedule = Schedule::default();
            self.apply_release(cx);
        }
    }

    /// Returns the last template.
    fn move_onto(&mut self, template: Template, is_undo: bool) -> Template {
        self.safeguards.new_generation(template.generation == 0);
        self.spawner = Spawner::default();
        self.plan.move_onto(template, is_undo)
    }

    fn apply_release(&mut self, cx: &mut Context) {
        self.plan.follow_settings(&mut cx.children);
        let release = self.plan.template().lineage.release.clone();
        cx.tick.act(Action::Configure { pool: self.plan.pool(), release });
    }

    /// Whether to undo or end the roll is not for one pool to say, since a reload is a roll in each.
    pub fn advance_roll(&mut self, cx: &mut Context) -> Option<Progress> {
        let roll = self.roll.as_mut()?;
        let progress = roll.advance(&self.plan, &mut self.spawner, cx)?;
        if let Progress::Bad(why) = &progress
            && let Some(cold) = roll.begin_retreat(why, cx)
        {
            self.safeguards.generation_undone(cx.now());
            self.move_onto(cold, true);
            self.setbacks.put_off(cx.now());
            return None;
        }
        if let (Progress::Rolled { pss_before }, Cause::Auto) = (&progress, roll.cause()) {
            self.schedule
                .spend(self.plan.mold(&cx.children).map(|mold| cx.surveys.cpu(mold.id)).unwrap_or_default());
            self.schedule.rolled(*pss_before, cx.now());
        }
        Some(progress)
    }

    pub fn is_through_probation(&self, cx: &Context) -> bool {
        self.roll
            .as_ref()
            .is_some_and(|roll| roll.is_through_probation(self.has_reached_threshold(cx), &self.plan, cx))
    }

    pub fn pass_roll(&mut self, cx: &mut Context) {
        let Some(roll) = self.roll.take() else { return };
        if roll.cause() == Cause::Reload {
            self.safeguards = Safeguards::default();
            self.handover.forget_release();
        }
        self.setbacks.roll_passed();
        roll.end(&Ok(String::new()), cx);
    }

    pub fn undo_roll(&mut self, why: &str, cx: &mut Context) {
        let Some(roll) = self.roll.take() else { return };
        let (fallback, summary) = roll.undo(why, &self.plan, cx);
        self.safeguards.generation_undone(cx.now());
        self.move_onto(fallback, true);
        self.setbacks.roll_undone(summary, cx.now());
        self.apply_release(cx);
    }

    /// Ends the warm-up, the promotion or the roll under way, through no fault of theirs.
    pub fn cancel(&mut self, why: &str, cx: &mut Context) {
        self.warm_up = None;
        self.cancel_promotion(why, cx);
        if let Some(roll) = self.roll.take() {
            roll.end(&Err(why.into()), cx);
        }
    }
}
