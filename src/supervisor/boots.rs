//! Boots of generation-0 molds, and the reloads that ask for them.
//!
//! A second boot repeats what a boot does to the world, and makes new secrets, so a release boots only once
//! unless it has no usable mold left. There is one boot at a time, since booting is what takes the most memory and CPU.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::children::Children;
use super::messages::Ticket;
use super::reason::Reason;
use super::release::{Lineage, Release, Template};
use super::tick::Tick;
use super::timers::Timers;
use crate::child_id::ChildId;
use crate::log;
use crate::protocol::{Fault, first_line};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Purpose {
    First,
    Reload,
    /// For every pool of its release that needs a mold by the time it is ready.
    Recovery,
}

/// A reload, from its command until its last pool is through probation.
struct Reload {
    release: Rc<Release>,
    tickets: Vec<Ticket>,
}

pub struct Boots {
    audit: bool,
    current: Option<(ChildId, Purpose)>,
    reload: Option<Reload>,
    /// Asked for during another. Of several, only the newest release matters.
    next_reload: Option<Reload>,
    lineages: u32,
    backoff: Backoff,
}

impl Boots {
    pub fn new(audit: bool) -> Self {
        Self {
            audit,
            current: None,
            reload: None,
            next_reload: None,
            lineages: 0,
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(30)),
        }
    }

    pub fn under_way(&self) -> Option<Purpose> {
        self.current.map(|(_, purpose)| purpose)
    }

    pub fn is_reloading(&self) -> bool {
        self.reload.is_some() || self.next_reload.is_some()
    }

    pub fn has_next_reload(&self) -> bool {
        self.next_reload.is_some()
    }

    /// Whether a new lineage is on its way.
    pub fn is_busy(&self) -> bool {
        self.current.is_some() || self.is_reloading()
    }

    pub fn start(
        &mut self,
        release: Rc<Release>,
        purpose: Purpose,
        children: &mut Children,
        tick: &mut Tick,
    ) -> Rc<Lineage> {
        let lineage = Lineage::new(self.lineages, release);
        let template = Template { pool: 0, mold: None, lineage, generation: 0, epoch: 0 };
        self.lineages += 1;
        self.current = Some((children.boot(&template, self.audit, tick), purpose));
        template.lineage
    }

    /// Whether a pool may replace its lost mold now. If so, the next try is put off until a worker is ready.
    pub fn try_recovery(&mut self, now: Instant) -> bool {
        let may = self.current.is_none() && self.backoff.is_over(now);
        if may {
            self.backoff.fail(now);
        }
        may
    }

    pub fn worker_is_ready(&mut self) {
        self.backoff.reset();
    }

    /// The mold is ready or has gone. Returns what it was booted for, unless it comes from a promotion.
    pub fn end(&mut self, mold: ChildId) -> Option<Purpose> {
        self.current.take_if(|(booting, _)| *booting == mold).map(|(_, purpose)| purpose)
    }

    pub fn failed(&mut self, purpose: Purpose, fault: &Fault, tick: &mut Tick) {
        let event = log::error("boot_failed", format!("the app failed to boot: {}", fault.error));
        tick.log(event.field("backtrace", fault.backtrace.clone()));
        self.backoff.fail(tick.now);
        if purpose == Purpose::Reload {
            let why = format!("the new release failed to boot, and the old one keeps serving: {fault}");
            self.end_reload(Err(why), tick);
        }
    }

    pub fn reload(&mut self, ticket: Ticket, release: Rc<Release>) {
        let mut tickets = self.next_reload.take().map(|reload| reload.tickets).unwrap_or_default();
        tickets.push(ticket);
        self.next_reload = Some(Reload { release, tickets });
    }

    /// Ends a reload once no pool `is_rolling` for it, and begins the next.
    pub fn advance(&mut self, is_rolling: bool, children: &mut Children, tick: &mut Tick) {
        if !is_rolling && self.under_way() != Some(Purpose::Reload) {
            self.end_reload(Ok(()), tick);
        }
        if self.reload.is_none()
            && let Some(reload) = self.next_reload.take()
        {
            // The new release serves any purpose that another boot had.
            self.cancel(Reason::Undo, children, tick);
            self.start(reload.release.clone(), Purpose::Reload, children, tick);
            self.reload = Some(reload);
        }
    }

    pub fn end_reload(&mut self, outcome: Result<(), String>, tick: &mut Tick) {
        let Some(reload) = self.reload.take() else { return };
        let answer = outcome.map(|()| "reloaded: every worker runs the new release".to_owned());
        tick.log(match &answer {
            Ok(message) => log::info("reload", message.clone()).data("outcome", "done"),
            Err(error) => log::error("reload", first_line(error)).data("outcome", "failed"),
        });
        tick.answer(reload.tickets, &answer);
    }

    pub fn cancel_all(&mut self, why: &str, children: &mut Children, tick: &mut Tick) {
        self.cancel(Reason::Shutdown, children, tick);
        self.end_reload(Err(why.to_owned()), tick);
        self.reload = self.next_reload.take();
        self.end_reload(Err(why.to_owned()), tick);
    }

    fn cancel(&mut self, reason: Reason, children: &mut Children, tick: &mut Tick) {
        if let Some((mold, _)) = self.current.take() {
            children.kill(mold, reason, tick);
        }
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(self.backoff.end());
    }
}
