//! A private server: this binary run as `serve`, reachable only through sockets in a directory of
//! its own. Dropping it stops the server and removes the directory.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::interrupt::{self, POLL_INTERVAL};
use super::server_log::ServerLog;
use super::{Client, ConfiguredApp, Error, Overrides, Traffic};
use crate::status::Status;
use crate::{control, sys};

/// The variable that makes a server look harder for what a fork loses.
pub const AUDIT: (&str, &str) = ("REFORK_AUDIT", "1");

const SOCKET: &str = "http.sock";
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// A socket's path can have 107 bytes, and the names below the temporary directory take the rest.
const LONGEST_PARENT: usize = 72;

pub struct PrivateServer {
    monitor: Child,
    directory: TempDir,
    control: control::Client,
    /// For a request.
    request_timeout: Duration,
    /// For a boot or a refork. The server's own timeouts end either sooner.
    wait_timeout: Duration,
    pub log: ServerLog,
}

impl PrivateServer {
    /// Returns once every worker takes requests. Call it on the main thread: the server ends with
    /// the thread that started it.
    pub fn start(
        app: &ConfiguredApp,
        overrides: &Overrides,
        variables: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let mut server = Self::spawn(app, overrides.clone(), variables).map_err(Error::Start)?;
        server.settle()?;
        Ok(server)
    }

    fn spawn(app: &ConfiguredApp, mut overrides: Overrides, variables: &[(&str, &str)]) -> io::Result<Self> {
        let directory = private_directory()?;
        let control = directory.path().join("control.sock");
        let log = ServerLog(directory.path().join("log"));
        overrides.set("listen", format!("unix:{}", directory.path().join(SOCKET).display()));
        overrides.set("control", control.display());

        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").args(app.arguments(&overrides));
        command.env_remove("NOTIFY_SOCKET").env_remove("LISTEN_FDS").envs(variables.iter().copied());
        let output = File::options().create(true).append(true).open(&log.0)?;
        // Many apps log to standard output. That explains a failure in an audit, and under load only fills the disk.
        let stdout = if variables.contains(&AUDIT) { output.try_clone()?.into() } else { Stdio::null() };
        command.stdin(Stdio::null()).stdout(stdout).stderr(output);
        // Out of the terminal's group, so that Ctrl-C is ours to handle.
        command.process_group(0);
        sys::end_with_parent(&mut command);
        Ok(Self {
            monitor: command.spawn()?,
            directory,
            control: control::Client::new(control),
            request_timeout: app.request_timeout(),
            wait_timeout: app.config.timeouts.boot + 10 * app.config.timeouts.spawn,
            log,
        })
    }

    pub fn client<'a>(&self, traffic: &'a Traffic) -> Client<'a> {
        Client::new(&self.directory.path().join(SOCKET), &traffic.headers, self.request_timeout)
    }

    pub fn status(&self) -> Result<Status, Error> {
        Ok(self.control.status()?)
    }

    /// Waits until every pool has all its workers and no refork is under way.
    pub fn settle(&mut self) -> Result<Status, Error> {
        let control = self.control.clone();
        self.wait_for("the workers to be ready", || control.status().ok().filter(is_settled))
    }

    /// Reforks a pool. The inner error is the server's reason for refusing or undoing it.
    pub fn promote(&mut self, pool: &str) -> Result<Result<(), String>, Error> {
        let (control, command) =
            (self.control.clone(), control::Command::Promote { pool: Some(pool.into()) });
        let answer = thread::spawn(move || control.send(&command));
        self.wait_for("the refork", || answer.is_finished().then_some(()))?;
        match answer.join().expect("the control client does not panic") {
            Ok(_) => Ok(Ok(())),
            Err(control::Error::Failed(reason)) => Ok(Err(reason)),
            Err(other) => Err(other.into()),
        }
    }

    /// Replaces every worker with a fresh fork.
    pub fn replace_workers(&mut self) -> Result<(), Error> {
        for worker in self.status()?.workers {
            self.control.send(&control::Command::Kill {
                worker: format!("pid:{}", worker.process.pid),
                now: false,
            })?;
        }
        self.settle().map(drop)
    }

    fn wait_for<T>(&mut self, what: &'static str, look: impl Fn() -> Option<T>) -> Result<T, Error> {
        let deadline = Instant::now() + self.wait_timeout;
        while Instant::now() < deadline {
            if let Ok(Some(status)) = self.monitor.try_wait() {
                let errors = Some(self.log.last_errors()).filter(|errors| !errors.is_empty());
                return Err(Error::Exited(errors.unwrap_or(format!("the server ended with {status}"))));
            }
            if let Some(found) = look() {
                return Ok(found);
            }
            interrupt::sleep_until(Instant::now() + POLL_INTERVAL)?;
        }
        Err(Error::Stalled(what))
    }

    fn is_running(&mut self) -> bool {
        matches!(self.monitor.try_wait(), Ok(None))
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        if self.is_running() {
            let signal = if interrupt::check().is_ok() { Signal::SIGTERM } else { Signal::SIGINT };
            let _ = kill(Pid::from_raw(self.monitor.id() as i32), signal);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.is_running() && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL / 5);
        }
        // The kernel ends the molds and workers along with the monitor.
        let _ = self.monitor.kill();
        let _ = self.monitor.wait();
    }
}

fn private_directory() -> io::Result<TempDir> {
    let usual = std::env::temp_dir();
    let fits = |path: &str| path.len() <= LONGEST_PARENT && path.starts_with('/') && !path.contains(',');
    let parent = Path::new(usual.to_str().filter(|path| fits(path)).unwrap_or("/tmp"));
    tempfile::Builder::new().prefix("refork-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

fn is_settled(status: &Status) -> bool {
    status.state == "running"
        && status.pools.iter().all(|pool| {
            let workers = status.workers.iter().filter(|worker| worker.pool == pool.name);
            workers.count() >= pool.workers
                && !matches!(pool.promotion.state.as_str(), "promoting" | "rolling" | "probation")
        })
}
