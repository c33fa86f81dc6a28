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

mod check;
mod demo;
mod dispatch;
mod fitness;
mod http_client;
mod inspect;
mod loss;
#[path = "../molds/rust/mod.rs"]
mod mold;
mod monitor;
mod replay;
mod routes;
mod supervisor;
mod tune;
mod view;

pub use mold::{
    App, Body, Context, Error, Input, NoForkGuard, Request, Response, Result, Worker, never_promote, no_fork,
    run,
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
