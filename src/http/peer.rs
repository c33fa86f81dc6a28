//! The other end of a connection.

use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Peer {
    /// None on a Unix socket. A PROXY header replaces it.
    pub address: Option<IpAddr>,
    /// The port that it connected from.
    pub port: Option<u16>,
    /// Where it connected to, if that is an IP address.
    pub server: Option<SocketAddr>,
    /// It came over TLS, or a PROXY header said so.
    pub secure: bool,
}
