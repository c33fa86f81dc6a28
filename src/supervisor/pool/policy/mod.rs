//! When a pool reforks, and from whom: by its [`Schedule`], within its [`Budget`], from the best of its [`candidates`], and after each
//! setback a little later.

mod budget;
mod candidates;
mod schedule;

use std::time::{Duration, Instant};

pub use budget::Room;
use budget::{Budget, Usage};
pub use candidates::Choice;
use schedule::Schedule;

use super::heir::Heir;
use super::plan::Plan;
use crate::child_id::ChildId;
use crate::config::After;
use crate::log;
use crate::protocol::first_line;
use crate::status;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::children::Worker;
use crate::supervisor::context::Context;
use crate::supervisor::reason::Cause;
use crate::supervisor::steps::Steps;

/// Requests after which a worker is warm, however high the threshold.
const WARM: u64 = 100;
/// What a JIT has not compiled by the first refork, each fork compiles again. So that refork may wait for a better
/// mold until the pool has served this many requests, which is fewer than wake its cold workers.
const RIPE: u64 = 300;
/// The first wait of a blocked pool. Each look runs `before_fork`, and closes a worker's connections.
const WHILE_BLOCKED: Duration = Duration::from_secs(30);
/// If workers take longer to start, none leaves before its replacement is ready.
const PROMPT_START: Duration = Duration::from_millis(500);
/// Unless they are this many event loops, which take each other's requests with no wait.
const LOOPS_TO_SPARE_ONE: usize = 4;
/// After this many, reforks do more harm than good.
const MOST_HEALINGS: u32 = 2;

pub struct Policy {
    pub schedule: Schedule,
    budget: Budget,
    /// How long the last worker took to start.
    last_start: Duration,
    /// Why the last promotion did not happen, or was undone.
    setback: Option<String>,
    /// What stands in the way of every worker, once that has been told.
    blocked_by: Option<String>,
    retries: Backoff,
    /// Returns to the root, from a mold that has grown too large.
    renewals: Backoff,
    /// Reforks of this release that have broken a route.
    healings: u32,
}

impl Default for Policy {
    fn default() -> Self {
        let backoff = |longest| Backoff::new(Duration::from_secs(1), Duration::from_secs(longest));
        Self {
            schedule: Schedule::default(),
            budget: Budget::default(),
            last_start: Duration::ZERO,
            setback: None,
            blocked_by: None,
            retries: backoff(300),
            renewals: backoff(3600),
            healings: 0,
        }
    }
}

/// Questions.
impl Policy {
    /// Requests by one worker that end this generation.
    pub fn threshold(&self, plan: &Plan) -> Option<u64> {
        let threshold = self.schedule.threshold(&plan.settings().refork.after, plan.template().generation);
        threshold.filter(|_| !plan.is_left_alone() && !self.has_given_up())
    }

    pub fn has_given_up(&self) -> bool {
        self.healings >= MOST_HEALINGS
    }

    /// Whether a worker that has served this many requests may bring a refork nearer.
    pub fn is_milestone(&self, requests: u64, plan: &Plan) -> bool {
        self.threshold(plan).is_some_and(|threshold| requests == threshold || requests == threshold.min(WARM))
            || self.schedule.is_milestone(requests)
    }

    /// Whether it is time for the next generation, if a worker is fit to be its mold.
    pub fn is_due(&self, plan: &Plan, cx: &Context) -> bool {
        self.ripest(plan, cx).is_some()
            && self.schedule.not_before(&plan.settings().refork).is_none_or(|time| cx.now() >= time)
            && hindrance(plan, cx).is_none()
    }

    /// Of a refork that is due, if its promotion is to begin now.
    pub fn cause_to_promote(&self, heir: &Heir, plan: &Plan, cx: &Context) -> Option<Cause> {
        let may_retry = self.retries.is_over(cx.now());
        let has_candidate = match self.warm_heir(heir, plan, cx) {
            Some(_) => may_retry || heir.is_awaited(),
            None if self.stand_in(heir, plan, cx).is_some() => may_retry,
            None => may_retry && heir.warming_until().is_none_or(|time| cx.now() >= time),
        };
        let cause = if plan.settings().refork.after == After::Auto { Cause::Auto } else { Cause::Threshold };
        (has_candidate && plan.is_met(&cx.children)).then_some(cause)
    }

    /// Whether a lost mold is to be replaced by a worker.
    pub fn promotes_to_recover(&self, plan: &Plan, cx: &Context) -> bool {
        plan.template().reforks()
            && !self.has_given_up()
            && self.retries.is_over(cx.now())
            && !candidates::ranked(plan, None, cx).is_empty()
    }

    pub fn choose(&self, cause: Cause, heir: &Heir, plan: &Plan, cx: &Context) -> Choice {
        let warm_heir = self.warm_heir(heir, plan, cx);
        if warm_heir.is_none()
            && let Some(stand_in) = self.stand_in(heir, plan, cx)
        {
            return candidates::choose(plan, Some(stand_in), self.warmth(plan) / 2, cx);
        }
        let least_requests = if cause.is_automatic() { self.warmth(plan) } else { 0 };
        candidates::choose(plan, warm_heir, least_requests, cx)
    }

    pub fn stand_in(&self, heir: &Heir, plan: &Plan, cx: &Context) -> Option<ChildId> {
        candidates::stand_in(heir, self.warmth(plan) / 2, plan, cx)
    }

    /// For a pool that is serving.
    pub fn status(&self, plan: &Plan, cx: &Context) -> status::Promotion {
        let threshold = self.threshold(plan);
        let hindrance = hindrance(plan, cx).filter(|_| threshold.is_some());
        let (state, reason) = if let Some(reason) = hindrance.or(self.setback.as_deref()) {
            ("blocked", Some(reason))
        } else if !plan.template().reforks() {
            ("off", Some("refork.after is off"))
        } else if self.has_given_up() {
            ("blocked", Some("reforks have broken routes twice, and stop until a reload"))
        } else if plan.is_left_alone() {
            ("off", Some("one worker has nobody to share with"))
        } else if threshold.is_none() {
            ("off", Some("refork.after has reached its `stop`"))
        } else {
            ("waiting", None)
        };
        status::Promotion { state: state.into(), threshold, reason: reason.map(String::from) }
    }

    pub fn setback(&self) -> Option<&str> {
        self.setback.as_deref()
    }

    pub fn deadlines(&self, plan: &Plan) -> impl Iterator<Item = Instant> {
        self.retries.end().into_iter().chain(self.schedule.not_before(&plan.settings().refork))
    }

    /// Requests that a worker must have served to be promoted automatically.
    fn warmth(&self, plan: &Plan) -> u64 {
        self.threshold(plan).map_or(0, |threshold| threshold.min(WARM))
    }

    fn warm_heir(&self, heir: &Heir, plan: &Plan, cx: &Context) -> Option<ChildId> {
        let heir = cx.children.worker(heir.appointment()?.worker)?;
        (heir.requests() >= self.warmth(plan)).then_some(heir.id)
    }

    /// A worker that has reached the threshold.
    fn ripest<'a>(&self, plan: &Plan, cx: &'a Context) -> Option<&'a Worker> {
        let threshold = self.threshold(plan)?;
        cx.children.workers_from(plan.template()).find(|worker| worker.warmth() >= threshold)
    }
}

/// Facts.
impl Policy {
    /// `older_mold` is the trial's.
    pub fn advance(&mut self, plan: &Plan, older_mold: Option<ChildId>, cx: &Context, steps: &mut Steps) {
        let workers = || cx.children.workers_from(plan.template());
        if self.schedule.advance(plan, older_mold, cx, steps) {
            let sizes = workers().map(|worker| cx.surveys.memory(worker.id).private_bytes);
            self.budget.settled(sizes.max().unwrap_or(0));
        }
        if let Some((ripest, threshold)) = self.ripest(plan, cx).zip(self.threshold(plan)) {
            // With no worker left cold, each goes on growing while the refork waits.
            let awaits_jit = || ripest.may_compile_early() && workers().any(Worker::is_unused);
            let would_gain = || {
                workers().map(Worker::requests).sum::<u64>() < RIPE
                    && (awaits_jit() || candidates::is_better_one_near(threshold, plan, cx))
            };
            self.schedule.ripen(would_gain, cx.now());
        }
    }

    /// For `auto` to promote this worker, just after a survey. With none, the next refork is put off.
    pub fn room(
        &mut self,
        id: ChildId,
        plan: &Plan,
        older_mold: Option<ChildId>,
        cx: &Context,
        steps: &mut Steps,
    ) -> Room {
        let (own, workers) = (cx.surveys.memory(id), || cx.children.workers_from(plan.template()));
        let spares = || workers().filter(|worker| worker.is_unused());
        // The mold is left with what all have copied, and a spare worker still shares the rest of it.
        let intact = spares().map(|spare| cx.surveys.memory(spare.id).shared_bytes).max().unwrap_or(0);
        let copied = plan.mold(&cx.children).map_or(0, |mold| cx.surveys.memory(mold.id).private_bytes)
            + intact.saturating_sub(own.shared_bytes);
        // Any two requests at once wake a spare event loop. Other spare workers may sleep for good.
        let is_guide = !workers().any(Worker::may_compile_early)
            && (plan.template().lineage.is_asgi() || spares().next().is_none());
        let mut usage = Usage {
            pss: cx.surveys.pool_pss(plan.template(), older_mold, &cx.children).unwrap_or(0),
            spare: spares().count() as u64,
            own_private: own.private_bytes,
            resident: own.rss_bytes,
            copied: is_guide.then_some(copied),
            ..Usage::default()
        };
        for worker in workers() {
            let private = cx.surveys.memory(worker.id).private_bytes;
            if worker.is_unused() {
                usage.pss = usage.pss.saturating_sub(private);
            } else {
                usage.workers += 1;
                usage.private += private;
            }
        }
        let is_first = plan.template().generation == 0;
        let bears_gap = self.last_start <= PROMPT_START
            || plan.template().lineage.is_asgi() && plan.size() >= LOOPS_TO_SPARE_ONE;
        let room = match self.budget.room(usage, is_first) {
            Room::Tight if !bears_gap && is_first => Room::Ample,
            Room::Tight if !bears_gap => Room::None,
            room => room,
        };
        let requests = cx.children.get(id).map_or(0, |worker| worker.requests());
        if room == Room::None {
            steps.log(self.schedule.decline(workers().map(Worker::requests).max().unwrap_or(requests), plan));
        } else {
            let sizes = workers().map(|worker| cx.surveys.memory(worker.id).private_bytes);
            self.schedule.promoting(requests, sizes.collect());
        }
        room
    }

    /// Returns the event to log. Retries fail in the same way for as long as the cause lasts, which is told once.
    pub fn promotion_failed(&mut self, why: &str, plan: &Plan, now: Instant) -> Option<log::Event> {
        self.retries.fail(now);
        let summary = first_line(why);
        let is_news = self.setback.replace(summary.clone()).as_ref() != Some(&summary);
        let backtrace = why.split_once('\n').map(|(_, backtrace)| backtrace.to_owned());
        is_news.then(|| failure_event(&summary, plan).field("backtrace", backtrace))
    }

    /// The same for an obstacle that is no route's fault. Workers are looked at again only rarely.
    pub fn blocked(&mut self, why: &str, plan: &Plan, now: Instant) -> Option<log::Event> {
        self.retries.fail_for_at_least(WHILE_BLOCKED, now);
        let told = format!(
            "the pool runs as plain preforking, since no heir can be kept from this: {}",
            first_line(why)
        );
        let event = self.blocked_by.is_none().then(|| failure_event(&told, plan).data("blocked", true));
        self.setback = Some(self.blocked_by.get_or_insert(told).clone());
        event
    }

    /// Whether the pool may go back to its root now. If so, the next time is put off.
    pub fn try_renewal(&mut self, now: Instant) -> bool {
        let may = self.renewals.is_over(now);
        if may {
            self.renewals.fail(now);
        }
        may
    }

    pub fn worker_started(&mut self, took: Duration) {
        self.last_start = took;
        self.schedule.spend(took);
    }

    pub fn put_off(&mut self, now: Instant) {
        self.retries.fail(now);
    }

    /// `is_fresh` if its mold has yet to warm up.
    pub fn roll_began(&mut self, is_fresh: bool) {
        self.setback = None;
        self.blocked_by = None;
        if is_fresh {
            self.schedule = Schedule::default();
            self.budget = Budget::default();
        }
    }

    pub fn roll_passed(&mut self, cause: Cause) {
        self.retries.reset();
        if cause == Cause::Reload {
            self.healings = 0;
        }
    }

    pub fn roll_undone(&mut self, why: String, now: Instant) {
        self.setback = Some(why);
        self.retries.fail(now);
    }

    pub fn refork_broke_routes(&mut self) {
        self.healings += 1;
    }
}

/// Why no automatic promotion may start now, whatever the request counts.
fn hindrance(plan: &Plan, cx: &Context) -> Option<&'static str> {
    let is_free =
        |it: &Worker| it.is_active() && !it.extra && it.pin().is_none() && !cx.surveys.has_streams(it.id);
    if plan.is_met(&cx.children) && !cx.children.workers(plan.pool()).any(is_free) {
        Some("every worker has a stream, a job or something else that it would lose")
    } else {
        cx.boots.is_busy().then_some("a new lineage is on its way")
    }
}

fn failure_event(why: &str, plan: &Plan) -> log::Event {
    plan.event(log::warn, "promotion_failed", &format!("no promotion: {why}"))
}
