//! A request that refork sends itself.

use std::fmt;
use std::sync::Arc;

/// Its parts are plain ASCII, so they cannot break out of a request's head.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Request {
    pub method: String,
    /// The path and query.
    pub target: String,
    /// From an absolute URL. It becomes the `Host` header, and is never connected to.
    pub host: Option<String>,
    /// From an absolute URL too.
    pub secure: bool,
    pub payload: Option<Arc<Payload>>,
}

#[derive(Debug, Eq, Hash, PartialEq)]
pub enum Payload {
    Body(Vec<u8>),
    Websocket,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn body(&self) -> &[u8] {
        match self.payload.as_deref() {
            Some(Payload::Body(body)) => body,
            Some(Payload::Websocket) | None => &[],
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.target)
    }
}
