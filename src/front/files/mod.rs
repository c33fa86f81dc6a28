//! Files that take no worker: static ones, and those that the app names in `X-Sendfile`.
//!
//! A file that the kernel has in its cache is opened on the loop, and any other on a thread.

mod manifests;
mod roots;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::roots::Roots;
use self::roots::{Bounds, Opened, Place, Search, WouldBlock};
use super::compressing::Compressor;
use super::connections::Connections;
use super::context::Context;
use super::exchange::{Delivery, Event, ExchangeId, Record, Request, ResponsePart};
use super::service::Service;
use crate::http::files::{self, Answer};
use crate::http::{RequestHead, ResponseHead, compression, push_field};
use crate::thread_pool::ThreadPool;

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
type Releases = Arc<[Arc<Roots>]>;

/// The first step of a request, and of a response. What it sends goes to the [`Compressor`].
pub struct Files {
    releases: Releases,
    /// Requests for which a thread is looking.
    looking: FxHashMap<ExchangeId, Request>,
    /// Those that are being answered with a static file. The monitor hears of them at their end.
    answering: FxHashMap<ExchangeId, Record>,
    /// Responses whose body a file has replaced, until the app has ended its own.
    replaced: FxHashSet<ExchangeId>,
    threads: ThreadPool<Vec<Searched>>,
    /// For the monitor.
    events: VecDeque<Event>,
}

/// A file, and the headers that go with it.
struct Found {
    opened: Opened,
    fields: Vec<u8>,
}

/// A response of the app's that names a file.
struct Named {
    exchange: ExchangeId,
    request: RequestHead,
    status: u16,
    fields: Vec<u8>,
}

/// What a thread has come back with.
enum Searched {
    Static(ExchangeId, Option<Found>),
    Named(Box<Named>, io::Result<Opened>),
}

impl Files {
    pub fn new(waker: Arc<mio::Waker>, now: Instant) -> Self {
        let (releases, looking, answering, replaced, events) = Default::default();
        Self { releases, looking, answering, replaced, threads: ThreadPool::new(waker, now), events }
    }

    pub fn set_roots(&mut self, releases: impl Iterator<Item = Arc<Roots>>) {
        self.releases = releases.filter(|it| !(it.mounts.is_empty() && it.sendfile.is_empty())).collect();
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Sends what the threads have found.
    pub fn tick(&mut self, next: &mut Compressor, connections: &mut Connections, cx: &mut Context) {
        let mut results = Vec::new();
        for ended in self.threads.advance(cx.now) {
            ended.run_sequel(&mut results);
        }
        for searched in results {
            match searched {
                Searched::Named(named, opened) => named.send(opened, next, connections, cx),
                Searched::Static(exchange, found) => {
                    let Some(request) = self.looking.remove(&exchange) else { continue };
                    match found {
                        Some(found) => self.send_static(exchange, request, found, next, connections, cx),
                        None => self.events.push_back(Event::Request(exchange, Service::App, request)),
                    }
                }
            }
        }
    }

    /// Returns the request if it is the app's.
    pub fn try_static(
        &mut self,
        exchange: ExchangeId,
        request: Request,
        next: &mut Compressor,
        connections: &mut Connections,
        cx: &mut Context,
    ) -> Option<Request> {
        if self.releases.is_empty() || !matches!(request.head.method_bytes(), b"GET" | b"HEAD") {
            return Some(request);
        }
        match find_static(&self.releases, &request.head, Place::Cache) {
            Ok(None) => return Some(request),
            Ok(Some(found)) => self.send_static(exchange, request, found, next, connections, cx),
            Err(WouldBlock) => {
                let (releases, head) = (self.releases.clone(), request.head.clone());
                self.looking.insert(exchange, request);
                let look = move || find_static(&releases, &head, Place::Disk).ok().flatten();
                self.threads.run("looking for a static file", look, move |results, found| {
                    results.push(Searched::Static(exchange, found.ok().flatten()))
                });
            }
        }
        None
    }

    /// The record of an exchange that has ended, if the monitor has never had it.
    pub fn end_static(&mut self, exchange: ExchangeId, delivery: Delivery, now: Instant) -> Option<Record> {
        let unanswered = self.looking.remove(&exchange).map(|request| record_of(request, now));
        let mut record = unanswered.or_else(|| self.answering.remove(&exchange))?;
        record.end(delivery);
        Some(record)
    }

    fn send_static(
        &mut self,
        exchange: ExchangeId,
        request: Request,
        Found { opened, fields }: Found,
        next: &mut Compressor,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        let answer = files::answer(&request.head, opened.version, cx.time(), fields);
        send_file(exchange, &request.head, answer, opened, next, connections, cx);
        self.answering.insert(exchange, record_of(request, cx.now));
    }

    /// Returns whether the response names a file in `X-Sendfile`, and is now that file's.
    pub fn try_sendfile(
        &mut self,
        exchange: ExchangeId,
        request: &RequestHead,
        head: &ResponseHead<'_>,
        next: &mut Compressor,
        connections: &mut Connections,
        cx: &mut Context,
    ) -> bool {
        let is_on = self.releases.iter().any(|roots| !roots.sendfile.is_empty());
        let Some(path) = is_on.then(|| head.value("x-sendfile")).flatten() else { return false };
        let (path, releases) = (PathBuf::from(OsStr::from_bytes(path)), self.releases.clone());
        let fields = head.fields_without(&APPS_FIELDS);
        let named = Named { exchange, request: request.clone(), status: head.status, fields };
        match open_named(&releases, &path, Place::Cache) {
            Ok(opened) => named.send(opened, next, connections, cx),
            Err(WouldBlock) => {
                let open = move || {
                    open_named(&releases, &path, Place::Disk).unwrap_or(Err(ErrorKind::WouldBlock.into()))
                };
                self.threads.run("opening a file for X-Sendfile", open, move |results, opened| {
                    let opened = opened.unwrap_or_else(|lost| Err(io::Error::other(lost)));
                    results.push(Searched::Named(Box::new(named), opened));
                });
            }
        }
        self.replaced.insert(exchange);
        true
    }

    /// Returns whether this part of the app's is of a response that a file has replaced.
    pub fn drops(&mut self, exchange: ExchangeId, body: &[u8], end: bool) -> bool {
        if !self.replaced.contains(&exchange) {
            return false;
        }
        if end || !body.is_empty() {
            self.replaced.remove(&exchange);
        }
        if !end && !body.is_empty() {
            // Nobody would give the app credit for more.
            self.events.push_back(Event::Gone(exchange));
        }
        true
    }
}

impl Named {
    fn send(
        self,
        opened: io::Result<Opened>,
        next: &mut Compressor,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        let Self { exchange, request, status, mut fields } = self;
        let opened = match opened {
            Ok(opened) => opened,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return next.cut(exchange, 404, "", connections, cx);
            }
            Err(error) => {
                cx.warnings.bad_response(format_args!("the file in X-Sendfile: {error}"), cx.now);
                return next.cut(exchange, 500, "", connections, cx);
            }
        };
        let answer = if status == 200 && matches!(request.method(), "GET" | "HEAD") {
            files::answer(&request, opened.version, cx.time(), fields)
        } else {
            push_field(&mut fields, "Content-Length", opened.version.length.to_string());
            Answer { status, fields, range: 0..opened.version.length }
        };
        send_file(exchange, &request, answer, opened, next, connections, cx);
    }
}

fn record_of(request: Request, now: Instant) -> Record {
    Record::refused(Some(request.head), request.protocol, None, now)
}

fn send_file(
    exchange: ExchangeId,
    request: &RequestHead,
    Answer { status, mut fields, range }: Answer,
    Opened { file, version }: Opened,
    next: &mut Compressor,
    connections: &mut Connections,
    cx: &mut Context,
) {
    if status == 304 && next.has_room(cx) {
        fields = compression::file_not_modified(request, fields, version.length);
    }
    let head = ResponseHead { status, reason: b"", fields: &fields };
    let length = if request.method() == "HEAD" { 0 } else { range.end - range.start };
    let sent = if status == 304 {
        connections.deliver(exchange, ResponsePart::Head(head, &[]), true, cx)
    } else if length <= LARGEST_INLINE {
        let mut body = vec![0; length as usize];
        if file.read_exact_at(&mut body, range.start).is_err() {
            return next.cut(exchange, 500, "the file could not be read", connections, cx);
        }
        next.begin(exchange, request, (head, &body), true, connections, cx)
    } else {
        let begun = next.begin(exchange, request, (head, &[]), false, connections, cx);
        begun.and_then(|()| {
            next.go_on(exchange, ResponsePart::File(file.into(), range), true, connections, cx)
        })
    };
    if let Err(fault) = sent {
        cx.warnings.bad_response(fault, cx.now);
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
