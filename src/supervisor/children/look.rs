//! One look at what a worker would lose: its mold describes what it knows, and then `/proc` is read.
//!
//! ```text
//! Over → Asking → Reading → Over
//! ```
//!
//! A worker that is in a long request does not answer. It is then read all the same, for its streams.

use std::time::Instant;

use crate::child_id::ChildId;
use crate::fitness::Pin;
use crate::protocol::Order;
use crate::supervisor::messages::Action;
use crate::supervisor::tick::Tick;

#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub pins: Vec<Pin>,
    /// The mold had its say, so `pins` has more than streams.
    pub is_whole: bool,
    pub has_requests: bool,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Over,
    Asking {
        until: Instant,
    },
    Reading {
        is_whole: bool,
    },
}

#[derive(Debug, Default)]
pub struct Look {
    state: State,
    /// Tells this look's reading from that of one which it has replaced.
    number: u32,
    /// Orders that the worker has yet to answer. Only the last answer is about the present.
    unanswered: u32,
    /// Its mold knows the order `describe`.
    describes: bool,
    sight: Option<Sight>,
}

impl Look {
    pub fn new(describes: bool) -> Self {
        Self { describes, ..Self::default() }
    }

    /// Replaces any look that is under way. `until` is how long to wait for the mold.
    pub fn begin(&mut self, worker: ChildId, until: Instant, tick: &mut Tick) {
        if !self.describes {
            return self.read(worker, true, tick);
        }
        (self.state, self.sight) = (State::Asking { until }, None);
        self.unanswered += 1;
        tick.act(Action::Order(worker, Order::Describe));
    }

    /// Looks only at its streams, which does not disturb it.
    pub fn begin_with_streams(&mut self, worker: ChildId, tick: &mut Tick) {
        self.read(worker, false, tick);
    }

    /// Returns whether the notes that came before this answer are the ones to keep.
    pub fn described(&mut self, worker: ChildId, tick: &mut Tick) -> bool {
        self.unanswered = self.unanswered.saturating_sub(1);
        let is_awaited = self.unanswered == 0 && matches!(self.state, State::Asking { .. });
        if is_awaited {
            self.read(worker, true, tick);
        }
        is_awaited
    }

    pub fn advance(&mut self, worker: ChildId, tick: &mut Tick) {
        if self.deadline().is_some_and(|until| tick.now >= until) {
            self.read(worker, false, tick);
        }
    }

    /// `other_pins` is called if the mold's notes can be trusted.
    pub fn was_read(
        &mut self,
        number: u32,
        stream: Option<Pin>,
        has_requests: bool,
        other_pins: impl FnOnce() -> Vec<Pin>,
    ) {
        let State::Reading { is_whole } = self.state else { return };
        if number != self.number {
            return;
        }
        let mut pins = if is_whole { other_pins() } else { Vec::new() };
        pins.extend(stream);
        (self.state, self.sight) = (State::Over, Some(Sight { pins, is_whole, has_requests }));
    }

    /// What the last look has found, once it is over.
    pub fn sight(&self) -> Option<Sight> {
        self.sight.clone()
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let State::Asking { until } = self.state { Some(until) } else { None }
    }

    fn read(&mut self, worker: ChildId, is_whole: bool, tick: &mut Tick) {
        (self.state, self.sight) = (State::Reading { is_whole }, None);
        self.number = self.number.wrapping_add(1);
        tick.act(Action::Look { worker, number: self.number, is_whole });
    }
}
