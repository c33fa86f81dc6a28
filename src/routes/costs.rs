//! What each route's requests cost, as far as the scheduler needs to know.

use std::time::Duration;

use super::known::Typical;
use super::route::Route;

/// A lighter request fits into one time slice, so other processes hardly slow it.
pub const HEAVY_REQUEST: Duration = Duration::from_millis(5);
pub const SLOW_REQUEST: Duration = Duration::from_millis(250);

/// How many of a route's recent requests its pace is decided by.
const VOTES: i8 = 4;
/// Until there is evidence, a route is taken to compute, which costs a light one least.
const UNKNOWN: Typical = Typical {
    cpu: Duration::from_millis(40),
    wall: Duration::from_millis(40),
    is_timed: false,
    slow_votes: 0,
};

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

impl Route {
    /// Zero until one of its requests has ended.
    pub fn typical_cpu(&self) -> Duration {
        self.timed().map_or(Duration::ZERO, |typical| typical.cpu)
    }

    pub fn typical_wall(&self) -> Option<Duration> {
        Some(self.timed()?.wall)
    }

    /// Several of its requests have agreed on its pace, so its times are more than one sample.
    pub fn is_well_known(&self) -> bool {
        self.timed().is_some_and(|typical| typical.slow_votes.abs() == VOTES)
    }

    pub fn is_slow(&self) -> bool {
        self.known().typical.is_some_and(|typical| typical.class().is_slow())
    }

    fn timed(&self) -> Option<Typical> {
        self.known().typical.filter(|typical| typical.is_timed)
    }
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
    /// Of each route's first request. It stands for the routes that have had none.
    newcomers: Typical,
}

impl Default for Costs {
    fn default() -> Self {
        Self { newcomers: UNKNOWN }
    }
}

/// The methods that learn return the route's class if it has changed.
impl Costs {
    pub fn class(&self, route: &Route) -> Class {
        self.typical(route).class()
    }

    /// `is_slow` is `None` if the request says nothing new about the route's pace.
    pub fn record(
        &mut self,
        route: &Route,
        cpu: Duration,
        wall: Duration,
        is_slow: Option<bool>,
    ) -> Option<Class> {
        let mut typical = self.typical(route);
        if typical.is_timed {
            typical.blend(cpu, wall);
            return self.vote(route, typical, is_slow);
        }
        let changed = self.vote(route, Typical { cpu, wall, is_timed: true, ..typical }, is_slow);
        // Slowly, so that a few health checks do not make the app's pages look light.
        self.newcomers.cpu = (self.newcomers.cpu * 15 + cpu) / 16;
        self.newcomers.wall = (self.newcomers.wall * 15 + wall) / 16;
        changed
    }

    /// A request that is still running has turned out slow.
    pub fn overran(&self, route: &Route) -> Option<Class> {
        self.vote(route, self.typical(route), Some(true))
    }

    fn typical(&self, route: &Route) -> Typical {
        route.known().typical.unwrap_or(self.newcomers)
    }

    fn vote(&self, route: &Route, mut typical: Typical, is_slow: Option<bool>) -> Option<Class> {
        let before = self.class(route);
        let vote = is_slow.map_or(0, |is_slow| if is_slow { 1 } else { -1 });
        typical.slow_votes = (typical.slow_votes + vote).clamp(-VOTES, VOTES);
        route.learn(|known| known.typical = Some(typical));
        Some(typical.class()).filter(|&after| after != before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: Duration = Duration::from_millis(1);

    #[test]
    fn one_slow_request_does_not_make_a_known_route_slow() {
        let (mut costs, route) = (Costs::default(), Route::new("GET /"));
        for _ in 0..10 {
            costs.record(&route, MILLI * 20, MILLI * 20, Some(false));
        }
        let classes = [(); 5].map(|()| costs.overran(&route));
        assert_eq!(classes, [None, None, None, None, Some(Class::SlowComputing)]);
    }

    #[test]
    fn a_health_check_does_not_make_new_routes_light() {
        let (mut costs, up) = (Costs::default(), Route::new("GET /up"));
        for _ in 0..100 {
            costs.record(&up, MILLI, MILLI, Some(false));
        }
        assert_eq!(
            [up, Route::new("GET /")].map(|route| costs.class(&route)),
            [Class::Brief, Class::Computing]
        );
    }
}
