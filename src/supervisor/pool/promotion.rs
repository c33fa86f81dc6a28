//! Turns one warm worker into the next mold.
//!
//! ```text
//! Measuring → Pausing → Looking → Preparing → Inspecting → Forking
//!                ↑                                 │
//!                └──────────── Resting ←───────────┘
//! ```
//!
//! The candidate is closed to requests from `Pausing` until it has forked, and each step has a
//! deadline. Whatever goes wrong, the old mold stays in service.
//!
//! An app with both `before_fork` and `after_worker_fork` may stop in the one what only the other starts. Its
//! candidate therefore serves no more once it has been prepared, and is replaced.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::blockage::Obstacle;
use super::plan::Plan;
use crate::child_id::ChildId;
use crate::fitness::{Concern, Depth, Holdings, Occasion, Pin, Weight};
use crate::log;
use crate::protocol::{Order, Report};
use crate::routes::Route;
use crate::supervisor::bursts::Allowance;
use crate::supervisor::children::{Offspring, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::messages::{Action, Ticket};
use crate::supervisor::reason::{Cause, Reason};

/// After an obstacle that should soon be gone, before each further try.
const RESTS: [Duration; 3] =
    [Duration::from_millis(300), Duration::from_millis(600), Duration::from_millis(1200)];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Step {
    /// Until this survey tells which workers are bloated.
    Measuring(u64),
    /// Until the candidate has finished its requests.
    Pausing,
    /// Until it is known what pins it, before any hook has run.
    Looking,
    /// Until it has run `before_fork`, and closed its connections.
    Preparing,
    /// Until what it holds has been looked at.
    Inspecting,
    /// Until a passing obstacle may be gone. The candidate serves meanwhile.
    Resting,
    /// Until the new mold is ready.
    Forking {
        mold: ChildId,
        /// Its CPU time at the last deadline, and the survey that will tell it again.
        cpu: Duration,
        survey: Option<u64>,
    },
}

/// Why a promotion cannot go on.
pub struct Failure {
    pub why: String,
    /// The candidate, if it is unfit, with what stood in the way.
    pub unfit: Option<(ChildId, Vec<Obstacle>)>,
}

impl<Text: Into<String>> From<Text> for Failure {
    fn from(why: Text) -> Self {
        Self { why: why.into(), unfit: None }
    }
}

/// Why a pool is to move onto a mold, and the commands that wait for it.
pub struct Motive {
    pub cause: Cause,
    pub detail: String,
    pub tickets: Vec<Ticket>,
    /// Those that the promoted worker had served.
    pub routes: Vec<Route>,
}

impl Motive {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into(), tickets: Vec::new(), routes: Vec::new() }
    }
}

pub struct Promotion {
    motive: Motive,
    step: Step,
    deadline: Instant,
    candidate: Option<ChildId>,
    /// The candidate is kept from requests.
    holds: bool,
    rests: usize,
    /// Of the candidate, before its hooks.
    pins: Vec<Pin>,
    /// Those of them that last, each with whether the hooks have ended it.
    pins_after_hooks: Vec<(Pin, bool)>,
    /// What the hooks are known not to end.
    left_by_hooks: BTreeSet<String>,
    allowance: Allowance,
}

impl Promotion {
    pub fn begin(cause: Cause, plan: &Plan, cx: &mut Context) -> Self {
        Self {
            motive: Motive::new(cause, ""),
            step: Step::Measuring(cx.survey_in_full()),
            deadline: cx.now(),
            candidate: None,
            holds: false,
            rests: 0,
            pins: Vec::new(),
            pins_after_hooks: Vec::new(),
            left_by_hooks: BTreeSet::new(),
            allowance: cx.bursts.allowance(cause, plan.template().generation + 1, plan.waits(), cx.now()),
        }
    }

    pub fn cause(&self) -> Cause {
        self.motive.cause
    }

    pub fn add_ticket(&mut self, ticket: Ticket) {
        self.motive.tickets.push(ticket);
    }

    /// If it is waiting for this mold.
    pub fn allowance_of(&self, child: ChildId) -> Option<Allowance> {
        matches!(self.step, Step::Forking { mold, .. } if mold == child).then_some(self.allowance)
    }

    /// If its next step would give way to a burst.
    pub fn allowance_in_use(&self) -> Option<Allowance> {
        matches!(self.step, Step::Measuring(_)).then_some(self.allowance)
    }

    pub fn wants_candidate(&self, cx: &Context) -> bool {
        matches!(self.step, Step::Measuring(survey) if cx.surveys.is_over(survey, cx.now()))
            && !cx.bursts.holds_up(self.allowance, cx.now())
    }

    /// `threshold` is the pool's.
    pub fn nominate(
        &mut self,
        id: ChildId,
        threshold: Option<u64>,
        left_by_hooks: BTreeSet<String>,
        plan: &Plan,
        cx: &mut Context,
    ) {
        let Some(worker) = cx.children.worker(id) else { return };
        let Motive { cause, detail, .. } = &mut self.motive;
        *detail = match (*cause, threshold) {
            (cause, Some(threshold)) if cause.is_automatic() => {
                format!("a worker reached {threshold} requests")
            }
            (Cause::WarmUp, _) => "the warm-up has ended".into(),
            (Cause::Recovery, _) => "the mold was lost".into(),
            _ => "a command".into(),
        };
        let (prefix, requests) = (plan.template().prefix(), worker.requests());
        let event = log::info(
            "promotion",
            format!("{prefix}promoting {worker}, warmed by {requests} requests: {detail}"),
        );
        cx.tick.log(worker.describe(event).data("cause", cause.name()).data("requests", requests));
        self.candidate = Some(id);
        self.left_by_hooks = left_by_hooks;
        self.pause(plan, cx);
    }

    pub fn advance(&mut self, plan: &Plan, cx: &mut Context) -> Result<(), Failure> {
        let is_late = cx.now() >= self.deadline;
        let candidate =
            self.candidate.and_then(|id| cx.children.worker(id)).filter(|worker| worker.is_active());
        match (self.step, candidate) {
            (Step::Forking { mold, cpu, survey }, _) if is_late => {
                return self.check_progress(mold, cpu, survey, plan, cx);
            }
            (Step::Resting, Some(_)) if is_late => self.pause(plan, cx),
            (Step::Resting, None) if !is_late => {}
            (Step::Measuring(_) | Step::Forking { .. }, _) | (Step::Resting, Some(_)) => {}
            (_, None) => return Err("the candidate left".into()),
            (Step::Pausing, Some(worker))
                if worker.load().is_some_and(|load| load.requests + load.streams == 0) =>
            {
                self.look(worker.id, plan, cx)
            }
            (Step::Looking, Some(worker)) => return self.prepare(worker.id, plan, cx),
            _ if !is_late => {}
            (Step::Pausing, Some(worker)) => {
                let is_streaming = worker.load().is_some_and(|load| load.streams > 0);
                return Err(Failure {
                    why: format!("{worker} did not finish its requests and streams in time"),
                    unfit: is_streaming.then(|| (worker.id, vec![Obstacle::unexplained("stream")])),
                });
            }
            (Step::Preparing, Some(worker)) => {
                let why = format!("{worker} did not get through `before_fork` within timeouts.spawn");
                cx.kill(worker.id, Reason::Timeout);
                return Err(why.into());
            }
            (Step::Inspecting, Some(worker)) => return Err(format!("{worker} could not be inspected").into()),
        }
        Ok(())
    }

    fn pause(&mut self, plan: &Plan, cx: &mut Context) {
        self.step = Step::Pausing;
        self.deadline = cx.now() + plan.waits().pause(self.must_be_brief(plan, cx));
        if let Some(worker) = self.candidate.and_then(|id| cx.children.worker_mut(id)) {
            self.holds = true;
            worker.hold(&mut cx.tick);
        }
    }

    /// The candidate is its pool's only worker, or is streaming and may never finish.
    fn must_be_brief(&self, plan: &Plan, cx: &Context) -> bool {
        plan.size() == 1 || self.candidate.is_some_and(|worker| cx.surveys.is_streaming(worker))
    }

    fn look(&mut self, worker: ChildId, plan: &Plan, cx: &mut Context) {
        self.enter(Step::Looking, plan, cx);
        if let Some(worker) = cx.children.worker_mut(worker) {
            worker.look(Some(self.deadline), &mut cx.tick);
        }
    }

    fn prepare(&mut self, worker: ChildId, plan: &Plan, cx: &mut Context) -> Result<(), Failure> {
        match cx.children.worker_mut(worker).and_then(Worker::take_sight) {
            Some(sight) => self.pins = sight.pins,
            None if cx.now() < self.deadline => return Ok(()),
            None => return Err("the candidate did not say what it holds within timeouts.spawn".into()),
        }
        let has_paired_hooks = cx.children.worker(worker).is_some_and(|worker| worker.has_paired_hooks);
        let stays = |pin: &&Pin| **pin == Pin::stream() || self.left_by_hooks.contains(&pin.what);
        if has_paired_hooks && let Some(pin) = self.pins.iter().find(stays) {
            let obstacle = Obstacle { route: pin.route.clone(), ..Obstacle::unexplained(&pin.what) };
            let why = format!("the candidate has {}, and could not serve on after `before_fork`", pin.what);
            return Err(Failure { why, unfit: Some((worker, vec![obstacle])) });
        }
        let wait_ms = plan.waits().candidate_guard(self.must_be_brief(plan, cx)).as_millis() as u64;
        self.enter(Step::Preparing, plan, cx);
        cx.children.change(worker, |worker| worker.fitness.forget_reports());
        cx.tick.act(Action::Order(worker, Order::Prepare { wait_ms }));
        Ok(())
    }

    pub fn on_report(
        &mut self,
        id: ChildId,
        report: Report,
        plan: &Plan,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        match (self.step, report) {
            _ if self.held() != Some(id) => {}
            (Step::Preparing, Report::Prepared) => {
                self.enter(Step::Inspecting, plan, cx);
                cx.tick.act(Action::Inspect(id, Depth::Full));
            }
            (Step::Forking { .. }, Report::Forked) if self.may_serve_on(cx) => self.let_go(Reason::Roll, cx),
            (Step::Preparing | Step::Forking { .. }, Report::Refused(fault)) => {
                // It has gone back to serving by itself, and needs no `resume`.
                self.let_go(Reason::Hooks, cx);
                let Some(worker) = cx.children.worker_mut(id) else { return Ok(()) };
                worker.count_failed_promotion();
                return Err(format!("{worker} could not fork: {fault}").into());
            }
            _ => {}
        }
        Ok(())
    }

    pub fn on_inspected(
        &mut self,
        id: ChildId,
        holdings: Option<&Holdings>,
        plan: &Plan,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let is_awaited = self.step == Step::Inspecting && self.held() == Some(id);
        let Some(worker) = cx.children.worker_mut(id).filter(|worker| is_awaited && worker.is_active())
        else {
            return Ok(());
        };
        // Only workers that run side by side can spoil each other's file.
        let wants_proof = plan.size() > 1 && self.motive.cause != Cause::Command;
        let occasion = Occasion { born: worker.born, now: cx.tick.now, wants_proof };
        let process = &mut worker.process;
        let mut concerns =
            process.fitness.judge(holdings, occasion, &process.lineage.release.config.fork_safety);
        let left = process
            .fitness
            .pins(&holdings.cloned().unwrap_or_default(), &process.lineage.release.config.fork_safety);
        let with_fate = |pin: Pin| {
            let is_gone = !left.iter().any(|other| other.what == pin.what);
            (pin, is_gone)
        };
        self.pins_after_hooks = self.pins.drain(..).filter(Pin::is_lasting).map(with_fate).collect();
        self.motive.routes = worker.routes().cloned().collect();
        concerns.extend(worker.mark());
        let worst = concerns.iter().map(|concern| concern.weight).max();
        if let (Some(Weight::Passing), Some(&rest)) = (worst, RESTS.get(self.rests)) {
            self.rest(id, rest, cx);
            return Ok(());
        }
        concerns.retain(|concern| concern.weight != Weight::Passing || worst == Some(Weight::Passing));
        let findings: Vec<_> = concerns.iter().map(|concern| cx.report(id, concern)).collect();
        let obstacles =
            concerns.into_iter().zip(findings).filter(|(concern, _)| concern.weight > Weight::Warning);
        let (obstacles, findings): (Vec<_>, Vec<_>) = obstacles.unzip();
        if let Some(why) = findings.into_iter().next() {
            return Err(Failure { why, unfit: Some((id, obstacles.iter().map(Obstacle::of).collect())) });
        }
        if !self.may_serve_on(cx) {
            // The pool is a worker short until the new mold is ready.
            self.allowance = Allowance::NONE;
        }
        let mold = cx.children.fork(id, Offspring::Mold, plan.template(), &mut cx.tick);
        self.enter(Step::Forking { mold, cpu: Duration::ZERO, survey: None }, plan, cx);
        Ok(())
    }

    fn rest(&mut self, worker: ChildId, rest: Duration, cx: &mut Context) {
        self.rests += 1;
        self.step = Step::Resting;
        self.deadline = cx.now() + rest;
        cx.tick.act(Action::Order(worker, Order::Resume));
        if self.may_serve_on(cx) {
            self.let_go(Reason::Hooks, cx);
        }
    }

    /// The new mold has listed its connections, and has run none of the app's hooks.
    pub fn on_mold_spawned(&self, id: ChildId, cx: &mut Context) -> Result<(), Failure> {
        let Some(mold) = cx.children.get_mut(id) else { return Ok(()) };
        let lineage = mold.lineage.clone();
        let admitted = mold.fitness.admit(&lineage.release.config.fork_safety);
        let sever = admitted.map_err(|subject| cx.report(id, &Concern::new(subject, Weight::Obstacle)))?;
        let Some(mold) = cx.children.get_mut(id) else { return Ok(()) };
        let full = mold.old_garbage.is_due() && cx.surveys.has_room_for(mold.old_garbage.cost());
        if full {
            mold.old_garbage.collect();
            let message = format!("{mold} collects all its garbage, since the heap has grown by a quarter");
            cx.tick.log(mold.describe(log::info("full_collection", message)));
        }
        cx.tick.act(Action::Order(id, Order::Start { sever, full, plain: false }));
        Ok(())
    }

    /// Tidying a large heap on a busy machine takes long, so a new mold that is computing gets more time.
    fn check_progress(
        &mut self,
        mold: ChildId,
        before: Duration,
        survey: Option<u64>,
        plan: &Plan,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let cpu = cx.surveys.cpu(mold);
        match survey {
            None => self.step = Step::Forking { mold, cpu: before, survey: Some(cx.survey_in_full()) },
            Some(survey) if !cx.surveys.is_over(survey, cx.now()) => {}
            Some(_) if cpu < before + plan.waits().least_progress => {
                return Err("the new mold made no progress within timeouts.spawn".into());
            }
            Some(_) => self.enter(Step::Forking { mold, cpu, survey: None }, plan, cx),
        }
        Ok(())
    }

    pub fn take_pins(&mut self) -> Vec<(Pin, bool)> {
        std::mem::take(&mut self.pins_after_hooks)
    }

    /// The new mold is ready.
    pub fn succeed(mut self, cx: &mut Context) -> Motive {
        // Its parent's `forked` comes over another channel, and may be yet to be read.
        self.let_go(Reason::Roll, cx);
        self.motive
    }

    /// Ends it with no new mold.
    pub fn abort(mut self, why: &str, has_failed: bool, cx: &mut Context) {
        match (self.step, self.held()) {
            (Step::Preparing | Step::Inspecting, Some(worker)) => {
                cx.tick.act(Action::Order(worker, Order::Resume));
                // It is about to run the hook, if it has not said so yet.
                if let Some(worker) = cx.children.worker_mut(worker) {
                    worker.is_half_shut_down = worker.has_paired_hooks;
                }
            }
            (Step::Forking { mold, .. }, _) => cx.kill(mold, Reason::Undo),
            _ => {}
        }
        let has_tried = self.holds || matches!(self.step, Step::Forking { .. });
        if let Some(worker) =
            self.candidate.filter(|_| has_failed && has_tried).and_then(|id| cx.children.worker_mut(id))
        {
            worker.count_failed_promotion();
        }
        self.let_go(Reason::Hooks, cx);
        cx.tick.answer(self.motive.tickets, &Err(format!("no promotion: {why}")));
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    fn enter(&mut self, step: Step, plan: &Plan, cx: &Context) {
        self.step = step;
        self.deadline = cx.now() + plan.waits().promotion_step;
    }

    fn may_serve_on(&self, cx: &Context) -> bool {
        self.candidate.and_then(|id| cx.children.worker(id)).is_none_or(|worker| !worker.is_half_shut_down)
    }

    fn held(&self) -> Option<ChildId> {
        self.candidate.filter(|_| self.holds)
    }

    /// Gives the candidate back to its requests or, if it may be half shut down, retires it for this reason.
    fn let_go(&mut self, reason: Reason, cx: &mut Context) {
        let Some(id) = self.held() else { return };
        if !self.may_serve_on(cx) && cx.children.active(Some(id)).is_some() {
            cx.retire_if_free(id, reason);
        }
        if let Some(worker) = cx.children.worker_mut(id) {
            worker.let_go(&mut cx.tick);
        }
        self.holds = false;
    }
}
