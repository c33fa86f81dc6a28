//! Judges a new mold against an older one, route by route, whether a refork or a reload has made it.
//!
//! ```text
//! unproved → suspect → condemned
//!     │         └────→ acquitted, and tried again ever more seldom
//!     └→ proved, by one success
//! ```
//!
//! A route that has succeeded before, and has only failed since, is suspect. A worker of the older mold, the
//! *control*, then takes turns at its requests. Only a success there counts against the new mold: if both fail,
//! it is an outage or a bug. Workers that crash or never start need no control.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::routes::Route;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::messages::Outcome;
use crate::supervisor::release::Template;

const MOST_ROUTES: usize = 1024;
/// Crashes and failed starts that condemn a mold on probation.
const STRIKES: usize = 2;
/// Failures that make a route suspect, and that acquit the mold if they are the control's.
const FAILURES: u32 = 3;
/// Successes of the control that prove its case, with two more for each of its failures.
const CONTROL_SUCCESSES: u32 = 3;
/// Failures of new workers after the control's first success, which show that no outage has just ended.
const LATER_FAILURES: u32 = 2;
/// After this long, less evidence will do. It is also the longest that doubt keeps a probation from ending.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For how long after the term new workers may all be busy, before they count as stuck.
const STUCK: Duration = Duration::from_secs(2);
/// Responses that end a refork's probation before its term.
const ENOUGH: u64 = 100;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(60), Duration::from_secs(6 * 3600));

/// A route that new workers have been asked for, with no success yet.
struct Case {
    /// Requests that they have yet to answer.
    owed: u32,
    failures: u32,
    test: Option<Test>,
    retries: Backoff,
}

/// A suspect route's requests, since it became one.
struct Test {
    is_late_at: Instant,
    control_successes: u32,
    control_failures: u32,
    later_failures: u32,
    control_was_last: bool,
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    /// These routes need a control.
    Suspect(Vec<Route>),
    /// The control has done no better at these.
    Acquitted(Vec<Route>),
    /// With no routes, its workers have crashed or failed to start.
    Condemned { routes: Vec<Route>, why: String },
}

pub struct Trial {
    /// Of the mold on trial.
    epoch: u32,
    began: Instant,
    /// The older mold, which the pool goes back to if the new one is condemned.
    control: Option<Template>,
    /// Routes that went into the new mold since the older one, and have not succeeded since.
    unproved: Vec<Route>,
    cases: BTreeMap<Route, Case>,
    /// Some response of a new worker was no failure.
    has_answered: bool,
    responses: u64,
    last_response: Instant,
    /// The end of the probation, unless doubt remains. `None` before and after it.
    term: Option<Instant>,
    /// Every new worker has been busy since the term, and none has responded.
    is_stuck: bool,
    strikes: Vec<String>,
}

impl Trial {
    pub fn new(epoch: u32, control: Template, routes: Vec<Route>, now: Instant) -> Self {
        Self {
            epoch,
            began: now,
            control: Some(control),
            unproved: routes,
            cases: BTreeMap::new(),
            has_answered: false,
            responses: 0,
            last_response: now,
            term: None,
            is_stuck: false,
            strikes: Vec::new(),
        }
    }

    /// Takes over from the trial of the mold before, so that frequent reforks hide no rare route's failures.
    pub fn follow(&mut self, earlier: Self) {
        if earlier.is_proved() || earlier.control.is_none() {
            return;
        }
        self.control = earlier.control;
        let room = MOST_ROUTES.saturating_sub(earlier.unproved.len());
        self.unproved.retain(|route| !earlier.unproved.contains(route));
        self.unproved.truncate(room);
        self.unproved.extend(earlier.unproved);
        for (route, case) in earlier.cases.into_iter().filter(|(_, case)| case.failures > 0) {
            self.cases.insert(route, Case { owed: 0, ..case });
        }
    }

    pub fn control(&self) -> Option<&Template> {
        self.control.as_ref()
    }

    /// What another control has shown does not hold for this one.
    pub fn set_control(&mut self, control: Option<Template>) {
        self.control = control;
        for test in self.cases.values_mut().filter_map(|case| case.test.as_mut()) {
            *test = Test { is_late_at: test.is_late_at, ..Test::new(self.began) };
        }
    }

    /// Whether the older mold is no longer needed.
    pub fn is_proved(&self) -> bool {
        self.unproved.is_empty() && !self.is_in_doubt()
    }

    pub fn has_proved(&self, route: &Route) -> bool {
        route.known().proved_in >= self.epoch
    }

    pub fn has_suspects(&self) -> bool {
        self.cases.values().any(|case| case.test.is_some())
    }

    fn is_in_doubt(&self) -> bool {
        let is_open = |(route, case): (&Route, &Case)| {
            case.test.is_some() || self.has_succeeded_before(route) && case.owed + case.failures > 0
        };
        self.cases.iter().any(is_open)
    }

    fn has_succeeded_before(&self, route: &Route) -> bool {
        route.known().has_given_page || self.has_redirected_before(route)
    }

    /// Otherwise a redirect may only lead to the login page, and says nothing of the route.
    fn has_redirected_before(&self, route: &Route) -> bool {
        route.known().first_redirect.is_some_and(|time| time < self.began)
    }

    /// Whether the next request of this route is the control's turn.
    pub fn take_turn(&mut self, route: &Route) -> bool {
        let Some(test) = self.cases.get_mut(route).and_then(|case| case.test.as_mut()) else { return false };
        test.control_was_last = !test.control_was_last || test.control_successes == 0;
        test.control_was_last
    }

    /// Whether one more failure of this route would add nothing to the evidence, and only harm a client.
    pub fn has_enough_failures(&self, route: &Route) -> bool {
        let Some(case) = self.cases.get(route) else { return false };
        match &case.test {
            Some(test) => test.control_successes == 0 || test.later_failures + case.owed >= LATER_FAILURES,
            None => case.failures > 0 && case.failures + case.owed >= FAILURES,
        }
    }

    /// A worker of that epoch has been sent a request.
    pub fn dispatched(&mut self, epoch: u32, route: &Route) {
        if epoch != self.epoch || self.has_proved(route) {
            return;
        }
        if let Some(case) = self.cases.get_mut(route) {
            case.owed += 1;
        // A route that never succeeded proves nothing, unless the new mold has answered no request at all.
        } else if (!self.has_answered || self.has_succeeded_before(route)) && self.cases.len() < MOST_ROUTES {
            self.cases.insert(route.clone(), Case { owed: 1, failures: 0, test: None, retries: RETRIES });
        }
    }

    /// Returns whether there may be a next step.
    pub fn responded(&mut self, epoch: u32, route: &Route, outcome: Outcome, now: Instant) -> bool {
        let is_success = outcome == Outcome::Answered
            || outcome == Outcome::Redirected && self.has_redirected_before(route);
        if epoch != self.epoch {
            return self.older_responded(epoch, route, is_success, outcome);
        }
        let mut is_news = self.is_stuck;
        if outcome != Outcome::Unknown {
            self.last_response = now;
            self.responses += 1;
            is_news |= self.responses == ENOUGH;
        }
        if !self.has_answered && outcome != Outcome::Unknown && outcome.weight() == 0 {
            self.has_answered = true;
            let cases = std::mem::take(&mut self.cases).into_iter();
            self.cases = cases.filter(|(route, _)| self.has_succeeded_before(route)).collect();
            is_news = true;
        }
        if is_success && !self.has_proved(route) {
            route.learn(|known| known.proved_in = self.epoch);
            let before = self.unproved.len();
            self.unproved.retain(|earlier| !earlier.became(route));
            is_news |= self.unproved.len() < before;
        }
        let Some(case) = self.cases.get_mut(route) else { return is_news };
        case.owed = case.owed.saturating_sub(1);
        if case.retries.is_over(now) {
            case.failures = case.failures.saturating_add(outcome.weight());
        }
        if let Some(test) = case.test.as_mut().filter(|test| test.control_successes > 0) {
            test.later_failures += outcome.weight();
        }
        if is_success || case.owed + case.failures == 0 && case.retries.end().is_none() {
            self.cases.remove(route);
        }
        true
    }

    fn older_responded(&mut self, epoch: u32, route: &Route, is_success: bool, outcome: Outcome) -> bool {
        let is_control = self.control.as_ref().is_some_and(|control| control.epoch == epoch);
        let test = self.cases.get_mut(route).and_then(|case| case.test.as_mut());
        let Some(test) = test.filter(|_| is_control) else { return false };
        test.control_successes += u32::from(is_success);
        test.control_failures += u32::from(!is_success && outcome != Outcome::Unknown);
        true
    }

    /// A new worker has crashed or failed to start, before the probation's end.
    pub fn strike(&mut self, why: String) {
        self.strikes.push(why);
    }

    pub fn set_term(&mut self, term: Instant) {
        self.term = Some(term);
    }

    /// From now on only routes count, and against this mold.
    pub fn end_probation(&mut self, control: Template) {
        self.term = None;
        self.strikes.clear();
        self.control = Some(control);
    }

    /// A refork's trial goes on afterwards. A release's ends for good, so it waits for what is in doubt.
    pub fn may_end_probation(&self, is_release: bool, now: Instant) -> bool {
        let Some(term) = self.term else { return false };
        if now >= term + PATIENCE {
            true
        } else if is_release {
            now >= term && !self.is_in_doubt()
        } else {
            (now >= term || self.responses >= ENOUGH && !self.has_suspects())
                && !(self.is_stuck && self.is_in_doubt())
        }
    }

    /// `all_busy` if every new worker owes a response.
    pub fn advance(&mut self, all_busy: bool, now: Instant) -> Option<Finding> {
        if let Some(why) = self.strikes.get(STRIKES - 1) {
            return Some(Finding::Condemned { routes: Vec::new(), why: why.clone() });
        }
        let is_past_term_by = |time| self.term.is_some_and(|term| now >= term + time);
        self.is_stuck = all_busy && self.term.is_some_and(|term| now >= term && self.last_response < term);
        let (has_hung, is_last_call) = (self.is_stuck && is_past_term_by(STUCK), is_past_term_by(PATIENCE));
        let (mut suspect, mut acquitted, mut broken) = (Vec::new(), Vec::new(), Vec::new());
        for (route, case) in &mut self.cases {
            let hangs = has_hung && case.owed > 0;
            let Some(test) = &case.test else {
                if (case.failures >= FAILURES || hangs) && case.retries.is_over(now) {
                    case.test = Some(Test::new(now));
                    suspect.push(route.clone());
                }
                continue;
            };
            let is_late = is_last_call || now >= test.is_late_at;
            if test.is_proof() || is_late && test.is_likely(hangs) {
                broken.push(route.clone());
            } else if test.is_lost() || is_late && test.control_failures > 0 {
                *case = Case { failures: 0, test: None, ..*case };
                case.retries.fail(now);
                acquitted.push(route.clone());
            }
        }
        if !broken.is_empty() {
            let names: Vec<_> = broken.iter().map(Route::to_string).collect();
            let why = format!(
                "new workers only failed or hung on {}, which an older one answered",
                names.join(", ")
            );
            Some(Finding::Condemned { routes: broken, why })
        } else if !suspect.is_empty() {
            Some(Finding::Suspect(suspect))
        } else {
            (!acquitted.is_empty()).then_some(Finding::Acquitted(acquitted))
        }
    }

    /// When `advance` next has work, if nothing happens.
    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let tests = self.cases.values().filter_map(|case| Some(case.test.as_ref()?.is_late_at));
        self.term.into_iter().flat_map(|term| [term, term + STUCK, term + PATIENCE]).chain(tests)
    }
}

impl Test {
    fn new(now: Instant) -> Self {
        Self {
            is_late_at: now + PATIENCE,
            control_successes: 0,
            control_failures: 0,
            later_failures: 0,
            control_was_last: false,
        }
    }

    fn is_proof(&self) -> bool {
        self.control_successes >= CONTROL_SUCCESSES + 2 * self.control_failures
            && self.later_failures >= LATER_FAILURES
    }

    fn is_likely(&self, hangs: bool) -> bool {
        self.control_successes > 0 && self.control_failures == 0 && (self.later_failures > 0 || hangs)
    }

    fn is_lost(&self) -> bool {
        self.control_failures >= FAILURES && self.control_failures > self.control_successes
    }
}

#[cfg(test)]
mod tests;
