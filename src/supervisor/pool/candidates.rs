//! Which worker should be the next mold.

use std::cmp::Reverse;

use super::memory::Bloat;
use super::plan::Plan;
use crate::child_id::ChildId;
use crate::supervisor::children::{Taint, Worker};
use crate::supervisor::context::Context;

/// Workers that only warm up differ by less than this in what they load.
const LIKE_LOADS: u64 = 128 << 20;

/// Healthy workers of the present generation, best first.
pub fn ranked<'a>(plan: &Plan, warm_heir: Option<ChildId>, cx: &'a Context) -> Vec<&'a Worker> {
    let mut candidates: Vec<_> = (cx.children.workers_from(plan.template()))
        .filter(|worker| worker.reason().is_none() && worker.taint() != Taint::Barred)
        .filter(|worker| worker.unforkable().is_none() || cx.audit)
        .collect();
    candidates.sort_by_key(|worker| {
        let (is_streaming, is_heir) = (cx.surveys.is_streaming(worker.id), warm_heir == Some(worker.id));
        // What one worker has loaded would otherwise be lost, and loaded again.
        let warmth = (worker.loads.own_bytes() / LIKE_LOADS, worker.requests());
        (is_streaming, !is_heir, worker.taint(), worker.failed_promotions(), Reverse(warmth))
    });
    candidates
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

/// For when there is no candidate, and no bloat to explain that.
pub fn why_none(plan: &Plan, cx: &mut Context) -> String {
    let marked =
        cx.children.workers_from(plan.template()).find_map(|worker| Some((worker.id, worker.mark()?)));
    match marked {
        Some((worker, mark)) => cx.report(worker, &mark),
        None => "no worker of this generation is both fit and warm".into(),
    }
}
