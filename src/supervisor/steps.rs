//! What a part has decided. It only reads the context, which then carries its steps out in order.

use std::time::Instant;

use super::children::Offspring;
use super::messages::{Action, Ticket};
use super::reason::Reason;
use super::release::{Post, Template};
use crate::child_id::ChildId;
use crate::dispatch::Duty;
use crate::fitness::Concern;
use crate::log;
use crate::status::Refork;

pub enum Step {
    Act(Action),
    /// The part has changed in a way that others should see.
    LookAgain,
    /// In full. Its number is `Surveys::next_number`.
    Survey,
    /// The child's id is `Children::next_id`.
    Fork(ChildId, Offspring, Template),
    Execute(Post, Template),
    /// Adds or replaces an entry of the history.
    Record(u64, Refork),
    Change(ChildId, Change),
}

/// To one child, unless that has gone.
pub enum Change {
    /// It serves on until its replacement is ready.
    Replace(Reason),
    Retire(Reason),
    RetireIfFree(Reason),
    BringBack,
    EndLingering(Reason),
    Kill(Reason),
    Report(Concern),
    Hold,
    LetGo,
    Assign(Duty),
    /// Its mold has until then to describe what it knows. With no time, the look is only for streams.
    Look(Option<Instant>),
    Pin(Option<String>),
    HandOver {
        is_known_free: bool,
    },
    ForgetReports,
    RunBeforeFork,
    CountFailedPromotion,
    /// It has the slot now, whose last worker had been idle since then.
    TakeSlot(Option<Instant>),
}

#[derive(Default)]
pub struct Steps(pub Vec<Step>);

impl Steps {
    pub fn push(&mut self, step: Step) {
        self.0.push(step);
    }

    pub fn act(&mut self, action: Action) {
        self.push(Step::Act(action));
    }

    pub fn log(&mut self, event: log::Event) {
        self.act(Action::Log(event));
    }

    pub fn change(&mut self, child: ChildId, change: Change) {
        self.push(Step::Change(child, change));
    }

    pub fn answer(&mut self, tickets: Vec<Ticket>, answer: &Result<String, String>) {
        for ticket in tickets {
            self.act(Action::Answer(ticket, answer.clone()));
        }
    }
}
