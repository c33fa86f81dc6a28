//! A client's connection: what turns the bytes of a transport into exchanges, and back.

mod h1;
mod timer;

pub use self::h1::{Closed, Connection};
