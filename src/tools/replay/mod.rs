//! What `check` and `tune` share: reading traffic, and sending it to a private server.

mod answers;
mod app;
mod client;
pub mod interrupt;
mod server;
mod server_log;
pub mod terminal;
mod traffic;

use std::io;
use std::path::PathBuf;

pub use answers::Answers;
pub use app::{Args as AppArgs, ConfiguredApp, Overrides};
pub use client::{Client, Outcome};
pub use server::{AUDIT, PrivateServer};
pub use traffic::{Args as TrafficArgs, Traffic, TrafficSummary, url as parse_url};

pub use crate::urls::{Payload, Request};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] crate::config::Error),
    #[error(transparent)]
    Launch(#[from] crate::launch::Error),
    #[error(transparent)]
    Control(#[from] crate::control::Error),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("there is no request to replay. {0}")]
    NoRequests(String),
    #[error("{0}")]
    Unmeasurable(String),
    #[error("cannot start a private server: {0}")]
    Start(io::Error),
    #[error("{0}")]
    Argument(String),
    /// With what it last said.
    #[error("{0}")]
    Exited(String),
    #[error("gave up waiting for {0}")]
    Stalled(&'static str),
    #[error("interrupted")]
    Interrupted,
}
