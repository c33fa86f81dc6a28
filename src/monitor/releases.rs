//! The code and settings that the server has been told to run: at the start, and at each reload.

use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::{Error, Monitor};
use crate::config::{Config, Source};
use crate::dispatch::Rules;
use crate::launch::Launch;
use crate::log;
use crate::protocol::Order;
use crate::supervisor::{ChildId, Command, Event, Release, Supervisor, Ticket};

struct Entry {
    release: Rc<Release>,
    launch: Launch,
    first_booted: Option<SystemTime>,
}

pub struct Releases {
    source: Source,
    /// By number.
    entries: Vec<Entry>,
}

impl Releases {
    pub fn new(source: Source) -> Self {
        Self { source, entries: Vec::new() }
    }

    pub fn add(&mut self, config: Config, launch: Launch) -> Rc<Release> {
        let release = Release::new(self.entries.len(), config);
        self.entries.push(Entry { release: release.clone(), launch, first_booted: None });
        release
    }

    pub fn booting(&mut self, number: usize) -> &Launch {
        let entry = &mut self.entries[number];
        entry.first_booted.get_or_insert_with(SystemTime::now);
        &entry.launch
    }

    pub fn running(&self, supervisor: &Supervisor) -> &Release {
        &self.entries[supervisor.release()].release
    }

    pub fn running_launch(&self, supervisor: &Supervisor) -> &Launch {
        &self.entries[supervisor.release()].launch
    }
}

pub fn load(source: &Source) -> Result<(Config, Launch), Error> {
    let config = source.load()?;
    let launch = Launch::resolve(&config)?;
    Ok((config, launch))
}

pub fn rules(release: &Release, pool: usize) -> Rules {
    let pool = &release.pools[pool];
    Rules {
        paths: pool.paths.clone(),
        queue_length: pool.limits.queue_length,
        queue_age: pool.limits.queue_age,
        request_timeout: pool.timeouts.request,
        stream_idle: pool.timeouts.stream_idle,
        blocked_after: pool.timeouts.blocked,
        window: release.config.limits.response_buffer,
        collects: release.config.gc.out_of_band,
    }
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
        keep("metrics", &mut new.metrics, &old.metrics),
        keep("limits.response_buffer", &mut new.limits.response_buffer, &old.limits.response_buffer),
    ];
    Ok(kept.into_iter().flatten().collect())
}

impl Monitor {
    pub(super) fn reload(&mut self, ticket: Ticket) {
        let (source, known) = (self.releases.source.clone(), self.releases.entries.len());
        self.helper.run(
            "reading the config",
            move || load(&source).map_err(|error| error.to_string()),
            move |monitor, loaded| {
                // A slow read must not put back what a later one has replaced.
                if matches!(loaded, Ok(Ok(_))) && monitor.releases.entries.len() != known {
                    return monitor.reload(ticket);
                }
                let loaded = loaded.unwrap_or_else(|lost| Err(format!("cannot read the config: {lost}")));
                if let Err(error) =
                    loaded.and_then(|(config, launch)| monitor.begin_reload(ticket, config, launch))
                {
                    let error = format!("not reloaded, and the old release keeps serving: {error}");
                    log::error("reload", error.clone()).data("outcome", "failed").emit();
                    monitor.answer(ticket, Err(error));
                }
            },
        );
    }

    fn begin_reload(&mut self, ticket: Ticket, mut config: Config, launch: Launch) -> Result<(), String> {
        let kept = keep_fixed_settings(&mut config, &self.releases.running(&self.supervisor).config)?;
        if !kept.is_empty() {
            let remark = format!("changes to {} wait for a restart", kept.join(", "));
            log::warn("restart_needed", remark.clone()).emit();
            self.admin.remark(ticket, remark);
        }
        let release = self.releases.add(config, launch);
        self.tell(Event::Command(ticket, Command::Reload(release)));
        Ok(())
    }

    pub(super) fn configure(&mut self, pool: usize, release: &Release) {
        self.dispatcher.set_rules(pool, rules(release, pool));
        if pool == 0 {
            self.front.reconfigure(&release.config);
            if let Err(error) = log::init(&release.config.log) {
                log::error("log", format!("the log settings stay as they were: {error}")).emit();
            }
        }
    }

    pub(super) fn ask_changed(&mut self, mold: ChildId, release: usize) {
        let booted =
            self.releases.entries[release].first_booted.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        self.order(mold, &Order::Changed { since: booted.unwrap_or_default().as_secs_f64() }, Vec::new());
    }
}
