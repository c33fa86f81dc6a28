//! How a pool gets from a fresh boot, through its [`WarmUp`], to the roll onto it.

use super::promotion::{Motive, Promotion};
use super::warm_up::{WarmUp, Warmed};
use super::{Pool, candidates, spawner};
use crate::child_id::ChildId;
use crate::supervisor::context::Context;
use crate::supervisor::messages::WarmUpAnswer;
use crate::supervisor::reason::Cause;
use crate::supervisor::release::Template;

impl Pool {
    /// `template` is that of the mold which has booted.
    pub(super) fn begin_warm_up(&mut self, template: Template, is_reload: bool, cx: &mut Context) {
        self.cancel("a new lineage took its place", cx);
        let plan = self.plan.on(template);
        let size = self.plan.size_under(plan.settings());
        let may_promote = plan.template().reforks() && !plan.settings().is_left_alone_with(size);
        let traffic = is_reload.then_some(&self.traffic);
        let warm_up = WarmUp::begin(plan, may_promote, traffic, cx);
        self.warm_up = Some(warm_up).filter(|warm_up| is_reload || warm_up.outcome().is_none());
    }

    pub fn warm_up(&self) -> Option<&WarmUp> {
        self.warm_up.as_ref()
    }

    /// The plan whose worker a promotion would take.
    #[cfg(test)]
    pub fn promoting_plan(&self) -> &super::Plan {
        self.warm_up.as_ref().map_or(&self.plan, WarmUp::plan)
    }

    pub fn on_warm_up_answer(&mut self, worker: ChildId, answer: &WarmUpAnswer, cx: &Context) {
        self.warm_up.iter_mut().for_each(|warm_up| warm_up.on_answer(worker, answer, cx.now()));
    }

    pub fn advance_warm_up(&mut self, cx: &mut Context) {
        let is_urgent = cx.boots.has_next_reload() || !self.can_fork(cx);
        let Some(warm_up) = &mut self.warm_up else { return };
        if warm_up.advance(&self.traffic, is_urgent, cx) {
            self.promotion = Some(Promotion::begin(Cause::WarmUp, warm_up.plan(), cx));
        } else if self.promotion.as_ref().is_some_and(|promotion| promotion.wants_candidate(cx)) {
            let choice = candidates::choose(warm_up.plan(), None, 0, cx);
            match (choice.chosen, choice.passed_over, &mut self.promotion) {
                (Some(worker), _, Some(promotion)) => promotion.nominate(worker, None, warm_up.plan(), cx),
                (_, Some((.., why)), _) => self.fail_promotion(why.into(), cx),
                _ => {
                    let why = candidates::why_none(warm_up.plan(), cx);
                    self.fail_promotion(why.into(), cx);
                }
            }
        } else {
            self.step_promotion(cx, Promotion::advance);
        }
    }

    /// Moves the pool onto what its warm-up has made. With `failure`, that of any pool, a reload is undone.
    pub fn end_warm_up(&mut self, failure: Option<&str>, cx: &mut Context) {
        if self.warm_up.is_some() {
            self.cancel_promotion("the warm-up failed", cx);
        }
        let Some(warm_up) = self.warm_up.take() else { return };
        let cold = warm_up.plan().template().clone();
        let motive = match warm_up.is_reload() {
            true => Motive::new(Cause::Reload, "a reload"),
            false => Motive::new(Cause::WarmUp, "the warm-up"),
        };
        match (failure, warm_up.outcome()) {
            (Some(_), _) if !warm_up.is_reload() => {}
            // A roll that ends before its first fork gives the log and the status the same story as any other.
            (Some(why), _) => {
                self.roll_onto(cold, motive, cx);
                self.undo_roll(why, cx);
            }
            (None, Some(&Warmed::Promoted(mold))) => {
                self.begin_roll(mold, motive, cx);
                self.roll
                    .iter_mut()
                    .filter(|_| warm_up.is_reload())
                    .for_each(|roll| roll.keep_retreat(cold.clone()));
            }
            (None, _) => {
                if warm_up.is_reload() {
                    self.roll_onto(cold, motive, cx);
                }
                warm_up.understudy().into_iter().for_each(|worker| spawner::adopt(worker, &self.plan, cx));
            }
        }
    }
}
