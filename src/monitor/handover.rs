//! What passes between an old monitor and the new one that it starts for `refork upgrade`.
//!
//! The new one is given a channel, and a copy of each listener. It boots the app while the old one serves, then
//! takes the listeners and says so. The old one closes the channel once its jobs have ended, or to call it off.
//! Different versions meet here, so nothing of this may change but by adding.

use std::ffi::OsString;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::front::Passed;
use crate::sys;

const VARIABLE: &str = "REFORK_UPGRADE";
const CHANNEL_FD: RawFd = 3;
/// The new monitor's one line. Any other says why it failed.
pub const TAKEN_OVER: &str = "taken over\n";
/// These take the exit of the process that they started for the end of the service.
const PID_FOLLOWERS: [&str; 9] = [
    "catatonit",
    "docker-init",
    "dumb-init",
    "foreman",
    "honcho",
    "runsv",
    "s6-supervise",
    "supervisord",
    "tini",
];

#[derive(Deserialize, Serialize)]
struct Terms {
    /// Of the descriptors after the channel: the address in the config, or none for a socket from systemd.
    listeners: Vec<Option<String>>,
    /// The release that paths in the environment lead into.
    first_directory: PathBuf,
}

/// How this monitor was started.
pub struct Invocation {
    arguments: Vec<OsString>,
    directory: PathBuf,
}

impl Invocation {
    /// Before the title overwrites the arguments.
    pub fn own(directory: PathBuf) -> Self {
        Self { arguments: std::env::args_os().skip(1).collect(), directory }
    }

    /// Returns the pid and the channel.
    pub fn repeat(
        &self,
        program: &Path,
        listeners: Vec<Passed>,
        first_directory: &Path,
        file_limit: (u64, u64),
    ) -> io::Result<(i32, UnixStream)> {
        let (own, theirs) = UnixStream::pair()?;
        own.set_nonblocking(true)?;
        let (listeners, sockets): (_, Vec<_>) =
            listeners.into_iter().map(|it| (it.address, it.socket)).unzip();
        let terms = Terms { listeners, first_directory: first_directory.to_owned() };
        let mut command = Command::new(program);
        command.args(&self.arguments).current_dir(&self.directory).env_remove("WATCHDOG_PID");
        command.env(VARIABLE, serde_json::to_string(&terms)?);
        let passed = [OwnedFd::from(theirs)].into_iter().chain(sockets).zip(CHANNEL_FD..);
        sys::pass_descriptors(&mut command, passed.collect(), file_limit)?;
        Ok((command.spawn()?.id() as i32, own))
    }
}

/// What a new monitor has been given.
pub struct Legacy {
    pub channel: UnixStream,
    pub listeners: Vec<Passed>,
    pub first_directory: PathBuf,
}

impl Legacy {
    pub fn take() -> io::Result<Option<Self>> {
        let Ok(terms) = std::env::var(VARIABLE) else { return Ok(None) };
        sys::remove_variable(VARIABLE);
        let Terms { listeners, first_directory } = serde_json::from_str(&terms)?;
        let channel = UnixStream::from(sys::inherit(CHANNEL_FD)?);
        channel.set_nonblocking(true)?;
        let inherit = |(address, fd)| Ok(Passed { address, socket: sys::inherit(fd)? });
        let listeners =
            listeners.into_iter().zip(CHANNEL_FD + 1..).map(inherit).collect::<io::Result<_>>()?;
        Ok(Some(Self { channel, listeners, first_directory }))
    }
}

/// Why the server would not outlast this process.
pub fn obstacle() -> Option<String> {
    if std::process::id() == 1 {
        return Some("the monitor is PID 1, and its container would end with it".into());
    }
    let parent = Process::new(nix::unistd::getppid().as_raw()).and_then(|it| it.stat()).ok()?.comm;
    let is_set = |name| std::env::var_os(name).is_some();
    let is_main_pid =
        std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    if is_main_pid && !is_set("NOTIFY_SOCKET") {
        return Some("systemd follows a new monitor only with Type=notify".into());
    }
    PID_FOLLOWERS
        .contains(&&*parent)
        .then(|| format!("{parent} would take the monitor's exit for the server's"))
}
