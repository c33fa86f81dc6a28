//! Compresses responses on their way to their connections, on threads, one piece of each at a time.
//!
//! The app's credit is for its own bytes, and the connection's for compressed ones. The app gets
//! more while the client has taken most of the latter. A file holds up no worker, so it is compressed
//! only as fast as its client reads.

mod codec;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use self::codec::Codec;
use super::connections::Connections;
use super::context::Context;
use super::descriptors::Claim;
use super::exchange::{Event, ExchangeId, ResponsePart};
use super::service::Service;
use crate::http::compression::{self, Coding};
use crate::http::{BadResponse, RequestHead, ResponseHead};
use crate::loss::Loss;
use crate::thread_pool::ThreadPool;

/// Responses that are being compressed. Any more go as they are.
const MOST_AT_ONCE: usize = 256;
/// Of a file, for one job. No more than this waits for a client, so it needs no spool.
const LONGEST_PIECE: u64 = 64 * 1024;
/// What may wait for a thread, before the app has to.
const MOST_BACKLOG: usize = 512 * 1024;

enum Piece {
    Bytes(Vec<u8>),
    File(Arc<(File, Claim)>, Range<u64>),
}

struct Compression {
    coding: Coding,
    /// None before the first piece, and while a thread has it.
    codec: Option<Codec>,
    is_away: bool,
    /// Its status, reason and fields, while they wait for the length of a body that has come whole.
    head: Option<(u16, Vec<u8>, Vec<u8>)>,
    waiting: VecDeque<Piece>,
    /// As the app has declared it, and as it has given so far.
    length: Option<u64>,
    given: u64,
    has_ended: bool,
    /// The app's bytes for which it has had no credit, and compressed ones for which the connection has given none.
    owed: u64,
    outstanding: u64,
}

impl Compression {
    fn is_backlogged(&self) -> bool {
        let in_memory = |piece: &Piece| if let Piece::Bytes(bytes) = piece { bytes.len() } else { 0 };
        self.waiting.iter().map(in_memory).sum::<usize>() > MOST_BACKLOG
    }

    fn push(&mut self, piece: Piece, end: bool) -> Result<(), BadResponse> {
        self.given = self.given.saturating_add(match &piece {
            Piece::Bytes(bytes) => bytes.len() as u64,
            Piece::File(_, range) => range.end.saturating_sub(range.start),
        });
        if self.length.is_some_and(|length| self.given > length || end && self.given < length) {
            return Err(BadResponse("the body is not as long as its Content-Length".into()));
        }
        self.has_ended = end;
        match (piece, self.waiting.back_mut()) {
            (Piece::Bytes(bytes), Some(Piece::Bytes(last))) => last.extend(bytes),
            (Piece::Bytes(bytes), _) if bytes.is_empty() => {}
            (piece, _) => self.waiting.push_back(piece),
        }
        Ok(())
    }

    /// What a thread can start on, and whether that is the last.
    fn next_piece(&mut self, is_client_behind: bool, has_unsent: bool) -> Option<(Piece, bool)> {
        // Bytes behind a file would hold their worker up, so then the file goes to the spool as they would.
        let file_waits = is_client_behind || has_unsent && self.waiting.len() == 1;
        let piece = match self.waiting.front_mut() {
            _ if self.is_away => return None,
            Some(Piece::File(..)) if file_waits => return None,
            Some(Piece::File(file, range)) if range.end > range.start + LONGEST_PIECE => {
                range.start += LONGEST_PIECE;
                Piece::File(file.clone(), range.start - LONGEST_PIECE..range.start)
            }
            None if self.has_ended => Piece::Bytes(Vec::new()),
            _ => self.waiting.pop_front()?,
        };
        if let Piece::Bytes(bytes) = &piece {
            self.owed += bytes.len() as u64;
        }
        self.is_away = true;
        Some((piece, self.has_ended && self.waiting.is_empty()))
    }
}

impl Piece {
    fn read(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::File(file, range) => {
                let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
                file.0.read_exact_at(&mut bytes, range.start).map(|()| bytes)
            }
        }
    }
}

/// A piece, and its codec unless it is the last.
type Compressed = io::Result<(Vec<u8>, Option<Codec>)>;

/// The last step before the connections. A response that it does not compress passes straight through.
pub struct Compressor {
    responses: FxHashMap<ExchangeId, Compression>,
    threads: ThreadPool<Vec<(ExchangeId, Compressed)>>,
    /// For the monitor.
    events: VecDeque<Event>,
}

impl Compressor {
    pub fn new(waker: Arc<mio::Waker>, now: Instant) -> Self {
        Self {
            responses: FxHashMap::default(),
            threads: ThreadPool::new(waker, now),
            events: VecDeque::new(),
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Whether another response may be compressed.
    pub fn has_room(&self, cx: &Context) -> bool {
        cx.settings.compresses && self.responses.len() < MOST_AT_ONCE
    }

    /// Whether the app has given all of a response that is still being compressed.
    pub fn has_all_of(&self, exchange: ExchangeId) -> bool {
        self.responses.get(&exchange).is_some_and(|compression| compression.has_ended)
    }

    pub fn is_backlogged(&self, exchange: ExchangeId) -> bool {
        self.responses.get(&exchange).is_some_and(Compression::is_backlogged)
    }

    pub fn forget(&mut self, exchange: ExchangeId) {
        self.responses.remove(&exchange);
    }

    pub fn cut(
        &mut self,
        exchange: ExchangeId,
        status: u16,
        cause: &str,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        self.forget(exchange);
        connections.act_on(exchange, cx, |carrier, cx| carrier.fail(status, cause, cx));
    }

    /// Gives a response its head and the start of its body, by way of compression if that is due.
    pub fn begin(
        &mut self,
        exchange: ExchangeId,
        request: &RequestHead,
        (head, body): (ResponseHead<'_>, &[u8]),
        end: bool,
        connections: &mut Connections,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        let length = end.then_some(body.len() as u64);
        let plan = if self.has_room(cx) { compression::plan(request, &head, length) } else { None };
        let Some(plan) = plan else {
            return connections.deliver(exchange, ResponsePart::Head(head, body), end, cx);
        };
        let head = ResponseHead { fields: &plan.fields, ..head };
        let Some(coding) = plan.coding else {
            return connections.deliver(exchange, ResponsePart::Head(head, body), end, cx);
        };
        if !end {
            connections.deliver(exchange, ResponsePart::Head(head, &[]), false, cx)?;
        }
        // Only its end would remove it.
        if !connections.carries(exchange) {
            return Ok(());
        }
        let compression = Compression {
            coding,
            codec: None,
            is_away: false,
            head: end.then(|| (head.status, head.reason.to_vec(), head.fields.to_vec())),
            waiting: VecDeque::new(),
            length: plan.length,
            given: 0,
            has_ended: false,
            owed: 0,
            outstanding: 0,
        };
        self.responses.insert(exchange, compression);
        self.go_on(exchange, ResponsePart::Body(body), end, connections, cx)
    }

    /// Adds to a response that has begun.
    pub fn go_on(
        &mut self,
        exchange: ExchangeId,
        part: ResponsePart<'_>,
        end: bool,
        connections: &mut Connections,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        let Some(compression) = self.responses.get_mut(&exchange) else {
            return connections.deliver(exchange, part, end, cx);
        };
        let piece = match part {
            ResponsePart::Body(body) => Piece::Bytes(body.to_vec()),
            ResponsePart::File(file, range) => match cx.descriptors.claim() {
                Ok(claim) => Piece::File(Arc::new((file.into(), claim)), range),
                Err(exhausted) => {
                    self.give_up(exchange, exhausted, connections, cx);
                    return Ok(());
                }
            },
            other => return connections.deliver(exchange, other, end, cx),
        };
        compression.push(piece, end).inspect_err(|_| self.cut(exchange, 500, "", connections, cx))?;
        self.compress(exchange, connections, cx);
        Ok(())
    }

    /// Returns whether the credit was for compressed bytes, and so not the app's.
    pub fn takes_credit(
        &mut self,
        exchange: ExchangeId,
        bytes: u64,
        connections: &mut Connections,
        cx: &mut Context,
    ) -> bool {
        let Some(compression) = self.responses.get_mut(&exchange) else { return false };
        compression.outstanding = compression.outstanding.saturating_sub(bytes);
        self.compress(exchange, connections, cx);
        true
    }

    /// Passes on what the threads have compressed.
    pub fn tick(&mut self, connections: &mut Connections, cx: &mut Context) {
        let mut results = Vec::new();
        for ended in self.threads.advance(cx.now) {
            ended.run_sequel(&mut results);
        }
        for (exchange, done) in results {
            match done {
                Ok((bytes, codec)) => self.on_compressed(exchange, &bytes, codec, connections, cx),
                Err(error) => self.give_up(exchange, error, connections, cx),
            }
        }
    }

    /// Goes on with those that have waited for the spool or for their clients, if only with their end or their credit.
    pub fn resume(&mut self, connections: &mut Connections, cx: &mut Context) {
        let stalled = self.responses.iter().filter(|(_, it)| !it.is_away);
        for exchange in stalled.map(|(&exchange, _)| exchange).collect::<Vec<_>>() {
            self.compress(exchange, connections, cx);
        }
    }

    fn compress(&mut self, exchange: ExchangeId, connections: &mut Connections, cx: &mut Context) {
        let window = cx.settings.of(Service::App).buffering.window;
        let is_backlogged = connections.is_backlogged(exchange, cx);
        let has_unsent = connections.has_unsent(exchange);
        let Some(compression) = self.responses.get_mut(&exchange).filter(|_| !is_backlogged) else {
            return;
        };
        let is_client_behind = compression.outstanding > window / 2;
        let next = compression.next_piece(is_client_behind, has_unsent);
        if !is_client_behind && !compression.has_ended && compression.owed > window / 4 {
            self.events.push_back(Event::Credit(exchange, mem::take(&mut compression.owed)));
        }
        let Some((piece, is_last)) = next else { return };
        let (codec, coding, length) = (compression.codec.take(), compression.coding, compression.length);
        let work = move || {
            let (mut codec, bytes) = (codec.map_or_else(|| Codec::new(coding, length), Ok)?, piece.read()?);
            Ok(if is_last { (codec.finish(&bytes)?, None) } else { (codec.add(&bytes)?, Some(codec)) })
        };
        self.threads.run("compressing a response", work, move |results, done| {
            results
                .push((exchange, done.unwrap_or_else(|lost| Err(io::Error::new(ErrorKind::TimedOut, lost)))));
        });
    }

    /// The codec comes back unless these bytes are the last.
    fn on_compressed(
        &mut self,
        exchange: ExchangeId,
        bytes: &[u8],
        codec: Option<Codec>,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        let Some(compression) = self.responses.get_mut(&exchange) else { return };
        let (head, end) = (compression.head.take(), codec.is_none());
        compression.codec = codec;
        compression.is_away = false;
        compression.outstanding += bytes.len() as u64;
        if end {
            self.responses.remove(&exchange);
        }
        let part = match &head {
            Some((status, reason, fields)) => {
                ResponsePart::Head(ResponseHead { status: *status, reason, fields }, bytes)
            }
            None => ResponsePart::Body(bytes),
        };
        if let Err(fault) = connections.deliver(exchange, part, end, cx) {
            cx.warnings.bad_response(fault, cx.now);
        }
        self.compress(exchange, connections, cx);
    }

    fn give_up(
        &mut self,
        exchange: ExchangeId,
        cause: impl std::fmt::Display,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        let Some(compression) = self.responses.get(&exchange) else { return };
        if !compression.has_ended {
            self.events.push_back(Event::Gone(exchange));
        }
        let message = format_args!("cut a response off: cannot compress it: {cause}");
        cx.warnings.losses.record(Loss::CutOff, cx.now, message, |event| event);
        self.cut(exchange, 500, "", connections, cx);
    }
}
