//! The code and settings that the server has been told to run: at the start, and at each reload.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;

use super::{Error, Monitor, preflight};
use crate::child_id::ChildId;
use crate::config::{Config, Source};
use crate::front::{Certificates, Roots};
use crate::launch::Launch;
use crate::log;
use crate::protocol::Order;
use crate::supervisor::{Command, Event, Release, Supervisor, Ticket};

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
        remarks.into_iter().for_each(|remark| log::warn("warmup", remark).data("stage", "reading").emit());
        self.forget_unused();
        let release = Release::new(self.added, config);
        self.entries.insert(
            self.added,
            Entry { release: release.clone(), launch, roots: roots.into(), file, first_booted: None },
        );
        self.added += 1;
        release
    }

    pub fn booting(&mut self, number: usize) -> &Launch {
        self.entries
            .entry(number)
            .and_modify(|entry| _ = entry.first_booted.get_or_insert_with(SystemTime::now));
        &self.entries[&number].launch
    }

    pub fn running(&self, supervisor: &Supervisor) -> &Release {
        &self.entries[&supervisor.release()].release
    }

    fn forget_unused(&mut self) {
        self.entries.retain(|_, entry| Rc::strong_count(&entry.release) > 1);
    }

    /// The roots of those that have processes, the running one's first, if they are not the same as last time.
    pub fn changed_roots(&mut self, supervisor: &Supervisor) -> Option<impl Iterator<Item = Arc<Roots>>> {
        if self.entries.len() == 1 && self.serving.len() == 1 && self.serving[0] == supervisor.release() {
            return None;
        }
        self.forget_unused();
        let mut in_use: Vec<_> = self.entries.keys().copied().collect();
        in_use.sort_by_key(|&number| (number != supervisor.release(), Reverse(number)));
        let has_changed = std::mem::replace(&mut self.serving, in_use) != self.serving;
        has_changed.then(|| self.serving.iter().map(|number| self.entries[number].roots.clone()))
    }

    pub fn running_launch(&self, supervisor: &Supervisor) -> &Launch {
        &self.entries[&supervisor.release()].launch
    }
}

/// What a reload needs to know of the release that runs.
pub struct Earlier {
    file: Option<PathBuf>,
    launch: Launch,
}

pub fn load(source: &Source, earlier: Option<&Earlier>) -> Result<Loaded, Error> {
    let (mut config, file) = source.reload(earlier.and_then(|earlier| earlier.file.as_deref()))?;
    let launch = Launch::resolve_after(&config, earlier.map(|earlier| &earlier.launch))?;
    let remarks = config.warmup.read_file().map_err(Error::Start)?;
    let (certificates, roots) =
        (Certificates::read(&config.tls).map_err(Error::Start)?, Roots::resolve(&config)?);
    Ok(Loaded { config, launch, certificates, roots, file, remarks })
}

/// Puts back what only a restart can change, and returns the names of those keys.
fn keep_fixed_settings(new: &mut Config, old: &Config) -> Result<Vec<&'static str>, String> {
    let place = |name: &str| old.other_pools.iter().position(|pool| pool.name == name);
    if new.other_pools.len() != old.other_pools.len()
        || new.other_pools.iter().any(|pool| place(&pool.name).is_none())
    {
        return Err("adding, removing or renaming a pool takes a restart".into());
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
        keep("metrics", &mut new.metrics, &old.metrics),
        keep("limits.response_buffer", &mut new.limits.response_buffer, &old.limits.response_buffer),
    ];
    Ok(kept.into_iter().flatten().collect())
}

impl Monitor {
    pub(super) fn reload(&mut self, ticket: Ticket) {
        self.systemd.reloading(ticket);
        let (source, known) = (self.releases.source.clone(), self.releases.added);
        let running = &self.releases.entries[&self.supervisor.release()];
        let earlier = Earlier { file: running.file.clone(), launch: running.launch.clone() };
        let running = running.release.config.clone();
        self.helper.run(
            "reading the config",
            move || {
                let loaded = load(&source, Some(&earlier)).map_err(|error| error.to_string())?;
                preflight(&loaded.config, Some(&running)).map_err(|error| error.to_string())?;
                Ok(loaded)
            },
            move |monitor, loaded| {
                // A slow read must not put back what a later one has replaced.
                if matches!(loaded, Ok(Ok(_))) && monitor.releases.added != known {
                    return monitor.reload(ticket);
                }
                let loaded = loaded.unwrap_or_else(|lost| Err(format!("cannot read the config: {lost}")));
                if let Err(error) = loaded.and_then(|loaded| monitor.begin_reload(ticket, loaded)) {
                    let error = format!("not reloaded, and the old release keeps serving: {error}");
                    log::error("reload", error.clone()).data("outcome", "failed").emit();
                    monitor.answer(ticket, Err(error));
                }
            },
        );
    }

    fn begin_reload(&mut self, ticket: Ticket, mut loaded: Loaded) -> Result<(), String> {
        let kept = keep_fixed_settings(&mut loaded.config, &self.releases.running(&self.supervisor).config)?;
        if !kept.is_empty() {
            let remark = format!("changes to {} wait for a restart", kept.join(", "));
            log::warn("restart_needed", remark.clone()).emit();
            self.admin.remark(ticket, remark);
        }
        // They have nothing to do with the app, so they stay even if that fails to boot.
        self.adopt_certificates(&mut loaded).map_err(|error| error.to_string())?;
        let release = self.releases.add(loaded);
        self.tell(Event::Command(ticket, Command::Reload(release)));
        Ok(())
    }

    pub(super) fn configure(&mut self, pool: usize, release: &Release) {
        self.dispatcher.set_rules(pool, release.rules(pool));
        if pool == 0 {
            self.front.reconfigure(&release.config);
            self.requests.adds_ids = release.config.http.request_id;
            if let Err(error) = log::init(&release.config.log) {
                log::error("log", format!("the log settings stay as they were: {error}")).emit();
            }
        }
    }

    pub(super) fn ask_changed(&mut self, mold: ChildId, release: usize) {
        let booted =
            self.releases.entries[&release].first_booted.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        self.order(mold, &Order::Changed { since: booted.unwrap_or_default().as_secs_f64() }, Vec::new());
    }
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
        assert_eq!(releases.booting(running.number).app, "/bin/sh");
    }
}
