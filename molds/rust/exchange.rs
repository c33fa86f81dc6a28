//! Runs one request, and sends its response.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::response::Parts;
use nix::time::{ClockId, clock_gettime};

use super::body::{Chunks, Content, Region};
use super::fault::{catch, catch_hook};
use super::link::{Link, SHORTAGE_PAUSE, abandoned};
use super::{App, Context, Response, Result, Worker, request};
use crate::protocol::{DONE, END, Frame, HEADER_LEN, Header, Kind, MAX_MESSAGE, Order, Report};
use crate::sys::Channel;

/// What one message holds, of strings and body bytes together.
const ROOM: usize = MAX_MESSAGE - HEADER_LEN;
/// The kernel may have no memory for a longer body, and yet for its halves.
const LONG: usize = 16 * 1024;

pub struct Exchange<'a> {
    link: &'a mut Link,
    replies: &'a Arc<Channel>,
    id: u32,
    /// Body bytes that may be sent before the monitor gives more.
    credit: u64,
    cancelled: bool,
    ended: bool,
    started: (Duration, Instant),
}

impl<'a> Exchange<'a> {
    pub fn new(link: &'a mut Link, replies: &'a Arc<Channel>, id: u32, window: u64) -> Self {
        let started = (cpu_time(), Instant::now());
        Self { link, replies, id, credit: window, cancelled: false, ended: false, started }
    }

    /// Everything up to, but without, [`finish`](Self::finish).
    pub fn run(
        &mut self,
        app: &mut impl App,
        worker: &Worker,
        frame: &Frame<'_>,
        spool: Option<OwnedFd>,
    ) -> Option<Context> {
        let mut context = None;
        let outcome = catch(|| {
            let request = request::build(frame, spool, worker)?;
            context.insert(Context::of(&request)).open(self.replies.clone());
            let head_only = request.method() == http::Method::HEAD;
            self.respond(app.call(request)?, head_only)
        });
        if let Err(fault) = outcome {
            self.link.log(fault, Some(self.id));
        }
        if !self.ended {
            self.send(Header { flags: END, ..self.header(Kind::ABORT) }, &[], &[], &[]);
        }
        let context = context?;
        if let Err(fault) =
            catch_hook("after_request_complete", || app.after_request_complete(worker, &context))
        {
            self.link.log(fault, Some(self.id));
        }
        context.close();
        Some(context)
    }

    pub fn report(&self, report: Report) {
        self.link.report(report);
    }

    /// Tells the monitor that the worker is free.
    pub fn finish(mut self) {
        let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u32::MAX);
        let first = micros(cpu_time().saturating_sub(self.started.0));
        let second = micros(self.started.1.elapsed());
        self.send(Header { flags: DONE, first, second, ..self.header(Kind::BODY) }, &[], &[], &[]);
    }

    fn respond(&mut self, response: Response, head_only: bool) -> Result {
        let (mut head, body) = response.into_parts();
        // A `Body` is never chunked yet, and a length beside a coding does not count.
        if head.headers.remove(TRANSFER_ENCODING).is_some() {
            head.headers.remove(CONTENT_LENGTH);
        }
        match body.0 {
            Content::Bytes(bytes) => {
                if bytes.len() as u64 <= self.credit && self.try_send_head(&head, &bytes, END) {
                    return Ok(());
                }
                declare_length(&mut head, bytes.len() as u64);
                self.send_head(&head)?;
                self.write(if head_only { &[] } else { &bytes });
            }
            Content::File(region) => {
                declare_length(&mut head, region.length);
                self.send_head(&head)?;
                self.send_file(&region);
            }
            Content::Stream(chunks) => {
                self.send_head(&head)?;
                if !head_only {
                    self.stream(chunks)?;
                }
            }
        }
        if !self.cancelled {
            self.send(Header { flags: END, ..self.header(Kind::BODY) }, &[], &[], &[]);
        }
        Ok(())
    }

    fn send_head(&mut self, head: &Parts) -> Result {
        let too_long = || {
            format!("the response's headers take more than {} KiB, or than the socket buffer", ROOM / 1024)
                .into()
        };
        self.try_send_head(head, &[], 0).then_some(()).ok_or_else(too_long)
    }

    /// False if the head and `body` do not fit one message.
    fn try_send_head(&mut self, head: &Parts, body: &[u8], flags: u8) -> bool {
        let mut strings = vec![0];
        for (name, value) in &head.headers {
            for text in [name.as_ref(), value.as_bytes()] {
                strings.extend_from_slice(text);
                strings.push(0);
            }
        }
        let (status, count) = (head.status.as_u16(), 1 + 2 * head.headers.len() as u32);
        let header = Header { flags, status, count, ..self.header(Kind::HEAD) };
        strings.len() + body.len() <= ROOM && self.send(header, &strings, body, &[])
    }

    fn send_file(&mut self, region: &Region) {
        let strings = format!("{}\0{}\0", region.offset, region.length);
        let header = Header { count: 2, ..self.header(Kind::FILE) };
        self.send(header, strings.as_bytes(), &[], &[region.file.as_fd()]);
    }

    fn stream(&mut self, mut chunks: Chunks) -> Result {
        while !self.cancelled {
            let Some(chunk) = chunks.next() else { break };
            self.write(&chunk?);
        }
        Ok(())
    }

    /// Waits for credit as needed, and gives up if the client has gone.
    fn write(&mut self, mut bytes: &[u8]) {
        let mut room = ROOM;
        loop {
            self.heed_orders(!bytes.is_empty());
            if self.cancelled || bytes.is_empty() {
                return;
            }
            let (now, later) = bytes.split_at((bytes.len().min(room) as u64).min(self.credit) as usize);
            if self.send(self.header(Kind::BODY), &[], now, &[]) {
                self.credit -= now.len() as u64;
                bytes = later;
            } else {
                room = now.len().div_ceil(2);
            }
        }
    }

    fn heed_orders(&mut self, needs_credit: bool) {
        while !self.cancelled {
            let delivery =
                if needs_credit && self.credit == 0 { Some(self.link.wait()) } else { self.link.check() };
            match delivery {
                None => return,
                Some((Order::Credit { request, bytes }, _)) if request == self.id => {
                    self.credit = self.credit.saturating_add(bytes);
                }
                Some((Order::Cancel { request }, _)) if request == self.id => self.cancelled = true,
                Some((Order::Credit { .. } | Order::Cancel { .. }, _)) => {}
                Some(delivery) => {
                    self.cancelled = matches!(delivery.0, Order::Exit { .. });
                    self.link.postpone(delivery);
                }
            }
        }
    }

    fn header(&self, kind: Kind) -> Header {
        Header::new(kind, self.id)
    }

    /// False if the channel does not take that much in one piece.
    fn send(&mut self, header: Header, strings: &[u8], body: &[u8], descriptors: &[BorrowedFd<'_>]) -> bool {
        let encoded = Header { length: strings.len() as u32, ..header }.encode();
        while let Err(error) =
            self.replies.send(&[&encoded[..], strings, body].map(IoSlice::new), descriptors)
        {
            match error.raw_os_error() {
                Some(libc::ENOBUFS | libc::ENOMEM) if body.len() <= LONG => {
                    std::thread::sleep(SHORTAGE_PAUSE)
                }
                Some(libc::ENOBUFS | libc::ENOMEM | libc::EMSGSIZE) => return false,
                _ => abandoned(),
            }
        }
        self.ended |= header.flags & END != 0;
        true
    }
}

/// Spares the client a chunked body when the length is known.
fn declare_length(head: &mut Parts, length: u64) {
    head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
