//! The code and settings that the server has been told to run: at the start, and at each reload.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use super::error::Error;
use super::preflight::preflight;
use crate::config::{Config, Source};
use crate::front::{Certificates, Roots};
use crate::launch::Launch;
use crate::log;
use crate::protocol::{Boot, Order};
use crate::supervisor::{Release, apart_event};

/// Bytes of the `boot` order.
const ROOM_FOR_JOBS: usize = 16 * 1024;

/// What a start or a reload has read.
pub struct Loaded {
    pub config: Config,
    pub launch: Launch,
    pub certificates: Certificates,
    roots: Roots,
    /// The config file, unless there is none or it is empty.
    pub file: Option<PathBuf>,
    /// What was left out of the file of `warmup.urls`.
    remarks: Vec<String>,
}

struct Entry {
    release: Rc<Release>,
    launch: Launch,
    roots: Arc<Roots>,
    file: Option<PathBuf>,
    first_booted: Option<SystemTime>,
}

pub struct Releases {
    source: Source,
    /// By number.
    entries: FxHashMap<usize, Entry>,
    added: usize,
    /// Those whose files the front serves.
    serving: Vec<usize>,
}

impl Releases {
    pub fn new(source: Source) -> Self {
        Self { source, entries: FxHashMap::default(), added: 0, serving: Vec::new() }
    }

    /// Also forgets those that the supervisor has let go of.
    pub fn add(&mut self, Loaded { config, launch, roots, file, remarks, .. }: Loaded) -> Rc<Release> {
        for remark in remarks {
            log::warn("warmup", remark).data("stage", "reading").emit();
        }
        self.forget_unused();
        let release = Release::new(self.added, config);
        self.entries.insert(
            self.added,
            Entry { release: release.clone(), launch, roots: roots.into(), file, first_booted: None },
        );
        self.added += 1;
        release
    }

    /// Also returns when it was first booted, if that was not now.
    pub fn booting(&mut self, number: usize) -> (Launch, Option<SystemTime>) {
        let earlier = self.entries[&number].first_booted;
        self.entries
            .entry(number)
            .and_modify(|entry| entry.first_booted = earlier.or(Some(SystemTime::now())));
        (self.entries[&number].launch.clone(), earlier)
    }

    pub fn get(&self, number: usize) -> &Release {
        &self.entries[&number].release
    }

    pub fn launch(&self, number: usize) -> &Launch {
        &self.entries[&number].launch
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// How many there have been.
    pub fn count(&self) -> usize {
        self.added
    }

    /// The work of reading the next one, which can block.
    pub fn reading(&self, running: usize) -> impl FnOnce() -> Result<Loaded, Error> + use<> {
        let (source, running) = (self.source.clone(), &self.entries[&running]);
        let first_directory = running.launch.first_directory().to_owned();
        let earlier = Earlier { file: running.file.clone(), first_directory };
        let config = running.release.config.clone();
        move || {
            let loaded = load(&source, Some(&earlier))?;
            preflight(&loaded.config, Some(&config))?;
            Ok(loaded)
        }
    }

    fn forget_unused(&mut self) {
        self.entries.retain(|_, entry| Rc::strong_count(&entry.release) > 1);
    }

    /// The roots of those that have processes, the running one's first, if they are not the same as last time.
    pub fn changed_roots(&mut self, running: usize) -> Option<impl Iterator<Item = Arc<Roots>>> {
        if self.entries.len() == 1 && self.serving.len() == 1 && self.serving[0] == running {
            return None;
        }
        self.forget_unused();
        let mut in_use: Vec<_> = self.entries.keys().copied().collect();
        in_use.sort_by_key(|&number| (number != running, Reverse(number)));
        let has_changed = std::mem::replace(&mut self.serving, in_use) != self.serving;
        has_changed.then(|| self.serving.iter().map(|number| self.entries[number].roots.clone()))
    }
}

/// Only a reload is meant to deploy code. It can block.
pub fn warn_of_changes(launch: &Launch, since: SystemTime) {
    let Some(path) = crate::launch::changed_since(&launch.directory, &launch.program, since) else { return };
    let path = path.display().to_string();
    let message = format!(
        "the app is booted again, and {path} has changed on disk, so two versions of the code may serve; \
         `refork reload` moves every worker onto the present one"
    );
    log::warn("changed_code", message).data("path", path).emit();
}

/// What a reload needs to know of the release that runs.
pub struct Earlier {
    pub file: Option<PathBuf>,
    pub first_directory: PathBuf,
}

pub fn load(source: &Source, earlier: Option<&Earlier>) -> Result<Loaded, Error> {
    let (mut config, file) = source.reload(earlier.and_then(|earlier| earlier.file.as_deref()))?;
    let launch = Launch::resolve_after(&config, earlier.map(|earlier| &*earlier.first_directory))?;
    let remarks = config.warmup.read_file().map_err(Error::Start)?;
    let (certificates, roots) =
        (Certificates::read(&config.tls).map_err(Error::Start)?, Roots::resolve(&config)?);
    Ok(Loaded { config, launch, certificates, roots, file, remarks })
}

/// Puts back what only a restart can change, and returns a remark if there was any.
pub fn keep_fixed_settings(new: &mut Config, old: &Config) -> Result<Option<String>, String> {
    let place = |name: &str| old.other_pools.iter().position(|pool| pool.name == name);
    if new.other_pools.len() != old.other_pools.len()
        || new.other_pools.iter().any(|pool| place(&pool.name).is_none())
    {
        return Err("adding, removing or renaming a pool takes `refork upgrade` or a restart".into());
    }
    if new.only_runs_jobs() != old.only_runs_jobs() {
        return Err("going to or from `workers: 0` takes `refork upgrade` or a restart".into());
    }
    new.other_pools.sort_by_key(|pool| place(&pool.name));
    fn keep<T: Clone + PartialEq>(key: &'static str, new: &mut T, old: &T) -> Option<&'static str> {
        (std::mem::replace(new, old.clone()) != *old).then_some(key)
    }
    let kept = [
        keep("listen", &mut new.listen, &old.listen),
        keep("listener", &mut new.listener, &old.listener),
        keep("control", &mut new.control, &old.control),
        keep("pid_file", &mut new.pid_file, &old.pid_file),
        keep("watch", &mut new.watch, &old.watch),
        keep("metrics", &mut new.metrics, &old.metrics),
        keep("limits.response_buffer", &mut new.limits.response_buffer, &old.limits.response_buffer),
    ];
    let kept: Vec<_> = kept.into_iter().flatten().collect();
    Ok((!kept.is_empty())
        .then(|| format!("changes to {} wait for a restart, or for `refork upgrade`", kept.join(", "))))
}

pub fn boot_order(launch: &Launch, release: &Release, audit: bool) -> Order {
    Order::Boot(Boot {
        app: launch.app.clone(),
        interface: release.config.interface.name().into(),
        hooks: launch.hooks.as_ref().map(|hooks| hooks.to_string_lossy().into_owned()),
        title: "refork mold gen 0".into(),
        window: release.config.limits.response_buffer,
        threads: release.pools.iter().map(|pool| pool.threads).max().unwrap_or(1),
        fibers: release.pools.iter().map(|pool| pool.fibers).max().unwrap_or(0),
        audit,
        sharing: release.config.levers(),
        root_path: release.config.asgi.root_path.clone(),
        lifespan: release.config.asgi.lifespan.name().into(),
        uvloop: release.config.asgi.uvloop,
        pathsend: release.config.asgi.pathsend,
        jobs: jobs_for_mold(launch, &release.config),
    })
}

fn jobs_for_mold(launch: &Launch, config: &Config) -> Vec<(String, Vec<String>)> {
    let (mut jobs, mut room) = (Vec::new(), ROOM_FOR_JOBS);
    for (name, job) in config.jobs.iter().filter(|(_, job)| job.count > 0) {
        let size = |words: &[String]| name.len() + words.join(" ").len() + 2;
        if let Some(words) = launch.job_words(job).filter(|words| size(words) <= room) {
            room -= size(&words);
            jobs.push((name.clone(), words));
        } else {
            apart_event(name, "its command needs a shell").emit();
        }
    }
    jobs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_kept_only_while_it_is_in_use() {
        let source = Source::new().without_file().set("app", "/bin/sh");
        let mut releases = Releases::new(source.clone());
        let mut add = || releases.add(load(&source, None).unwrap());
        let running = add();
        let failed: Vec<_> = (0..50).map(|_| Rc::downgrade(&add())).collect();
        assert_eq!(failed.iter().filter_map(|release| release.upgrade()).count(), 1);
        assert_eq!(releases.booting(running.number).0.app, "/bin/sh");
    }
}
