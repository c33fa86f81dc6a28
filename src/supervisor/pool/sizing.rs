//! Changes the size of a pool: by command, or as its [`Elastic`] says. It tells the log and the status why.

use std::time::{Duration, Instant};

use super::elastic::{Elastic, Facts};
use super::plan::Plan;
use crate::dispatch::Takes;
use crate::log;
use crate::supervisor::children::Worker;
use crate::supervisor::context::Context;
use crate::supervisor::steps::Steps;

/// For how long a survey tells how much memory is left.
const FRESH: Duration = Duration::from_secs(1);
/// Between two warnings that the memory limit keeps the pool from growing.
const WARNINGS: Duration = Duration::from_secs(60);

pub enum Resize {
    To(usize),
    /// This slot.
    Drop(u32),
}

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

    pub fn scale(&mut self, workers: usize, plan: &Plan, steps: &mut Steps) {
        self.tell(workers, "command", "by command", plan, steps);
    }

    /// Unless `may_shrink`, other parts count on the workers that there are.
    pub fn advance(
        &mut self,
        may_shrink: bool,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Option<Resize> {
        self.next_look = None;
        let range = plan.range()?;
        let shortage = self.elastic.shortage(cx.now()).filter(|_| plan.size() < range.most);
        if let Some(size) = shortage.and_then(|requests| self.grow(requests, range.most, plan, cx, steps)) {
            return Some(Resize::To(size));
        }
        if may_shrink && plan.size() > range.least {
            self.shrink(plan, cx, steps).map(Resize::Drop)
        } else {
            None
        }
    }

    fn grow(
        &mut self,
        requests: usize,
        most: usize,
        plan: &Plan,
        cx: &Context,
        steps: &mut Steps,
    ) -> Option<usize> {
        let (size, now) = (plan.size(), cx.now());
        // Those that are on their way may be enough.
        if cx.children.workers(plan.pool()).filter(|it| it.is_active() && !it.extra).count() < size {
            self.elastic.forget_shortage();
            return None;
        }
        match self.survey {
            Some((survey, _)) if !cx.surveys.is_over(survey, now) => return None,
            Some((_, asked)) if now < asked + FRESH || !cx.surveys.has_memory_limit() => {}
            _ => {
                self.survey = Some((cx.survey(steps), now));
                return None;
            }
        }
        let room = cx.surveys.room_for_workers(plan.template(), &cx.children);
        let added = self.elastic.grow(&Facts { size, most, capacity: plan.template().capacity(), room }, now);
        if added > 0 {
            let why = format!("requests wait for workers ({requests}), and the CPUs have room");
            self.tell(size + added, "shortage", &why, plan, steps);
        } else if self.warned.is_none_or(|warned| now >= warned + WARNINGS) {
            let why = format!(
                "staying at {size} workers: requests wait, but the memory limit has no room for more"
            );
            steps.log(plan.event(log::warn, "scale_refused", &why).data("workers", size));
            self.warned = Some(now);
            self.last_change = Some(why);
        }
        (added > 0).then_some(size + added)
    }

    fn shrink(&mut self, plan: &Plan, cx: &Context, steps: &mut Steps) -> Option<u32> {
        let (patience, now) = (self.elastic.patience(), cx.now());
        let is_spare =
            |it: &&Worker| !it.extra && it.duty().takes == Takes::All && plan.slots().contains(&it.slot);
        let idle_since = |worker: &Worker| if worker.is_through() { worker.idle_since() } else { now };
        let idlest =
            cx.children.workers_from(plan.template()).filter(is_spare).map(|it| (idle_since(it), it.slot));
        let (since, slot) = idlest.min()?;
        if now < since + patience {
            self.next_look = Some(since + patience);
            return None;
        }
        let why = format!("worker {slot} has had no request for {} s", patience.as_secs());
        self.tell(plan.size() - 1, "idle", &why, plan, steps);
        self.elastic.shrunk(now);
        Some(slot)
    }

    fn tell(&mut self, workers: usize, cause: &str, why: &str, plan: &Plan, steps: &mut Steps) {
        let change = format!("from {} to {workers} workers: {why}", plan.size());
        let event = plan.event(log::info, "scale", &format!("scaling {change}"));
        steps.log(event.data("workers", workers).data("cause", cause));
        self.last_change = Some(format!("scaled {change}"));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }
}
