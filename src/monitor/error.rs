//! Why the server did not start, or had to stop.

use std::io;

use crate::{config, launch};

/// Each is the whole message for the operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Launch(#[from] launch::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Start(String),
}
