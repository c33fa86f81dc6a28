//! What the front logs, each kind seldom enough that clients cannot flood the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::http::Peer;
use crate::log;

const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Warnings {
    latest: FxHashMap<&'static str, Instant>,
    warned_of_proxy: bool,
}

impl Warnings {
    pub fn untrusted_proxy(&mut self, peer: &Peer) {
        if std::mem::replace(&mut self.warned_of_proxy, true) {
            return;
        }
        let peer = peer.address.map_or_else(|| "unix".to_owned(), |address| address.to_string());
        let message = format!(
            "dropped X-Forwarded-For or a like header from {peer}; if that is your proxy, add it to proxy.trusted"
        );
        log::warn("untrusted_proxy", message).field("peer", peer).emit();
    }

    pub fn upload_refused(&mut self, cause: &dyn Display, now: Instant) {
        self.warn("upload_refused", now, format_args!("refused a request's body: {cause}"));
    }

    pub fn response_cut_off(&mut self, cause: &dyn Display, now: Instant) {
        self.warn("response_cut_off", now, format_args!("cut a response off: {cause}"));
    }

    pub fn accept_paused(&mut self, listener: &str, cause: &dyn Display, now: Instant) {
        self.warn("accept_paused", now, format_args!("connections to {listener} must wait: {cause}"));
    }

    pub fn connections_refused(&mut self, listener: &str, limit: usize, now: Instant) {
        let cause = "limits.connections, or the limit on open files";
        self.warn(
            "connections_refused",
            now,
            format_args!("refusing connections to {listener} while {limit} are open ({cause})"),
        );
    }

    fn warn(&mut self, event: &'static str, now: Instant, message: impl Display) {
        if self.latest.get(event).is_none_or(|&latest| now >= latest + INTERVAL) {
            self.latest.insert(event, now);
            log::warn(event, message.to_string()).emit();
        }
    }
}
