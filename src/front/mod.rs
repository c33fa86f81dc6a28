//! The client side of the monitor: listeners, connections, spooled bodies and relayed sockets.
//!
//! It turns sockets into whole [`Request`]s, and takes responses at any speed. Bytes pass through a
//! `transport`, a `connection` makes exchanges of them, and `exchange` holds their bodies. On the way,
//! `files` answers some requests, and `compressing` alters some responses. What HTTP demands is decided in [`crate::http`]; this module does the I/O.

mod acceptor;
mod access_log;
mod budget;
mod compressing;
mod connection;
mod connections;
mod context;
mod descriptors;
mod exchange;
mod files;
mod service;
mod settings;
mod spool;
mod transport;
mod warnings;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use self::acceptor::Acceptor;
use self::access_log::Layout;
use self::compressing::Compressor;
use self::connections::{Connections, earlier};
use self::context::Context;
pub use self::exchange::{
    Body, Delivery, Event, ExchangeId, Identity, Record, Request, ResponsePart, Takeover,
};
use self::files::Files;
pub use self::files::Roots;
pub use self::service::Service;
use self::settings::Settings;
use self::spool::Spool;
pub use self::spool::{SpoolFile, check_directory as check_spool_directory};
pub use self::transport::Passed;
pub use self::transport::token::TOKEN_LIMIT;
pub use self::transport::{Certificates, proxy_header};
use self::transport::{Listener, token};
use crate::config::{Address, Config, Http2};
use crate::http::h1::{Part, Reader};
use crate::http::{BadResponse, Peer, Rejection, RequestHead, ResponseHead};
use crate::loss::Loss;

/// For each of the control and metrics listeners.
const INTERNAL_CONNECTIONS: usize = 128;

pub struct Front {
    acceptor: Acceptor,
    connections: Connections,
    cx: Context,
    internal_connections: usize,
    access_log: Option<Layout>,
    files: Files,
    compressor: Compressor,
}

impl Front {
    /// Fails if the spool directory cannot be used. Clients can make it hold `descriptors` at most.
    /// `waker` brings the loop to `tick` when a thread has ended its job.
    pub fn new(
        registry: mio::Registry,
        waker: Arc<mio::Waker>,
        config: &Config,
        descriptors: usize,
    ) -> io::Result<Self> {
        let internal_connections = (descriptors / 32).clamp(4, INTERNAL_CONNECTIONS);
        let settings = Settings::new(config, internal_connections);
        let spool = Spool::new(config.spool.path(), config.spool.total, waker.clone(), Instant::now())?;
        let mut cx = Context::new(registry, settings, spool, waker.clone());
        cx.security.offer_h2(config.http.http2 != Http2::Off);
        let mut front = Self {
            acceptor: Acceptor::default(),
            connections: Connections::new(cx.now),
            access_log: Layout::of(&config.log),
            files: Files::new(waker.clone(), cx.now),
            compressor: Compressor::new(waker, cx.now),
            cx,
            internal_connections,
        };
        front.limit_descriptors(descriptors, front.cx.now);
        Ok(front)
    }

    /// If clients hold more, connections that have no whole request are closed.
    pub fn limit_descriptors(&mut self, descriptors: usize, now: Instant) {
        self.cx.set_time(now);
        self.cx.descriptors.budget =
            descriptors.saturating_sub(2 * self.internal_connections).max(descriptors / 2);
        self.connections.give_back_descriptors(&mut self.cx);
    }

    /// How often the front itself has had this loss.
    pub(crate) fn losses(&self, loss: Loss) -> u64 {
        self.cx.warnings.losses.count(loss)
    }

    /// The work of copying a body from memory to a spool file, which can block. None if there is no room.
    pub fn spooling(&self, body: &[u8]) -> Option<impl FnOnce() -> io::Result<SpoolFile> + Send + use<>> {
        self.cx.spool.job(self.cx.descriptors.claim().ok()?, body.to_vec()).ok()
    }

    /// Writes the line for a record that has ended, if there is an access log.
    pub fn log_access(&self, record: &Record) {
        if let Some(line) = self.access_log.as_ref().and_then(|layout| access_log::line(record, layout)) {
            crate::log::access(line);
        }
    }

    pub fn logs_cpu_time(&self) -> bool {
        self.access_log.as_ref().is_some_and(Layout::has_cpu)
    }

    /// Applies changed limits, timeouts and trust.
    pub fn reconfigure(&mut self, config: &Config) {
        self.access_log = Layout::of(&config.log);
        let cx = &mut self.cx;
        cx.set_time(Instant::now());
        cx.settings = Settings::new(config, self.internal_connections);
        cx.spool.reconfigure(config.spool.path(), config.spool.total);
        cx.security.offer_h2(config.http.http2 != Http2::Off);
        self.connections.turn_all(cx);
    }

    /// For new connections. Those that are open are not touched.
    pub fn use_certificates(&mut self, certificates: Certificates) -> io::Result<()> {
        self.cx
            .security
            .use_certificates(certificates)
            .map_err(|error| io::Error::other(format!("tls: {error}")))
    }

    /// Those of every release that still serves. The first to have a file gives it.
    pub fn serve_files(&mut self, releases: impl Iterator<Item = Arc<Roots>>) {
        self.files.set_roots(releases);
    }

    /// Binds, and returns the address as bound. A control socket is its owner's alone. A stale
    /// Unix socket is replaced, and ours are unlinked when closed. Errors name address and cause.
    pub fn listen(
        &mut self,
        address: &Address,
        service: Service,
        passed: &mut Vec<Passed>,
    ) -> io::Result<String> {
        let listener = Listener::bind(address, service, &self.cx.settings.listening, passed)?;
        self.acceptor.add(listener, service, &self.cx.registry)
    }

    /// Copies, for the next monitor.
    pub fn listeners(&self) -> io::Result<Vec<Passed>> {
        self.acceptor.pass()
    }

    /// Once the monitor that passed them has let go.
    pub fn own_socket_files(&mut self) {
        self.acceptor.own_files(true);
    }

    /// Another monitor serves from now on, so websockets have no reason to close.
    pub fn hand_over(&mut self) {
        self.cx.keeps_websockets = true;
        self.acceptor.own_files(false);
        self.acceptor.close(|service| service != Service::App, &self.cx.registry);
    }

    /// What waits in their backlogs is left to the monitor that passed them.
    pub fn close_listeners(&mut self) {
        self.acceptor.close(|_| true, &self.cx.registry);
    }

    /// Serves the app on a listener from systemd, which is never unlinked or shut down.
    pub fn adopt(&mut self, listener: OwnedFd) -> io::Result<String> {
        self.acceptor.add(
            Listener::adopt(listener, &self.cx.settings.listening)?,
            Service::App,
            &self.cx.registry,
        )
    }

    pub fn ready(&mut self, event: &mio::event::Event, now: Instant) {
        self.cx.set_time(now);
        let slot = token::slot(event.token());
        if token::is_listener(event.token()) {
            self.acceptor.ready(slot, &mut self.connections, &mut self.cx);
        } else {
            self.connections.turn(slot, &mut self.cx, |connection, _| {
                connection.notice(event);
                Ok(())
            });
        }
    }

    /// Called once in every turn of the loop: continues unfinished I/O and enforces deadlines.
    pub fn tick(&mut self, now: Instant) {
        self.cx.set_time(now);
        self.cx.warnings.tick(now);
        self.files.tick(&mut self.compressor, &mut self.connections, &mut self.cx);
        self.compressor.tick(&mut self.connections, &mut self.cx);
        self.connections.tick(&mut self.cx);
        self.compressor.resume(&mut self.connections, &mut self.cx);
        self.acceptor.tick(&mut self.connections, &mut self.cx);
    }

    /// When `tick` next has work. Cheap.
    pub fn deadline(&self) -> Option<Instant> {
        earlier(self.connections.deadline(self.cx.now), self.acceptor.deadline())
    }

    /// Reads a head as if a client had sent it. Whatever is given to its exchange is dropped.
    pub fn request_without_client(
        &mut self,
        mut head: &[u8],
        secure: bool,
    ) -> Result<(ExchangeId, Request), Rejection> {
        self.cx.set_time(Instant::now());
        let (peer, settings) = (Peer { secure, ..Peer::default() }, &self.cx.settings.of(Service::App).http);
        let Some(Part::Head { head, .. }) = Reader::default().read(&mut head, &peer, settings)? else {
            return Err(Rejection::RequestLine);
        };
        let request = Request { head, body: Body::Absent, protocol: "HTTP/1.1", received: self.cx.time() };
        Ok((ExchangeId { slot: usize::MAX, serial: self.cx.next_serial() }, request))
    }

    /// Any other method may add events.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.files.next_event().or_else(|| self.compressor.next_event()) {
                return Some(event);
            }
            let event = self.cx.events.pop_front()?;
            if let Some(event) = self.sift(event) {
                return Some(event);
            }
        }
    }

    /// Keeps back what concerns only a static file or a compression.
    fn sift(&mut self, event: Event) -> Option<Event> {
        let Self { files, compressor, connections, cx, .. } = self;
        match event {
            Event::Request(exchange, Service::App, request) => {
                let request = files.try_static(exchange, request, compressor, connections, cx)?;
                Some(Event::Request(exchange, Service::App, request))
            }
            Event::Credit(exchange, bytes) if compressor.takes_credit(exchange, bytes, connections, cx) => {
                None
            }
            Event::Gone(exchange) => {
                files.drops(exchange, &[], true);
                Some(event)
            }
            Event::Ended(exchange, delivery) => {
                compressor.forget(exchange);
                let record = files.end_static(exchange, delivery, cx.now);
                Some(record.map_or(event, |record| Event::Answered(Box::new(record))))
            }
            _ => Some(event),
        }
    }

    /// Adds to a response, and with `end` completes it. If the part is not valid, the client gets 500 or a
    /// cut-off response.
    pub fn respond(
        &mut self,
        exchange: ExchangeId,
        part: ResponsePart<'_>,
        end: bool,
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.cx.set_time(now);
        let body = if let ResponsePart::Body(body) = part { body } else { &[] };
        if self.files.drops(exchange, body, end) {
            return Ok(());
        }
        self.compressor.go_on(exchange, part, end, &mut self.connections, &mut self.cx)
    }

    /// As [`Self::respond`] for the app's head, which may name a file to send or call for compression.
    pub fn respond_to(
        &mut self,
        exchange: ExchangeId,
        request: &RequestHead,
        (head, body): (ResponseHead<'_>, &[u8]),
        end: bool,
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.cx.set_time(now);
        let Self { files, compressor, connections, cx, .. } = self;
        if files.try_sendfile(exchange, request, &head, compressor, connections, cx) {
            files.drops(exchange, body, end);
            return Ok(());
        }
        compressor.begin(exchange, request, (head, body), end, connections, cx)
    }

    /// Whether a response has come faster than the spool or its compression takes it. Until that has passed,
    /// for which the loop is woken, any more of it would pile up in memory.
    pub fn is_backlogged(&mut self, exchange: ExchangeId) -> bool {
        self.connections.is_backlogged(exchange, &self.cx) || self.compressor.is_backlogged(exchange)
    }

    /// Relays between the client and `socket`. If the client has already gone, `TunnelClosed` follows at once.
    pub fn hijack(
        &mut self,
        exchange: ExchangeId,
        takeover: Takeover<'_>,
        socket: OwnedFd,
        now: Instant,
    ) -> Result<(), BadResponse> {
        self.cx.set_time(now);
        self.connections
            .act_on(exchange, &mut self.cx, |connection, cx| {
                connection.hijack(exchange, takeover, socket, cx)
            })
            .unwrap_or_else(|| {
                self.cx.events.push_back(Event::TunnelClosed(exchange));
                Ok(())
            })
    }

    /// Ends an exchange that the app will not finish: with `status` and `cause` as plain text if
    /// no head was given yet, and otherwise by cutting it off after what was already given.
    /// Also closes a tunnel. Does nothing to a response that has ended.
    pub fn fail(&mut self, exchange: ExchangeId, status: u16, cause: &str, now: Instant) {
        self.cx.set_time(now);
        if !self.files.drops(exchange, &[], true) && !self.compressor.has_all_of(exchange) {
            self.compressor.cut(exchange, status, cause, &mut self.connections, &mut self.cx);
        }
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
        self.acceptor.stop(&mut self.connections, &mut self.cx);
        self.connections.turn_all(&mut self.cx);
    }

    /// Open connections of [`Service::App`].
    pub fn connections(&self) -> usize {
        self.connections.count(Service::App)
    }
}

#[cfg(test)]
mod tests;
