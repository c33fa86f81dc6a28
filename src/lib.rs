//! A reforking HTTP application server, and the library that Rust apps are built on.
//!
//! An app boots once, and is then forked into workers that each run one request at a time. Now and
//! then a warm worker becomes the template of all the others, so whatever it has built lazily is
//! built once and shared. Start at [`run`]:
//!
//! ```no_run
//! use refork::{Request, Response};
//!
//! fn main() -> std::process::ExitCode {
//!     refork::run(|| {
//!         let mut served = 0;
//!         Ok(move |_request: Request| {
//!             served += 1;
//!             Ok(Response::new(format!("{served} so far\n").into()))
//!         })
//!     })
//! }
//! ```

// Some helpers serve only the terminal tools. The default build finds what nothing uses.
#![cfg_attr(not(feature = "terminal-tools"), allow(dead_code))]

mod child_id;
mod dispatch;
mod fitness;
mod http_client;
mod inspect;
mod loss;
#[path = "../molds/rust/mod.rs"]
mod mold;
mod monitor;
mod routes;
mod shell;
mod supervisor;
mod thread_pool;
mod tools;

pub use mold::{
    App, Body, Context, Error, Input, NoForkGuard, Request, Response, Result, Worker, never_promote, no_fork,
};

// Public only for the binary, the fuzz targets and the tests: none of these is part of the API.
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod front;
#[doc(hidden)]
pub mod http;
#[doc(hidden)]
pub mod launch;
#[doc(hidden)]
pub mod log;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod status;
#[doc(hidden)]
pub mod sys;
#[doc(hidden)]
pub mod urls;

/// Makes this program a server for the app that `boot` returns. Call it first thing in `main`.
///
/// Started by hand, the program is the whole `refork` command line, with itself as the app:
/// `./shop serve --workers 4`, `./shop status`. Started by a monitor, it is a mold: it calls
/// `boot` once, and every worker of every generation descends from the result.
///
/// Whatever `main` does before this call is done by each command too, so leave the work to `boot`.
pub fn run<A: App>(boot: impl FnOnce() -> Result<A>) -> std::process::ExitCode {
    if mold::is_launched() && !cli::is_demo_mold() { mold::serve(boot) } else { cli::main_of_app() }
}
