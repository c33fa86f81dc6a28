//! Sends one response on its stream, as fast as the client's window allows.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::BorrowedFd;
use std::task;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::StatusCode;

use crate::front::context::Context;
use crate::front::exchange::{Output, OutputError, ResponsePart};
use crate::front::service::Service;
use crate::front::transport::{Outlet, read_piece};
use crate::http::h2::{self as heads, Encoder};
use crate::http::{BadResponse, Peer, ResponseHead};
use crate::loss::Loss;

const LONGEST_PIECE: usize = 64 * 1024;

/// How a stream stands after a step.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fate {
    Open,
    /// It is open, and another step may get it further.
    Busy,
    Ended,
    /// By the client.
    Reset,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    Open,
    /// The app has given all of it.
    Ended,
    /// It is cut off once what the app has given is out.
    Failed,
    /// That is in the crate's hands, which would drop it for a reset.
    Cutting,
    GivenUp,
}

pub struct Responder {
    respond: SendResponse<Bytes>,
    data: Data,
    encoder: Encoder,
    output: Output,
    stage: Stage,
}

/// The stream's body, from its head until its end.
#[derive(Default)]
struct Data {
    stream: Option<SendStream<Bytes>>,
    /// The next write is of the last bytes.
    is_ending: bool,
}

impl Responder {
    pub fn new(respond: SendResponse<Bytes>, head_only: bool) -> Self {
        let (data, output) = Default::default();
        Self { respond, data, encoder: Encoder::new(head_only), output, stage: Stage::Open }
    }

    pub fn output(&self) -> &Output {
        &self.output
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.stage, Stage::Open | Stage::GivenUp)
    }

    /// Whether the client will get no more bytes, whatever the app goes on to give.
    pub fn is_complete(&self) -> bool {
        self.encoder.is_complete()
    }

    /// Its status, and how many body bytes the app has given for the client.
    pub fn outcome(&self) -> (Option<u16>, u64) {
        (self.encoder.status(), self.encoder.body_bytes())
    }

    /// Also has `task` woken when the client's window opens.
    pub fn is_reset(&mut self, task: &mut task::Context<'_>) -> bool {
        match &mut self.data.stream {
            Some(stream) => stream.poll_reset(task).is_ready(),
            None => self.encoder.status().is_none() && self.respond.poll_reset(task).is_ready(),
        }
    }

    pub fn interim(&mut self, status: StatusCode, fields: &[u8]) -> Result<(), BadResponse> {
        if self.encoder.status().is_none() {
            // It fails only if the client has left, which the next turn finds.
            let _ = self.respond.send_informational(heads::interim(status, fields)?);
        }
        Ok(())
    }

    /// If the app has erred, the client gets 500 or a cut-off response.
    pub fn add(&mut self, part: ResponsePart<'_>, end: bool, cx: &mut Context) -> Result<(), BadResponse> {
        self.encode(part, end, cx).inspect_err(|_| self.fail(500, "", cx))
    }

    pub fn fail(&mut self, status: u16, cause: &str, cx: &mut Context) {
        if self.stage == Stage::Open {
            let (head, body) = ResponseHead::error_page(status, cause);
            if self.encode(ResponsePart::Head(head, body.as_bytes()), true, cx).is_err() {
                self.stage = Stage::Failed;
            }
        }
    }

    pub fn give_up(&mut self) {
        self.respond.send_reset(Reason::CANCEL);
        self.output = Output::default();
        self.data = Data::default();
        self.stage = if self.has_ended() { Stage::Cutting } else { Stage::GivenUp };
    }

    /// Returns whether anything was sent. `slot` gets a turn when a write to the spool has ended.
    pub fn flush(&mut self, slot: usize, cx: &mut Context) -> bool {
        if self.output.is_empty() {
            return false;
        }
        let has_sent = self.output.flush(&mut self.data);
        self.output.spill(&mut cx.spool, &cx.descriptors, &cx.settings.of(Service::App).buffering, slot);
        has_sent
    }

    /// Ends the stream if it is time to.
    pub fn conclude(&mut self, peer: &Peer, cx: &mut Context) -> Fate {
        match (self.output.failure(), self.stage) {
            (Some(OutputError::Socket), _) | (None, Stage::GivenUp) => {}
            (Some(error), _) => {
                cx.warnings.lost(Loss::CutOff, format_args!("cut a response off: {error}"), peer, cx.now);
                self.respond.send_reset(Reason::INTERNAL_ERROR);
            }
            (None, _) if !self.output.is_empty() => return Fate::Open,
            (None, Stage::Open) => return Fate::Open,
            (None, Stage::Ended) => {
                if let Some(mut stream) = self.data.stream.take() {
                    let _ = stream.send_data(Bytes::new(), true);
                }
            }
            (None, Stage::Failed) => {
                self.stage = Stage::Cutting;
                return Fate::Busy;
            }
            (None, Stage::Cutting) => self.respond.send_reset(Reason::INTERNAL_ERROR),
        }
        Fate::Ended
    }

    fn encode(&mut self, part: ResponsePart<'_>, end: bool, cx: &mut Context) -> Result<(), BadResponse> {
        let body = match part {
            ResponsePart::EarlyHints(_) if !cx.settings.of(Service::App).early_hints => return Ok(()),
            ResponsePart::EarlyHints(fields) => return self.interim(StatusCode::EARLY_HINTS, fields),
            ResponsePart::Head(head, body) => {
                let response = self.encoder.head(&head, end.then_some(body.len() as u64), cx.clock.date())?;
                let is_all = self.encoder.is_complete();
                self.data.stream = self.respond.send_response(response, is_all).ok().filter(|_| !is_all);
                body
            }
            ResponsePart::Body(body) => body,
            ResponsePart::File(file, range) => {
                let queue = |allowed| {
                    self.output.queue_file(file, range.start..range.start + allowed, &cx.descriptors)
                };
                self.encoder.file(range.end.saturating_sub(range.start), queue)?;
                &[]
            }
        };
        let encoded = self.encoder.body(body, end, &mut cx.write_buffer);
        self.data.is_ending = end && encoded.is_ok();
        self.output.send(&cx.write_buffer, &mut self.data);
        cx.write_buffer.clear();
        if mem::take(&mut self.data.is_ending) {
            self.stage = Stage::Ended;
        }
        encoded
    }
}

impl Data {
    /// Sends what `take` gives, which is at most as much as the client's window has room for.
    fn send(
        &mut self,
        wanted: usize,
        take: impl FnOnce(usize) -> io::Result<Bytes>,
    ) -> io::Result<Option<usize>> {
        let stream = self.stream.as_mut().ok_or(ErrorKind::BrokenPipe)?;
        stream.reserve_capacity(wanted.min(LONGEST_PIECE));
        let room @ 1.. = stream.capacity().min(wanted) else { return Ok(None) };
        let piece = take(room)?;
        let (length, is_last) = (piece.len(), self.is_ending && piece.len() == wanted);
        stream.send_data(piece, is_last).map_err(|_| ErrorKind::BrokenPipe)?;
        self.stream.take_if(|_| is_last);
        Ok(Some(length))
    }
}

impl Outlet for Data {
    fn write(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        self.send(bytes.len(), |room| Ok(Bytes::copy_from_slice(&bytes[..room])))
    }

    fn send_file(&mut self, file: BorrowedFd<'_>, offset: u64, length: u64) -> io::Result<Option<usize>> {
        self.send(length.try_into().unwrap_or(usize::MAX), |room| {
            read_piece(file, offset, room).map(Bytes::from)
        })
    }
}
