//! A tally of what the app answered, to tell whether the traffic reached its real pages.

use std::collections::BTreeMap;

use super::client::Outcome;

#[derive(Clone, Debug, Default)]
pub struct Answers {
    pub total: usize,
    pub pages: usize,
    pub failures: usize,
    by_outcome: BTreeMap<String, usize>,
    redirect: Option<String>,
}

impl Answers {
    pub fn add(&mut self, outcome: &Outcome) {
        self.total += 1;
        self.pages += usize::from(outcome.is_page());
        self.failures += usize::from(outcome.is_failure());
        *self.by_outcome.entry(outcome.to_string()).or_default() += 1;
        if let Outcome::Answered { status: 300..400, location } = outcome
            && self.redirect.is_none()
        {
            self.redirect.clone_from(location);
        }
    }

    /// Such as `3 × 200, 1 × 404`.
    pub fn summary(&self) -> String {
        let parts = self.by_outcome.iter();
        let parts: Vec<_> = parts.map(|(what, n)| format!("{n} × {what}")).collect();
        parts.join(", ")
    }

    /// Says so if fewer than half were pages, with advice.
    pub fn warning(&self) -> Option<String> {
        let how_many = match self.pages {
            0 => "No request",
            pages if pages * 2 < self.total => "Only a minority of the requests",
            _ => return None,
        };
        let (summary, advice) = (self.summary(), self.advice());
        Some(format!("{how_many} reached a real page of the app ({summary}). {advice}"))
    }

    fn advice(&self) -> String {
        let commonest = self
            .by_outcome
            .iter()
            .filter(|(what, _)| !what.starts_with('2'))
            .max_by_key(|(_, times)| **times)
            .and_then(|(what, _)| what.parse::<u16>().ok());
        let session = "pass a session with -H 'Cookie: …'";
        let host = "name the site with -H 'Host: …'";
        match (commonest, &self.redirect) {
            (Some(300..400), Some(to)) if to.starts_with("https://") => {
                format!("One led to {to}: if the app insists on HTTPS, add -H 'X-Forwarded-Proto: https'.")
            }
            (Some(300..400), Some(to)) => {
                format!("One led to {to}: list that URL or, if it is a login, {session}.")
            }
            (Some(400 | 421), _) => format!("If the app checks the host, {host}."),
            (Some(401 | 403), _) => format!("If the pages need a login, {session}; or {host}."),
            (Some(300..500), _) => "Give URLs that exist, with --url or --urls.".into(),
            _ => "See that the app works under `refork serve` first.".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warning(statuses: &[u16], location: &str) -> Option<String> {
        let mut answers = Answers::default();
        for &status in statuses {
            let location = Some(location.into());
            answers.add(&Outcome::Answered { status, location });
        }
        answers.warning()
    }

    #[test]
    fn mostly_pages_raise_no_warning() {
        assert_eq!(warning(&[200, 304, 404, 500], ""), None);
    }

    #[test]
    fn the_advice_follows_the_commonest_answer() {
        for (statuses, location, advice) in [
            (&[301, 301, 404][..], "https://a.test/", "X-Forwarded-Proto"),
            (&[302, 302, 200], "/login", "Cookie"),
            (&[400], "", "Host"),
            (&[404], "", "--urls"),
            (&[500], "", "refork serve"),
        ] {
            assert!(warning(statuses, location).unwrap().contains(advice), "{advice}");
        }
    }
}
