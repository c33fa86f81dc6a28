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
use crate::fitness::{Findings, Holdings};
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
    /// For this pool's clean worker.
    Healing(usize),
}

/// Why a mold is asked whether the files that it loaded have changed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Question {
    Renewal(usize),
    Healing(usize),
    /// It has just booted, with no reload.
    Rebooted,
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
        mold.is_none_or(|mold| mold.reason.is_some()) || self.has_lost_root(pool)
    }

    /// If it is alive, it serves in place of a boot, which would start all that it runs a second time.
    fn root_of(&self, pool: usize) -> Option<ChildId> {
        let root = self.roots.mold(self.pools[pool].template.lineage.number);
        root.filter(|root| self.children.get(root).is_some_and(|root| root.reason.is_none()))
    }

    fn has_lost_root(&self, pool: usize) -> bool {
        self.roots.must_stay(self.pools[pool].template.lineage.number) && self.root_of(pool).is_none()
    }

    /// Replaces a lost mold: from a warm worker where the app is known to bear that, or else by a boot.
    pub(super) fn advance_recovery(&mut self, index: usize) {
        let pool = &self.pools[index];
        let recovering = matches!(self.boots.current, Some((_, Purpose::Recovery)));
        if !self.needs_mold(index) || pool.promotion.is_some() || recovering || pool.roll.is_some() {
            return;
        }
        let promotes = pool.reforks() && !pool.healing.has_stopped_reforks() && !self.has_lost_root(index);
        if promotes && self.waited_out(&pool.promotion_backoff) && !self.candidates(index).is_empty() {
            self.begin_promotion(index, Cause::Recovery, None);
        } else if !self.boots.is_booting() && self.waited_out(&self.boots.backoff) {
            let release = pool.template.lineage.release.clone();
            self.boots.backoff.fail(self.now);
            match self.root_of(index) {
                Some(root) => self.recover_onto(index, root),
                None => drop(self.boot(release, Purpose::Recovery)),
            }
        }
    }

    fn recover_onto(&mut self, index: usize, mold: ChildId) {
        if self.pools[index].reforks() {
            return self.begin_roll(
                index,
                mold,
                Cause::Recovery,
                "a clean mold, for a lost one".into(),
                Vec::new(),
            );
        }
        // With plain preforking the workers stay.
        self.end_promotion(index, "the mold was replaced", false);
        let template = &mut self.pools[index].template;
        (template.mold, template.lineage, template.generation) =
            (Some(mold), self.children[&mold].lineage.clone(), 0);
    }

    fn renew_onto(&mut self, index: usize, mold: ChildId) {
        let detail = "a clean mold, because the next would pass limits.mold_memory".into();
        self.begin_roll(index, mold, Cause::MoldMemory, detail, Vec::new());
    }

    /// Asks whether a clean lineage would run the same code. False if it is too soon for another.
    pub(super) fn begin_renewal(&mut self, index: usize) -> bool {
        let pool = &self.pools[index];
        let Some(mold) = pool.template.mold.filter(|_| self.waited_out(&pool.renewal_backoff)) else {
            return false;
        };
        self.pools[index].renewal_backoff.fail(self.now);
        self.ask_changed(mold, Question::Renewal(index));
        true
    }

    pub(super) fn ask_changed(&mut self, mold: ChildId, question: Question) {
        let Some(child) = self.children.get_mut(&mold) else { return };
        child.questions.push_back(question);
        let release = child.lineage.release.number;
        self.act(Action::AskChanged { mold, release });
    }

    pub(super) fn on_changed(&mut self, mold: ChildId, changed: Option<String>) {
        match (self.children.get_mut(&mold).and_then(|mold| mold.questions.pop_front()), changed) {
            (Some(Question::Renewal(index)), changed) if self.pools[index].template.mold == Some(mold) => {
                self.renew(index, changed);
            }
            (Some(Question::Healing(index)), Some(path)) => {
                self.abandon_healing(
                    index,
                    &format!("{path} has changed on disk, so a clean boot would deploy it"),
                );
            }
            (Some(Question::Healing(index)), None)
                if self.may_boot() && self.pools[index].healing.is_seeking() =>
            {
                self.boot(self.pools[index].template.lineage.release.clone(), Purpose::Healing(index));
            }
            (Some(Question::Healing(index)), None) => {
                self.abandon_healing(index, "another boot is under way")
            }
            (Some(Question::Rebooted), Some(path)) => {
                let message = format!(
                    "the app was booted again, and {path} had changed on disk, so two versions of the code may be \
                     serving; `refork reload` moves every worker onto the present one"
                );
                self.log(log::warn("changed_code", message).data("path", path));
            }
            _ => {}
        }
    }

    fn may_boot(&self) -> bool {
        self.phase == Phase::Running && !self.boots.is_booting() && !self.boots.is_reloading()
    }

    fn renew(&mut self, index: usize, changed: Option<String>) {
        let may_boot = self.may_boot();
        let root = self.root_of(index).filter(|_| may_boot);
        let pool = &mut self.pools[index];
        if let Some(root) = root {
            self.renew_onto(index, root);
        } else if let Some(path) = changed {
            let obstacle = format!(
                "the mold would pass limits.mold_memory, but {path} has changed on disk, so a clean boot would \
                 deploy it; promotions stop until `refork reload`"
            );
            let record = log::warn("promotion_failed", format!("{}{obstacle}", pool.prefix()));
            let record = record.data("pool", pool.settings().name.clone()).data("path", path);
            (pool.frozen, pool.obstacle) = (true, Some(obstacle));
            self.log(record);
        } else if may_boot {
            let release = pool.template.lineage.release.clone();
            self.boot(release, Purpose::Renewal(index));
        }
    }

    pub(super) fn on_mold_ready(&mut self, id: ChildId, ready: Ready, holdings: Option<&Holdings>) {
        let mold = &self.children[&id];
        let took = self.now.duration_since(mold.born).as_secs_f64();
        let record =
            log::info("mold_ready", format!("{mold} is ready after {took:.2} s, on {}", ready.runtime));
        let (record, lineage, pool) = (describe(record, mold), mold.lineage.clone(), mold.pool);
        self.log(record.data("lineage", lineage.number));
        let Some((_, purpose)) = self.boots.current.take_if(|(booting, _)| *booting == id) else {
            self.alter(id, |mold| mold.fitness.molded());
            return self.on_promoted(pool, id);
        };
        lineage.booted.get_or_init(|| Booted { runtime: ready.runtime, has_service: ready.service });
        match purpose {
            Purpose::First => {}
            Purpose::Reload => self.findings = Findings::default(),
            _ => self.ask_changed(id, Question::Rebooted),
        }
        let Some(boot) = self.children.get_mut(&id).map(|mold| mold.fitness.booted(holdings)) else { return };
        self.roots.booted(lineage.number, id, boot.must_stay);
        boot.concerns.iter().for_each(|concern| drop(self.report(id, concern)));
        for index in 0..self.pools.len() {
            let template = &self.pools[index].template;
            let same_release = template.lineage.release.number == lineage.release.number;
            let lost = purpose == Purpose::Recovery && same_release && self.needs_mold(index);
            match purpose {
                Purpose::First => self.pools[index].template.mold = Some(id),
                Purpose::Reload => self.begin_roll(index, id, Cause::Reload, "a reload".into(), Vec::new()),
                Purpose::Renewal(pool) if pool == index => self.renew_onto(index, id),
                Purpose::Healing(pool) if pool == index => self.pools[index].healing.found(id),
                _ if lost => self.recover_onto(index, id),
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
        if let Purpose::Healing(pool) = purpose {
            self.abandon_healing(pool, "the app failed to boot");
        }
        if purpose == Purpose::Reload {
            self.end_reload(Err(format!(
                "the new release failed to boot, and the old one keeps serving: {fault}"
            )));
        }
    }

    /// No pool may fork from a mold that is leaving.
    pub(super) fn forget_mold(&mut self, id: ChildId) {
        self.roots.leaving(id);
        for pool in &mut self.pools {
            pool.template.mold.take_if(|mold| *mold == id);
            pool.roll.as_mut().map(|roll| roll.fallback.mold.take_if(|mold| *mold == id));
        }
    }

    pub(super) fn dismiss_unused_molds(&mut self) {
        let stopping = matches!(self.phase, Phase::Stopping { .. });
        let forks_from = |pool: &Pool, mold| {
            [pool.template.mold, pool.roll.as_ref().and_then(|roll| roll.fallback.mold), pool.healing.mold()]
                .contains(&Some(mold))
        };
        let in_use = |mold: &Child| {
            !stopping && self.pools.iter().any(|pool| forks_from(pool, mold.id))
                || self.is_needed_as_root(mold)
        };
        let usual_reason = |mold: &Child| match () {
            () if stopping => Reason::Shutdown,
            () if self.pools[mold.pool].undone => Reason::Undo,
            () => Reason::Roll,
        };
        let molds = self.children.values().filter(|child| child.role == Role::Mold && child.is_active());
        let unused = molds
            .filter(|mold| !in_use(mold))
            .map(|mold| (mold.id, mold.reason.unwrap_or(usual_reason(mold))));
        for (mold, reason) in unused.collect::<Vec<_>>() {
            self.retire(mold, reason);
        }
    }
}

/// Without its traceback.
pub fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}
