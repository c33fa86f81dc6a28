//! Learns an app's routes from its traffic. Does no I/O.
//!
//! A route is a method and the shape of a path, such as `GET /issues/:id`. Some segments show by
//! their look that they are values. For the rest, a place that has had too many different ones
//! becomes `:name`, and only those that have come twice keep a route of their own there.
//!
//! This one table also holds what each part knows of a route, which is read and written through the [`Route`].
//! It is bounded. When it is full, it forgets the paths that have lately been visited least.

mod accounts;
mod costs;
mod known;
mod newcomers;
mod route;
mod segment;
mod token;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

pub use accounts::{Accounts, Company, Visit};
pub use costs::{Class, Costs, HEAVY_REQUEST, SLOW_REQUEST};
use newcomers::Newcomers;
pub use route::Route;
pub use segment::may_hold_secret;
use segment::{NAME, segments};

/// Routes and the places on the way to them, together.
const MOST_ENTRIES: usize = 4096;
/// Different segments at one place, past which that place holds values.
const MOST_VARIETY: usize = 24;
/// An app has many more first segments than later ones.
const MOST_SECTIONS: usize = 128;
/// Among values, a first segment still gets its own route if it is this many of the last [`RECENT`].
const REPEATS: usize = 5;
const RECENT: usize = 512;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Default)]
struct Place {
    next: FxHashMap<Box<str>, Place>,
    routes: Vec<Route>,
    /// Answered requests that have come this way. It is halved whenever the table is full.
    visits: u32,
    holds_values: bool,
}

impl Place {
    /// The key under which this segment is found, or would be put.
    fn key<'a>(&self, segment: Cow<'a, str>) -> Cow<'a, str> {
        let is_value = self.holds_values && !segment.starts_with(':') && !self.next.contains_key(&*segment);
        if is_value { NAME.into() } else { segment }
    }

    fn size(&self) -> usize {
        self.routes.len() + self.next.values().map(|place| 1 + place.size()).sum::<usize>()
    }

    /// Forgets the segments that came only once. Returns how many entries that frees.
    fn fold(&mut self) -> usize {
        self.holds_values = true;
        let rare = self.next.extract_if(|key, place| place.visits < 2 && !key.starts_with(':'));
        rare.map(|(_, place)| 1 + place.size()).sum()
    }

    /// Of each place below this one.
    fn list_visits(&self, visits: &mut Vec<u32>) {
        for place in self.next.values() {
            visits.push(place.visits);
            place.list_visits(visits);
        }
    }

    /// Forgets the places with no more than `rare` visits, and lets the others' visits fade.
    fn thin_out(&mut self, rare: u32) {
        self.next.retain(|_, place| place.visits > rare);
        for place in self.next.values_mut() {
            place.visits = place.visits.div_ceil(2);
            place.thin_out(rare);
        }
    }
}

#[derive(Default)]
pub struct Routes {
    top: Place,
    entries: usize,
    newcomers: Newcomers,
    /// Hashes, which are quick to count.
    recent_sections: VecDeque<u64>,
}

impl Routes {
    /// The route of a request.
    pub fn find(&mut self, method: &str, path: &[u8]) -> Route {
        let method = known(method);
        let place = segments(path).try_fold(&self.top, |place, segment| place.next.get(&*place.key(segment)));
        match place.and_then(|place| place.routes.iter().find(|route| route.method() == method)) {
            Some(route) => route.clone(),
            None => self.make(method, path),
        }
    }

    /// Notes a request that the app has answered. Paths that it does not have teach nothing.
    pub fn learn(&mut self, method: &str, path: &[u8], status: u16) {
        if matches!(status, 404 | 405) {
            return;
        }
        if self.entries >= MOST_ENTRIES {
            self.make_room();
        }
        self.admit_section(path);
        let (mut place, mut variety) = (&mut self.top, MOST_SECTIONS);
        for segment in segments(path) {
            if !place.holds_values && place.next.len() >= variety && !place.next.contains_key(&*segment) {
                self.entries -= place.fold();
            }
            let key = place.key(segment);
            if !place.next.contains_key(&*key) {
                self.entries += 1;
                place.next.insert(key.as_ref().into(), Place::default());
            }
            let Some(next) = place.next.get_mut(&*key) else { return };
            (place, variety) = (next, MOST_VARIETY);
            place.visits = place.visits.saturating_add(1);
        }
        let method = known(method);
        if !place.routes.iter().any(|route| route.method() == method) {
            let route = self.make(method, path);
            self.keep(route);
        }
    }

    /// Frees a third of the places at least, so that it is rarely needed.
    fn make_room(&mut self) {
        let mut visits = Vec::new();
        self.top.list_visits(&mut visits);
        visits.sort_unstable();
        self.top.thin_out(visits.get(visits.len() / 3).copied().unwrap_or(0));
        self.entries = self.top.size();
    }

    fn keep(&mut self, route: Route) {
        let place = route.segments().try_fold(&mut self.top, |place, key| place.next.get_mut(key));
        if let Some(place) = place {
            place.routes.push(route);
            self.entries += 1;
        }
    }

    /// A flood of random paths must not keep a real section of the site out for good.
    fn admit_section(&mut self, path: &[u8]) {
        let first = self.top.holds_values.then(|| segments(path).next()).flatten();
        let Some(section) = first.filter(|first| !self.top.next.contains_key(&**first)) else { return };
        if self.recent_sections.len() == RECENT {
            self.recent_sections.pop_front();
        }
        let hash = FxBuildHasher.hash_one(&section);
        self.recent_sections.push_back(hash);
        if self.recent_sections.iter().filter(|&&recent| recent == hash).count() >= REPEATS {
            if self.top.next.len() >= MOST_SECTIONS * 2 {
                self.forget_rarest_section();
            }
            self.top.next.insert(section.into(), Place { visits: REPEATS as u32, ..Place::default() });
            self.entries += 1;
        }
    }

    fn forget_rarest_section(&mut self) {
        let words = self.top.next.iter().filter(|(key, _)| !key.starts_with(':'));
        let rarest = words.min_by_key(|(_, place)| place.visits).map(|(key, _)| key.clone());
        if let Some(place) = rarest.and_then(|key| self.top.next.remove(&key)) {
            self.entries -= 1 + place.size();
        }
    }

    fn make(&mut self, method: &str, path: &[u8]) -> Route {
        let mut place = Some(&self.top);
        let keys = segments(path).map(|segment| {
            let key = match place {
                Some(place) => place.key(segment),
                None => segment,
            };
            place = place.and_then(|place| place.next.get(&*key));
            key
        });
        let name = format!("{method} /{}", keys.collect::<Vec<_>>().join("/"));
        self.newcomers.named(&name)
    }
}

/// Whether a request belongs to the route of this name.
pub fn covers(name: &str, method: &str, path: &[u8]) -> bool {
    let Some((own_method, shape)) = name.split_once(' ') else { return false };
    let mut keys = shape.split('/').filter(|key| !key.is_empty());
    own_method == known(method)
        && segments(path).all(|segment| keys.next().is_some_and(|key| key == segment || key == NAME))
        && keys.next().is_none()
}

fn known(method: &str) -> &str {
    if METHODS.contains(&method) { method } else { "OTHER" }
}

#[cfg(test)]
mod tests;
