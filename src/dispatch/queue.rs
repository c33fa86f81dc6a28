//! A pool's waiting requests, in one line for each class of route.
//!
//! Of the lines that may go, the one with the oldest request does. So the queue is first come, first
//! served, until a line is held back or overloaded.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::actions::RequestId;
use super::job::{Arrival, Turn};
use super::overload::Overload;
use crate::routes::{Class, Route};

/// For each class, whether its requests may go to a worker now.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Admitted([bool; Class::ALL.len()]);

impl Admitted {
    pub const ALL: Self = Self([true; Class::ALL.len()]);

    pub fn by(admits: impl FnMut(Class) -> bool) -> Self {
        Self(Class::ALL.map(admits))
    }
}

/// Holds until the queue next changes.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    line: usize,
    index: usize,
}

#[derive(Default)]
struct Line {
    /// Oldest first.
    requests: VecDeque<Arrival>,
    overload: Overload,
}

#[derive(Default)]
pub struct Queue {
    lines: [Line; Class::ALL.len()],
    length: usize,
    /// How many of its requests would pin a worker.
    pinning: usize,
    /// `limits.queue_age`.
    pub most_age: Option<Duration>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn has_pinning(&self) -> bool {
        self.pinning > 0
    }

    pub fn line(&self, class: Class) -> &VecDeque<Arrival> {
        &self.lines[class as usize].requests
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.lines.iter().filter_map(|line| Some(line.requests.front()?.arrived)).min()
    }

    pub fn get(&self, place: Place) -> &Arrival {
        &self.lines[place.line].requests[place.index]
    }

    /// Puts a request where its age places it.
    pub fn add(&mut self, arrival: Arrival) {
        self.length += 1;
        self.pinning += usize::from(arrival.pins());
        let requests = &mut self.lines[arrival.line() as usize].requests;
        if requests.back().is_none_or(|newest| newest.arrived <= arrival.arrived) {
            requests.push_back(arrival);
        } else {
            requests.insert(requests.partition_point(|queued| queued.arrived < arrival.arrived), arrival);
        }
    }

    pub fn remove(&mut self, place: Place) -> Arrival {
        let (arrival, line) = (self.get(place).clone(), &mut self.lines[place.line]);
        line.requests.remove(place.index);
        if line.requests.is_empty() {
            line.overload.end();
        }
        self.length -= 1;
        self.pinning -= usize::from(arrival.pins());
        arrival
    }

    /// The first `room` requests of the line wait only for a CPU. Lets those go whose hold `is_over`, given when it
    /// began, and returns whether there were any.
    pub fn end_holds(
        &mut self,
        class: Class,
        room: usize,
        is_over: impl Fn(&Arrival, Instant) -> bool,
        now: Instant,
    ) -> bool {
        let line = &mut self.lines[class as usize];
        // Its oldest requests are no longer wanted.
        if line.overload.patience(now).is_some() {
            return false;
        }
        let mut due = Vec::new();
        for (index, arrival) in line.requests.iter_mut().enumerate().take(room) {
            match arrival.turn {
                Turn::HeldSince(since) if is_over(arrival, since) => due.push(index),
                Turn::Unheld => arrival.turn = Turn::HeldSince(now),
                _ => {}
            }
        }
        for &index in due.iter().rev() {
            let arrival = self.remove(Place { line: class as usize, index });
            self.add(Arrival { turn: Turn::Due, ..arrival });
        }
        !due.is_empty()
    }

    /// How many slow requests wait, and the oldest of them.
    pub fn slow(&self) -> (usize, Option<&Arrival>) {
        let lines = [Class::SlowWaiting, Class::SlowComputing].map(|class| self.line(class));
        let oldest = lines.iter().filter_map(|line| line.front()).min_by_key(|arrival| arrival.arrived);
        (lines[0].len() + lines[1].len(), oldest)
    }

    pub fn next(&self, admitted: Admitted, now: Instant) -> Option<Place> {
        self.next_among(admitted, 1, now, |_| true)
    }

    /// The request that is next among those that are `wanted`. It looks `depth` requests into each line.
    pub fn next_among(
        &self,
        admitted: Admitted,
        depth: usize,
        now: Instant,
        wanted: impl Fn(&Arrival) -> bool,
    ) -> Option<Place> {
        let next_of = |(number, line): (usize, &Line)| {
            let oldest = line.requests.front().filter(|_| admitted.0[number])?;
            let mut requests = line.requests.iter().enumerate();
            let (index, arrival) = if line.overload.passes_over(oldest.arrived, self.most_age, now) {
                requests.rev().take(depth).find(|(_, arrival)| wanted(arrival))?
            } else {
                requests.by_ref().take(depth).find(|(_, arrival)| wanted(arrival))?
            };
            Some(((arrival.arrived, arrival.request), Place { line: number, index }))
        };
        self.lines.iter().enumerate().filter_map(next_of).min_by_key(|&(age, _)| age).map(|(_, place)| place)
    }

    /// Of those that are `wanted`, among the last `depth` of each line.
    pub fn newest_among(&self, depth: usize, wanted: impl Fn(&Arrival) -> bool) -> Option<Place> {
        let newest_of = |(number, line): (usize, &Line)| {
            let (index, arrival) =
                line.requests.iter().enumerate().rev().take(depth).find(|(_, it)| wanted(it))?;
            Some(((arrival.arrived, arrival.request), Place { line: number, index }))
        };
        self.lines
            .iter()
            .enumerate()
            .filter_map(newest_of)
            .max_by_key(|&(age, _)| age)
            .map(|(_, place)| place)
    }

    /// The client has gone. Returns whether its request was in the queue. `is_evidence` if that may mean overload.
    pub fn abandon(&mut self, request: RequestId, is_evidence: bool, now: Instant) -> bool {
        let Some(place) = self.next_among(Admitted::ALL, usize::MAX, now, |it| it.request == request) else {
            return false;
        };
        if is_evidence {
            let arrived = self.get(place).arrived;
            self.lines[place.line].overload.gave_up(arrived, now);
        }
        self.remove(place);
        true
    }

    /// How long clients wait before they give up, if any line is overloaded.
    pub fn patience(&self, now: Instant) -> Option<Duration> {
        self.lines.iter().filter_map(|line| line.overload.patience(now)).max()
    }

    pub fn reclassify(&mut self, route: &Route, class: Class) {
        let (mut moved, mut overload) = (Vec::new(), None);
        for line in self.lines.iter_mut().filter(|line| !line.requests.is_empty()) {
            moved.extend(line.requests.iter().filter(|arrival| arrival.route == *route).cloned());
            line.requests.retain(|arrival| arrival.route != *route);
            if line.requests.is_empty() {
                overload = Some(std::mem::take(&mut line.overload));
            }
        }
        // The evidence goes with the requests that it is about.
        if let (Some(overload), line) = (overload, &mut self.lines[class as usize])
            && line.requests.is_empty()
        {
            line.overload = overload;
        }
        self.length -= moved.len();
        self.pinning -= moved.iter().filter(|arrival: &&Arrival| arrival.pins()).count();
        for arrival in moved {
            self.add(Arrival { class, ..arrival });
        }
    }

    pub fn pop_expired(&mut self, now: Instant) -> Option<RequestId> {
        let age = self.most_age?;
        let is_expired =
            |line: &Line| line.requests.front().is_some_and(|oldest| now >= oldest.arrived + age);
        let line = self.lines.iter().position(is_expired)?;
        Some(self.remove(Place { line, index: 0 }).request)
    }

    /// The newest of the longest line, so that a flood pushes out its own requests and no health check.
    pub fn pop_surplus(&mut self) -> Option<RequestId> {
        let line = (0..self.lines.len()).max_by_key(|&line| self.lines[line].requests.len())?;
        let index = self.lines[line].requests.len().checked_sub(1)?;
        Some(self.remove(Place { line, index }).request)
    }
}
