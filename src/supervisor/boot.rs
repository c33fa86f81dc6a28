//! Generation-0 molds: the first, reloads, replacements for lost molds, and clean lineages.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use super::backoff::Backoff;
use super::child::{Booted, Child, Lineage};
use super::pool::Pool;
use super::roll::Cause;
use super::spawning::describe;
use super::{Action, ChildId, Phase, Reason, Release, Supervisor, Ticket};
use crate::log;
use crate::protocol::{Fault, Ready, Role};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Purpose {
    First,
    Reload,
    /// For every pool of its release that needs a mold by the time it is ready.
    Recovery,
    /// For this pool, whose molds have grown too large.
    Renewal(usize),
}

/// A reload, from its command until its last pool is through probation.
struct Reload {
    release: Rc<Release>,
    tickets: Vec<Ticket>,
}

pub struct Boots {
    /// One at a time: booting is what takes the most memory and CPU.
    current: Option<(ChildId, Purpose)>,
    reload: Option<Reload>,
    /// Asked for during another. Of several, only the newest release matters.
    next_reload: Option<Reload>,
    lineages: u32,
    pub backoff: Backoff,
}

impl Default for Boots {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        Self { current: None, reload: None, next_reload: None, lineages: 0, backoff }
    }
}

impl Boots {
    pub fn is_booting(&self) -> bool {
        self.current.is_some()
    }

    pub fn is_reloading(&self) -> bool {
        self.reload.is_some() || self.next_reload.is_some()
    }
}

impl Supervisor {
    pub(super) fn first_boot(&mut self, release: Rc<Release>) {
        let lineage = self.boot(release.clone(), Purpose::First);
        for (index, settings) in release.pools.iter().enumerate() {
            self.pools.push(Pool::new(index, lineage.clone()));
            self.resize(index, settings.workers);
        }
    }

    fn boot(&mut self, release: Rc<Release>, purpose: Purpose) -> Rc<Lineage> {
        let (id, number) = (self.next_id(), self.boots.lineages);
        let deadline = self.now + release.config.timeouts.boot;
        let lineage = Rc::new(Lineage {
            number,
            release: release.clone(),
            booted: OnceCell::new(),
            resident: OnceCell::new(),
        });
        self.boots.lineages += 1;
        self.boots.current = Some((id, purpose));
        self.children.insert(id, Child::new(id, Role::Mold, lineage.clone(), self.now, deadline));
        self.act(Action::Boot { child: id, release, audit: self.audit });
        lineage
    }

    pub(super) fn reload(&mut self, ticket: Ticket, release: Rc<Release>) {
        let mut tickets = self.boots.next_reload.take().map(|reload| reload.tickets).unwrap_or_default();
        tickets.push(ticket);
        self.boots.next_reload = Some(Reload { release, tickets });
    }

    pub(super) fn advance_boots(&mut self) {
        if self.phase != Phase::Running {
            return;
        }
        let rolling = self.reloading_pools().next().is_some();
        if !rolling && !matches!(self.boots.current, Some((_, Purpose::Reload))) {
            self.end_reload(Ok(()));
        }
        if self.boots.reload.is_none()
            && let Some(reload) = self.boots.next_reload.take()
        {
            // The new release serves any purpose that another boot had.
            self.cancel_boot(Reason::Undo);
            self.boot(reload.release.clone(), Purpose::Reload);
            self.boots.reload = Some(reload);
        }
    }

    pub(super) fn end_reload(&mut self, outcome: Result<(), String>) {
        let Some(reload) = self.boots.reload.take() else { return };
        let answer = outcome.map(|()| "reloaded: every worker runs the new release".to_owned());
        self.log(match &answer {
            Ok(message) => log::info("reload", message.clone()).data("outcome", "done"),
            Err(error) => log::error("reload", first_line(error)).data("outcome", "failed"),
        });
        for ticket in reload.tickets {
            self.act(Action::Answer(ticket, answer.clone()));
        }
    }

    pub(super) fn cancel_boots(&mut self, why: &str) {
        self.cancel_boot(Reason::Shutdown);
        self.end_reload(Err(why.to_owned()));
        self.boots.reload = self.boots.next_reload.take();
        self.end_reload(Err(why.to_owned()));
    }

    fn cancel_boot(&mut self, reason: Reason) {
        if let Some((mold, _)) = self.boots.current.take() {
            self.kill(mold, reason);
        }
    }

    fn needs_mold(&self, pool: usize) -> bool {
        let mold = self.pools[pool].template.mold.and_then(|mold| self.children.get(&mold));
        mold.is_none_or(|mold| mold.reason.is_some())
    }

    /// Replaces a lost mold: from a warm worker where the app is known to bear that, or else by a boot.
    pub(super) fn advance_recovery(&mut self, index: usize) {
        let pool = &self.pools[index];
        let recovering = matches!(self.boots.current, Some((_, Purpose::Recovery)));
        if !self.needs_mold(index) || pool.promotion.is_some() || recovering || pool.roll.is_some() {
            return;
        }
        if pool.reforks() && self.waited_out(&pool.promotion_backoff) && !self.candidates(index).is_empty() {
            self.begin_promotion(index, Cause::Recovery, None);
        } else if !self.boots.is_booting() && self.waited_out(&self.boots.backoff) {
            let release = pool.template.lineage.release.clone();
            self.boots.backoff.fail(self.now);
            self.boot(release, Purpose::Recovery);
        }
    }

    /// Asks whether a clean lineage would run the same code. False if it is too soon for another.
    pub(super) fn begin_renewal(&mut self, index: usize) -> bool {
        let pool = &self.pools[index];
        let Some(mold) = pool.template.mold.filter(|_| self.waited_out(&pool.renewal_backoff)) else {
            return false;
        };
        let release = pool.template.lineage.release.number;
        self.pools[index].renewal_backoff.fail(self.now);
        self.act(Action::AskChanged { mold, release });
        true
    }

    pub(super) fn on_changed(&mut self, mold: ChildId, changed: Option<String>) {
        let asked = |pool: &Pool| pool.template.mold == Some(mold) && pool.template.generation > 0;
        let Some(index) = self.pools.iter().position(asked) else { return };
        let pool = &mut self.pools[index];
        if let Some(path) = changed {
            let obstacle = format!(
                "the mold would pass limits.mold_memory, but {path} has changed on disk, so a clean boot would \
                 deploy it; promotions stop until `refork reload`"
            );
            let record = log::warn("promotion_failed", format!("{}{obstacle}", pool.prefix()));
            let record = record.data("pool", pool.settings().name.clone()).data("path", path);
            (pool.frozen, pool.obstacle) = (true, Some(obstacle));
            self.log(record);
        } else if self.phase == Phase::Running && !self.boots.is_booting() && !self.boots.is_reloading() {
            let release = pool.template.lineage.release.clone();
            self.boot(release, Purpose::Renewal(index));
        }
    }

    pub(super) fn on_mold_ready(&mut self, id: ChildId, ready: Ready) {
        let mold = &self.children[&id];
        let took = self.now.duration_since(mold.born).as_secs_f64();
        let record =
            log::info("mold_ready", format!("{mold} is ready after {took:.2} s, on {}", ready.runtime));
        let (record, lineage, pool) = (describe(record, mold), mold.lineage.clone(), mold.pool);
        self.log(record.data("lineage", lineage.number));
        let Some((_, purpose)) = self.boots.current.take_if(|(booting, _)| *booting == id) else {
            return self.on_promoted(pool, id);
        };
        let connections = self.children[&id].connections.clone();
        let inodes = connections.iter().map(|connection| connection.inode).collect();
        lineage.booted.get_or_init(|| Booted {
            runtime: ready.runtime,
            has_service: ready.service,
            connections: inodes,
        });
        if purpose == Purpose::Reload {
            self.findings.clear();
        }
        self.found_at_boot(&lineage, &connections);
        for index in 0..self.pools.len() {
            let template = &self.pools[index].template;
            let same_release = template.lineage.release.number == lineage.release.number;
            let lost = purpose == Purpose::Recovery && same_release && self.needs_mold(index);
            match purpose {
                Purpose::First => self.pools[index].template.mold = Some(id),
                Purpose::Reload => self.begin_roll(index, id, Cause::Reload, "a reload".into(), Vec::new()),
                Purpose::Renewal(pool) if pool == index => {
                    let detail = "a clean boot, because the mold would pass limits.mold_memory".into();
                    self.begin_roll(index, id, Cause::MoldMemory, detail, Vec::new());
                }
                _ if lost && self.pools[index].reforks() => {
                    self.begin_roll(
                        index,
                        id,
                        Cause::Recovery,
                        "a fresh boot, for a lost mold".into(),
                        Vec::new(),
                    );
                }
                // With plain preforking the workers stay.
                _ if lost => {
                    self.end_promotion(index, "the mold was replaced", false);
                    let template = &mut self.pools[index].template;
                    (template.mold, template.lineage, template.generation) = (Some(id), lineage.clone(), 0);
                }
                _ => {}
            }
        }
    }

    pub(super) fn on_mold_gone(&mut self, mold: &Child, fault: &Fault) {
        let purpose =
            self.boots.current.take_if(|(booting, _)| *booting == mold.id).map(|(_, purpose)| purpose);
        if self.phase == Phase::Starting {
            let what = if mold.was_ready {
                "the mold was lost before any worker started"
            } else {
                "the app failed to boot"
            };
            return self.give_up(format!("{what}: {fault}"));
        }
        let Some(purpose) = purpose else { return self.on_candidate_mold_gone(mold, fault) };
        let record = log::error("boot_failed", format!("the app failed to boot: {}", fault.error));
        self.log(record.field("backtrace", fault.backtrace.clone()));
        self.boots.backoff.fail(self.now);
        if purpose == Purpose::Recovery {
            (0..self.pools.len()).for_each(|pool| self.fail_scaling(pool, fault));
        }
        if purpose == Purpose::Reload {
            self.end_reload(Err(format!(
                "the new release failed to boot, and the old one keeps serving: {fault}"
            )));
        }
    }

    /// No pool may fork from a mold that is leaving.
    pub(super) fn forget_mold(&mut self, id: ChildId) {
        for pool in &mut self.pools {
            pool.template.mold.take_if(|mold| *mold == id);
            pool.roll.as_mut().map(|roll| roll.fallback.mold.take_if(|mold| *mold == id));
        }
    }

    pub(super) fn dismiss_unused_molds(&mut self) {
        let in_use = |id| {
            self.pools.iter().any(|pool| {
                pool.template.mold == id || pool.roll.as_ref().is_some_and(|roll| roll.fallback.mold == id)
            })
        };
        let molds = self.children.values().filter(|child| child.role == Role::Mold && child.is_active());
        let unused: Vec<_> = (molds.filter(|mold| !in_use(Some(mold.id))))
            .map(|mold| {
                (
                    mold.id,
                    mold.reason.unwrap_or(if self.pools[mold.pool].undone {
                        Reason::Undo
                    } else {
                        Reason::Roll
                    }),
                )
            })
            .collect();
        for (mold, reason) in unused {
            self.retire(mold, reason);
        }
    }
}

/// Without its traceback.
pub fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}
