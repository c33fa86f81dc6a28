//! One thing that a fork shares or loses, and how to tell the user of it.

use bytesize::ByteSize;

use super::rules::LARGEST_COPY;
use crate::config::Connections;
use crate::protocol::HookSyntax;
use crate::routes::Route;
use crate::status::Finding;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Weight {
    Warning,
    /// It stops this promotion, and will probably be gone at the next try.
    Passing,
    Obstacle,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Thread {
        name: String,
        place: Option<String>,
    },
    BootThread {
        name: String,
        place: Option<String>,
    },
    Mutex {
        name: String,
        place: Option<String>,
    },
    Subprocess {
        name: String,
    },
    EndedChild {
        name: String,
    },
    Identity {
        place: String,
        /// What was asked for there.
        source: String,
        /// Where the value was found.
        variable: Option<String>,
    },
    Buffer {
        variable: String,
        evidence: String,
    },
    Timer {
        name: String,
    },
    Connection {
        peer: String,
        choice: Connections,
    },
    BootConnection {
        peer: String,
    },
    Pipe,
    Special {
        name: String,
    },
    Lock {
        path: String,
    },
    Mapping {
        path: String,
    },
    Rewritten {
        path: String,
    },
    SharedPosition {
        path: String,
    },
    LargeUnlinked {
        path: String,
    },
    Leak {
        count: usize,
        most: u64,
    },
    Library {
        name: String,
        state: String,
    },
    OldJemalloc {
        path: String,
    },
    Marked {
        reason: String,
    },
    /// `/proc` did not show the worker.
    Unseen,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Concern {
    pub subject: Subject,
    pub weight: Weight,
    pub library: Option<String>,
    /// In the app's own code.
    pub line: Option<String>,
    pub route: Option<Route>,
    /// The worker had it before its first request, from an ASGI lifespan.
    pub is_of_start_up: bool,
    /// An adapter's, which goes before the general advice.
    pub advice: Option<String>,
}

impl Concern {
    pub fn new(subject: Subject, weight: Weight) -> Self {
        Self { subject, weight, library: None, line: None, route: None, is_of_start_up: false, advice: None }
    }

    /// Whether a fresh worker that is kept from some routes could be free of it.
    pub fn comes_from_requests(&self) -> bool {
        match self.subject {
            Subject::OldJemalloc { .. } | Subject::Leak { .. } | Subject::Unseen => false,
            // `/proc` does not show it, so no heir could tell which route to blame.
            Subject::Library { .. } => self.route.is_some(),
            _ => !self.is_of_start_up,
        }
    }

    /// What makes it the same obstacle when it comes again, in any worker and on any route.
    pub fn identity(&self) -> String {
        let (kind, subject, _) = self.subject.describe();
        match (&self.subject, &self.line) {
            // The threads of one pool differ only by their numbers.
            (
                Subject::Thread { place, .. }
                | Subject::BootThread { place, .. }
                | Subject::Mutex { place, .. },
                _,
            ) => {
                let family: String = subject.chars().filter(|letter| !letter.is_ascii_digit()).collect();
                format!("{kind} {family} {place:?} {:?} {}", self.library, self.weight > Weight::Warning)
            }
            // Each worker has its own name for a temporary file.
            (
                Subject::Rewritten { .. } | Subject::Subprocess { .. } | Subject::EndedChild { .. },
                Some(line),
            ) => format!("{kind} {line}"),
            // One pool of processes has several semaphores, each with a random name.
            (Subject::Mapping { path }, _) if path.starts_with("/dev/shm/sem.") => "semaphore".into(),
            (Subject::Identity { place, .. }, _) => format!("{kind} {place}"),
            _ => format!("{kind} {subject}"),
        }
    }

    pub fn finding(&self, hooks: &HookSyntax) -> Finding {
        let (kind, subject, mut detail) = self.subject.describe();
        let origin = [
            self.library
                .as_ref()
                .filter(|&library| *library != subject)
                .map(|library| format!("from {library}")),
            self.line.as_ref().filter(|&line| !detail.contains(line)).map(|line| format!("by way of {line}")),
            self.route.as_ref().map(|route| format!("on {route}")),
            self.is_of_start_up.then(|| "from the lifespan's start-up".into()),
        ];
        let origin: Vec<_> = origin.into_iter().flatten().collect();
        if !origin.is_empty() {
            detail += &format!(" ({})", origin.join(", "));
        }
        let mut fix = self.advice.clone().unwrap_or_else(|| self.general_advice(hooks));
        if let (Subject::Thread { name, place }, Weight::Obstacle) = (&self.subject, self.weight) {
            let file = place.as_deref().map(crate::config::file_of);
            let own_name = name.chars().any(char::is_alphabetic) && !name.starts_with("Thread-");
            // A native thread often has only the interpreter's name.
            let native = self.library.as_deref().filter(|_| place.is_none() && !name.contains(' '));
            let entry = native.or(file.filter(|_| !own_name)).unwrap_or(name);
            fix = format!(
                "{}. If it is started again wherever it is missing, add `allow_threads: [{entry:?}]` under fork_safety",
                fix.trim_end_matches('.')
            );
        }
        Finding {
            kind: kind.into(),
            subject,
            detail,
            fix,
            blocks: self.weight > Weight::Warning,
            library: self.library.clone(),
            line: self.line.clone(),
            route: self.route.as_ref().map(Route::to_string),
        }
    }

    fn general_advice(&self, hooks: &HookSyntax) -> String {
        let before_fork = hook("before_fork", &hooks.before_fork);
        match &self.subject {
            Subject::Thread { .. } => {
                format!("Start it in {}, or stop it in {before_fork}", hook("after_worker_fork", &hooks.after_worker_fork))
            }
            Subject::BootThread { .. } => {
                format!("If each worker needs one, start it in {}", hook("after_worker_fork", &hooks.after_worker_fork))
            }
            Subject::Mutex { .. } => {
                "Hold it only inside the app's no-fork guard, or stop its thread in `before_fork`".into()
            }
            Subject::Subprocess { .. } | Subject::Pipe => format!(
                "End it and forget it in {before_fork}. If all workers can share it, set fork_safety.subprocesses to `keep`"
            ),
            Subject::Connection { choice: Connections::Refuse, .. } => {
                format!("Close it in {before_fork}, or choose `sever` or `keep` for it under fork_safety.peers")
            }
            Subject::BootConnection { .. } => {
                format!("Connect on first use, or close it in {}", hook("after_mold_fork", &hooks.after_mold_fork))
            }
            Subject::Lock { .. } => format!("Close the file or database in {before_fork}"),
            Subject::Rewritten { .. } => {
                format!("Make one for each request, or close it and forget it in {before_fork}")
            }
            Subject::EndedChild { .. } => "Wait for it in the request that starts it".into(),
            Subject::Identity { place, variable, .. } => format!(
                "Make it in {}. Only if all workers may have the same one, add `allow_state: [{:?}]` under fork_safety",
                hook("after_worker_fork", &hooks.after_worker_fork),
                variable.as_ref().unwrap_or(place)
            ),
            Subject::Buffer { variable, .. } => format!(
                "Flush it in {before_fork}, and at the exit. Only if its entries may be copied and lost, add \
                 `allow_state: [{variable:?}]` under fork_safety"
            ),
            Subject::Timer { .. } => format!("Set it in {}", hook("after_worker_fork", &hooks.after_worker_fork)),
            Subject::Leak { .. } => "Close what requests open".into(),
            Subject::OldJemalloc { .. } => {
                "Use jemalloc 5.3, or if the app starts no threads, add `jemalloc` to fork_safety.allow_libraries".into()
            }
            Subject::Marked { .. } => "Mark a worker only on the routes that need it, so that the heir stays fit".into(),
            Subject::Unseen => "Let the app run as the monitor's user, and leave it dumpable".into(),
            _ => format!("Close it in {before_fork}"),
        }
    }
}

impl Subject {
    /// From a mold's `finding` report.
    pub fn lost_in_fork(kind: &str, name: String, place: Option<String>) -> Option<Self> {
        match kind {
            "thread" => Some(Self::Thread { name, place }),
            "mutex" => Some(Self::Mutex { name, place }),
            _ => None,
        }
    }

    /// The kind, the subject and the detail of its finding.
    fn describe(&self) -> (&'static str, String, String) {
        let at = |verb, place: &Option<String>| {
            place.as_ref().map_or(String::new(), |at| format!(", {verb} at {at},"))
        };
        let holds = |what: &str| format!("a worker holds {what}, which its forks would share");
        let (kind, subject, detail): (_, &str, _) = match self {
            Self::Thread { name, place } => (
                "thread",
                name,
                format!("`{name}`{} is a thread that no fork inherits", at("started", place)),
            ),
            Self::BootThread { name, place } => (
                "thread",
                name,
                format!("`{name}`{} is a thread of the boot, and runs in no worker", at("started", place)),
            ),
            Self::Mutex { name, place } => (
                "mutex",
                name,
                format!(
                    "`{name}`{} is held at the fork by a thread that no fork inherits",
                    at("found", place)
                ),
            ),
            Self::Subprocess { name } => ("subprocess", name, holds(&format!("the child process `{name}`"))),
            Self::EndedChild { name } => (
                "subprocess",
                name,
                format!("the child process `{name}` has ended, and no fork could learn its exit status"),
            ),
            Self::Identity { place, source, variable } => {
                let detail = match variable {
                    Some(name) => {
                        format!("`{name}` keeps {source} from {place}, and every fork would have the same")
                    }
                    None => format!(
                        "only one request has asked for {source} at {place}, and if it kept that, every fork would \
                         have the same"
                    ),
                };
                ("identity", variable.as_ref().unwrap_or(place), detail)
            }
            Self::Buffer { variable, evidence } => (
                "buffer",
                variable,
                format!("`{variable}` has entries that every fork would copy, and {evidence}"),
            ),
            Self::Timer { name } => {
                ("timer", name, format!("a worker has set the timer {name}, which no fork inherits"))
            }
            Self::Connection { peer, choice } => {
                let outcome = match choice {
                    Connections::Refuse => "which its forks would share",
                    Connections::Sever => "and the new mold's copy is severed",
                    Connections::Keep => "which its forks share",
                };
                ("connection", peer, format!("a worker holds a connection to {peer}, {outcome}"))
            }
            Self::BootConnection { peer } => (
                "boot_connection",
                peer,
                format!(
                    "the app connected to {peer} while it booted, so every worker shares that connection"
                ),
            ),
            Self::Pipe => ("descriptor", "pipe", holds("a pipe")),
            Self::Special { name } => {
                ("descriptor", name, holds(&format!("a descriptor of the kind `{name}`")))
            }
            Self::Lock { path } => (
                "lock",
                path,
                format!("a worker holds a lock on {path}, and its forks would lose or share that lock"),
            ),
            Self::Mapping { path } => {
                ("mapping", path, holds(&format!("writable memory that is mapped from {path}")))
            }
            Self::Rewritten { path } => {
                ("file", path, format!("a worker may write to {path} again, and so would all its forks"))
            }
            Self::SharedPosition { path } => ("file", path, holds(&format!("a position in {path}"))),
            Self::LargeUnlinked { path } => (
                "file",
                path,
                holds(&format!("the unlinked file {path}, of over {}", ByteSize(LARGEST_COPY))),
            ),
            Self::Leak { count, most } => (
                "leak",
                "descriptors",
                format!(
                    "a worker has {count} descriptors more than the boot left, and a mold may inherit {most}"
                ),
            ),
            Self::Library { name, state } => ("library", name, format!("{name} has {state}")),
            Self::OldJemalloc { path } => (
                "library",
                "jemalloc",
                format!("jemalloc 5.2 is loaded ({path}), and can hang in a fork of a warm process"),
            ),
            Self::Marked { reason } => {
                let because = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
                ("marked", reason, format!("the app marked its workers as no longer fork safe{because}"))
            }
            Self::Unseen => ("unseen", "/proc", "the monitor cannot see in /proc what a worker holds".into()),
        };
        (kind, subject.to_owned(), detail)
    }
}

fn hook(name: &str, syntax: &Option<String>) -> String {
    syntax
        .as_ref()
        .map_or_else(|| format!("the `{name}` hook"), |syntax| format!("`{syntax}` in the hooks file"))
}
