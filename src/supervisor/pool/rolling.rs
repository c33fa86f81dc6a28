//! How a pool moves onto a mold, and back if the trial condemns it.

use super::Pool;
use super::phase::Phase;
use super::promotion::Motive;
use super::roll::Roll;
use super::spawner::{self, Spawner};
use super::succession::Succession;
use super::trial::{Finding, Trial};
use super::warm_up::{WarmUp, Warmed};
use crate::child_id::ChildId;
use crate::log;
use crate::routes::Route;
use crate::supervisor::boots::Purpose;
use crate::supervisor::children::Offspring;
use crate::supervisor::context::Context;
use crate::supervisor::messages::Action;
use crate::supervisor::reason::Cause;
use crate::supervisor::release::Template;

/// From a boot to the roll onto it.
impl Pool {
    pub fn on_booted(&mut self, mold: ChildId, purpose: Purpose, cx: &mut Context) {
        let Some(template) = cx.children.get(mold).map(|mold| mold.as_template(self.plan.pool())) else {
            return;
        };
        let is_same_release = self.plan.template().lineage.release.number == template.lineage.release.number;
        match purpose {
            Purpose::First => {
                self.plan.replace_mold(template);
                self.begin_warm_up(self.plan.template().clone(), false, cx);
            }
            Purpose::Reload => self.begin_warm_up(template, true, cx),
            Purpose::Recovery if is_same_release && self.needs_mold(cx) => self.recover_onto(template, cx),
            Purpose::Recovery => {}
        }
    }

    fn begin_warm_up(&mut self, template: Template, is_reload: bool, cx: &mut Context) {
        self.cancel("a new lineage took its place", cx);
        let warm_up = cx.ask(|cx, steps| {
            WarmUp::begin(template, &self.plan, is_reload.then_some(&self.traffic), cx, steps)
        });
        if is_reload || warm_up.outcome().is_none() {
            self.phase = Phase::Warming(warm_up.into());
        }
    }

    pub fn advance_warm_up(&mut self, cx: &mut Context) {
        let is_urgent = cx.boots.has_next_reload() || !self.can_fork(cx);
        let Some(warm_up) = self.phase.warm_up_mut() else { return };
        if cx.ask(|cx, steps| warm_up.advance(&self.traffic, is_urgent, cx, steps)) {
            self.begin_promotion(Cause::WarmUp, cx);
        }
        self.advance_promotion(cx);
    }

    /// Moves the pool onto what its warm-up has made. With `failure`, that of any pool, a reload is undone.
    pub fn end_warm_up(&mut self, failure: Option<&str>, cx: &mut Context) {
        if self.phase.warm_up().is_some() {
            self.cancel_promotion("the warm-up failed", cx);
        }
        let Some(warm_up) = self.phase.take_warm_up() else { return };
        let (cold, is_reload) = (warm_up.plan().template().clone(), warm_up.is_reload());
        let motive = if is_reload {
            Motive::new(Cause::Reload, "a reload")
        } else {
            Motive::new(Cause::WarmUp, "the warm-up")
        };
        match (failure, warm_up.outcome().cloned()) {
            (Some(_), _) if !is_reload => {}
            // A roll that ends before its first fork gives the log and the status the same story as any other.
            (Some(why), _) => {
                self.roll_onto(cold, motive, cx);
                self.undo_roll(why, cx);
            }
            (None, Some(Warmed::Promoted(template, routes))) => {
                self.roll_onto(template, Motive { routes, ..motive }, cx);
                if is_reload && let Phase::Rolling(roll) = &mut self.phase {
                    roll.cold_mold = Some(cold);
                }
            }
            (None, _) => {
                if is_reload {
                    self.roll_onto(cold, motive, cx);
                }
                if let Some(canary) = warm_up.canary() {
                    cx.ask(|cx, steps| spawner::adopt(canary, &self.plan, cx, steps));
                }
            }
        }
    }
}

impl Pool {
    pub(super) fn roll_onto(&mut self, template: Template, mut motive: Motive, cx: &mut Context) {
        self.cancel("a new lineage took its place", cx);
        let older_mold = self.older_mold().and_then(|older| older.mold);
        let pool_pss_before = cx.surveys.pool_pss(self.plan.template(), older_mold, &cx.children);
        let (cause, is_fresh) = (motive.cause, template.generation == 0 || motive.cause == Cause::Reload);
        let mut routes = std::mem::take(&mut motive.routes);
        routes.retain(|route| route.known().answers > 0);
        let (epoch, last) = (template.epoch, self.move_onto(template, false));
        let is_refork = !is_fresh && self.plan.template().generation > last.generation;
        let mut trial = Trial::new(epoch, last, routes, cx.now());
        let mut roll = cx.ask(|cx, steps| Roll::begin(motive, &self.plan, cx, steps));
        roll.pool_pss_before = pool_pss_before;
        match self.trial.take() {
            Some(earlier) if is_refork => trial.follow(earlier),
            earlier => roll.earlier_trial = earlier.filter(|_| cause == Cause::Reload),
        }
        self.trial = Some(trial);
        self.phase = Phase::Rolling(roll.into());
        self.policy.roll_began(is_fresh);
        if is_fresh {
            self.apply_release(cx);
        }
    }

    /// Returns the last template.
    fn move_onto(&mut self, template: Template, is_undo: bool) -> Template {
        self.succession.new_generation();
        self.spawner = Spawner::default();
        self.plan.move_onto(template, is_undo)
    }

    fn apply_release(&mut self, cx: &mut Context) {
        self.plan.follow_settings(&mut cx.children);
        let release = self.plan.template().lineage.release.clone();
        cx.tick.act(Action::Configure { pool: self.plan.pool(), release });
    }

    /// Returns why the roll is to be undone. That is not for one pool to do, since a reload is a roll in each.
    pub fn advance_roll(&mut self, cx: &mut Context) -> Option<String> {
        let is_lost = self.plan.mold(&cx.children).is_none() && (self.is_rolling() || self.has_suspects());
        let verdict = self.advance_trial(cx).or(is_lost.then(|| "the new mold was lost".into()));
        let Phase::Rolling(roll) = &mut self.phase else { return None };
        let trial = self.trial.as_mut()?;
        if let Some(why) = verdict {
            let old_release = trial.control()?.clone();
            let Some(cold) = cx.ask(|cx, steps| roll.go_cold(&why, &self.plan, cx, steps)) else {
                return Some(why);
            };
            *trial = Trial::new(cold.epoch, old_release, Vec::new(), cx.now());
            self.move_onto(cold, true);
            self.policy.put_off(cx.now());
        } else if cx.ask(|cx, steps| roll.advance(&self.plan, cx, steps)) {
            trial.set_term(cx.now() + self.plan.settings().refork.probation);
            if roll.cause() == Cause::Auto {
                let cost = self.plan.mold(&cx.children).map(|mold| cx.surveys.cpu(mold.id));
                self.policy.schedule.spend(cost.unwrap_or_default());
                self.policy.schedule.rolled(roll.pool_pss_before, cx.now());
            }
        }
        None
    }

    pub fn is_through_probation(&self, cx: &Context) -> bool {
        let (Some(roll), Some(trial)) = (self.phase.roll(), &self.trial) else { return false };
        let is_release = roll.cause() == Cause::Reload;
        !roll.is_moving()
            && (self.plan.mold(&cx.children).is_none()
                || trial.may_end_probation(is_release, cx.now())
                || !is_release && !trial.has_suspects() && self.policy.is_due(&self.plan, cx))
    }

    pub fn pass_roll(&mut self, cx: &mut Context) {
        let Some(mut roll) = self.phase.take_roll() else { return };
        if roll.cause() == Cause::Reload {
            self.succession = Succession::default();
            self.handover.forget_release();
        }
        self.policy.roll_passed(roll.cause());
        self.end_probation(roll.cold_mold.take(), cx);
    }

    /// The trial goes on only against an ancestor. Another release must not come back, as after a migration.
    fn end_probation(&mut self, cold_mold: Option<Template>, cx: &mut Context) {
        cx.tick.look_again(true);
        let Some(mut trial) = self.trial.take() else { return };
        let own = self.plan.template();
        let is_ancestor =
            |it: &Template| it.lineage.number == own.lineage.number && it.generation < own.generation;
        if let Some(older) = cold_mold.or(trial.control().cloned()).filter(is_ancestor) {
            trial.end_probation(older);
            self.trial = Some(trial);
        }
    }

    pub fn undo_roll(&mut self, why: &str, cx: &mut Context) {
        let Some((mut roll, older)) = self.phase.take_roll().zip(self.older_mold().cloned()) else { return };
        self.trial = roll.earlier_trial.take();
        let summary = cx.ask(|_, steps| roll.undo(why, &self.plan, steps));
        self.move_onto(older, true);
        self.policy.roll_undone(summary, cx.now());
        self.apply_release(cx);
    }

    /// Ends the warm-up, the promotion or the roll under way, through no fault of theirs.
    pub fn cancel(&mut self, why: &str, cx: &mut Context) {
        self.cancel_promotion(why, cx);
        if let Phase::Rolling(roll) = std::mem::take(&mut self.phase) {
            cx.ask(|_, steps| roll.abort(why, steps));
            self.end_probation(None, cx);
        }
    }
}

/// The trial, and its control.
impl Pool {
    pub(super) fn older_mold(&self) -> Option<&Template> {
        self.trial.as_ref()?.control()
    }

    fn has_suspects(&self) -> bool {
        self.trial.as_ref().is_some_and(Trial::has_suspects)
    }

    /// Returns why the mold is condemned, if that is during a roll. Later on, the pool heals by itself.
    fn advance_trial(&mut self, cx: &mut Context) -> Option<String> {
        self.keep_older_mold(cx);
        let all_busy = cx.children.are_all_busy(self.plan.template());
        let is_paused = self.phase.warm_up().is_some();
        let finding =
            self.trial.as_mut().filter(|_| !is_paused).and_then(|it| it.advance(all_busy, cx.now()));
        self.keep_control(cx);
        let older = self.older_mold().cloned();
        match (finding?, older) {
            (Finding::Suspect(routes), Some(_)) => {
                let message = "only failed in the new workers, so a worker of an older mold will be tried";
                cx.tick.log(self.healing_event(log::warn, "testing", message, &routes));
            }
            (Finding::Suspect(routes), None) => {
                let message =
                    "only failed in the new workers, but no older mold is left to compare them with";
                cx.tick.log(self.healing_event(log::warn, "untested", message, &routes));
            }
            (Finding::Acquitted(routes), _) => {
                let message = "did no better in a worker of an older mold, so nothing changes";
                cx.tick.log(self.healing_event(log::info, "unchanged", message, &routes));
            }
            (Finding::Condemned { routes, why }, older) => {
                if !routes.is_empty() && !self.is_reloading() {
                    self.blame_refork(routes, cx);
                }
                if self.phase.roll().is_some() {
                    return Some(why);
                }
                self.roll_onto(older?, Motive::new(Cause::Healing, why), cx);
            }
        }
        None
    }

    fn blame_refork(&mut self, routes: Vec<Route>, cx: &mut Context) {
        self.policy.refork_broke_routes();
        let next = match self.policy.has_given_up() {
            true => "automatic reforks stop until a reload",
            false => "the heir is kept from that",
        };
        let message =
            format!("only succeeded in a worker of an older mold, so the pool goes back, and {next}");
        cx.tick.log(self.healing_event(log::error, "healed", &message, &routes));
        self.succession.bar(routes, cx.now());
    }

    /// Lets it go once the new one is proved. A root that stays anyway then serves in its place.
    fn keep_older_mold(&mut self, cx: &mut Context) {
        let root = self.root(cx).filter(|root| cx.roots.must_stay(root.lineage.number));
        let Some(trial) = self.trial.as_mut().filter(|_| self.phase.roll().is_none()) else { return };
        let Some(older) = trial.control().map(|older| older.mold) else { return };
        let is_done = trial.is_proved() || self.plan.settings().refork.probation.is_zero();
        let is_needless = is_done && root.as_ref().is_none_or(|root| root.mold != older);
        if is_needless || cx.children.active(older).is_none() {
            trial.set_control(root);
        }
    }

    fn keep_control(&mut self, cx: &mut Context) {
        let is_wanted = self.has_suspects() && self.phase.warm_up().is_none() && cx.surveys.has_room_for(0);
        let older = self.older_mold().filter(|_| is_wanted).cloned();
        if self.control.advance(older.as_ref().map(|older| older.epoch), &cx.children, cx.now())
            && let Some(older) = older
            && let Some(mold) = cx.children.idle_mold(older.mold)
        {
            self.control.forked(cx.ask(|cx, steps| cx.fork(mold, Offspring::Extra, &older, steps)), cx.now());
        }
    }

    fn healing_event(&self, level: log::Maker, outcome: &str, what: &str, routes: &[Route]) -> log::Event {
        let names: Vec<_> = routes.iter().map(Route::to_string).collect();
        let event = self.plan.event(level, "healing", &format!("{} {what}", names.join(", ")));
        event.data("outcome", outcome).data("routes", names)
    }
}
