//! Heads as HTTP/2 has them (RFC 9113), and the rules for a response's body. The `h2` crate does the framing.

mod hpack;
mod targets;

use http::header::{CONTENT_LENGTH, COOKIE, DATE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, request};

pub use self::targets::Targets;
use super::field::Field;
use super::h1::BodyLength;
use super::h1::framing::{Framer, Framing};
use super::response::Declared;
use super::syntax::decimal;
use super::target::{Authority, Target};
use super::{BadResponse, Peer, Rejection, RequestHead, ResponseHead, Settings};

pub const PROTOCOL: &str = "HTTP/2";

/// A response that has one of these is malformed.
const CONNECTION_FIELDS: [&[u8]; 4] = [b"keep-alive", b"proxy-connection", b"te", b"upgrade"];

/// `set_aside` is the true target, where [`Targets`] has given the crate another.
pub fn request_head(
    parts: &request::Parts,
    set_aside: Option<&[u8]>,
    peer: &Peer,
    settings: &Settings,
) -> Result<RequestHead, Rejection> {
    let (method, limits) = (parts.method.as_str().as_bytes(), &settings.limits);
    let mut target = parts.uri.path_and_query().map_or("", |target| target.as_str()).as_bytes();
    if let Some(whole) = set_aside {
        // The crate has dropped any fragment, unchecked.
        target = &whole[..memchr::memchr(b'#', whole).unwrap_or(whole.len())];
    }
    if method.len() + target.len() > limits.request_line {
        return Err(Rejection::LineTooLong);
    }
    let target = Target::parse(method, target)?;
    let hosts = parts.headers.get_all(HOST).iter().map(HeaderValue::as_bytes);
    let mut hosts = parts.uri.authority().map(|it| it.as_str().as_bytes()).into_iter().chain(hosts);
    let host = hosts.next().filter(|first| hosts.all(|other| other.eq_ignore_ascii_case(first)));
    let host = host.and_then(Authority::parse).ok_or(Rejection::Host)?;

    // A client may send each cookie by itself, and apps expect one line.
    let cookies: Vec<_> = parts.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    let cookie = cookies.join(&b"; "[..]);
    let others = parts.headers.iter().filter(|&(name, _)| name != COOKIE);
    let mut fields: Vec<_> = others
        .map(|(name, value)| Field { name: name.as_str(), value: value.as_bytes().trim_ascii() })
        .collect();
    fields.extend((!cookies.is_empty()).then_some(Field { name: "cookie", value: &cookie }));
    if fields.len() > limits.header_count {
        return Err(Rejection::TooManyHeaders);
    }
    if fields.iter().map(|field| field.name.len() + field.value.len() + 4).sum::<usize>() > limits.headers {
        return Err(Rejection::HeadersTooLarge);
    }
    Ok(RequestHead::new(method, &target, Some(host), &fields, peer, settings))
}

/// A body of unknown length counts as chunked. The crate holds the client to a length that it has declared.
pub fn body_length(
    head: &RequestHead,
    has_ended: bool,
    settings: &Settings,
) -> Result<BodyLength, Rejection> {
    match head.values(CONTENT_LENGTH.as_str().as_bytes()).next().map(decimal) {
        None if has_ended => Ok(BodyLength::Absent),
        None => Ok(BodyLength::Chunked),
        Some(None) => Err(Rejection::ContentLength),
        Some(Some(length)) if length > settings.limits.body => Err(Rejection::BodyTooLarge),
        Some(Some(length)) => Ok(BodyLength::Declared(length)),
    }
}

pub fn awaits_continue(head: &RequestHead) -> Result<bool, Rejection> {
    head.values(b"expect").try_fold(false, |_, expectation| {
        expectation.eq_ignore_ascii_case(b"100-continue").then_some(true).ok_or(Rejection::Expectation)
    })
}

pub fn interim(status: StatusCode, fields: &[u8]) -> Result<Response<()>, BadResponse> {
    Ok(response(&ResponseHead { status: status.as_u16(), reason: b"", fields })?.0)
}

/// One response: it checks what the app gives, and leaves the bytes that are for the client.
#[derive(Debug)]
pub struct Encoder {
    head_only: bool,
    framer: Option<Framer>,
    status: Option<u16>,
    body_bytes: u64,
}

impl Encoder {
    /// `head_only` is for the method `HEAD`.
    pub fn new(head_only: bool) -> Self {
        Self { head_only, framer: None, status: None, body_bytes: 0 }
    }

    pub fn status(&self) -> Option<u16> {
        self.status
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    /// Whether the client will get no more bytes, whatever the app goes on to give.
    pub fn is_complete(&self) -> bool {
        self.framer.as_ref().is_some_and(Framer::is_complete)
    }

    /// `whole` is the body's length, if all of it is here.
    pub fn head(
        &mut self,
        head: &ResponseHead<'_>,
        whole: Option<u64>,
        date: &str,
    ) -> Result<Response<()>, BadResponse> {
        if self.framer.is_some() {
            return Err(BadResponse("the response already has a head".into()));
        } else if (100..200).contains(&head.status) {
            return Err(BadResponse(format!("a response cannot end with status {}", head.status)));
        }
        let (mut response, declared) = response(head)?;
        let length = head.content_length(&declared, whole.filter(|_| !declared.chunked), self.head_only);
        let own = [
            length.map(|length| (CONTENT_LENGTH, length.into())),
            HeaderValue::from_str(date).ok().filter(|_| !declared.date).map(|date| (DATE, date)),
        ];
        for (name, value) in own.into_iter().flatten() {
            response.headers_mut().try_append(name, value).map_err(|_| too_many_fields())?;
        }
        let framing = match length {
            _ if !head.allows_body(self.head_only) => Framing::Bodiless,
            Some(remaining) => Framing::Sized { remaining },
            None => Framing::UntilClose,
        };
        self.framer = Some(Framer::new(framing, declared.chunked));
        self.status = Some(head.status);
        Ok(response)
    }

    /// Appends to `out`, also before an error.
    pub fn body(&mut self, body: &[u8], end: bool, out: &mut Vec<u8>) -> Result<(), BadResponse> {
        let start = out.len();
        let written = self.framer()?.write(body, out);
        self.body_bytes += (out.len() - start) as u64;
        written.and_then(|()| if end { self.framer()?.end(out) } else { Ok(()) })
    }

    /// Gives `send` how many of a file's `length` bytes are for the client.
    pub fn file(&mut self, length: u64, send: impl FnOnce(u64)) -> Result<(), BadResponse> {
        let allowed = self.framer()?.start_file(length, &mut Vec::new())?;
        self.body_bytes = self.body_bytes.saturating_add(allowed);
        send(allowed);
        self.framer()?.end_file(length, allowed, &mut Vec::new())
    }

    fn framer(&mut self) -> Result<&mut Framer, BadResponse> {
        self.framer.as_mut().ok_or_else(|| BadResponse("a body came without a head".into()))
    }
}

fn response(head: &ResponseHead<'_>) -> Result<(Response<()>, Declared), BadResponse> {
    head.checked_reason()?;
    let (mut headers, mut fits) = (HeaderMap::with_capacity(8), true);
    let declared = head.message_fields(|name, value| {
        if !CONNECTION_FIELDS.iter().any(|field| name.eq_ignore_ascii_case(field)) {
            let field =
                HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value.trim_ascii()).ok());
            fits &= field.is_some_and(|(name, value)| headers.try_append(name, value).is_ok());
        }
    })?;
    let status = StatusCode::from_u16(head.status).ok().filter(|_| fits).ok_or_else(too_many_fields)?;
    let mut response = Response::new(());
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok((response, declared))
}

fn too_many_fields() -> BadResponse {
    BadResponse("its headers are too many or too long for HTTP/2".into())
}
