//! A pool's share of `refork status`.

use super::Pool;
use crate::config::Workers;
use crate::status;
use crate::supervisor::context::Context;

impl Pool {
    pub fn status(&self, cx: &Context) -> status::Pool {
        let (settings, threshold) = (self.plan.settings(), self.threshold());
        let setback = self.setbacks.last().map(String::from);
        let (state, reason) = match self.hindrance(cx).or(setback.clone()) {
            _ if self.promotion.is_some() => ("promoting", setback),
            _ if self.warm_up.is_some() => ("warming", None),
            _ if self.is_rolling() => ("rolling", None),
            _ if self.roll.is_some() => ("probation", None),
            Some(reason) if threshold.is_some() || setback.is_some() => ("blocked", Some(reason)),
            _ if !self.plan.template().reforks() => ("off", Some("refork.after is off".into())),
            _ if self.safeguards.healing().has_stopped_reforks() => {
                ("blocked", Some("reforks have broken routes twice, and stop until a reload".into()))
            }
            _ if self.is_left_alone() => ("off", Some("one worker has nobody to share with".into())),
            _ if threshold.is_none() => ("off", Some("refork.after has reached its `stop`".into())),
            _ => ("waiting", None),
        };
        let range = self.plan.range().unwrap_or(Workers::exactly(self.plan.size()));
        status::Pool {
            name: settings.name.clone(),
            paths: settings.paths.clone(),
            workers: self.plan.size(),
            least_workers: range.least,
            most_workers: range.most,
            last_scaling: self.sizing.last_change().map(String::from),
            threads: settings.threads,
            fibers: settings.fibers,
            tasks: if self.plan.template().lineage.is_asgi() { settings.tasks } else { 0 },
            generation: self.plan.template().generation,
            mold: self.plan.mold(&cx.children).and_then(|mold| cx.surveys.status_of(mold)),
            promotion: status::Promotion { state: state.into(), threshold, reason },
            kept_routes: self.safeguards.heir().kept_routes().map(ToString::to_string).collect(),
            ..status::Pool::default()
        }
    }
}
