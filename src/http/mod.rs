//! HTTP/1.0 and 1.1 as state machines that do no I/O: bytes and the time go in, events come out.
//!
//! A connection's bytes pass through a [`Reader`], which yields one request after another. Each is
//! answered through a [`Response`], and a [`Timer`] bounds every wait for the client.

mod chunked;
mod clock;
mod environment;
mod fields;
mod forwarded;
mod framing;
mod head;
mod peer;
pub mod proxy_protocol;
mod reader;
mod rejection;
mod response;
mod response_head;
mod settings;
mod syntax;
mod target;
mod timer;

pub use clock::Clock;
pub use environment::{Environment, variable};
pub use head::{Terms, Version};
pub use peer::Peer;
pub use reader::{Part, Reader, RequestHead, Stage};
pub use rejection::Rejection;
pub use response::{Afterwards, Response};
pub use response_head::{BadResponse, Head};
pub use settings::{Limits, Settings};
pub use timer::{Timer, Wait};

#[cfg(test)]
mod tests;
