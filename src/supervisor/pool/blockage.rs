//! Tells an obstacle that some routes make from one that is no route's fault, against which no heir helps.
//!
//! The evidence comes from workers that were judged: the routes that one had served before it gained an
//! obstacle are harmless.

use std::collections::{BTreeMap, VecDeque};

use crate::fitness::{Concern, Weight};
use crate::routes::Route;

/// The requests by which routes' shares of the traffic are reckoned.
const RECENT: usize = 256;
/// More than half by a margin, so that an even split does not come and go.
const MOST_TRAFFIC: f64 = 0.6;
/// So many routes with one obstacle show that most have it.
const WIDESPREAD: usize = 3;
const MOST_FACTS: usize = 256;

/// One thing that made a worker unfit.
#[derive(Clone, Debug)]
pub struct Obstacle {
    /// The same for its like in another worker.
    pub identity: String,
    pub route: Option<Route>,
    /// Whether a worker that is kept from some routes could be free of it.
    pub is_avoidable: bool,
    /// It will probably be gone at the next try.
    pub is_passing: bool,
}

impl Obstacle {
    pub fn of(concern: &Concern) -> Self {
        Self {
            identity: concern.identity(),
            route: concern.route.clone(),
            is_avoidable: concern.comes_from_requests(),
            is_passing: concern.weight == Weight::Passing,
        }
    }

    /// One that some request made, with no sign of which.
    pub fn unexplained(identity: &str) -> Self {
        Self { identity: identity.into(), route: None, is_avoidable: true, is_passing: false }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Standing {
    Kept,
    Harmless,
    Unknown,
}

#[derive(Default)]
pub struct Blockage {
    recent: VecDeque<(Route, Standing)>,
    /// How many of those are of kept routes, and of harmless ones.
    kept: usize,
    harmless: usize,
    /// Those that have been found harmless, less those that were blamed after all.
    harmless_routes: usize,
    /// The first routes that each obstacle was blamed on.
    blamed: BTreeMap<String, Vec<Route>>,
    /// One obstacle has been blamed on several routes.
    is_widespread: bool,
    is_unavoidable: bool,
}

impl Blockage {
    pub fn is_blocked(&self) -> bool {
        self.is_unavoidable
            || self.kept as f64 > self.recent.len() as f64 * MOST_TRAFFIC
            || self.is_widespread && self.kept > self.harmless
    }

    pub fn knows_harmless_route(&self) -> bool {
        self.harmless_routes > 0
    }

    /// Counts a request. Returns whether that has blocked the pool, or ended that.
    pub fn count(&mut self, route: &Route, is_kept: bool) -> bool {
        let was_blocked = self.is_blocked();
        if self.recent.len() == RECENT
            && let Some((_, standing)) = self.recent.pop_front()
        {
            self.kept -= usize::from(standing == Standing::Kept);
            self.harmless -= usize::from(standing == Standing::Harmless);
        }
        let standing = match (is_kept, route.known().is_harmless) {
            (true, _) => Standing::Kept,
            (false, true) => Standing::Harmless,
            (false, false) => Standing::Unknown,
        };
        self.kept += usize::from(standing == Standing::Kept);
        self.harmless += usize::from(standing == Standing::Harmless);
        self.recent.push_back((route.clone(), standing));
        was_blocked != self.is_blocked()
    }

    /// A worker has been judged. `served` has its routes, in the order in which it met them.
    pub fn judged<'a>(&mut self, obstacles: &[Obstacle], served: impl Iterator<Item = &'a Route>) {
        self.is_unavoidable = obstacles.iter().any(|obstacle| !obstacle.is_avoidable && !obstacle.is_passing);
        let mut served = served.peekable();
        let first_served = served.peek().copied();
        self.is_widespread &= !obstacles.is_empty();
        let blamed: Vec<_> = obstacles.iter().filter_map(|obstacle| obstacle.route.as_ref()).collect();
        // One with no route most likely came with those that have one.
        if !blamed.is_empty() || obstacles.is_empty() {
            let is_blamed =
                |route: &Route| blamed.iter().any(|other| route.became(other) || other.became(route));
            for route in served.take_while(|route| !is_blamed(route)) {
                self.harmless_routes += usize::from(self.harmless_routes == 0 || !route.known().is_harmless);
                route.learn(|known| known.is_harmless = true);
            }
        }
        for obstacle in obstacles {
            let Some(route) = &obstacle.route else { continue };
            self.harmless_routes = self.harmless_routes.saturating_sub(route.known().is_harmless.into());
            route.learn(|known| known.is_harmless = false);
            if self.blamed.len() == MOST_FACTS && !self.blamed.contains_key(&obstacle.identity) {
                continue;
            }
            let routes = self.blamed.entry(obstacle.identity.clone()).or_default();
            if routes.len() < WIDESPREAD && !routes.iter().any(|earlier| earlier.became(route)) {
                routes.push(route.clone());
            }
            // Two routes may well share a library that the rest do not use.
            let came_at_once = first_served.is_none_or(|first| first.became(route));
            self.is_widespread |= routes.len() == WIDESPREAD || routes.len() > 1 && came_at_once;
        }
    }

    /// The kept routes have changed.
    pub fn recount(&mut self, is_kept: impl Fn(&Route) -> bool) {
        self.kept = 0;
        self.harmless = 0;
        for (route, _) in std::mem::take(&mut self.recent) {
            self.count(&route, is_kept(&route));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes<const N: usize>(paths: [&str; N]) -> [Route; N] {
        paths.map(|path| Route::new(format!("GET {path}")))
    }

    fn thread_on(route: &Route) -> [Obstacle; 1] {
        [Obstacle { route: Some(route.clone()), ..Obstacle::unexplained("thread") }]
    }

    fn serve(blockage: &mut Blockage, routes: &[&Route], kept: &[&Route]) {
        for route in routes.iter().cycle().take(RECENT) {
            blockage.count(route, kept.contains(route));
        }
    }

    #[test]
    fn an_obstacle_on_most_of_the_traffic_blocks_for_as_long_as_that_lasts() {
        let (mut blockage, served) = (Blockage::default(), routes(["/up", "/api", "/later"]));
        let [up, api, _] = &served;
        blockage.judged(&thread_on(api), served.iter());
        assert_eq!(served.each_ref().map(|route| route.known().is_harmless), [true, false, false]);
        serve(&mut blockage, &[api, api, api, up], &[api]);
        assert!(blockage.is_blocked());
        serve(&mut blockage, &[api, up], &[api]);
        assert!(!blockage.is_blocked());
    }

    #[test]
    fn one_obstacle_on_a_second_route_blocks_unless_harmless_routes_carry_more() {
        let [a, b, c, d, e] = &routes(["/a", "/b", "/c", "/d", "/e"]);
        let (mut blockage, pages) = (Blockage::default(), [a, b, c, c, c, d, e]);
        blockage.judged(&thread_on(a), [a].into_iter());
        serve(&mut blockage, &pages, &[a]);
        assert!(!blockage.is_blocked() && !blockage.knows_harmless_route());
        blockage.judged(&thread_on(b), [b].into_iter());
        serve(&mut blockage, &pages, &[a, b]);
        assert!(blockage.is_blocked());
        blockage.judged(&thread_on(b), [c, b].into_iter());
        serve(&mut blockage, &pages, &[a, b]);
        assert!(!blockage.is_blocked());
    }
}
