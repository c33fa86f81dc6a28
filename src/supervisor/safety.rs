//! Feeds the parts that keep reforks safe, and carries out their steps. It decides nothing itself.

use std::collections::BTreeSet;
use std::time::Instant;

use super::boot::Question;
use super::child::Child;
use super::pool::Template;
use super::roll::Cause;
use super::spawning::describe;
use super::{Action, ChildId, Outcome, Phase, Reason, Supervisor, healing, heir};
use crate::dispatch::{Duty, Lane, Takes};
use crate::fitness::Concern;
use crate::log;
use crate::protocol::{Leftover, Role};
use crate::routes::Route;

/// These three are apart from `handle` because they come so often, and seldom give `advance` anything to do.
impl Supervisor {
    pub fn lane(&mut self, pool: usize, route: &Route) -> Lane {
        let pool = &mut self.pools[pool];
        Lane { kept: pool.heir.taint(route) != heir::Taint::None, clean: pool.healing.take_turn(route) }
    }

    /// A worker has been sent a request. One call of `responded` follows.
    pub fn dispatched(&mut self, worker: ChildId, route: &Route, now: Instant) {
        let Some(child) = self.children.get_mut(&worker) else { return };
        let heir = &mut self.pools[child.pool].heir;
        let taint = heir.taint(route);
        (child.owed, child.taint, child.last_route) =
            (child.owed + 1, child.taint.max(taint), Some(route.clone()));
        self.dirty |= heir.dispatched(worker, route, taint, now);
    }

    pub fn responded(
        &mut self,
        worker: ChildId,
        route: &Route,
        outcome: Outcome,
        sent: Instant,
        now: Instant,
    ) {
        let Some(child) = self.children.get_mut(&worker) else { return };
        child.owed = child.owed.saturating_sub(1);
        child.has_served |= outcome != Outcome::Unknown;
        if outcome == Outcome::Answered {
            child.fitness.answered(sent, route);
        }
        let pool = &mut self.pools[child.pool];
        let is_current = child.epoch == pool.template.epoch;
        if pool.healing.worker() == Some(worker) {
            pool.healing.record_clean(route, outcome);
            self.dirty = true;
            return;
        }
        if is_current && child.generation > 0 {
            self.dirty |= pool.healing.record(route, outcome, now);
        }
        if let Some(roll) = &mut pool.roll {
            self.dirty |= roll.probation.record(is_current, outcome, now);
        }
    }
}

impl Supervisor {
    /// Logs and lists a finding the first time that it is made. Returns it in words.
    pub(super) fn report(&mut self, child: ChildId, concern: &Concern) -> String {
        let lineage = self.children[&child].lineage.clone();
        if let Some(event) = self.findings.note(concern, lineage.runtime()) {
            self.log(event);
        }
        concern.finding(lineage.runtime()).in_words()
    }

    pub(super) fn advance_heir(&mut self, index: usize) {
        let pool = &self.pools[index];
        let appointed = pool.heir.appointment().map(|heir| heir.worker);
        let is_sound =
            |worker: &&Child| !worker.is_leaving() && worker.reason.is_none() && worker.unforkable.is_none();
        let mold = pool.template.mold.and_then(|mold| self.children.get(&mold));
        let (idle_mold, has_room) = (self.idle_mold(pool.template.mold), self.surge(index) > 0);
        let has_spare = pool.slots.len() > 1;
        let mut unused =
            self.current_workers(index).filter(is_sound).filter(|worker| worker.last_route.is_none());
        let facts = heir::Facts {
            reforks: pool.threshold().is_some()
                && !pool.frozen
                && mold.is_some_and(|mold| mold.unforkable.is_none()),
            due: idle_mold.is_some()
                && (has_room || has_spare)
                && pool.roll.is_none()
                && pool.promotion.is_none()
                && self.has_reached_threshold(index),
            unused: unused.next().filter(|_| has_spare).map(|worker| worker.id),
            has_room,
            heir_stays: appointed.and_then(|heir| self.children.get(&heir)).filter(is_sound).is_some(),
            heir_streams: appointed.is_some_and(|heir| self.gauge.streaming.contains(&heir)),
        };
        drop(unused);
        match (self.pools[index].heir.advance(&facts, self.now), idle_mold) {
            (Some(heir::Step::Fork), Some(mold)) => {
                let worker = self.fork_extra(mold, index, &self.pools[index].template.clone());
                self.pools[index].heir.forked(worker, self.now);
            }
            (Some(heir::Step::Displace), _) => {
                let coldest = self.current_workers(index).min_by_key(|worker| worker.requests);
                coldest
                    .map(|worker| worker.id)
                    .into_iter()
                    .for_each(|worker| self.doom(worker, Reason::Heir));
            }
            _ => {}
        }
        self.pools[index].heir.deadline().map(|deadline| self.reached(deadline));
    }

    pub(super) fn advance_healing(&mut self, index: usize) {
        let (pool, now) = (&self.pools[index], self.now);
        let stays = |id: ChildId| self.children.get(&id).is_some_and(|child| !child.is_leaving());
        let helpers_stay = pool.healing.mold().into_iter().chain(pool.healing.worker()).all(stays);
        let (settled, lineage) =
            (pool.roll.is_none() && !self.boots.is_reloading(), pool.template.lineage.number);
        let named = |routes: &[Route]| routes.iter().map(Route::to_string).collect::<Vec<_>>();
        match self.pools[index].healing.advance(settled, helpers_stay, now) {
            Some(healing::Step::Seek(routes)) => {
                let routes = named(&routes);
                let message = format!(
                    "{} only failed since a refork, so a clean worker will be tried",
                    routes.join(", ")
                );
                self.log_healing(index, log::warn, "testing", &message, Some(routes));
                match (self.roots.mold(lineage), self.pools[index].template.mold) {
                    (Some(root), _) => self.pools[index].healing.found(root),
                    (None, Some(mold)) => self.ask_changed(mold, Question::Healing(index)),
                    (None, None) => self.abandon_healing(index, "the mold was lost"),
                }
            }
            Some(healing::Step::Fork(mold)) if self.idle_mold(Some(mold)).is_some() => {
                let lineage = self.children[&mold].lineage.clone();
                let worker = self.fork_extra(
                    mold,
                    index,
                    &Template { mold: Some(mold), lineage, generation: 0, epoch: mold.0 },
                );
                self.pools[index].healing.forked(mold, worker);
            }
            Some(healing::Step::Heal { mold, routes }) => {
                let names = named(&routes);
                let detail = format!("only a clean worker answered {}", names.join(", "));
                let next = if self.pools[index].healing.has_stopped_reforks() {
                    "automatic reforks stop until a reload"
                } else {
                    "the heir is kept from that"
                };
                self.log_healing(
                    index,
                    log::error,
                    "healed",
                    &format!("{detail}, so the workers are replaced, and {next}"),
                    Some(names),
                );
                routes.into_iter().for_each(|route| self.pools[index].heir.bar(route, now));
                self.begin_roll(index, mold, Cause::Healing, detail, Vec::new());
            }
            Some(healing::Step::Acquit) => {
                self.log_healing(
                    index,
                    log::info,
                    "unchanged",
                    "a clean worker did no better, so nothing changes",
                    None,
                );
            }
            Some(healing::Step::Fork(_)) | None => {}
        }
        self.pools[index].healing.deadline().map(|deadline| self.reached(deadline));
    }

    pub(super) fn abandon_healing(&mut self, index: usize, why: &str) {
        if self.pools[index].healing.is_seeking() {
            self.pools[index].healing.give_up(self.now);
            self.log_healing(
                index,
                log::warn,
                "untested",
                &format!("no clean worker can be tried: {why}"),
                None,
            );
        }
    }

    fn log_healing(
        &mut self,
        index: usize,
        level: fn(&'static str, String) -> log::Event,
        outcome: &str,
        message: &str,
        routes: Option<Vec<String>>,
    ) {
        let pool = &self.pools[index];
        let event =
            level("healing", format!("{}{message}", pool.prefix())).data("pool", &pool.settings().name);
        self.log(event.data("outcome", outcome).data("routes", routes));
    }

    fn fork_extra(&mut self, mold: ChildId, pool: usize, template: &Template) -> ChildId {
        let worker = self.fork_from(mold, Role::Worker, pool, self.unused_slot(), template);
        self.alter(worker, |worker| worker.extra = true);
        worker
    }

    /// Tells the dispatcher of each worker whose duty has changed.
    pub(super) fn advance_duties(&mut self, index: usize) {
        let pool = &self.pools[index];
        let duty_of = |worker: &Child| match pool.heir.appointment().filter(|heir| heir.worker == worker.id) {
            Some(heir) => Duty { takes: Takes::Unkept { extra: heir.extra }, watched: heir.watched },
            None if pool.healing.worker() == Some(worker.id) => Duty { takes: Takes::Clean, watched: false },
            None => Duty { takes: Takes::All, watched: self.audit },
        };
        let active = self.workers(index).filter(|worker| worker.is_active());
        let changed: Vec<_> = active
            .map(|it| (it, duty_of(it)))
            .filter(|(it, duty)| it.duty != *duty)
            .map(|(it, duty)| (it.id, duty))
            .collect();
        for (worker, duty) in changed {
            self.alter(worker, |worker| worker.duty = duty);
            self.act(Action::Assign(worker, duty));
            if matches!(duty.takes, Takes::Unkept { .. }) {
                self.log_heir(worker);
            }
        }
    }

    fn log_heir(&mut self, worker: ChildId) {
        let heir = &self.children[&worker];
        let routes: Vec<_> = self.pools[heir.pool].heir.kept_routes().map(Route::to_string).collect();
        let task = match &routes[..] {
            [] => "will show which routes make a worker unfit".to_owned(),
            routes => format!("is kept from {}", routes.join(", ")),
        };
        let event = describe(log::info("heir", format!("{heir} is the heir, and {task}")), heir);
        self.log(event.data("routes", routes));
    }

    pub(super) fn on_leftover(&mut self, id: ChildId, leftover: Leftover) {
        let child = &self.children[&id];
        // The monitor must not lend its rights to an app that has given up its own.
        let problem = match () {
            () if !child.same_user => "it does not run as the monitor's user",
            () if self.roots.defer(child.lineage.number, leftover.clone(), self.now) => return,
            () => "too much is waiting for the lineage's end",
        };
        if !child.left_litter {
            let event = log::warn(
                "leftover",
                format!("nobody will clean up after {child}: {problem} ({leftover:?})"),
            );
            self.log(describe(event, child));
            self.alter(id, |child| child.left_litter = true);
        }
    }

    /// The lineages that a pool forks from, or may go back to.
    fn lineages_in_service(&self) -> impl Iterator<Item = u32> {
        let pools = self.pools.iter().filter(|_| !matches!(self.phase, Phase::Stopping { .. }));
        let templates =
            pools.flat_map(|pool| pool.roll.iter().map(|roll| &roll.fallback).chain([&pool.template]));
        templates.map(|template| template.lineage.number)
    }

    pub(super) fn is_needed_as_root(&self, mold: &Child) -> bool {
        let lineage = mold.lineage.number;
        let depends = |child: &Child| {
            child.lineage.number == lineage && child.role != Role::Mold && !child.stays_long(self.now)
        };
        self.roots.must_stay(lineage)
            && self.roots.mold(lineage) == Some(mold.id)
            && mold.reason.is_none()
            && (self.lineages_in_service().any(|served| served == lineage)
                || self.children.values().any(depends))
    }

    pub(super) fn end_lineages(&mut self) {
        let with_children = self.children.values().map(|child| child.lineage.number);
        let living: BTreeSet<_> = with_children.chain(self.lineages_in_service()).collect();
        let Some(leftovers) = self.roots.end_all_but(&living) else { return };
        self.dirty = true;
        if !leftovers.is_empty() {
            self.cleaning += 1;
            self.act(Action::CleanUp(
                leftovers.into_iter().map(|(leftover, at)| (leftover, self.now - at)).collect(),
            ));
        }
    }
}
