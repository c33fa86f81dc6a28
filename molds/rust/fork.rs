//! The double fork that makes a child the monitor's.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{getpid, getppid};

use crate::sys;

#[derive(Debug, PartialEq)]
pub enum Side {
    Parent,
    Child,
}

/// The child returns once the monitor has adopted it. The parent waits for `in_between`.
pub fn fork_twice(in_between: impl FnOnce() -> io::Result<()>) -> io::Result<Side> {
    if let Some(between) = sys::fork()? {
        loop {
            return match waitpid(between, None) {
                Err(Errno::EINTR) => continue,
                Ok(WaitStatus::Exited(_, errno @ 1..)) => Err(io::Error::from_raw_os_error(errno)),
                // With no status, as when the app reaps every child, the monitor's deadline decides.
                _ => Ok(Side::Parent),
            };
        }
    }
    let between = getpid();
    match in_between().and_then(|()| sys::fork()) {
        Ok(None) => {}
        Ok(Some(_)) => sys::exit_at_once(0),
        Err(error) => sys::exit_at_once(error.raw_os_error().unwrap_or(libc::EAGAIN)),
    }
    while getppid() == between {
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(Side::Child)
}

/// Reseeds `fastrand`, the one global generator that this crate can reach.
pub fn reseed() {
    fastrand::seed(RandomState::new().hash_one((getpid(), SystemTime::now())));
}
