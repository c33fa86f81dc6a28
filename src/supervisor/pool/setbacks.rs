//! What has kept a pool from its next generation, and when to try again.

use std::time::{Duration, Instant};

use crate::log;
use crate::protocol::first_line;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::messages::{Action, Count};
use crate::supervisor::release::Template;
use crate::supervisor::tick::Tick;
use crate::supervisor::timers::{Timer, Timers};

/// The first wait of a blocked pool. Each look runs `before_fork`, and closes a worker's connections.
const WHILE_BLOCKED: Duration = Duration::from_secs(30);

pub struct Setbacks {
    /// Why the last promotion did not happen, or was undone.
    last: Option<String>,
    /// What stands in the way of every worker, once that has been told.
    blocked_by: Option<String>,
    /// Loaded files have changed on disk, and the mold is too large to promote further.
    frozen: bool,
    promotions: Backoff,
    /// Clean boots in place of a mold that has grown too large.
    renewals: Backoff,
}

impl Default for Setbacks {
    fn default() -> Self {
        let backoff = |longest| Backoff::new(Duration::from_secs(1), Duration::from_secs(longest));
        Self {
            last: None,
            blocked_by: None,
            frozen: false,
            promotions: backoff(300),
            renewals: backoff(3600),
        }
    }
}

impl Setbacks {
    pub fn last(&self) -> Option<&str> {
        self.last.as_deref()
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen
    }

    pub fn may_promote(&self, now: Instant) -> bool {
        self.promotions.is_over(now)
    }

    /// Whether a renewal may begin now. If so, the next is put off.
    pub fn try_renewal(&mut self, now: Instant) -> bool {
        let may = self.renewals.is_over(now);
        if may {
            self.renewals.fail(now);
        }
        may
    }

    pub fn promotion_failed(&mut self, why: &str, template: &Template, tick: &mut Tick) {
        self.put_off(tick.now);
        let summary = first_line(why);
        // Retries fail in the same way for as long as the cause lasts. Once is enough to tell.
        if self.last.replace(summary.clone()).as_ref() != Some(&summary) {
            let event =
                log::warn("promotion_failed", format!("{}no promotion: {summary}", template.prefix()));
            let backtrace = why.split_once('\n').map(|(_, backtrace)| backtrace.to_owned());
            tick.log(event.data("pool", &template.settings().name).field("backtrace", backtrace));
        }
        tick.act(Action::Count(template.pool, Count::Blocked));
    }

    /// The obstacle is no route's fault. That is told once, and workers are looked at again only rarely.
    pub fn blocked(&mut self, why: &str, template: &Template, tick: &mut Tick) {
        let told = format!(
            "the pool runs as plain preforking, since no heir can be kept from this: {}",
            first_line(why)
        );
        if self.blocked_by.is_none() {
            let event = log::warn("promotion_failed", format!("{}no promotion: {told}", template.prefix()));
            tick.log(event.data("pool", &template.settings().name).data("blocked", true));
        }
        self.last = Some(self.blocked_by.get_or_insert(told).clone());
        self.promotions.fail_for_at_least(WHILE_BLOCKED, tick.now);
        tick.act(Action::Count(template.pool, Count::Blocked));
    }

    /// A renewal is due, but `path` has changed.
    pub fn freeze(&mut self, path: &str, template: &Template, tick: &mut Tick) {
        let why = format!(
            "the mold would pass limits.mold_memory, but {path} has changed on disk, so a clean boot would \
             deploy it; promotions stop until `refork reload`"
        );
        let event = log::warn("promotion_failed", format!("{}{why}", template.prefix()));
        tick.log(event.data("pool", &template.settings().name).data("path", path));
        (self.frozen, self.last) = (true, Some(why));
    }

    pub fn put_off(&mut self, now: Instant) {
        self.promotions.fail(now);
    }

    pub fn roll_began(&mut self) {
        (self.frozen, self.last, self.blocked_by) = (false, None, None);
    }

    pub fn roll_passed(&mut self) {
        self.promotions.reset();
    }

    pub fn roll_undone(&mut self, why: String, now: Instant) {
        self.last = Some(why);
        self.put_off(now);
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(Timer::PromotionBackoff, self.promotions.end());
    }
}
