//! Carries a websocket between its client, which speaks in frames, and a socket of the app's, which has whole messages.
//!
//! What the app sends is buffered like any response. The client is read only as fast as the app takes its messages.

use std::mem;

use mio::Registry;

use super::event::{Event, ExchangeId};
use super::output::Output;
use super::tunnel::Relayed;
use crate::front::budget::Share;
use crate::front::descriptors::Claim;
use crate::front::settings::Buffering;
use crate::front::transport::{Stream, Transport};
use crate::http::websocket::{End, Session};

/// Every websocket may hold this much, so that small messages get past a crowd of large ones.
const SMALL_MESSAGE: usize = 64 * 1024;

pub struct Websocket {
    id: ExchangeId,
    app: Stream,
    session: Session,
    /// How much of the session's bytes for the app it has taken.
    taken: usize,
    share: Share,
    app_ended: bool,
    end_passed_on: bool,
    pulse: Pulse,
    /// The client has sent something since [`Self::take_news`].
    has_news: bool,
    _claim: Claim,
}

/// What is known of whether the client is still there.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Pulse {
    Heard,
    Pinged,
    /// The app is behind with its messages, so the client is not read.
    Unread,
    /// The session is over, and the app has yet to take the last of it.
    Over,
}

impl Websocket {
    /// `early` is what the client sent after its request.
    pub fn new(id: ExchangeId, app: Stream, claim: Claim, early: &[u8], largest_message: u64) -> Self {
        let mut session = Session::new(largest_message);
        session.client_sent(early);
        let (app_ended, end_passed_on, has_news) = (false, false, false);
        Self {
            id,
            app,
            session,
            taken: 0,
            share: Share::default(),
            app_ended,
            end_passed_on,
            pulse: Pulse::Heard,
            has_news,
            _claim: claim,
        }
    }

    pub fn id(&self) -> ExchangeId {
        self.id
    }

    pub fn app_stream(&mut self) -> &mut Stream {
        &mut self.app
    }

    pub fn end(&self) -> Option<End> {
        self.session.end()
    }

    pub fn pulse(&self) -> Pulse {
        match self.end() {
            Some(_) => Pulse::Over,
            None if self.session.for_app.is_empty() => self.pulse,
            None => Pulse::Unread,
        }
    }

    pub fn take_news(&mut self) -> bool {
        mem::take(&mut self.has_news)
    }

    pub fn ping(&mut self) {
        self.session.ping();
        self.pulse = Pulse::Pinged;
    }

    /// Tells both sides. [`Self::relay`] goes on until the app has heard.
    pub fn close_session(&mut self, end: End) {
        self.session.close(end);
    }

    /// Moves at most one `buffer` each way.
    pub fn relay(
        &mut self,
        client: &mut Transport,
        output: &mut Output,
        buffer: &mut [u8],
        buffering: &Buffering,
    ) -> Relayed {
        // The client waits too, since each of its pings adds to the output.
        let has_room = output.has_room(buffering);
        let mut moved = has_room && self.session.for_app.is_empty() && self.read_client(client, buffer);
        moved |= (has_room || self.end().is_some()) && self.read_app(buffer);
        moved |= self.write_app();
        let held = self.session.held().saturating_sub(SMALL_MESSAGE);
        if !buffering.messages.resize(&mut self.share, held as u64) && self.session.for_app.is_empty() {
            self.session.close(End::NoRoom);
        }
        output.send(&mem::take(&mut self.session.for_client), client);
        if self.app_ended {
            return Relayed::Ended;
        }
        if self.end().is_some() && output.is_empty() && !mem::replace(&mut self.end_passed_on, true) {
            client.finish_writing();
        }
        if moved { Relayed::Bytes } else { Relayed::Nothing }
    }

    /// Takes what the app has already written, and tells both sides that it is over.
    pub fn cut(&mut self, client: &mut Transport, output: &mut Output, buffer: &mut [u8]) {
        self.app.assume_ready();
        while self.read_app(buffer) {}
        self.session.close(End::Restart);
        self.app.start_turn();
        self.write_app();
        output.send(&mem::take(&mut self.session.for_client), client);
    }

    pub fn close(self, registry: &Registry) -> Event {
        self.app.deregister(registry);
        Event::TunnelClosed(self.id)
    }

    fn read_client(&mut self, client: &mut Transport, buffer: &mut [u8]) -> bool {
        if self.end().is_some() {
            return false;
        }
        match client.read(buffer) {
            Ok(None) => return false,
            Ok(Some(0)) | Err(_) => self.session.close(End::Disconnected),
            Ok(Some(length)) => self.session.client_sent(&buffer[..length]),
        }
        self.pulse = Pulse::Heard;
        self.has_news = true;
        true
    }

    fn read_app(&mut self, buffer: &mut [u8]) -> bool {
        if self.app_ended {
            return false;
        }
        match self.app.read(buffer) {
            Ok(None) => return false,
            Ok(Some(0)) | Err(_) => {
                self.app_ended = true;
                self.session.close(End::AppFailed);
            }
            Ok(Some(length)) => self.session.app_sent(&buffer[..length]),
        }
        true
    }

    fn write_app(&mut self) -> bool {
        let waiting = &self.session.for_app[self.taken..];
        if waiting.is_empty() {
            return false;
        }
        // An app that has stopped reading may still be writing.
        let Some(written) = self.app.write(waiting).unwrap_or(Some(waiting.len())) else { return false };
        self.taken += written;
        if self.taken == self.session.for_app.len() {
            self.session.for_app = Vec::new();
            self.taken = 0;
        }
        true
    }
}
