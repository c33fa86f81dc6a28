//! The parts that every pool shares. None of them knows of pools, or of this struct.
//!
//! A pool's own parts only read it, and answer with steps. Only the code that wires parts together changes it.

use std::time::Instant;

use super::boots::{Boots, Purpose};
use super::bursts::Bursts;
use super::children::{Children, Departure, Offspring};
use super::history::History;
use super::lifecycle::Lifecycle;
use super::messages::Exit;
use super::release::Template;
use super::roots::Roots;
use super::steps::{Change, Step, Steps};
use super::surveys::Surveys;
use super::tick::Tick;
use crate::child_id::ChildId;
use crate::fitness::{Concern, Findings};
use crate::status::Finding;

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

    /// Lets a part decide by the facts, and carries out its steps.
    pub fn ask<T>(&mut self, part: impl FnOnce(&Self, &mut Steps) -> T) -> T {
        let mut steps = Steps::default();
        let outcome = part(self, &mut steps);
        for step in steps.0 {
            match step {
                Step::Act(action) => self.tick.act(action),
                Step::LookAgain => self.tick.look_again(true),
                Step::Survey => self.surveys.ask_in_full(&self.children, &mut self.tick),
                Step::Fork(parent, offspring, from) => {
                    self.children.fork(parent, offspring, &from, &mut self.tick)
                }
                Step::Execute(post, template) => self.children.execute(post, &template, &mut self.tick),
                Step::Record(entry, refork) => self.history.record(entry, refork),
                Step::Change(child, change) => self.change(child, change),
            }
        }
        outcome
    }

    pub fn change(&mut self, id: ChildId, change: Change) {
        let (children, tick) = (&mut self.children, &mut self.tick);
        match (change, children.worker_mut(id)) {
            (Change::Replace(reason), _) => {
                children.change(id, |child| child.mark_for_replacement(reason, tick))
            }
            (Change::Retire(reason), _) => children.retire(id, reason, tick),
            (Change::RetireIfFree(reason), _) => children.retire_if_free(id, reason, tick),
            (Change::BringBack, _) => children.bring_back(id, tick),
            (Change::EndLingering(reason), _) => children.end_lingering(id, reason, tick),
            (Change::Kill(reason), _) => children.kill(id, reason, tick),
            (Change::Report(concern), _) => self.report(id, &concern),
            (_, None) => {}
            (Change::Hold, Some(worker)) => worker.hold(tick),
            (Change::LetGo, Some(worker)) => worker.let_go(tick),
            (Change::Assign(duty), Some(worker)) => worker.assign(duty, tick),
            (Change::Look(until), Some(worker)) => worker.look(until, tick),
            (Change::Pin(pin), Some(worker)) => worker.set_pin(pin, tick),
            (Change::HandOver { is_known_free }, Some(worker)) => worker.hand_over(is_known_free, tick),
            (Change::ForgetReports, Some(worker)) => worker.process.fitness.forget_reports(),
            (Change::RunBeforeFork, Some(worker)) => worker.is_half_shut_down = worker.has_paired_hooks,
            (Change::CountFailedPromotion, Some(worker)) => worker.count_failed_promotion(),
            (Change::TakeSlot(idle_since), Some(worker)) => worker.take_slot(idle_since),
        }
    }

    /// Asks for a survey in full, and returns its number.
    pub fn survey(&self, steps: &mut Steps) -> u64 {
        steps.push(Step::Survey);
        self.surveys.next_number()
    }

    /// Returns the child's id. A part forks once at most each time that it is asked.
    pub fn fork(&self, parent: ChildId, offspring: Offspring, from: &Template, steps: &mut Steps) -> ChildId {
        steps.push(Step::Fork(parent, offspring, from.clone()));
        self.children.next_id()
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

    pub fn finding(&self, child: ChildId, concern: &Concern) -> Finding {
        let booted = self.children.get(child).and_then(|child| child.lineage.booted.get());
        concern.finding(&booted.map(|ready| ready.hooks.clone()).unwrap_or_default())
    }

    /// Logs and lists a finding the first time that it is made.
    pub fn report(&mut self, child: ChildId, concern: &Concern) {
        if let Some(event) = self.findings.note(concern, self.finding(child, concern)) {
            self.tick.log(event);
        }
    }
}
