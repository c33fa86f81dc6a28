//! What is known to be safe. All else that a worker has gained is an obstacle.

use std::time::Instant;

use super::history::TICK;
use super::holdings::Key;
use super::{
    Access, Boot, Concern, Descriptor, File, Fitness, Holdings, Mapping, Note, Occasion, Subject, Target,
    Thread, Weight,
};
use crate::config::{Connections, ForkSafety, Subprocesses, Threads};
use crate::protocol::Verdict;
use crate::routes::Route;

/// The allocator restarts them, or does without.
const ALLOCATOR_THREAD: &str = "jemalloc_bg_thd";
/// Every fork copies an unlinked file.
pub const LARGEST_COPY: u64 = 64 << 20;
/// Descriptors beyond the boot's that a mold may have, and at most an eighth of the limit on them.
const MOST_DESCRIPTORS: u64 = 256;
/// A worker's channels, and what it waits with.
const OWN_DESCRIPTORS: usize = 8;

pub fn judge_boot(fitness: &Fitness, holdings: Option<&Holdings>) -> Boot {
    let is_safe = |kind, id| fitness.verdict_on(kind, id) == Some(Verdict::Safe);
    let shared = fitness.connections.iter().filter(|(connection, _)| !is_safe("descriptor", connection.fd));
    let connections = shared.map(|(connection, _)| connection.peer.clone());
    let mut concerns: Vec<_> =
        connections.map(|peer| Concern::new(Subject::BootConnection { peer }, Weight::Warning)).collect();
    let Some(holdings) = holdings else { return Boot { concerns, must_stay: true } };
    let holds_lock = |descriptor: &Descriptor| match &descriptor.target {
        Target::File(file) if fitness.verdict_on("file", &file.path) == Some(Verdict::Safe) => false,
        _ => descriptor.lock().is_some(),
    };
    let mut must_stay =
        holdings.children.iter().any(|child| !child.has_ended && !is_safe("child", child.pid))
            || holdings.descriptors.iter().any(holds_lock);
    for thread in
        holdings.threads.iter().filter(|each| each.name != ALLOCATOR_THREAD && !is_safe("thread", each.id))
    {
        must_stay = true;
        let note = fitness.note_on("thread", thread.id);
        let (name, place) = name_and_place(thread, note);
        let concern = Concern::new(Subject::BootThread { name, place }, Weight::Warning);
        concerns.push(with_origin(concern, note, thread.library.as_ref()));
    }
    Boot { concerns, must_stay }
}

pub fn judge_worker(
    fitness: &Fitness,
    holdings: &Holdings,
    occasion: Occasion,
    safety: &ForkSafety,
) -> Vec<Concern> {
    let judge = Judge { fitness, safety };
    let mut concerns: Vec<_> = holdings.threads.iter().filter_map(|thread| judge.thread(thread)).collect();
    if safety.subprocesses == Subprocesses::Refuse {
        concerns.extend(holdings.children.iter().filter_map(|child| {
            let note = fitness.note_on("child", child.pid);
            let name = note.and_then(|note| note.holding.name.clone()).unwrap_or_else(|| child.name.clone());
            let subject =
                if child.has_ended { Subject::EndedChild { name } } else { Subject::Subprocess { name } };
            judge.concern(subject, Weight::Obstacle, Key::Child(child.pid), note)
        }));
    }
    // A file that is older than the worker, and that it has mapped, is one that all workers share anyway.
    let is_old = |mapping: &&Mapping| predates_worker(mapping.made, occasion);
    let is_common = |inode| holdings.mappings.iter().filter(is_old).any(|mapping| mapping.inode == inode);
    for descriptor in &holdings.descriptors {
        if descriptor.lock().is_some() || !is_common(descriptor.inode) {
            concerns.extend(judge.descriptor(descriptor, occasion));
        }
    }
    for mapping in &holdings.mappings {
        if is_common(mapping.inode) || !fitness.has_gained(Key::Mapping(mapping.inode)) {
            continue;
        }
        let (subject, note) =
            (Subject::Mapping { path: mapping.path.clone() }, fitness.note_on("file", &mapping.path));
        concerns.extend(judge.concern(subject, Weight::Obstacle, Key::Mapping(mapping.inode), note));
    }
    for note in fitness.notes.iter().filter(|note| note.holding.kind == "library") {
        let name = note.holding.library.clone().unwrap_or_else(|| "a library".into());
        let state = note.holding.name.clone().unwrap_or_else(|| "state that a fork cannot carry".into());
        let concern = weigh(Weight::Obstacle, Some(note))
            .map(|weight| Concern::new(Subject::Library { name, state }, weight));
        concerns.extend(concern.map(|concern| with_origin(concern, Some(note), None)));
    }
    if let Some(path) = holdings.old_jemalloc.clone().filter(|_| !safety.allows_library("jemalloc")) {
        concerns.push(Concern::new(Subject::OldJemalloc { path }, Weight::Obstacle));
    }
    let most = holdings.descriptor_limit.map_or(MOST_DESCRIPTORS, |limit| MOST_DESCRIPTORS.min(limit / 8));
    let handed_down = holdings.descriptors.iter().filter(|each| !judge.leads_to_client(each)).count();
    let count = handed_down.saturating_sub(fitness.heritage.descriptors + OWN_DESCRIPTORS);
    if count as u64 > most {
        concerns.push(Concern::new(Subject::Leak { count, most }, Weight::Obstacle));
    }
    concerns
}

/// By the user, or as the allocator's.
pub fn is_allowed(fitness: &Fitness, thread: &Thread, safety: &ForkSafety) -> bool {
    let note = fitness.note_on("thread", thread.id);
    let (name, place) = name_and_place(thread, note);
    let library = note.and_then(|note| note.holding.library.as_ref()).or(thread.library.as_ref());
    thread.name == ALLOCATOR_THREAD
        || safety.allows_thread(&name, place.as_ref().or(library).map(String::as_str))
}

pub fn judge_thread(fitness: &Fitness, thread: &Thread, safety: &ForkSafety) -> Option<Concern> {
    Judge { fitness, safety }.thread(thread)
}

struct Judge<'a> {
    fitness: &'a Fitness,
    safety: &'a ForkSafety,
}

impl Judge<'_> {
    /// The socket of a websocket or a hijack. Its mold vouches for it, since a fork closes it.
    fn leads_to_client(&self, descriptor: &Descriptor) -> bool {
        matches!(descriptor.target, Target::Socket)
            && self.fitness.verdict_on("descriptor", descriptor.number) == Some(Verdict::Safe)
            && !self.fitness.connections.iter().any(|(connection, _)| connection.inode == descriptor.inode)
    }

    fn thread(&self, thread: &Thread) -> Option<Concern> {
        let (key, note) = (Key::Thread(thread.id), self.fitness.note_on("thread", thread.id));
        let (name, place) = name_and_place(thread, note);
        let is_doubted = note.is_some_and(|note| note.holding.verdict.is_some());
        let is_excused =
            self.fitness.comes_back(thread) && !is_doubted || is_allowed(self.fitness, thread, self.safety);
        let is_working = self.fitness.note_on("work", thread.id).is_some();
        let weight = match self.safety.threads {
            _ if is_excused && !is_working => return None,
            Threads::Ignore => Weight::Warning,
            Threads::Refuse if is_excused => Weight::Passing,
            Threads::Refuse => Weight::Obstacle,
        };
        // A native thread often has only the interpreter's name, and a mold knows no place for it.
        let alias = thread.library.as_ref().filter(|_| place.is_none());
        let concern = self.concern(Subject::Thread { name, place }, weight, key, note)?;
        Some(with_origin(concern, note, alias))
    }

    fn descriptor(&self, descriptor: &Descriptor, occasion: Occasion) -> Option<Concern> {
        let fitness = self.fitness;
        let (key, note) = (descriptor.key(), fitness.note_on("descriptor", descriptor.number));
        let named = fitness.connections.iter().find(|(connection, _)| connection.inode == descriptor.inode);
        let for_children = self.safety.subprocesses == Subprocesses::Keep;
        let (subject, weight) = match (&descriptor.target, named) {
            (Target::File(file), _) => return self.file(descriptor, file, note, occasion),
            (Target::Connection(peer), _) | (_, Some((crate::protocol::Connection { peer, .. }, _))) => {
                if fitness.heritage.connections.contains(&descriptor.inode) {
                    return None;
                }
                let choice = self.safety.connections_for(peer);
                let weight = match choice {
                    Connections::Refuse if fitness.may_be_sending(descriptor) => Weight::Passing,
                    Connections::Refuse => Weight::Obstacle,
                    _ => Weight::Warning,
                };
                (Subject::Connection { peer: peer.clone(), choice }, weight)
            }
            _ if fitness.verdict_on("descriptor", descriptor.number) == Some(Verdict::Unsafe) => {
                let name = note.and_then(|note| note.holding.name.clone());
                (Subject::Special { name: name.unwrap_or_else(|| "unknown".into()) }, Weight::Obstacle)
            }
            _ if !fitness.has_gained(key) => return None,
            (Target::Stateless | Target::Directory, _) => return None,
            (Target::Datagram { is_named }, _)
                if *is_named || fitness.note_on("paired", descriptor.number).is_some() =>
            {
                (Subject::Special { name: "named or paired datagram socket".into() }, Weight::Obstacle)
            }
            (Target::Datagram { .. }, _) if fitness.separates => return None,
            (Target::Pipe | Target::Socket, _) if for_children => return None,
            (Target::Pipe, _) => (Subject::Pipe, Weight::Obstacle),
            (Target::Socket | Target::Datagram { .. }, _) => {
                (Subject::Special { name: "socket".into() }, Weight::Obstacle)
            }
            (Target::Special(name), _) => (Subject::Special { name: name.clone() }, Weight::Obstacle),
        };
        self.concern(subject, weight, key, note)
    }

    fn file(
        &self,
        descriptor: &Descriptor,
        file: &File,
        note: Option<&Note>,
        occasion: Occasion,
    ) -> Option<Concern> {
        let (fitness, path) = (self.fitness, file.path.clone());
        let note = fitness.note_on("file", &file.path).or(note);
        if let Some(lock) = descriptor.lock().filter(|lock| !fitness.heritage.locks.contains(lock)) {
            return self.concern(Subject::Lock { path }, Weight::Obstacle, lock, note);
        }
        let key = descriptor.key();
        let (subject, weight) = match () {
            () if !fitness.has_gained(key) || file.access == Access::Append => return None,
            () if !fitness.separates || file.is_closed_to_forks => {
                (Subject::SharedPosition { path }, Weight::Obstacle)
            }
            () if file.unlinked && file.bytes > LARGEST_COPY => {
                (Subject::LargeUnlinked { path }, Weight::Obstacle)
            }
            () if file.unlinked || file.access == Access::Read => return None,
            // One that is older than the worker is not its own.
            () if file.is_database && predates_worker(file.made, occasion) => return None,
            () => {
                let written = file.written.filter(|&written| written + TICK > occasion.born)?;
                let made = file.made.unwrap_or(occasion.born);
                let weight = fitness.weigh_writing(made, written, self.route(key, note), occasion)?;
                (Subject::Rewritten { path }, weight)
            }
        };
        self.concern(subject, weight, key, note)
    }

    /// `None` if the mold vouches for it.
    fn concern(&self, subject: Subject, weight: Weight, key: Key, note: Option<&Note>) -> Option<Concern> {
        let concern = with_origin(Concern::new(subject, weigh(weight, note)?), note, None);
        let is_of_start_up = self.fitness.of_start_up.contains(&key);
        Some(Concern {
            route: self.route(key, note).filter(|_| !is_of_start_up).cloned(),
            is_of_start_up,
            ..concern
        })
    }

    fn route<'a>(&'a self, key: Key, note: Option<&'a Note>) -> Option<&'a Route> {
        note.and_then(|note| note.route.as_ref()).or(self.fitness.blame.of(key))
    }
}

fn predates_worker(made: Option<Instant>, occasion: Occasion) -> bool {
    made.is_some_and(|made| made + TICK < occasion.born)
}

fn weigh(by_the_rules: Weight, note: Option<&Note>) -> Option<Weight> {
    match note.and_then(|note| note.holding.verdict) {
        Some(Verdict::Safe) => None,
        Some(Verdict::Passing) => Some(by_the_rules.min(Weight::Passing)),
        _ => Some(by_the_rules),
    }
}

pub fn name_and_place(thread: &Thread, note: Option<&Note>) -> (String, Option<String>) {
    let name = note.and_then(|note| note.holding.name.clone()).unwrap_or_else(|| thread.name.clone());
    (name, note.and_then(|note| note.holding.place.clone()))
}

pub fn with_origin(concern: Concern, note: Option<&Note>, native_library: Option<&String>) -> Concern {
    let Some(Note { holding, route, .. }) = note else {
        return Concern { library: native_library.cloned(), ..concern };
    };
    Concern {
        library: holding.library.as_ref().or(native_library).cloned(),
        line: holding.line.clone(),
        advice: holding.advice.clone(),
        route: route.clone().or(concern.route),
        ..concern
    }
}
