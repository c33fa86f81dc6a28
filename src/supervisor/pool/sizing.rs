//! Changes the size of a pool: by command, or as its [`Elastic`] says. It tells the log and the status why.

use std::time::{Duration, Instant};

use super::elastic::{Elastic, Facts};
use super::plan::Plan;
use crate::dispatch::Takes;
use crate::log;
use crate::supervisor::children::Worker;
use crate::supervisor::context::Context;

/// For how long a survey tells how much memory is left.
const FRESH: Duration = Duration::from_secs(1);
/// Between two warnings that the memory limit keeps the pool from growing.
const WARNINGS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sizing {
    elastic: Elastic,
    survey: Option<(u64, Instant)>,
    next_look: Option<Instant>,
    warned: Option<Instant>,
    last_change: Option<String>,
}

impl Sizing {
    pub fn last_change(&self) -> Option<&str> {
        self.last_change.as_deref()
    }

    pub fn is_short_of(&mut self, requests: usize, now: Instant) {
        self.elastic.is_short_of(requests, now);
    }

    pub fn scale(&mut self, workers: usize, plan: &mut Plan, cx: &mut Context) {
        self.tell(workers, "command", "by command", plan, cx);
        plan.scale(workers, &mut cx.children);
    }

    /// Unless `may_shrink`, other parts count on the workers that there are.
    pub fn advance(&mut self, may_shrink: bool, plan: &mut Plan, cx: &mut Context) {
        self.next_look = None;
        let Some(range) = plan.range() else { return };
        if let Some(requests) = self.elastic.shortage(cx.now()).filter(|_| plan.size() < range.most) {
            self.grow(requests, range.most, plan, cx);
        }
        if may_shrink && plan.size() > range.least {
            self.shrink(plan, cx);
        }
    }

    fn grow(&mut self, requests: usize, most: usize, plan: &mut Plan, cx: &mut Context) {
        let (size, now) = (plan.size(), cx.now());
        // Those that are on their way may be enough.
        if cx.children.workers(plan.pool()).filter(|it| it.is_active() && !it.extra).count() < size {
            return self.elastic.forget_shortage();
        }
        match self.survey {
            Some((survey, _)) if !cx.surveys.is_over(survey, now) => return,
            Some((_, asked)) if now < asked + FRESH || !cx.surveys.has_memory_limit() => {}
            _ => return self.survey = Some((cx.survey_in_full(), now)),
        }
        let room = cx.surveys.room_for_workers(plan.template(), &cx.children);
        let added = self.elastic.grow(&Facts { size, most, capacity: plan.template().capacity(), room }, now);
        if added > 0 {
            let why = format!("requests wait for workers ({requests}), and the CPUs have room");
            self.tell(size + added, "shortage", &why, plan, cx);
            plan.resize(size + added, &mut cx.children);
        } else if self.warned.is_none_or(|warned| now >= warned + WARNINGS) {
            let why = format!(
                "staying at {size} workers: requests wait, but the memory limit has no room for more"
            );
            cx.tick.log(plan.event(log::warn, "scale_refused", &why).data("workers", size));
            self.warned = Some(now);
            self.last_change = Some(why);
        }
    }

    fn shrink(&mut self, plan: &mut Plan, cx: &mut Context) {
        let (patience, now) = (self.elastic.patience(), cx.now());
        let is_spare =
            |it: &&Worker| !it.extra && it.duty().takes == Takes::All && plan.slots().contains(&it.slot);
        let idle_since = |worker: &Worker| if worker.is_through() { worker.idle_since() } else { now };
        let idlest =
            cx.children.workers_from(plan.template()).filter(is_spare).map(|it| (idle_since(it), it.slot));
        let Some((since, slot)) = idlest.min() else { return };
        if now < since + patience {
            return self.next_look = Some(since + patience);
        }
        let why = format!("worker {slot} has had no request for {} s", patience.as_secs());
        self.tell(plan.size() - 1, "idle", &why, plan, cx);
        self.elastic.shrunk(now);
        plan.drop_slot(slot, &mut cx.children);
        cx.tick.look_again(true);
    }

    fn tell(&mut self, workers: usize, cause: &str, why: &str, plan: &Plan, cx: &mut Context) {
        let change = format!("from {} to {workers} workers: {why}", plan.size());
        let event = plan.event(log::info, "scale", &format!("scaling {change}"));
        cx.tick.log(event.data("workers", workers).data("cause", cause));
        self.last_change = Some(format!("scaled {change}"));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }
}
