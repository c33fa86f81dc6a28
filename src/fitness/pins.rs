//! What a worker would lose if it were replaced now. Any of it *pins* the worker to its place in the pool.

use super::holdings::Key;
use super::rules::{self, name_and_place};
use super::{Fitness, Holdings, Lock, Note, Target, Thread, Wait, Weight};
use crate::config::{ForkSafety, Subprocesses};
use crate::protocol::Verdict;
use crate::routes::Route;

#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    /// In a few words, which are the same for its like in another worker.
    pub what: String,
    /// Tells it from its like in the same worker. It is 0 for streams, jobs and buffers.
    pub id: u64,
    /// It is work that will soon end, and may be that of a request which is still running.
    pub is_passing: bool,
    pub route: Option<Route>,
}

impl Pin {
    pub fn stream() -> Self {
        Self::new("an open stream".into(), 0, None)
    }

    /// Whether only a hook would end it within moments: it is no stream, no job and no passing work.
    pub fn is_lasting(&self) -> bool {
        self.id != 0 && !self.is_passing
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.what, self.id) == (&other.what, other.id)
    }

    fn new(what: String, id: u64, note: Option<&Note>) -> Self {
        let is_passing = note.is_some_and(|note| note.holding.verdict == Some(Verdict::Passing));
        Self { what, id, is_passing, route: note.and_then(|note| note.route.clone()) }
    }
}

fn is_of_grpc(thread: &Thread) -> bool {
    thread.library.as_ref().is_some_and(|library| library.contains("grpc"))
}

impl Fitness {
    /// By the notes that its mold has just sent.
    pub fn pins(&self, holdings: &Holdings, safety: &ForkSafety) -> Vec<Pin> {
        let mut pins = self.buffer_pins(safety);
        for note in self.notes.iter().filter(|note| note.holding.kind == "job") {
            pins.push(Pin::new(note.holding.name.clone().unwrap_or_else(|| "a job".into()), 0, Some(note)));
        }
        for thread in &holdings.threads {
            let note = self.note_on("thread", thread.id);
            let (name, place) = name_and_place(thread, note);
            // One that comes back in every worker, or that the user allows, is missed only while it has work in hand.
            let is_at_work = match rules::judge_thread(self, thread, safety).map(|concern| concern.weight) {
                None | Some(Weight::Warning) => false,
                Some(Weight::Passing) => true,
                // gRPC's own threads always have a timer set. A call that is under way has a thread of the app.
                Some(Weight::Obstacle) if place.is_none() && is_of_grpc(thread) => false,
                // A native library's loop waits for the app to call it. The app's own may be waiting for a reply.
                Some(Weight::Obstacle) => {
                    thread.wait == Wait::Other
                        || thread.wait == Wait::IdleLoop && place.is_some()
                        || note.is_some_and(|note| note.holding.has_sign("busy"))
                }
            };
            if is_at_work {
                let what = match place {
                    Some(place) => format!("a thread that was started at {place}"),
                    None => format!("the thread `{name}`"),
                };
                let serial = note.and_then(|note| note.holding.serial);
                let pin = Pin::new(what, serial.unwrap_or(thread.id as u64), note);
                pins.push(Pin {
                    is_passing: pin.is_passing || self.note_on("work", thread.id).is_some(),
                    ..pin
                });
            }
        }
        for child in holdings.children.iter().filter(|_| safety.subprocesses == Subprocesses::Refuse) {
            if !child.has_ended && self.verdict_on("child", child.pid) != Some(Verdict::Safe) {
                let what = format!("the child process `{}`", child.name);
                pins.push(Pin::new(what, child.pid as u64, self.note_on("child", child.pid)));
            }
        }
        for descriptor in &holdings.descriptors {
            // A shared lock, such as an open SQLite database has, gives the worker no role that another lacks.
            if let Target::File(file) = &descriptor.target
                && file.lock == Some(Lock::Exclusive)
                && self.verdict_on("file", &file.path) != Some(Verdict::Safe)
                && !self.heritage.locks.contains(&Key::Lock(descriptor.inode))
            {
                let note = self.note_on("file", &file.path).or(self.note_on("descriptor", descriptor.number));
                pins.push(Pin::new(format!("a lock on {}", file.path), descriptor.inode, note));
            }
        }
        pins
    }
}
