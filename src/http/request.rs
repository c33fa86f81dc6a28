//! What a client asks, less the body.

use std::cell::LazyCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;

use super::field::{Field, same_name};
use super::forwarded::{self, Hop, SchemeClaim};
use super::peer::Peer;
use super::response::push_field;
use super::settings::Settings;
use super::syntax::pairs;
use super::target::{Authority, Target};

/// The lengths of a field's name and value, which precede them in the text.
const FIELD_PREFIX: usize = 2 * size_of::<usize>();

/// A head that an app can believe: the client and the scheme are settled, and fields that could be
/// forgeries are gone. No parser lets a NUL or a line ending into any part of it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct RequestHead {
    /// The method, the target, the authority and the fields, in one allocation.
    text: Vec<u8>,
    target: Range<usize>,
    path: Range<usize>,
    query: Range<usize>,
    /// The host follows the target, and the rest of the authority follows the host.
    host_end: usize,
    fields_start: usize,
    port: Option<u16>,
    has_authority: bool,
    client: Hop,
    server: Option<SocketAddr>,
    secure: bool,
    dropped_proxy_fields: bool,
    /// Names and values in turn, each followed by a NUL.
    underscored: Box<[u8]>,
}

impl RequestHead {
    /// `host` is from the `Host` field.
    pub(super) fn new(
        method: &[u8],
        target: &Target<'_>,
        host: Option<Authority<'_>>,
        fields: &[Field<'_>],
        peer: &Peer,
        settings: &Settings,
    ) -> Self {
        let authority = target.authority.or(host);
        let fields_size: usize =
            fields.iter().map(|field| FIELD_PREFIX + field.name.len() + field.value.len()).sum();
        let (start, end) = (method.len(), method.len() + target.text.len());
        let mut text = Vec::with_capacity(end + fields_size);
        text.extend_from_slice(method);
        text.extend_from_slice(target.text);
        match authority {
            Some(authority) => text.extend_from_slice(authority.text),
            None => text.extend_from_slice(listener_name(peer.server).as_bytes()),
        }
        let mut head = Self {
            target: start..end,
            path: start + target.path.start..start + target.path.end,
            query: start + target.query.start..start + target.query.end,
            host_end: authority.map_or(text.len(), |authority| end + authority.host.len()),
            fields_start: text.len(),
            port: authority.map_or(peer.server.map(|server| server.port()), |authority| authority.port),
            has_authority: authority.is_some(),
            client: peer.address.map_or((Ipv4Addr::LOCALHOST.into(), None), |address| (address, peer.port)),
            server: peer.server,
            secure: peer.secure,
            dropped_proxy_fields: false,
            underscored: Box::default(),
            text,
        };
        head.admit(fields, peer, settings);
        head
    }

    pub fn method(&self) -> &str {
        str::from_utf8(self.method_bytes()).unwrap_or_default()
    }

    pub fn method_bytes(&self) -> &[u8] {
        &self.text[..self.target.start]
    }

    /// As the client sent it, with the query.
    pub fn target(&self) -> &[u8] {
        &self.text[self.target.clone()]
    }

    /// Not decoded.
    pub fn path(&self) -> &[u8] {
        if self.path.is_empty() { b"/" } else { &self.text[self.path.clone()] }
    }

    pub fn query(&self) -> &[u8] {
        &self.text[self.query.clone()]
    }

    /// The host and port as the client named them, if it did.
    pub fn authority(&self) -> Option<&[u8]> {
        self.has_authority.then(|| &self.text[self.target.end..self.fields_start])
    }

    /// Of the authority, or else of the listener. An IPv6 address keeps its brackets.
    pub fn host(&self) -> &[u8] {
        &self.text[self.target.end..self.host_end]
    }

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(if self.secure { 443 } else { 80 })
    }

    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    /// The client's address and, if it is known, its port. On a Unix socket that is `127.0.0.1`.
    pub fn client(&self) -> (IpAddr, Option<u16>) {
        self.client
    }

    /// The listener's address, unless that is a Unix socket.
    pub fn server(&self) -> Option<SocketAddr> {
        self.server
    }

    /// Names and values as they were sent, in order and with their repeats, but without `Host`.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let mut text = &self.text[self.fields_start..];
        std::iter::from_fn(move || {
            let (&name_length, rest) = text.split_first_chunk()?;
            let (&value_length, rest) = rest.split_first_chunk()?;
            let (name, rest) = rest.split_at_checked(usize::from_ne_bytes(name_length))?;
            let (value, rest) = rest.split_at_checked(usize::from_ne_bytes(value_length))?;
            text = rest;
            Some((name, value))
        })
    }

    /// Of every field called `name`, in order.
    pub fn values(&self, name: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.fields().filter(move |(other, _)| same_name(other, name)).map(|(_, value)| value)
    }

    /// The fields that [`Self::fields`] leaves out for an underscore in their names.
    pub fn underscored_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        pairs(&self.underscored)
    }

    /// Whether an app that reads `_` as `-` would take this name for that of a field which the server
    /// or a proxy vouches for, or of another field of this request.
    pub fn passes_for_another(&self, name: &[u8]) -> bool {
        let servers: [&[u8]; 3] = [b"content-length", b"transfer-encoding", b"x-request-id"];
        servers.iter().any(|own| same_name(name, own))
            || forwarded::is_proxy_field(name)
            || self.values(name).next().is_some()
    }

    /// The bytes of all its parts, and up to 16 more for each field.
    pub fn size(&self) -> usize {
        self.text.len() + self.underscored.len()
    }

    /// Whether a peer that is not trusted sent fields that only a proxy may send.
    pub fn dropped_proxy_fields(&self) -> bool {
        self.dropped_proxy_fields
    }

    fn admit(&mut self, fields: &[Field<'_>], peer: &Peer, settings: &Settings) {
        // Most requests have no proxy's field, and are spared these searches.
        let trusted = LazyCell::new(|| settings.trusts(peer.address));
        let secure = LazyCell::new(|| forwarded::is_secure(fields).unwrap_or(peer.secure));
        let (mut proxied, mut underscored) = (false, Vec::new());
        for field in fields {
            let name = field.name.as_bytes();
            if name.eq_ignore_ascii_case(b"host") {
                continue;
            }
            if !settings.admits(field.name) {
                push_field(&mut underscored, name, field.value);
            } else if !forwarded::is_proxy_field(name) {
                self.push_field(name, field.value);
            } else if *trusted {
                proxied = true;
                match SchemeClaim::of(name) {
                    Some(claim) if claim.is_single() && self.values(name).next().is_some() => {}
                    Some(claim) => self.push_field(name, &claim.restate(field.value, *secure)),
                    None => self.push_field(name, field.value),
                }
            } else {
                self.dropped_proxy_fields = true;
            }
        }
        self.underscored = underscored.into();
        if proxied {
            self.client = forwarded::client_address(fields, &settings.trusted).unwrap_or(self.client);
            self.secure = *secure;
        }
    }

    fn push_field(&mut self, name: &[u8], value: &[u8]) {
        self.text.extend_from_slice([name.len().to_ne_bytes(), value.len().to_ne_bytes()].as_flattened());
        self.text.extend_from_slice(name);
        self.text.extend_from_slice(value);
    }
}

fn listener_name(listener: Option<SocketAddr>) -> String {
    match listener.map(|address| address.ip()).filter(|ip| !ip.is_unspecified()) {
        Some(IpAddr::V4(address)) => address.to_string(),
        Some(IpAddr::V6(address)) => format!("[{address}]"),
        None => "localhost".to_owned(),
    }
}
