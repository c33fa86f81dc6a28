//! The present moment, and the actions that have been decided on.

use std::collections::VecDeque;
use std::time::Instant;

use super::messages::{Action, Ticket};
use crate::log;

pub struct Tick {
    pub now: Instant,
    actions: VecDeque<Action>,
    /// Something has happened that not every part has seen.
    has_news: bool,
}

impl Tick {
    pub fn new(now: Instant) -> Self {
        Self { now, actions: VecDeque::new(), has_news: true }
    }

    pub fn act(&mut self, action: Action) {
        self.has_news = true;
        self.actions.push_back(action);
    }

    pub fn log(&mut self, event: log::Event) {
        self.act(Action::Log(event));
    }

    pub fn answer(&mut self, tickets: Vec<Ticket>, answer: &Result<String, String>) {
        for ticket in tickets {
            self.act(Action::Answer(ticket, answer.clone()));
        }
    }

    /// Has every part look at the state again, if `changed`. Any action does that too.
    pub fn look_again(&mut self, changed: bool) {
        self.has_news |= changed;
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }
}
