//! Finds the routes that a refork has broken with no trace beforehand.
//!
//! A route that has only failed since a refork is suspect. A clean worker, which descends from no
//! promotion, then takes turns at its requests with the present workers. If it alone answers, the
//! reforks are to blame. If both fail, it is an outage or a bug, and the next try is put off.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::child_id::ChildId;
use crate::routes::Route;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::messages::Outcome;

const MOST_ROUTES: usize = 4096;
/// Failures that make a route suspect. A hang counts as two.
const SUSPICIOUS: u32 = 3;
/// Answers by the clean worker that prove its case, with two more for each of its failures.
const CLEAN_ANSWERS: u32 = 3;
/// Failures of the present workers after the clean one's first answer, which show that no outage has just ended.
const LATER_FAILURES: u32 = 2;
const CLEAN_FAILURES: u32 = 3;
/// A rare route takes this long to get enough requests.
const LONGEST_TEST: Duration = Duration::from_secs(300);
/// After this many healings, reforks do more harm than good.
const MOST_HEALINGS: u32 = 2;

struct Record {
    answered: bool,
    failures: u32,
    backoff: Backoff,
}

/// One suspect route's requests, since the clean worker came.
#[derive(Default)]
struct Comparison {
    clean_answers: u32,
    clean_failures: u32,
    later_failures: u32,
    clean_was_last: bool,
}

impl Comparison {
    fn is_proof(&self) -> bool {
        self.clean_answers >= CLEAN_ANSWERS + 2 * self.clean_failures && self.later_failures >= LATER_FAILURES
    }

    fn is_lost(&self) -> bool {
        self.clean_failures >= CLEAN_FAILURES && self.clean_failures > self.clean_answers
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum State {
    Idle,
    /// For a generation-0 mold.
    Seeking,
    Forking(ChildId),
    Testing {
        mold: ChildId,
        worker: ChildId,
    },
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Find a generation-0 mold for these routes, and answer with [`Healing::found`] or [`Healing::give_up`].
    Seek(Vec<Route>),
    /// Fork a worker, and answer with [`Healing::forked`].
    Fork(ChildId),
    Heal {
        mold: ChildId,
        routes: Vec<Route>,
    },
    /// The test is over, and has not shown the reforks to be at fault.
    Acquit,
}

pub struct Healing {
    records: FxHashMap<Route, Record>,
    /// The routes under test.
    suspects: FxHashMap<Route, Comparison>,
    state: State,
    deadline: Option<Instant>,
    backoff: Backoff,
    healings: u32,
}

impl Default for Healing {
    fn default() -> Self {
        Self {
            records: FxHashMap::default(),
            suspects: FxHashMap::default(),
            state: State::Idle,
            deadline: None,
            backoff: Backoff::new(Duration::from_secs(5), Duration::from_secs(300)),
            healings: 0,
        }
    }
}

impl Healing {
    pub fn has_stopped_reforks(&self) -> bool {
        self.healings >= MOST_HEALINGS
    }

    pub fn is_seeking(&self) -> bool {
        self.state == State::Seeking
    }

    pub fn mold(&self) -> Option<ChildId> {
        match self.state {
            State::Forking(mold) | State::Testing { mold, .. } => Some(mold),
            State::Idle | State::Seeking => None,
        }
    }

    pub fn worker(&self) -> Option<ChildId> {
        if let State::Testing { worker, .. } = self.state { Some(worker) } else { None }
    }

    /// Those that have only failed since the last refork.
    pub fn failing_routes(&self) -> Vec<Route> {
        let failing = self.records.iter().filter(|(_, record)| !record.answered && record.failures > 0);
        failing.map(|(route, _)| route.clone()).collect()
    }

    /// Whether the next request of this route is the clean worker's turn.
    pub fn take_turn(&mut self, route: &Route) -> bool {
        let Some(comparison) = self.worker().and_then(|_| self.suspects.get_mut(route)) else { return false };
        comparison.clean_was_last = !comparison.clean_was_last || comparison.clean_answers == 0;
        comparison.clean_was_last
    }

    /// A request has ended in a worker that descends from a promotion. Returns whether there may be a next step.
    pub fn record(&mut self, route: &Route, outcome: Outcome, now: Instant) -> bool {
        if matches!(outcome, Outcome::Unknown | Outcome::Missing) {
            return false;
        }
        let Some(record) = self.records.get_mut(route) else {
            let backoff = Backoff::new(Duration::from_secs(60), Duration::from_secs(6 * 3600));
            let has_room = self.records.len() < MOST_ROUTES;
            return has_room && {
                self.records.insert(route.clone(), Record { answered: false, failures: 0, backoff });
                self.record(route, outcome, now)
            };
        };
        if outcome == Outcome::Answered {
            (record.answered, record.failures) = (true, 0);
            return !self.suspects.is_empty() && self.suspects.remove(route).is_some();
        }
        record.failures = record.failures.saturating_add(outcome.weight());
        if let Some(comparison) = self.suspects.get_mut(route) {
            comparison.later_failures += u32::from(comparison.clean_answers > 0);
            return self.state != State::Idle;
        }
        let is_suspect = !record.answered && record.failures >= SUSPICIOUS && record.backoff.is_over(now);
        is_suspect && self.suspects.insert(route.clone(), Comparison::default()).is_none()
    }

    /// A request has ended in the clean worker.
    pub fn record_clean(&mut self, route: &Route, outcome: Outcome) {
        if let Some(comparison) = self.suspects.get_mut(route) {
            comparison.clean_answers += u32::from(outcome == Outcome::Answered);
            comparison.clean_failures += outcome.weight();
        }
    }

    /// The pool is moving onto another mold. A rare route keeps its failures, or frequent reforks would hide them.
    pub fn new_generation(&mut self, is_clean: bool) {
        if is_clean {
            (self.state, self.deadline) = (State::Idle, None);
            self.suspects.clear();
        }
        for record in self.records.values_mut() {
            if std::mem::take(&mut record.answered) || is_clean {
                record.failures = 0;
            }
        }
    }

    /// `settled` if the pool is in no roll, and `helpers_stay` unless the clean worker or its mold is leaving.
    pub fn advance(&mut self, settled: bool, helpers_stay: bool, now: Instant) -> Option<Step> {
        let is_late = self.deadline.is_some_and(|deadline| now >= deadline);
        if self.state == State::Idle {
            if self.suspects.is_empty() || !settled || !self.backoff.is_over(now) {
                return None;
            }
            (self.state, self.deadline) = (State::Seeking, Some(now + LONGEST_TEST));
            return Some(Step::Seek(self.suspects_that(|_| true)));
        }
        let is_answered = |each: &Comparison| each.clean_answers > each.clean_failures;
        let is_likely =
            |each: &Comparison| each.clean_answers > 0 && each.clean_failures == 0 && each.later_failures > 0;
        let is_proven = self.suspects.values().any(|each| each.is_proof() || is_late && is_likely(each));
        match self.state {
            State::Testing { mold, .. } if is_proven && helpers_stay => {
                self.healings += 1;
                let routes = self.suspects_that(is_answered);
                self.new_generation(true);
                Some(Step::Heal { mold, routes })
            }
            _ if is_late || !helpers_stay || self.suspects.values().all(Comparison::is_lost) => {
                self.give_up(now);
                Some(Step::Acquit)
            }
            State::Forking(mold) => Some(Step::Fork(mold)),
            _ => None,
        }
    }

    pub fn found(&mut self, mold: ChildId) {
        if self.is_seeking() {
            self.state = State::Forking(mold);
        }
    }

    pub fn forked(&mut self, mold: ChildId, worker: ChildId) {
        self.state = State::Testing { mold, worker };
    }

    pub fn give_up(&mut self, now: Instant) {
        (self.state, self.deadline) = (State::Idle, None);
        self.backoff.fail(now);
        for (route, _) in self.suspects.drain() {
            if let Some(record) = self.records.get_mut(&route) {
                record.failures = 0;
                record.backoff.fail(now);
            }
        }
    }

    /// When `advance` next has work, if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.or(self.backoff.end().filter(|_| !self.suspects.is_empty()))
    }

    fn suspects_that(&self, wanted: impl Fn(&Comparison) -> bool) -> Vec<Route> {
        let chosen = self.suspects.iter().filter(|(_, comparison)| wanted(comparison));
        let mut routes: Vec<_> = chosen.map(|(route, _)| route.clone()).collect();
        routes.sort();
        routes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOLD: ChildId = ChildId(1);

    /// Sends one route's requests until a test has ended. `answers` is told whether the worker is the clean one.
    fn run(healing: &mut Healing, now: Instant, mut answers: impl FnMut(bool) -> bool) -> Option<Step> {
        let route = Route::new("GET /report");
        for _ in 0..100 {
            let is_clean = healing.take_turn(&route);
            let outcome = if answers(is_clean) { Outcome::Answered } else { Outcome::Failed };
            if is_clean {
                healing.record_clean(&route, outcome);
            } else {
                healing.record(&route, outcome, now);
            }
            match healing.advance(true, true, now) {
                Some(Step::Seek(_)) => healing.found(MOLD),
                Some(Step::Fork(mold)) => healing.forked(mold, ChildId(2)),
                Some(end) => return Some(end),
                None => {}
            }
        }
        None
    }

    #[test]
    fn a_route_that_only_a_clean_worker_answers_is_healed_and_the_second_time_stops_reforks() {
        let mut healing = Healing::default();
        for stopped in [false, true] {
            let step = run(&mut healing, Instant::now(), |is_clean| is_clean);
            assert_eq!(step, Some(Step::Heal { mold: MOLD, routes: vec![Route::new("GET /report")] }));
            assert_eq!(healing.has_stopped_reforks(), stopped);
        }
    }

    #[test]
    fn a_bug_is_tested_ever_more_seldom() {
        let (mut healing, now) = (Healing::default(), Instant::now());
        let tests =
            [0, 59, 60, 179, 180].map(|at| run(&mut healing, now + Duration::from_secs(at), |_| false));
        assert_eq!(tests.map(|step| step == Some(Step::Acquit)), [true, false, true, false, true]);
    }

    #[test]
    fn an_outage_that_ends_at_any_moment_heals_nothing() {
        for end in 0..12 {
            let mut requests = 0..;
            let step = run(&mut Healing::default(), Instant::now(), |_| requests.next() >= Some(end));
            assert!(!matches!(step, Some(Step::Heal { .. })), "after {end} requests");
        }
    }

    #[test]
    fn a_route_that_has_answered_since_the_refork_is_not_suspect() {
        let mut requests = 0..;
        assert_eq!(run(&mut Healing::default(), Instant::now(), |_| requests.next() == Some(0)), None);
    }
}
