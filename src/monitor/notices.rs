//! Tells the operator what the scheduler does to requests: in the log, and in the status.

use std::collections::BTreeSet;

use super::Monitor;
use crate::dispatch::{Notice, RequestId};
use crate::log;
use crate::routes::Route;

/// In the status, of one pool.
const MOST_ROUTES: usize = 16;

impl Monitor {
    pub(super) fn log_notice(&self, pool: usize, notice: Notice) {
        let event = match notice {
            Notice::HeldBack(request) => {
                let Some(route) = self.route_of(request) else { return };
                let message = format!("{route} is slow, and is held back so that other routes find a worker");
                log::warn("route_held_back", message).data("route", route.to_string())
            }
            Notice::Overload { patience: Some(patience) } => {
                let seconds = patience.as_secs_f64();
                let message = format!(
                    "overload: clients give up after {seconds:.1} s in the queue, so the newest requests go first \
                     and the others are shed as their clients leave"
                );
                log::warn("overload", message).data("shedding", true).data("patience_seconds", seconds)
            }
            Notice::Overload { patience: None } => {
                log::info("overload", "the overload is over, and requests go in their order")
                    .data("shedding", false)
            }
        };
        event.field("pool", &self.releases.running(&self.supervisor).pools[pool].name).emit();
    }

    pub(super) fn held_back_routes(&self, pool: usize) -> Vec<String> {
        let routes: BTreeSet<_> =
            self.dispatcher.held_back(pool).filter_map(|it| self.route_of(it)).collect();
        routes.into_iter().take(MOST_ROUTES).map(Route::to_string).collect()
    }

    fn route_of(&self, request: RequestId) -> Option<&Route> {
        self.requests.get(request)?.record.route()
    }
}
