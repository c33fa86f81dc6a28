//! What `refork status`, `routes` and `backtrace` print with `--json`. Fields may be added, but never renamed or removed.

use serde::{Deserialize, Serialize};

/// The whole server. `generation`, `mold` and `promotion` are those of the main pool.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    /// `booting`, `running`, `reloading`, `draining` or `stopping`.
    pub state: String,
    /// The monitor's.
    pub pid: i32,
    pub uptime_seconds: f64,
    pub app: String,
    /// With symlinks resolved.
    pub directory: String,
    pub runtime: String,
    /// The `sharing` settings that are in effect.
    pub sharing: Vec<String>,
    /// As bound: `127.0.0.1:8080` or `unix:/path`.
    pub listen: Vec<String>,
    pub metrics_listen: Option<String>,
    /// Counts the boots: 0 at the start, and higher after each reload.
    pub lineage: u32,
    pub generation: u32,
    pub mold: Option<Process>,
    pub promotion: Promotion,
    pub memory: Memory,
    pub queue: Queue,
    pub connections: usize,
    /// Completed by workers since the start.
    pub requests: u64,
    /// Those now taking requests.
    pub workers: Vec<Worker>,
    /// Workers that are starting, or retired and not yet gone, and the extra ones that have a `duty`.
    pub other_workers: Vec<Worker>,
    /// Every mold, also those on their way in or out.
    pub molds: Vec<Process>,
    pub service: Option<Process>,
    pub jobs: Vec<Job>,
    pub pools: Vec<Pool>,
    /// The most recent, oldest first.
    pub reforks: Vec<Refork>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Process {
    pub pid: i32,
    pub lineage: u32,
    pub generation: u32,
    #[serde(flatten)]
    pub memory: ProcessMemory,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ProcessMemory {
    pub pss_bytes: u64,
    pub private_bytes: u64,
    pub shared_bytes: u64,
    pub rss_bytes: u64,
}

/// Sums over the monitor, molds, workers and jobs.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Memory {
    pub pss_bytes: u64,
    pub private_bytes: u64,
    pub monitor_pss_bytes: u64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Queue {
    pub depth: usize,
    pub oldest_seconds: f64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Worker {
    /// A replacement takes over the id of its predecessor.
    pub id: u32,
    pub pool: String,
    #[serde(flatten)]
    pub process: Process,
    /// `idle`, `busy`, `collecting`, `blocked` or `promoting`; in `other_workers`,
    /// `starting`, `draining` or `exiting`.
    pub state: String,
    /// `heir`, `clean` or `understudy`, if it gets only some routes.
    pub duty: Option<String>,
    /// What it would lose, if a refork has left it in its place for that.
    pub pinned_by: Option<String>,
    pub requests: u64,
    pub age_seconds: f64,
    /// Requests running now.
    pub running: usize,
    /// Open streams and hijacked connections.
    pub streams: usize,
    /// The oldest request running.
    pub request: Option<Request>,
}

/// One process of an entry in `jobs`. Its memory includes that of the processes which it has started.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Job {
    pub name: String,
    /// From 0 up to the entry's `count`.
    pub number: u32,
    pub pid: Option<i32>,
    /// `starting`, `running`, `stopping`, or `waiting` for its next start.
    pub state: String,
    /// But for those of reloads.
    pub restarts: u64,
    /// Why the last process has failed, until one has lasted.
    pub error: Option<String>,
    /// It is a fork of a mold, and has had no boot of its own.
    pub forked: bool,
    pub lineage: u32,
    pub age_seconds: f64,
    #[serde(flatten)]
    pub memory: ProcessMemory,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub age_seconds: f64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Promotion {
    /// `waiting`, `warming`, `promoting`, `rolling`, `probation`, `blocked` or `off`.
    pub state: String,
    /// Requests by one worker that start the next one.
    pub threshold: Option<u64>,
    /// Why none is happening.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Pool {
    pub name: String,
    pub paths: Vec<String>,
    /// How many it should have.
    pub workers: usize,
    /// Between which that follows the need. They are equal unless `workers` is a range.
    pub least_workers: usize,
    pub most_workers: usize,
    /// Why workers last came or went.
    pub last_scaling: Option<String>,
    pub threads: u32,
    /// 0 if it uses none.
    pub fibers: u32,
    /// 0 unless the app is ASGI.
    pub tasks: u32,
    pub generation: u32,
    pub mold: Option<Process>,
    pub promotion: Promotion,
    /// Those that the heir is kept from.
    pub kept_routes: Vec<String>,
    /// Slow routes whose requests wait so that others find a worker.
    pub held_back_routes: Vec<String>,
    /// It is overloaded, and passes over the requests whose clients are about to give up.
    pub shedding: bool,
    pub queue: Queue,
    pub requests: u64,
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    /// The part of `wall_seconds` in which requests were ready to run, and no CPU was free.
    pub cpu_wait_seconds: f64,
    /// The share of its requests' wall time not spent on a CPU.
    pub wait_share: Option<f64>,
    /// The part of `wait_share` that is `cpu_wait_seconds`.
    pub cpu_wait_share: Option<f64>,
    /// Of the other waiting, the part that requests also have when they have a worker to themselves.
    pub io_share: Option<f64>,
    /// The rest: waiting for the interpreter's lock or the event loop.
    pub lock_wait_share: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Refork {
    pub pool: String,
    pub lineage: u32,
    pub generation: u32,
    /// `threshold`, `auto`, `command`, `recovery`, `reload`, `mold_memory`, `healing` or `warmup`.
    pub cause: String,
    /// The cause in words or, once undone, why it was.
    pub detail: String,
    /// `rolling`, `done`, `undone` or `aborted`.
    pub outcome: String,
    /// The server's uptime when the new mold was ready.
    pub at_seconds: f64,
    /// From then until the last worker was replaced.
    pub roll_seconds: Option<f64>,
    /// Of the whole server.
    pub pss_before_bytes: Option<u64>,
    pub pss_after_bytes: Option<u64>,
}

/// Something that a fork shares or loses.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Finding {
    /// One of those in docs/fork-safety.md.
    pub kind: String,
    /// The peer, name or path.
    pub subject: String,
    pub detail: String,
    pub fix: String,
    /// Whether it makes a worker unfit to be promoted.
    pub blocks: bool,
    pub library: Option<String>,
    /// The `file:line` in the app that led to it.
    pub line: Option<String>,
    pub route: Option<String>,
}

impl Finding {
    pub fn in_words(&self) -> String {
        format!("{}. {}", self.detail, self.fix)
    }

    /// One that several routes meet is listed for each.
    pub fn is_same_obstacle(&self, other: &Self) -> bool {
        (&self.kind, &self.subject, &self.fix, self.blocks)
            == (&other.kind, &other.subject, &other.fix, other.blocks)
            && self.route != other.route
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Routes {
    pub routes: Vec<Route>,
}

/// Counts and times are sums over its requests since the server started, but for the percentiles.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Route {
    /// Such as `GET /issues/:id`, or `other`.
    pub route: String,
    pub requests: u64,
    /// Those with a 5xx status, whether the app or refork gave it.
    pub errors: u64,
    /// Of its last 1,000 requests, from their arrival until a worker had ended the response.
    pub p50_seconds: f64,
    pub p99_seconds: f64,
    /// The two parts of that time.
    pub queue_seconds: f64,
    pub run_seconds: f64,
    pub cpu_seconds: f64,
    /// Garbage collection while its requests ran.
    pub gc_seconds: f64,
    /// What its requests added to workers, and did not give back.
    pub memory_growth_bytes: u64,
    /// What a request adds, if the route leaks.
    pub leak_bytes_per_request: Option<u64>,
    pub leaking: bool,
    /// The heir gets none of its requests.
    pub kept: bool,
    /// It is slow, and its requests wait so that others find a worker.
    pub held_back: bool,
}

/// Where a worker stands.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Stacks {
    pub worker: u32,
    pub pid: i32,
    pub generation: u32,
    /// Those that it runs, oldest first.
    pub requests: Vec<Stack>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Stack {
    pub method: String,
    pub path: String,
    pub request_id: String,
    pub age_seconds: f64,
    /// None if the worker did not tell.
    pub backtrace: Option<String>,
}
