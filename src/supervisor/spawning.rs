//! The start of any child's life: forked, spawned, ready, and what it reports.

use std::time::Duration;

use super::child::{Child, Life};
use super::heir::Taint;
use super::{Action, ChildId, Reason, Supervisor};
use crate::fitness::{Concern, Depth, Holdings, Subject, Weight};
use crate::log;
use crate::protocol::{self, Fault, Fork, Order, Ready, Report, Role};

/// A child that cannot be looked at in this time starts all the same, and is never promoted.
const INSPECTION: Duration = Duration::from_secs(5);

impl Supervisor {
    pub(super) fn next_id(&mut self) -> ChildId {
        self.last_id += 1;
        ChildId(self.last_id)
    }

    /// Orders `parent` to fork a child from the pool's present template.
    pub(super) fn fork(&mut self, parent: ChildId, role: Role, pool: usize, slot: u32) -> ChildId {
        let template = self.pools[pool].template.clone();
        self.fork_from(parent, role, pool, slot, &template)
    }

    pub(super) fn fork_from(
        &mut self,
        parent: ChildId,
        role: Role,
        pool: usize,
        slot: u32,
        template: &super::pool::Template,
    ) -> ChildId {
        let id = self.next_id();
        let settings = &template.lineage.release.pools[pool];
        let deadline = self.now + settings.timeouts.spawn;
        // A promotion watches its mold more closely.
        let ready_by = if role == Role::Mold { self.now + settings.timeouts.boot } else { deadline };
        let child = Child {
            pool,
            slot,
            generation: template.generation + u32::from(role == Role::Mold),
            parent: Some(parent),
            epoch: template.epoch,
            unforkable: self.children.get(&parent).and_then(|parent| parent.unforkable.clone()),
            fitness: self.children.get(&parent).map(|parent| parent.fitness.bequeath()).unwrap_or_default(),
            ..Child::new(id, role, template.lineage.clone(), self.now, ready_by)
        };
        let order = Fork {
            role,
            id: slot,
            generation: child.generation,
            pool: settings.name.clone(),
            title: format!("refork {}", child.name()),
            threads: settings.threads,
            fibers: settings.fibers,
        };
        self.children.insert(id, child);
        self.alter(parent, |parent| parent.forking = Some((id, deadline)));
        self.act(Action::Fork { parent, child: id, order });
        id
    }

    /// The mold, if it can take a `fork` order now. It has one at a time, so each has its full deadline.
    pub(super) fn idle_mold(&self, mold: Option<ChildId>) -> Option<ChildId> {
        let mold = self.children.get(&mold?)?;
        (mold.is_active() && mold.forking.is_none() && mold.halted_since.is_none()).then_some(mold.id)
    }

    pub(super) fn on_spawned(&mut self, id: ChildId, pid: i32) {
        let Some(child) = self.children.get_mut(&id) else { return };
        child.pid = Some(pid);
        match child.role {
            _ if !child.is_starting() => {}
            Role::Mold if child.generation == 0 => {}
            Role::Mold => self.on_mold_spawned(id),
            Role::Worker | Role::Service => {
                let mut sever = child.fitness.strays(&child.lineage.release.config.fork_safety);
                // Plain preforking shares them.
                sever.retain(|_| child.generation > 0 || self.pools[child.pool].reforks());
                self.act(Action::Order(id, Order::Start { sever }));
            }
        }
    }

    pub(super) fn on_report(&mut self, id: ChildId, report: Report) {
        let Some(child) = self.children.get_mut(&id) else { return };
        match report {
            Report::Ready(ready) if child.is_starting() && child.pid.is_some() && child.ready.is_none() => {
                (child.ready, child.life) = (Some(ready), Life::Starting { deadline: self.now + INSPECTION });
                let depth = if child.role == Role::Mold && child.generation == 0 {
                    Depth::Full
                } else {
                    Depth::Start
                };
                self.act(Action::Inspect(id, depth));
            }
            Report::Failed(fault) => {
                child.fault.get_or_insert(fault);
                self.on_hung_up(id);
            }
            Report::Forked | Report::Refused(_) | Report::Prepared => {
                let forked = child.forking.take_if(|_| report != Report::Prepared);
                match (child.role, report, forked) {
                    (Role::Worker, report, _) => self.on_candidate_report(id, report),
                    (_, Report::Refused(fault), Some((unborn, _))) => {
                        self.alter(unborn, |unborn| unborn.fault = Some(fault));
                        self.kill(unborn, Reason::SpawnFailed);
                    }
                    _ => {}
                }
            }
            Report::Tidying => self.on_tidying(id),
            Report::Finding { kind, name, place } => {
                let subject = match kind.as_str() {
                    "thread" => Subject::Thread { name, place },
                    "mutex" => Subject::Mutex { name, place },
                    _ => return,
                };
                self.report(id, &Concern::new(subject, Weight::Warning));
            }
            Report::Unforkable { reason } => {
                let is_new = child.unforkable.replace(reason).is_none();
                if is_new && child.is_active() && child.last_route.is_some() {
                    child.marked_on = child.only_route();
                    if child.taint == Taint::None {
                        self.pools[child.pool].heir.unfit(
                            id,
                            std::slice::from_ref(&child.marked_on),
                            self.now,
                        );
                    }
                }
            }
            Report::Finishing { work } => self.on_finishing(id, &work),
            Report::Leftover(leftover) => self.on_leftover(id, leftover),
            // Under a debugger, Ctrl-C reaches every process.
            Report::Leave if child.lineage.release.config.debug => {}
            Report::Leave => self.doom(id, Reason::Signal),
            Report::Changed { path } => self.on_changed(id, path),
            _ => {}
        }
    }

    pub(super) fn on_inspected(&mut self, id: ChildId, depth: Depth, holdings: Option<&Holdings>) {
        let Some(child) = self.children.get_mut(&id) else { return };
        match (child.ready.take(), depth, holdings.zip(child.last_route.as_ref())) {
            (Some(ready), ..) if child.is_starting() => self.on_ready(id, ready, holdings),
            (None, Depth::Glance, Some((holdings, route))) => child.fitness.glanced(holdings, route),
            (None, Depth::Full, _) => self.on_candidate_inspected(id, holdings),
            _ => {}
        }
    }

    fn on_ready(&mut self, id: ChildId, ready: Ready, holdings: Option<&Holdings>) {
        let Some(child) = self.children.get_mut(&id) else { return };
        if ready.protocol != protocol::VERSION {
            let error = format!("it speaks protocol {}, not {}", ready.protocol, protocol::VERSION);
            child.fault = Some(Fault::new(error));
            return self.kill(id, Reason::Protocol);
        }
        (child.life, child.was_ready) = (Life::Active, true);
        child.same_user = holdings.is_some_and(|holdings| holdings.same_user);
        match child.role {
            Role::Worker => {
                child.fitness.started(holdings, ready.separates);
                self.on_worker_ready(id, &ready);
            }
            Role::Mold => self.on_mold_ready(id, ready, holdings),
            Role::Service => {
                let record = describe(log::info("service_ready", format!("{child} is ready")), child);
                self.log(record);
            }
        }
    }
}

/// Adds the fields that say which process an event is about.
pub fn describe(record: log::Event, child: &Child) -> log::Event {
    let record = if child.is_worker() { record.data("id", child.slot) } else { record };
    record
        .data("pid", child.pid)
        .data("generation", child.generation)
        .data("pool", child.settings().name.clone())
}
