//! Signal handlers for the Rust mold, which has no thread or event loop to hand a signal to.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};

use super::Channel;

/// The signals that ask a mold or a worker to leave.
pub const LEAVE_SIGNALS: [Signal; 3] = [Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGINT];

/// These are for the monitor, but `pkill` and `systemctl kill` send them to every process.
const STEERING_SIGNALS: [i32; 5] = [libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2, libc::SIGTTIN, libc::SIGTTOU];

/// How long the copy that takes a backtrace may live.
const COPY_SECONDS: u32 = 30;

static OWNER: AtomicI32 = AtomicI32::new(0);
static ORDERS: AtomicI32 = AtomicI32::new(-1);
static LEAVE: OnceLock<Vec<u8>> = OnceLock::new();
static DESCRIBE: OnceLock<fn(usize) -> Vec<u8>> = OnceLock::new();

/// Makes each of [`LEAVE_SIGNALS`] send `message` on `orders`, which must stay open for the life
/// of this process. A fork of it dies of them as usual, until it calls this too.
pub fn trap_leave(orders: &Channel, message: Vec<u8>) -> io::Result<()> {
    LEAVE.get_or_init(|| message);
    ORDERS.store(orders.as_fd().as_raw_fd(), Ordering::SeqCst);
    OWNER.store(nix::unistd::getpid().as_raw(), Ordering::SeqCst);
    LEAVE_SIGNALS.into_iter().try_for_each(|signal| trap(signal as i32, on_leave))
}

/// Makes the monitor's signals do nothing here, unless the app has its own use for them. An ignored
/// signal would stay ignored in the app's subprocesses, and a handled one does not.
pub fn disregard_steering() -> io::Result<()> {
    OWNER.store(nix::unistd::getpid().as_raw(), Ordering::SeqCst);
    STEERING_SIGNALS
        .into_iter()
        .filter(|&signal| disposition(signal) == libc::SIG_DFL)
        .try_for_each(|signal| trap(signal, on_steering))
}

/// Covers an interpreter's start, until the mold's own code sets handlers for the monitor's signals.
pub fn start_ignoring_steering(command: &mut Command) {
    // SAFETY: between fork and exec the closure only calls `signal`, which is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            for signal in STEERING_SIGNALS {
                libc::signal(signal, libc::SIG_IGN);
            }
            Ok(())
        });
    }
}

/// Returns two signals that send what `describe` returns for 0 and for 1, on the channel given to [`trap_leave`].
///
/// `describe` runs on the interrupted stack, but in a throwaway copy of the process. So it may
/// allocate and take locks: at worst the copy hangs or crashes, and nothing is sent.
pub fn trap_in_copy(describe: fn(usize) -> Vec<u8>) -> io::Result<[i32; 2]> {
    DESCRIBE.get_or_init(|| describe);
    let signals = describing_signals();
    signals.into_iter().try_for_each(|signal| trap(signal, on_describe)).map(|()| signals)
}

fn describing_signals() -> [i32; 2] {
    [libc::SIGRTMIN() + 7, libc::SIGRTMIN() + 8]
}

/// Gives the allocator's free pages back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn trap(signal: i32, handler: extern "C" fn(i32)) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction`, and in this process all handlers make only
    // async-signal-safe calls.
    Errno::result(unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(signal, &raw const action, std::ptr::null_mut())
    })?;
    Ok(())
}

fn disposition(signal: i32) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}

/// For a handler. The signal arrives once that returns.
fn take_default_action(signal: i32) {
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn is_owner() -> bool {
    nix::unistd::getpid().as_raw() == OWNER.load(Ordering::SeqCst)
}

fn send(message: &[u8]) {
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the pointer and the length are those of `message`.
    unsafe { libc::send(ORDERS.load(Ordering::SeqCst), message.as_ptr().cast(), message.len(), flags) };
}

extern "C" fn on_leave(signal: i32) {
    let errno = Errno::last_raw();
    match LEAVE.get() {
        Some(message) if is_owner() => send(message),
        _ => take_default_action(signal),
    }
    Errno::set_raw(errno);
}

extern "C" fn on_steering(signal: i32) {
    let errno = Errno::last_raw();
    // A fork that the monitor ordered holds the leave signals back until it is the owner.
    let is_ours = is_owner() || SigSet::thread_get_mask().is_ok_and(|mask| mask.contains(LEAVE_SIGNALS[0]));
    // A handler of the app's may call the one that it replaced.
    if !is_ours && disposition(signal) == on_steering as extern "C" fn(i32) as usize {
        take_default_action(signal);
    }
    Errno::set_raw(errno);
}

extern "C" fn on_describe(signal: i32) {
    let errno = Errno::last_raw();
    if let Some(describe) = DESCRIBE.get().filter(|_| is_owner()) {
        // The copy is the monitor's child, so the app neither gets a `SIGCHLD` nor is left with a zombie.
        let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as libc::c_long;
        // SAFETY: with only these flags, `clone` is a fork that takes none of the C library's
        // locks. The copy shares no memory with this process, and never returns to the app.
        unsafe {
            if libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) == 0 {
                libc::alarm(COPY_SECONDS);
                send(&describe(usize::from(signal != describing_signals()[0])));
                libc::_exit(0);
            }
        }
    }
    Errno::set_raw(errno);
}
