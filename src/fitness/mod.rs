//! Judges whether a fork can carry all that a worker has gained since it started. Does no I/O.
//!
//! The facts have two sources. The kernel shows the [`Holdings`], whatever made them, and whatever
//! the [`rules`] do not know to be safe is an obstacle. The mold adds notes: where a holding came
//! from, and whether an adapter deals with it. It also tells of the [`state`] in plain memory that belongs
//! to one process, which the kernel does not show.

mod blame;
mod concern;
mod findings;
mod history;
mod holdings;
mod lessons;
mod pins;
mod returns;
mod rules;
mod separation;
mod state;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use blame::Blame;
pub use concern::{Concern, Subject, Weight};
pub use findings::Findings;
use history::History;
use holdings::Key;
pub use holdings::{
    Access, Depth, Descriptor, File, Holdings, Lock, Mapping, Subprocess, Target, Thread, Wait,
};
use lessons::Lessons;
pub use pins::Pin;
use returns::Awaited;

use crate::config::{Connections, ForkSafety};
use crate::protocol::{Connection, Holding, Separation, UNKNOWN_ROUTE, Verdict};
use crate::routes::Route;

/// Of each kind of fact about one process, so that no mold can fill the monitor.
const MOST_FACTS: usize = 4096;
/// Well under the descriptors that are looked at, so that a process with more than those still counts as leaking.
const MOST_SAFE_DESCRIPTORS: usize = 16_384;

/// What a lineage's processes all share, as they would under plain preforking.
#[derive(Clone, Debug, Default)]
struct Heritage {
    /// Inodes of connections: the boot's, the mold hooks' and those that the user keeps.
    connections: FxHashSet<u64>,
    locks: FxHashSet<Key>,
    descriptors: usize,
}

#[derive(Debug)]
struct Note {
    holding: Holding,
    route: Option<Route>,
    heard: Instant,
}

/// The circumstances of a promotion.
#[derive(Clone, Copy, Debug)]
pub struct Occasion {
    /// When the worker was forked.
    pub born: Instant,
    /// What a route's only request has left counts until a second request shows it to be harmless.
    pub wants_proof: bool,
}

impl Occasion {
    fn weight_of_doubt(self) -> Option<Weight> {
        self.wants_proof.then_some(Weight::Passing)
    }
}

/// What one process holds, and where each thing came from.
#[derive(Debug, Default)]
pub struct Fitness {
    heritage: Rc<Heritage>,
    lessons: Rc<RefCell<Lessons>>,
    awaited: Rc<Awaited>,
    /// Among one mold's workers: the most requests after which one was sampled, and how many lacked a thread.
    sampled_at: Rc<Cell<u64>>,
    refusals: Rc<Cell<u32>>,
    /// What it held when its hooks had run. `None` if that could not be seen.
    at_start: Option<FxHashSet<Key>>,
    /// What it gained from then until it was ready: what an ASGI lifespan has made.
    of_start_up: FxHashSet<Key>,
    /// Its forks get their own files and datagram sockets.
    pub separates: bool,
    /// As of when it was judged or, in a mold, of when its worker was.
    separations: Vec<Separation>,
    /// Its mold knows the order `sample`.
    pub samples: bool,
    notes: Vec<Note>,
    /// The notes that vouch for a descriptor, by its number. Each websocket has one, so they may be many.
    safe_descriptors: FxHashMap<String, Note>,
    /// As its mold named them, each with whether its parent holds it too.
    connections: Vec<(Connection, bool)>,
    /// Inodes of connections that an adapter can do without.
    severable: FxHashSet<u64>,
    /// Inodes of the descriptors that it had when it was last judged.
    judged: FxHashSet<u64>,
    blame: Blame,
    /// The route after which a sample first showed each buffer or timer.
    filled_by: FxHashMap<String, Route>,
    history: History,
}

/// What a generation-0 mold holds at the end of its boot.
pub struct Boot {
    pub concerns: Vec<Concern>,
    /// It has threads, children or locks that would be lost with it.
    pub must_stay: bool,
}

impl Fitness {
    /// For a fork of this process.
    pub fn bequeath(&self) -> Self {
        Self {
            heritage: self.heritage.clone(),
            lessons: self.lessons.clone(),
            awaited: self.awaited.clone(),
            sampled_at: self.sampled_at.clone(),
            refusals: self.refusals.clone(),
            severable: self.severable.clone(),
            separations: self.separations.clone(),
            ..Self::default()
        }
    }

    /// For its next fork.
    pub fn separations(&self) -> &[Separation] {
        &self.separations
    }

    /// Returns why the worker has failed, if a thread that was expected back in it has not come.
    pub fn note(&mut self, holding: Holding, route: Option<Route>, heard: Instant) -> Option<String> {
        self.lessons.borrow_mut().learn(&holding);
        if holding.kind == "absence" {
            self.lessons.borrow_mut().note_absent(&holding.id);
            return Some(returns::absence(&holding.id));
        }
        if let Some(after) = &holding.after {
            if after != UNKNOWN_ROUTE && !holding.has_sign("empty") && self.filled_by.len() < MOST_FACTS {
                self.filled_by.entry(holding.id).or_insert_with(|| Route::new(after.as_str()));
            }
        } else if holding.kind == "descriptor" && holding.verdict == Some(Verdict::Safe) {
            if self.safe_descriptors.len() < MOST_SAFE_DESCRIPTORS {
                self.safe_descriptors.insert(holding.id.clone(), Note { holding, route, heard });
            }
        } else if self.notes.len() < MOST_FACTS && !holding.has_sign("recurs") {
            self.notes.push(Note { holding, route, heard });
        }
        None
    }

    pub fn connected(&mut self, connection: Connection, inherited: bool) {
        if self.connections.len() < MOST_FACTS {
            self.connections.push((connection, inherited));
        }
    }

    /// The mold is about to say anew what it knows.
    pub fn forget_reports(&mut self) {
        (self.notes, self.safe_descriptors, self.connections) = Default::default();
    }

    /// In a new worker: the descriptors of connections that its mold's own threads have opened.
    pub fn strays(&mut self, safety: &ForkSafety) -> Vec<i32> {
        let inherited = self.take_unshared_connections();
        let unwanted =
            inherited.iter().filter(|each| safety.connections_for(&each.peer) != Connections::Keep);
        unwanted.map(|connection| connection.fd).collect()
    }

    /// In a new mold: the descriptors to sever, or a connection that was opened after its parent was judged.
    pub fn admit(&mut self, safety: &ForkSafety) -> Result<Vec<i32>, Subject> {
        let mut sever = Vec::new();
        for Connection { fd, inode, peer } in self.take_unshared_connections() {
            match safety.connections_for(&peer) {
                Connections::Keep => _ = Rc::make_mut(&mut self.heritage).connections.insert(inode),
                Connections::Sever => sever.push(fd),
                Connections::Refuse if self.severable.contains(&inode) => sever.push(fd),
                choice => return Err(Subject::Connection { peer, choice }),
            }
        }
        Ok(sever)
    }

    fn take_unshared_connections(&mut self) -> Vec<Connection> {
        let inherited = self.connections.drain(..).filter(|(_, inherited)| *inherited).map(|(each, _)| each);
        inherited.filter(|connection| !self.heritage.connections.contains(&connection.inode)).collect()
    }

    /// A generation-0 mold is ready.
    pub fn booted(&mut self, holdings: Option<&Holdings>) -> Boot {
        let boot = rules::judge_boot(self, holdings);
        let heritage = Rc::make_mut(&mut self.heritage);
        if let Some(holdings) = holdings {
            heritage.locks = holdings.descriptors.iter().filter_map(Descriptor::lock).collect();
            heritage.descriptors = holdings.descriptors.len();
        }
        self.molded(holdings);
        boot
    }

    /// A mold is ready. The connections that it has named are for all its forks.
    pub fn molded(&mut self, holdings: Option<&Holdings>) {
        self.separations =
            separation::in_mold(&self.separations, holdings, |fd| self.note_on("shared", fd).is_some());
        let named = self.connections.iter().map(|(connection, _)| connection.inode);
        Rc::make_mut(&mut self.heritage).connections.extend(named);
        self.severable.clear();
        self.sampled_at = Rc::default();
        self.refusals = Rc::default();
        self.forget_reports();
    }

    /// A worker holds all that its forks will make anew for themselves.
    pub fn started(&mut self, holdings: Option<&Holdings>) {
        self.at_start = holdings.map(|holdings| holdings.keys().collect());
    }

    /// A worker has gone on starting since, and is now ready.
    pub fn started_up(&mut self, holdings: Option<&Holdings>) {
        self.of_start_up =
            holdings.into_iter().flat_map(Holdings::keys).filter(|&key| self.has_gained(key)).collect();
    }

    /// The worker has answered a request that it was sent then.
    pub fn answered(&mut self, sent: Instant, route: &Route) {
        self.history.add(sent, route);
    }

    /// The worker has run one request of this route, and no other since the last glance.
    pub fn glanced(&mut self, holdings: &Holdings, route: &Route) {
        let is_new = |key: &Key| self.at_start.as_ref().is_some_and(|at_start| !at_start.contains(key));
        self.blame.glanced(holdings.keys().filter(is_new).take(MOST_FACTS), route);
    }

    /// All that is worth telling about a worker that is prepared to fork.
    pub fn judge(
        &mut self,
        holdings: Option<&Holdings>,
        occasion: Occasion,
        safety: &ForkSafety,
    ) -> Vec<Concern> {
        let Some(holdings) = holdings.filter(|_| self.at_start.is_some()) else {
            return vec![Concern::new(Subject::Unseen, Weight::Obstacle)];
        };
        let is_safe = |each: &&Descriptor| self.verdict_on("descriptor", each.number) == Some(Verdict::Safe);
        self.severable = holdings.descriptors.iter().filter(is_safe).map(|each| each.inode).collect();
        let is_left =
            |each: &Descriptor| ["shared", "paired"].iter().any(|it| self.note_on(it, each.number).is_some());
        self.separations = separation::of(holdings, is_left);
        let mut concerns = self.judge_state(occasion, safety);
        self.lessons.borrow_mut().wants_blame |= concerns.iter().any(|concern| concern.route.is_none());
        let mut by_rules = rules::judge_worker(self, holdings, occasion, safety);
        self.judged = holdings.descriptors.iter().map(|each| each.inode).collect();
        // There will be no second look, so its new connections count now.
        if by_rules.iter().any(|concern| concern.weight > Weight::Passing) {
            by_rules = rules::judge_worker(self, holdings, occasion, safety);
        }
        concerns.extend(by_rules);
        if concerns.iter().all(|concern| concern.weight == Weight::Warning) {
            self.await_threads(holdings, safety);
        }
        concerns
    }

    fn note_on(&self, kind: &str, id: impl ToString) -> Option<&Note> {
        let id = id.to_string();
        let about = || self.notes.iter().filter(|note| note.holding.kind == kind && note.holding.id == id);
        let vouching = self.safe_descriptors.get(&id).filter(|_| kind == "descriptor");
        about().find(|note| note.holding.verdict.is_some()).or(vouching).or(about().next())
    }

    fn verdict_on(&self, kind: &str, id: impl ToString) -> Option<Verdict> {
        self.note_on(kind, id)?.holding.verdict
    }

    /// Threads that are no obstacle run on after the mold has had its say, and may connect just then.
    fn may_be_sending(&self, connection: &Descriptor) -> bool {
        let is_safe_thread =
            |it: &Note| it.holding.kind == "thread" && it.holding.verdict == Some(Verdict::Safe);
        self.note_on("descriptor", connection.number).is_none()
            && self.notes.iter().any(is_safe_thread)
            && !self.judged.contains(&connection.inode)
    }

    fn has_gained(&self, key: Key) -> bool {
        self.at_start.as_ref().is_none_or(|at_start| !at_start.contains(&key))
    }
}

#[cfg(test)]
mod tests;
