//! What each route's requests cost, as far as the scheduler needs to know.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Route;

/// A lighter request fits into one time slice, so other processes hardly slow it.
pub const HEAVY_REQUEST: Duration = Duration::from_millis(5);
pub const SLOW_REQUEST: Duration = Duration::from_millis(250);

const MOST_ROUTES: usize = 4096;
/// How many of a route's recent requests its pace is decided by.
const VOTES: i8 = 4;
/// Until there is evidence, a route is taken to compute, which costs a light one least.
const UNKNOWN: Typical = Typical {
    cpu: Duration::from_millis(40),
    wall: Duration::from_millis(40),
    slow_votes: 0,
    has_repeated: false,
};

/// Stands for a route, and is cheaper to keep.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct RouteKey(u64);

impl RouteKey {
    pub fn of(route: &Route) -> Self {
        Self(FxBuildHasher.hash_one(route))
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Class {
    /// Such as a health check.
    Brief,
    Waiting,
    Computing,
    SlowWaiting,
    SlowComputing,
}

impl Class {
    pub const ALL: [Self; 5] =
        [Self::Brief, Self::Waiting, Self::Computing, Self::SlowWaiting, Self::SlowComputing];

    pub fn computes(self) -> bool {
        matches!(self, Self::Computing | Self::SlowComputing)
    }

    pub fn is_slow(self) -> bool {
        matches!(self, Self::SlowWaiting | Self::SlowComputing)
    }
}

#[derive(Clone, Copy, Debug)]
struct Typical {
    cpu: Duration,
    wall: Duration,
    /// Slow requests less the others. A mean would let one outlier decide.
    slow_votes: i8,
    has_repeated: bool,
}

impl Typical {
    fn class(&self) -> Class {
        match (self.slow_votes > 0, self.cpu >= HEAVY_REQUEST) {
            (true, true) => Class::SlowComputing,
            (true, false) => Class::SlowWaiting,
            (false, true) => Class::Computing,
            (false, false) if self.wall >= HEAVY_REQUEST => Class::Waiting,
            (false, false) => Class::Brief,
        }
    }

    /// Times fall faster than they rise, since a route's first requests are its slowest.
    fn blend(&mut self, cpu: Duration, wall: Duration) {
        let blend =
            |old: Duration, new: Duration| if new < old { (old + new) / 2 } else { (old * 7 + new) / 8 };
        (self.cpu, self.wall) = (blend(self.cpu, cpu), blend(self.wall, wall));
    }
}

pub struct Costs {
    routes: FxHashMap<RouteKey, Typical>,
    /// Of each route's first request. It stands for the routes that have had none.
    newcomers: Typical,
}

impl Default for Costs {
    fn default() -> Self {
        Self { routes: FxHashMap::default(), newcomers: UNKNOWN }
    }
}

/// The methods that learn return the route's class if it has changed.
impl Costs {
    pub fn class(&self, route: RouteKey) -> Class {
        self.routes.get(&route).unwrap_or(&self.newcomers).class()
    }

    /// `is_slow` is `None` if the request says nothing new about the route's pace.
    pub fn record(
        &mut self,
        route: RouteKey,
        cpu: Duration,
        wall: Duration,
        is_slow: Option<bool>,
    ) -> Option<Class> {
        let is_new = !self.routes.contains_key(&route);
        let changed = self.change(route, is_slow, |typical| {
            typical.has_repeated = !is_new;
            if is_new { (typical.cpu, typical.wall) = (cpu, wall) } else { typical.blend(cpu, wall) }
        });
        if is_new {
            // Slowly, so that a few health checks do not make the app's pages look light.
            let Typical { cpu: old_cpu, wall: old_wall, .. } = self.newcomers;
            (self.newcomers.cpu, self.newcomers.wall) =
                ((old_cpu * 15 + cpu) / 16, (old_wall * 15 + wall) / 16);
        }
        changed
    }

    /// A request that is still running has turned out slow.
    pub fn overran(&mut self, route: RouteKey) -> Option<Class> {
        self.change(route, Some(true), |_| {})
    }

    fn change(
        &mut self,
        route: RouteKey,
        is_slow: Option<bool>,
        alter: impl FnOnce(&mut Typical),
    ) -> Option<Class> {
        if self.routes.len() >= MOST_ROUTES {
            // Random paths come once. What is left has to repeat again before the table is next full.
            self.routes.retain(|_, typical| std::mem::take(&mut typical.has_repeated));
        }
        let typical = self.routes.entry(route).or_insert(self.newcomers);
        let before = typical.class();
        alter(typical);
        let vote = is_slow.map_or(0, |is_slow| if is_slow { 1 } else { -1 });
        typical.slow_votes = (typical.slow_votes + vote).clamp(-VOTES, VOTES);
        Some(typical.class()).filter(|&after| after != before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: Duration = Duration::from_millis(1);

    #[test]
    fn one_slow_request_does_not_make_a_known_route_slow() {
        let (mut costs, route) = (Costs::default(), RouteKey(1));
        (0..10).for_each(|_| _ = costs.record(route, MILLI * 20, MILLI * 20, Some(false)));
        let classes = [(); 5].map(|()| costs.overran(route));
        assert_eq!(classes, [None, None, None, None, Some(Class::SlowComputing)]);
    }

    #[test]
    fn a_health_check_does_not_make_new_routes_light() {
        let mut costs = Costs::default();
        (0..100).for_each(|_| _ = costs.record(RouteKey(1), MILLI, MILLI, Some(false)));
        assert_eq!([1, 2].map(|key| costs.class(RouteKey(key))), [Class::Brief, Class::Computing]);
    }

    #[test]
    fn random_paths_are_forgotten_and_push_out_no_route_in_use() {
        let (mut costs, slow) = (Costs::default(), RouteKey(0));
        for key in 1..100_000 {
            costs.record(RouteKey(key), MILLI, MILLI, Some(false));
            if key % 1000 == 1 {
                costs.record(slow, MILLI, SLOW_REQUEST, Some(true));
            }
            assert!(costs.routes.len() <= MOST_ROUTES + 1 && costs.class(slow) == Class::SlowWaiting);
        }
        assert_eq!(costs.class(RouteKey(u64::MAX)), Class::Brief);
    }
}
