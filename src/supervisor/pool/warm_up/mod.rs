//! Warms a freshly booted app up in one worker, the *canary*, before the pool moves onto it.
//!
//! ```text
//! SendingUrls → Trickling → Concluding → Promoting → Over
//! ```
//!
//! The canary gets `warmup.urls`, and then at a reload a trickle of live requests, on which the
//! release is tried against the old one. It is promoted if it can be. The pool's own plan stays as it is meanwhile.

mod rounds;
mod trickle;

use std::time::{Duration, Instant};

use rounds::{Next, Rounds};
pub use trickle::Traffic;
use trickle::Trickle;

use super::plan::Plan;
use super::spawner::surge;
use super::trial::{Finding, Trial};
use crate::child_id::ChildId;
use crate::dispatch::Takes;
use crate::log;
use crate::routes::Route;
use crate::supervisor::children::{Offspring, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::messages::{Action, Outcome, WarmUpAnswer};
use crate::supervisor::reason::Reason;
use crate::supervisor::release::Template;
use crate::supervisor::steps::{Change, Step, Steps};

/// Live requests that make a canary worth promoting, if the trickle has ended early.
const LEAST_WARMTH: u32 = 5;
/// Canaries in one warm-up. If they keep being lost with nothing against the release, it goes without.
const MOST_FORKS: u32 = 4;
/// After `timeouts.request`, so that the worker's own timeout and its backtrace come first.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub enum Warmed {
    /// The canary has forked this mold, after these routes.
    Promoted(Template, Vec<Route>),
    /// The pool is to use the mold that booted.
    Cold,
    Failed(String),
}

enum Stage {
    SendingUrls,
    Trickling(Trickle),
    /// The trickle has had enough, and goes on only while the trial is in doubt.
    Concluding(Trickle),
    Promoting,
    Over(Warmed),
}

pub struct WarmUp {
    /// What the pool would be on the mold that has booted.
    plan: Plan,
    is_reload: bool,
    may_promote: bool,
    /// The longest trickle, if there is to be one.
    live: Option<Duration>,
    stage: Stage,
    canary: Option<ChildId>,
    forks: u32,
    rounds: Rounds,
    trial: Trial,
    look_again: Option<Instant>,
}

impl WarmUp {
    /// `traffic` is that of the old release, at a reload. With nothing to send, it is over at once.
    pub fn begin(
        template: Template,
        old: &Plan,
        traffic: Option<&Traffic>,
        cx: &Context,
        steps: &mut Steps,
    ) -> Self {
        let plan = old.on(template);
        let size = old.size_under(plan.settings());
        let may_promote = plan.template().reforks() && !plan.settings().is_left_alone_with(size);
        let release = &plan.template().lineage.release;
        let urls = release.warm_up_urls(plan.pool());
        let has_traffic = traffic.is_some_and(|traffic| traffic.ends(cx.now()).is_some());
        let live = release.config.warmup.live.filter(|_| has_traffic && may_promote && surge(&plan, cx) > 0);
        let sources =
            [(!urls.is_empty()).then_some("warmup.urls"), live.map(|_| "a trickle of live requests")];
        let sources: Vec<_> = sources.into_iter().flatten().collect();
        if !sources.is_empty() {
            let message = format!("warming the app up in one worker, with {}", sources.join(" and "));
            steps.log(event(log::info, "began", &message, &plan));
        }
        let timeouts = &plan.settings().timeouts;
        let patience = timeouts.request.map_or(timeouts.boot, |limit| limit + MARGIN);
        Self {
            rounds: Rounds::new(urls, release.config.warmup.logged.clone(), patience),
            stage: if sources.is_empty() { Stage::Over(Warmed::Cold) } else { Stage::SendingUrls },
            is_reload: traffic.is_some(),
            trial: Trial::new(plan.template().epoch, old.template().clone(), Vec::new(), cx.now()),
            plan,
            may_promote,
            live,
            canary: None,
            forks: 0,
            look_again: None,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn is_reload(&self) -> bool {
        self.is_reload
    }

    pub fn canary(&self) -> Option<ChildId> {
        self.canary
    }

    pub fn outcome(&self) -> Option<&Warmed> {
        if let Stage::Over(warmed) = &self.stage { Some(warmed) } else { None }
    }

    pub fn end(&mut self, warmed: Warmed) {
        self.stage = Stage::Over(warmed);
    }

    pub fn offers(&mut self, route: &Route) -> bool {
        let (Stage::Trickling(trickle) | Stage::Concluding(trickle)) = &mut self.stage else { return false };
        !self.trial.has_enough_failures(route) && trickle.offers(!self.trial.has_proved(route))
    }

    pub fn dispatched(&mut self, worker: &Worker, route: &Route) {
        if matches!(self.stage, Stage::Trickling(_) | Stage::Concluding(_)) {
            self.trial.dispatched(worker.epoch, route);
        }
    }

    /// Returns whether there may be a next step.
    pub fn responded(&mut self, worker: &Worker, route: &Route, outcome: Outcome, now: Instant) -> bool {
        let (Stage::Trickling(trickle) | Stage::Concluding(trickle)) = &mut self.stage else { return false };
        let by_canary = self.canary == Some(worker.id);
        trickle.responded(by_canary, outcome, now);
        self.trial.responded(worker.epoch, route, outcome, now) || by_canary
    }

    pub fn on_answer(&mut self, worker: ChildId, answer: &WarmUpAnswer, now: Instant) {
        if self.canary == Some(worker) {
            self.rounds.record(answer, now);
        }
    }

    /// The canary has gone. `fault` says how, if that speaks against the release.
    pub fn on_canary_gone(&mut self, fault: Option<String>) {
        self.canary = None;
        if let Some(why) = fault {
            self.trial.strike(why);
        }
    }

    /// Returns true, once, when the canary is to be promoted. `is_urgent` if the old release cannot wait.
    pub fn advance(&mut self, traffic: &Traffic, is_urgent: bool, cx: &Context, steps: &mut Steps) -> bool {
        self.look_again = None;
        let molds = [self.plan.template().mold, self.promoted().and_then(|template| template.mold)];
        if molds.into_iter().flatten().any(|mold| cx.children.active(Some(mold)).is_none()) {
            let lost = self.plan.mold(&cx.children).is_none();
            self.end(if lost { Warmed::Failed("the new mold was lost".into()) } else { Warmed::Cold });
        }
        if matches!(self.stage, Stage::Promoting | Stage::Over(_)) {
            return false;
        }
        let worker = self.canary.and_then(|id| cx.children.worker(id));
        let (is_active, is_busy) = (
            worker.is_some_and(|it| it.is_active() && it.duty().takes == Takes::Trickle),
            worker.is_some_and(Worker::owes_response),
        );
        let is_due_to_leave = worker.is_some_and(|it| it.is_active() && it.reason().is_some());
        match self.trial.advance(is_busy, cx.now()) {
            Some(Finding::Condemned { why, .. }) => self.end(Warmed::Failed(why)),
            Some(_) => steps.push(Step::LookAgain),
            None => {}
        }
        match &self.stage {
            Stage::SendingUrls => self.send_urls(is_active, is_due_to_leave, cx, steps),
            Stage::Trickling(trickle) => {
                let end = trickle.end(traffic, is_busy || !is_active, cx.now());
                self.look_again = Some(end);
                if is_urgent || is_due_to_leave || cx.now() >= end {
                    self.stage = Stage::Concluding(*trickle);
                    self.trial.set_term(cx.now());
                    steps.push(Step::LookAgain);
                }
            }
            Stage::Concluding(trickle) if self.trial.may_end_probation(true, cx.now()) => {
                self.conclude(trickle.served(), !is_urgent, cx, steps);
            }
            _ => {}
        }
        self.keep_canary(cx, steps);
        matches!(self.stage, Stage::Promoting)
    }

    fn send_urls(&mut self, is_active: bool, is_due_to_leave: bool, cx: &Context, steps: &mut Steps) {
        if let [first, rest @ ..] = &self.rounds.take_misses()[..] {
            let more =
                if rest.is_empty() { String::new() } else { format!(", and {} more like it", rest.len()) };
            let message = format!(
                "the warm-up's {first}{more}, which warms little; if the app needs a host name or HTTPS, give whole URLs"
            );
            steps.log(event(log::warn, "no_page", &message, &self.plan));
        }
        // A limit is not suspended for a warm-up, so the next canary goes on with the URLs.
        let leaving = self.canary.filter(|_| is_due_to_leave && self.rounds.deadline().is_none());
        if leaving.is_some() {
            return self.canary = None;
        }
        match (self.rounds.advance(is_active, cx.now()), self.canary) {
            (Next::Send(url), Some(worker)) => {
                steps.act(Action::WarmUp { pool: self.plan.pool(), worker, url })
            }
            (Next::Send(_) | Next::Wait, _) => {}
            (Next::ReplaceWorker, _) => {
                if let Some(worker) = self.canary.take() {
                    steps.change(worker, Change::Kill(Reason::Timeout));
                }
                steps.push(Step::LookAgain);
            }
            (Next::Done, _) => match self.live {
                Some(longest) => {
                    self.stage = Stage::Trickling(Trickle::new(longest, cx.now()));
                    steps.push(Step::LookAgain);
                }
                None => self.conclude(0, true, cx, steps),
            },
            (Next::Failed(why), _) => self.end(Warmed::Failed(format!("the warm-up's {why}"))),
            (Next::Hung(why), worker) => {
                if let Some(worker) = worker {
                    steps.change(worker, Change::Kill(Reason::Timeout));
                }
                self.end(Warmed::Failed(format!("the warm-up's {why}")));
            }
        }
    }

    fn conclude(&mut self, live: u32, has_time: bool, cx: &Context, steps: &mut Steps) {
        let urls = self.rounds.answered();
        let message = format!("the warm-up has ended, after {urls} requests of its own and {live} live ones");
        steps.log(event(log::info, "ended", &message, &self.plan).data("requests", urls).data("live", live));
        let is_warm = (urls > 0 || live >= LEAST_WARMTH) && cx.children.active(self.canary).is_some();
        self.stage = if is_warm && has_time && self.may_promote {
            Stage::Promoting
        } else {
            Stage::Over(Warmed::Cold)
        };
    }

    /// It has the id of the pool's first worker, whose place it takes if it is not promoted.
    fn keep_canary(&mut self, cx: &Context, steps: &mut Steps) {
        let is_needed = self.canary.is_none() && !matches!(self.stage, Stage::Promoting | Stage::Over(_));
        let Some(mold) = cx.children.idle_mold(self.plan.template().mold).filter(|_| is_needed) else {
            return;
        };
        if self.forks == MOST_FORKS {
            let failed = Warmed::Failed("the warm-up lost one worker after another".into());
            return self.end(if self.trial.is_proved() { Warmed::Cold } else { failed });
        }
        let slot = self.plan.slots()[0];
        let holder = cx.children.workers(self.plan.pool()).find(|it| it.slot == slot && !it.lingers());
        match holder.map(|holder| holder.id).filter(|_| surge(&self.plan, cx) == 0) {
            Some(holder) => steps.change(holder, Change::Retire(Reason::Roll)),
            None => {
                let offspring = Offspring::Canary { slot };
                self.canary = Some(cx.fork(mold, offspring, self.plan.template(), steps));
                self.forks += 1;
            }
        }
    }

    pub fn promoted(&self) -> Option<&Template> {
        if let Stage::Over(Warmed::Promoted(template, _)) = &self.stage { Some(template) } else { None }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        self.look_again.into_iter().chain(self.rounds.deadline()).chain(self.trial.deadlines())
    }
}

fn event(level: log::Maker, stage: &str, message: &str, plan: &Plan) -> log::Event {
    plan.event(level, "warmup", message).data("stage", stage)
}
