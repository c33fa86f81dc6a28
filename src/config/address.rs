//! Addresses to listen on.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    Tls(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// None for a Unix socket.
    pub fn ip_socket(&self) -> Option<SocketAddr> {
        match *self {
            Self::Tcp(address) | Self::Tls(address) => Some(address),
            Self::Unix(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Tls(address) => write!(formatter, "https://{address}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    /// Also takes the spellings of other servers: `tcp://HOST:PORT`, `ssl://HOST:PORT`, `unix:///PATH` and `/PATH`.
    fn from_str(text: &str) -> Result<Self, String> {
        let expected = || format!("expected HOST:PORT, PORT, https://HOST:PORT or unix:PATH, not `{text}`");
        let path = text.strip_prefix("unix://").or(text.strip_prefix("unix:"));
        match path.or(text.starts_with('/').then_some(text)) {
            Some("") => return Err(expected()),
            Some(path) => return Ok(Self::Unix(path.into())),
            None => {}
        }

        let (kind, address): (fn(_) -> _, _) = match text.split_once("://") {
            Some(("https" | "ssl", address)) => (Self::Tls, address.trim_end_matches('/')),
            Some(("http" | "tcp", address)) => (Self::Tcp, address.trim_end_matches('/')),
            _ => (Self::Tcp, text),
        };
        if let Ok(address) = address.parse() {
            return Ok(kind(address));
        }
        let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
        if host.contains([':', '/']) || port.is_empty() || !port.bytes().all(|b| b.is_ascii_digit()) {
            return Err(expected());
        }
        let port: u16 =
            port.parse().map_err(|_| format!("{port} is too high for a port: the most is 65535"))?;
        if matches!(host, "" | "*") {
            return Ok(kind((Ipv4Addr::UNSPECIFIED, port).into()));
        }
        // IPv4 first: whoever writes `localhost` has clients that try 127.0.0.1.
        let found = (host, port).to_socket_addrs().ok();
        found
            .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6))
            .map(kind)
            .ok_or_else(|| format!("the host name `{host}` has no address"))
    }
}
