//! The control socket: HTTP on a Unix socket, served by the monitor.
//!
//! A client sends `POST /` with a [`Command`] as JSON, and the answer comes once the command has
//! had its effect. With 200 it is one of the answers in [`status`](crate::status), or an [`Outcome`]. With any
//! other code it is an [`Outcome`] that says what went wrong.

mod client;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use client::{Client, Error};

/// On the wire: `{"command": "scale", "workers": 4}`.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    Status,
    Routes,
    Backtrace {
        /// As for `Kill`.
        worker: String,
    },
    Promote {
        pool: Option<String>,
    },
    Reload,
    Upgrade {
        /// The refork to run. A Rust app's own program runs itself.
        program: Option<PathBuf>,
    },
    Scale {
        workers: usize,
        pool: Option<String>,
    },
    Kill {
        /// A number that is an id or a pid, `id:N` or `pid:N`.
        worker: String,
        #[serde(default)]
        now: bool,
    },
    Stop,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Outcome {
    pub message: String,
}
