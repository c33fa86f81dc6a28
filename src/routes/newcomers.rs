//! Routes that have no place in the table yet, or will get none: the app has yet to answer them, or has no such path.

use rustc_hash::FxHashSet;

use super::route::Route;

const GENERATION: usize = 1024;

/// A route is forgotten once a whole generation of others has come since it last did.
#[derive(Default)]
pub struct Newcomers {
    young: FxHashSet<Route>,
    old: FxHashSet<Route>,
}

impl Newcomers {
    pub fn named(&mut self, name: &str) -> Route {
        if let Some(route) = self.young.get(name) {
            return route.clone();
        }
        let route = self.old.take(name).unwrap_or_else(|| Route::new(name));
        if self.young.len() == GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(route.clone());
        route
    }
}
