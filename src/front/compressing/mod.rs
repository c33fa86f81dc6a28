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

use self::codec::Codec;
use super::Front;
use super::descriptors::Claim;
use super::exchange::{Event, ExchangeId, ResponsePart};
use super::service::Service;
use crate::http::compression::{self, Coding};
use crate::http::{BadResponse, RequestHead, ResponseHead};
use crate::loss::Loss;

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

pub struct Compression {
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
    /// Whether the app has given all of it.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn is_backlogged(&self) -> bool {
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

impl Front {
    pub(super) fn may_compress(&self) -> bool {
        self.cx.settings.compresses && self.compressions.len() < MOST_AT_ONCE
    }

    /// Gives a response its head and the start of its body, by way of compression if that is due.
    pub(super) fn begin(
        &mut self,
        exchange: ExchangeId,
        request: &RequestHead,
        head: ResponseHead<'_>,
        body: &[u8],
        end: bool,
    ) -> Result<(), BadResponse> {
        let Some(plan) = self
            .may_compress()
            .then(|| compression::plan(request, &head, end.then_some(body.len() as u64)))
            .flatten()
        else {
            return self.deliver(exchange, ResponsePart::Head(head, body), end);
        };
        let head = ResponseHead { fields: &plan.fields, ..head };
        let Some(coding) = plan.coding else {
            return self.deliver(exchange, ResponsePart::Head(head, body), end);
        };
        if !end {
            self.deliver(exchange, ResponsePart::Head(head, &[]), false)?;
        }
        // Only its end would remove it.
        if !self.connections.carries(exchange) {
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
        self.compressions.insert(exchange, compression);
        self.go_on(exchange, ResponsePart::Body(body), end)
    }

    /// Adds to a response that has begun.
    pub(super) fn go_on(
        &mut self,
        exchange: ExchangeId,
        part: ResponsePart<'_>,
        end: bool,
    ) -> Result<(), BadResponse> {
        let Some(compression) = self.compressions.get_mut(&exchange) else {
            return self.deliver(exchange, part, end);
        };
        let piece = match part {
            ResponsePart::Body(body) => Piece::Bytes(body.to_vec()),
            ResponsePart::File(file, range) => match self.cx.descriptors.claim() {
                Ok(claim) => Piece::File(Arc::new((file.into(), claim)), range),
                Err(exhausted) => {
                    self.give_up_compressing(exchange, exhausted);
                    return Ok(());
                }
            },
            other => return self.deliver(exchange, other, end),
        };
        compression.push(piece, end).inspect_err(|_| self.cut(exchange, 500, ""))?;
        self.compress(exchange);
        Ok(())
    }

    /// Returns whether the credit was for compressed bytes, and so not the app's.
    pub(super) fn takes_credit(&mut self, exchange: ExchangeId, bytes: u64) -> bool {
        let Some(compression) = self.compressions.get_mut(&exchange) else { return false };
        compression.outstanding = compression.outstanding.saturating_sub(bytes);
        self.compress(exchange);
        true
    }

    /// Goes on with those that have waited for the spool or for their clients, if only with their end or their credit.
    pub(super) fn resume_compressing(&mut self) {
        let stalled = self.compressions.iter().filter(|(_, it)| !it.is_away);
        for exchange in stalled.map(|(&exchange, _)| exchange).collect::<Vec<_>>() {
            self.compress(exchange);
        }
    }

    fn compress(&mut self, exchange: ExchangeId) {
        let window = self.cx.settings.of(Service::App).buffering.window;
        let is_backlogged = self.connections.is_backlogged(exchange, &self.cx);
        let has_unsent = self.connections.has_unsent(exchange);
        let Some(compression) = self.compressions.get_mut(&exchange).filter(|_| !is_backlogged) else {
            return;
        };
        let is_client_behind = compression.outstanding > window / 2;
        let next = compression.next_piece(is_client_behind, has_unsent);
        if !is_client_behind && !compression.has_ended && compression.owed > window / 4 {
            self.sifted.push_back(Event::Credit(exchange, mem::take(&mut compression.owed)));
        }
        let Some((piece, is_last)) = next else { return };
        let (codec, coding, length) = (compression.codec.take(), compression.coding, compression.length);
        let work = move || {
            let (mut codec, bytes) = (codec.map_or_else(|| Codec::new(coding, length), Ok)?, piece.read()?);
            Ok(if is_last { (codec.finish(&bytes)?, None) } else { (codec.add(&bytes)?, Some(codec)) })
        };
        self.threads.run("compressing a response", work, move |front, done| {
            match done.unwrap_or_else(|lost| Err(io::Error::new(ErrorKind::TimedOut, lost))) {
                Ok((bytes, codec)) => front.on_compressed(exchange, &bytes, codec),
                Err(error) => front.give_up_compressing(exchange, error),
            }
        });
    }

    /// The codec comes back unless these bytes are the last.
    fn on_compressed(&mut self, exchange: ExchangeId, bytes: &[u8], codec: Option<Codec>) {
        let Some(compression) = self.compressions.get_mut(&exchange) else { return };
        let (head, end) = (compression.head.take(), codec.is_none());
        (compression.codec, compression.is_away) = (codec, false);
        compression.outstanding += bytes.len() as u64;
        if end {
            self.compressions.remove(&exchange);
        }
        let part = match &head {
            Some((status, reason, fields)) => {
                ResponsePart::Head(ResponseHead { status: *status, reason, fields }, bytes)
            }
            None => ResponsePart::Body(bytes),
        };
        self.deliver(exchange, part, end)
            .unwrap_or_else(|fault| self.cx.warnings.bad_response(fault, self.cx.now));
        self.compress(exchange);
    }

    fn give_up_compressing(&mut self, exchange: ExchangeId, cause: impl std::fmt::Display) {
        let Some(compression) = self.compressions.get(&exchange) else { return };
        self.sifted.extend((!compression.has_ended).then_some(Event::Gone(exchange)));
        let message = format_args!("cut a response off: cannot compress it: {cause}");
        self.cx.warnings.losses.record(Loss::CutOff, self.cx.now, message, |event| event);
        self.cut(exchange, 500, "");
    }
}
