//! When a worker was sent its requests, and which routes it has served more than once.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::routes::Route;

const MOST_TIMES: usize = 512;
const MOST_ROUTES: usize = 1024;
/// File times lag the clock by up to a tick of the kernel's.
pub const TICK: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub struct History {
    /// In order. The older part is thinned out when there are too many.
    sent: Vec<Instant>,
    /// When each last came, and whether it had come before.
    routes: FxHashMap<Route, (Instant, bool)>,
}

impl History {
    pub fn add(&mut self, sent: Instant, route: &Route) {
        if let Some(last) = self.routes.get_mut(route) {
            *last = (sent, true);
        } else if self.routes.len() < MOST_ROUTES {
            self.routes.insert(route.clone(), (sent, false));
        }
        if self.sent.last().is_some_and(|&last| sent < last + TICK) {
            return;
        }
        if self.sent.len() == MOST_TIMES {
            self.sent = self.sent.iter().copied().step_by(2).collect();
        }
        self.sent.push(sent);
    }

    /// Its first request may have been counted under an earlier shape of the route.
    pub fn has_repeated(&self, route: &Route) -> bool {
        let mut served = 0;
        for (earlier, (_, has_come_again)) in &self.routes {
            if earlier.became(route) {
                served += 1 + usize::from(*has_come_again);
            }
        }
        served > 1
    }

    pub fn has_served_since(&self, route: &Route, time: Instant) -> bool {
        self.routes.iter().any(|(earlier, &(sent, _))| earlier.became(route) && sent > time + TICK)
    }

    /// Whether a file was written during or after a request that came later than its making.
    pub fn shows_later_write(&self, made: Instant, written: Instant) -> bool {
        self.sent.iter().any(|&sent| made + TICK < sent && sent <= written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_first_write_is_told_from_a_later_one_however_long_ago_they_were() {
        let (start, mut history) = (Instant::now(), History::default());
        let at = |millis| start + Duration::from_millis(millis);
        history.add(at(0), &Route::new("GET /export"));
        for millis in 900..20_000 {
            history.add(at(millis), &Route::new("GET /"));
        }
        assert!(!history.shows_later_write(at(1), at(850)));
        assert!(history.shows_later_write(at(1), at(5000)));
        assert!(history.has_repeated(&Route::new("GET /")));
        assert!(!history.has_repeated(&Route::new("GET /export")));
    }
}
