//! Which worker should be the next mold.

use std::cmp::Reverse;

use super::schedule::FIRST;
use crate::child_id::ChildId;
use crate::routes::Route;
use crate::supervisor::children::{Harm, Worker};
use crate::supervisor::context::Context;
use crate::supervisor::pool::heir::Heir;
use crate::supervisor::pool::memory::Bloat;
use crate::supervisor::pool::plan::Plan;

/// Workers that only warm up differ by less than this in what they load.
const LIKE_LOADS: u64 = 128 << 20;
/// A route that has had none of this many answers, or of the later half of all, may not come again for long.
const LATELY: u64 = 50;
/// If more are unfit, only an heir that is watched will show why.
const MOST_STAND_INS: u32 = 2;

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
        let is_soon_proved = is_warm_enough(worker, warmest) && has_only_usual_routes(worker);
        let merit = (loads, is_soon_proved, worker.warmth(), !worker.is_plain);
        (is_streaming, !is_heir, worker.harm(), worker.failed_promotions(), Reverse(merit))
    });
    candidates
}

/// The mold that booted is dear to keep. Only a JIT gains enough from more requests to pay for that.
fn is_warm_enough(worker: &Worker, warmest: u64) -> bool {
    worker.warmth() * 2 > warmest
        || worker.generation == 0 && worker.warmth() >= FIRST && !worker.may_compile_early()
}

/// An older mold has to stay until each route that went into the new one has come again.
fn has_only_usual_routes(worker: &Worker) -> bool {
    let answered = || worker.routes().map(Route::known).filter(|known| known.answers > 0);
    let newest = answered().map(|known| known.last_answer).max().unwrap_or(0);
    answered().all(|known| known.answers > 1 && known.last_answer + LATELY.min(newest / 2) >= newest)
}

/// Whether the workers that are warm would keep the older mold, and one that would not is soon as warm.
pub fn is_better_one_near(threshold: u64, plan: &Plan, cx: &Context) -> bool {
    let in_use = || cx.children.workers_from(plan.template()).filter(|worker| !worker.is_unused());
    let warmest = in_use().map(Worker::warmth).max().unwrap_or(0);
    // Until a third worker is in use, a refork has next to nothing to win.
    match in_use().filter(|worker| has_only_usual_routes(worker)).map(Worker::warmth).max() {
        None => in_use().count() == 1 && plan.size() > 1,
        Some(best) if best >= threshold => false,
        Some(best) => in_use().count() <= 2 || warmest < threshold * 2 && best >= threshold / 5,
    }
}

/// A worker that has had none of the kept routes by chance, and so spares the pool a fresh heir's time and memory.
pub fn stand_in(heir: &Heir, least_requests: u64, plan: &Plan, cx: &Context) -> Option<ChildId> {
    let workers = || cx.children.workers_from(plan.template());
    let failures: u32 = workers().map(Worker::failed_promotions).sum();
    if heir.kept_routes().next().is_none() || !(1..=MOST_STAND_INS).contains(&failures) {
        return None;
    }
    let is_spared = |worker: &&Worker| {
        worker.requests() >= least_requests.max(1)
            && worker.failed_promotions() == 0
            && !(heir.is(worker.id) || cx.surveys.has_streams(worker.id))
            && worker.routes().all(|route| heir.harm(route) == Harm::None)
    };
    ranked(plan, None, cx).into_iter().find(is_spared).map(|worker| worker.id)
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
