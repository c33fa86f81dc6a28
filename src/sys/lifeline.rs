//! Ties a child's life to the monitor's.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::descriptors::F_SETSIG;

/// A pipe whose ends are both armed to send `SIGKILL` when the other closes. So the kernel kills the
/// target when this is dropped, and when the monitor dies in any way.
///
/// It works on a stuck process and reaches subprocesses, and the kernel remembers the process rather
/// than its number, so a reused pid is never hit. `PR_SET_PDEATHSIG` would not survive the double fork.
#[derive(Debug)]
pub struct Lifeline {
    ends: [OwnedFd; 2],
}

impl Lifeline {
    /// Not yet tied to anything.
    pub fn new() -> io::Result<Self> {
        Ok(Self { ends: nix::unistd::pipe2(OFlag::O_CLOEXEC)?.into() })
    }

    /// `target` is a pid, or a process group as a negative number.
    pub fn tie(&self, target: i32) -> io::Result<()> {
        for end in &self.ends {
            for (command, value) in
                [(libc::F_SETOWN, target), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
            {
                // SAFETY: the descriptor is ours, and each of these commands takes one integer.
                Errno::result(unsafe { libc::fcntl(end.as_raw_fd(), command, value) })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    use super::*;

    #[test]
    fn dropping_it_kills_the_group() {
        let mut child = std::process::Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let lifeline = Lifeline::new().unwrap();
        lifeline.tie(-(child.id() as i32)).unwrap();
        drop(lifeline);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}
