//! A connection of which it is not yet known what it speaks: it is in its TLS handshake, or may begin HTTP/2.
//!
//! A handshake's signature can take milliseconds, so its steps run on threads.

use std::cell::Cell;
use std::io;
use std::mem;
use std::rc::Rc;
use std::time::Instant;

use mio::event::Event as PollEvent;
use rustls::ServerConnection;

use super::h1::H1;
use super::h2::H2;
use super::timer::Timer;
use super::{Carrier, Closed, Connection, Turn};
use crate::front::context::Context;
use crate::front::exchange::ExchangeId;
use crate::front::service::Service;
use crate::front::transport::{ReadError, Transport, tls};
use crate::http::{Peer, Rejection};
use crate::loss::Loss;

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const HANDSHAKE_RECORD: u8 = 22;

/// A session after a step, with the plain text that followed its handshake. None if the step was given up.
type Stepped = Option<(Box<ServerConnection>, io::Result<Vec<u8>>)>;

enum Phase {
    Plain,
    /// A handshake is expected.
    Silent,
    Shaking(Box<ServerConnection>),
    Away(Rc<Cell<Option<Stepped>>>),
    Refused(Rejection),
}

pub struct Opening {
    slot: usize,
    transport: Transport,
    timer: Timer,
    phase: Phase,
    /// What has come of HTTP.
    early: Vec<u8>,
}

impl Opening {
    pub fn new(slot: usize, transport: Transport, is_secure: bool, now: Instant) -> Self {
        let phase = if is_secure { Phase::Silent } else { Phase::Plain };
        Self { slot, transport, timer: Timer::new(now), phase, early: Vec::new() }
    }

    /// None while another step may get further.
    fn step(&mut self, cx: &mut Context) -> Result<Option<Turn>, Closed> {
        match &mut self.phase {
            Phase::Away(returned) => {
                let Some(stepped) = returned.take() else { return Ok(Some(Turn::Done)) };
                return self.take_back(stepped, cx).map(|()| None);
            }
            Phase::Shaking(session) => {
                tls::send_records(session, self.transport.stream_mut())?;
                if !session.is_handshaking() {
                    return Ok(Some(Turn::Succeeded));
                }
            }
            Phase::Plain if self.early.len() >= H2_PREFACE.len() || !H2_PREFACE.starts_with(&self.early) => {
                return Ok(Some(Turn::Succeeded));
            }
            Phase::Refused(_) => return Ok(Some(Turn::Succeeded)),
            Phase::Plain | Phase::Silent => {}
        }
        match self.transport.read(&mut cx.read_buffer[..tls::LONGEST_READ]) {
            Ok(None) => return Ok(Some(Turn::Done)),
            Ok(Some(0)) | Err(ReadError::Socket) => return Err(Closed),
            Err(ReadError::ProxyHeader) => self.phase = Phase::Refused(Rejection::ProxyHeader),
            Ok(Some(length)) => self.take(cx.read_buffer[..length].to_vec(), cx)?,
        }
        Ok(None)
    }

    fn take(&mut self, bytes: Vec<u8>, cx: &mut Context) -> Result<(), Closed> {
        self.phase = match mem::replace(&mut self.phase, Phase::Plain) {
            Phase::Silent if bytes[0] != HANDSHAKE_RECORD => Phase::Refused(Rejection::NotTls),
            Phase::Silent => {
                let session =
                    ServerConnection::new(cx.security.config().ok_or(Closed)?).map_err(|_| Closed)?;
                self.send_away(Box::new(session), bytes, cx)
            }
            Phase::Shaking(session) => self.send_away(session, bytes, cx),
            plain => {
                self.early.extend(bytes);
                plain
            }
        };
        Ok(())
    }

    fn send_away(&self, mut session: Box<ServerConnection>, records: Vec<u8>, cx: &mut Context) -> Phase {
        let (returned, slot) = (Rc::new(Cell::new(None)), self.slot);
        let step = move || {
            let mut plain = Vec::new();
            let outcome = tls::decrypt(&mut session, &records, &mut plain);
            (session, outcome.map(|_| plain))
        };
        let back = Rc::clone(&returned);
        cx.handshakes.run("a TLS handshake", step, move |slots, stepped| {
            back.set(Some(stepped.ok()));
            slots.push(slot);
        });
        Phase::Away(returned)
    }

    fn take_back(&mut self, stepped: Stepped, cx: &mut Context) -> Result<(), Closed> {
        let cause = match stepped {
            Some((session, Ok(plain))) => {
                self.phase = Phase::Shaking(session);
                self.early = plain;
                return Ok(());
            }
            Some((mut session, Err(error))) => {
                // The alert tells the client why.
                let _ = tls::send_records(&mut session, self.transport.stream_mut());
                error.to_string()
            }
            None => "too many others were ahead of it".into(),
        };
        cx.warnings.lost(
            Loss::Handshake,
            format_args!("a TLS handshake failed: {cause}"),
            self.peer(),
            cx.now,
        );
        Err(Closed)
    }
}

impl Connection for Opening {
    fn peer(&self) -> &Peer {
        self.transport.peer()
    }

    fn deadline(&self, cx: &Context) -> Option<Instant> {
        let deadline = self.timer.deadline(&cx.settings.of(Service::App).timeouts);
        if cx.accepting { deadline } else { self.timer.last_call().into_iter().chain(deadline).min() }
    }

    fn idle_since(&self) -> Option<Instant> {
        None
    }

    fn stalled_since(&self) -> Option<Instant> {
        Some(self.timer.since())
    }

    fn is_receiving(&self) -> bool {
        true
    }

    fn start_turn(&mut self) {
        self.transport.stream_mut().start_turn();
    }

    fn notice(&mut self, event: &PollEvent) {
        self.transport.stream_mut().notice(event);
    }

    fn catch_up(&mut self, _: &mut Context) -> Result<(), Closed> {
        self.transport.stream_mut().assume_ready();
        Ok(())
    }

    fn expire(&mut self, cx: &mut Context) -> Result<(), Closed> {
        if matches!(self.phase, Phase::Shaking(_) | Phase::Away(_)) {
            let message = "a TLS handshake took too long (timeouts.header)";
            cx.warnings.lost(Loss::Handshake, message, self.peer(), cx.now);
        }
        Err(Closed)
    }

    /// A handshake would cost more than the connection that there is no room for.
    fn refuse(&mut self, rejection: Rejection, _: &mut Context) -> Result<(), Closed> {
        matches!(self.phase, Phase::Plain).then(|| self.phase = Phase::Refused(rejection)).ok_or(Closed)
    }

    fn advance(&mut self, cx: &mut Context) -> Result<Turn, Closed> {
        loop {
            match self.step(cx)? {
                None => {}
                Some(Turn::Done) if self.transport.stream_mut().end_turn(&cx.registry)? => {
                    return Ok(Turn::Again);
                }
                Some(turn) => return Ok(turn),
            }
        }
    }

    fn successor(self: Box<Self>, cx: &mut Context) -> Box<dyn Connection> {
        let Self { slot, mut transport, phase, early, .. } = *self;
        let (is_h2, rejection) = match phase {
            Phase::Shaking(session) => {
                let is_h2 = session.alpn_protocol() == Some(b"h2");
                transport.secure(*session);
                (is_h2, None)
            }
            Phase::Refused(rejection) => (false, Some(rejection)),
            _ => (early.starts_with(H2_PREFACE), None),
        };
        if is_h2 {
            return Box::new(H2::new(slot, transport, early, cx));
        }
        let mut h1 = H1::new(slot, Service::App, transport, early, cx.now);
        if let Some(rejection) = rejection {
            h1.answer_with(rejection, cx);
        }
        Box::new(h1)
    }

    fn close(&mut self, _: &mut Context) {}

    fn carrier(&mut self, _: ExchangeId) -> Option<&mut dyn Carrier> {
        None
    }
}
