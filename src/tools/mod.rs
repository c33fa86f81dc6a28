//! What runs in an operator's terminal, and not in the server.

#[cfg(feature = "terminal-tools")]
pub mod check;
#[cfg(feature = "terminal-tools")]
pub mod demo;
pub mod import;
#[cfg(feature = "terminal-tools")]
mod replay;
#[cfg(feature = "terminal-tools")]
pub mod tune;
pub mod view;
