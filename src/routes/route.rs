//! One route, which is cheap to copy and to compare.

use std::fmt;
use std::rc::Rc;

use super::segment::NAME;

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Route(Rc<str>);

impl Route {
    /// `name` is as the route is shown: `GET /issues/:id`.
    pub fn new(name: impl Into<Rc<str>>) -> Self {
        Self(name.into())
    }

    /// Stands for all routes that have no account of their own.
    pub fn other() -> Self {
        Self::new("other")
    }

    /// Whether requests that once had this route may have `later` now, as its segments turned out to be values.
    pub fn became(&self, later: &Self) -> bool {
        let mut later_keys = later.segments();
        self.method() == later.method()
            && self.segments().all(|key| later_keys.next().is_some_and(|later| later == key || later == NAME))
            && later_keys.next().is_none()
    }

    pub(super) fn method(&self) -> &str {
        self.0.split_once(' ').map_or(&self.0, |(method, _)| method)
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').skip(1).filter(|key| !key.is_empty())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}
