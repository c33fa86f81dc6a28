//! The service worker: one process for the app's background chores, which serves no requests.
//!
//! A refork leaves it alone, since a long chore that is cut short may be run again. At a reload the
//! old one has left before the new one starts, so no chore runs twice at once.

use std::time::Duration;

use super::backoff::Backoff;
use super::children::{Departure, Offspring};
use super::context::Context;
use super::reason::Reason;
use super::release::Template;
use super::steps::{Change, Steps};
use super::tick::Tick;
use super::timers::Timers;
use crate::child_id::ChildId;
use crate::log;

pub struct Service {
    child: Option<ChildId>,
    backoff: Backoff,
}

impl Default for Service {
    fn default() -> Self {
        Self { child: None, backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)) }
    }
}

impl Service {
    /// `template` is the main pool's.
    pub fn advance(&mut self, template: &Template, cx: &Context, steps: &mut Steps) {
        let is_wanted = template.lineage.booted.get().is_some_and(|booted| booted.service);
        match (self.child.and_then(|id| cx.children.get(id)), cx.children.idle_mold(template.mold)) {
            (Some(service), _) if service.is_active() => {
                let (own, wanted) = (&service.lineage, &template.lineage);
                // It would keep its own root alive beside the new one.
                let holds_root = own.number != wanted.number && cx.roots.must_stay(own.number);
                let is_outdated = (own.release.number != wanted.release.number || holds_root)
                    && cx.children.active(template.mold).is_some();
                if let Some(reason) = service.reason().or(is_outdated.then_some(Reason::Roll)) {
                    steps.change(service.id, Change::Retire(reason));
                }
            }
            (None, Some(mold)) if is_wanted && self.backoff.is_over(cx.now()) => {
                self.child = Some(cx.fork(mold, Offspring::Service, template, steps));
            }
            _ => {}
        }
    }

    pub fn gone(&mut self, Departure { child, reason, fault, .. }: &Departure, tick: &mut Tick) {
        self.child = None;
        if !reason.is_abrupt() {
            return;
        }
        let wait = self.backoff.fail(tick.now).as_secs_f64();
        if !child.was_ready() {
            let message = format!("{child} failed to start, next try in {wait:.1} s: {}", fault.error);
            tick.log(log::error("spawn_failed", message).field("backtrace", fault.backtrace.clone()));
        }
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(self.backoff.end());
    }
}
