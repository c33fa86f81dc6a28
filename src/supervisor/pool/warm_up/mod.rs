//! Warms a freshly booted app up in one worker, the *understudy*, before the pool moves onto it.
//!
//! ```text
//! Rehearsing → Trickling → Promoting → Over
//! ```
//!
//! The understudy gets `warmup.urls`, and then at a reload a trickle of live requests, which is also the
//! release's first probation. It is promoted if it can be. The pool's own plan stays as it is meanwhile.

mod rehearsal;
mod trickle;

use std::time::{Duration, Instant};

use rehearsal::{Rehearsal, Step};
pub use trickle::Traffic;
use trickle::Trickle;

use super::plan::Plan;
use super::probation::{Facts, Probation, Verdict};
use super::spawner::surge;
use crate::child_id::ChildId;
use crate::dispatch::Takes;
use crate::log;
use crate::routes::Route;
use crate::supervisor::children::{Offspring, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::messages::{Action, Outcome, WarmUpAnswer};
use crate::supervisor::reason::Reason;
use crate::supervisor::timers::{Timer, Timers};

/// Live requests that make an understudy worth promoting, if the trickle has ended early.
const LEAST_WARMTH: u32 = 5;
/// Understudies in one warm-up. If they keep being lost with nothing against the release, it goes without.
const MOST_FORKS: u32 = 4;
/// After `timeouts.request`, so that the worker's own timeout and its backtrace come first.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Warmed {
    /// The understudy has forked this mold.
    Promoted(ChildId),
    /// The pool is to use the mold that booted.
    Cold,
    Failed(String),
}

enum Stage {
    Rehearsing,
    Trickling {
        trickle: Trickle,
        /// When it had had enough.
        term: Option<Instant>,
    },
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
    understudy: Option<ChildId>,
    forks: u32,
    rehearsal: Rehearsal,
    probation: Probation,
    look_again: Option<Instant>,
}

impl WarmUp {
    /// `traffic` is that of the old release, at a reload. With nothing to send, it is over at once.
    pub fn begin(plan: Plan, may_promote: bool, traffic: Option<&Traffic>, cx: &mut Context) -> Self {
        let release = &plan.template().lineage.release;
        let urls = release.warm_up_urls(plan.pool());
        let has_traffic = traffic.is_some_and(|traffic| traffic.ends(cx.now()).is_some());
        let live = release.config.warmup.live.filter(|_| has_traffic && may_promote && surge(&plan, cx) > 0);
        let sources =
            [(!urls.is_empty()).then_some("warmup.urls"), live.map(|_| "a trickle of live requests")];
        let sources: Vec<_> = sources.into_iter().flatten().collect();
        if !sources.is_empty() {
            let message = format!("warming the app up in one worker, with {}", sources.join(" and "));
            cx.tick.log(event(log::info, "began", &message, &plan));
        }
        let timeouts = &plan.settings().timeouts;
        let patience = timeouts.request.map_or(timeouts.boot, |limit| limit + MARGIN);
        Self {
            rehearsal: Rehearsal::new(urls, release.config.warmup.logged.clone(), patience),
            stage: if sources.is_empty() { Stage::Over(Warmed::Cold) } else { Stage::Rehearsing },
            is_reload: traffic.is_some(),
            plan,
            may_promote,
            live,
            understudy: None,
            forks: 0,
            probation: Probation::default(),
            look_again: None,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn is_reload(&self) -> bool {
        self.is_reload
    }

    pub fn understudy(&self) -> Option<ChildId> {
        self.understudy
    }

    pub fn outcome(&self) -> Option<&Warmed> {
        if let Stage::Over(warmed) = &self.stage { Some(warmed) } else { None }
    }

    pub fn end(&mut self, warmed: Warmed) {
        self.stage = Stage::Over(warmed);
    }

    pub fn offers(&mut self, route: &Route) -> bool {
        match &mut self.stage {
            Stage::Trickling { trickle, term } if term.is_none() || !self.probation.may_end() => {
                trickle.offers(route)
            }
            _ => false,
        }
    }

    /// Returns whether there may be a next step.
    pub fn responded(&mut self, worker: ChildId, route: &Route, outcome: Outcome, now: Instant) -> bool {
        let Stage::Trickling { trickle, .. } = &mut self.stage else { return false };
        let by_understudy = self.understudy == Some(worker);
        trickle.responded(by_understudy, route, outcome, now);
        self.probation.record(by_understudy, outcome, now) || by_understudy
    }

    pub fn on_answer(&mut self, worker: ChildId, answer: &WarmUpAnswer, now: Instant) {
        if self.understudy == Some(worker) {
            self.rehearsal.record(answer, now);
        }
    }

    /// The understudy has gone. `fault` says how, if that speaks against the release.
    pub fn on_understudy_gone(&mut self, fault: Option<String>) {
        self.understudy = None;
        fault.into_iter().for_each(|why| self.probation.strike(why));
    }

    /// Returns true, once, when the understudy is to be promoted. `is_urgent` if the old release cannot wait.
    pub fn advance(&mut self, traffic: &Traffic, is_urgent: bool, cx: &mut Context) -> bool {
        self.look_again = None;
        let molds = [self.plan.template().mold, self.promoted()];
        if molds.into_iter().flatten().any(|mold| cx.children.active(Some(mold)).is_none()) {
            let lost = self.plan.mold(&cx.children).is_none();
            self.end(if lost { Warmed::Failed("the new mold was lost".into()) } else { Warmed::Cold });
        }
        if matches!(self.stage, Stage::Promoting | Stage::Over(_)) {
            return false;
        }
        let worker = self.understudy.and_then(|id| cx.children.worker(id));
        let (is_active, is_busy) = (
            worker.is_some_and(|it| it.is_active() && it.duty().takes == Takes::Trickle),
            worker.is_some_and(Worker::owes_response),
        );
        let is_due_to_leave = worker.is_some_and(|it| it.is_active() && it.reason().is_some());
        let term = if let Stage::Trickling { term, .. } = self.stage { term } else { None };
        let facts =
            Facts { term, some_busy: is_busy, all_busy: is_busy, has_fallback: true, baseline_busy: false };
        match self.probation.judge(facts, cx.now()) {
            Verdict::Bad(why) => self.end(Warmed::Failed(why)),
            Verdict::InDoubt { until } | Verdict::Comparing { until } => self.look_again = Some(until),
            Verdict::Fine => {}
        }
        match &mut self.stage {
            Stage::Rehearsing => self.rehearse(is_active, is_due_to_leave, cx),
            Stage::Trickling { trickle, term: term @ None } => {
                let end = trickle.end(traffic, is_busy || !is_active, cx.now());
                *term = (is_urgent || is_due_to_leave || cx.now() >= end).then_some(cx.now());
                self.look_again = self.look_again.into_iter().chain([end]).min();
                cx.tick.look_again(term.is_some());
            }
            Stage::Trickling { trickle, .. } if self.probation.may_end() => {
                let served = trickle.served();
                self.conclude(served, !is_urgent, cx);
            }
            _ => {}
        }
        self.keep_understudy(cx);
        matches!(self.stage, Stage::Promoting)
    }

    fn rehearse(&mut self, is_active: bool, is_due_to_leave: bool, cx: &mut Context) {
        if let [first, rest @ ..] = &self.rehearsal.take_misses()[..] {
            let more =
                if rest.is_empty() { String::new() } else { format!(", and {} more like it", rest.len()) };
            let message = format!(
                "the warm-up's {first}{more}, which warms little; if the app needs a host name or HTTPS, give whole URLs"
            );
            cx.tick.log(event(log::warn, "no_page", &message, &self.plan));
        }
        // A limit is not suspended for a warm-up, so the next understudy goes on with the URLs.
        let leaving = self.understudy.filter(|_| is_due_to_leave && self.rehearsal.deadline().is_none());
        if leaving.is_some() {
            return self.understudy = None;
        }
        match (self.rehearsal.advance(is_active, cx.now()), self.understudy) {
            (Step::Send(url), Some(worker)) => {
                cx.tick.act(Action::WarmUp { pool: self.plan.pool(), worker, url })
            }
            (Step::Send(_) | Step::Wait, _) => {}
            (Step::ReplaceWorker, _) => {
                if let Some(worker) = self.understudy.take() {
                    cx.kill(worker, Reason::Timeout);
                }
                cx.tick.look_again(true);
            }
            (Step::Done, _) => match self.live {
                Some(longest) => {
                    self.stage = Stage::Trickling { trickle: Trickle::new(longest, cx.now()), term: None };
                    cx.tick.look_again(true);
                }
                None => self.conclude(0, true, cx),
            },
            (Step::Failed(why), _) => self.end(Warmed::Failed(format!("the warm-up's {why}"))),
            (Step::Hung(why), worker) => {
                worker.into_iter().for_each(|worker| cx.kill(worker, Reason::Timeout));
                self.end(Warmed::Failed(format!("the warm-up's {why}")));
            }
        }
    }

    fn conclude(&mut self, live: u32, has_time: bool, cx: &mut Context) {
        let urls = self.rehearsal.answered();
        let message = format!("the warm-up has ended, after {urls} requests of its own and {live} live ones");
        cx.tick
            .log(event(log::info, "ended", &message, &self.plan).data("requests", urls).data("live", live));
        let is_warm = (urls > 0 || live >= LEAST_WARMTH) && cx.children.active(self.understudy).is_some();
        self.stage = if is_warm && has_time && self.may_promote {
            Stage::Promoting
        } else {
            Stage::Over(Warmed::Cold)
        };
    }

    /// It has the id of the pool's first worker, whose place it takes if it is not promoted.
    fn keep_understudy(&mut self, cx: &mut Context) {
        let is_needed =
            self.understudy.is_none() && matches!(self.stage, Stage::Rehearsing | Stage::Trickling { .. });
        let Some(mold) = cx.children.idle_mold(self.plan.template().mold).filter(|_| is_needed) else {
            return;
        };
        if self.forks == MOST_FORKS {
            let failed = Warmed::Failed("the warm-up lost one worker after another".into());
            return self.end(if self.probation.may_end() { Warmed::Cold } else { failed });
        }
        let slot = self.plan.slots()[0];
        let holder = cx.children.workers(self.plan.pool()).find(|it| it.slot == slot && !it.lingers());
        match holder.map(|holder| holder.id).filter(|_| surge(&self.plan, cx) == 0) {
            Some(holder) => cx.retire(holder, Reason::Roll),
            None => {
                let offspring = Offspring::Understudy { slot };
                self.understudy = Some(cx.children.fork(mold, offspring, self.plan.template(), &mut cx.tick));
                self.forks += 1;
            }
        }
    }

    pub fn promoted(&self) -> Option<ChildId> {
        if let Stage::Over(Warmed::Promoted(mold)) = self.stage { Some(mold) } else { None }
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(Timer::WarmUp, self.look_again.into_iter().chain(self.rehearsal.deadline()));
    }
}

fn event(
    level: fn(&'static str, String) -> log::Event,
    stage: &str,
    message: &str,
    plan: &Plan,
) -> log::Event {
    let event = level("warmup", format!("{}{message}", plan.template().prefix()));
    event.data("pool", &plan.settings().name).data("stage", stage)
}
