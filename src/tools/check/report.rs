//! What `check` learned, its verdict, and both as text and JSON.

use serde::Serialize;

use super::saving::Saving;
use crate::log::printable;
use crate::status::Finding;
use crate::tools::replay::terminal::{count, paragraph};
use crate::tools::replay::{Answers, Outcome, Request, TrafficSummary};

/// How many failed URLs are named.
pub const EXAMPLES: usize = 3;
const UNSEEN: [&str; 3] = [
    "code that these URLs do not run",
    "a value from native code or the clock that shows in no answer, or never changes",
    "a buffer that neither an exit handler nor its own file is seen to drain",
];
const INDENT: &str = "   ";

/// Its value is the exit status.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Safe = 0,
    Findings = 1,
    #[default]
    Unchecked = 2,
}

/// A request that was answered before a refork, and failed after it.
#[derive(Debug)]
pub struct Regression {
    pub request: Request,
    pub before: Outcome,
    pub after: Outcome,
    /// The app's exception or backtrace, if the log has one.
    pub trace: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    /// Why the check could not be done, or not all of it.
    pub error: Option<String>,
    pub app: String,
    pub runtime: String,
    pub traffic: Option<TrafficSummary>,
    /// How many distinct ones were sent.
    pub urls: usize,
    /// How many of those gave a page, and no error or redirect.
    pub pages: usize,
    pub reforks: usize,
    /// Only if every refork succeeded, and broke no URL.
    pub saving: Option<Saving>,
    /// Those that the server's heir will be kept from.
    pub kept_routes: Vec<String>,
    pub findings: Vec<Finding>,
    pub ignored: Vec<Finding>,
    pub notes: Vec<String>,
    /// What the check could not see.
    pub unseen: Vec<String>,
    /// Values that two fresh forks have both given.
    #[serde(skip)]
    pub repeats: Vec<Finding>,
    /// The server's reason for not reforking.
    #[serde(skip)]
    pub refusal: Option<String>,
    #[serde(skip)]
    pub regressions: Vec<Regression>,
    #[serde(skip)]
    answers: Answers,
}

impl Report {
    pub fn record_baseline(&mut self, answers: &Answers, unsent: usize, steady: &[(&Request, Outcome)]) {
        self.answers = answers.clone();
        self.urls = answers.total;
        self.pages = steady.iter().filter(|(_, outcome)| outcome.is_page()).count();
        if unsent > 0 {
            let unsent = count(unsent, "URL");
            self.error = Some(format!("several URLs hang before any refork, so {unsent} went unsent"));
        } else if self.pages == 0 {
            self.error = answers.warning().or(Some("no URL gave a page twice in a row".into()));
        } else {
            self.notes.extend(answers.warning());
            if let failed @ 1.. = answers.total - steady.len() {
                self.notes.push(format!("Left out {} that failed before any refork.", count(failed, "URL")));
            }
        }
    }

    /// A request failed before any refork.
    pub fn record_failure(&mut self, request: &Request, outcome: &Outcome, trace: &[String]) {
        let mut note = format!("{request} failed before any refork: {outcome}.");
        if trace.is_empty() {
            note += " The app printed nothing about it, so look in its own log.";
        }
        for line in trace {
            note += &format!("\n{INDENT}{line}");
        }
        self.notes.push(note);
    }

    pub fn conclude(&mut self, ignore: &[String]) {
        let is_ignored = |subject: &str| ignore.iter().any(|text| subject.contains(text));
        let explained = self.findings.iter().any(|finding| finding.blocks);
        if let Some(reason) = self.refusal.as_ref().filter(|_| !explained) {
            self.findings.push(failed_refork(reason));
        }
        self.findings.append(&mut self.repeats);
        if self.reforks > 0 {
            self.unseen.extend(UNSEEN.map(String::from));
        }
        // A finding that stops reforks cannot be waved through: the server would still not refork.
        let is_accepted =
            |finding: &Finding| !(finding.blocks && self.refusal.is_some()) && is_ignored(&finding.subject);
        (self.ignored, self.findings) = self.findings.drain(..).partition(is_accepted);
        self.findings.extend(broken_urls(&self.regressions, self.reforks));
        self.findings.sort_by_key(|finding| !finding.blocks);
        self.verdict = match (&self.findings[..], &self.error) {
            ([_, ..], _) => Verdict::Findings,
            ([], Some(_)) => Verdict::Unchecked,
            ([], None) => Verdict::Safe,
        };
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report has only text and numbers") + "\n"
    }

    pub fn text(&self) -> String {
        let findings = (1..)
            .zip(&self.findings)
            .map(|(number, finding)| describe(number, finding, self.refusal.is_some()));
        let sections = [self.preamble()].into_iter().chain(findings).chain([
            self.kept(),
            self.blind_spots(),
            self.ending(),
        ]);
        sections.filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn preamble(&self) -> String {
        let mut text = String::new();
        if let Some(summary) = self.traffic.as_ref().filter(|summary| summary.has_remarks()) {
            text += &(summary.lines().join("\n") + "\n");
        }
        if self.urls > 0 {
            let (urls, answers) = (count(self.urls, "URL"), self.answers.summary());
            text += &paragraph(&format!("Sent {urls} to {} on {}: {answers}.", self.app, self.runtime), "");
        }
        text.extend(self.notes.iter().map(|note| paragraph(note, "")));
        text
    }

    fn kept(&self) -> String {
        let lines: String = self.kept_routes.iter().map(|route| format!("{INDENT}{route}\n")).collect();
        if lines.is_empty() {
            lines
        } else {
            format!("These routes will be kept from the heir, and share less:\n{lines}")
        }
    }

    fn blind_spots(&self) -> String {
        match &self.unseen[..] {
            [] => String::new(),
            unseen => paragraph(&format!("The check could not see: {}.", unseen.join("; ")), ""),
        }
    }

    fn ending(&self) -> String {
        let ignored = match self.ignored.len() {
            0 => String::new(),
            ignored => format!(" ({ignored} ignored)"),
        };
        let (findings, reforks) = (count(self.findings.len(), "finding"), count(self.reforks, "refork"));
        let verdict = match self.verdict {
            Verdict::Safe => format!("Fork safe for these URLs: no findings{ignored} in {reforks}.\n"),
            Verdict::Findings if self.refusal.is_some() => format!(
                "{findings}{ignored}. The app was not reforked{}, so check again after the fix.\n",
                if self.reforks > 0 { " a second time" } else { "" }
            ),
            Verdict::Findings => format!("{findings}{ignored} in {reforks}.\n"),
            Verdict::Unchecked => String::new(),
        };
        let error = self.error.as_ref().map(|error| paragraph(&format!("Could not check: {error}"), ""));
        let saving = self.saving.map(|saving| paragraph(&saving.text(), ""));
        error.unwrap_or_default() + &verdict + &saving.unwrap_or_default()
    }
}

fn describe(number: usize, finding: &Finding, refused: bool) -> String {
    let (kind, subject) = (finding.kind.replace('_', " "), printable(&finding.subject));
    let weight = match (finding.blocks, refused) {
        (true, true) => " (stops reforks)",
        (true, false) => " (makes a worker unfit)",
        (false, _) => "",
    };
    let (detail, fix) =
        (paragraph(&finding.detail, INDENT), paragraph(&format!("Fix: {}", finding.fix), INDENT));
    format!("{number}. {kind}: {subject}{weight}\n{detail}{fix}")
}

fn failed_refork(reason: &str) -> Finding {
    Finding {
        kind: "refork".into(),
        subject: "it failed".into(),
        detail: reason.into(),
        fix:
            "See that before_fork, after_mold_fork and after_worker_fork can run again in a process that has \
              served requests, and need no thread or lock from before the fork."
                .into(),
        blocks: true,
        ..Finding::default()
    }
}

/// One finding for them all: they nearly always have one cause.
fn broken_urls(regressions: &[Regression], refork: usize) -> Option<Finding> {
    let first = regressions.first()?;
    let hangs = first.after.is_hang();
    let mut lines = vec![format!("Answered before any refork, but not after refork {refork}:")];
    for Regression { request, before, after, trace } in regressions.iter().take(EXAMPLES) {
        lines.push(format!("  {request}: {before}, then {after}"));
        lines.extend(trace.iter().map(|line| format!("    {line}")));
    }
    if regressions.len() > EXAMPLES {
        lines.push(format!("  and {} more", regressions.len() - EXAMPLES));
    }
    let cause = if hangs {
        "The request probably waits for a thread that the fork left behind, or for a lock that one held."
    } else {
        "The request probably uses something that belongs to the process that made it: a connection, a \
         thread or a child process."
    };
    Some(Finding {
        kind: if hangs { "hang" } else { "failure" }.into(),
        subject: first.request.to_string(),
        detail: lines.join("\n"),
        fix: format!("{cause} Stop or close it in before_fork, and make it anew in after_worker_fork."),
        ..Finding::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(subject: &str, blocks: bool) -> Finding {
        Finding { subject: subject.into(), blocks, ..Finding::default() }
    }

    fn conclude(mut report: Report, ignore: &str) -> Report {
        report.conclude(&[ignore.into()]);
        report
    }

    #[test]
    fn a_finding_counts_even_if_the_check_was_cut_short() {
        let error = Some("no pages".into());
        let report = Report { error, findings: vec![finding("reaper", false)], ..Report::default() };
        assert_eq!(conclude(report, "other").verdict, Verdict::Findings);
    }

    #[test]
    fn only_findings_that_allow_reforks_can_be_ignored() {
        for (refusal, verdict) in [(None, Verdict::Safe), (Some("no".into()), Verdict::Findings)] {
            let report =
                Report { refusal, findings: vec![finding("pool reaper", true)], ..Report::default() };
            assert_eq!(conclude(report, "reaper").verdict, verdict);
        }
    }

    #[test]
    fn a_refused_refork_is_a_finding_unless_another_explains_it() {
        for (known, kinds) in [(vec![], ["refork"]), (vec![finding("db", true)], [""])] {
            let report = Report { refusal: Some("no".into()), findings: known, ..Report::default() };
            let found: Vec<_> = conclude(report, "x").findings.into_iter().map(|each| each.kind).collect();
            assert_eq!(found, kinds);
        }
    }
}
