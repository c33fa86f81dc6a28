//! The supervisor's share of `refork status`.

use std::time::Instant;

use super::child::{Child, Life};
use super::{ChildId, Phase, Supervisor};
use crate::dispatch::Takes;
use crate::protocol::Role;
use crate::status::{self, Process, Status};

impl Supervisor {
    /// Every known process, to be measured.
    pub fn pids(&self) -> Vec<(ChildId, i32)> {
        self.children.values().filter_map(|child| Some((child.id, child.pid?))).collect()
    }

    /// As the log calls a child.
    pub fn name(&self, id: ChildId) -> String {
        self.children.get(&id).map_or_else(|| "a process that has gone".into(), Child::to_string)
    }

    /// Adds the fields that say which process a log event is about.
    pub fn describe(&self, record: crate::log::Event, id: ChildId) -> crate::log::Event {
        match self.children.get(&id) {
            Some(child) => super::spawning::describe(record, child),
            None => record,
        }
    }

    /// The number of the release that the main pool runs.
    pub fn release(&self) -> usize {
        self.pools[0].template.lineage.release.number
    }

    /// `add_activity` fills in what a worker is doing, which only the dispatcher knows.
    pub fn status(&self, now: Instant, add_activity: impl Fn(ChildId, &mut status::Worker)) -> Status {
        let pools: Vec<_> = (0..self.pools.len()).map(|index| self.pool_status(index)).collect();
        let lineage = &self.pools[0].template.lineage;
        let mut status = Status {
            state: match self.phase {
                Phase::Starting => "booting",
                Phase::Running if self.boots.is_reloading() => "reloading",
                Phase::Running => "running",
                Phase::Delaying { .. } | Phase::Draining { .. } => "draining",
                Phase::Stopping { .. } | Phase::Stopped => "stopping",
            }
            .into(),
            uptime_seconds: (now - self.started).as_secs_f64(),
            runtime: lineage.runtime().into(),
            lineage: lineage.number,
            generation: pools[0].generation,
            mold: pools[0].mold.clone(),
            promotion: pools[0].promotion.clone(),
            reforks: self.history.entries.iter().cloned().collect(),
            findings: self.findings.list(),
            pools,
            ..Status::default()
        };
        for (child, process) in self.children.values().filter_map(|child| Some((child, process(child)?))) {
            status.memory.pss_bytes += child.memory.pss_bytes;
            status.memory.private_bytes += child.memory.private_bytes;
            match child.role {
                Role::Mold => status.molds.push(process),
                Role::Service => status.service = Some(process).filter(|_| child.is_active()),
                Role::Worker => {
                    let mut worker = status::Worker {
                        id: child.slot,
                        pool: child.settings().name.clone(),
                        process,
                        duty: match child.duty.takes {
                            Takes::Unkept { .. } if child.is_active() => Some("heir".into()),
                            Takes::Clean if child.is_active() => Some("clean".into()),
                            _ => None,
                        },
                        requests: child.requests,
                        age_seconds: (now - child.born).as_secs_f64(),
                        ..status::Worker::default()
                    };
                    add_activity(child.id, &mut worker);
                    if let Some(state) = self.state_apart_from_requests(child) {
                        worker.state = state.into();
                    }
                    if child.is_active() && !child.extra {
                        &mut status.workers
                    } else {
                        &mut status.other_workers
                    }
                    .push(worker);
                }
            }
        }
        status.workers.sort_by_key(|worker| worker.id);
        status
    }

    fn state_apart_from_requests(&self, worker: &Child) -> Option<&'static str> {
        match worker.life {
            Life::Starting { .. } => Some("starting"),
            Life::Active => self.is_held_for_promotion(worker.id).then_some("promoting"),
            Life::Draining { .. } => Some("draining"),
            Life::Exiting { .. } | Life::Killed { .. } => Some("exiting"),
        }
    }

    fn pool_status(&self, index: usize) -> status::Pool {
        let (pool, settings) = (&self.pools[index], self.pools[index].settings());
        let threshold = pool.threshold();
        let (state, reason) = match self.hindrance(index).or(pool.obstacle.clone()) {
            _ if pool.promotion.is_some() => ("promoting", pool.obstacle.clone()),
            _ if self.is_rolling(index) => ("rolling", None),
            _ if pool.roll.is_some() => ("probation", None),
            Some(reason) if threshold.is_some() || pool.obstacle.is_some() => ("blocked", Some(reason)),
            _ if !pool.reforks() => ("off", Some("refork.after is off".into())),
            _ if pool.healing.has_stopped_reforks() => {
                ("blocked", Some("reforks have broken routes twice, and stop until a reload".into()))
            }
            _ if pool.is_left_alone() => ("off", Some("one worker has nobody to share with".into())),
            _ if threshold.is_none() => ("off", Some("refork.after has reached its `stop`".into())),
            _ => ("waiting", None),
        };
        status::Pool {
            name: settings.name.clone(),
            paths: settings.paths.clone(),
            workers: pool.slots.len(),
            threads: settings.threads,
            fibers: settings.fibers,
            generation: pool.template.generation,
            mold: pool.template.mold.and_then(|mold| process(self.children.get(&mold)?)),
            promotion: status::Promotion { state: state.into(), threshold, reason },
            kept_routes: pool.heir.kept_routes().map(ToString::to_string).collect(),
            ..status::Pool::default()
        }
    }
}

fn process(child: &Child) -> Option<Process> {
    Some(Process {
        pid: child.pid?,
        lineage: child.lineage.number,
        generation: child.generation,
        memory: child.memory,
    })
}
