//! The findings of one release, each of which is told once.

use super::Concern;
use crate::log;
use crate::status::Finding;

/// An app that makes ever new ones cannot fill the monitor.
const MOST: usize = 200;

#[derive(Default)]
pub struct Findings {
    /// Each with what makes it the same finding when it comes again.
    known: Vec<(String, Finding)>,
}

impl Findings {
    /// Returns the event to log, if this is new or names a route for the first time. Further routes are only listed.
    pub fn note(&mut self, concern: &Concern, finding: Finding) -> Option<log::Event> {
        let identity = concern.identity();
        let is_same = |(known, earlier): &(String, Finding)| {
            *known == identity
                && (earlier.route == finding.route || earlier.route.is_none() || finding.route.is_none())
        };
        match self.known.iter().position(is_same) {
            Some(at) if self.known[at].1.route.is_some() || finding.route.is_none() => return None,
            Some(at) => self.known[at].1 = finding.clone(),
            None if self.known.len() == MOST => return None,
            None if self.known.iter().any(|(known, _)| *known == identity) => {
                self.known.push((identity, finding));
                return None;
            }
            None => self.known.push((identity, finding.clone())),
        }
        let event = log::warn("finding", finding.in_words()).data("kind", finding.kind);
        let event =
            event.data("subject", finding.subject).data("fix", finding.fix).data("blocks", finding.blocks);
        Some(event.data("library", finding.library).data("line", finding.line).data("route", finding.route))
    }

    pub fn list(&self) -> Vec<Finding> {
        self.known.iter().map(|(_, finding)| finding.clone()).collect()
    }
}
