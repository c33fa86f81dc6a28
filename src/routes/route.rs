//! One route: a handle on its entry in the table, which is cheap to copy and to compare.

use std::borrow::Borrow;
use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::known::Known;
use super::segment::NAME;

/// Routes are compared by their names alone.
#[derive(Clone)]
pub struct Route(Rc<Entry>);

struct Entry {
    name: Box<str>,
    known: Cell<Known>,
}

impl Route {
    /// One of which nothing is known. `name` is as the route is shown: `GET /issues/:id`.
    pub fn new(name: impl Into<Box<str>>) -> Self {
        Self(Rc::new(Entry { name: name.into(), known: Cell::default() }))
    }

    pub fn known(&self) -> Known {
        self.0.known.get()
    }

    pub fn learn(&self, change: impl FnOnce(&mut Known)) {
        let mut known = self.known();
        change(&mut known);
        self.0.known.set(known);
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
        self.0.name.split_once(' ').map_or(&self.0.name, |(method, _)| method)
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.name.split('/').skip(1).filter(|key| !key.is_empty())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.name)
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.name.fmt(out)
    }
}

impl Borrow<str> for Route {
    fn borrow(&self) -> &str {
        &self.0.name
    }
}

impl Hash for Route {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0) || self.0.name == other.0.name
    }
}

impl Eq for Route {}

impl Ord for Route {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.name.cmp(&other.0.name)
    }
}

impl PartialOrd for Route {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
