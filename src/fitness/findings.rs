//! The findings of one release, each of which is told once.

use super::{Concern, Subject};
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
    /// Returns the event to log, if this is new or names a route for the first time.
    pub fn note(&mut self, concern: &Concern, finding: Finding) -> Option<log::Event> {
        let identity = identity(concern, &finding);
        let is_same = |(known, earlier): &(String, Finding)| {
            *known == identity
                && (earlier.route == finding.route || earlier.route.is_none() || finding.route.is_none())
        };
        match self.known.iter().position(is_same) {
            Some(at) if self.known[at].1.route.is_some() || finding.route.is_none() => return None,
            Some(at) => self.known[at].1 = finding.clone(),
            None if self.known.len() == MOST => return None,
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

fn identity(concern: &Concern, finding: &Finding) -> String {
    let (kind, subject) = (&finding.kind, &finding.subject);
    match (&concern.subject, &concern.line) {
        // The threads of one pool differ only by their numbers.
        (
            Subject::Thread { place, .. } | Subject::BootThread { place, .. } | Subject::Mutex { place, .. },
            _,
        ) => {
            let family: String = subject.chars().filter(|letter| !letter.is_ascii_digit()).collect();
            format!("{kind} {family} {place:?} {:?} {}", finding.library, finding.blocks)
        }
        // Each worker has its own name for a temporary file.
        (Subject::Rewritten { .. } | Subject::Subprocess { .. }, Some(line)) => format!("{kind} {line}"),
        _ => format!("{kind} {subject}"),
    }
}
