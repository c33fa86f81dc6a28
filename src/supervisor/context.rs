//! The parts that every pool shares. None of them knows of pools, or of this struct.

use std::time::Instant;

use super::boots::{Boots, Purpose};
use super::bursts::Bursts;
use super::children::{Children, Departure};
use super::history::History;
use super::lifecycle::Lifecycle;
use super::messages::Exit;
use super::reason::Reason;
use super::release::Template;
use super::roots::Roots;
use super::surveys::Surveys;
use super::tick::Tick;
use crate::child_id::ChildId;
use crate::fitness::{Concern, Findings};

pub struct Context {
    pub tick: Tick,
    pub lifecycle: Lifecycle,
    pub children: Children,
    pub boots: Boots,
    pub roots: Roots,
    pub surveys: Surveys,
    pub bursts: Bursts,
    pub findings: Findings,
    pub history: History,
    /// Look harder for what a fork loses, and watch every worker.
    pub audit: bool,
}

impl Context {
    pub fn new(audit: bool, now: Instant) -> Self {
        Self {
            tick: Tick::new(now),
            lifecycle: Lifecycle::new(now),
            children: Children::default(),
            boots: Boots::new(audit),
            roots: Roots::default(),
            surveys: Surveys::new(now),
            bursts: Bursts::default(),
            findings: Findings::default(),
            history: History::default(),
            audit,
        }
    }

    pub fn now(&self) -> Instant {
        self.tick.now
    }

    pub fn mark_for_replacement(&mut self, child: ChildId, reason: Reason) {
        self.children.change(child, |child| child.mark_for_replacement(reason, &mut self.tick));
    }

    pub fn retire(&mut self, child: ChildId, reason: Reason) {
        self.children.retire(child, reason, &mut self.tick);
    }

    pub fn retire_if_free(&mut self, child: ChildId, reason: Reason) {
        self.children.retire_if_free(child, reason, &mut self.tick);
    }

    pub fn kill(&mut self, child: ChildId, reason: Reason) {
        self.children.kill(child, reason, &mut self.tick);
    }

    pub fn remove(&mut self, child: ChildId, exit: Exit) -> Option<Departure> {
        self.roots.forget(child);
        self.surveys.forget(child);
        self.children.remove(child, exit, &mut self.tick)
    }

    /// Boots the release of this template again.
    pub fn boot(&mut self, template: &Template, purpose: Purpose) {
        self.boots.start(template.lineage.release.clone(), purpose, &mut self.children, &mut self.tick);
    }

    /// Returns the survey's number.
    pub fn survey_in_full(&mut self) -> u64 {
        self.surveys.ask_in_full(&self.children, &mut self.tick)
    }

    /// Logs and lists a finding the first time that it is made. Returns it in words.
    pub fn report(&mut self, child: ChildId, concern: &Concern) -> String {
        let booted = self.children.get(child).and_then(|child| child.lineage.booted.get());
        let finding = concern.finding(&booted.map(|ready| ready.hooks.clone()).unwrap_or_default());
        if let Some(event) = self.findings.note(concern, finding.clone()) {
            self.tick.log(event);
        }
        finding.in_words()
    }
}
