//! Files that take no worker: static ones, and those that the app names in `X-Sendfile`.
//!
//! A file that the kernel has in its cache is opened on the loop, and any other on a thread.

mod manifests;
mod roots;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::roots::Roots;
use self::roots::{Bounds, Opened, Place, Search, WouldBlock};
use super::Front;
use super::exchange::{Delivery, Event, ExchangeId, Record, Request, ResponsePart};
use super::service::Service;
use crate::http::files::{self, Answer};
use crate::http::{RequestHead, ResponseHead, compression, push_field};

/// A smaller file goes out in one write with its head.
const LARGEST_INLINE: u64 = 32 * 1024;
const PRECOMPRESSED: [(&str, &str); 2] = [("br", "br"), ("gzip", "gz")];
/// What the app says of its own body does not hold for the file.
const APPS_FIELDS: [&str; 7] = [
    "x-sendfile",
    "content-length",
    "transfer-encoding",
    "content-range",
    "accept-ranges",
    "etag",
    "last-modified",
];

/// Those of every release that still serves, the running one's first.
pub type Releases = Arc<[Arc<Roots>]>;

#[derive(Default)]
pub struct Files {
    pub releases: Releases,
    /// Requests for which a thread is looking.
    looking: FxHashMap<ExchangeId, Request>,
    /// Those that are being answered with a static file. The monitor hears of them at their end.
    answering: FxHashMap<ExchangeId, Record>,
    /// Responses whose body a file has replaced, until the app has ended its own.
    replaced: FxHashSet<ExchangeId>,
}

/// A file, and the headers that go with it.
struct Found {
    opened: Opened,
    fields: Vec<u8>,
}

/// Static files.
impl Front {
    /// Returns the request if it is the app's.
    pub(super) fn try_static(&mut self, exchange: ExchangeId, request: Request) -> Option<Request> {
        let releases = &self.files.releases;
        if releases.is_empty() || !matches!(request.head.method_bytes(), b"GET" | b"HEAD") {
            return Some(request);
        }
        match find_static(releases, &request.head, Place::Cache) {
            Ok(None) => return Some(request),
            Ok(Some(found)) => self.send_static(exchange, request, found),
            Err(WouldBlock) => {
                let (releases, head) = (releases.clone(), request.head.clone());
                self.files.looking.insert(exchange, request);
                let look = move || find_static(&releases, &head, Place::Disk).ok().flatten();
                self.threads.run("looking for a static file", look, move |front, found| {
                    let Some(request) = front.files.looking.remove(&exchange) else { return };
                    match found.ok().flatten() {
                        Some(found) => front.send_static(exchange, request, found),
                        None => front.sifted.push_back(Event::Request(exchange, Service::App, request)),
                    }
                });
            }
        }
        None
    }

    /// The record of an exchange that has ended, if the monitor has never had it.
    pub(super) fn end_static(&mut self, exchange: ExchangeId, delivery: Delivery) -> Option<Record> {
        let unanswered = self.files.looking.remove(&exchange).map(|request| self.record_of(request));
        let mut record = unanswered.or_else(|| self.files.answering.remove(&exchange))?;
        record.end(delivery);
        Some(record)
    }

    fn send_static(&mut self, exchange: ExchangeId, request: Request, Found { opened, fields }: Found) {
        let answer = files::answer(&request.head, opened.version, self.cx.time(), fields);
        self.send_file(exchange, &request.head, answer, opened);
        let record = self.record_of(request);
        self.files.answering.insert(exchange, record);
    }

    fn record_of(&self, request: Request) -> Record {
        Record::refused(Some(request.head), request.protocol, None, self.cx.now)
    }

    fn send_file(&mut self, exchange: ExchangeId, request: &RequestHead, answer: Answer, opened: Opened) {
        let (Answer { status, mut fields, range }, Opened { file, version }) = (answer, opened);
        if status == 304 && self.may_compress() {
            fields = compression::file_not_modified(request, fields, version.length);
        }
        let head = ResponseHead { status, reason: b"", fields: &fields };
        let length = if request.method() == "HEAD" { 0 } else { range.end - range.start };
        let sent = if status == 304 {
            self.deliver(exchange, ResponsePart::Head(head, &[]), true)
        } else if length <= LARGEST_INLINE {
            let mut body = vec![0; length as usize];
            if file.read_exact_at(&mut body, range.start).is_err() {
                return self.cut(exchange, 500, "the file could not be read");
            }
            self.begin(exchange, request, head, &body, true)
        } else {
            let begun = self.begin(exchange, request, head, &[], false);
            begun.and_then(|()| self.go_on(exchange, ResponsePart::File(file.into(), range), true))
        };
        sent.unwrap_or_else(|fault| self.cx.warnings.bad_response(fault, self.cx.now));
    }
}

/// `X-Sendfile`.
impl Front {
    /// Returns whether the response is now the file's.
    pub(super) fn try_sendfile(
        &mut self,
        exchange: ExchangeId,
        request: &RequestHead,
        head: &ResponseHead<'_>,
    ) -> bool {
        let is_on = self.files.releases.iter().any(|roots| !roots.sendfile.is_empty());
        let Some(path) = is_on.then(|| head.value("x-sendfile")).flatten() else { return false };
        let (path, releases) = (PathBuf::from(OsStr::from_bytes(path)), self.files.releases.clone());
        let (status, fields, request) = (head.status, head.fields_without(&APPS_FIELDS), request.clone());
        let cached = open_named(&releases, &path, Place::Cache);
        let send =
            move |front: &mut Self, opened| front.send_named(exchange, &request, status, fields, opened);
        match cached {
            Ok(opened) => send(self, opened),
            Err(WouldBlock) => self.threads.run(
                "opening a file for X-Sendfile",
                move || {
                    open_named(&releases, &path, Place::Disk).unwrap_or(Err(ErrorKind::WouldBlock.into()))
                },
                move |front, opened| send(front, opened.unwrap_or_else(|lost| Err(io::Error::other(lost)))),
            ),
        }
        self.files.replaced.insert(exchange);
        true
    }

    /// Returns whether this part of the app's is of a response that a file has replaced.
    pub(super) fn drops(&mut self, exchange: ExchangeId, body: &[u8], end: bool) -> bool {
        if !self.files.replaced.contains(&exchange) {
            return false;
        } else if end || !body.is_empty() {
            self.files.replaced.remove(&exchange);
            // Nobody would give the app credit for more.
            self.sifted.extend((!end).then_some(Event::Gone(exchange)));
        }
        true
    }

    fn send_named(
        &mut self,
        exchange: ExchangeId,
        request: &RequestHead,
        status: u16,
        mut fields: Vec<u8>,
        opened: io::Result<Opened>,
    ) {
        let opened = match opened {
            Ok(opened) => opened,
            Err(error) if error.kind() == ErrorKind::NotFound => return self.cut(exchange, 404, ""),
            Err(error) => {
                self.cx.warnings.bad_response(format_args!("the file in X-Sendfile: {error}"), self.cx.now);
                return self.cut(exchange, 500, "");
            }
        };
        let answer = if status == 200 && matches!(request.method(), "GET" | "HEAD") {
            files::answer(request, opened.version, self.cx.time(), fields)
        } else {
            push_field(&mut fields, "Content-Length", opened.version.length.to_string());
            Answer { status, fields, range: 0..opened.version.length }
        };
        self.send_file(exchange, request, answer, opened);
    }
}

fn find_static(releases: &Releases, request: &RequestHead, place: Place) -> Search<Found> {
    let mounts = releases.iter().flat_map(|roots| roots.mounts.iter().map(move |mount| (roots, mount)));
    for (roots, (prefix, root)) in mounts {
        let Some(relative) = files::relative_path(request.path(), prefix) else { continue };
        let open = |path: &Path| roots::open(path, Bounds::Public(root), place).map(Result::ok);
        let path = root.join(&relative);
        let Some(mut opened) = open(&path)? else { continue };
        let kind = files::media_type(&path);
        let mut fields = files::fields_for(kind, roots.fingerprinted.contains(&path));
        if compression::is_compressible(kind.as_bytes()) {
            push_field(&mut fields, "Vary", "Accept-Encoding");
            let offers = if request.values(b"range").next().is_none() { &PRECOMPRESSED[..] } else { &[] };
            for (coding, extension) in compression::preferred(request, offers, |(coding, _)| coding) {
                let sibling = [path.as_os_str(), extension.as_ref()].join(".".as_ref());
                if let Some(compressed) = open(sibling.as_ref())? {
                    push_field(&mut fields, "Content-Encoding", coding);
                    opened = compressed;
                    break;
                }
            }
        }
        return Ok(Some(Found { opened, fields }));
    }
    Ok(None)
}

fn open_named(releases: &Releases, path: &Path, place: Place) -> Result<io::Result<Opened>, WouldBlock> {
    if path.is_relative() {
        return Ok(Err(io::Error::other("its path is not absolute")));
    }
    let roots: Vec<_> = releases.iter().flat_map(|roots| &roots.sendfile).map(PathBuf::as_path).collect();
    roots::open(path, Bounds::AnyOf(&roots), place)
}
