//! Relays a hijacked connection between the client and a socket of the app's.
//!
//! Each direction ends by itself, so a half-close passes through. What the app writes is buffered
//! like any response. What the client writes is read only as fast as the app takes it.

use std::mem;

use mio::Registry;

use super::event::{Event, ExchangeId};
use super::output::Output;
use crate::front::descriptors::Claim;
use crate::front::settings::Buffering;
use crate::front::transport::{ReadError, Stream, Transport};

pub struct Tunnel {
    id: ExchangeId,
    app: Stream,
    /// Read from the client, and not yet taken by the app.
    for_app: Vec<u8>,
    /// The byte that the app is expected to start with, if the client has had it already.
    sent_ahead: Option<u8>,
    client_ended: bool,
    app_ended: bool,
    /// The client has been told that the app has ended.
    end_passed_on: bool,
    _claim: Claim,
}

pub enum Relayed {
    Bytes,
    Nothing,
    /// The tunnel is over, and the client is still owed what is in the output.
    Ended,
    ClientGone,
}

impl Tunnel {
    /// `for_app` is what the client sent after its request.
    pub fn new(id: ExchangeId, app: Stream, claim: Claim, for_app: Vec<u8>, sent_ahead: Option<u8>) -> Self {
        let (client_ended, app_ended, end_passed_on) = (false, false, false);
        Self { id, app, for_app, sent_ahead, client_ended, app_ended, end_passed_on, _claim: claim }
    }

    pub fn id(&self) -> ExchangeId {
        self.id
    }

    pub fn app_stream(&mut self) -> &mut Stream {
        &mut self.app
    }

    /// Moves at most one `buffer` each way.
    pub fn relay(
        &mut self,
        client: &mut Transport,
        output: &mut Output,
        buffer: &mut [u8],
        buffering: &Buffering,
    ) -> Relayed {
        let Ok(mut moved) = self.relay_to_app(client, buffer) else {
            return Relayed::ClientGone;
        };
        if !output.is_backlogged(buffering) {
            moved |= self.relay_to_client(client, output, buffer, buffering);
        }
        if self.app_ended {
            if self.client_ended || self.app.hung_up() {
                return Relayed::Ended;
            }
            if output.is_empty() && !mem::replace(&mut self.end_passed_on, true) {
                client.finish_writing();
            }
        }
        // The last words of a client that has gone still reach an app that is reading.
        let client_gone = client.stream().hung_up() && !self.end_passed_on;
        if client_gone && (self.client_ended || self.app.is_full()) {
            Relayed::ClientGone
        } else if moved {
            Relayed::Bytes
        } else {
            Relayed::Nothing
        }
    }

    /// Takes what the app has already written, before an early close.
    pub fn drain(
        &mut self,
        client: &mut Transport,
        output: &mut Output,
        buffer: &mut [u8],
        buffering: &Buffering,
    ) {
        self.app.assume_ready();
        while self.relay_to_client(client, output, buffer, buffering) {}
    }

    pub fn close(self, registry: &Registry) -> Event {
        self.app.deregister(registry);
        Event::TunnelClosed(self.id)
    }

    fn relay_to_app(&mut self, client: &mut Transport, buffer: &mut [u8]) -> Result<bool, ReadError> {
        if !self.for_app.is_empty() {
            // An app that has stopped reading may still be writing.
            let Some(written) = self.app.write(&self.for_app).unwrap_or(Some(self.for_app.len())) else {
                return Ok(false);
            };
            self.for_app = self.for_app.split_off(written);
            return Ok(true);
        }
        if self.client_ended {
            return Ok(false);
        }
        match client.read(buffer)? {
            None => return Ok(false),
            Some(0) => {
                self.client_ended = true;
                self.app.finish_writing();
            }
            Some(length) => self.for_app = buffer[..length].to_vec(),
        }
        Ok(true)
    }

    fn relay_to_client(
        &mut self,
        client: &mut Transport,
        output: &mut Output,
        buffer: &mut [u8],
        buffering: &Buffering,
    ) -> bool {
        if self.app_ended || output.buffered() > buffering.window {
            return false;
        }
        match self.app.read(buffer) {
            Ok(None) => return false,
            Ok(Some(0)) | Err(_) => self.app_ended = true,
            Ok(Some(length)) => {
                let start = usize::from(self.sent_ahead.take() == Some(buffer[0]));
                output.send(&buffer[start..length], client);
            }
        }
        true
    }
}
