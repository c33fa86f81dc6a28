//! HAProxy's PROXY protocol, versions 1 and 2: a header that names a relayed connection's client.

use std::net::{IpAddr, SocketAddr};

use crate::http::syntax::{decimal, parse as parse_text};
use crate::http::{Peer, Rejection};

const V1_SIGNATURE: &[u8] = b"PROXY ";
const V1_LONGEST: usize = 107;
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
const V2_UNSPECIFIED: u8 = 0x00;
const V2_TCP4: u8 = 0x11;
const V2_TCP6: u8 = 0x21;
const V2_UNIX_STREAM: u8 = 0x31;
const V2_SSL: u8 = 0x20;
const V2_CLIENT_SSL: u8 = 0x01;

#[derive(Debug, Eq, PartialEq)]
pub struct Header {
    pub length: usize,
    /// None if the proxy speaks for itself, as in a health check, or its client has no IP address.
    pub client: Option<Peer>,
}

/// Parses the header that starts `input`. None while it is incomplete.
pub fn parse(input: &[u8]) -> Result<Option<Header>, Rejection> {
    if input.starts_with(V1_SIGNATURE) {
        version_1(input)
    } else if input.starts_with(V2_SIGNATURE) {
        version_2(input)
    } else if V1_SIGNATURE.starts_with(input) || V2_SIGNATURE.starts_with(input) {
        Ok(None)
    } else {
        Err(Rejection::ProxyHeader)
    }
}

fn version_1(input: &[u8]) -> Result<Option<Header>, Rejection> {
    let window = &input[..input.len().min(V1_LONGEST)];
    let Some(end) = memchr::memchr(b'\n', window) else {
        return if window.len() < V1_LONGEST { Ok(None) } else { Err(Rejection::ProxyHeader) };
    };
    let line = window[V1_SIGNATURE.len()..end].strip_suffix(b"\r").ok_or(Rejection::ProxyHeader)?;
    let words: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let client = match words[..] {
        [b"UNKNOWN", ..] => None,
        _ => Some(text_client(&words).ok_or(Rejection::ProxyHeader)?),
    };
    Ok(Some(Header { length: end + 1, client }))
}

fn text_client(words: &[&[u8]]) -> Option<Peer> {
    let &[family, source, destination, source_port, port] = words else {
        return None;
    };
    let source: IpAddr = parse_text(source)?;
    let expected = if source.is_ipv4() { b"TCP4" } else { b"TCP6" };
    let parse_port = |digits| u16::try_from(decimal(digits)?).ok();
    let server = SocketAddr::new(parse_text(destination)?, parse_port(port)?);
    let source = SocketAddr::new(source, parse_port(source_port)?);
    (family == expected).then(|| client(source, server, false))
}

fn version_2(input: &[u8]) -> Result<Option<Header>, Rejection> {
    let Some((&[command, family, high, low], rest)) = input[V2_SIGNATURE.len()..].split_first_chunk() else {
        return Ok(None);
    };
    let Some(payload) = rest.get(..u16::from_be_bytes([high, low]).into()) else {
        return Ok(None);
    };
    let client = match (command, family) {
        (V2_LOCAL, _) | (V2_PROXY, V2_UNSPECIFIED | V2_UNIX_STREAM) => None,
        (V2_PROXY, V2_TCP4) => Some(binary_client::<4>(payload).ok_or(Rejection::ProxyHeader)?),
        (V2_PROXY, V2_TCP6) => Some(binary_client::<16>(payload).ok_or(Rejection::ProxyHeader)?),
        _ => return Err(Rejection::ProxyHeader),
    };
    Ok(Some(Header { length: input.len() - rest.len() + payload.len(), client }))
}

fn binary_client<const N: usize>(payload: &[u8]) -> Option<Peer>
where
    IpAddr: From<[u8; N]>,
{
    let (&source, rest) = payload.split_first_chunk::<N>()?;
    let (&destination, rest) = rest.split_first_chunk::<N>()?;
    let (&source_port, rest) = rest.split_first_chunk()?;
    let (&port, mut extensions) = rest.split_first_chunk()?;
    let server = SocketAddr::new(destination.into(), u16::from_be_bytes(port));
    let mut secure = false;
    while let Some((&[kind, high, low], rest)) = extensions.split_first_chunk() {
        let (value, rest) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())?;
        secure |= kind == V2_SSL && value.first().is_some_and(|flags| flags & V2_CLIENT_SSL != 0);
        extensions = rest;
    }
    Some(client(SocketAddr::new(source.into(), u16::from_be_bytes(source_port)), server, secure))
}

fn client(source: SocketAddr, server: SocketAddr, secure: bool) -> Peer {
    Peer {
        address: Some(source.ip().to_canonical()),
        port: Some(source.port()),
        server: Some(server),
        secure,
    }
}
