//! Relays a hijacked connection between the client and a socket of the app's.
//!
//! Each direction ends by itself, so a half-close passes through. What the app writes is buffered
//! like any response. What the client writes is read only as fast as the app takes it.

use std::mem;
use std::os::fd::OwnedFd;

use socket2::Socket;

use super::{Client, Closed, Phase};
use crate::front::context::Context;
use crate::front::descriptors::Claim;
use crate::front::token::{Kind, token};
use crate::front::wire::Wire;
use crate::front::{Event, Exchange};
use crate::http::{BadResponse, Head, Rejection};

pub struct Tunnel {
    pub exchange: Exchange,
    pub app: Wire,
    /// The `H` that starts the app's head has already gone out, as a probe.
    head_begun: bool,
    client_ended: bool,
    app_ended: bool,
    /// The client has been told that the app has ended.
    end_passed_on: bool,
    _claim: Claim,
}

impl Tunnel {
    pub fn close(self, cx: &mut Context) {
        self.app.deregister(&cx.registry);
        cx.events.push_back(Event::TunnelClosed(self.exchange));
    }
}

impl Client {
    pub fn hijack(
        &mut self,
        exchange: Exchange,
        head: Option<Head<'_>>,
        socket: OwnedFd,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        let Ok(claim) = cx.descriptors.claim() else {
            let refusal = Rejection::NoDescriptor;
            cx.warnings.refused(refusal, self.reader.peer(), cx.now);
            self.fail(refusal.status(), &refusal.to_string(), cx);
            cx.events.push_back(Event::TunnelClosed(exchange));
            return Ok(());
        };
        let socket = Socket::from(socket);
        let token = token(Kind::Tunnel, self.slot, exchange.serial);
        let app = socket.set_nonblocking(true).and_then(|()| Wire::new(socket, token, &cx.registry));
        let (app, head_begun) = self.respond(cx, |response, date, out| {
            let app =
                app.map_err(|error| BadResponse(format!("cannot relay the hijacked socket: {error}")))?;
            Ok((app, response.hijack(head, date, out)?))
        })?;
        let tunnel = Tunnel {
            exchange,
            app,
            head_begun,
            client_ended: false,
            app_ended: false,
            end_passed_on: false,
            _claim: claim,
        };
        self.leave_response(Phase::Tunnel(tunnel), cx);
        Ok(())
    }

    /// Returns whether another step may get further.
    pub(super) fn relay(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        let moved = self.relay_to_app(cx)? | self.relay_to_client(cx);
        let Phase::Tunnel(tunnel) = &mut self.phase else {
            return Ok(moved);
        };
        if tunnel.app_ended {
            if tunnel.client_ended || tunnel.app.hung_up() {
                self.end_tunnel(cx);
                return Ok(true);
            }
            if self.output.is_empty() && !mem::replace(&mut tunnel.end_passed_on, true) {
                self.wire.finish_writing();
            }
        }
        // The last words of a client that has gone still reach an app that is reading.
        let client_gone = self.wire.hung_up() && !tunnel.end_passed_on;
        if client_gone && (tunnel.client_ended || tunnel.app.is_full()) {
            return Err(Closed);
        }
        Ok(moved)
    }

    /// Closes the tunnel after what the app has already written.
    pub(super) fn abandon_tunnel(&mut self, cx: &mut Context) {
        if let Phase::Tunnel(tunnel) = &mut self.phase {
            tunnel.app.assume_ready();
        }
        while self.relay_to_client(cx) {}
        self.end_tunnel(cx);
    }

    fn end_tunnel(&mut self, cx: &mut Context) {
        if let Phase::Tunnel(tunnel) = mem::replace(&mut self.phase, Phase::Closing) {
            tunnel.close(cx);
        }
    }

    fn relay_to_app(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        let Phase::Tunnel(tunnel) = &mut self.phase else {
            return Ok(false);
        };
        if !self.unread.is_empty() {
            // An app that has stopped reading may still be writing.
            let Some(written) = tunnel.app.write(&self.unread).unwrap_or(Some(self.unread.len())) else {
                return Ok(false);
            };
            self.unread = self.unread.split_off(written);
            return Ok(true);
        }
        if tunnel.client_ended {
            return Ok(false);
        }
        match self.wire.read(&mut cx.read_buffer)? {
            None => return Ok(false),
            Some(0) => {
                tunnel.client_ended = true;
                tunnel.app.finish_writing();
            }
            Some(length) => self.unread = cx.read_buffer[..length].to_vec(),
        }
        Ok(true)
    }

    fn relay_to_client(&mut self, cx: &mut Context) -> bool {
        let Phase::Tunnel(tunnel) = &mut self.phase else {
            return false;
        };
        if tunnel.app_ended || self.output.buffered() > cx.settings.of(self.service).buffering.window {
            return false;
        }
        match tunnel.app.read(&mut cx.read_buffer) {
            Ok(None) => return false,
            Ok(Some(0)) | Err(_) => tunnel.app_ended = true,
            Ok(Some(length)) => {
                let buffer = mem::take(&mut cx.read_buffer);
                let start = usize::from(mem::take(&mut tunnel.head_begun) && buffer[0] == b'H');
                self.send(&buffer[start..length], cx);
                cx.read_buffer = buffer;
            }
        }
        true
    }
}
