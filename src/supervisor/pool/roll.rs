//! A pool's move onto a new mold, from its first worker until the probation's end.
//!
//! ```text
//! Replacing → Measuring → Probation
//! ```
//!
//! The spawner replaces the workers. At any stage, the trial may find the new ones bad.

use std::time::Instant;

use bytesize::ByteSize;

use super::plan::Plan;
use super::promotion::Motive;
use super::trial::Trial;
use crate::log;
use crate::protocol::first_line;
use crate::status::Refork;
use crate::supervisor::bursts::Allowance;
use crate::supervisor::children::Worker;
use crate::supervisor::context::Context;
use crate::supervisor::messages::{Action, Count, Ticket};
use crate::supervisor::reason::Cause;
use crate::supervisor::release::Template;
use crate::supervisor::steps::{Step, Steps};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    Replacing,
    /// The workers are replaced, and this survey will tell what that won.
    Measuring(u64),
    Probation,
}

pub struct Roll {
    cause: Cause,
    stage: Stage,
    tickets: Vec<Ticket>,
    allowance: Allowance,
    began: Instant,
    is_tight: bool,
    /// Its number in the history, and what that says of it.
    entry: u64,
    refork: Refork,
    pub pool_pss_before: Option<u64>,
    /// Of a reload onto a warm mold: the mold that booted. The release gets a second try on that.
    pub cold_mold: Option<Template>,
    /// Of a reload: the old release's, which goes on if the reload is undone.
    pub earlier_trial: Option<Trial>,
}

impl Roll {
    /// `plan` has the new template already.
    pub fn begin(motive: Motive, plan: &Plan, cx: &Context, steps: &mut Steps) -> Self {
        let Motive { cause, detail, tickets, is_tight, .. } = motive;
        let (generation, lineage, now) =
            (plan.template().generation, plan.template().lineage.number, cx.now());
        let event =
            plan.event(log::info, "refork", &format!("rolling onto generation {generation}: {detail}"));
        steps.log(event.data("cause", cause.name()).data("generation", generation).data("lineage", lineage));
        steps.act(Action::Count(plan.pool(), Count::Refork(cause)));
        let refork = Refork {
            pool: plan.settings().name.clone(),
            lineage,
            generation,
            cause: cause.name().into(),
            detail,
            outcome: "rolling".into(),
            at_seconds: cx.lifecycle.uptime(now).as_secs_f64(),
            pss_before_bytes: cx.surveys.server_pss(),
            ..Refork::default()
        };
        let entry = cx.history.next_entry();
        steps.push(Step::Record(entry, refork.clone()));
        let pace = if cause == Cause::Reload && generation > 0 { Cause::WarmUp } else { cause };
        Self {
            cause,
            stage: Stage::Replacing,
            tickets,
            allowance: if is_tight {
                Allowance::NONE
            } else {
                cx.bursts.allowance(pace, generation, plan.waits(), now)
            },
            began: now,
            is_tight,
            entry,
            refork,
            pool_pss_before: None,
            cold_mold: None,
            earlier_trial: None,
        }
    }

    pub fn cause(&self) -> Cause {
        self.cause
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    pub fn is_tight(&self) -> bool {
        self.is_tight
    }

    /// Whether workers are still being moved onto the new mold.
    pub fn is_moving(&self) -> bool {
        self.stage != Stage::Probation
    }

    /// Starts over on the mold that booted, since the fault may be the fork's and not the release's.
    pub fn go_cold(&mut self, why: &str, plan: &Plan, cx: &Context, steps: &mut Steps) -> Option<Template> {
        let template = self.cold_mold.take().filter(|it| cx.children.active(it.mold).is_some())?;
        let message =
            format!("the warm generation was undone, so the release rolls out cold: {}", first_line(why));
        steps.log(plan.event(log::warn, "warmup", &message).data("stage", "undone"));
        self.refork.generation = 0;
        self.record("rolling", steps);
        self.stage = Stage::Replacing;
        Some(template)
    }

    /// Returns true, once, when every worker has been replaced or keeps its place.
    pub fn advance(&mut self, plan: &Plan, cx: &Context, steps: &mut Steps) -> bool {
        match self.stage {
            Stage::Replacing if is_replaced(plan, cx) => self.stage = Stage::Measuring(cx.survey(steps)),
            Stage::Measuring(survey) if cx.surveys.is_over(survey, cx.now()) => {
                self.stage = Stage::Probation;
                self.tell_rolled(plan, cx, steps);
                return true;
            }
            _ => {}
        }
        false
    }

    fn tell_rolled(&mut self, plan: &Plan, cx: &Context, steps: &mut Steps) {
        let (generation, pss_after) = (plan.template().generation, cx.surveys.server_pss());
        let pss_before = self.refork.pss_before_bytes;
        self.refork.roll_seconds = Some((cx.now() - self.began).as_secs_f64());
        self.refork.pss_after_bytes = pss_after;
        self.record("done", steps);
        let is_kept =
            |worker: &&Worker| worker.is_active() && !worker.extra && plan.outdated(worker).is_some();
        let pinned = cx.children.workers(plan.pool()).filter(is_kept).count();
        let mut message = format!("every worker is on generation {generation}");
        if pinned > 0 {
            message += &format!(", but for {pinned} that would lose something");
        }
        if let Some((before, after)) = pss_before.zip(pss_after) {
            message += &format!(": the server's PSS went from {} to {}", ByteSize(before), ByteSize(after));
        }
        let event =
            plan.event(log::info, "rolled", &message).data("generation", generation).data("pinned", pinned);
        steps.log(event.data("pss_before_bytes", pss_before).data("pss_after_bytes", pss_after));
        steps.answer(std::mem::take(&mut self.tickets), &Ok(plan.template().prefix() + &message));
    }

    /// Ends it early, through no fault of its own.
    pub fn abort(mut self, why: &str, steps: &mut Steps) {
        if self.is_moving() {
            self.refork.detail = first_line(why);
            self.record("aborted", steps);
        }
        steps.answer(self.tickets, &Err(why.into()));
    }

    /// Returns what has happened in one line.
    pub fn undo(mut self, why: &str, plan: &Plan, steps: &mut Steps) -> String {
        let generation = plan.template().generation;
        let what = if self.cause == Cause::Reload {
            "the new release".into()
        } else {
            format!("generation {generation}")
        };
        let told = format!("{what} was undone: {}", first_line(why));
        self.refork.detail = first_line(why);
        self.record("undone", steps);
        steps.answer(self.tickets, &Err(format!("generation {generation} was undone: {why}")));
        steps.log(plan.event(log::error, "undone", &told).data("generation", generation));
        steps.act(Action::Count(plan.pool(), Count::Undo));
        told
    }

    fn record(&mut self, outcome: &str, steps: &mut Steps) {
        self.refork.outcome = outcome.into();
        steps.push(Step::Record(self.entry, self.refork.clone()));
    }
}

fn is_replaced(plan: &Plan, cx: &Context) -> bool {
    let is_settled = |worker: &Worker| plan.accepts(worker) || worker.lingers() || worker.extra;
    plan.is_met(&cx.children) && cx.children.workers(plan.pool()).all(is_settled)
}
