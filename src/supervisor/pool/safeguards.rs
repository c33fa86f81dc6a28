//! Feeds a pool's [`Heir`], its [`Blockage`] and its [`Healing`], and carries out their steps. It decides nothing itself.

use std::time::Instant;

use super::blockage::{Blockage, Obstacle};
use super::healing::{self, Healing};
use super::heir::{self, Heir};
use super::plan::Plan;
use super::spawner::surge;
use crate::child_id::ChildId;
use crate::dispatch::{Duty, Lane, Takes};
use crate::log::{self, Level};
use crate::routes::Route;
use crate::supervisor::boots::{Purpose, Question};
use crate::supervisor::children::{Offspring, Taint, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::messages::Outcome;
use crate::supervisor::reason::Reason;
use crate::supervisor::timers::{Timer, Timers};

#[derive(Default)]
pub struct Safeguards {
    heir: Heir,
    blockage: Blockage,
    healing: Healing,
}

impl Safeguards {
    pub fn heir(&self) -> &Heir {
        &self.heir
    }

    pub fn healing(&self) -> &Healing {
        &self.healing
    }

    pub fn is_blocked(&self) -> bool {
        self.blockage.is_blocked()
    }

    pub fn lane(&mut self, route: &Route) -> Lane {
        Lane {
            kept: self.heir.taint(route) != Taint::None,
            new_to_heir: self.heir.lacks(route),
            clean: self.healing.take_turn(route),
            ..Lane::default()
        }
    }

    /// Returns whether there may be a next step.
    pub fn dispatched(&mut self, worker: &mut Worker, route: &Route, now: Instant) -> bool {
        let taint = self.heir.taint(route);
        worker.dispatched(route, taint);
        self.blockage.count(route, taint != Taint::None) | self.heir.dispatched(worker.id, route, taint, now)
    }

    /// Returns whether there may be a next step.
    pub fn responded(
        &mut self,
        worker: &Worker,
        route: &Route,
        outcome: Outcome,
        plan: &Plan,
        now: Instant,
    ) -> bool {
        if self.healing.worker() == Some(worker.id) {
            self.healing.record_clean(route, outcome);
            return true;
        }
        worker.generation > 0 && plan.outdated(worker).is_none() && self.healing.record(route, outcome, now)
    }

    pub fn promoting(&mut self, worker: ChildId) {
        self.heir.promoting(worker);
    }

    pub fn promoted(&mut self, worker: &Worker) {
        self.blockage.judged(&[], worker.first_routes());
        self.recount();
    }

    /// With no `obstacles`, it was too large.
    pub fn unfit(&mut self, worker: &Worker, obstacles: &[Obstacle], now: Instant) {
        if obstacles.iter().all(|obstacle| obstacle.is_avoidable) {
            let routes: Vec<_> = obstacles.iter().map(|obstacle| obstacle.route.clone()).collect();
            self.heir.unfit(worker.id, &routes, now);
        }
        self.blockage.judged(obstacles, worker.first_routes());
        self.recount();
    }

    fn recount(&mut self) {
        self.blockage.recount(|route| self.heir.taint(route) != Taint::None);
    }

    pub fn new_generation(&mut self, is_clean: bool) {
        self.heir.new_generation();
        self.healing.new_generation(is_clean);
    }

    /// The generation was given up, so what failed in it may have been carried by its mold.
    pub fn generation_undone(&mut self, now: Instant) {
        for route in self.healing.failing_routes() {
            self.heir.suspect(route, now);
        }
        self.healing.new_generation(true);
    }

    /// `reforks` if the pool will be reforked again, and `is_due` if only a fit worker is lacking for that.
    pub fn advance_heir(&mut self, reforks: bool, is_due: bool, plan: &Plan, cx: &mut Context) {
        if self.heir.forgive(cx.now()) {
            self.recount();
        }
        let (children, now) = (&cx.children, cx.now());
        let appointed = self.heir.appointment().map(|heir| heir.worker);
        let is_sound = |it: &&Worker| !it.is_leaving() && it.reason().is_none() && it.unforkable().is_none();
        let (idle_mold, has_spare) = (children.idle_mold(plan.template().mold), plan.size() > 1);
        let own = || children.workers_from(plan.template()).filter(|worker| !worker.extra);
        let unused = own().filter(is_sound).find(|worker| worker.is_unused() && !worker.is_plain);
        let is_free = |it: &&Worker| it.pin().is_none() && !cx.surveys.has_streams(it.id);
        let coldest = own().filter(is_free).min_by_key(|worker| worker.requests()).map(|worker| worker.id);
        let leaving_extras =
            || children.workers(plan.pool()).filter(|worker| worker.extra && worker.is_leaving());
        // The last extra worker must have gone, and the pool's own must have room to grow.
        let has_room = surge(plan, cx) > 0
            && cx.surveys.room_for_workers(plan.template(), children) > 0
            && leaving_extras().next().is_none();
        let fits = |heir: &&Worker| !heir.extra || cx.surveys.has_room_for(0);
        let facts = heir::Facts {
            reforks: reforks
                && !self.is_blocked()
                && plan.mold(children).is_some_and(|mold| mold.unforkable().is_none()),
            due: is_due && idle_mold.is_some(),
            unused: unused.filter(|_| has_spare).map(|worker| worker.id),
            may_fork: has_room && (self.blockage.knows_harmless_route() || !has_spare),
            may_displace: has_spare && coldest.is_some() && !leaving_extras().any(|worker| !worker.lingers()),
            is_displacing: children.workers(plan.pool()).any(|it| it.reason() == Some(Reason::Heir))
                || !plan.is_met(children),
            heir_stays: appointed
                .and_then(|heir| children.worker(heir))
                .filter(is_sound)
                .filter(fits)
                .is_some(),
            heir_streams: appointed.is_some_and(|heir| cx.surveys.is_streaming(heir)),
        };
        match self.heir.advance(&facts, now) {
            Some(heir::Step::Fork) => {
                let Some(mold) = idle_mold else { return };
                self.heir
                    .forked(cx.children.fork(mold, Offspring::Extra, plan.template(), &mut cx.tick), now);
            }
            Some(heir::Step::Displace) => {
                let Some(worker) = coldest else { return };
                cx.mark_for_replacement(worker, Reason::Heir);
            }
            None => {}
        }
    }

    /// Returns the clean mold that the pool is to roll onto, and why.
    pub fn advance_healing(
        &mut self,
        is_rolling: bool,
        plan: &Plan,
        cx: &mut Context,
    ) -> Option<(ChildId, String)> {
        let stays = |id| cx.children.get(id).is_some_and(|child| !child.is_leaving());
        let helpers_stay = self.healing.mold().into_iter().chain(self.healing.worker()).all(stays);
        match self.healing.advance(!is_rolling && !cx.boots.is_reloading(), helpers_stay, cx.now())? {
            healing::Step::Seek(routes) => self.seek_clean_mold(&routes, plan, cx),
            healing::Step::Fork(mold) => {
                let template = cx.children.get(cx.children.idle_mold(Some(mold))?)?.as_template(plan.pool());
                self.healing.forked(mold, cx.children.fork(mold, Offspring::Extra, &template, &mut cx.tick));
            }
            healing::Step::Heal { mold, routes } => {
                let detail = format!("only a clean worker answered {}", names(&routes).join(", "));
                let next = if self.healing.has_stopped_reforks() {
                    "automatic reforks stop until a reload"
                } else {
                    "the heir is kept from that"
                };
                let message = format!("{detail}, so the workers are replaced, and {next}");
                cx.tick.log(healing_event(Level::Error, "healed", &message, Some(&routes), plan));
                routes.into_iter().for_each(|route| self.heir.bar(route, cx.now()));
                return Some((mold, detail));
            }
            healing::Step::Acquit => {
                let message = "a clean worker did no better, so nothing changes";
                cx.tick.log(healing_event(Level::Info, "unchanged", message, None, plan));
            }
        }
        None
    }

    fn seek_clean_mold(&mut self, routes: &[Route], plan: &Plan, cx: &mut Context) {
        let message = format!(
            "{} only failed since a refork, so a clean worker will be tried",
            names(routes).join(", ")
        );
        cx.tick.log(healing_event(Level::Warn, "testing", &message, Some(routes), plan));
        match (cx.roots.mold(plan.template().lineage.number, &cx.children), plan.mold(&cx.children)) {
            (Some(root), _) => self.healing.found(root.id),
            (None, Some(mold)) => cx.boots.ask_changed(mold, Question::Healing(plan.pool()), &mut cx.tick),
            (None, None) => self.abandon_healing("the mold was lost", plan, cx),
        }
    }

    /// `changed` is a file that is no longer as the pool's lineage loaded it.
    pub fn boot_clean_mold(&mut self, changed: Option<&str>, plan: &Plan, cx: &mut Context) {
        if let Some(path) = changed {
            self.abandon_healing(
                &format!("{path} has changed on disk, so a clean boot would deploy it"),
                plan,
                cx,
            );
        } else if !cx.has_room_to_boot(plan.template()) {
            self.abandon_healing("the memory limit has no room for a second boot", plan, cx);
        } else if cx.may_boot() && self.healing.is_seeking() {
            cx.boot(plan.template(), Purpose::Healing(plan.pool()));
        } else {
            self.abandon_healing("another boot is under way", plan, cx);
        }
    }

    pub fn clean_mold_is_ready(&mut self, mold: ChildId) {
        self.healing.found(mold);
    }

    pub fn abandon_healing(&mut self, why: &str, plan: &Plan, cx: &mut Context) {
        if self.healing.is_seeking() {
            self.healing.give_up(cx.now());
            let message = format!("no clean worker can be tried: {why}");
            cx.tick.log(healing_event(Level::Warn, "untested", &message, None, plan));
        }
    }

    /// Tells the dispatcher of each worker whose duty has changed.
    pub fn assign_duties(&self, understudy: Option<ChildId>, plan: &Plan, cx: &mut Context) {
        let duty_of = |worker: &Worker| {
            let (takes, watched) = match self.heir.appointment().filter(|heir| heir.worker == worker.id) {
                Some(heir) => (Takes::Unkept { extra: heir.extra }, heir.watched),
                None if self.healing.worker() == Some(worker.id) => (Takes::Clean, false),
                None if understudy == Some(worker.id) => (Takes::Trickle, true),
                None => (Takes::All, cx.audit),
            };
            Duty { takes, watched, pinned: worker.pin().is_some() || worker.failed_promotions() > 0 }
        };
        let changed =
            cx.children.workers(plan.pool()).filter(|it| it.is_active() && it.duty() != duty_of(it));
        for (id, duty) in changed.map(|worker| (worker.id, duty_of(worker))).collect::<Vec<_>>() {
            let Some(worker) = cx.children.worker_mut(id) else { continue };
            worker.assign(duty, &mut cx.tick);
            if matches!(duty.takes, Takes::Unkept { .. }) && !duty.pinned {
                cx.tick.log(self.heir_event(worker));
            }
        }
    }

    fn heir_event(&self, heir: &Worker) -> log::Event {
        let routes: Vec<_> = self.heir.kept_routes().map(Route::to_string).collect();
        let task = match &routes[..] {
            [] => "will show which routes make a worker unfit".to_owned(),
            routes => format!("is kept from {}", routes.join(", ")),
        };
        heir.describe(log::info("heir", format!("{heir} is the heir, and {task}"))).data("routes", routes)
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(Timer::Heir, self.heir.deadline().into_iter().chain(self.heir.warming_until()));
        timers.set(Timer::Healing, self.healing.deadline());
    }
}

fn names(routes: &[Route]) -> Vec<String> {
    routes.iter().map(Route::to_string).collect()
}

fn healing_event(
    level: Level,
    outcome: &str,
    message: &str,
    routes: Option<&[Route]>,
    plan: &Plan,
) -> log::Event {
    let event = log::Event::new(level, "healing", format!("{}{message}", plan.template().prefix()));
    event.data("pool", &plan.settings().name).data("outcome", outcome).data("routes", routes.map(names))
}
