//! Reads a connection until a request is whole, or refused.

use std::mem;

use crate::front::connection::bodies::{admit, check_spool, refusal};
use crate::front::context::Context;
use crate::front::exchange::{Body, Output, Record, Request, Upload, Uploaded};
use crate::front::service::Service;
use crate::front::transport::{ReadError, Transport};
use crate::http::h1::{BodyLength, Encoder, Part, Reader, Stage, Terms};
use crate::http::{Peer, Rejection, RequestHead};

pub struct Receiver {
    slot: usize,
    service: Service,
    reader: Reader,
    /// Read, and not yet parsed.
    unread: Vec<u8>,
    /// A request whose body is on its way. Boxed, so that an idle connection stays small.
    incoming: Option<Box<(RequestHead, Upload)>>,
}

#[expect(clippy::large_enum_variant, reason = "it is only returned, and a box would cost each request")]
pub enum Received {
    /// It waits for the client, or for the spool.
    Nothing,
    Bytes,
    Request(Request),
    /// The client has closed between two requests, or its socket has failed.
    End,
}

impl Receiver {
    /// `unread` has been read from the client already.
    pub fn new(slot: usize, service: Service, unread: Vec<u8>) -> Self {
        Self { slot, service, reader: Reader::default(), unread, incoming: None }
    }

    pub fn stage(&self) -> Stage {
        self.reader.stage()
    }

    /// Of the latest request, as far as it could be read.
    pub fn terms(&self) -> Terms {
        self.reader.terms()
    }

    pub fn awaits_spool(&self) -> bool {
        self.incoming.as_ref().is_some_and(|incoming| incoming.1.is_writing())
    }

    /// Whether the client has sent all of a request that is not yet handed over.
    pub fn has_whole_request(&self) -> bool {
        self.incoming.as_ref().is_some_and(|incoming| incoming.1.has_ended())
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// What followed the latest request, for when no more are to be read.
    pub fn take_unread(&mut self) -> Vec<u8> {
        mem::take(&mut self.unread)
    }

    /// Gives up the request under way, and returns what is known of it.
    pub fn refuse(&mut self, peer: &Peer, cx: &Context) -> Record {
        let head = self.incoming.take().map(|incoming| incoming.0);
        Record::refused(head, self.protocol(), peer.address, cx.now)
    }

    /// Reads once at most. `output` is for `100 Continue`.
    pub fn receive(
        &mut self,
        client: &mut Transport,
        output: &mut Output,
        cx: &mut Context,
    ) -> Result<Received, Rejection> {
        if self.incoming.is_none() && self.has_unread() {
            let parsed = self.parse(&[], client, output, cx)?;
            if matches!(parsed, Received::Request(_)) {
                return Ok(parsed);
            }
        }
        if let Some(received) = self.store(client.peer(), cx)? {
            return Ok(received);
        }
        match client.read(&mut cx.read_buffer) {
            Ok(None) => Ok(Received::Nothing),
            Ok(Some(0)) if self.stage() != Stage::Nothing => Err(Rejection::Truncated),
            Ok(Some(0)) | Err(ReadError::Socket) => Ok(Received::End),
            Err(ReadError::ProxyHeader) => Err(Rejection::ProxyHeader),
            Ok(Some(length)) => {
                let buffer = mem::take(&mut cx.read_buffer);
                let parsed = self.parse(&buffer[..length], client, output, cx);
                cx.read_buffer = buffer;
                parsed
            }
        }
    }

    /// Parses what was left unread and then `fresh`, as far as the end of one request.
    fn parse(
        &mut self,
        fresh: &[u8],
        client: &mut Transport,
        output: &mut Output,
        cx: &mut Context,
    ) -> Result<Received, Rejection> {
        let mut unread = self.take_unread();
        let carried = !unread.is_empty();
        if carried {
            unread.extend_from_slice(fresh);
        }
        let mut input = if carried { &unread[..] } else { fresh };
        let received = self.read_parts(&mut input, client, output, cx);
        if received.is_ok() && !input.is_empty() {
            self.unread = if carried {
                unread.drain(..unread.len() - input.len());
                unread
            } else {
                input.to_vec()
            };
        }
        received
    }

    fn read_parts(
        &mut self,
        input: &mut &[u8],
        client: &mut Transport,
        output: &mut Output,
        cx: &mut Context,
    ) -> Result<Received, Rejection> {
        while let Some(part) = self.reader.read(input, client.peer(), &cx.settings.of(self.service).http)? {
            match (part, self.incoming.as_deref_mut()) {
                (Part::Head { head, body, awaits_continue }, _) => {
                    let room = admit(&head, self.protocol(), body, self.service, client.peer(), cx)?;
                    if body == BodyLength::Absent {
                        return Ok(self.request(head, Body::Absent, cx));
                    }
                    self.incoming = Some(Box::new((head, Upload::new(room))));
                    check_spool(body, room, client.peer(), cx)?;
                    if awaits_continue {
                        output.send(Encoder::CONTINUE, client);
                    }
                }
                (Part::Body(data), Some((_, upload))) => upload.push(data),
                (Part::End, Some((_, upload))) => {
                    upload.end();
                    break;
                }
                (_, None) => break,
            }
        }
        Ok(Received::Bytes)
    }

    /// Looks after the body that is on its way. None asks for more bytes.
    fn store(&mut self, peer: &Peer, cx: &mut Context) -> Result<Option<Received>, Rejection> {
        let Some((_, upload)) = self.incoming.as_deref_mut() else {
            return Ok(None);
        };
        match upload.store(&mut cx.spool, &cx.descriptors, self.slot) {
            Ok(Uploaded::Partly) => Ok(None),
            Ok(Uploaded::Writing) => Ok(Some(Received::Nothing)),
            Ok(Uploaded::Whole(body)) => {
                Ok(self.incoming.take().map(|whole| self.request(whole.0, body, cx)))
            }
            Err(error) => Err(refusal(error, peer, cx)),
        }
    }

    fn request(&self, head: RequestHead, body: Body, cx: &Context) -> Received {
        Received::Request(Request { head, body, protocol: self.protocol(), received: cx.time() })
    }

    fn protocol(&self) -> &'static str {
        self.terms().version.name()
    }
}
