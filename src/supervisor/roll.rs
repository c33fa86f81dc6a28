//! A pool's move onto a new mold, from its first worker until the old mold is let go.

use std::collections::VecDeque;
use std::time::Instant;

use super::boot::first_line;
use super::courtesy::Allowance;
use super::pool::Template;
use super::probation::{Facts, Probation, Verdict};
use super::schedule::Schedule;
use super::{Action, ChildId, Count, Supervisor, Ticket};
use crate::log;
use crate::protocol::Role;
use crate::status::Refork;

const HISTORY: usize = 20;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    Threshold,
    Auto,
    Command,
    Recovery,
    Reload,
    MoldMemory,
    Healing,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Threshold,
        Self::Auto,
        Self::Command,
        Self::Recovery,
        Self::Reload,
        Self::MoldMemory,
        Self::Healing,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Threshold => "threshold",
            Self::Auto => "auto",
            Self::Command => "command",
            Self::Recovery => "recovery",
            Self::Reload => "reload",
            Self::MoldMemory => "mold_memory",
            Self::Healing => "healing",
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    Replacing,
    /// The workers are replaced, and this survey will tell what that won.
    Measuring(u64),
    Probation {
        since: Instant,
    },
}

pub struct Roll {
    pub cause: Cause,
    /// What an undo goes back to.
    pub fallback: Template,
    pub probation: Probation,
    /// An old worker that the new ones are compared with, during a trial.
    pub witness: Option<ChildId>,
    pub tickets: Vec<Ticket>,
    pub allowance: Allowance,
    stage: Stage,
    began: Instant,
    entry: u64,
}

/// The most recent reforks, for `refork status`.
#[derive(Default)]
pub struct History {
    pub entries: VecDeque<Refork>,
    dropped: u64,
}

impl History {
    fn add(&mut self, refork: Refork) -> u64 {
        if self.entries.len() == HISTORY {
            self.entries.pop_front();
            self.dropped += 1;
        }
        self.entries.push_back(refork);
        self.dropped + self.entries.len() as u64 - 1
    }

    fn update(&mut self, entry: u64, change: impl FnOnce(&mut Refork)) -> Refork {
        let refork = entry.checked_sub(self.dropped).and_then(|at| self.entries.get_mut(at as usize));
        refork.map_or_else(Refork::default, |refork| {
            change(refork);
            refork.clone()
        })
    }
}

impl Supervisor {
    /// Whether workers are still being moved onto a new mold.
    pub(super) fn is_rolling(&self, pool: usize) -> bool {
        self.pools[pool].roll.as_ref().is_some_and(|roll| !matches!(roll.stage, Stage::Probation { .. }))
    }

    pub(super) fn begin_roll(
        &mut self,
        index: usize,
        mold: ChildId,
        cause: Cause,
        detail: String,
        tickets: Vec<Ticket>,
    ) {
        self.end_promotion(index, "a new lineage took its place", false);
        self.end_roll(index, &Err("a new lineage took its place".into()));
        let (lineage, generation) = (self.children[&mold].lineage.clone(), self.children[&mold].generation);
        let (pss_before, allowance) = (self.pool_pss(index), self.allowance(index, cause));
        let pool = &mut self.pools[index];
        let template = Template { mold: Some(mold), lineage: lineage.clone(), generation, epoch: mold.0 };
        let fallback = pool.adopt(template);
        (pool.undone, pool.frozen, pool.obstacle) = (false, false, None);
        let name = pool.settings().name.clone();
        let message = format!("{}rolling onto generation {generation}: {detail}", pool.prefix());
        let entry = self.history.add(Refork {
            pool: name.clone(),
            lineage: lineage.number,
            generation,
            cause: cause.name().into(),
            detail,
            outcome: "rolling".into(),
            at_seconds: (self.now - self.started).as_secs_f64(),
            pss_before_bytes: pss_before,
            ..Refork::default()
        });
        pool.roll = Some(Roll {
            cause,
            fallback,
            probation: Probation::default(),
            witness: None,
            tickets,
            allowance,
            stage: Stage::Replacing,
            began: self.now,
            entry,
        });
        let record = log::info("refork", message).data("pool", name).data("cause", cause.name());
        self.log(record.data("generation", generation).data("lineage", lineage.number));
        self.act(Action::Count(index, Count::Refork(cause)));
        if generation == 0 {
            self.pools[index].schedule = Schedule::default();
            self.apply_release(index);
        }
    }

    fn apply_release(&mut self, index: usize) {
        let pool = &self.pools[index];
        let (release, size) = (pool.template.lineage.release.clone(), pool.settings().workers);
        if !pool.scaled {
            self.resize(index, size);
        }
        self.act(Action::Configure { pool: index, release });
    }

    pub(super) fn advance_roll(&mut self, index: usize) {
        let Some(facts) = self.probation_facts(index) else { return };
        let now = self.now;
        let Some(roll) = &mut self.pools[index].roll else { return };
        let (stage, cause) = (roll.stage, roll.cause);
        match roll.probation.judge(facts, now) {
            Verdict::Bad(why) => return self.undo(index, &why),
            Verdict::OnTrial { until } => {
                self.reached(until);
                self.find_witness(index);
                if self.pools[index].template.mold.is_some() {
                    return;
                }
            }
            Verdict::InDoubt { until } => _ = self.reached(until),
            Verdict::Fine => self.set_witness(index, None),
        }
        let mold_lost = self.pools[index].template.mold.is_none();
        let is_doubted = self.pools[index].roll.as_ref().is_some_and(|roll| !roll.probation.may_end());
        match stage {
            Stage::Replacing if self.is_replaced(index) => {
                let survey = self.survey_in_full();
                self.set_stage(index, Stage::Measuring(survey));
            }
            Stage::Replacing if mold_lost => self.undo(index, "the new mold was lost"),
            Stage::Probation { .. } if mold_lost && is_doubted => self.undo(index, "the new mold was lost"),
            Stage::Measuring(survey) if self.is_surveyed(survey) => self.on_rolled(index),
            Stage::Probation { .. } => {
                // A release is kept in all pools or in none, so they leave probation together.
                let pools =
                    if cause == Cause::Reload { self.reloading_pools().collect() } else { vec![index] };
                if pools.iter().all(|&pool| self.is_through_probation(pool)) {
                    pools.into_iter().for_each(|pool| drop(self.end_roll(pool, &Ok(String::new()))));
                }
            }
            _ => {}
        }
    }

    fn probation_facts(&self, index: usize) -> Option<Facts> {
        let pool = &self.pools[index];
        let roll = pool.roll.as_ref()?;
        let is_busy = |worker: &super::Child| worker.owed > 0;
        let is_old = |worker: &super::Child| worker.is_active() && worker.epoch == roll.fallback.epoch;
        let some_busy = self.current_workers(index).any(is_busy);
        Some(Facts {
            term: match roll.stage {
                Stage::Probation { since } => Some(since + pool.settings().refork.probation),
                Stage::Replacing | Stage::Measuring(_) => None,
            },
            some_busy,
            all_busy: some_busy && self.current_workers(index).all(is_busy),
            has_fallback: roll.fallback.mold.is_some() || self.workers(index).any(is_old),
            witness_busy: roll.witness.and_then(|witness| self.children.get(&witness)).is_some_and(is_busy),
        })
    }

    pub(super) fn reloading_pools(&self) -> impl Iterator<Item = usize> {
        let reloads =
            |pool: &usize| self.pools[*pool].roll.as_ref().is_some_and(|roll| roll.cause == Cause::Reload);
        (0..self.pools.len()).filter(reloads)
    }

    fn is_through_probation(&self, index: usize) -> bool {
        let pool = &self.pools[index];
        let Some(Roll { stage: Stage::Probation { since }, probation, .. }) = &pool.roll else {
            return false;
        };
        pool.template.mold.is_none()
            || probation.may_end()
                && (probation.is_served()
                    || self.reached(*since + pool.settings().refork.probation)
                    || self.has_reached_threshold(index))
    }

    fn is_replaced(&self, pool: usize) -> bool {
        let epoch = self.pools[pool].template.epoch;
        self.is_staffed(pool)
            && self.workers(pool).all(|worker| worker.epoch == epoch || worker.lingers() || worker.extra)
    }

    fn set_stage(&mut self, pool: usize, stage: Stage) {
        self.dirty = true;
        if let Some(roll) = &mut self.pools[pool].roll {
            roll.stage = stage;
        }
    }

    fn on_rolled(&mut self, index: usize) {
        self.set_stage(index, Stage::Probation { since: self.now });
        let pss_after = self.pool_pss(index);
        let pool = &mut self.pools[index];
        let Some(roll) = &mut pool.roll else { return };
        let (took, tickets, cause) = (self.now - roll.began, std::mem::take(&mut roll.tickets), roll.cause);
        let refork = self.history.update(roll.entry, |refork| {
            refork.outcome = "done".into();
            (refork.roll_seconds, refork.pss_after_bytes) = (Some(took.as_secs_f64()), pss_after);
        });
        let mut message =
            format!("{}every worker is on generation {}", pool.prefix(), pool.template.generation);
        if let Some((before, after)) = refork.pss_before_bytes.zip(pss_after) {
            message +=
                &format!(": PSS went from {} to {}", bytesize::ByteSize(before), bytesize::ByteSize(after));
        }
        let record = log::info("rolled", message.clone())
            .data("pool", refork.pool)
            .data("generation", refork.generation);
        self.log(record.data("pss_before_bytes", refork.pss_before_bytes).data("pss_after_bytes", pss_after));
        for ticket in tickets {
            self.act(Action::Answer(ticket, Ok(message.clone())));
        }
        if cause == Cause::Auto {
            let mold = self.pools[index].template.mold.and_then(|mold| self.children.get(&mold));
            let cpu = mold.map(|mold| mold.cpu).unwrap_or_default();
            self.pools[index].schedule.spend(cpu);
            self.pools[index].schedule.rolled(refork.pss_before_bytes, self.now);
        }
    }

    /// Lets the old mold go. Commands that still wait for the roll get `answer`.
    pub(super) fn end_roll(&mut self, index: usize, answer: &Result<String, String>) -> Option<Roll> {
        self.set_witness(index, None);
        let mut roll = self.pools[index].roll.take()?;
        self.dirty = true;
        if let (Err(why), Stage::Replacing | Stage::Measuring(_)) = (answer, roll.stage) {
            self.history.update(roll.entry, |refork| {
                (refork.outcome, refork.detail) = ("aborted".into(), first_line(why))
            });
        }
        let pool = &mut self.pools[index];
        if answer.is_ok() {
            pool.promotion_backoff.reset();
        }
        if answer.is_ok() && roll.cause == Cause::Reload {
            (pool.heir, pool.healing) = Default::default();
        }
        for ticket in roll.tickets.drain(..) {
            self.act(Action::Answer(ticket, answer.clone()));
        }
        Some(roll)
    }

    fn undo(&mut self, index: usize, why: &str) {
        let generation = self.pools[index].template.generation;
        let Some(roll) = self.end_roll(index, &Err(format!("generation {generation} was undone: {why}")))
        else {
            return;
        };
        let pool = &mut self.pools[index];
        let summary = first_line(why);
        self.history.update(roll.entry, |refork| {
            (refork.outcome, refork.detail) = ("undone".into(), summary.clone())
        });
        let what = if roll.cause == Cause::Reload {
            "the new release".into()
        } else {
            format!("generation {generation}")
        };
        let obstacle = format!("{what} was undone: {summary}");
        let record =
            log::error("undone", format!("{}{obstacle}", pool.prefix())).data("generation", generation);
        let record = record.data("pool", pool.settings().name.clone());
        for route in pool.healing.failing_routes() {
            pool.heir.suspect(route, self.now);
        }
        pool.healing.new_generation(true);
        pool.adopt(roll.fallback);
        (pool.undone, pool.obstacle) = (true, Some(obstacle));
        pool.promotion_backoff.fail(self.now);
        self.log(record);
        self.act(Action::Count(index, Count::Undo));
        self.apply_release(index);
        if roll.cause == Cause::Reload {
            self.end_reload(Err(format!("the new release was undone, and the old one keeps serving: {why}")));
            let other = self.reloading_pools().next();
            if let Some(other) = other {
                self.undo(other, why);
            }
        }
    }

    /// Makes sure that an old worker serves beside the new ones, forking one if none is left.
    fn find_witness(&mut self, index: usize) {
        let Some(roll) = &self.pools[index].roll else { return };
        let (witness, fallback) = (roll.witness.and_then(|id| self.children.get(&id)), roll.fallback.clone());
        if witness.is_some_and(|witness| !witness.is_leaving()) {
            return;
        }
        let old = self
            .workers(index)
            .find(|worker| worker.is_active() && worker.epoch == fallback.epoch && !worker.extra);
        let witness = match (old.map(|worker| worker.id), self.idle_mold(fallback.mold)) {
            (None, Some(mold)) if self.waited_out(&self.pools[index].spawn_backoff) => {
                self.pools[index].spawn_backoff.fail(self.now);
                Some(self.fork_from(mold, Role::Worker, index, self.unused_slot(), &fallback))
            }
            (old, _) => old,
        };
        self.set_witness(index, witness);
    }

    fn set_witness(&mut self, pool: usize, worker: Option<ChildId>) {
        if let Some(roll) = self.pools[pool].roll.as_mut().filter(|roll| roll.witness != worker) {
            roll.witness = worker;
            self.act(Action::Witness { pool, worker });
        }
    }
}
