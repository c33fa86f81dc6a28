//! Ctrl-C and its kin. A signal only sets a flag, which every wait looks at, so the command unwinds
//! and cleans up as on any other error.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::Error;

/// The longest that a wait goes without looking.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Runs `work`. If a signal came meanwhile, the process then dies of it, as its caller expects.
pub fn deferred<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let ignored = status.map_or(0, |status| status.sigign);
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        // What `nohup` ignores stays ignored.
        if signal != SIGHUP || ignored & (1 << (SIGHUP - 1)) == 0 {
            signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)
                .map_err(Error::Start)?;
        }
    }
    let result = work();
    if let signal @ 1.. = RECEIVED.load(Ordering::SeqCst) {
        let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
    }
    result
}

pub fn check() -> Result<(), Error> {
    match RECEIVED.load(Ordering::SeqCst) {
        0 => Ok(()),
        _ => Err(Error::Interrupted),
    }
}

pub fn sleep_until(deadline: Instant) -> Result<(), Error> {
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        check()?;
        thread::sleep(left.min(POLL_INTERVAL));
    }
    check()
}
