//! One request of the app's, from its arrival until both its worker and its client are through with it.

use std::time::{Duration, Instant};

use crate::dispatch::RequestId;
use crate::front::{Body, ExchangeId, Record, Request, SpoolFile};
use crate::protocol::RequestMessage;
use crate::routes::Route;

pub struct Pending {
    pub(super) exchange: ExchangeId,
    pub(super) pool: usize,
    pub(super) record: Record,
    /// The client has had, or will never get, the end of the response.
    pub(super) ended: bool,
    pub(super) is_warm_up: bool,
    /// No worker has it or will get it, and it is kept only until its record has ended.
    pub(super) released: bool,
    pub(super) body: Body,
    /// Its line in the access log waits for its CPU time.
    is_unlogged: bool,
    spooling: Spooling,
    /// Since the Unix epoch.
    received: Duration,
}

/// Of a body that was in memory, and turned out too large for its worker's channel.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Spooling {
    Untried,
    UnderWay,
    Tried,
}

/// A request on its way into a worker's channel.
pub struct Dispatched {
    pub request: RequestId,
    pub waited: Duration,
    pub limit: Option<Duration>,
}

impl Pending {
    pub(super) fn new(
        exchange: ExchangeId,
        request: Request,
        pool: usize,
        route: Route,
        now: Instant,
    ) -> Self {
        Self {
            exchange,
            pool,
            record: Record::routed(request.head, request.protocol, route, now),
            ended: false,
            is_warm_up: false,
            released: false,
            body: request.body,
            is_unlogged: false,
            spooling: Spooling::Untried,
            received: request.received,
        }
    }

    pub fn exchange(&self) -> ExchangeId {
        self.exchange
    }

    pub fn pool(&self) -> usize {
        self.pool
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn body(&self) -> &Body {
        &self.body
    }

    pub fn is_warm_up(&self) -> bool {
        self.is_warm_up
    }

    pub fn is_unlogged(&self) -> bool {
        self.is_unlogged
    }

    pub fn log_later(&mut self) {
        self.is_unlogged = true;
    }

    pub fn is_spooling(&self) -> bool {
        self.spooling == Spooling::UnderWay
    }

    /// Holds the request back until [`Self::end_spooling`]. Returns its body, if a file may help.
    pub fn begin_spooling(&mut self) -> Option<&[u8]> {
        if self.spooling != Spooling::Untried || self.body.bytes().is_empty() {
            return None;
        }
        self.spooling = Spooling::UnderWay;
        Some(self.body.bytes())
    }

    /// Returns false if it has no head.
    pub fn encode(&self, dispatched: &Dispatched, is_asgi: bool, adds_id: bool, out: &mut Vec<u8>) -> bool {
        let Some(head) = self.record.head() else { return false };
        let message = RequestMessage {
            id: dispatched.request,
            head,
            protocol: self.record.protocol(),
            body_length: self.body.length(),
            received: self.received,
            waited: dispatched.waited,
            time_limit: dispatched.limit,
            is_warm_up: self.is_warm_up,
            request_id: (adds_id && self.record.own_id().is_none()).then(|| self.record.id()),
        };
        if is_asgi {
            message.encode_pairs(out)
        } else {
            message.encode(out)
        }
        true
    }

    pub fn end_spooling(&mut self, file: Option<SpoolFile>) {
        self.spooling = Spooling::Tried;
        if let Some(file) = file {
            self.body = Body::Spooled(file);
        }
    }
}
