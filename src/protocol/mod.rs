//! The messages between the monitor and its molds and workers, as docs/internals/protocol.md defines them.
//!
//! Nothing here does I/O, and no input can make a decoder panic.

mod cgi;
mod frame;
mod holding;
mod message;
mod order;
mod pairs;
mod report;
mod request;
mod text;

pub use frame::{DONE, END, Frame, HEADER_LEN, Header, Kind, PLAIN};
pub use holding::{Holding, UNKNOWN_ROUTE, Verdict};
pub use message::{Error, MAX_MESSAGE, VERSION, strings};
pub use order::{Boot, Fork, Order, Role, Separation, Treatment};
pub use report::{Connection, Fault, HookSyntax, Leftover, Ready, Report, first_line};
pub use request::{RequestMessage, room_for_body};

/// Set, to [`VERSION`], for a program that is started as a mold.
pub const VERSION_VARIABLE: &str = "REFORK_PROTOCOL";

/// Where a generation-0 mold finds its order channel.
pub const ORDERS_FD: i32 = 3;

/// Where the Ruby and Python molds find their source.
pub const SOURCE_FD: i32 = 4;

#[cfg(test)]
mod tests;
