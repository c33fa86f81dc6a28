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
use super::{Action, ChildId, Count, Reason, Supervisor, Ticket};
use crate::config::After;
use crate::fitness::{Concern, Depth, Holdings, Occasion, Subject, Weight};
use crate::log;
use crate::protocol::{Fault, Order, Report, Role};

/// How long to wait for a candidate that is its pool's only worker, or is streaming and may never finish.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
/// After an obstacle that should soon be gone, before each further try.
const RESTS: [Duration; 3] =
    [Duration::from_millis(300), Duration::from_millis(600), Duration::from_millis(1200)];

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
    /// Until what it holds has been looked at.
    Inspecting,
    /// Until a passing obstacle may be gone. The candidate serves meanwhile.
    Resting(ChildId),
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
    rests: usize,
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
            rests: 0,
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
            (Step::Resting(worker), _) if self.reached(promotion.deadline) => {
                if self.children.get(&worker).is_some_and(Child::is_active) {
                    self.hold(index, worker);
                } else {
                    self.end_promotion(index, "the candidate left", true);
                }
            }
            (Step::Measuring(_) | Step::Forking(_) | Step::Resting(_), _) => {}
            (_, None) => self.end_promotion(index, "the candidate left", true),
            (Step::Pausing, Some(worker))
                if worker.load.is_some_and(|load| load.requests + load.streams == 0) =>
            {
                let (id, wait) = (worker.id, self.patience(index) / 2);
                self.enter(index, Step::Preparing);
                self.alter(id, |worker| worker.fitness.forget_reports());
                self.act(Action::Order(id, Order::Prepare { wait_ms: wait.as_millis() as u64 }));
            }
            _ if !self.reached(promotion.deadline) => {}
            (Step::Pausing, Some(worker)) => {
                let (id, why) =
                    (worker.id, format!("{worker} did not finish its requests and streams in time"));
                if worker.load.is_some_and(|load| load.streams > 0) {
                    self.pools[index].heir.unfit(id, &[None], self.now);
                }
                self.end_promotion(index, &why, true);
            }
            (Step::Preparing, Some(worker)) => {
                let why = format!("{worker} did not get through `before_fork` within timeouts.spawn");
                self.kill(worker.id, Reason::Timeout);
                self.end_promotion(index, &why, true);
            }
            (Step::Inspecting, Some(worker)) => {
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

    fn enter(&mut self, pool: usize, step: Step) {
        let limit = match step {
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
        let first = candidates.first().map(|worker| worker.id);
        let lean = |worker: &&Child| {
            self.bloat(worker).is_none() && (!automatic || self.pools[index].is_warm(worker))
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
            if let (Some(worker), Some((_, Bloat::Outlier { .. }))) = (first, &first_bloat) {
                self.pools[index].heir.unfit(worker, &[], self.now);
            }
            let marked = self.current_workers(index).find_map(|worker| Some((worker.id, mark(worker)?)));
            let why = match (first_bloat, marked) {
                (Some((worker, bloat)), _) => format!("{worker} {bloat}"),
                (None, Some((worker, mark))) => self.report(worker, &mark),
                (None, None) => "no worker of this generation is both fit and warm".into(),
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
        pool.heir.promoting(id);
        if let Some(promotion) = &mut pool.promotion {
            promotion.detail = detail;
        }
        let record = super::spawning::describe(log::info("promotion", message), &self.children[&id]);
        self.log(record.data("cause", cause.name()).data("requests", requests));
        self.hold(index, id);
    }

    fn hold(&mut self, pool: usize, worker: ChildId) {
        if let Some(promotion) = &mut self.pools[pool].promotion {
            promotion.held = Some(worker);
        }
        self.enter(pool, Step::Pausing);
        self.alter(worker, |worker| worker.load = None);
        self.act(Action::Close(worker));
    }

    /// The promotion that holds this worker, by pool, and its step.
    fn step_of(&self, worker: ChildId) -> Option<(usize, Step)> {
        let pool = self.children.get(&worker)?.pool;
        let promotion =
            self.pools[pool].promotion.as_ref().filter(|promotion| promotion.held == Some(worker))?;
        Some((pool, promotion.step))
    }

    pub(super) fn on_candidate_report(&mut self, id: ChildId, report: Report) {
        let worker = self.children[&id].to_string();
        match (self.step_of(id), report) {
            (Some((pool, Step::Preparing)), Report::Prepared) => {
                self.enter(pool, Step::Inspecting);
                self.act(Action::Inspect(id, Depth::Full));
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

    pub(super) fn on_candidate_inspected(&mut self, id: ChildId, holdings: Option<&Holdings>) {
        let Some((pool, Step::Inspecting)) = self.step_of(id) else { return };
        let Some(worker) = self.children.get_mut(&id).filter(|worker| worker.is_active()) else { return };
        let safety = &worker.lineage.release.config.fork_safety;
        // Only workers that run side by side can spoil each other's file.
        let is_ordered = self.pools[pool].promotion.as_ref().is_some_and(|it| it.cause == Cause::Command);
        let wants_proof = self.pools[pool].slots.len() > 1 && !is_ordered;
        let mut concerns = worker.fitness.judge(
            holdings,
            Occasion { born: worker.born, now: self.now, wants_proof },
            safety,
        );
        concerns.extend(mark(worker));
        let worst = concerns.iter().map(|concern| concern.weight).max();
        if worst == Some(Weight::Passing) && self.rest(pool, id) {
            return;
        }
        concerns.retain(|concern| concern.weight != Weight::Passing || worst == Some(Weight::Passing));
        let words: Vec<_> = concerns.iter().map(|concern| self.report(id, concern)).collect();
        let Some(first) = concerns.iter().position(|concern| concern.weight > Weight::Warning) else {
            let mold = self.fork(id, Role::Mold, pool, 0);
            return self.enter(pool, Step::Forking(mold));
        };
        concerns.retain(|concern| concern.weight > Weight::Warning);
        if concerns.iter().all(Concern::comes_from_requests) {
            let routes: Vec<_> = concerns.into_iter().map(|concern| concern.route).collect();
            self.pools[pool].heir.unfit(id, &routes, self.now);
        }
        self.end_promotion(pool, &words[first], true);
    }

    /// Lets the candidate serve for a moment before another try. False if it has had its last.
    fn rest(&mut self, pool: usize, worker: ChildId) -> bool {
        let Some(promotion) = &mut self.pools[pool].promotion else { return false };
        let Some(&rest) = RESTS.get(promotion.rests) else { return false };
        (promotion.rests, promotion.step, promotion.deadline) =
            (promotion.rests + 1, Step::Resting(worker), self.now + rest);
        self.act(Action::Order(worker, Order::Resume));
        self.let_go(pool);
        true
    }

    /// The new mold has listed its connections, and has run none of the app's hooks.
    pub(super) fn on_mold_spawned(&mut self, id: ChildId) {
        let Some(mold) = self.children.get_mut(&id) else { return };
        let pool = mold.pool;
        match mold.fitness.admit(&mold.lineage.release.config.fork_safety) {
            Ok(sever) => self.act(Action::Order(id, Order::Start { sever })),
            Err(subject) => {
                let objection = self.report(id, &Concern::new(subject, Weight::Obstacle));
                self.end_promotion(pool, &objection, true);
            }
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
            (Step::Preparing | Step::Inspecting, Some(worker)) => {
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
            self.act(Action::Count(index, Count::Blocked));
        }
        for ticket in tickets {
            self.act(Action::Answer(ticket, Err(format!("no promotion: {why}"))));
        }
    }
}

/// If the app has marked the worker as never to be promoted.
fn mark(worker: &Child) -> Option<Concern> {
    let concern = Concern::new(Subject::Marked { reason: worker.unforkable.clone()? }, Weight::Obstacle);
    Some(Concern { route: worker.marked_on.clone(), ..concern })
}
