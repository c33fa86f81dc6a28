//! Turns a warm worker into the next mold, one at a time in each pool.
//!
//! The candidate is closed to requests from `Pausing` until it has forked, and each step has a
//! deadline. Whatever goes wrong, the old mold stays in service.

use std::time::{Duration, Instant};

use super::boot::first_line;
use super::child::Child;
use super::courtesy::Allowance;
use super::memory::Bloat;
use super::roll::Cause;
use super::{Action, Audit, ChildId, Reason, Supervisor, Ticket};
use crate::config::After;
use crate::log;
use crate::protocol::{Fault, Order, Report, Role};

/// How long to wait for a candidate that is its pool's only worker, or is streaming and may never finish.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
const LEAST_PATIENCE: Duration = Duration::from_millis(50);

/// A new mold that gets less than one part in this many of a CPU is stuck, not slow.
const LEAST_CPU_SHARE: u32 = 50;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Step {
    /// Until this survey tells which workers are bloated.
    Measuring(u64),
    /// Until the candidate has finished its requests.
    Pausing,
    /// Until it has run `before_fork`, and closed its connections.
    Preparing,
    /// Until its libraries and locks have been looked at.
    Auditing,
    /// Until the new mold is ready.
    Forking(ChildId),
}

pub struct Promotion {
    cause: Cause,
    step: Step,
    deadline: Instant,
    /// The candidate, while it is kept from requests.
    pub held: Option<ChildId>,
    detail: String,
    /// Found in an audit, which goes on to look for more.
    objection: Option<String>,
    /// The new mold's CPU time at the last deadline, and the survey that will tell it again.
    progress: (Duration, Option<u64>),
    pub allowance: Allowance,
    pub tickets: Vec<Ticket>,
}

impl Supervisor {
    pub(super) fn is_held_for_promotion(&self, worker: ChildId) -> bool {
        self.pools
            .iter()
            .filter_map(|pool| pool.promotion.as_ref())
            .any(|promotion| promotion.held == Some(worker))
    }

    /// The promotion that is waiting for this mold.
    pub(super) fn promotion_of(&self, mold: ChildId) -> Option<&Promotion> {
        let mut promotions = self.pools.iter().filter_map(|pool| pool.promotion.as_ref());
        promotions.find(|promotion| promotion.step == Step::Forking(mold))
    }

    pub(super) fn begin_promotion(&mut self, pool: usize, cause: Cause, ticket: Option<Ticket>) {
        let step = Step::Measuring(self.survey_in_full());
        self.pools[pool].promotion = Some(Promotion {
            cause,
            step,
            deadline: self.now + self.pools[pool].settings().timeouts.spawn,
            held: None,
            detail: String::new(),
            objection: None,
            progress: (Duration::ZERO, None),
            allowance: self.allowance(pool, cause),
            tickets: ticket.into_iter().collect(),
        });
    }

    pub(super) fn advance_promotion(&mut self, index: usize) {
        let pool = &self.pools[index];
        let Some(promotion) = &pool.promotion else {
            if pool.roll.is_none() && self.is_staffed(index) && self.is_promotion_due(index) {
                let cause =
                    if pool.settings().refork.after == After::Auto { Cause::Auto } else { Cause::Threshold };
                self.begin_promotion(index, cause, None);
            }
            return;
        };
        let candidate =
            promotion.held.and_then(|id| self.children.get(&id)).filter(|worker| worker.is_active());
        match (promotion.step, candidate) {
            (Step::Measuring(survey), _)
                if self.is_surveyed(survey) && !self.gives_way(promotion.allowance) =>
            {
                self.choose_candidate(index);
            }
            (Step::Forking(mold), _) if self.reached(promotion.deadline) => self.check_progress(index, mold),
            (Step::Measuring(_) | Step::Forking(_), _) => {}
            (_, None) => self.end_promotion(index, "the candidate left", true),
            (Step::Pausing, Some(worker))
                if worker.load.is_some_and(|load| load.requests + load.streams == 0) =>
            {
                let (id, wait) = (worker.id, self.patience(index) / 2);
                self.enter(index, Step::Preparing);
                self.act(Action::Order(id, Order::Prepare { wait_ms: wait.as_millis() as u64 }));
            }
            _ if !self.reached(promotion.deadline) => {}
            (Step::Pausing, Some(worker)) => {
                self.end_promotion(
                    index,
                    &format!("{worker} did not finish its requests and streams in time"),
                    true,
                );
            }
            (Step::Preparing, Some(worker)) => {
                let why = format!("{worker} did not get through `before_fork` within timeouts.spawn");
                self.kill(worker.id, Reason::Timeout);
                self.end_promotion(index, &why, true);
            }
            (Step::Auditing, Some(worker)) => {
                self.end_promotion(index, &format!("{worker} could not be inspected"), true)
            }
        }
    }

    /// Tidying a large heap on a busy machine takes long, so a new mold that is computing gets more time.
    fn check_progress(&mut self, index: usize, mold: ChildId) {
        let Some((before, survey)) = self.pools[index].promotion.as_ref().map(|promotion| promotion.progress)
        else {
            return;
        };
        let (cpu, spawn) = (self.children[&mold].cpu, self.pools[index].settings().timeouts.spawn);
        let progress = match survey {
            None => (before, Some(self.survey_in_full())),
            Some(survey) if !self.is_surveyed(survey) => return,
            Some(_) if cpu < before + spawn / LEAST_CPU_SHARE => {
                return self.end_promotion(
                    index,
                    "the new mold made no progress within timeouts.spawn",
                    true,
                );
            }
            Some(_) => {
                self.enter(index, Step::Forking(mold));
                (cpu, None)
            }
        };
        if let Some(promotion) = &mut self.pools[index].promotion {
            promotion.progress = progress;
        }
    }

    fn patience(&self, pool: usize) -> Duration {
        let pool = &self.pools[pool];
        let held = pool.promotion.as_ref().and_then(|promotion| promotion.held);
        let short =
            pool.slots.len() == 1 || held.is_some_and(|worker| self.gauge.streaming.contains(&worker));
        if short {
            pool.settings().timeouts.spawn.min(SHORT_PATIENCE)
        } else {
            pool.settings().timeouts.spawn
        }
    }

    /// An only worker that drains holds up requests that it could run, and has nobody to share with.
    fn would_stall_for_nothing(&self, pool: usize) -> bool {
        let (pool, settings) = (&self.pools[pool], self.pools[pool].settings());
        pool.slots.len() == 1
            && settings.threads.max(settings.fibers) > 1
            && pool.promotion.as_ref().is_some_and(|promotion| promotion.cause == Cause::Auto)
    }

    fn enter(&mut self, pool: usize, step: Step) {
        let limit = match step {
            Step::Pausing if self.would_stall_for_nothing(pool) => self.patience(pool).min(LEAST_PATIENCE),
            Step::Pausing => self.patience(pool),
            _ => self.pools[pool].settings().timeouts.spawn,
        };
        if let Some(promotion) = &mut self.pools[pool].promotion {
            (promotion.step, promotion.deadline) = (step, self.now + limit);
        }
    }

    fn choose_candidate(&mut self, index: usize) {
        let Some(cause) = self.pools[index].promotion.as_ref().map(|promotion| promotion.cause) else {
            return;
        };
        let automatic = matches!(cause, Cause::Auto | Cause::Threshold);
        let candidates = self.candidates(index);
        let first_bloat =
            candidates.first().and_then(|worker| Some((worker.to_string(), self.bloat(worker)?)));
        // Once the warmest is passed over, a worker that never served is not worth a roll.
        let lean = |worker: &&Child| {
            self.bloat(worker).is_none() && !(automatic && first_bloat.is_some() && worker.requests == 0)
        };
        let chosen =
            candidates.into_iter().find(lean).map(|worker| (worker.id, worker.to_string(), worker.requests));
        let inherits = cause != Cause::Recovery && self.pools[index].template.generation > 0;
        if let Some((worker, bloat @ Bloat::PastMoldLimit { .. })) = &first_bloat
            && inherits
            && self.begin_renewal(index)
        {
            return self.end_promotion(index, &format!("{worker} {bloat}, so a clean lineage is due"), true);
        }
        let Some((id, name, requests)) = chosen else {
            let why = match (first_bloat, self.found_marked(index)) {
                (Some((worker, bloat)), _) => format!("{worker} {bloat}"),
                (None, Some(marked)) => marked,
                (None, None) => "no healthy worker of this generation is left".into(),
            };
            return self.end_promotion(index, &why, true);
        };
        let detail = match (cause, self.pools[index].threshold()) {
            (Cause::Auto | Cause::Threshold, Some(threshold)) => {
                format!("a worker reached {threshold} requests")
            }
            (Cause::Recovery, _) => "the mold was lost".into(),
            _ => "a command".into(),
        };
        let pool = &mut self.pools[index];
        let message = format!("{}promoting {name}, warmed by {requests} requests: {detail}", pool.prefix());
        if cause == Cause::Auto {
            pool.schedule.promoting(requests);
        }
        if let Some(promotion) = &mut pool.promotion {
            (promotion.held, promotion.detail) = (Some(id), detail);
        }
        self.enter(index, Step::Pausing);
        self.alter(id, |worker| worker.load = None);
        let record = super::spawning::describe(log::info("promotion", message), &self.children[&id]);
        self.log(record.data("cause", cause.name()).data("requests", requests));
        self.act(Action::Close(id));
    }

    /// The promotion that holds this worker, by pool, and its step.
    fn step_of(&self, worker: ChildId) -> Option<(usize, Step)> {
        let pool = self.children.get(&worker)?.pool;
        let promotion =
            self.pools[pool].promotion.as_ref().filter(|promotion| promotion.held == Some(worker))?;
        Some((pool, promotion.step))
    }

    pub(super) fn on_candidate_report(&mut self, id: ChildId, report: Report) {
        let (worker, pid) = (self.children[&id].to_string(), self.children[&id].pid.unwrap_or_default());
        match (self.step_of(id), report) {
            (Some((pool, Step::Preparing)), Report::Prepared) => {
                self.enter(pool, Step::Auditing);
                self.act(Action::Audit { worker: id, pid });
            }
            (Some((pool, Step::Forking(_))), Report::Forked) => self.let_go(pool),
            (Some((pool, Step::Preparing | Step::Forking(_))), Report::Refused(fault)) => {
                // It has gone back to serving by itself, and needs no `resume`.
                self.alter(id, |worker| worker.failed_promotions += 1);
                self.let_go(pool);
                self.end_promotion(pool, &format!("{worker} could not fork: {fault}"), true);
            }
            _ => {}
        }
    }

    pub(super) fn on_audited(&mut self, id: ChildId, audit: &Audit) {
        let Some((pool, Step::Auditing)) = self.step_of(id) else { return };
        let marked = self.children[&id].unforkable.is_some().then(|| self.found_marked(pool)).flatten();
        match self.found_by_audit(id, audit).or(marked) {
            Some(objection) if !self.audit => self.end_promotion(pool, &objection, true),
            _ if !self.children[&id].is_active() => self.end_promotion(pool, "the candidate left", true),
            objection => {
                let mold = self.fork(id, Role::Mold, pool, 0);
                self.enter(pool, Step::Forking(mold));
                if let Some(promotion) = &mut self.pools[pool].promotion {
                    promotion.objection = objection;
                }
            }
        }
    }

    /// The new mold has listed its connections, and has run none of the app's hooks.
    pub(super) fn on_mold_spawned(&mut self, mold: ChildId) {
        let pool = self.children[&mold].pool;
        let earlier = self.pools[pool].promotion.as_mut().and_then(|promotion| promotion.objection.take());
        match (self.found_in_new_mold(mold), earlier) {
            (Err(objection), _) | (_, Some(objection)) => self.end_promotion(pool, &objection, true),
            (Ok(sever), None) => self.act(Action::Order(mold, Order::Start { sever })),
        }
    }

    pub(super) fn on_promoted(&mut self, pool: usize, mold: ChildId) {
        // Its parent's `forked` comes over another channel, and may be yet to be read.
        self.let_go(pool);
        let Some(promotion) = self.pools[pool].promotion.take() else { return };
        self.begin_roll(pool, mold, promotion.cause, promotion.detail, promotion.tickets);
    }

    pub(super) fn on_candidate_mold_gone(&mut self, mold: &Child, fault: &Fault) {
        if self.promotion_of(mold.id).is_some() {
            self.end_promotion(mold.pool, &format!("the new mold failed to start: {fault}"), true);
        }
    }

    /// Gives the candidate back to its requests.
    fn let_go(&mut self, pool: usize) {
        let held = self.pools[pool].promotion.as_mut().and_then(|promotion| promotion.held.take());
        if let Some(worker) =
            held.and_then(|id| self.children.get_mut(&id)).filter(|worker| worker.is_active())
        {
            worker.load = None;
            let id = worker.id;
            self.act(Action::Open(id));
        }
    }

    /// Ends the promotion under way, if any, with no new mold. `failed` unless it is merely not needed.
    pub(super) fn end_promotion(&mut self, index: usize, why: &str, failed: bool) {
        let Some(&Promotion { step, held, .. }) = self.pools[index].promotion.as_ref() else { return };
        match (step, held) {
            (Step::Preparing | Step::Auditing, Some(worker)) => {
                self.act(Action::Order(worker, Order::Resume))
            }
            (Step::Forking(mold), _) => self.kill(mold, Reason::Undo),
            _ => {}
        }
        let forked_by = if let Step::Forking(mold) = step {
            self.children.get(&mold).and_then(|mold| mold.parent)
        } else {
            None
        };
        if let Some(worker) = held.or(forked_by) {
            self.alter(worker, |worker| worker.failed_promotions += u32::from(failed));
        }
        self.let_go(index);
        let pool = &mut self.pools[index];
        let tickets = pool.promotion.take().map(|promotion| promotion.tickets).unwrap_or_default();
        if failed {
            pool.promotion_backoff.fail(self.now);
            let summary = first_line(why);
            let backtrace = why.split_once('\n').map(|(_, backtrace)| backtrace.to_owned());
            let record = log::warn("promotion_failed", format!("{}no promotion: {summary}", pool.prefix()));
            let record = record.data("pool", pool.settings().name.clone()).field("backtrace", backtrace);
            // Retries fail in the same way for as long as the cause lasts. Once is enough to tell.
            if pool.obstacle.replace(summary.clone()) != Some(summary) {
                self.log(record);
            }
        }
        for ticket in tickets {
            self.act(Action::Answer(ticket, Err(format!("no promotion: {why}"))));
        }
    }
}
