//! The supervisor's share of `refork status`.

use std::time::Instant;

use super::children::{Child, Life, Worker};
use super::context::Context;
use super::jobs::Jobs;
use super::lifecycle::Phase;
use super::pools::Pools;
use crate::child_id::ChildId;
use crate::dispatch::Takes;
use crate::status::{self, Process, Status};

pub fn status(
    pools: &Pools,
    jobs: &Jobs,
    cx: &Context,
    now: Instant,
    add_activity: impl Fn(ChildId, &mut status::Worker),
) -> Status {
    let lineage = &pools.main_template().lineage;
    let pools: Vec<_> = pools.iter().map(|pool| pool.status(cx)).collect();
    let mut status = Status {
        state: match cx.lifecycle.phase() {
            Phase::Starting => "booting",
            Phase::Running if cx.boots.is_reloading() => "reloading",
            Phase::Running => "running",
            Phase::Delaying { .. } | Phase::Draining { .. } => "draining",
            Phase::Stopping { .. } | Phase::Stopped => "stopping",
        }
        .into(),
        uptime_seconds: cx.lifecycle.uptime(now).as_secs_f64(),
        runtime: lineage.booted.get().map(|ready| ready.runtime.clone()).unwrap_or_default(),
        sharing: lineage.booted.get().map(|ready| ready.sharing.clone()).unwrap_or_default(),
        lineage: lineage.number,
        generation: pools[0].generation,
        mold: pools[0].mold.clone(),
        promotion: pools[0].promotion.clone(),
        reforks: cx.history.list(),
        findings: cx.findings.list(),
        jobs: jobs.status(cx, now),
        pools,
        ..Status::default()
    };
    for (child, process) in cx.children.iter().filter_map(|child| Some((child, cx.surveys.status_of(child)?)))
    {
        status.memory.pss_bytes += process.memory.pss_bytes;
        status.memory.private_bytes += process.memory.private_bytes;
        match child {
            Child::Mold(_) => status.molds.push(process),
            Child::Job(_) if child.runs_command() => {}
            Child::Job(_) => status.service = Some(process).filter(|_| child.is_active()),
            Child::Worker(worker) => {
                let is_in_slot = worker.is_active() && !worker.extra;
                let list = if is_in_slot { &mut status.workers } else { &mut status.other_workers };
                list.push(worker_status(worker, process, now, &add_activity));
            }
        }
    }
    status.workers.sort_by_key(|worker| worker.id);
    status
}

fn worker_status(
    worker: &Worker,
    process: Process,
    now: Instant,
    add_activity: impl Fn(ChildId, &mut status::Worker),
) -> status::Worker {
    let mut status = status::Worker {
        id: worker.slot,
        pool: worker.settings().name.clone(),
        process,
        duty: match worker.duty().takes {
            Takes::Unkept { .. } if worker.is_active() => Some("heir".into()),
            Takes::Control if worker.is_active() => Some("clean".into()),
            Takes::Trickle if worker.is_active() => Some("understudy".into()),
            _ => None,
        },
        pinned_by: worker.pin().map(String::from),
        requests: worker.requests(),
        age_seconds: (now - worker.born).as_secs_f64(),
        ..status::Worker::default()
    };
    add_activity(worker.id, &mut status);
    match worker.life() {
        Life::Starting { .. } => status.state = "starting".into(),
        Life::Active if worker.is_held() => status.state = "promoting".into(),
        Life::Active => {}
        Life::Draining { .. } => status.state = "draining".into(),
        Life::Exiting { .. } | Life::Killed { .. } => status.state = "exiting".into(),
    }
    status
}
