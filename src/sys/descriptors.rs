//! Descriptors known only by number: inherited, handed on, or the app's.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

/// From `<asm-generic/fcntl.h>`, which the `libc` crate leaves out.
pub(super) const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;

/// Takes over a descriptor that this process was started with, and marks it close-on-exec.
pub fn inherit(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: reading and setting a descriptor's flags touches no memory. Everything that Rust opens
    // is close-on-exec, as is whatever this function returned before, so one without the mark has no owner.
    unsafe {
        if fd <= 2 || Errno::result(libc::fcntl(fd, libc::F_GETFD))? & libc::FD_CLOEXEC != 0 {
            return Err(Errno::EBADF.into());
        }
        Errno::result(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Takes over the sockets that systemd passed for socket activation. Later calls find none.
pub fn inherit_listeners() -> io::Result<Vec<OwnedFd>> {
    static TAKEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if TAKEN.swap(true, std::sync::atomic::Ordering::SeqCst) {
        return Ok(Vec::new());
    }
    // SAFETY: `listen_fds` has checked that each is open and meant for this process, and this is the
    // only place that takes them.
    Ok(sd_notify::listen_fds()?.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect())
}

/// Makes `command` start with each descriptor under the given number, and with `file_limit`
/// (soft, hard) as its limit on open files.
pub fn pass_descriptors(
    command: &mut Command,
    passed: Vec<(OwnedFd, RawFd)>,
    file_limit: (u64, u64),
) -> io::Result<()> {
    // Moved above every target first, so that placing one cannot close another.
    let floor = passed.iter().map(|(_, target)| target + 1).max().unwrap_or(0);
    let mut lifted = Vec::new();
    for (descriptor, target) in passed {
        let copy = nix::fcntl::fcntl(&descriptor, nix::fcntl::F_DUPFD_CLOEXEC(floor))?;
        // SAFETY: `fcntl` has just made this descriptor, so nothing else owns it.
        lifted.push((unsafe { OwnedFd::from_raw_fd(copy) }, target));
    }
    // SAFETY: between fork and exec the closure only calls `dup2` and `setrlimit`, which neither
    // allocate nor take a lock.
    unsafe {
        command.pre_exec(move || {
            for (descriptor, target) in &lifted {
                Errno::result(libc::dup2(descriptor.as_raw_fd(), *target))?;
            }
            Ok(setrlimit(Resource::RLIMIT_NOFILE, file_limit.0, file_limit.1)?)
        });
    }
    Ok(())
}

/// The peer of `fd`, if it is a connected stream socket.
pub fn stream_peer(fd: RawFd) -> Option<SockAddr> {
    if fd < 0 {
        return None;
    }
    // SAFETY: the borrow ends here and is only asked two questions, which fail on a closed descriptor.
    let descriptor = unsafe { BorrowedFd::borrow_raw(fd) };
    let socket = SockRef::from(&descriptor);
    socket.r#type().ok().filter(|kind| *kind == Type::STREAM)?;
    socket.peer_addr().ok()
}

/// Puts a dead socket in the place of `fd`, so that its peer hears nothing from this process.
pub fn sever(fd: RawFd) -> io::Result<()> {
    replace(fd, &Socket::new(Domain::UNIX, Type::STREAM, None)?.into())
}

/// Makes `fd` another name for `with`.
pub fn replace(fd: RawFd, with: &OwnedFd) -> io::Result<()> {
    // SAFETY: `fd` stays open throughout, so its owner still holds a valid descriptor, and closes it once.
    Errno::result(unsafe { libc::dup3(with.as_raw_fd(), fd, libc::O_CLOEXEC) })?;
    Ok(())
}

/// Another name for a descriptor of the app's.
pub fn duplicate(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `fcntl` fails on a closed descriptor, and nothing else owns the one that it makes.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0))?)) }
}

/// Sets the signal for I/O events to what it is by default. That is kept with the open file, so a `dup` has
/// the mark, and the same file opened again under the same number has not.
pub fn mark_shared(fd: RawFd) {
    if !is_marked_shared(fd) {
        // SAFETY: this touches no memory, and fails on a closed descriptor.
        unsafe { libc::fcntl(fd, F_SETSIG, libc::SIGIO) };
    }
}

pub fn is_marked_shared(fd: RawFd) -> bool {
    // SAFETY: as above.
    unsafe { libc::fcntl(fd, F_GETSIG) > 0 }
}
