//! What the monitor tells a mold or a worker to do.

use super::message::{Error, VERSION};
use super::text::{Reader, Writer};

/// A Rust app may be served by an older monitor, whose `fork` has no `wait`.
const UNSTATED_WAIT_MS: u64 = 5000;
const BETWEEN_JOBS: &str = "\x1e";
const BETWEEN_WORDS: &str = "\x1f";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    Mold,
    Worker,
    Service,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mold => "mold",
            Self::Worker => "worker",
            Self::Service => "service",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Boot {
    pub app: String,
    pub interface: String,
    pub hooks: Option<String>,
    pub title: String,
    pub window: u64,
    pub threads: u32,
    pub fibers: u32,
    pub audit: bool,
    /// The levers to try.
    pub sharing: Vec<String>,
    pub root_path: Option<String>,
    /// `asgi.lifespan`.
    pub lifespan: String,
    pub uvloop: bool,
    pub pathsend: bool,
    /// The names and words of the jobs that might run in a fork.
    pub jobs: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fork {
    pub role: Role,
    pub id: u32,
    pub generation: u32,
    pub pool: String,
    /// Of a service process: the job that it runs in place of the hooks.
    pub job: Option<String>,
    pub title: String,
    pub threads: u32,
    pub fibers: u32,
    /// For a mold to get the app's no-fork guard.
    pub wait_ms: u64,
    pub separate: Vec<Separation>,
}

/// How a fork gets its own in place of a descriptor that it would share.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Treatment {
    Reopen,
    Copy,
    Renew,
}

/// `inode` tells whether the descriptor is still the one that is meant.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Separation {
    pub treatment: Treatment,
    pub fd: i32,
    pub inode: u64,
}

impl Treatment {
    fn name(self) -> &'static str {
        match self {
            Self::Reopen => "reopen",
            Self::Copy => "copy",
            Self::Renew => "renew",
        }
    }
}

impl Separation {
    fn write(&self) -> String {
        format!("{}:{}:{}", self.treatment.name(), self.fd, self.inode)
    }

    fn read(text: &str) -> Option<Self> {
        let (name, numbers) = text.split_once(':')?;
        let (fd, inode) = numbers.split_once(':')?;
        let known = [Treatment::Reopen, Treatment::Copy, Treatment::Renew];
        let treatment = known.into_iter().find(|treatment| treatment.name() == name)?;
        Some(Self { treatment, fd: fd.parse().ok()?, inode: inode.parse().ok()? })
    }
}

fn write_jobs(jobs: &[(String, Vec<String>)]) -> String {
    let write =
        |(name, words): &(String, Vec<String>)| [name, BETWEEN_WORDS, &words.join(BETWEEN_WORDS)].concat();
    jobs.iter().map(write).collect::<Vec<_>>().join(BETWEEN_JOBS)
}

fn read_job(text: &str) -> (String, Vec<String>) {
    let mut words = text.split(BETWEEN_WORDS).map(String::from);
    (words.next().unwrap_or_default(), words.collect())
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Boot(Boot),
    Fork(Fork),
    Start { sever: Vec<i32>, full: bool, plain: bool },
    Describe,
    Sample { after: String },
    Prepare { wait_ms: u64 },
    Resume,
    Collect { trim: bool },
    Ping,
    Credit { request: u32, bytes: u64 },
    Cancel { request: u32 },
    Body { request: u32 },
    Timeout { request: u32 },
    Stacks,
    Gone { pid: i32 },
    Exit { finish_ms: u64, grace_ms: u64 },
}

impl Order {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Boot(boot) => Writer::new("boot")
                .with("protocol", VERSION)
                .with("app", &boot.app)
                .with("interface", &boot.interface)
                .with_some("hooks", boot.hooks.as_ref())
                .with("title", &boot.title)
                .with("window", boot.window)
                .with("threads", boot.threads)
                .with("fibers", boot.fibers)
                .with_flag("audit", boot.audit)
                .with("sharing", boot.sharing.join(","))
                .with_some("root_path", boot.root_path.as_ref())
                .with("lifespan", &boot.lifespan)
                .with_flag("uvloop", boot.uvloop)
                .with_flag("pathsend", boot.pathsend)
                .with_some("jobs", Some(write_jobs(&boot.jobs)).filter(|text| !text.is_empty())),
            Self::Fork(fork) => Writer::new("fork")
                .with("role", fork.role.name())
                .with("id", fork.id)
                .with("generation", fork.generation)
                .with("pool", &fork.pool)
                .with_some("job", fork.job.as_ref())
                .with("title", &fork.title)
                .with("threads", fork.threads)
                .with("fibers", fork.fibers)
                .with("wait", fork.wait_ms)
                .with("separate", fork.separate.iter().map(Separation::write).collect::<Vec<_>>().join(",")),
            Self::Start { sever, full, plain } => {
                let descriptors: Vec<_> = sever.iter().map(i32::to_string).collect();
                Writer::new("start")
                    .with("sever", descriptors.join(","))
                    .with_flag("full", *full)
                    .with_flag("plain", *plain)
            }
            Self::Describe => Writer::new("describe"),
            Self::Sample { after } => Writer::new("sample").with("after", after),
            Self::Prepare { wait_ms } => Writer::new("prepare").with("wait", wait_ms),
            Self::Resume => Writer::new("resume"),
            Self::Collect { trim } => Writer::new("collect").with_flag("trim", *trim),
            Self::Ping => Writer::new("ping"),
            Self::Credit { request, bytes } => {
                Writer::new("credit").with("request", request).with("bytes", bytes)
            }
            Self::Cancel { request } => Writer::new("cancel").with("request", request),
            Self::Body { request } => Writer::new("body").with("request", request),
            Self::Timeout { request } => Writer::new("timeout").with("request", request),
            Self::Stacks => Writer::new("stacks"),
            Self::Gone { pid } => Writer::new("gone").with("pid", pid),
            Self::Exit { finish_ms, grace_ms } => {
                Writer::new("exit").with("finish", finish_ms).with("grace", grace_ms)
            }
        }
        .finish()
    }

    /// `None` for a verb of a later version.
    pub fn decode(message: &[u8]) -> Result<Option<Self>, Error> {
        let fields = Reader::new(message)?;
        Ok(Some(match fields.verb {
            b"boot" => Self::Boot(Boot {
                app: fields.text("app"),
                interface: fields.text("interface"),
                hooks: fields.some("hooks"),
                title: fields.text("title"),
                window: fields.parse("window")?,
                threads: fields.parse("threads")?,
                fibers: fields.parse("fibers")?,
                audit: fields.flag("audit"),
                sharing: fields.list("sharing"),
                root_path: fields.some("root_path"),
                lifespan: fields.text("lifespan"),
                uvloop: fields.flag("uvloop"),
                pathsend: fields.flag("pathsend"),
                jobs: fields.text("jobs").split_terminator(BETWEEN_JOBS).map(read_job).collect(),
            }),
            b"fork" => Self::Fork(Fork {
                role: [Role::Mold, Role::Worker, Role::Service]
                    .into_iter()
                    .find(|role| role.name() == fields.text("role"))
                    .ok_or(Error::Key("role"))?,
                id: fields.parse("id")?,
                generation: fields.parse("generation")?,
                pool: fields.text("pool"),
                job: fields.some("job"),
                title: fields.text("title"),
                threads: fields.parse("threads")?,
                fibers: fields.parse("fibers")?,
                wait_ms: fields.parse("wait").unwrap_or(UNSTATED_WAIT_MS),
                separate: fields.list("separate").iter().filter_map(|text| Separation::read(text)).collect(),
            }),
            b"start" => Self::Start {
                sever: fields
                    .text("sever")
                    .split_terminator(',')
                    .map(|fd| fd.parse().map_err(|_| Error::Key("sever")))
                    .collect::<Result<_, _>>()?,
                full: fields.flag("full"),
                plain: fields.flag("plain"),
            },
            b"describe" => Self::Describe,
            b"sample" => Self::Sample { after: fields.text("after") },
            b"prepare" => Self::Prepare { wait_ms: fields.parse("wait")? },
            b"resume" => Self::Resume,
            b"collect" => Self::Collect { trim: fields.flag("trim") },
            b"ping" => Self::Ping,
            b"credit" => Self::Credit { request: fields.parse("request")?, bytes: fields.parse("bytes")? },
            b"cancel" => Self::Cancel { request: fields.parse("request")? },
            b"body" => Self::Body { request: fields.parse("request")? },
            b"timeout" => Self::Timeout { request: fields.parse("request")? },
            b"stacks" => Self::Stacks,
            b"gone" => Self::Gone { pid: fields.parse("pid")? },
            b"exit" => Self::Exit {
                finish_ms: fields.parse("finish").unwrap_or(0),
                grace_ms: fields.parse("grace").unwrap_or(0),
            },
            _ => return Ok(None),
        }))
    }
}
