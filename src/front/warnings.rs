//! What the front logs, each kind seldom enough that clients cannot flood the log.

use std::fmt::Display;
use std::time::Instant;

use crate::http::{Peer, Rejection};
use crate::log;
use crate::loss::{Loss, Losses};

#[derive(Default)]
pub struct Warnings {
    pub losses: Losses,
    throttle: log::Throttle,
    warned_of_proxy: bool,
}

impl Warnings {
    pub fn untrusted_proxy(&mut self, peer: &Peer) {
        if std::mem::replace(&mut self.warned_of_proxy, true) {
            return;
        }
        let peer = name(peer);
        let message = format!(
            "dropped X-Forwarded-For or a like header from {peer}; if that is your proxy, add it to proxy.trusted, \
             or write `all` there if only your platform's proxies can connect. Until then the app takes HTTPS for HTTP, \
             and may redirect for ever"
        );
        log::warn("untrusted_proxy", message).field("peer", peer).emit();
    }

    pub fn refused(&mut self, rejection: Rejection, peer: &Peer, now: Instant) {
        let loss = match (rejection, rejection.status()) {
            // These are recorded where their cause is known.
            (Rejection::TooManyConnections | Rejection::SpoolFull | Rejection::SpoolFailed, _) => return,
            (Rejection::NoDescriptor, _) => Loss::Descriptors,
            (_, 408) => Loss::ReceiveTimeout,
            (_, 413 | 414 | 431) => Loss::TooLarge,
            (_, 417 | 501 | 505) => Loss::Unsupported,
            _ => Loss::Malformed,
        };
        self.losses.record(loss, now, format_args!("refused a request: {rejection}"), |event| {
            event.field("status", rejection.status()).field("peer", name(peer))
        });
    }

    pub fn lost(&mut self, loss: Loss, message: impl Display, peer: &Peer, now: Instant) {
        self.losses.record(loss, now, message, |event| event.field("peer", name(peer)));
    }

    /// For a fault that shows only after the monitor has passed the response on.
    pub fn bad_response(&mut self, fault: impl Display, now: Instant) {
        self.throttle.emit("bad_response", "", now, || {
            log::error("bad_response", format!("the app's response is not valid: {fault}"))
        });
    }

    pub fn accept_paused(&mut self, listener: &str, cause: &dyn Display, now: Instant) {
        self.throttle.emit("accept_paused", "", now, || {
            log::warn("accept_paused", format!("connections to {listener} must wait: {cause}"))
        });
    }

    pub fn tick(&mut self, now: Instant) {
        self.losses.tick(now);
        self.throttle.tick(now);
    }
}

fn name(peer: &Peer) -> String {
    peer.address.map_or_else(|| "unix".to_owned(), |address| address.to_string())
}
