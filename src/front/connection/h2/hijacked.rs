//! A stream that the app has hijacked. The app writes HTTP/1.1 to its socket, and that becomes the stream's response.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::OwnedFd;

use mio::event::Event as PollEvent;
use socket2::Socket;

use super::responder::Responder;
use crate::front::context::Context;
use crate::front::descriptors::Claim;
use crate::front::exchange::{Event, ExchangeId, ResponsePart};
use crate::front::service::Service;
use crate::front::transport::Stream;
use crate::front::transport::token::{Kind, token};
use crate::http::{BadResponse, ResponseHead, push_field};

const LONGEST_HEAD: usize = 64 * 1024;
const MOST_FIELDS: usize = 256;

pub struct Hijacked {
    app: Stream,
    /// What has come of the app's own head, while that is expected.
    head: Option<Vec<u8>>,
    _claim: Claim,
}

impl Hijacked {
    pub fn new(id: ExchangeId, socket: OwnedFd, writes_head: bool, cx: &Context) -> io::Result<Self> {
        let claim = cx.descriptors.claim().map_err(|_| ErrorKind::QuotaExceeded)?;
        let socket = Socket::from(socket);
        socket.set_nonblocking(true)?;
        let app = Stream::new(socket, token(Kind::Tunnel, id.slot, id.serial), &cx.registry)?;
        Ok(Self { app, head: writes_head.then(Vec::new), _claim: claim })
    }

    pub fn notice(&mut self, event: &PollEvent) {
        self.app.notice(event);
    }

    /// Reads once at most. Returns whether it has.
    pub fn relay(&mut self, responder: &mut Responder, cx: &mut Context) -> bool {
        let (output, buffering) = (responder.output(), &cx.settings.of(Service::App).buffering);
        if responder.has_ended() || !output.has_room(buffering) {
            return false;
        }
        self.app.start_turn();
        let mut buffer = mem::take(&mut cx.read_buffer);
        let read = self.app.read(&mut buffer).unwrap_or(Some(0));
        if let Some(Err(BadResponse(fault))) =
            read.map(|length| self.pass_on(&buffer[..length], responder, cx))
        {
            cx.warnings
                .bad_response(format_args!("what it wrote to a hijacked HTTP/2 stream: {fault}"), cx.now);
            responder.fail(500, "", cx);
        }
        cx.read_buffer = buffer;
        read.is_some()
    }

    /// Takes what the app has already written, before an early end.
    pub fn drain(&mut self, responder: &mut Responder, cx: &mut Context) {
        self.app.assume_ready();
        while self.relay(responder, cx) {}
    }

    pub fn close(self, id: ExchangeId, cx: &mut Context) {
        self.app.deregister(&cx.registry);
        cx.events.push_back(Event::TunnelClosed(id));
    }

    /// No bytes mean that the app has closed its socket.
    fn pass_on(
        &mut self,
        bytes: &[u8],
        responder: &mut Responder,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        match self.head.take() {
            None => responder.add(ResponsePart::Body(bytes), bytes.is_empty(), cx)?,
            Some(mut seen) => {
                seen.extend_from_slice(bytes);
                let mut slots = [httparse::EMPTY_HEADER; MOST_FIELDS];
                let mut parsed = httparse::Response::new(&mut slots);
                let length = match parsed.parse(&seen) {
                    Ok(httparse::Status::Complete(length)) => length,
                    Ok(httparse::Status::Partial) if !bytes.is_empty() && seen.len() < LONGEST_HEAD => {
                        self.head = Some(seen);
                        return Ok(());
                    }
                    _ => return Err(BadResponse("it does not start with a head of HTTP/1.1".into())),
                };
                let mut fields = Vec::new();
                for field in parsed.headers.iter() {
                    push_field(&mut fields, field.name, field.value);
                }
                let head = ResponseHead { status: parsed.code.unwrap_or(0), reason: b"", fields: &fields };
                responder.add(ResponsePart::Head(head, &seen[length..]), false, cx)?;
            }
        }
        if responder.is_complete() && !responder.has_ended() {
            responder.add(ResponsePart::Body(&[]), true, cx)?;
        }
        Ok(())
    }
}
