//! Sets the monitor up. Everything that can be wrong with the config or the machine shows here,
//! before the app is booted.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use mio::{Poll, Waker};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustc_hash::FxHashMap;

use super::admin::Admin;
use super::clock::Clock;
use super::metrics::Metrics;
use super::pid_file::PidFile;
use super::releases::{self, Releases};
use super::signals::Signals;
use super::systemd::Systemd;
use super::{Error, HELPER, Monitor};
use crate::config::{Address, Config, Source};
use crate::dispatch::Dispatcher;
use crate::front::{Front, Service};
use crate::loss::Losses;
use crate::supervisor::Supervisor;
use crate::thread_pool::ThreadPool;
use crate::tools::import::hints;
use crate::{log, sys};

/// Set by `refork check`.
const AUDIT_VARIABLE: &str = "REFORK_AUDIT";

impl Monitor {
    pub(super) fn start(source: Source) -> Result<Self, Error> {
        let activated = sys::inherit_listeners()?;
        let mut loaded = releases::load(&source, None)?;
        let certificates = std::mem::take(&mut loaded.certificates);
        // While there is no other thread.
        sys::set_title("refork monitor");
        log::init(&loaded.config.log)?;
        hints::warn_of_unread(&loaded.launch.directory, loaded.file.is_some());
        nix::sys::prctl::set_child_subreaper(true).map_err(io::Error::from)?;
        let file_limit = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?;
        let raised = setrlimit(Resource::RLIMIT_NOFILE, file_limit.1, file_limit.1)
            .map_or(file_limit.0, |()| file_limit.1);

        let (poll, clock) = (Poll::new()?, Clock::new());
        let waker = Arc::new(Waker::new(poll.registry(), HELPER)?);
        let signals = Signals::install(poll.registry())?;
        let mut releases = Releases::new(source);
        let release = releases.add(loaded);
        let (open_files, children) =
            (raised as usize, release.pools.iter().map(|pool| pool.workers.least + 1).sum());
        let for_clients = super::descriptors::for_clients(open_files, children, 0);
        let mut front =
            Front::new(poll.registry().try_clone()?, waker.clone(), &release.config, for_clients)?;
        front.use_certificates(certificates)?;
        let admin = listen(&mut front, &release.config, activated)?;

        let rules = (0..release.pools.len()).map(|pool| release.rules(pool)).collect();
        let pool_names = release.pools.iter().map(|pool| pool.name.clone()).collect();
        let mut requests = super::pending::Requests::default();
        requests.adds_ids = release.config.http.request_id;
        let cpus = crate::sys::cpus();
        Ok(Self {
            _pid_file: release.config.pid_file.as_deref().map(PidFile::write).transpose()?,
            renewals: super::certificates::Renewals::new(&release.config.tls),
            metrics: admin.metrics_listen.is_some().then(|| Metrics::new(pool_names)),
            dispatcher: Dispatcher::new(rules, cpus, fastrand::u64(..), clock.now),
            supervisor: Supervisor::new(release, std::env::var_os(AUDIT_VARIABLE).is_some(), clock.now),
            helper: ThreadPool::new(waker, clock.now),
            losses: Losses::default(),
            throttle: log::Throttle::default(),
            systemd: Systemd::connect(clock.now)?,
            requests,
            replies: super::replies::Replies::default(),
            routes: crate::routes::Routes::default(),
            accounts: crate::routes::Accounts::default(),
            light_readings: super::records::LIGHT_READINGS,
            cpu_waits: super::cpu_waits::CpuWaits::default(),
            warm_ups: Vec::new(),
            backtraces: super::backtraces::Backtraces::default(),
            links: FxHashMap::default(),
            orphans: Vec::new(),
            unread: VecDeque::new(),
            unflushed: Vec::new(),
            buffers: Vec::new(),
            draining: false,
            outcome: None,
            poll,
            clock,
            front,
            releases,
            admin,
            signals,
            file_limit,
            open_files,
        })
    }
}

/// Sockets from systemd take the place of `listen`.
fn listen(front: &mut Front, config: &Config, activated: Vec<std::os::fd::OwnedFd>) -> io::Result<Admin> {
    let mut admin = Admin::default();
    admin.listen = if activated.is_empty() {
        config.listen.iter().map(|address| front.listen(address, Service::App)).collect::<io::Result<_>>()?
    } else {
        activated.into_iter().map(|listener| front.adopt(listener)).collect::<io::Result<_>>()?
    };
    admin.metrics_listen =
        config.metrics.listen.as_ref().map(|address| front.listen(address, Service::Metrics)).transpose()?;
    let control = config.prepare_control_path()?;
    front.listen(&Address::Unix(control.clone()), Service::Control).map_err(|error| {
        io::Error::other(format!(
            "{error} (this is the control socket; a second server needs a `control` of its own)"
        ))
    })?;
    for address in &admin.listen {
        let scheme =
            if address.starts_with("unix:") || address.starts_with("https:") { "" } else { "http://" };
        log::info("listening", format!("listening on {scheme}{address}")).data("address", address).emit();
    }
    if !config.tls.is_empty() && !admin.listen.iter().any(|address| address.starts_with("https:")) {
        log::warn("tls_unused", "`tls` is set, and no address in `listen` starts with https://").emit();
    }
    if let Some(address) = &admin.metrics_listen {
        log::info("metrics", format!("metrics and probes are on {address}")).emit();
    }
    log::debug("control", format!("the control socket is {}", control.display())).emit();
    Ok(admin)
}
