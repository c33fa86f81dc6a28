//! Encodes one exchange's response into its connection's output.

use std::io;

use crate::front::context::Context;
use crate::front::exchange::{Event, Exchange, ExchangeId, Output, ResponsePart};
use crate::front::service::Service;
use crate::front::transport::{Stream, Transport};
use crate::http::h1::{Afterwards, Encoder, Terms};
use crate::http::{BadResponse, ResponseHead};

pub struct Responder {
    exchange: Exchange,
    service: Service,
    encoder: Encoder,
}

/// Where a response's bytes go.
pub struct Sink<'a> {
    pub client: &'a mut Transport,
    pub output: &'a mut Output,
}

impl Responder {
    pub fn new(exchange: Exchange, service: Service, terms: Terms) -> Self {
        Self { exchange, service, encoder: Encoder::new(terms) }
    }

    /// None once the response has ended.
    pub fn open_exchange(&self) -> Option<ExchangeId> {
        self.exchange.id().filter(|_| self.afterwards().is_none())
    }

    pub fn is_refusal(&self) -> bool {
        self.exchange.id().is_none()
    }

    /// Known once the response has ended.
    pub fn afterwards(&self) -> Option<Afterwards> {
        self.encoder.afterwards()
    }

    pub fn lacks_only_its_end(&self) -> bool {
        self.encoder.lacks_only_its_end()
    }

    pub fn add(
        &mut self,
        part: ResponsePart<'_>,
        end: bool,
        sink: &mut Sink<'_>,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        self.exchange.charge(&part);
        match part {
            ResponsePart::EarlyHints(_) if !cx.settings.of(self.service).early_hints => Ok(()),
            ResponsePart::EarlyHints(fields) => {
                self.try_write(sink, cx, |encoder, _, out| encoder.early_hints(fields, out))
            }
            ResponsePart::Head(head, body) => {
                self.try_write(sink, cx, |encoder, date, out| encoder.head(head, body, end, date, out))
            }
            ResponsePart::Body(body) => {
                self.try_write(sink, cx, |encoder, _, out| encoder.body(body, end, out))
            }
            ResponsePart::File(file, range) => {
                let length = range.end.saturating_sub(range.start);
                let allowed = self.try_write(sink, cx, |encoder, _, out| encoder.start_file(length, out))?;
                sink.output.queue_file(file, range.start..range.start + allowed, &cx.descriptors);
                self.try_write(sink, cx, |encoder, _, out| encoder.end_file(length, allowed, end, out))
            }
        }
    }

    /// Ends the response for a tunnel to `app`. Also returns the byte of the app's own head that has been sent.
    pub fn hijack(
        &mut self,
        head: Option<ResponseHead<'_>>,
        app: io::Result<Stream>,
        sink: &mut Sink<'_>,
        cx: &mut Context,
    ) -> Result<(Stream, Option<u8>), BadResponse> {
        self.try_write(sink, cx, |encoder, date, out| {
            let app =
                app.map_err(|error| BadResponse(format!("cannot relay the hijacked socket: {error}")))?;
            Ok((app, encoder.hijack(head, date, out)?.then_some(b'H')))
        })
    }

    pub fn fail(&mut self, status: u16, cause: &str, sink: &mut Sink<'_>, cx: &mut Context) {
        self.write(sink, cx, |encoder, date, out| encoder.fail(status, cause, date, out));
    }

    /// Looks after a response that the app is still working on.
    pub fn attend(&mut self, sink: &mut Sink<'_>, cx: &mut Context) {
        let window = cx.settings.of(self.service).buffering.window;
        if let Some(credit) = self.exchange.credit(sink.output, window) {
            cx.events.push_back(credit);
        }
        if sink.client.stream().peer_finished() && sink.output.is_empty() {
            self.write(sink, cx, |encoder, _, out| encoder.probe(out));
        }
    }

    /// Tells the monitor how it went.
    pub fn end(self, cx: &mut Context) {
        if let Some(unfinished) = self.open_exchange() {
            cx.events.push_back(Event::Gone(unfinished));
        }
        if self.service == Service::App {
            let ended =
                self.exchange.end(self.encoder.status(), self.encoder.body_bytes(), cx.now, cx.time());
            cx.events.push_back(ended);
        }
    }

    /// If the app has erred, the client gets 500 or a cut-off response.
    fn try_write<T>(
        &mut self,
        sink: &mut Sink<'_>,
        cx: &mut Context,
        encode: impl FnOnce(&mut Encoder, &str, &mut Vec<u8>) -> Result<T, BadResponse>,
    ) -> Result<T, BadResponse> {
        self.write(sink, cx, |encoder, date, out| {
            encode(encoder, date, out).inspect_err(|_| encoder.fail(500, "", date, out))
        })
    }

    /// Sends what `encode` writes, given the encoder and the date.
    fn write<T>(
        &mut self,
        sink: &mut Sink<'_>,
        cx: &mut Context,
        encode: impl FnOnce(&mut Encoder, &str, &mut Vec<u8>) -> T,
    ) -> T {
        if self.service == Service::App && !cx.keep_alive {
            self.encoder.refuse_keep_alive();
        }
        let result = encode(&mut self.encoder, cx.clock.date(), &mut cx.write_buffer);
        sink.output.send(&cx.write_buffer, sink.client);
        cx.write_buffer.clear();
        result
    }
}
