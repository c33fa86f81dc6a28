//! What concerns all pools at once: a reload is kept in all of them or in none, and they share molds.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use super::boots::Purpose;
use super::children::Child;
use super::context::Context;
use super::pool::{Pool, Warmed};
use super::reason::Reason;
use super::release::{Release, Template};
use super::steps::Change;
use super::surveys::Demand;
use crate::protocol::Role;

/// The main pool comes first.
pub struct Pools(Vec<Pool>);

impl Pools {
    pub fn boot(release: Rc<Release>, cx: &mut Context) -> Self {
        let lineage = cx.boots.start(release, Purpose::First, &mut cx.children, &mut cx.tick);
        let template =
            |pool| Template { pool, mold: None, lineage: lineage.clone(), generation: 0, epoch: 0 };
        Self(
            (0..lineage.release.pools.len())
                .map(|pool| Pool::new(template(pool), &mut cx.children))
                .collect(),
        )
    }

    /// That of the main pool.
    pub fn main_template(&self) -> &Template {
        self[0].plan().template()
    }

    pub fn advance(&mut self, cx: &mut Context) {
        for pool in 0..self.len() {
            if !cx.lifecycle.is_shutting_down() {
                self.advance_roll(pool, cx);
            }
            if cx.lifecycle.is_running() && self[pool].warm_up().is_none() {
                self[pool].advance_molds(cx);
            }
            self[pool].advance_workers(cx);
        }
    }

    /// No pool moves on until all are warm. Fails if the server cannot start.
    pub fn advance_warm_ups(&mut self, cx: &mut Context) -> Result<(), String> {
        for pool in self.iter_mut() {
            pool.advance_warm_up(cx);
        }
        let warm_ups = || self.iter().filter_map(Pool::warm_up);
        let failure = warm_ups().find_map(|it| match it.outcome()? {
            Warmed::Failed(why) => Some((why.clone(), it.is_reload())),
            _ => None,
        });
        if failure.is_some() || warm_ups().all(|it| it.outcome().is_some()) {
            let why = failure.as_ref().map(|(why, _)| why.as_str());
            for pool in self.iter_mut() {
                pool.end_warm_up(why, cx);
            }
        }
        match failure {
            Some((why, false)) => return Err(format!("the app failed to warm up: {why}")),
            Some((why, true)) => fail_reload(&why, cx),
            None => {}
        }
        Ok(())
    }

    fn advance_roll(&mut self, index: usize, cx: &mut Context) {
        let is_reload = self[index].is_reloading();
        let others =
            (0..self.len()).filter(|&other| is_reload && other != index && self[other].is_reloading());
        let together: Vec<_> = [index].into_iter().chain(others).collect();
        if let Some(why) = self[index].advance_roll(cx) {
            for pool in together {
                self[pool].undo_roll(&why, cx);
            }
            if is_reload {
                fail_reload(&why, cx);
            }
        } else if together.iter().all(|&pool| self[pool].is_through_probation(cx)) {
            for pool in together {
                self[pool].pass_roll(cx);
            }
        }
    }

    /// Beyond `limits.draining_workers`, one more reload fits. Past that the oldest worker's streams are ended.
    pub fn limit_lingering(&self, cx: &mut Context) {
        for plan in self.iter().map(Pool::plan) {
            cx.children.limit_lingering(
                plan.pool(),
                plan.settings().draining_workers() + plan.size(),
                &mut cx.tick,
            );
        }
    }

    pub fn survey_demand(&self, limit_of_jobs: Option<u64>, cx: &Context) -> Demand {
        Demand {
            limit: self
                .iter()
                .filter_map(|pool| pool.plan().settings().limits.worker_memory)
                .chain(limit_of_jobs)
                .min(),
            reforks: self.iter().any(|pool| pool.plan().template().reforks()),
            has_suspect: self.iter().any(|pool| pool.has_memory_suspect(cx)),
        }
    }

    /// The lineages that a pool forks from, or may go back to.
    pub fn lineages_in_service(&self, cx: &Context) -> BTreeSet<u32> {
        let templates = self.iter().filter(|_| !cx.lifecycle.is_ending_children()).flat_map(Pool::templates);
        templates.map(|template| template.lineage.number).collect()
    }

    pub fn dismiss_unused_molds(&self, cx: &mut Context) {
        let (is_ending, in_service) = (cx.lifecycle.is_ending_children(), self.lineages_in_service(cx));
        let is_used = |mold: &Child| {
            !is_ending && self.iter().flat_map(Pool::templates).any(|it| it.mold == Some(mold.id))
                || cx.roots.needs(mold, &in_service, &cx.children, cx.now())
        };
        let reason = |mold: &Child| {
            mold.reason().unwrap_or(if is_ending {
                Reason::Shutdown
            } else {
                self[mold.pool].plan().reason_to_move()
            })
        };
        let unused =
            cx.children.iter().filter(|it| it.role() == Role::Mold && it.is_active() && !is_used(it));
        for (mold, reason) in unused.map(|mold| (mold.id, reason(mold))).collect::<Vec<_>>() {
            cx.change(mold, Change::Retire(reason));
        }
    }
}

fn fail_reload(why: &str, cx: &mut Context) {
    let why = format!("the new release was undone, and the old one keeps serving: {why}");
    cx.boots.end_reload(Err(why), &mut cx.tick);
}

impl Deref for Pools {
    type Target = [Pool];

    fn deref(&self) -> &[Pool] {
        &self.0
    }
}

impl DerefMut for Pools {
    fn deref_mut(&mut self) -> &mut [Pool] {
        &mut self.0
    }
}
