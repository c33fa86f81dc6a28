//! Keeps each slot of a pool filled with an up-to-date worker.

use std::collections::BTreeMap;
use std::time::Duration;

use super::child::{Child, Life};
use super::spawning::describe;
use super::{Action, ChildId, Count, Exit, Phase, Reason, Supervisor};
use crate::dispatch::Model;
use crate::log;
use crate::protocol::{Fault, Ready, Role};

/// Failed starts in a row that end a server which has not yet served.
const FATAL_FAILURES: u32 = 3;
/// Failed starts in a row after which a promoted mold is given up for a fresh boot.
const BAD_MOLD_FAILURES: u32 = 5;
/// A worker that crashes this soon, with no request to blame, has failed to start.
const INFANCY: Duration = Duration::from_secs(2);
/// A worker that takes longer to leave holds up no other that is past a limit.
const LINGERING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Slot {
    active: Option<ChildId>,
    starting: bool,
    /// A retired worker that will soon be gone.
    leaving: bool,
}

impl Supervisor {
    pub(super) fn advance_staffing(&mut self, pool: usize) {
        if matches!(self.phase, Phase::Stopping { .. } | Phase::Stopped) {
            return;
        }
        self.retire_strays(pool);
        let Some(mold) = self.idle_mold(self.pools[pool].template.mold) else { return };
        let slots = self.slots(pool);
        let vacant = |slot: &Slot| slot.active.is_none() && !slot.starting;
        let surge = self.surge(pool);
        let next = match slots.iter().find(|(_, slot)| vacant(slot) && !(surge == 0 && slot.leaving)) {
            Some((&number, _)) => Some((number, None)),
            None => self
                .next_to_replace(pool, &slots, surge)
                .map(|(worker, why)| (worker.slot, Some((worker.id, why)))),
        };
        let Some((slot, predecessor)) = next.filter(|_| self.waited_out(&self.pools[pool].spawn_backoff))
        else {
            return;
        };
        let allowance = self.pools[pool].roll.as_ref().map(|roll| roll.allowance);
        match predecessor {
            Some((_, Reason::Roll)) if allowance.is_some_and(|allowance| self.gives_way(allowance)) => {}
            Some((worker, why)) if surge == 0 => self.retire(worker, why),
            _ => drop(self.fork(mold, Role::Worker, pool, slot)),
        }
    }

    /// Whether every slot has an active worker of the present template.
    pub(super) fn is_staffed(&self, pool: usize) -> bool {
        let epoch = self.pools[pool].template.epoch;
        self.slots(pool).values().all(|slot| slot.active.is_some_and(|id| self.children[&id].epoch == epoch))
    }

    fn slots(&self, pool: usize) -> BTreeMap<u32, Slot> {
        let mut slots: BTreeMap<_, _> =
            self.pools[pool].slots.iter().map(|&slot| (slot, Slot::default())).collect();
        for worker in self.workers(pool) {
            let Some(slot) = slots.get_mut(&worker.slot) else { continue };
            if worker.is_active() {
                slot.active = Some(worker.id);
            }
            // One that has failed keeps its place until it has gone, which is when the back-off begins.
            slot.starting |= !worker.was_ready;
            slot.leaving |= worker.is_leaving() && !worker.lingers();
        }
        slots
    }

    /// Retires workers that have no slot, and those still starting from a template that is past.
    fn retire_strays(&mut self, index: usize) {
        let pool = &self.pools[index];
        let mut slots = pool.slots.clone();
        slots.sort_unstable();
        let strays: Vec<_> =
            (self.workers(index).filter(|worker| !worker.is_leaving() && !pool.keeps_extra(worker.id)))
                .filter_map(|worker| match (slots.binary_search(&worker.slot), self.outdated(worker)) {
                    _ if worker.extra => Some((worker.id, worker.reason.unwrap_or(Reason::Extra))),
                    (Err(_), outdated) => Some((worker.id, outdated.unwrap_or(Reason::Scale))),
                    (Ok(_), outdated) => Some((worker.id, outdated.filter(|_| worker.is_starting())?)),
                })
                .collect();
        for (worker, reason) in strays {
            self.retire(worker, reason);
        }
    }

    fn outdated(&self, worker: &Child) -> Option<Reason> {
        let pool = &self.pools[worker.pool];
        (worker.epoch != pool.template.epoch).then_some(if pool.undone { Reason::Undo } else { Reason::Roll })
    }

    /// How many extra workers may exist. With none, a worker leaves before its replacement comes.
    pub(super) fn surge(&self, index: usize) -> usize {
        let pool = &self.pools[index];
        let largest = self.workers(index).map(|worker| worker.memory.private_bytes).max().unwrap_or(0);
        if self.gauge.has_room_for(largest) {
            pool.settings().refork.max_surge.of(pool.slots.len())
        } else {
            0
        }
    }

    fn next_to_replace(
        &self,
        pool: usize,
        slots: &BTreeMap<u32, Slot>,
        surge: usize,
    ) -> Option<(&Child, Reason)> {
        // A limit does not wait for another worker's long request, though a roll does.
        let has_room = |past_limit: bool| {
            let is_leaving = |number: u32| {
                let leaving = |worker: &&Child| worker.slot == number && worker.is_leaving();
                !past_limit || self.workers(pool).filter(leaving).any(|worker| !self.lingers(worker))
            };
            let in_transit = |&(&number, slot): &(&u32, &Slot)| {
                slot.leaving && is_leaving(number) || slot.starting && (surge == 0 || slot.active.is_some())
            };
            slots.iter().filter(in_transit).count() < surge.max(1)
        };
        if self.phase != Phase::Running {
            return None;
        }
        let on_trial = self.pools[pool].roll.as_ref().is_some_and(|roll| roll.probation.is_on_trial());
        let serving =
            slots.values().filter(|slot| !slot.starting).filter_map(|slot| self.children.get(&slot.active?));
        let due = serving.filter_map(|worker| {
            Some((worker, worker.reason.or(self.outdated(worker).filter(|_| !on_trial))?))
        });
        // The coldest go first, so that the warm ones serve for longest.
        due.min_by_key(|(worker, _)| (worker.reason.is_none(), worker.requests))
            .filter(|(worker, _)| has_room(worker.reason.is_some()))
    }

    fn lingers(&self, worker: &Child) -> bool {
        match worker.life {
            Life::Draining { since } => self.reached(since + LINGERING),
            Life::Exiting { deadline } | Life::Killed { deadline } => {
                self.reached(deadline + LINGERING - worker.settings().timeouts.exit)
            }
            _ => false,
        }
    }

    pub(super) fn on_worker_ready(&mut self, id: ChildId, ready: &Ready) {
        let Some(&Child { pool, epoch, .. }) = self.children.get(&id) else { return };
        // Until one worker of a new mold has served, each goes first, so that a bad mold shows early.
        let spare = self.workers(pool).any(|peer| peer.epoch == epoch && peer.is_active() && peer.has_served);
        let Some(worker) = self.children.get_mut(&id) else { return };
        let settings = worker.settings();
        let model = Model {
            capacity: settings.threads.max(settings.fibers).max(1) as usize,
            event_loop: settings.fibers > 0,
            collects: ready.collects,
            cold: worker.generation == 0 && self.pools[worker.pool].threshold().is_some(),
            spare,
        };
        // Up to a tenth more, so that workers which started together do not all leave together.
        let stagger = 1.0 + f64::from(worker.slot * 7 % 11) / 100.0;
        let (most, age) = (settings.limits.worker_requests, settings.limits.worker_age);
        worker.max_requests = most.map(|most| (most as f64 * stagger) as u64);
        worker.expires = age.map(|age| self.now + age.mul_f64(stagger));
        let slot = worker.slot;
        self.pools[pool].schedule.spend(self.now - worker.born);
        let record = describe(log::info("worker_ready", format!("{worker} is ready")), worker);
        self.log(record);
        self.act(Action::Enlist { worker: id, pool, model });
        self.pools[pool].spawn_failures = 0;
        self.boots.backoff.reset();

        let predecessor =
            self.workers(pool).find(|other| other.slot == slot && other.is_active() && other.id != id);
        if let Some(predecessor) = predecessor {
            let reason = predecessor.reason.or(self.outdated(predecessor)).unwrap_or(Reason::Roll);
            self.retire(predecessor.id, reason);
        }
        if self.phase == Phase::Starting && self.every_pool_serves() {
            self.phase = Phase::Running;
            let took = self.now.duration_since(self.started).as_secs_f64();
            self.log(log::info("ready", format!("serving requests, {took:.1} s after the start")));
            self.act(Action::Ready);
        }
    }

    pub(super) fn on_worker_gone(&mut self, worker: &Child, reason: Reason, exit: &Exit, fault: &Fault) {
        if worker.pid.is_some() {
            self.act(Action::Count(worker.pool, Count::Exit(reason)));
        }
        // `SIGKILL` comes from outside, and says nothing about the mold.
        let crashed =
            matches!(reason, Reason::Crash | Reason::Protocol) && *exit != Exit::Signal(libc::SIGKILL);
        let in_infancy = !worker.has_served && self.now < worker.born + INFANCY;
        let failed_to_start = !worker.was_ready && reason.is_abrupt();
        let pool = &mut self.pools[worker.pool];
        if worker.epoch != pool.template.epoch || !(crashed || failed_to_start) {
            return;
        }
        if let Some(roll) = &mut pool.roll {
            let what = if failed_to_start { "failed to start" } else { "crashed" };
            roll.probation.strike(format!("new workers {what}: {fault}"));
        }
        if !failed_to_start && !in_infancy {
            return;
        }
        let wait = pool.spawn_backoff.fail(self.now);
        if failed_to_start {
            pool.spawn_failures += 1;
            self.on_spawn_failed(worker, fault, wait);
        }
    }

    fn on_spawn_failed(&mut self, worker: &Child, fault: &Fault, wait: Duration) {
        let pool = &self.pools[worker.pool];
        let (failures, promoted_mold) =
            (pool.spawn_failures, pool.template.mold.filter(|_| worker.generation > 0));
        if self.phase == Phase::Starting && !self.workers(worker.pool).any(Child::is_active) {
            // The cause is told once, by whichever of this and the next worker's start ends the wait.
            if failures >= FATAL_FAILURES {
                self.give_up(format!("{}no worker could start: {fault}", pool.prefix()));
            }
            return;
        }
        let message =
            format!("{worker} failed to start, next try in {:.1} s: {}", wait.as_secs_f64(), fault.error);
        self.log(
            describe(log::error("spawn_failed", message), worker).field("backtrace", fault.backtrace.clone()),
        );
        self.fail_scaling(worker.pool, fault);
        if let Some(mold) = promoted_mold.filter(|_| failures >= BAD_MOLD_FAILURES) {
            self.pools[worker.pool].promotion_backoff.fail(self.now);
            self.doom(mold, Reason::Undo);
        }
    }
}
