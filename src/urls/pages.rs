//! Picks from an access log the pages that anyone may ask for, again and again.
//!
//! A warm-up has no cookie. So it can act in a user's name only by a secret in the URL, as in a link to
//! unsubscribe or to log in. No look tells such a query from a harmless one, so none is taken.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::Request;
use crate::routes;

#[derive(Default)]
pub struct Pages {
    /// Each with how often it was asked for, and its place among the others when it first was.
    counts: HashMap<Request, (usize, usize)>,
    pub lines: usize,
    /// Lines that show a redirect, an error or no status.
    pub no_pages: usize,
    /// Lines with a query or a token.
    pub personal: usize,
}

impl Pages {
    pub fn add(&mut self, request: Request, status: Option<u16>) {
        self.lines += 1;
        if !matches!(status, Some(200 | 304)) {
            self.no_pages += 1;
        } else if request.target.contains('?') || routes::may_hold_secret(request.path()) {
            self.personal += 1;
        } else {
            let place = self.counts.len();
            self.counts.entry(request).or_insert((0, place)).0 += 1;
        }
    }

    pub fn commonest_first(self) -> Vec<Request> {
        let mut pages = Vec::from_iter(self.counts);
        pages.sort_by_key(|&(_, (times, place))| (Reverse(times), place));
        pages.into_iter().map(|(request, _)| request).collect()
    }
}
