//! Judges what belongs to one process, and only its mold can see: identities, buffers, paths and timers.

use std::time::{Duration, Instant};

use super::{Concern, Fitness, Note, Occasion, Pin, Subject, Weight, rules};
use crate::config::ForkSafety;
use crate::protocol::Holding;
use crate::routes::Route;

impl Fitness {
    /// Whether to have the worker's state sampled, now that it has served this many requests.
    ///
    /// What one worker shows holds for all, so only the first of a mold's workers to reach a count is asked.
    pub fn wants_sample(&mut self, requests: u64, is_watched: bool) -> bool {
        if requests.is_power_of_two() && requests > self.sampled_at.get() {
            self.sampled_at.set(requests);
            return true;
        }
        requests.is_power_of_two() && self.awaited.has_revivals()
            || is_watched && self.lessons.borrow().wants_blame
    }

    pub(super) fn judge_state(&self, occasion: Occasion, safety: &ForkSafety) -> Vec<Concern> {
        let mut concerns = Vec::new();
        for note in &self.notes {
            let holding = &note.holding;
            let found = match holding.kind.as_str() {
                "identity" => self.identity(note, occasion),
                "buffer" if !holding.has_sign("renewed") => self.buffer(holding),
                "path" => self.path(note, occasion),
                "timer" => Some((Subject::Timer { name: holding.id.clone() }, Weight::Obstacle)),
                _ => None,
            };
            if let Some((subject, weight)) = found.filter(|_| !is_allowed(holding, safety)) {
                let route = self.filled_by.get(&holding.id).cloned();
                let concern = Concern { route, ..Concern::new(subject, weight) };
                concerns.push(rules::with_origin(concern, Some(note), None));
            }
        }
        concerns
    }

    /// The buffers that an exit would lose.
    pub(super) fn buffer_pins(&self, safety: &ForkSafety) -> Vec<Pin> {
        let mut pins = Vec::new();
        for Note { holding, .. } in self.notes.iter().filter(|note| note.holding.kind == "buffer") {
            if self.buffer(holding).is_some() && !holding.has_sign("flushed") && !is_allowed(holding, safety)
            {
                let what = format!("entries in `{}`", holding.id);
                let route = self.filled_by.get(&holding.id).cloned();
                pins.push(Pin { what, id: 0, is_passing: holding.has_sign("consumed"), route });
            }
        }
        pins
    }

    fn identity(&self, note: &Note, occasion: Occasion) -> Option<(Subject, Weight)> {
        let holding = &note.holding;
        if self.lessons.borrow().recurs(&holding.id) {
            return None;
        }
        let variable = holding.place.clone();
        let weight = match variable {
            Some(_) => Weight::Obstacle,
            None if self.has_repeated(note.route.as_ref()) => Weight::Obstacle,
            None => occasion.weight_of_doubt()?,
        };
        let source = holding.name.clone().unwrap_or_default();
        Some((Subject::Identity { place: holding.id.clone(), source, variable }, weight))
    }

    fn buffer(&self, holding: &Holding) -> Option<(Subject, Weight)> {
        let evidence = self.lessons.borrow().drain_of(&holding.id).filter(|_| !holding.has_sign("empty"))?;
        let weight = if holding.has_sign("consumed") { Weight::Passing } else { Weight::Obstacle };
        Some((Subject::Buffer { variable: holding.id.clone(), evidence }, weight))
    }

    fn path(&self, note: &Note, occasion: Occasion) -> Option<(Subject, Weight)> {
        let ago = |millis: Option<u64>| note.heard.checked_sub(Duration::from_millis(millis?));
        let (made, written) = (ago(note.holding.made)?, ago(note.holding.written)?);
        // Where each request makes its own, the last one's needs no proof.
        let occasion =
            Occasion { wants_proof: occasion.wants_proof && !note.holding.has_sign("usual"), ..occasion };
        let weight = self.weigh_writing(made, written, note.route.as_ref(), occasion)?;
        Some((Subject::Rewritten { path: note.holding.id.clone() }, weight))
    }

    /// Of a path that the worker made in a request of `route`. Its forks would all write to that one.
    pub(super) fn weigh_writing(
        &self,
        made: Instant,
        written: Instant,
        route: Option<&Route>,
        occasion: Occasion,
    ) -> Option<Weight> {
        if self.history.shows_later_write(made, written) {
            return Some(Weight::Obstacle);
        }
        let was_left_alone = route.is_some_and(|route| self.history.has_served_since(route, written));
        if was_left_alone {
            return None;
        }
        // Its last request came too close to the write to be told from it.
        if route.is_some_and(|route| self.history.has_served_since(route, made)) {
            return Some(Weight::Obstacle);
        }
        occasion.weight_of_doubt()
    }

    fn has_repeated(&self, route: Option<&Route>) -> bool {
        route.is_some_and(|route| self.history.has_repeated(route))
    }
}

fn is_allowed(holding: &Holding, safety: &ForkSafety) -> bool {
    let names = [Some(&holding.id), holding.place.as_ref(), holding.line.as_ref(), holding.library.as_ref()];
    names.into_iter().flatten().any(|name| safety.allows_state(name))
}
