//! How an app keeps forks away: for a moment, or from one worker for good.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// The number of guards held, or `FORKING`. A lock would not do: its waiters vanish in a fork.
static HOLDERS: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = usize::MAX;
const POLL: Duration = Duration::from_millis(1);

static NEVER_PROMOTE: OnceLock<String> = OnceLock::new();

thread_local! {
    static FORKING_HERE: Cell<bool> = const { Cell::new(false) };
}

/// Marks this worker as never to be promoted to a mold. `refork status` shows the reason.
///
/// Call it once the process holds something that cannot survive a fork. Called during boot or in
/// a mold, it covers every worker forked from there.
pub fn never_promote(reason: impl Into<String>) {
    NEVER_PROMOTE.get_or_init(|| reason.into());
}

pub(super) fn never_promote_reason() -> Option<&'static str> {
    NEVER_PROMOTE.get().map(String::as_str)
}

/// Keeps this process from forking until the guard is dropped, first waiting for any fork under way.
///
/// A fork copies only the main thread, so a lock that another thread holds at that moment stays
/// locked for good in the child. Background threads should hold a guard while they hold a lock.
/// Handlers need none: no fork happens during a request.
///
/// ```
/// # let totals = std::sync::Mutex::new(0);
/// let _guard = refork::no_fork();
/// *totals.lock().unwrap() += 1;
/// ```
pub fn no_fork() -> NoForkGuard {
    // `before_fork` runs with the fork claimed, and must not wait for itself.
    let counted = !FORKING_HERE.get();
    let one_more = |holders: usize| holders.checked_add(1);
    while counted && HOLDERS.fetch_update(Ordering::Acquire, Ordering::Relaxed, one_more).is_err() {
        thread::sleep(POLL);
    }
    NoForkGuard { counted, this_thread: PhantomData }
}

/// Holds forks off until it is dropped. See [`no_fork`].
#[derive(Debug)]
#[must_use = "forks are allowed again as soon as the guard is dropped"]
pub struct NoForkGuard {
    counted: bool,
    this_thread: PhantomData<*const ()>,
}

impl Drop for NoForkGuard {
    fn drop(&mut self) {
        if self.counted {
            HOLDERS.fetch_sub(1, Ordering::Release);
        }
    }
}

/// The right to fork. While it lives, no guard is held and none is given out.
pub(super) struct Claim(());

impl Claim {
    pub fn within(wait: Duration) -> Option<Self> {
        let start = Instant::now();
        while HOLDERS.compare_exchange(0, FORKING, Ordering::Acquire, Ordering::Relaxed).is_err() {
            if start.elapsed() >= wait {
                return None;
            }
            thread::sleep(POLL);
        }
        FORKING_HERE.set(true);
        Some(Self(()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        FORKING_HERE.set(false);
        HOLDERS.store(0, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guards_and_forks_exclude_each_other() {
        let guards = (no_fork(), no_fork());
        assert!(Claim::within(Duration::from_millis(5)).is_none());
        drop(guards);

        let claim = Claim::within(Duration::ZERO).unwrap();
        drop(no_fork());
        let other = thread::spawn(|| drop(no_fork()));
        thread::sleep(Duration::from_millis(20));
        assert!(!other.is_finished());
        drop(claim);
        other.join().unwrap();
    }
}
