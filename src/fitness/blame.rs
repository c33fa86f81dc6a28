//! Which route gave a watched worker each of its holdings.
//!
//! What appears after a request is that request's doing, unless the worker has threads that work in the
//! background. A job that an earlier request queued may then be the cause. Most such gains come with a
//! route's first use, so the blame goes to the recent route that the worker has run least often.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::holdings::Key;
use crate::routes::Route;

/// How many requests back a background job's cause is looked for.
const RECENT: usize = 16;
const MOST_ROUTES: usize = 1024;

#[derive(Debug, Default)]
pub struct Blame {
    gains: FxHashMap<Key, Route>,
    /// Newest first.
    recent: VecDeque<Route>,
    runs: FxHashMap<Route, u32>,
}

impl Blame {
    pub fn of(&self, holding: Key) -> Option<&Route> {
        self.gains.get(&holding)
    }

    /// The worker has run one request of this route, and holds these gains now.
    pub fn glanced(&mut self, gains: impl Iterator<Item = Key>, route: &Route) {
        self.note_run(route);
        let had_threads = self.gains.keys().any(|key| matches!(key, Key::Thread(_)));
        let rarest = self.recent.iter().min_by_key(|&route| self.runs.get(route));
        let suspect = rarest.filter(|_| had_threads).unwrap_or(route);
        self.gains = gains.map(|key| (key, self.of(key).unwrap_or(suspect).clone())).collect();
    }

    fn note_run(&mut self, route: &Route) {
        self.recent.truncate(RECENT - 1);
        self.recent.push_front(route.clone());
        if self.runs.len() < MOST_ROUTES || self.runs.contains_key(route) {
            let runs = self.runs.entry(route.clone()).or_default();
            *runs = runs.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POOL: Key = Key::Thread(1);
    const GAIN: Key = Key::Child(2);

    fn blamed(requests: &[(&str, &[Key])]) -> Option<Route> {
        let mut blame = Blame::default();
        requests.iter().for_each(|&(route, gains)| blame.glanced(gains.iter().copied(), &Route::new(route)));
        blame.of(GAIN).cloned()
    }

    #[test]
    fn with_no_threads_the_last_request_is_to_blame() {
        let requests: [(_, &[_]); 4] =
            [("GET /", &[]), ("POST /a", &[]), ("GET /", &[GAIN]), ("GET /b", &[GAIN])];
        assert_eq!(blamed(&requests), Some(Route::new("GET /")));
    }

    #[test]
    fn with_threads_it_is_the_rarest_recent_route_and_then_the_newest() {
        for (last, culprit) in [("GET /", "POST /a"), ("GET /b", "GET /b")] {
            let requests: [(_, &[_]); 3] = [("GET /", &[]), ("POST /a", &[POOL]), (last, &[POOL, GAIN])];
            assert_eq!(blamed(&requests), Some(Route::new(culprit)));
        }
    }
}
