//! A thread is excused only by evidence that it comes back, and a new worker is checked for it.

use std::rc::Rc;

use super::holdings::Key;
use super::{Fitness, Holdings, Thread, rules};
use crate::config::ForkSafety;

/// The threads that were excused at a promotion.
#[derive(Debug, Default)]
pub struct Awaited {
    /// The places of those that a hook or a fork callback starts. A native thread's is empty.
    at_start: Vec<String>,
    /// Some are started by a request, once their library has noticed the fork.
    has_revivals: bool,
}

impl Awaited {
    pub fn has_revivals(&self) -> bool {
        self.has_revivals
    }
}

impl Fitness {
    pub(super) fn comes_back(&self, thread: &Thread) -> bool {
        let has_evidence =
            !self.has_gained(Key::Thread(thread.id)) || self.note_on("revival", thread.id).is_some();
        has_evidence && !self.lessons.borrow().was_absent(&self.place_of(thread))
    }

    /// The worker is about to be promoted with these.
    pub(super) fn await_threads(&mut self, holdings: &Holdings, safety: &ForkSafety) {
        let mut awaited = Awaited::default();
        for thread in &holdings.threads {
            let is_vouched_for = self.verdict_on("thread", thread.id).is_some();
            if is_vouched_for || rules::is_allowed(self, thread, safety) || !self.comes_back(thread) {
                continue;
            }
            if self.has_gained(Key::Thread(thread.id)) {
                awaited.has_revivals = true;
            } else {
                awaited.at_start.push(self.place_of(thread));
            }
        }
        self.awaited = Rc::new(awaited);
    }

    /// In a worker whose hooks have run: a thread that earlier workers in its slot had by now, and it lacks.
    pub fn missing_thread(&mut self, holdings: Option<&Holdings>, slot: u32) -> Option<String> {
        let present: Vec<_> = holdings?.threads.iter().map(|thread| self.place_of(thread)).collect();
        let mut lessons = self.lessons.borrow_mut();
        for place in &present {
            lessons.note_started(place, slot);
        }
        let is_missing = |place: &&String| !present.contains(place) && lessons.has_started(place, slot);
        let place = self.awaited.at_start.iter().find(is_missing)?;
        // A trial that has ended can undo nothing, and the pool must still get its workers.
        if lessons.was_absent(place) && self.refusals.get() >= MOST_REFUSALS {
            return None;
        }
        self.refusals.set(self.refusals.get() + 1);
        lessons.note_absent(place);
        Some(absence(place))
    }

    fn place_of(&self, thread: &Thread) -> String {
        let note = self.note_on("thread", thread.id);
        note.and_then(|note| note.holding.place.clone()).unwrap_or_default()
    }
}

/// Of one mold's workers, for a missing thread.
const MOST_REFUSALS: u32 = 4;

pub fn absence(place: &str) -> String {
    match place {
        "" => "a thread that earlier workers started with did not come back after the refork".into(),
        place => format!("the thread that is started at {place} did not come back after the refork"),
    }
}
