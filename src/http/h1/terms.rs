//! What a connection must remember of a request to frame its response.

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Version {
    #[default]
    Http10,
    Http11,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
        }
    }
}

/// The default suits a request that could not be read.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Terms {
    pub version: Version,
    /// The method is `HEAD`.
    pub head_only: bool,
    pub keep_alive: bool,
}
