//! The settings of `config.yml.example`, as plain values. `None` stands for `off` or `null`.
//!
//! A [`Source`] gathers the file, the flags and the environment, and loads a [`Config`] from them.

mod address;
mod control_path;
mod document;
mod error;
mod fork_safety;
mod front;
mod jobs;
mod keys;
mod layer;
mod paths;
mod pools;
mod sections;
mod source;
mod special_values;
mod validate;
mod values;
mod warmup;
mod workers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use address::Address;
pub use error::Error;
pub use fork_safety::{Connections, ForkSafety, Subprocesses, Threads, file_of};
pub use front::{Http2, KeyPair};
pub use jobs::Job;
pub use pools::{MAIN_POOL, Pool};
pub use sections::{
    Access, AccessField, After, Asgi, Format, Gc, Http, Interface, Level, Lifespan, Limits, Listener, Log,
    Metrics, MoldMemory, Proxy, Refork, Scheduling, Sharing, Spool, Surge, Timeouts, Trusted,
};
pub use source::Source;
pub use warmup::{Urls, Warmup};
pub use workers::Workers;

/// In one pool.
pub const MOST_WORKERS: usize = 4096;

/// Reads a flag's duration as the config file's are read.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    values::duration(&document::Node::Text(text.to_owned())).map_err(|fault| fault.cause)
}

/// Every setting. In a loaded config `debug` has had its effect on the others, and paths are
/// absolute with their symlinks unresolved, but for `app`, `hooks` and `interpreter`, which
/// [`Launch`](crate::launch::Launch) looks for in each release.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub app: Option<String>,
    pub interface: Interface,
    pub directory: PathBuf,
    pub interpreter: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub hooks: Option<PathBuf>,
    pub listen: Vec<Address>,
    pub listener: Listener,
    /// The first is for a client whose name none of them has.
    pub tls: Vec<KeyPair>,
    /// `static`: by path prefix, which does not end in a slash.
    pub static_roots: BTreeMap<String, PathBuf>,
    /// See [`Config::control_path`].
    pub control: Option<PathBuf>,
    pub pid_file: Option<PathBuf>,
    pub workers: Workers,
    pub threads: u32,
    /// 0 for none.
    pub fibers: u32,
    pub tasks: u32,
    pub scheduling: Scheduling,
    pub warmup: Warmup,
    pub jobs: BTreeMap<String, Job>,
    pub debug: bool,
    /// Where a save boots the app again. With no paths, that is its directory.
    pub watch: Option<Vec<PathBuf>>,
    pub refork: Refork,
    pub fork_safety: ForkSafety,
    pub asgi: Asgi,
    pub gc: Gc,
    pub sharing: Sharing,
    pub timeouts: Timeouts,
    pub limits: Limits,
    pub spool: Spool,
    pub proxy: Proxy,
    pub http: Http,
    pub metrics: Metrics,
    pub log: Log,
    /// Those under `pools:`. [`Config::pools`] has the main one too.
    pub other_pools: Vec<Pool>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            app: None,
            interface: Interface::Auto,
            directory: ".".into(),
            interpreter: None,
            env: BTreeMap::new(),
            hooks: None,
            listen: vec![Address::Tcp(([127, 0, 0, 1], 8080).into())],
            listener: Listener::default(),
            tls: Vec::new(),
            static_roots: BTreeMap::new(),
            control: None,
            pid_file: None,
            workers: Workers::exactly(crate::sys::cpus()),
            threads: 1,
            fibers: 0,
            tasks: 1000,
            scheduling: Scheduling::Auto,
            warmup: Warmup::default(),
            jobs: BTreeMap::new(),
            debug: false,
            watch: None,
            refork: Refork::default(),
            fork_safety: ForkSafety::default(),
            asgi: Asgi::default(),
            gc: Gc::default(),
            sharing: Sharing::default(),
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            spool: Spool::default(),
            proxy: Proxy::default(),
            http: Http::default(),
            metrics: Metrics::default(),
            log: Log::default(),
            other_pools: Vec::new(),
        }
    }
}

impl Config {
    /// It has no web workers, and so listens on nothing.
    pub fn only_runs_jobs(&self) -> bool {
        self.workers.most == 0
    }

    /// The names of the `sharing` settings that the mold should try.
    pub fn levers(&self) -> Vec<String> {
        let sharing = &self.sharing;
        // Without a refork, each worker would compile all the more for itself.
        let reforks =
            |pool: &Pool| pool.refork.after != After::Off && !pool.is_left_alone_with(pool.workers.most);
        let levers = [
            ("fill_holes", sharing.fill_holes),
            ("trim", sharing.trim && self.gc.out_of_band),
            ("immortal_objects", sharing.immortal_objects),
            ("small_pages", sharing.small_pages),
            ("early_jit", sharing.early_jit && self.pools().iter().any(reforks)),
            ("defer_major_gc", sharing.defer_major_gc && self.gc.out_of_band),
        ];
        levers.into_iter().filter(|&(_, is_on)| is_on).map(|(name, _)| name.into()).collect()
    }
}

#[cfg(test)]
mod tests;
