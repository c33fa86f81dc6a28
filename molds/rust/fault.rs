//! Turns the app's errors and panics into something to report.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::fmt::Write;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};

use super::{Error, Result};
use crate::protocol::Fault;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: Cell<Option<Fault>> = const { Cell::new(None) };
}

/// Keeps panics inside `catch` for the monitor's log, in place of standard error.
pub fn record_panics() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        // A panic that aborts never reaches `catch`.
        if CATCHING.get() && cfg!(panic = "unwind") {
            LAST_PANIC.set(Some(from_panic(info)));
        } else {
            previous(info);
        }
    }));
}

/// Runs app code.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Fault> {
    CATCHING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| work().map_err(from_error)));
    CATCHING.set(false);
    let recorded = LAST_PANIC.take();
    outcome.unwrap_or_else(|payload| {
        // The app may have installed a panic hook of its own.
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(recorded.unwrap_or_else(|| Fault::new(format!("panicked: {}", text.unwrap_or("?")))))
    })
}

/// Runs a hook, and names it if it fails.
pub fn catch_hook(name: &str, hook: impl FnOnce() -> Result) -> Result<(), Fault> {
    catch(hook).map_err(|fault| Fault { error: format!("{name}: {}", fault.error), ..fault })
}

/// A backtrace without the frames that took it, nor those that called the app.
pub fn app_frames(backtrace: &str) -> String {
    let is_entry = |line: &&str| line.ends_with("rust_begin_unwind") || line.ends_with("::on_describe");
    let lines: Vec<_> = backtrace.lines().collect();
    let start = lines.iter().position(is_entry).map_or(0, |entry| entry + 1);
    let frames = lines[start..].iter().skip_while(|line| line.trim_start().starts_with("at "));
    let frames = frames.take_while(|line| !line.contains(": refork::mold::fault::catch"));
    frames.copied().collect::<Vec<_>>().join("\n")
}

fn from_panic(info: &PanicHookInfo) -> Fault {
    let backtrace = Backtrace::capture();
    Fault {
        error: info.to_string().replacen('\n', " ", 1),
        backtrace: (backtrace.status() == BacktraceStatus::Captured)
            .then(|| app_frames(&backtrace.to_string())),
    }
}

fn from_error(error: Error) -> Fault {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let _ = write!(message, ": {cause}");
    }
    Fault::new(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("no catalogue")]
    struct Outer(#[source] std::io::Error);

    #[test]
    fn an_error_is_reported_with_its_causes() {
        let fault = catch::<()>(|| Err(Outer(std::io::Error::other("disk gone")).into()));
        assert_eq!(fault.unwrap_err().error, "no catalogue: disk gone");
    }

    #[test]
    fn a_backtrace_keeps_only_the_apps_frames() {
        let whole = "0: hook\n1: __rustc::rust_begin_unwind\n at std.rs\n2: shop::pay\n at shop.rs\n\
                     3: refork::mold::fault::catch\n4: main";
        assert_eq!(app_frames(whole), "2: shop::pay\n at shop.rs");
        assert_eq!(app_frames("0: <unknown>\n1: <unknown>"), "0: <unknown>\n1: <unknown>");
    }

    #[test]
    fn a_panic_is_reported_with_its_text() {
        let fault = catch::<()>(|| panic!("out of {}", "stock"));
        assert_eq!(fault.unwrap_err().error, "panicked: out of stock");
    }
}
