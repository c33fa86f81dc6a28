//! Why a request is refused before the app sees it.

/// The text is what the client is told. The connection always closes afterwards.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("the request line is malformed")]
    RequestLine,
    #[error("this looks like TLS, and the server speaks plain HTTP")]
    Tls,
    #[error("this is plain HTTP, and the server speaks TLS here: use https://")]
    NotTls,
    #[error("the request target is malformed")]
    Target,
    #[error("a header is malformed")]
    Header,
    #[error("the request needs exactly one valid Host header")]
    Host,
    #[error("the request needs at most one Content-Length, and that a number")]
    ContentLength,
    #[error("the request has both Content-Length and Transfer-Encoding")]
    TwoFramings,
    #[error("Transfer-Encoding needs HTTP/1.1, and must end in a single `chunked`")]
    TransferEncoding,
    #[error("the chunked body is malformed")]
    Chunk,
    #[error("the request ended before it was complete")]
    Truncated,
    #[error("the connection must start with a valid PROXY header (proxy.protocol)")]
    ProxyHeader,
    #[error("a PROXY header is not expected from this peer (proxy.protocol, proxy.trusted)")]
    UnexpectedProxyHeader,
    #[error("the request's headers took too long to arrive (timeouts.header)")]
    HeadTimeout,
    #[error("the request's body stalled (timeouts.body)")]
    BodyTimeout,
    #[error("the request's body is too large (limits.body)")]
    BodyTooLarge,
    #[error("the request line is too long (limits.request_line)")]
    LineTooLong,
    #[error("the only expectation supported is 100-continue")]
    Expectation,
    #[error("the request's headers are too large (limits.headers)")]
    HeadersTooLarge,
    #[error("the request has too many headers (limits.header_count)")]
    TooManyHeaders,
    #[error("the request's trailers are too large (limits.headers)")]
    TrailersTooLarge,
    #[error("the request's line and headers are too large to hand to a worker")]
    MessageTooLarge,
    #[error("the only transfer coding supported is chunked")]
    UnknownCoding,
    #[error("CONNECT is not supported")]
    Connect,
    #[error("the server has too many connections (limits.connections)")]
    TooManyConnections,
    #[error("the server has no room for the request's body (spool.total)")]
    SpoolFull,
    #[error("the server could not store the request's body (spool.directory)")]
    SpoolFailed,
    #[error("the server is near its limit on open files")]
    NoDescriptor,
    #[error("only HTTP/1.0 and HTTP/1.1 are spoken on this connection (http.http2)")]
    Version,
}

impl Rejection {
    pub fn status(self) -> u16 {
        match self {
            Self::RequestLine
            | Self::Tls
            | Self::NotTls
            | Self::Target
            | Self::Header
            | Self::Host
            | Self::ContentLength
            | Self::TwoFramings
            | Self::TransferEncoding
            | Self::Chunk
            | Self::Truncated
            | Self::ProxyHeader
            | Self::UnexpectedProxyHeader => 400,
            Self::HeadTimeout | Self::BodyTimeout => 408,
            Self::BodyTooLarge => 413,
            Self::LineTooLong => 414,
            Self::Expectation => 417,
            Self::HeadersTooLarge | Self::TooManyHeaders | Self::TrailersTooLarge | Self::MessageTooLarge => {
                431
            }
            Self::UnknownCoding | Self::Connect => 501,
            Self::TooManyConnections | Self::SpoolFull | Self::SpoolFailed | Self::NoDescriptor => 503,
            Self::Version => 505,
        }
    }
}
