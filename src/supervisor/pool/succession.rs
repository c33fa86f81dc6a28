//! Feeds a pool's [`Heir`] and its [`Blockage`], and turns what they decide into steps.

use std::time::Instant;

use super::blockage::{Blockage, Obstacle};
use super::heir::{self, Heir};
use super::plan::Plan;
use super::spawner::surge;
use crate::child_id::ChildId;
use crate::dispatch::{Duty, Takes};
use crate::log;
use crate::routes::Route;
use crate::supervisor::children::{Harm, Offspring, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::reason::Reason;
use crate::supervisor::steps::{Change, Steps};

#[derive(Default)]
pub struct Succession {
    heir: Heir,
    blockage: Blockage,
}

impl Succession {
    pub fn heir(&self) -> &Heir {
        &self.heir
    }

    pub fn is_blocked(&self) -> bool {
        self.blockage.is_blocked()
    }

    pub fn is_kept(&self, route: &Route) -> bool {
        self.heir.harm(route) != Harm::None
    }

    /// Returns whether there may be a next step.
    pub fn dispatched(&mut self, worker: &mut Worker, route: &Route, now: Instant) -> bool {
        let harm = self.heir.harm(route);
        worker.dispatched(route, harm);
        self.blockage.count(route, harm != Harm::None) | self.heir.dispatched(worker.id, route, harm, now)
    }

    pub fn promoting(&mut self, worker: ChildId) {
        self.heir.promoting(worker);
    }

    pub fn promoted(&mut self, routes: &[Route]) {
        self.blockage.judged(&[], routes.iter());
        self.recount();
    }

    /// With no `obstacles`, it was too large.
    pub fn unfit(&mut self, worker: &Worker, obstacles: &[Obstacle], now: Instant) {
        if obstacles.iter().all(|obstacle| obstacle.is_avoidable) {
            let routes: Vec<_> = obstacles.iter().map(|obstacle| obstacle.route.clone()).collect();
            self.heir.unfit(worker.id, &routes, now);
        }
        self.blockage.judged(obstacles, worker.routes());
        self.recount();
    }

    fn recount(&mut self) {
        self.blockage.recount(|route| self.heir.harm(route) != Harm::None);
    }

    pub fn new_generation(&mut self) {
        self.heir.new_generation();
    }

    /// These routes have broken a generation with no trace beforehand.
    pub fn bar(&mut self, routes: Vec<Route>, now: Instant) {
        for route in routes {
            self.heir.bar(route, now);
        }
        self.recount();
    }

    /// `reforks` if the pool will be reforked again, and `is_due` if only a fit worker is lacking for that.
    pub fn advance(&mut self, reforks: bool, is_due: bool, plan: &Plan, cx: &Context, steps: &mut Steps) {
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
        let coldest = own().filter(is_free).min_by_key(|worker| worker.requests());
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
            has_slack: has_spare && coldest.is_some_and(Worker::is_unused),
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
                self.heir.forked(cx.fork(mold, Offspring::Extra, plan.template(), steps), now);
            }
            Some(heir::Step::Displace) => {
                let Some(worker) = coldest else { return };
                steps.change(worker.id, Change::Replace(Reason::Heir));
            }
            None => {}
        }
    }

    /// Tells the dispatcher of each worker whose duty has changed.
    pub fn assign_duties(
        &self,
        control: Option<ChildId>,
        canary: Option<ChildId>,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) {
        let duty_of = |worker: &Worker| {
            let (takes, watched) = match self.heir.appointment().filter(|heir| heir.worker == worker.id) {
                Some(heir) => (Takes::Unkept { extra: heir.extra }, heir.watched),
                None if control == Some(worker.id) => (Takes::Control, false),
                None if canary == Some(worker.id) => (Takes::Trickle, true),
                None => (Takes::All, cx.audit),
            };
            let pinned = worker.pin().is_some() || worker.failed_promotions() > 0;
            Duty { takes, watched, pinned, paused: worker.is_held() }
        };
        for worker in cx.children.workers(plan.pool()).filter(|worker| worker.is_active()) {
            let duty = duty_of(worker);
            if duty == worker.duty() {
                continue;
            }
            steps.change(worker.id, Change::Assign(duty));
            if matches!(duty.takes, Takes::Unkept { .. }) && !duty.pinned && duty.takes != worker.duty().takes
            {
                steps.log(self.heir_event(worker));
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

    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        self.heir.deadline().into_iter().chain(self.heir.warming_until())
    }
}
