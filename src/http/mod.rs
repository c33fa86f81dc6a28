//! What requests and responses mean in any version of HTTP. Nothing here does I/O.
//!
//! A [`RequestHead`] is what a client asks, and a [`ResponseHead`] is what the app answers.
//! [`h1`] reads the one and writes the other in HTTP/1.0 and 1.1, and [`h2`] converts them for HTTP/2.

mod clock;
pub mod compression;
mod field;
pub mod files;
mod forwarded;
pub mod h1;
pub mod h2;
mod peer;
mod rejection;
mod request;
mod response;
mod settings;
pub(crate) mod syntax;
mod target;
pub mod websocket;

pub use clock::Clock;
pub use field::same_name;
pub use peer::Peer;
pub use rejection::Rejection;
pub use request::RequestHead;
pub use response::{BadResponse, ResponseHead, push_field};
pub use settings::{Limits, Settings};
