//! What a mold or a worker tells the monitor.

use super::holding::Holding;
use super::message::Error;
use super::text::{Reader, Writer};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ready {
    pub protocol: u32,
    pub runtime: String,
    /// What the app's framework calls the settings that it has booted with.
    pub environment: Option<String>,
    /// Those are not for production.
    pub development: bool,
    pub service: bool,
    /// The app has both a `before_fork` and an `after_worker_fork` hook.
    pub paired_hooks: bool,
    /// No code of the app's runs at `prepare`.
    pub hookless: bool,
    /// The app runs on an event loop, and takes requests as ASGI's pairs.
    pub asgi: bool,
    pub collects: bool,
    pub separates: bool,
    /// It answers `describe`.
    pub describes: bool,
    pub samples: bool,
    /// What a mold's objects take, dead or alive.
    pub heap_bytes: Option<u64>,
    pub signal: Option<i32>,
    pub dump: Option<i32>,
    /// It takes this in place of the order `stacks`.
    pub stacks_signal: Option<i32>,
    /// It writes its stack to `dump` at this, even in native code.
    pub dump_signal: Option<i32>,
    /// It breaks off its stream at this, even while the app waits for the next event.
    pub cut_signal: Option<i32>,
    pub hooks: HookSyntax,
    /// The levers that work in this runtime.
    pub sharing: Vec<String>,
    /// Those that its forks can run.
    pub jobs: Vec<String>,
}

/// How the hooks that findings advise are written in the app's language.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookSyntax {
    pub before_fork: Option<String>,
    pub after_mold_fork: Option<String>,
    pub after_worker_fork: Option<String>,
}

/// An error in one line, with the app's traceback where there is one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fault {
    pub error: String,
    pub backtrace: Option<String>,
}

impl Fault {
    pub fn new(error: impl Into<String>) -> Self {
        Self { error: error.into(), backtrace: None }
    }

    fn write(&self, verb: &str) -> Writer {
        Writer::new(verb).with("error", &self.error).with_some("backtrace", self.backtrace.as_ref())
    }

    fn read(fields: &Reader<'_>) -> Self {
        Self { error: fields.text("error"), backtrace: fields.some("backtrace") }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.error)?;
        let mut lines = self.backtrace.iter().flat_map(|backtrace| backtrace.lines());
        lines.try_for_each(|line| write!(out, "\n    {line}"))
    }
}

/// A text that may end in a [`Fault`], without its traceback.
pub fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().to_owned()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub fd: i32,
    pub inode: u64,
    pub peer: String,
}

/// What an exit handler was kept from doing. The order is the one in which to do it.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Leftover {
    Kill { pid: i32, signal: i32 },
    Remove { path: String, inode: u64, tree: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Spawned { pid: i32 },
    Settled,
    Ready(Ready),
    Failed(Fault),
    Tidying,
    Forked,
    Guarded,
    Prepared,
    Described,
    Refused(Fault),
    Connection(Connection),
    Finding { kind: String, name: String, place: Option<String> },
    Holding(Box<Holding>),
    Finishing { work: String },
    Leftover(Leftover),
    Unforkable { reason: String, method: Option<String>, path: Option<String> },
    Apart { job: String, why: String },
    Leave,
    Broken,
    Log { level: String, message: String, backtrace: Option<String>, request: Option<u32> },
    Backtrace { request: Option<u32>, backtrace: String },
    Stack { request: u32, backtrace: String },
    Body { request: u32 },
    Collected { cpu_micros: Option<u32>, kept_bytes: Option<i64> },
    Pong,
}

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Spawned { pid } => Writer::new("spawned").with("pid", pid),
            Self::Settled => Writer::new("settled"),
            Self::Ready(ready) => Writer::new("ready")
                .with("protocol", ready.protocol)
                .with("runtime", &ready.runtime)
                .with_some("environment", ready.environment.as_ref())
                .with_flag("development", ready.development)
                .with_flag("service", ready.service)
                .with_flag("asgi", ready.asgi)
                .with_flag("collects", ready.collects)
                .with_flag("paired_hooks", ready.paired_hooks)
                .with_flag("hookless", ready.hookless)
                .with_flag("separates", ready.separates)
                .with_flag("describes", ready.describes)
                .with_flag("samples", ready.samples)
                .with_some("heap", ready.heap_bytes)
                .with_some("sharing", Some(ready.sharing.join(",")).filter(|list| !list.is_empty()))
                .with_some("jobs", Some(ready.jobs.join(",")).filter(|list| !list.is_empty()))
                .with_some("signal", ready.signal)
                .with_some("dump", ready.dump)
                .with_some("stacks_signal", ready.stacks_signal)
                .with_some("dump_signal", ready.dump_signal)
                .with_some("cut_signal", ready.cut_signal)
                .with_some("before_fork", ready.hooks.before_fork.as_ref())
                .with_some("after_mold_fork", ready.hooks.after_mold_fork.as_ref())
                .with_some("after_worker_fork", ready.hooks.after_worker_fork.as_ref()),
            Self::Failed(fault) => fault.write("failed"),
            Self::Guarded => Writer::new("guarded"),
            Self::Tidying => Writer::new("tidying"),
            Self::Forked => Writer::new("forked"),
            Self::Prepared => Writer::new("prepared"),
            Self::Described => Writer::new("described"),
            Self::Refused(fault) => fault.write("refused"),
            Self::Connection(Connection { fd, inode, peer }) => {
                Writer::new("connection").with("fd", fd).with("inode", inode).with("peer", peer)
            }
            Self::Finding { kind, name, place } => Writer::new("finding")
                .with("kind", kind)
                .with("name", name)
                .with_some("place", place.as_ref()),
            Self::Holding(holding) => holding.write(),
            Self::Finishing { work } => Writer::new("finishing").with("work", work),
            Self::Leftover(Leftover::Kill { pid, signal }) => {
                Writer::new("kill").with("pid", pid).with("signal", signal)
            }
            Self::Leftover(Leftover::Remove { path, inode, tree }) => {
                Writer::new("remove").with("path", path).with("inode", inode).with_flag("tree", *tree)
            }
            Self::Unforkable { reason, method, path } => Writer::new("unforkable")
                .with("reason", reason)
                .with_some("method", method.as_ref())
                .with_some("path", path.as_ref()),
            Self::Apart { job, why } => Writer::new("apart").with("job", job).with("why", why),
            Self::Leave => Writer::new("leave"),
            Self::Broken => Writer::new("broken"),
            Self::Log { level, message, backtrace, request } => Writer::new("log")
                .with("level", level)
                .with("message", message)
                .with_some("backtrace", backtrace.as_ref())
                .with_some("request", *request),
            Self::Backtrace { request, backtrace } => {
                Writer::new("backtrace").with_some("request", *request).with("backtrace", backtrace)
            }
            Self::Body { request } => Writer::new("body").with("request", request),
            Self::Stack { request, backtrace } => {
                Writer::new("stack").with("request", request).with("backtrace", backtrace)
            }
            Self::Collected { cpu_micros, kept_bytes } => {
                Writer::new("collected").with_some("cpu", *cpu_micros).with_some("kept", *kept_bytes)
            }
            Self::Pong => Writer::new("pong"),
        }
        .finish()
    }

    /// `None` for a verb of a later version.
    pub fn decode(message: &[u8]) -> Result<Option<Self>, Error> {
        let fields = Reader::new(message)?;
        Ok(Some(match fields.verb {
            b"spawned" => Self::Spawned { pid: fields.parse("pid")? },
            b"settled" => Self::Settled,
            b"ready" => Self::Ready(Ready {
                protocol: fields.parse("protocol")?,
                runtime: fields.text("runtime"),
                environment: fields.some("environment"),
                development: fields.flag("development"),
                service: fields.flag("service"),
                asgi: fields.flag("asgi"),
                collects: fields.flag("collects"),
                paired_hooks: fields.flag("paired_hooks"),
                hookless: fields.flag("hookless"),
                separates: fields.flag("separates"),
                describes: fields.flag("describes"),
                samples: fields.flag("samples"),
                heap_bytes: fields.parse("heap").ok(),
                sharing: fields.list("sharing"),
                jobs: fields.list("jobs"),
                signal: fields.parse("signal").ok(),
                dump: fields.parse("dump").ok(),
                stacks_signal: fields.parse("stacks_signal").ok(),
                dump_signal: fields.parse("dump_signal").ok(),
                cut_signal: fields.parse("cut_signal").ok(),
                hooks: HookSyntax {
                    before_fork: fields.some("before_fork"),
                    after_mold_fork: fields.some("after_mold_fork"),
                    after_worker_fork: fields.some("after_worker_fork"),
                },
            }),
            b"failed" => Self::Failed(Fault::read(&fields)),
            b"guarded" => Self::Guarded,
            b"tidying" => Self::Tidying,
            b"forked" => Self::Forked,
            b"prepared" => Self::Prepared,
            b"described" => Self::Described,
            b"refused" => Self::Refused(Fault::read(&fields)),
            b"connection" => Self::Connection(Connection {
                fd: fields.parse("fd")?,
                inode: fields.parse("inode")?,
                peer: fields.text("peer"),
            }),
            b"finding" => Self::Finding {
                kind: fields.text("kind"),
                name: fields.text("name"),
                place: fields.some("place"),
            },
            b"holding" => Self::Holding(Box::new(Holding::read(&fields))),
            b"finishing" => Self::Finishing { work: fields.text("work") },
            b"kill" => {
                Self::Leftover(Leftover::Kill { pid: fields.parse("pid")?, signal: fields.parse("signal")? })
            }
            b"remove" => Self::Leftover(Leftover::Remove {
                path: fields.text("path"),
                inode: fields.parse("inode")?,
                tree: fields.flag("tree"),
            }),
            b"unforkable" => Self::Unforkable {
                reason: fields.text("reason"),
                method: fields.some("method"),
                path: fields.some("path"),
            },
            b"apart" => Self::Apart { job: fields.text("job"), why: fields.text("why") },
            b"leave" => Self::Leave,
            b"broken" => Self::Broken,
            b"log" => Self::Log {
                level: fields.text("level"),
                message: fields.text("message"),
                backtrace: fields.some("backtrace"),
                request: fields.parse("request").ok(),
            },
            b"backtrace" => {
                Self::Backtrace { request: fields.parse("request").ok(), backtrace: fields.text("backtrace") }
            }
            b"body" => Self::Body { request: fields.parse("request")? },
            b"stack" => {
                Self::Stack { request: fields.parse("request")?, backtrace: fields.text("backtrace") }
            }
            b"collected" => Self::Collected {
                cpu_micros: fields.parse("cpu").ok(),
                kept_bytes: fields.parse("kept").ok(),
            },
            b"pong" => Self::Pong,
            _ => return Ok(None),
        }))
    }
}
