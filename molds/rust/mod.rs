//! The Rust mold, and with it the library's API.

mod app;
mod body;
mod exchange;
mod fault;
mod fork;
mod guard;
mod link;
mod process;
mod request;
mod separate;
mod survey;

use std::process::ExitCode;

pub use app::{App, Error, Result, Worker};
pub use body::{Body, Input};
pub use guard::{NoForkGuard, never_promote, no_fork};
pub use request::Context;

use crate::protocol::VERSION_VARIABLE;

/// A request of the [`http`](::http) crate. See [`Context`] for what else is known about it.
pub type Request<B = Input> = http::Request<B>;

/// A response of the [`http`](::http) crate.
pub type Response<B = Body> = http::Response<B>;

/// Makes this program a server for the app that `boot` returns. Call it first thing in `main`.
///
/// Started by hand, the program is the whole `refork` command line, with itself as the app:
/// `./shop serve --workers 4`, `./shop status`. Started by a monitor, it is a mold: it calls
/// `boot` once, and every worker of every generation descends from the result.
///
/// Whatever `main` does before this call is done by each command too, so leave the work to `boot`.
pub fn run<A: App>(boot: impl FnOnce() -> Result<A>) -> ExitCode {
    if is_launched() && !crate::demo::is_launched() { serve(boot) } else { crate::cli::main_of_app() }
}

/// Whether a monitor has started this program as a mold.
pub(crate) fn is_launched() -> bool {
    std::env::var_os(VERSION_VARIABLE).is_some()
}

/// Acts as a mold, and as all its descendants.
pub(crate) fn serve<A: App>(boot: impl FnOnce() -> Result<A>) -> ExitCode {
    let outcome = process::live(boot);
    if let Err(fault) = &outcome {
        eprintln!("refork: {fault}");
    }
    outcome.unwrap_or(ExitCode::FAILURE)
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;
