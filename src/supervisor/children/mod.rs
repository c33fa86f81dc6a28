//! Every process that the monitor has started or asked for. Other parts say which should come and go.

mod child;
mod heap;
mod job;
mod look;
mod process;
mod worker;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

pub use child::{Child, Departure, Overdue};
pub use job::Job;
pub use look::Sight;
pub use process::{Life, Process};
pub use worker::{Harm, Worker};

use super::messages::{Action, Exit};
use super::reason::Reason;
use super::release::{Post, Template};
use super::tick::Tick;
use super::timers::Timers;
use super::waits::Waits;
use crate::child_id::ChildId;
use crate::log;
use crate::protocol::{Fork, Order, Role};

/// While no mold can be told of them.
const MOST_DEATHS: usize = 1024;

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Offspring {
    /// Of the next generation.
    Mold,
    Job(Post),
    Worker {
        slot: u32,
    },
    /// A worker beside those in the pool's slots: the heir or the control.
    Extra,
    /// An extra worker that shares its id with the one whose place it may take.
    Canary {
        slot: u32,
    },
}

#[derive(Debug, Default)]
pub struct Children {
    table: BTreeMap<ChildId, Child>,
    last_id: u32,
    /// Those of every pool. They are unique across pools, so that one names a worker.
    slots: BTreeSet<u32>,
    /// The end of a shutdown that is under way.
    stop_by: Option<Instant>,
    /// Pids of processes that have ended, until a mold can be told.
    deaths: VecDeque<i32>,
}

impl Children {
    pub fn iter(&self) -> impl Iterator<Item = &Child> {
        self.table.values()
    }

    pub fn ids(&self, wanted: impl Fn(&Child) -> bool) -> Vec<ChildId> {
        self.iter().filter(|child| wanted(child)).map(|child| child.id).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn get(&self, id: ChildId) -> Option<&Child> {
        self.table.get(&id)
    }

    pub fn get_mut(&mut self, id: ChildId) -> Option<&mut Child> {
        self.table.get_mut(&id)
    }

    /// Does nothing if the child has gone.
    pub fn change(&mut self, id: ChildId, change: impl FnOnce(&mut Child)) {
        self.get_mut(id).map(change);
    }

    pub fn worker(&self, id: ChildId) -> Option<&Worker> {
        self.get(id)?.as_worker()
    }

    pub fn worker_mut(&mut self, id: ChildId) -> Option<&mut Worker> {
        if let Child::Worker(worker) = self.get_mut(id)? { Some(worker) } else { None }
    }

    pub fn workers(&self, pool: usize) -> impl Iterator<Item = &Worker> {
        self.iter().filter_map(Child::as_worker).filter(move |worker| worker.pool == pool)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.iter().filter_map(Child::as_job)
    }

    /// The active workers that were forked from this template.
    pub fn workers_from(&self, template: &Template) -> impl Iterator<Item = &Worker> {
        let epoch = template.epoch;
        self.workers(template.pool).filter(move |worker| worker.is_active() && worker.epoch == epoch)
    }

    /// Whether there are such workers, and each owes a response.
    pub fn are_all_busy(&self, template: &Template) -> bool {
        self.workers_from(template).next().is_some() && self.workers_from(template).all(Worker::owes_response)
    }

    /// The child, unless it is still starting, is leaving or has gone.
    pub fn active(&self, id: Option<ChildId>) -> Option<&Child> {
        self.get(id?).filter(|child| child.is_active())
    }

    /// The mold, if it can take a `fork` order now. It has one at a time, so each has its full deadline.
    pub fn idle_mold(&self, mold: Option<ChildId>) -> Option<ChildId> {
        self.active(mold).filter(|mold| mold.forking.is_none() && !mold.is_halted()).map(|mold| mold.id)
    }

    pub fn unused_slot(&self) -> u32 {
        let staying = self.iter().filter_map(Child::as_worker).filter(|worker| !worker.is_leaving());
        let taken: BTreeSet<_> =
            staying.map(|worker| worker.slot).chain(self.slots.iter().copied()).collect();
        taken.iter().zip(0..).take_while(|&(&slot, index)| slot == index).count() as u32
    }

    pub fn reserve_slot(&mut self) -> u32 {
        let slot = self.unused_slot();
        self.slots.insert(slot);
        slot
    }

    pub fn free_slot(&mut self, slot: u32) {
        self.slots.remove(&slot);
    }

    /// Starts the generation-0 mold of this template's lineage.
    pub fn boot(&mut self, template: &Template, audit: bool, tick: &mut Tick) -> ChildId {
        let (id, release) = (self.take_id(), template.lineage.release.clone());
        let deadline = tick.now + release.config.timeouts.boot;
        let process = Process::new(id, "mold gen 0".into(), template, None, tick.now, deadline);
        self.table.insert(id, Child::Mold(process.into()));
        tick.act(Action::Boot { child: id, release, audit });
        id
    }

    pub fn fork(&mut self, parent: ChildId, offspring: Offspring, from: &Template, tick: &mut Tick) {
        let (role, slot) = match offspring {
            Offspring::Mold => (Role::Mold, 0),
            Offspring::Job(_) => (Role::Service, 0),
            Offspring::Worker { slot } | Offspring::Canary { slot } => (Role::Worker, slot),
            Offspring::Extra => (Role::Worker, self.unused_slot()),
        };
        let template =
            Template { generation: from.generation + u32::from(role == Role::Mold), ..from.clone() };
        let post = if let Offspring::Job(post) = &offspring { Some(post) } else { None };
        let (id, settings, name) = (self.take_id(), from.settings(), name(role, slot, post, &template));
        let waits = Waits::new(&settings.timeouts);
        let order = Fork {
            role,
            id: slot,
            generation: template.generation,
            pool: settings.name.clone(),
            job: post.and_then(Post::name).map(String::from),
            title: format!("refork {name}"),
            threads: settings.threads,
            fibers: settings.fibers,
            wait_ms: waits.mold_guard.as_millis() as u64,
            separate: self
                .get(parent)
                .map(|parent| parent.fitness.separations().to_vec())
                .unwrap_or_default(),
        };
        // A promotion watches its mold more closely.
        let ready_by = tick.now + if role == Role::Mold { settings.timeouts.boot } else { waits.fork };
        let process = Process::new(id, name, &template, self.get(parent).map(|it| &**it), tick.now, ready_by);
        let child = match offspring {
            Offspring::Mold => Child::Mold(process.into()),
            Offspring::Job(post) => Child::Job(Box::new(Job { process, post })),
            Offspring::Worker { .. } => Child::Worker(Box::new(Worker::new(process, slot, false))),
            Offspring::Extra | Offspring::Canary { .. } => {
                Child::Worker(Box::new(Worker::new(process, slot, true)))
            }
        };
        self.table.insert(id, child);
        self.change(parent, |parent| parent.forking = Some((id, tick.now + waits.fork)));
        tick.act(Action::Fork { parent, child: id, order });
    }

    /// Starts a job that no mold can run.
    pub fn execute(&mut self, post: Post, template: &Template, tick: &mut Tick) {
        let release = template.lineage.release.clone();
        let Some(job) = template.lineage.entry(&post).cloned() else { return };
        let (id, name) = (self.take_id(), name(Role::Service, 0, Some(&post), template));
        let process =
            Process::new(id, name, template, None, tick.now, tick.now + release.config.timeouts.boot);
        self.table.insert(id, Child::Job(Box::new(Job { process, post })));
        tick.act(Action::Execute { child: id, release, job });
    }

    pub fn successor(&self) -> Self {
        Self { last_id: self.last_id, ..Self::default() }
    }

    pub fn next_id(&self) -> ChildId {
        ChildId(self.last_id + 1)
    }

    fn take_id(&mut self) -> ChildId {
        self.last_id += 1;
        ChildId(self.last_id)
    }

    /// Gives a child no more work, and lets it finish what it has.
    pub fn retire(&mut self, id: ChildId, reason: Reason, tick: &mut Tick) {
        let stop_by = self.stop_by;
        self.change(id, |child| child.retire(reason, stop_by, tick));
    }

    /// Retires a worker for a refork's sake. It exits only once it has been found to lose nothing by that.
    pub fn retire_if_free(&mut self, id: ChildId, reason: Reason, tick: &mut Tick) {
        let was_active = self.active(Some(id)).is_some();
        self.retire(id, reason, tick);
        if let Some(worker) = self.worker_mut(id).filter(|_| was_active) {
            worker.await_handover();
        }
    }

    /// Gives such a worker its place back, and retires the one that has taken it.
    pub fn bring_back(&mut self, id: ChildId, tick: &mut Tick) {
        let Some(worker) = self.worker(id) else { return };
        let is_successor = |it: &&Worker| it.slot == worker.slot && !it.extra && !it.is_leaving();
        let successors: Vec<_> = self.workers(worker.pool).filter(is_successor).map(|it| it.id).collect();
        for successor in successors {
            self.retire_if_free(successor, Reason::Extra, tick);
        }
        if let Some(worker) = self.worker_mut(id) {
            worker.come_back(tick);
        }
    }

    /// Ends a retired worker's streams and hijacked connections, so that it can exit.
    pub fn cut_and_exit(&mut self, id: ChildId, tick: &mut Tick) {
        let stop_by = self.stop_by;
        self.change(id, |child| child.cut_and_exit(stop_by, tick));
    }

    pub fn kill(&mut self, id: ChildId, reason: Reason, tick: &mut Tick) {
        self.change(id, |child| child.kill(reason, tick));
    }

    /// From now on, no child gets time for background work beyond this.
    pub fn stop_by(&mut self, deadline: Instant) {
        self.stop_by = Some(deadline);
    }

    pub fn advance(&mut self, id: ChildId, tick: &mut Tick) -> Option<Overdue> {
        let parent = self.get(id)?.parent.and_then(|parent| self.get(parent));
        let is_awaited = parent.map(|parent| parent.forking.is_some_and(|(forked, _)| forked == id));
        let stop_by = self.stop_by;
        self.get_mut(id)?.advance(is_awaited, stop_by, tick)
    }

    /// If more than `most` of a pool's retired workers stay for streams or work, the oldest one goes.
    pub fn limit_lingering(&mut self, pool: usize, most: usize, tick: &mut Tick) {
        let lingering: Vec<_> = self.workers(pool).filter(|worker| worker.stays_long(tick.now)).collect();
        let Some(oldest) = lingering.first().filter(|_| lingering.len() > most) else { return };
        let message = format!(
            "ending the streams and work of {oldest}: too many retired workers have some (limits.draining_workers)"
        );
        let event = oldest.describe(log::warn("streams_cut", message));
        self.end_lingering(oldest.id, oldest.reason.unwrap_or(Reason::Roll), tick);
        tick.log(event);
    }

    /// Ends the streams of a retired worker or, if it has got as far as that, its background work.
    pub fn end_lingering(&mut self, id: ChildId, reason: Reason, tick: &mut Tick) {
        if self.get(id).is_some_and(|child| child.finishing().is_some()) {
            self.kill(id, reason, tick);
        } else {
            self.cut_and_exit(id, tick);
        }
    }

    pub fn remove(&mut self, id: ChildId, exit: Exit, tick: &mut Tick) -> Option<Departure> {
        let child = self.table.remove(&id)?;
        self.deaths.extend(child.pid.filter(|_| self.deaths.len() < MOST_DEATHS));
        Some(child.depart(exit, tick))
    }

    /// Lets the libraries in a mold forget the processes that have ended.
    pub fn announce_deaths(&mut self, mold: Option<ChildId>, tick: &mut Tick) {
        if let Some(mold) = self.active(mold).map(|mold| mold.id) {
            for pid in self.deaths.drain(..) {
                tick.act(Action::Order(mold, Order::Gone { pid }));
            }
        }
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        for child in self.iter() {
            child.set_timers(timers);
        }
    }
}

fn name(role: Role, slot: u32, post: Option<&Post>, template: &Template) -> String {
    let name = match (role, post) {
        (_, Some(Post::Job { name, number })) => format!("job {name}.{number}"),
        (Role::Worker, _) => format!("worker {slot} gen {}", template.generation),
        (role, _) => format!("{} gen {}", role.name(), template.generation),
    };
    if template.pool == 0 { name } else { format!("{name} pool {}", template.settings().name) }
}
