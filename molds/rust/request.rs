//! Turns the monitor's CGI variables into a request of the `http` crate.

use std::fmt::Write;
use std::io::IoSlice;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, Uri, Version};

use super::{Input, Request, Result, Worker};
use crate::protocol::{Frame, Header, Kind, strings};
use crate::sys::Channel;

/// What the server knows about a request, besides what the client sent.
///
/// ```
/// use refork::{Context, Request, Response, Result};
/// use std::time::Duration;
///
/// fn export(request: Request) -> Result<Response> {
///     let context = Context::of(&request);
///     context.extend_deadline(Duration::from_secs(60));
///     Ok(Response::new(format!("queued for {:?}", context.queue_time()).into()))
/// }
/// # export(Request::default()).unwrap();
/// ```
#[derive(Clone, Debug, Default)]
pub struct Context(Arc<Facts>);

#[derive(Debug, Default)]
struct Facts {
    id: u32,
    worker: Worker,
    method: Method,
    uri: Uri,
    remote_addr: Option<IpAddr>,
    https: bool,
    queue_time: Duration,
    is_warm_up: bool,
    /// Emptied when the request ends, so that a kept context holds no descriptor open.
    replies: Mutex<Option<Arc<Channel>>>,
}

impl Context {
    /// The context of `request`. One that no server made, as in a test, has an empty context.
    pub fn of<B>(request: &Request<B>) -> Self {
        request.extensions().get().cloned().unwrap_or_default()
    }

    /// The worker that runs the request.
    pub fn worker(&self) -> &Worker {
        &self.0.worker
    }

    /// The request's method, for hooks that run after the handler has consumed the request.
    pub fn method(&self) -> &Method {
        &self.0.method
    }

    /// The request's path and query, likewise.
    pub fn uri(&self) -> &Uri {
        &self.0.uri
    }

    /// The client's address, as a trusted proxy gave it if there is one.
    pub fn remote_addr(&self) -> Option<IpAddr> {
        self.0.remote_addr
    }

    /// Whether a trusted proxy took the request over HTTPS.
    pub fn is_https(&self) -> bool {
        self.0.https
    }

    /// How long the request waited for a worker, once it had arrived whole.
    pub fn queue_time(&self) -> Duration {
        self.0.queue_time
    }

    /// Whether the server sent the request itself, for `warmup.urls`.
    pub fn is_warmup(&self) -> bool {
        self.0.is_warm_up
    }

    /// Gives this request `extra` more time than `timeouts.request`. Any thread may call it.
    /// It does nothing once the request has ended.
    pub fn extend_deadline(&self, extra: Duration) {
        let first = extra.as_millis().try_into().unwrap_or(u32::MAX);
        let header = Header { first, ..Header::new(Kind::EXTEND, self.0.id) };
        if let Some(replies) = &*self.replies() {
            // If the monitor has gone, the next reply finds out.
            let _ = replies.send(&[IoSlice::new(&header.encode())], &[]);
        }
    }

    pub(super) fn open(&self, replies: Arc<Channel>) {
        *self.replies() = Some(replies);
    }

    pub(super) fn close(&self) {
        *self.replies() = None;
    }

    fn replies(&self) -> MutexGuard<'_, Option<Arc<Channel>>> {
        self.0.replies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn build(frame: &Frame<'_>, spool: Option<OwnedFd>, worker: &Worker) -> Result<Request> {
    let mut request = Request::new(());
    let mut facts = Facts { id: frame.header.request, worker: worker.clone(), ..Facts::default() };
    let (mut path, mut query, mut length) = (&b"/"[..], &b""[..], 0u64);
    let mut variables = strings(frame.strings().ok_or("the request's variables are not valid")?);
    while let (Some(name), Some(value)) = (variables.next(), variables.next()) {
        match name {
            b"REQUEST_METHOD" => facts.method = Method::from_bytes(value)?,
            b"PATH_INFO" => path = value,
            b"QUERY_STRING" => query = value,
            b"SERVER_PROTOCOL" if value == b"HTTP/1.0" => *request.version_mut() = Version::HTTP_10,
            b"SERVER_PROTOCOL" if value == b"HTTP/2" => *request.version_mut() = Version::HTTP_2,
            b"REMOTE_ADDR" => facts.remote_addr = parse(value),
            b"REQUEST_SCHEME" => facts.https = value == b"https",
            b"REFORK_QUEUE_TIME" => facts.queue_time = Duration::from_micros(parse(value).unwrap_or(0)),
            b"REFORK_WARMUP" => facts.is_warm_up = true,
            b"CONTENT_LENGTH" => length = parse(value).unwrap_or(0),
            _ => {}
        }
        if let Some(name) = header_name(name) {
            request.headers_mut().try_append(HeaderName::try_from(name)?, HeaderValue::from_bytes(value)?)?;
        }
    }
    facts.uri = uri(path, query)?;
    *request.method_mut() = facts.method.clone();
    *request.uri_mut() = facts.uri.clone();
    request.extensions_mut().insert(Context(Arc::new(facts)));
    let input = match spool {
        Some(file) => Input::spooled(file.into())?,
        None if length == frame.body.len() as u64 => frame.body.to_vec().into(),
        None => return Err("the request's body is lost: this worker has run out of descriptors".into()),
    };
    Ok(request.map(|()| input))
}

fn parse<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    std::str::from_utf8(value).ok()?.parse().ok()
}

fn header_name(variable: &[u8]) -> Option<Vec<u8>> {
    let name = match variable {
        b"CONTENT_LENGTH" | b"CONTENT_TYPE" => variable,
        _ => variable.strip_prefix(b"HTTP_")?,
    };
    Some(name.iter().map(|&byte| if byte == b'_' { b'-' } else { byte }).collect())
}

/// Clients send bytes that `Uri` refuses. Escaped, they decode to the same.
fn uri(path: &[u8], query: &[u8]) -> Result<Uri> {
    let separator = if query.is_empty() { &b""[..] } else { b"?" };
    let mut text = String::with_capacity(path.len() + 1 + query.len());
    for &byte in [path, separator, query].into_iter().flatten() {
        if byte.is_ascii_graphic() && !br##""#<>\^`{|}"##.contains(&byte) {
            text.push(byte.into());
        } else {
            write!(text, "%{byte:02X}")?;
        }
    }
    Ok(text.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_may_stand_in_a_path_or_a_query() {
        for byte in 1..=u8::MAX {
            uri(&[b'/', byte], &[byte]).unwrap();
        }
        assert_eq!(uri(b"/caf\xC3\xA9%2F", b"a[]={\xFF}").unwrap(), "/caf%C3%A9%2F?a[]=%7B%FF%7D");
    }

    #[test]
    fn odd_paths_stay_paths() {
        assert_eq!(uri(b"*", b"").unwrap().path(), "*");
        assert_eq!(uri(b"//host/path", b"").unwrap().path(), "//host/path");
    }
}
