//! Which worker should be the next mold.

use std::cmp::Reverse;

use crate::child_id::ChildId;
use crate::routes::Route;
use crate::supervisor::children::{Harm, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::pool::memory::Bloat;
use crate::supervisor::pool::plan::Plan;

/// Workers that only warm up differ by less than this in what they load.
const LIKE_LOADS: u64 = 128 << 20;
/// A route that has had none of this many answers may not come again for long.
const LATELY: u64 = 50;

/// Healthy workers of the present generation, best first.
pub fn ranked<'a>(plan: &Plan, warm_heir: Option<ChildId>, cx: &'a Context) -> Vec<&'a Worker> {
    let mut candidates: Vec<_> = (cx.children.workers_from(plan.template()))
        .filter(|worker| worker.reason().is_none() && worker.harm() != Harm::Barred)
        .filter(|worker| worker.unforkable().is_none() || cx.audit)
        .collect();
    let warmest = candidates.iter().map(|worker| worker.warmth()).max().unwrap_or(0);
    candidates.sort_by_cached_key(|worker| {
        let (is_streaming, is_heir) = (cx.surveys.is_streaming(worker.id), warm_heir == Some(worker.id));
        // What one worker has loaded would otherwise be lost, and loaded again.
        let loads = worker.loads.own_bytes() / LIKE_LOADS;
        let is_soon_proved = worker.warmth() * 2 > warmest && has_only_usual_routes(worker);
        let merit = (loads, is_soon_proved, worker.warmth(), !worker.is_plain);
        (is_streaming, !is_heir, worker.harm(), worker.failed_promotions(), Reverse(merit))
    });
    candidates
}

/// An older mold has to stay until each route that went into the new one has come again.
fn has_only_usual_routes(worker: &Worker) -> bool {
    let answered = || worker.routes().map(Route::known).filter(|known| known.answers > 0);
    let newest = answered().map(|known| known.last_answer).max().unwrap_or(0);
    answered().all(|known| known.answers > 1 && known.last_answer + LATELY > newest)
}

/// Whether the workers that are warm would keep the older mold, and one that would not is soon as warm.
pub fn is_better_one_near(threshold: u64, plan: &Plan, cx: &Context) -> bool {
    let workers = || cx.children.workers_from(plan.template());
    let warmest = workers().map(Worker::warmth).max().unwrap_or(0);
    let best = workers().filter(|worker| has_only_usual_routes(worker)).map(Worker::warmth).max();
    warmest < threshold * 2 && best.is_some_and(|best| (threshold / 5..threshold).contains(&best))
}

pub struct Choice {
    /// The best candidate that is lean and warm enough.
    pub chosen: Option<ChildId>,
    /// The very best, if it is bloated, and that in words.
    pub passed_over: Option<(ChildId, Bloat, String)>,
}

pub fn choose(plan: &Plan, warm_heir: Option<ChildId>, least_requests: u64, cx: &Context) -> Choice {
    let candidates = ranked(plan, warm_heir, cx);
    let passed_over = candidates.first().and_then(|best| {
        let bloat = Bloat::of(best, plan, cx)?;
        Some((best.id, bloat, format!("{best} {bloat}")))
    });
    let is_warm =
        |worker: &Worker| worker.requests() >= least_requests || worker.loads.own_bytes() >= LIKE_LOADS;
    let will_do = |worker: &&Worker| is_warm(worker) && Bloat::of(worker, plan, cx).is_none();
    Choice { chosen: candidates.into_iter().find(will_do).map(|worker| worker.id), passed_over }
}
