//! How a pool gets its next mold: from a warm worker, or else from an older mold or a boot.

use super::Pool;
use super::memory::{self, Bloat};
use super::phase::Phase;
use super::plan::Plan;
use super::policy::Room;
use super::promotion::{Failure, Motive, Promotion};
use super::warm_up::Warmed;
use crate::child_id::ChildId;
use crate::fitness::{Concern, Holdings, Occasion, Weight};
use crate::log;
use crate::protocol::{Fault, Order, Report};
use crate::supervisor::boots::Purpose;
use crate::supervisor::children::Process;
use crate::supervisor::context::Context;
use crate::supervisor::messages::{Action, Count, Ticket};
use crate::supervisor::reason::Cause;
use crate::supervisor::release::Template;
use crate::supervisor::steps::Steps;

impl Pool {
    /// The server is running, and the pool is in no warm-up.
    pub fn advance_molds(&mut self, cx: &mut Context) {
        self.recover(cx);
        let older_mold = self.older_mold().and_then(|template| template.mold);
        cx.ask(|cx, steps| self.policy.advance(&self.plan, older_mold, cx, steps));
        let is_due = self.phase.is_serving() && self.policy.is_due(&self.plan, cx);
        let reforks = self.policy.threshold(&self.plan).is_some();
        let lacks_heir = is_due && self.policy.stand_in(self.succession.heir(), &self.plan, cx).is_none();
        cx.ask(|cx, steps| self.succession.advance(reforks, lacks_heir, &self.plan, cx, steps));
        if is_due && let Some(cause) = self.policy.cause_to_promote(self.succession.heir(), &self.plan, cx) {
            self.begin_promotion(cause, cx);
        }
        self.advance_promotion(cx);
    }

    pub fn promote(&mut self, ticket: Ticket, cx: &mut Context) -> Result<(), String> {
        if cx.boots.is_busy() {
            return Err("no promotion: a new lineage is on its way".into());
        }
        if self.is_rolling() {
            return Err("no promotion: the pool is still moving onto its last one".into());
        }
        self.pass_roll(cx);
        if self.phase.is_serving() {
            self.begin_promotion(Cause::Command, cx);
        }
        if let Phase::Promoting(promotion, _) = &mut self.phase {
            promotion.add_ticket(ticket);
        }
        Ok(())
    }

    /// The plan whose worker a promotion would take.
    pub fn promoting_plan(&self) -> &Plan {
        self.phase.warm_up().map_or(&self.plan, |warm_up| warm_up.plan())
    }

    pub(super) fn begin_promotion(&mut self, cause: Cause, cx: &mut Context) {
        let promotion = cx.ask(|cx, steps| Promotion::begin(cause, self.promoting_plan(), cx, steps));
        self.phase.begin_promotion(promotion);
    }

    pub(super) fn advance_promotion(&mut self, cx: &mut Context) {
        match self.phase.promotion() {
            Some(promotion) if promotion.wants_candidate(cx) => self.choose_candidate(promotion.cause(), cx),
            _ => self.step_promotion(cx, Promotion::advance),
        }
    }

    fn choose_candidate(&mut self, cause: Cause, cx: &mut Context) {
        let choice = self.policy.choose(cause, self.succession.heir(), self.promoting_plan(), cx);
        let inherits_bloat = cause != Cause::Recovery && self.promoting_plan().template().generation > 0;
        if inherits_bloat
            && let Some((_, Bloat::PastMoldLimit { .. }, why)) = &choice.passed_over
            && let Some(root) = self.root(cx)
            && self.policy.try_renewal(cx.now())
        {
            self.fail_promotion(format!("{why}, so the pool goes back to its first mold").into(), cx);
            let detail = "the first mold, because the next would pass limits.mold_memory";
            return self.roll_onto(root, Motive::new(Cause::MoldMemory, detail), cx);
        }
        let failure = match (choice.chosen, choice.passed_over) {
            (Some(worker), _) if cause.is_automatic() && !memory::has_room_to_promote(worker, cx) => {
                "the memory limit has no room for a new mold".into()
            }
            (Some(worker), _) => return self.nominate(worker, cause, cx),
            (None, Some((worker, Bloat::Outlier { .. }, why))) => {
                Failure { why, unfit: Some((worker, Vec::new())) }
            }
            (None, Some((.., why))) => why.into(),
            (None, None) => self.why_no_candidate(cx).into(),
        };
        self.fail_promotion(failure, cx);
    }

    fn why_no_candidate(&self, cx: &mut Context) -> String {
        let template = self.promoting_plan().template();
        let marked = cx.children.workers_from(template).find_map(|worker| Some((worker.id, worker.mark()?)));
        match marked {
            Some((worker, mark)) => {
                cx.report(worker, &mark);
                cx.finding(worker, &mark).in_words()
            }
            None => "no worker of this generation is both fit and warm".into(),
        }
    }

    fn nominate(&mut self, worker: ChildId, cause: Cause, cx: &mut Context) {
        let older_mold = self.older_mold().and_then(|template| template.mold);
        let room = match cause {
            Cause::Auto => cx.ask(|cx, steps| self.policy.room(worker, &self.plan, older_mold, cx, steps)),
            _ => Room::Ample,
        };
        if room == Room::None {
            return self.cancel_promotion("it would take more memory than it wins", cx);
        }
        self.succession.promoting(worker);
        let (threshold, lasting_pins) =
            (self.policy.threshold(&self.plan), self.handover.left_by_hooks().clone());
        self.step_promotion(cx, |promotion, plan, cx, steps| {
            promotion.set_tight(room == Room::Tight);
            promotion.nominate(worker, threshold, lasting_pins, plan, cx, steps);
            Ok(())
        });
    }

    pub fn on_candidate_report(&mut self, worker: ChildId, report: Report, cx: &mut Context) {
        self.step_promotion(cx, |promotion, plan, cx, steps| {
            promotion.on_report(worker, report, plan, cx, steps)
        });
    }

    pub fn on_candidate_inspected(&mut self, id: ChildId, holdings: Option<&Holdings>, cx: &mut Context) {
        let wants_proof =
            self.phase.promotion().and_then(|it| it.awaits_judgement(id, self.promoting_plan()));
        let Some((wants_proof, worker)) =
            wants_proof.zip(cx.children.worker_mut(id).filter(|it| it.is_active()))
        else {
            return;
        };
        let occasion = Occasion { born: worker.born, wants_proof };
        let Process { fitness, lineage, .. } = &mut worker.process;
        let safety = &lineage.release.config.fork_safety;
        let concerns = fitness.judge(holdings, occasion, safety);
        let pins = fitness.pins(&holdings.cloned().unwrap_or_default(), safety);
        self.step_promotion(cx, |promotion, plan, cx, steps| {
            promotion.on_judged(concerns, &pins, plan, cx, steps)
        });
    }

    /// The new mold has listed its connections, and has run none of the app's hooks.
    pub fn on_promoted_mold_spawned(&mut self, id: ChildId, cx: &mut Context) {
        let Some(mold) = cx.children.get_mut(id) else { return };
        let lineage = mold.lineage.clone();
        let sever = match mold.fitness.admit(&lineage.release.config.fork_safety) {
            Ok(sever) => sever,
            Err(subject) => {
                let concern = Concern::new(subject, Weight::Obstacle);
                cx.report(id, &concern);
                return self.fail_promotion(cx.finding(id, &concern).in_words().into(), cx);
            }
        };
        let full = mold.old_garbage.is_due() && cx.surveys.has_room_for(mold.old_garbage.cost());
        if full {
            mold.old_garbage.collect();
            let message = format!("{mold} collects all its garbage, since the heap has grown by a quarter");
            cx.tick.log(mold.describe(log::info("full_collection", message)));
        }
        cx.tick.act(Action::Order(id, Order::Start { sever, full, plain: false }));
    }

    pub fn on_promoted_mold_ready(&mut self, mold: ChildId, cx: &mut Context) {
        let Some(template) = cx.children.get(mold).map(|mold| mold.as_template(self.plan.pool())) else {
            return;
        };
        let Some(promotion) = self.phase.take_promotion() else { return };
        self.handover.hooks_have_run(promotion.pins_after_hooks());
        let motive = cx.ask(|cx, steps| promotion.succeed(cx, steps));
        self.succession.promoted(&motive.routes);
        match self.phase.warm_up_mut() {
            Some(warm_up) => warm_up.end(Warmed::Promoted(template, motive.routes)),
            None => self.roll_onto(template, motive, cx),
        }
    }

    pub fn on_mold_gone(&mut self, mold: ChildId, fault: &Fault, cx: &mut Context) {
        if self.phase.promotion().is_some_and(|promotion| promotion.allowance_of(mold).is_some()) {
            self.fail_promotion(format!("the new mold failed to start: {fault}").into(), cx);
        }
    }

    fn step_promotion(
        &mut self,
        cx: &mut Context,
        step: impl FnOnce(&mut Promotion, &Plan, &Context, &mut Steps) -> Result<(), Failure>,
    ) {
        let Phase::Promoting(promotion, warm_up) = &mut self.phase else { return };
        let plan = warm_up.as_ref().map_or(&self.plan, |it| it.plan());
        if let Err(failure) = cx.ask(|cx, steps| step(promotion, plan, cx, steps)) {
            self.fail_promotion(failure, cx);
        }
    }

    fn fail_promotion(&mut self, Failure { why, unfit }: Failure, cx: &mut Context) {
        let Some(promotion) = self.phase.take_promotion() else { return };
        let mut is_blocked = false;
        if let Some((worker, obstacles)) = unfit
            && let Some(worker) = cx.children.worker(worker)
        {
            self.succession.unfit(worker, &obstacles, cx.now());
            is_blocked = self.succession.is_blocked() && self.policy.threshold(&self.plan).is_some();
        }
        if let Some(warm_up) = self.phase.warm_up_mut() {
            warm_up.end(Warmed::Cold);
        }
        self.handover.hooks_have_run(promotion.pins_after_hooks());
        let event = match is_blocked {
            true => self.policy.blocked(&why, &self.plan, cx.now()),
            false => self.policy.promotion_failed(&why, &self.plan, cx.now()),
        };
        if let Some(event) = event {
            cx.tick.log(event);
        }
        cx.tick.act(Action::Count(self.plan.pool(), Count::Blocked));
        cx.ask(|cx, steps| promotion.abort(&why, true, cx, steps));
    }

    pub(super) fn cancel_promotion(&mut self, why: &str, cx: &mut Context) {
        if let Some(promotion) = self.phase.take_promotion() {
            cx.ask(|cx, steps| promotion.abort(why, false, cx, steps));
        }
    }

    /// The mold that booted the app, if it is still there.
    pub(super) fn root(&self, cx: &Context) -> Option<Template> {
        let root = cx.roots.sound_mold(self.plan.template().lineage.number, &cx.children)?;
        Some(root.as_template(self.plan.pool()))
    }

    pub(super) fn needs_mold(&self, cx: &Context) -> bool {
        self.plan.mold(&cx.children).is_none_or(|mold| mold.reason().is_some()) || self.has_lost_root(cx)
    }

    fn has_lost_root(&self, cx: &Context) -> bool {
        cx.roots.is_lost(self.plan.template().lineage.number, &cx.children)
    }

    /// Replaces a lost mold. The app is booted again only if no usable mold is left.
    fn recover(&mut self, cx: &mut Context) {
        if !self.phase.is_serving() || cx.boots.under_way() == Some(Purpose::Recovery) || !self.needs_mold(cx)
        {
            return;
        }
        if !self.has_lost_root(cx) && self.policy.promotes_to_recover(&self.plan, cx) {
            self.begin_promotion(Cause::Recovery, cx);
        } else if cx.boots.try_recovery(cx.now()) {
            let older = self.older_mold().filter(|it| cx.children.active(it.mold).is_some()).cloned();
            match older.or(self.root(cx)).filter(|_| !self.has_lost_root(cx)) {
                Some(template) => self.recover_onto(template, cx),
                None => cx.boot(self.plan.template(), Purpose::Recovery),
            }
        }
    }

    pub(super) fn recover_onto(&mut self, template: Template, cx: &mut Context) {
        if self.plan.template().reforks() {
            return self.roll_onto(
                template,
                Motive::new(Cause::Recovery, "a clean mold, for a lost one"),
                cx,
            );
        }
        self.cancel_promotion("the mold was replaced", cx);
        self.trial = None;
        self.plan.replace_mold(template);
    }
}
