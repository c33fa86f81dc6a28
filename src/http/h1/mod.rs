//! HTTP/1.0 and 1.1 as state machines that do no I/O.
//!
//! A connection's bytes pass through a [`Reader`], which yields one request after another. Each is
//! answered through an [`Encoder`], on the [`Terms`] that its request set.

mod chunked;
mod encoder;
pub(super) mod framing;
mod headers;
mod reader;
mod scanner;
mod terms;

pub use encoder::{Afterwards, Encoder};
pub use headers::BodyLength;
pub use reader::{Part, Reader, Stage};
pub use terms::{Terms, Version};

#[cfg(test)]
mod tests;
