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

use super::interrupt::{self, GLANCE};
use super::journal::Journal;
use super::{Client, Error, Settings, Subject, Traffic};
use crate::status::Status;
use crate::{control, sys};

const SOCKET: &str = "http.sock";
const STOP_PATIENCE: Duration = Duration::from_secs(15);
/// A socket's path can have 107 bytes, and the names below the temporary directory take the rest.
const LONGEST_PARENT: usize = 72;

pub struct Instance {
    monitor: Child,
    directory: TempDir,
    control: control::Client,
    /// For a request.
    patience: Duration,
    /// For a boot or a refork. The server's own timeouts end either sooner.
    long_patience: Duration,
    pub journal: Journal,
}

impl Instance {
    /// Returns once every worker takes requests. Call it on the main thread: the server ends with
    /// the thread that started it.
    pub fn start(subject: &Subject, settings: &Settings, variables: &[(&str, &str)]) -> Result<Self, Error> {
        let mut instance = Self::spawn(subject, settings.clone(), variables).map_err(Error::Start)?;
        instance.settle()?;
        Ok(instance)
    }

    fn spawn(subject: &Subject, mut settings: Settings, variables: &[(&str, &str)]) -> io::Result<Self> {
        let directory = private_directory()?;
        let control = directory.path().join("control.sock");
        let journal = Journal(directory.path().join("log"));
        settings.set("listen", format!("unix:{}", directory.path().join(SOCKET).display()));
        settings.set("control", control.display());

        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").args(subject.arguments(&settings));
        command.env_remove("NOTIFY_SOCKET").env_remove("LISTEN_FDS").envs(variables.iter().copied());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(File::options().create(true).append(true).open(&journal.0)?);
        // Out of the terminal's group, so that Ctrl-C is ours to handle.
        command.process_group(0);
        sys::end_with_parent(&mut command);
        Ok(Self {
            monitor: command.spawn()?,
            directory,
            control: control::Client::new(control),
            patience: subject.patience(),
            long_patience: subject.config.timeouts.boot + 10 * subject.config.timeouts.spawn,
            journal,
        })
    }

    pub fn client<'a>(&self, traffic: &'a Traffic) -> Client<'a> {
        Client::new(&self.directory.path().join(SOCKET), &traffic.headers, self.patience)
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
        let deadline = Instant::now() + self.long_patience;
        while Instant::now() < deadline {
            if let Ok(Some(status)) = self.monitor.try_wait() {
                let words = Some(self.journal.last_words()).filter(|words| !words.is_empty());
                return Err(Error::Exited(words.unwrap_or(format!("the server ended with {status}"))));
            }
            if let Some(found) = look() {
                return Ok(found);
            }
            interrupt::sleep_until(Instant::now() + GLANCE)?;
        }
        Err(Error::Stalled(what))
    }

    fn is_running(&mut self) -> bool {
        matches!(self.monitor.try_wait(), Ok(None))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.is_running() {
            let signal = if interrupt::check().is_ok() { Signal::SIGTERM } else { Signal::SIGINT };
            let _ = kill(Pid::from_raw(self.monitor.id() as i32), signal);
        }
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.is_running() && Instant::now() < deadline {
            thread::sleep(GLANCE / 5);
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
