//! The service worker: one process for the app's background chores, which serves no requests.
//!
//! A refork leaves it alone, since a long chore that is cut short may be run again. At a reload the
//! old one has left before the new one starts, so no chore runs twice at once.

use std::time::Duration;

use super::backoff::Backoff;
use super::child::Child;
use super::{ChildId, Phase, Reason, Supervisor};
use crate::log;
use crate::protocol::{Fault, Role};

pub struct Service {
    pub child: Option<ChildId>,
    backoff: Backoff,
}

impl Default for Service {
    fn default() -> Self {
        Self { child: None, backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)) }
    }
}

impl Supervisor {
    pub(super) fn advance_service(&mut self) {
        if self.phase != Phase::Running || self.is_rolling(0) {
            return;
        }
        let template = &self.pools[0].template;
        let wanted = template.lineage.booted.get().is_some_and(|booted| booted.has_service);
        match (self.service.child.and_then(|id| self.children.get(&id)), self.idle_mold(template.mold)) {
            (Some(service), _) if service.is_active() => {
                let (own, wanted) = (&service.lineage, &template.lineage);
                // It would keep its own root alive beside the new one.
                let holds_root = own.number != wanted.number && self.roots.must_stay(own.number);
                let outdated =
                    (own.release.number != wanted.release.number || holds_root) && template.mold.is_some();
                if let Some(reason) = service.reason.or(outdated.then_some(Reason::Roll)) {
                    self.retire(service.id, reason);
                }
            }
            (None, Some(mold)) if wanted && self.waited_out(&self.service.backoff) => {
                self.service.child = Some(self.fork(mold, Role::Service, 0, 0));
            }
            _ => {}
        }
    }

    pub(super) fn on_service_gone(&mut self, service: &Child, reason: Reason, fault: &Fault) {
        self.service.child = None;
        if !reason.is_abrupt() {
            return;
        }
        let wait = self.service.backoff.fail(self.now).as_secs_f64();
        if !service.was_ready {
            let message = format!("{service} failed to start, next try in {wait:.1} s: {}", fault.error);
            self.log(log::error("spawn_failed", message).field("backtrace", fault.backtrace.clone()));
        }
    }
}
