//! The client side of the monitor: listeners, connections, spooled bodies and relayed sockets.
//!
//! It turns sockets into whole [`Request`]s, and takes responses at any speed. What HTTP demands
//! is decided in [`crate::http`]; this module does the I/O.

mod acceptor;
mod access_log;
mod client;
mod clients;
mod context;
mod descriptors;
mod event;
mod listener;
mod output;
mod settings;
mod spool;
mod token;
mod upload;
mod warnings;
mod wire;

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Instant;

use self::acceptor::Acceptor;
use self::client::Client;
use self::clients::{Clients, earlier};
use self::context::Context;
use self::descriptors::Descriptors;
pub use self::event::{Body, Event, Exchange, Request, Service};
use self::listener::Listener;
use self::settings::Settings;
use self::spool::Spool;
pub use self::spool::{SpoolFile, check_directory as check_spool_directory};
pub use self::token::TOKEN_LIMIT;
use crate::config::{Address, Config};
pub use crate::http::{BadResponse, Head};
use crate::loss::Loss;

/// For each of the control and metrics listeners.
const INTERNAL_CONNECTIONS: usize = 128;

pub struct Front {
    acceptor: Acceptor,
    clients: Clients,
    cx: Context,
    internal_connections: usize,
}

impl Front {
    /// Fails if the spool directory cannot be used. Clients can make it hold `descriptors` at most.
    pub fn new(registry: mio::Registry, config: &Config, descriptors: usize) -> io::Result<Self> {
        let internal_connections = (descriptors / 32).clamp(4, INTERNAL_CONNECTIONS);
        let settings = Settings::new(config, internal_connections);
        let spool = Spool::new(settings.spool_directory.clone(), settings.spool_total)?;
        let cx = Context::new(registry, settings, spool, Descriptors::new(0));
        let mut front =
            Self { acceptor: Acceptor::default(), clients: Clients::new(cx.now), cx, internal_connections };
        front.limit_descriptors(descriptors, front.cx.now);
        Ok(front)
    }

    /// If clients hold more, connections that have no whole request are closed.
    pub fn limit_descriptors(&mut self, descriptors: usize, now: Instant) {
        self.cx.set_time(now);
        self.cx.descriptors.budget =
            descriptors.saturating_sub(2 * self.internal_connections).max(descriptors / 2);
        self.clients.give_back_descriptors(&mut self.cx);
    }

    /// How often the front itself has had this loss.
    pub(crate) fn losses(&self, loss: Loss) -> u64 {
        self.cx.warnings.losses.count(loss)
    }

    /// Moves a body from memory to a file. Returns whether it did.
    pub fn spool(&self, body: &mut Body) -> bool {
        let file = match body {
            Body::Memory(bytes) if !bytes.is_empty() => self.cx.descriptors.claim().ok().and_then(|claim| {
                let mut file = self.cx.spool.create(claim).ok()?;
                self.cx.spool.append(&mut file, bytes).ok().map(|()| file)
            }),
            _ => None,
        };
        file.map(|file| *body = Body::Spooled(file)).is_some()
    }

    /// Applies changed limits, timeouts and trust.
    pub fn reconfigure(&mut self, config: &Config) {
        let cx = &mut self.cx;
        cx.set_time(Instant::now());
        cx.settings = Settings::new(config, self.internal_connections);
        cx.spool.directory.clone_from(&cx.settings.spool_directory);
        cx.spool.total = cx.settings.spool_total;
        self.clients.turn_all(cx);
    }

    /// Binds, and returns the address as bound. A control socket is its owner's alone. A stale
    /// Unix socket is replaced, and ours are unlinked when closed. Errors name address and cause.
    pub fn listen(&mut self, address: &Address, service: Service) -> io::Result<String> {
        let listener = Listener::bind(address, service, &self.cx.settings.listening)?;
        self.acceptor.add(listener, service, &self.cx.registry)
    }

    /// Serves the app on a listener from systemd, which is never unlinked or shut down.
    pub fn adopt(&mut self, listener: OwnedFd) -> io::Result<String> {
        self.acceptor.add(Listener::adopt(listener)?, Service::App, &self.cx.registry)
    }

    pub fn ready(&mut self, event: &mio::event::Event, now: Instant) {
        self.cx.set_time(now);
        let slot = token::slot(event.token());
        if token::is_listener(event.token()) {
            self.acceptor.ready(slot, &mut self.clients, &mut self.cx);
        } else {
            self.clients.turn(slot, &mut self.cx, |client, _| {
                client.notice(event);
                Ok(())
            });
        }
    }

    /// Called once in every turn of the loop: continues unfinished I/O and enforces deadlines.
    pub fn tick(&mut self, now: Instant) {
        self.cx.set_time(now);
        self.cx.warnings.tick(now);
        self.clients.tick(&mut self.cx);
        self.acceptor.tick(&mut self.clients, &mut self.cx);
    }

    /// When `tick` next has work. Cheap.
    pub fn deadline(&self) -> Option<Instant> {
        earlier(self.clients.deadline(self.cx.now), self.acceptor.deadline())
    }

    /// Any other method may add events.
    pub fn next_event(&mut self) -> Option<Event> {
        self.cx.events.pop_front()
    }

    pub fn early_hints(
        &mut self,
        exchange: Exchange,
        fields: &[u8],
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.respond(exchange, now, |client, cx| client.early_hints(fields, cx))
    }

    pub fn head(
        &mut self,
        exchange: Exchange,
        head: Head<'_>,
        body: &[u8],
        end: bool,
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.respond(exchange, now, |client, cx| client.head(head, body, end, cx))
    }

    pub fn body(
        &mut self,
        exchange: Exchange,
        body: &[u8],
        end: bool,
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.respond(exchange, now, |client, cx| client.body(body, end, cx))
    }

    pub fn file(
        &mut self,
        exchange: Exchange,
        file: OwnedFd,
        range: Range<u64>,
        end: bool,
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.respond(exchange, now, |client, cx| client.file(file, range, end, cx))
    }

    /// Relays between the client and `socket`, after writing `head` if there is one.
    /// If the client has already gone, `TunnelClosed` follows at once.
    pub fn hijack(
        &mut self,
        exchange: Exchange,
        head: Option<Head<'_>>,
        socket: OwnedFd,
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.cx.set_time(now);
        self.clients
            .act_on(exchange, &mut self.cx, |client, cx| client.hijack(exchange, head, socket, cx))
            .unwrap_or_else(|| {
                self.cx.events.push_back(Event::TunnelClosed(exchange));
                Ok(())
            })
    }

    /// Ends an exchange that the app will not finish: with `status` and `cause` as plain text if
    /// no head was given yet, and otherwise by cutting it off after what was already given.
    /// Also closes a tunnel. Does nothing to a response that has ended.
    pub fn fail(&mut self, exchange: Exchange, status: u16, cause: &str, now: Instant) {
        self.cx.set_time(now);
        self.clients.act_on(exchange, &mut self.cx, |client, cx| client.fail(status, cause, cx));
    }

    /// From now on every response of the app closes its connection.
    pub fn stop_keep_alive(&mut self) {
        self.cx.keep_alive = false;
    }

    /// Accepts what waits in the app listeners' backlogs and closes them. Idle connections get a
    /// short grace, in case a request is on its way.
    pub fn stop_accepting(&mut self, now: Instant) {
        self.cx.set_time(now);
        self.cx.accepting = false;
        self.acceptor.stop(&mut self.clients, &mut self.cx);
        self.clients.turn_all(&mut self.cx);
    }

    /// Open connections of [`Service::App`].
    pub fn connections(&self) -> usize {
        self.clients.count(Service::App)
    }

    fn respond(
        &mut self,
        exchange: Exchange,
        now: Instant,
        add: impl FnOnce(&mut Client, &mut Context) -> Result<(), BadResponse>,
    ) -> Result<(), BadResponse> {
        self.cx.set_time(now);
        self.clients.act_on(exchange, &mut self.cx, add).unwrap_or(Ok(()))
    }
}

#[cfg(test)]
mod tests;
