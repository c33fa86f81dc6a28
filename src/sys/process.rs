//! Forking, signalling and reaping.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{ForkResult, Pid};

/// Returns the child's pid in the parent, and `None` in the child. For the Rust mold only.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: a mold runs no thread of ours. The C library keeps its allocator usable across a fork; a
    // lock held by one of the app's threads stays held, which can hang the child but corrupts nothing.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Exits with no destructors, exit handlers or flushing.
pub fn exit_at_once(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Removes a variable from the environment. Does nothing once there are other threads.
pub fn remove_variable(name: &str) {
    if is_single_threaded() {
        // SAFETY: no other thread exists to read the environment meanwhile.
        unsafe { std::env::remove_var(name) }
    }
}

pub(super) fn is_single_threaded() -> bool {
    procfs::process::Process::myself().and_then(|me| me.stat()).is_ok_and(|stat| stat.num_threads == 1)
}

/// Sends any signal by number, real-time ones too. A negative `target` is a process group.
pub fn signal(target: i32, number: i32) -> io::Result<()> {
    // SAFETY: `kill` takes two integers and touches no memory.
    Errno::result(unsafe { libc::kill(target, number) })?;
    Ok(())
}

/// Whether `pid` is a child not yet reaped, and so a number that cannot be reused.
pub fn is_child(pid: i32) -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    pid > 0 && waitid(Id::Pid(Pid::from_raw(pid)), peek) != Err(Errno::ECHILD)
}

#[derive(Clone, Copy, Debug)]
pub enum ChildChange {
    Ended(ExitStatus),
    Stopped,
    Continued,
}

/// Reaps without waiting. `nix` would lose the pid of a child killed by a real-time signal.
pub fn next_child_change() -> Option<(i32, ChildChange)> {
    let mut raw = 0;
    // SAFETY: `raw` is a valid place for the status.
    let pid = unsafe { libc::waitpid(-1, &raw mut raw, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED) };
    let status = ExitStatus::from_raw(raw);
    let change = match status.stopped_signal() {
        Some(_) => ChildChange::Stopped,
        None if status.continued() => ChildChange::Continued,
        None => ChildChange::Ended(status),
    };
    (pid > 0).then_some((pid, change))
}

/// Makes the kernel kill what `command` starts once the thread that starts it has ended.
pub fn end_with_parent(command: &mut std::process::Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: between fork and exec the closure only calls `prctl`, which neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?));
    }
}
