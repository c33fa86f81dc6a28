//! Turns one warm worker into the next mold.
//!
//! ```text
//!                       Settling
//!                         ↑ ↓
//! Measuring → Pausing → Looking → Preparing → Inspecting → Forking
//!                ↑                                 │
//!                └──────────── Resting ←───────────┘
//! ```
//!
//! The candidate is closed to requests from `Pausing` until it has forked, and each stage has a
//! deadline. Whatever goes wrong, the old mold stays in service.
//!
//! An app with both `before_fork` and `after_worker_fork` may stop in the one what only the other starts. Its
//! candidate therefore serves no more once it has been prepared, and is replaced.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::blockage::Obstacle;
use super::plan::Plan;
use crate::child_id::ChildId;
use crate::fitness::{Concern, Depth, Pin, Weight};
use crate::log;
use crate::protocol::{Order, Report};
use crate::routes::Route;
use crate::supervisor::bursts::Allowance;
use crate::supervisor::children::{Offspring, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::messages::{Action, Ticket};
use crate::supervisor::reason::{Cause, Reason};
use crate::supervisor::steps::{Change, Steps};

/// After an obstacle that should soon be gone, before each further try.
const RESTS: [Duration; 3] =
    [Duration::from_millis(300), Duration::from_millis(600), Duration::from_millis(1200)];
/// For the threads and children that the candidate's last requests have started, before each further look.
const SETTLING: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];
/// The longest wait for a worker to leave and give its memory back.
const MAKING_ROOM: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    /// Until this survey tells which workers are bloated.
    Measuring(u64),
    /// Until the candidate has finished its requests.
    Pausing,
    /// Until it is known what pins it, before any hook has run.
    Looking,
    /// Until what pins it may have ended by itself.
    Settling,
    /// Until it has run `before_fork`, and closed its connections.
    Preparing,
    /// Until what it holds has been looked at.
    Inspecting,
    /// Until a passing obstacle may be gone, or another worker has left to make room. The candidate serves meanwhile.
    Resting { leaver: Option<ChildId> },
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
    /// Memory is tight, so each old worker leaves before a new one comes.
    pub is_tight: bool,
}

impl Motive {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into(), tickets: Vec::new(), routes: Vec::new(), is_tight: false }
    }
}

pub struct Promotion {
    motive: Motive,
    stage: Stage,
    deadline: Instant,
    candidate: Option<ChildId>,
    /// The candidate is kept from requests.
    holds: bool,
    rests: usize,
    /// Further looks at its pins: while it was held, and while it served.
    settlings: usize,
    glances: usize,
    /// Of the candidate, before its hooks.
    pins: Vec<Pin>,
    /// What has been seen to end with no hook's help.
    ended_alone: BTreeSet<String>,
    /// The pins that last, each with whether the hooks have ended it.
    pins_after_hooks: Vec<(Pin, bool)>,
    /// What the hooks are known not to end.
    left_by_hooks: BTreeSet<String>,
    /// The slot of the worker that has left to make room for the new mold.
    vacated: Option<u32>,
    allowance: Allowance,
}

impl Promotion {
    pub fn begin(cause: Cause, plan: &Plan, cx: &Context, steps: &mut Steps) -> Self {
        Self {
            motive: Motive::new(cause, ""),
            stage: Stage::Measuring(cx.survey(steps)),
            deadline: cx.now(),
            candidate: None,
            holds: false,
            rests: 0,
            settlings: 0,
            glances: 0,
            pins: Vec::new(),
            ended_alone: BTreeSet::new(),
            pins_after_hooks: Vec::new(),
            left_by_hooks: BTreeSet::new(),
            vacated: None,
            allowance: cx.bursts.allowance(cause, plan.template().generation + 1, plan.waits(), cx.now()),
        }
    }

    pub fn cause(&self) -> Cause {
        self.motive.cause
    }

    pub fn set_tight(&mut self, is_tight: bool) {
        self.motive.is_tight = is_tight;
    }

    pub fn vacated_slots(&self) -> &[u32] {
        self.vacated.as_slice()
    }

    pub fn add_ticket(&mut self, ticket: Ticket) {
        self.motive.tickets.push(ticket);
    }

    /// If it is waiting for this mold.
    pub fn allowance_of(&self, child: ChildId) -> Option<Allowance> {
        matches!(self.stage, Stage::Forking { mold, .. } if mold == child).then_some(self.allowance)
    }

    /// If its next step would give way to a burst.
    pub fn allowance_in_use(&self) -> Option<Allowance> {
        matches!(self.stage, Stage::Measuring(_)).then_some(self.allowance)
    }

    pub fn wants_candidate(&self, cx: &Context) -> bool {
        matches!(self.stage, Stage::Measuring(survey) if cx.surveys.is_over(survey, cx.now()))
            && !cx.bursts.holds_up(self.allowance, cx.now())
    }

    /// `threshold` is the pool's.
    pub fn nominate(
        &mut self,
        id: ChildId,
        threshold: Option<u64>,
        left_by_hooks: BTreeSet<String>,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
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
        steps.log(worker.describe(event).data("cause", cause.name()).data("requests", requests));
        self.candidate = Some(id);
        self.left_by_hooks = left_by_hooks;
        self.pause(plan, cx, steps);
    }

    pub fn advance(&mut self, plan: &Plan, cx: &Context, steps: &mut Steps) -> Result<(), Failure> {
        let is_late = cx.now() >= self.deadline;
        let candidate =
            self.candidate.and_then(|id| cx.children.worker(id)).filter(|worker| worker.is_active());
        let has_gone = |id| cx.children.worker(id).is_none_or(Worker::lingers);
        match (self.stage, candidate) {
            (Stage::Forking { mold, cpu, survey }, _) if is_late => {
                return self.check_progress(mold, cpu, survey, plan, cx, steps);
            }
            (Stage::Resting { leaver }, Some(_)) if is_late || leaver.is_some_and(has_gone) => {
                self.pause(plan, cx, steps)
            }
            (Stage::Resting { .. }, None) if !is_late => {}
            (Stage::Measuring(_) | Stage::Forking { .. }, _) | (Stage::Resting { .. }, Some(_)) => {}
            (_, None) => return Err("the candidate left".into()),
            (Stage::Pausing, Some(worker))
                if worker.load().is_some_and(|load| load.requests + load.streams == 0) =>
            {
                self.look(worker.id, plan, cx, steps)
            }
            (Stage::Looking, Some(worker)) => return self.prepare(worker.id, plan, cx, steps),
            _ if !is_late => {}
            (Stage::Settling, Some(worker)) => self.look(worker.id, plan, cx, steps),
            (Stage::Pausing, Some(worker)) => {
                let is_streaming = worker.load().is_some_and(|load| load.streams > 0);
                return Err(Failure {
                    why: format!("{worker} did not finish its requests and streams in time"),
                    unfit: is_streaming.then(|| (worker.id, vec![Obstacle::unexplained("stream")])),
                });
            }
            (Stage::Preparing, Some(worker)) => {
                let why = format!("{worker} did not get through `before_fork` within timeouts.spawn");
                steps.change(worker.id, Change::Kill(Reason::Timeout));
                return Err(why.into());
            }
            (Stage::Inspecting, Some(worker)) => {
                return Err(format!("{worker} could not be inspected").into());
            }
        }
        Ok(())
    }

    fn pause(&mut self, plan: &Plan, cx: &Context, steps: &mut Steps) {
        (self.stage, self.settlings) = (Stage::Pausing, 0);
        self.deadline = cx.now() + plan.waits().pause(self.must_be_brief(plan, cx));
        if let Some(worker) = self.candidate {
            self.holds = true;
            steps.change(worker, Change::Hold);
        }
    }

    /// The candidate is its pool's only worker, or is streaming and may never finish.
    fn must_be_brief(&self, plan: &Plan, cx: &Context) -> bool {
        plan.size() == 1 || self.candidate.is_some_and(|worker| cx.surveys.is_streaming(worker))
    }

    fn look(&mut self, worker: ChildId, plan: &Plan, cx: &Context, steps: &mut Steps) {
        self.enter(Stage::Looking, plan, cx);
        steps.change(worker, Change::Look(Some(self.deadline)));
    }

    fn prepare(
        &mut self,
        worker: ChildId,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Result<(), Failure> {
        match cx.children.worker(worker).and_then(Worker::sight) {
            Some(sight) => {
                let earlier = std::mem::replace(&mut self.pins, sight.pins).into_iter();
                let ended = earlier.filter(|old| !self.pins.iter().any(|pin| pin.is_same(old)));
                self.ended_alone.extend(ended.map(|pin| pin.what));
            }
            None if cx.now() < self.deadline => return Ok(()),
            None => return Err("the candidate did not say what it holds within timeouts.spawn".into()),
        }
        if !self.must_be_brief(plan, cx) && self.wait_for_pins(cx, steps) {
            return Ok(());
        }
        let has_paired_hooks = cx.children.worker(worker).is_some_and(|worker| worker.has_paired_hooks);
        let stays = |pin: &&Pin| **pin == Pin::stream() || self.left_by_hooks.contains(&pin.what);
        if has_paired_hooks && let Some(pin) = self.pins.iter().find(stays) {
            let obstacle = Obstacle { route: pin.route.clone(), ..Obstacle::unexplained(&pin.what) };
            let why = format!("the candidate has {}, and could not serve on after `before_fork`", pin.what);
            return Err(Failure { why, unfit: Some((worker, vec![obstacle])) });
        }
        let wait_ms = plan.waits().candidate_guard(self.must_be_brief(plan, cx)).as_millis() as u64;
        self.enter(Stage::Preparing, plan, cx);
        steps.change(worker, Change::ForgetReports);
        steps.act(Action::Order(worker, Order::Prepare { wait_ms }));
        Ok(())
    }

    /// Returns whether it waits. The candidate is held only for what has been seen to end, since other workers
    /// get its requests meanwhile, and with them whatever pins it.
    fn wait_for_pins(&mut self, cx: &Context, steps: &mut Steps) -> bool {
        let may_end = |pin: &&Pin| pin.is_lasting() && !self.left_by_hooks.contains(&pin.what);
        let is_brief = |pin: &Pin| self.ended_alone.contains(&pin.what);
        let Some(holds) = self.pins.iter().filter(may_end).map(is_brief).min() else { return false };
        let looks = if holds { &mut self.settlings } else { &mut self.glances };
        let Some(&wait) = SETTLING.get(*looks) else { return false };
        *looks += 1;
        self.deadline = cx.now() + wait;
        if holds {
            self.stage = Stage::Settling;
        } else {
            self.stage = Stage::Resting { leaver: None };
            self.let_go(None, cx, steps);
        }
        true
    }

    pub fn on_report(
        &mut self,
        id: ChildId,
        report: Report,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Result<(), Failure> {
        match (self.stage, report) {
            _ if self.held() != Some(id) => {}
            (Stage::Preparing, Report::Prepared) => {
                self.enter(Stage::Inspecting, plan, cx);
                steps.act(Action::Inspect(id, Depth::Full));
            }
            (Stage::Forking { .. }, Report::Forked) if self.may_serve_on(cx) => self.let_go(None, cx, steps),
            (Stage::Preparing | Stage::Forking { .. }, Report::Refused(fault)) => {
                // It has gone back to serving by itself, and needs no `resume`.
                self.let_go((!self.may_serve_on(cx)).then_some(Reason::Hooks), cx, steps);
                let Some(worker) = cx.children.worker(id) else { return Ok(()) };
                steps.change(id, Change::CountFailedPromotion);
                return Err(format!("{worker} could not fork: {fault}").into());
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether it waits for this worker to be judged. If so, whether the judgement is to ask for proof.
    pub fn awaits_judgement(&self, id: ChildId, plan: &Plan) -> Option<bool> {
        // Only workers that run side by side can spoil each other's files and ids.
        let wants_proof = plan.size() > 1 && self.motive.cause != Cause::Command;
        (self.stage == Stage::Inspecting && self.held() == Some(id)).then_some(wants_proof)
    }

    /// `left` are the candidate's pins, now that its hooks have run.
    pub fn on_judged(
        &mut self,
        mut concerns: Vec<Concern>,
        left: &[Pin],
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Result<(), Failure> {
        let Some(worker) = self.held().and_then(|id| cx.children.worker(id)) else { return Ok(()) };
        let id = worker.id;
        let with_fate = |pin: Pin| {
            let is_gone = !left.iter().any(|other| other.what == pin.what);
            // Were its end put down to a hook, a roll would cut its like short.
            let may_be_chance = worker.is_hookless || self.ended_alone.contains(&pin.what);
            (!(is_gone && may_be_chance)).then_some((pin, is_gone))
        };
        self.pins_after_hooks = self.pins.drain(..).filter(Pin::is_lasting).filter_map(with_fate).collect();
        self.motive.routes = worker.routes().cloned().collect();
        concerns.extend(worker.mark());
        let worst = concerns.iter().map(|concern| concern.weight).max();
        if let (Some(Weight::Passing), Some(&rest)) = (worst, RESTS.get(self.rests)) {
            self.rests += 1;
            self.rest(id, rest, None, cx, steps);
            return Ok(());
        }
        concerns.retain(|concern| concern.weight != Weight::Passing || worst == Some(Weight::Passing));
        for concern in &concerns {
            steps.change(id, Change::Report(concern.clone()));
        }
        concerns.retain(|concern| concern.weight > Weight::Warning);
        if let Some(first) = concerns.first() {
            let why = cx.finding(id, first).in_words();
            return Err(Failure { why, unfit: Some((id, concerns.iter().map(Obstacle::of).collect())) });
        }
        let wants_room = self.motive.is_tight && self.vacated.is_none() && self.may_serve_on(cx);
        if wants_room && let Some(other) = costliest_beside(id, plan, cx) {
            steps.change(other.id, Change::RetireIfFree(Reason::Roll));
            self.vacated = Some(other.slot);
            if !other.is_unused() {
                self.rest(id, MAKING_ROOM, Some(other.id), cx, steps);
                return Ok(());
            }
        }
        if self.vacated.is_some() || !self.may_serve_on(cx) {
            // The pool is a worker short until the new mold is ready.
            self.allowance = Allowance::NONE;
        }
        let mold = cx.fork(id, Offspring::Mold, plan.template(), steps);
        self.enter(Stage::Forking { mold, cpu: Duration::ZERO, survey: None }, plan, cx);
        Ok(())
    }

    fn rest(
        &mut self,
        worker: ChildId,
        rest: Duration,
        leaver: Option<ChildId>,
        cx: &Context,
        steps: &mut Steps,
    ) {
        self.stage = Stage::Resting { leaver };
        self.deadline = cx.now() + rest;
        steps.act(Action::Order(worker, Order::Resume));
        if self.may_serve_on(cx) {
            self.let_go(None, cx, steps);
        }
    }

    /// Tidying a large heap on a busy machine takes long, so a new mold that is computing gets more time.
    fn check_progress(
        &mut self,
        mold: ChildId,
        before: Duration,
        survey: Option<u64>,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Result<(), Failure> {
        let cpu = cx.surveys.cpu(mold);
        match survey {
            None => self.stage = Stage::Forking { mold, cpu: before, survey: Some(cx.survey(steps)) },
            Some(survey) if !cx.surveys.is_over(survey, cx.now()) => {}
            Some(_) if cpu < before + plan.waits().least_progress => {
                return Err("the new mold made no progress within timeouts.spawn".into());
            }
            Some(_) => self.enter(Stage::Forking { mold, cpu, survey: None }, plan, cx),
        }
        Ok(())
    }

    pub fn pins_after_hooks(&self) -> &[(Pin, bool)] {
        &self.pins_after_hooks
    }

    /// The new mold is ready.
    pub fn succeed(mut self, cx: &Context, steps: &mut Steps) -> Motive {
        // Its parent's `forked` comes over another channel, and may be yet to be read.
        self.let_go((!self.may_serve_on(cx)).then_some(Reason::Roll), cx, steps);
        self.motive
    }

    /// Ends it with no new mold.
    pub fn abort(mut self, why: &str, has_failed: bool, cx: &Context, steps: &mut Steps) {
        let mut may_serve_on = self.may_serve_on(cx);
        match (self.stage, self.held()) {
            (Stage::Preparing | Stage::Inspecting, Some(worker)) => {
                steps.act(Action::Order(worker, Order::Resume));
                // It is about to run the hook, if it has not said so yet.
                steps.change(worker, Change::RunBeforeFork);
                may_serve_on = cx.children.worker(worker).is_some_and(|worker| !worker.has_paired_hooks);
            }
            (Stage::Forking { mold, .. }, _) => steps.change(mold, Change::Kill(Reason::Undo)),
            _ => {}
        }
        let has_tried = self.holds || matches!(self.stage, Stage::Forking { .. });
        if let Some(worker) = self.candidate.filter(|_| has_failed && has_tried) {
            steps.change(worker, Change::CountFailedPromotion);
        }
        self.let_go((!may_serve_on).then_some(Reason::Hooks), cx, steps);
        steps.answer(self.motive.tickets, &Err(format!("no promotion: {why}")));
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    fn enter(&mut self, stage: Stage, plan: &Plan, cx: &Context) {
        self.stage = stage;
        self.deadline = cx.now() + plan.waits().promotion_step;
    }

    fn may_serve_on(&self, cx: &Context) -> bool {
        self.candidate.and_then(|id| cx.children.worker(id)).is_none_or(|worker| !worker.is_half_shut_down)
    }

    fn held(&self) -> Option<ChildId> {
        self.candidate.filter(|_| self.holds)
    }

    /// Gives the candidate back to its requests, unless there is a reason to retire it.
    fn let_go(&mut self, reason: Option<Reason>, cx: &Context, steps: &mut Steps) {
        let Some(id) = self.held() else { return };
        if let Some(reason) = reason.filter(|_| cx.children.active(Some(id)).is_some()) {
            steps.change(id, Change::RetireIfFree(reason));
        }
        steps.change(id, Change::LetGo);
        self.holds = false;
    }
}

/// The new mold and the candidate will each copy pages, which the leaving of this worker pays for. An unused one
/// comes first, since no request misses it, and it can then not begin to warm up alone.
fn costliest_beside<'a>(candidate: ChildId, plan: &Plan, cx: &'a Context) -> Option<&'a Worker> {
    (cx.children.workers_from(plan.template()))
        .filter(|worker| worker.id != candidate && !worker.extra)
        .filter(|worker| worker.pin().is_none() && !cx.surveys.has_streams(worker.id))
        .max_by_key(|worker| (worker.is_unused(), cx.surveys.memory(worker.id).private_bytes))
}
