//! The messages between the monitor and its molds and workers, as docs/protocol.md defines them.
//!
//! Nothing here does I/O, and no input can make a decoder panic.

mod frame;
mod holding;
mod order;
mod report;
mod text;

pub use frame::{DONE, END, Frame, HEADER_LEN, Header, Kind, strings};
pub use holding::{Holding, Verdict};
pub use order::{Boot, Fork, Order, Role};
pub use report::{Connection, Fault, Leftover, Ready, Report};

pub const VERSION: u32 = 1;

/// Set, to [`VERSION`], for a program that is started as a mold.
pub const VERSION_VARIABLE: &str = "REFORK_PROTOCOL";

/// Where a generation-0 mold finds its order channel.
pub const ORDERS_FD: i32 = 3;

/// Where the Ruby and Python molds find their source.
pub const SOURCE_FD: i32 = 4;

/// Well under the 208 KiB that a socket buffers by default.
pub const MAX_MESSAGE: usize = 160 * 1024;

#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the message is cut short")]
    Short,
    #[error("`{0}` is missing or not valid")]
    Key(&'static str),
}

#[cfg(test)]
mod tests;
