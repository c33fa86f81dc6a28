//! What the kernel shows that a process holds.

use std::time::Instant;

/// How closely to look.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Depth {
    /// Enough to know each thing again. It leaves out child processes, which are costly to find.
    Start,
    /// The same, with child processes.
    Glance,
    /// Also the peers of sockets, the libraries of threads, databases, and the allocator.
    Full,
}

#[derive(Clone, Debug, Default)]
pub struct Holdings {
    /// All but the main one and the kernel's.
    pub threads: Vec<Thread>,
    pub children: Vec<Subprocess>,
    /// All but the standard three.
    pub descriptors: Vec<Descriptor>,
    /// Those that are shared and writable.
    pub mappings: Vec<Mapping>,
    /// The path of jemalloc 5.2, which can deadlock in a fork that starts threads.
    pub old_jemalloc: Option<String>,
    /// The soft limit on its descriptors.
    pub descriptor_limit: Option<u64>,
    /// It runs as the monitor's user.
    pub same_user: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub id: i32,
    pub name: String,
    /// The shared object that it runs in.
    pub library: Option<String>,
    pub wait: Wait,
}

/// What a thread is waiting for.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Wait {
    /// It runs, or waits for a time or for I/O.
    #[default]
    Other,
    /// Another thread, with no time limit.
    Parked,
    /// Its event loop, with no timer set.
    IdleLoop,
}

#[derive(Clone, Debug)]
pub struct Subprocess {
    pub pid: i32,
    pub name: String,
    /// Nothing has waited for it yet, and no fork could.
    pub has_ended: bool,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub path: String,
    pub inode: u64,
    /// If it is of a file that others can open by that path.
    pub made: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Descriptor {
    pub number: i32,
    pub inode: u64,
    pub target: Target,
}

#[derive(Clone, Debug)]
pub enum Target {
    File(File),
    /// One that is not locked.
    Directory,
    /// A device such as `/dev/null`, or a mere path, which keeps nothing that matters.
    Stateless,
    Pipe,
    /// A TCP connection, to this peer.
    Connection(String),
    /// It `is_named` if it is bound to an address at which others expect it.
    Datagram {
        is_named: bool,
    },
    /// Any other, or one that was not looked at closely.
    Socket,
    /// An epoll, an eventfd, a terminal and the like, by its name.
    Special(String),
}

#[derive(Clone, Debug, Default)]
pub struct File {
    pub path: String,
    pub unlinked: bool,
    pub lock: Option<Lock>,
    pub access: Access,
    /// Its permissions no longer let it be opened as it is.
    pub is_closed_to_forks: bool,
    pub bytes: u64,
    /// `None` if that was before the machine started.
    pub written: Option<Instant>,
    /// Or if the file system does not know.
    pub made: Option<Instant>,
    /// SQLite's, which takes a lock for each use and looks for others' changes.
    pub is_database: bool,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Lock {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Access {
    #[default]
    Read,
    /// It can only be written, and only at its end.
    Append,
    Write,
}

/// Tells one holding from another over a process's life.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Key {
    Thread(i32),
    Child(i32),
    /// A pipe or a socket, under whatever number.
    Channel(u64),
    /// Anonymous descriptors all have one inode, and each opening of a file has its own position.
    Descriptor(i32, u64),
    Lock(u64),
    Mapping(u64),
}

impl Descriptor {
    pub(super) fn key(&self) -> Key {
        match self.target {
            Target::Pipe | Target::Connection(_) | Target::Datagram { .. } | Target::Socket => {
                Key::Channel(self.inode)
            }
            _ => Key::Descriptor(self.number, self.inode),
        }
    }

    pub(super) fn lock(&self) -> Option<Key> {
        matches!(self.target, Target::File(File { lock: Some(_), .. })).then_some(Key::Lock(self.inode))
    }
}

impl Holdings {
    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        (self.threads.iter().map(|thread| Key::Thread(thread.id)))
            .chain(self.children.iter().map(|child| Key::Child(child.pid)))
            .chain(self.descriptors.iter().map(Descriptor::key))
            .chain(self.descriptors.iter().filter_map(Descriptor::lock))
            .chain(self.mappings.iter().map(|mapping| Key::Mapping(mapping.inode)))
    }
}
