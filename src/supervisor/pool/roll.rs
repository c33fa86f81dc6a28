//! A pool's move onto a new mold, from its first worker until the old mold is let go.
//!
//! ```text
//! Replacing → Measuring → Probation
//! ```
//!
//! The spawner replaces the workers. At any stage, [`Probation`] may find the new ones bad.

use std::time::Instant;

use bytesize::ByteSize;

use super::plan::Plan;
use super::probation::{Facts, Probation, Verdict};
use super::promotion::Motive;
use super::spawner::Spawner;
use crate::child_id::ChildId;
use crate::log;
use crate::protocol::first_line;
use crate::status::Refork;
use crate::supervisor::bursts::Allowance;
use crate::supervisor::children::Worker;
use crate::supervisor::context::Context;
use crate::supervisor::messages::{Action, Count, Outcome, Ticket};
use crate::supervisor::reason::Cause;
use crate::supervisor::release::Template;
use crate::supervisor::timers::{Timer, Timers};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    Replacing,
    /// The workers are replaced, and this survey will tell what that won.
    Measuring(u64),
    Probation {
        term: Instant,
    },
}

pub enum Progress {
    /// The roll is to be undone, for this reason.
    Bad(String),
    /// Every worker has been replaced, or keeps its place. `pss_before` is the pool's.
    Rolled { pss_before: Option<u64> },
    /// It is in probation, which may be over.
    OnProbation,
}

pub struct Roll {
    cause: Cause,
    /// What an undo goes back to.
    fallback: Template,
    /// Of a reload onto a warm mold: the mold that booted. The release gets a second try on that.
    retreat: Option<Template>,
    stage: Stage,
    probation: Probation,
    /// When the probation's last verdict runs out.
    judge_again: Option<Instant>,
    /// An old worker that the new ones are compared with.
    baseline: Option<ChildId>,
    tickets: Vec<Ticket>,
    allowance: Allowance,
    began: Instant,
    pool_pss_before: Option<u64>,
    /// In the history.
    entry: u64,
}

impl Roll {
    /// `plan` has the new template already.
    pub fn begin(motive: Motive, fallback: Template, plan: &Plan, cx: &mut Context) -> Self {
        let (Motive { cause, detail, tickets }, template, now) = (motive, plan.template(), cx.now());
        let (pool, generation, lineage) =
            (&plan.settings().name, template.generation, template.lineage.number);
        let event = log::info(
            "refork",
            format!("{}rolling onto generation {generation}: {detail}", template.prefix()),
        );
        let event = event.data("pool", pool).data("cause", cause.name());
        cx.tick.log(event.data("generation", generation).data("lineage", lineage));
        cx.tick.act(Action::Count(plan.pool(), Count::Refork(cause)));
        let is_warm_reload = cause == Cause::Reload && generation > 0;
        let entry = cx.history.add(Refork {
            pool: pool.clone(),
            lineage,
            generation,
            cause: cause.name().into(),
            detail,
            outcome: "rolling".into(),
            at_seconds: cx.lifecycle.uptime(now).as_secs_f64(),
            pss_before_bytes: cx.surveys.server_pss(),
            ..Refork::default()
        });
        Self {
            cause,
            allowance: cx.bursts.allowance(
                if is_warm_reload { Cause::WarmUp } else { cause },
                generation,
                plan.waits(),
                now,
            ),
            pool_pss_before: cx.surveys.pool_pss(&fallback, None, &cx.children),
            fallback,
            retreat: None,
            stage: Stage::Replacing,
            probation: Probation::default(),
            judge_again: None,
            baseline: None,
            tickets,
            began: now,
            entry,
        }
    }

    pub fn cause(&self) -> Cause {
        self.cause
    }

    pub fn fallback(&self) -> &Template {
        &self.fallback
    }

    pub fn retreat(&self) -> Option<&Template> {
        self.retreat.as_ref()
    }

    pub fn keep_retreat(&mut self, template: Template) {
        self.retreat = Some(template);
    }

    /// Starts over as a plain roll, since the fault may be the fork's and not the release's. Returns its template.
    pub fn begin_retreat(&mut self, why: &str, cx: &mut Context) -> Option<Template> {
        let template = self.retreat.take().filter(|it| cx.children.active(it.mold).is_some())?;
        let message =
            format!("the warm generation was undone, so the release rolls out cold: {}", first_line(why));
        let event = log::warn("warmup", format!("{}{message}", template.prefix()));
        cx.tick.log(event.data("pool", &template.settings().name).data("stage", "undone"));
        cx.history.update(self.entry, |refork| (refork.generation, refork.outcome) = (0, "rolling".into()));
        self.set_baseline(None, cx);
        (self.stage, self.probation) = (Stage::Replacing, Probation::default());
        cx.tick.look_again(true);
        Some(template)
    }

    pub fn baseline(&self) -> Option<ChildId> {
        self.baseline
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    /// Whether workers are still being moved onto the new mold.
    pub fn is_moving(&self) -> bool {
        !matches!(self.stage, Stage::Probation { .. })
    }

    pub fn is_comparing(&self) -> bool {
        self.probation.is_comparing()
    }

    /// Whether every worker has been replaced, and nothing speaks against them.
    pub fn may_end(&self) -> bool {
        !self.is_moving() && self.probation.may_end()
    }

    /// Returns whether the verdict may have changed.
    pub fn responded(&mut self, by_new_worker: bool, outcome: Outcome, now: Instant) -> bool {
        self.probation.record(by_new_worker, outcome, now)
    }

    /// A new worker has crashed or failed to start.
    pub fn strike(&mut self, why: String) {
        self.probation.strike(why);
    }

    pub fn advance(&mut self, plan: &Plan, spawner: &mut Spawner, cx: &mut Context) -> Option<Progress> {
        let has_mold = plan.mold(&cx.children).is_some();
        self.judge_again = None;
        match self.probation.judge(self.facts(plan, cx), cx.now()) {
            Verdict::Bad(why) => return Some(Progress::Bad(why)),
            Verdict::Comparing { until } => {
                self.judge_again = Some(until);
                self.find_baseline(spawner, cx);
                if has_mold {
                    return None;
                }
            }
            Verdict::InDoubt { until } => self.judge_again = Some(until),
            Verdict::Fine => self.set_baseline(None, cx),
        }
        let lost = || Progress::Bad("the new mold was lost".into());
        match self.stage {
            Stage::Replacing if is_replaced(plan, cx) => {
                self.stage = Stage::Measuring(cx.survey_in_full());
                None
            }
            Stage::Replacing => (!has_mold).then(lost),
            Stage::Measuring(survey) => {
                cx.surveys.is_over(survey, cx.now()).then(|| self.on_rolled(plan, cx))
            }
            Stage::Probation { .. } if !has_mold && !self.probation.may_end() => Some(lost()),
            Stage::Probation { .. } => Some(Progress::OnProbation),
        }
    }

    /// `is_next_due` if a worker has reached the threshold for another generation.
    pub fn is_through_probation(&self, is_next_due: bool, plan: &Plan, cx: &Context) -> bool {
        let Stage::Probation { term } = self.stage else { return false };
        plan.mold(&cx.children).is_none()
            || self.probation.may_end() && (self.probation.is_served() || cx.now() >= term || is_next_due)
    }

    fn facts(&self, plan: &Plan, cx: &Context) -> Facts {
        let (children, new) = (&cx.children, || cx.children.workers_from(plan.template()));
        let some_busy = new().any(Worker::owes_response);
        Facts {
            term: if let Stage::Probation { term } = self.stage { Some(term) } else { None },
            some_busy,
            all_busy: some_busy && new().all(Worker::owes_response),
            has_fallback: children.active(self.fallback.mold).is_some()
                || children.workers_from(&self.fallback).next().is_some(),
            baseline_busy: self
                .baseline
                .and_then(|id| children.worker(id))
                .is_some_and(Worker::owes_response),
        }
    }

    fn on_rolled(&mut self, plan: &Plan, cx: &mut Context) -> Progress {
        let (template, now) = (plan.template(), cx.now());
        self.stage = Stage::Probation { term: now + plan.settings().refork.probation };
        let pss_after = cx.surveys.server_pss();
        let Refork { pss_before_bytes: pss_before, pool, generation, .. } =
            cx.history.update(self.entry, |refork| {
                refork.outcome = "done".into();
                (refork.roll_seconds, refork.pss_after_bytes) =
                    (Some((now - self.began).as_secs_f64()), pss_after);
            });
        let is_kept =
            |worker: &&Worker| worker.is_active() && !worker.extra && plan.outdated(worker).is_some();
        let pinned = cx.children.workers(plan.pool()).filter(is_kept).count();
        let but =
            if pinned == 0 { String::new() } else { format!(", but for {pinned} that would lose something") };
        let mut message =
            format!("{}every worker is on generation {}{but}", template.prefix(), template.generation);
        if let Some((before, after)) = pss_before.zip(pss_after) {
            message += &format!(": the server's PSS went from {} to {}", ByteSize(before), ByteSize(after));
        }
        let event = log::info("rolled", message.clone()).data("pool", pool).data("generation", generation);
        cx.tick.log(
            event
                .data("pinned", pinned)
                .data("pss_before_bytes", pss_before)
                .data("pss_after_bytes", pss_after),
        );
        cx.tick.answer(std::mem::take(&mut self.tickets), &Ok(message));
        Progress::Rolled { pss_before: self.pool_pss_before }
    }

    /// Lets the old mold go. Commands that still wait for the roll get `answer`.
    pub fn end(mut self, answer: &Result<String, String>, cx: &mut Context) -> Template {
        self.set_baseline(None, cx);
        if let (Err(why), true) = (answer, self.is_moving()) {
            cx.history.update(self.entry, |refork| {
                (refork.outcome, refork.detail) = ("aborted".into(), first_line(why))
            });
        }
        cx.tick.answer(self.tickets, answer);
        cx.tick.look_again(true);
        self.fallback
    }

    /// Returns the template to go back to, and what has happened in one line.
    pub fn undo(self, why: &str, plan: &Plan, cx: &mut Context) -> (Template, String) {
        let (entry, generation, summary) = (self.entry, plan.template().generation, first_line(why));
        let what = if self.cause == Cause::Reload {
            "the new release".into()
        } else {
            format!("generation {generation}")
        };
        let fallback = self.end(&Err(format!("generation {generation} was undone: {why}")), cx);
        let told = format!("{what} was undone: {summary}");
        cx.history.update(entry, |refork| (refork.outcome, refork.detail) = ("undone".into(), summary));
        let event = log::error("undone", format!("{}{told}", plan.template().prefix()));
        cx.tick.log(event.data("generation", generation).data("pool", &plan.settings().name));
        cx.tick.act(Action::Count(plan.pool(), Count::Undo));
        (fallback, told)
    }

    /// Makes sure that an old worker serves beside the new ones, forking one if none is left.
    fn find_baseline(&mut self, spawner: &mut Spawner, cx: &mut Context) {
        if self.baseline.and_then(|id| cx.children.get(id)).is_some_and(|worker| !worker.is_leaving()) {
            return;
        }
        let old =
            cx.children.workers_from(&self.fallback).find(|worker| !worker.extra).map(|worker| worker.id);
        let baseline = old.or_else(|| spawner.fork_baseline(&self.fallback, cx));
        self.set_baseline(baseline, cx);
    }

    fn set_baseline(&mut self, worker: Option<ChildId>, cx: &mut Context) {
        if std::mem::replace(&mut self.baseline, worker) != worker {
            cx.tick.act(Action::Baseline { pool: self.fallback.pool, worker });
        }
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(Timer::Probation, self.judge_again);
        if let Stage::Probation { term } = self.stage {
            timers.set(Timer::Probation, [term]);
        }
    }
}

fn is_replaced(plan: &Plan, cx: &Context) -> bool {
    let is_settled = |worker: &Worker| plan.accepts(worker) || worker.lingers() || worker.extra;
    plan.is_met(&cx.children) && cx.children.workers(plan.pool()).all(is_settled)
}
