//! Keeps one worker of a pool fit to be promoted, by keeping it from the routes that make workers unfit.
//!
//! There is no heir until a promotion finds a worker unfit. From then on one is wanted in every
//! generation. A worker that has served nothing will do if the routes to blame are known. Otherwise
//! the heir is a fresh fork, which is watched: it runs one request at a time and is looked at after
//! each, so that whatever it gains has a route. Each heir that fails thus teaches the next.
//!
//! The heir is an extra worker only once some route is known to be harmless, and the pool uses all its own.

use std::time::{Duration, Instant};

use crate::child_id::ChildId;
use crate::routes::Route;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::children::Harm;

const MOST_KEPT: usize = 128;
/// A route may have been blamed for something rare, so it is tried again after this.
const BLAME: Duration = Duration::from_secs(300);
const BLAME_GROWTH: u32 = 8;
const LONGEST_BLAME: Duration = Duration::from_secs(24 * 3600);
/// Other workers are not worth trying while the heir gets requests this often.
const WARMING: Duration = Duration::from_secs(10);
/// An extra worker that gets no request for this long is let go.
const IDLE: Duration = Duration::from_secs(60);
/// A response that streams for longer may never end, and a worker cannot fork until it has.
const LONG_STREAM: Duration = Duration::from_secs(2);

struct Kept {
    route: Route,
    harm: Harm,
    /// How long it was last suspect for, and until when.
    term: Duration,
    until: Instant,
}

#[derive(Clone, Debug)]
pub struct Appointment {
    pub worker: ChildId,
    /// It has none of the pool's slots.
    pub extra: bool,
    pub watched: bool,
    last_request: (Option<Route>, Instant),
}

#[derive(Clone, Debug, Default)]
enum State {
    #[default]
    Unneeded,
    Wanted {
        /// A worker that is already there will not do.
        fresh: bool,
    },
    /// A worker is leaving, so that its replacement can be the heir.
    Displacing,
    Appointed(Appointment),
}

/// How the pool stands.
pub struct Facts {
    /// It will be reforked again, its mold is not marked, and it is not blocked.
    pub reforks: bool,
    /// A worker has reached the threshold.
    pub due: bool,
    /// An up-to-date worker that has served nothing, and that the pool can spare.
    pub unused: Option<ChildId>,
    /// An extra worker fits, and is likely to be of use.
    pub may_fork: bool,
    /// One of its workers has served nothing, so the pool can do without an extra one.
    pub has_slack: bool,
    /// One of its workers could give its place to a fresh one.
    pub may_displace: bool,
    pub is_displacing: bool,
    pub heir_stays: bool,
    pub heir_streams: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Step {
    /// Fork an extra worker, and answer with [`Heir::forked`].
    Fork,
    /// Replace one of the pool's workers.
    Displace,
}

pub struct Heir {
    kept: Vec<Kept>,
    state: State,
    /// A promotion has failed for want of it.
    awaited: bool,
    /// Since it was wanted, there has been a request that an heir could have had.
    has_traffic: bool,
    /// The pool could not spare one of its own workers.
    needs_extra: bool,
    backoff: Backoff,
}

impl Default for Heir {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
        Self {
            kept: Vec::new(),
            state: State::Unneeded,
            awaited: false,
            has_traffic: false,
            needs_extra: false,
            backoff,
        }
    }
}

impl Heir {
    pub fn appointment(&self) -> Option<&Appointment> {
        if let State::Appointed(appointment) = &self.state { Some(appointment) } else { None }
    }

    pub fn is_displacing(&self) -> bool {
        matches!(self.state, State::Displacing)
    }

    pub fn is(&self, worker: ChildId) -> bool {
        self.appointment().is_some_and(|heir| heir.worker == worker)
    }

    pub fn kept_routes(&self) -> impl Iterator<Item = &Route> {
        self.kept.iter().filter(|kept| kept.harm != Harm::None).map(|kept| &kept.route)
    }

    pub fn harm(&self, route: &Route) -> Harm {
        self.kept
            .iter()
            .filter(|kept| kept.route.became(route))
            .map(|kept| kept.harm)
            .max()
            .unwrap_or_default()
    }

    /// Until when the heir counts as on its way to being warm.
    pub fn warming_until(&self) -> Option<Instant> {
        self.appointment().map(|heir| heir.last_request.1 + WARMING)
    }

    /// A worker has been given a request. Returns whether there may be a next step.
    pub fn dispatched(&mut self, worker: ChildId, route: &Route, harm: Harm, now: Instant) -> bool {
        match &mut self.state {
            State::Appointed(heir) if heir.worker == worker && harm == Harm::None => {
                heir.last_request = (Some(route.clone()), now);
                false
            }
            State::Appointed(heir) if heir.worker == worker => {
                self.needs_extra = true;
                self.vacate(false, now);
                true
            }
            State::Wanted { .. } => harm == Harm::None && !std::mem::replace(&mut self.has_traffic, true),
            _ => false,
        }
    }

    /// Whether it should be tried as soon as it is warm, whatever failures came before.
    pub fn is_awaited(&self) -> bool {
        self.awaited
    }

    pub fn promoting(&mut self, worker: ChildId) {
        self.awaited &= !self.is(worker);
    }

    /// A worker could not be promoted for what requests had done to it. `routes` has the route to
    /// blame for each obstacle, where that is known.
    pub fn unfit(&mut self, worker: ChildId, routes: &[Option<Route>], now: Instant) {
        let mut learned = false;
        for route in routes.iter().flatten() {
            learned |= self.suspect(route.clone(), now);
        }
        let explained = routes.iter().all(Option::is_some);
        match &mut self.state {
            State::Appointed(heir) if heir.worker == worker => {
                // One that was not watched could not have told more.
                let progress = learned || !heir.watched;
                self.vacate(progress, now);
            }
            State::Unneeded => self.want(!explained),
            _ => {}
        }
        self.awaited = true;
    }

    /// Keeps the heir from a route for a while. Returns whether that is new.
    fn suspect(&mut self, route: Route, now: Instant) -> bool {
        if self.harm(&route) != Harm::None || self.kept_routes().count() >= MOST_KEPT {
            return false;
        }
        let earlier = self.kept.extract_if(.., |kept| kept.route == route).last();
        let term = earlier.map_or(BLAME, |earlier| (earlier.term * BLAME_GROWTH).min(LONGEST_BLAME));
        if self.kept.len() >= MOST_KEPT {
            self.kept.retain(|kept| kept.harm != Harm::None);
        }
        self.kept.push(Kept { route, harm: Harm::Suspect, term, until: now + term });
        true
    }

    pub fn bar(&mut self, route: Route, now: Instant) {
        self.kept.retain(|kept| kept.route != route);
        self.kept.push(Kept { route, harm: Harm::Barred, term: Duration::ZERO, until: now });
    }

    /// The pool is moving onto another mold, or back.
    pub fn new_generation(&mut self) {
        self.state = State::Unneeded;
        self.awaited = false;
        self.backoff.reset();
    }

    /// Lets blame run out. Returns whether any has.
    pub fn forgive(&mut self, now: Instant) -> bool {
        let mut has_forgiven = false;
        for kept in self.kept.iter_mut().filter(|kept| kept.harm == Harm::Suspect && now >= kept.until) {
            kept.harm = Harm::None;
            has_forgiven = true;
        }
        has_forgiven
    }

    pub fn advance(&mut self, facts: &Facts, now: Instant) -> Option<Step> {
        if let State::Appointed(heir) = &self.state {
            let (route, since) = heir.last_request.clone();
            if !facts.heir_stays || heir.extra && now >= since + IDLE {
                self.vacate(false, now);
            } else if heir.watched && facts.heir_streams && now >= since + LONG_STREAM {
                self.unfit(heir.worker, &[route], now);
            }
        }
        match self.state {
            _ if !facts.reforks => self.state = State::Unneeded,
            State::Unneeded if self.kept_routes().next().is_some() => {
                self.want(self.needs_extra);
                return self.advance(facts, now);
            }
            State::Wanted { fresh: false } if facts.unused.is_some() => {
                self.appoint(facts.unused?, false, false, now)
            }
            State::Displacing if facts.unused.is_some() => self.appoint(facts.unused?, false, true, now),
            State::Displacing if !facts.is_displacing => self.vacate(false, now),
            State::Wanted { .. } if facts.due && self.has_traffic && self.backoff.is_over(now) => {
                // An extra heir that a route pins would stay beside the others.
                if facts.may_fork && (self.needs_extra || !facts.has_slack) {
                    return Some(Step::Fork);
                }
                if let Some(unused) = facts.unused {
                    self.appoint(unused, false, true, now);
                } else if facts.may_displace {
                    self.state = State::Displacing;
                    return Some(Step::Displace);
                }
            }
            _ => {}
        }
        None
    }

    pub fn forked(&mut self, worker: ChildId, now: Instant) {
        self.appoint(worker, true, true, now);
    }

    /// When `advance` next has work, if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Appointed(heir) => heir.extra.then_some(heir.last_request.1 + IDLE),
            State::Wanted { .. } => self.backoff.end(),
            _ => None,
        }
    }

    fn appoint(&mut self, worker: ChildId, extra: bool, watched: bool, now: Instant) {
        self.state = State::Appointed(Appointment { worker, extra, watched, last_request: (None, now) });
    }

    fn want(&mut self, fresh: bool) {
        self.state = State::Wanted { fresh };
        self.has_traffic = false;
    }

    fn vacate(&mut self, progress: bool, now: Instant) {
        self.want(true);
        if !progress {
            self.backoff.fail(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: ChildId = ChildId(1);
    const SPARE: ChildId = ChildId(2);
    const EXTRA: ChildId = ChildId(3);
    const FACTS: Facts = Facts {
        reforks: true,
        due: true,
        unused: Some(SPARE),
        may_fork: true,
        has_slack: false,
        may_displace: true,
        is_displacing: false,
        heir_stays: true,
        heir_streams: false,
    };

    fn route(path: &str) -> Route {
        Route::new(format!("GET {path}"))
    }

    fn request(heir: &mut Heir, worker: ChildId, path: &str, now: Instant) -> Option<Step> {
        heir.dispatched(worker, &route(path), heir.harm(&route(path)), now);
        heir.advance(&FACTS, now)
    }

    #[test]
    fn an_unused_worker_is_the_heir_once_the_route_is_known_until_the_pool_needs_it() {
        let (mut heir, now) = (Heir::default(), Instant::now());
        assert_eq!((request(&mut heir, WORKER, "/export", now), heir.is(SPARE)), (None, false));
        heir.unfit(WORKER, &[Some(route("/export"))], now);
        assert_eq!((heir.advance(&FACTS, now), heir.is(SPARE)), (None, true));
        request(&mut heir, SPARE, "/export", now);
        assert!(!heir.is(SPARE));
        heir.new_generation();
        assert_eq!((heir.advance(&FACTS, now), heir.is(SPARE)), (None, false));
        assert_eq!(request(&mut heir, WORKER, "/", now), Some(Step::Fork));
    }

    #[test]
    fn heirs_are_forked_at_once_only_while_each_teaches_something() {
        let (mut heir, now) = (Heir::default(), Instant::now());
        heir.unfit(WORKER, &[None], now);
        for blamed in [Some(route("/a")), Some(route("/b")), None] {
            assert_eq!(request(&mut heir, WORKER, "/", now), Some(Step::Fork));
            heir.forked(EXTRA, now);
            heir.unfit(EXTRA, &[blamed], now);
        }
        assert_eq!(request(&mut heir, WORKER, "/", now), None);
        assert_eq!(heir.advance(&FACTS, heir.deadline().unwrap()), Some(Step::Fork));
    }

    #[test]
    fn no_heir_is_forked_while_every_request_is_kept_from_it() {
        let (mut heir, now) = (Heir::default(), Instant::now());
        heir.unfit(WORKER, &[Some(route("/")), None], now);
        assert_eq!(request(&mut heir, WORKER, "/", now), None);
    }

    #[test]
    fn blame_runs_out_ever_later_and_a_bar_does_not() {
        let (mut heir, now) = (Heir::default(), Instant::now());
        heir.unfit(WORKER, &[Some(route("/a")), Some(route("/b"))], now);
        heir.bar(route("/b"), now);
        heir.forgive(now + BLAME);
        assert_eq!(["/a", "/b"].map(|path| heir.harm(&route(path))), [Harm::None, Harm::Barred]);
        heir.suspect(route("/a"), now + BLAME);
        heir.forgive(now + BLAME * BLAME_GROWTH);
        assert_eq!(heir.harm(&route("/a")), Harm::Suspect);
    }

    #[test]
    fn a_long_stream_is_kept_from_the_next_heir() {
        let (mut heir, now) = (Heir::default(), Instant::now());
        heir.forked(EXTRA, now);
        request(&mut heir, EXTRA, "/events", now);
        heir.advance(&Facts { heir_streams: true, ..FACTS }, now + LONG_STREAM);
        assert_eq!((heir.is(EXTRA), heir.harm(&route("/events"))), (false, Harm::Suspect));
    }
}
