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
