//! The app's requests, from their arrival until both their workers and their clients are through with them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::front::{Body, Delivery, ExchangeId, Record, Request, SpoolFile};
use crate::log;
use crate::protocol::RequestMessage;
use crate::routes::Route;
use crate::sys::Channel;

pub struct Pending {
    pub exchange: ExchangeId,
    pub pool: usize,
    pub record: Record,
    /// The client has had, or will never get, the end of the response.
    pub ended: bool,
    pub errand: Option<Errand>,
    /// Its line in the access log waits for its CPU time.
    pub is_unlogged: bool,
    body: Body,
    spooling: Spooling,
    /// Since the Unix epoch.
    received: Duration,
    /// No worker has it or will get it, and it is kept only until its record has ended.
    released: bool,
}

/// What a request of a warm-up has in place of a client.
#[derive(Clone, Copy)]
pub struct Errand {
    pub worker: ChildId,
    pub status: Option<u16>,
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

#[derive(Default)]
pub struct Requests {
    pending: FxHashMap<RequestId, Pending>,
    ids: FxHashMap<ExchangeId, RequestId>,
    last_id: RequestId,
    /// `http.request_id`.
    pub adds_ids: bool,
    /// For those that are being sent.
    messages: [Vec<u8>; 16],
}

impl Pending {
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// Holds the request back until [`Self::end_spooling`]. Returns its body, if a file may help.
    pub fn begin_spooling(&mut self) -> Option<&[u8]> {
        (self.spooling == Spooling::Untried && !self.body.bytes().is_empty()).then(|| {
            self.spooling = Spooling::UnderWay;
            self.body.bytes()
        })
    }

    /// Returns false if it has no head.
    fn encode(&self, dispatched: &Dispatched, is_asgi: bool, adds_id: bool, out: &mut Vec<u8>) -> bool {
        let Some(head) = self.record.head() else { return false };
        let message = RequestMessage {
            id: dispatched.request,
            head,
            protocol: self.record.protocol(),
            body_length: self.body.length(),
            received: self.received,
            waited: dispatched.waited,
            time_limit: dispatched.limit,
            is_warm_up: self.errand.is_some(),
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

/// All but [`Self::end`] leave out a request that has been released.
impl Requests {
    pub fn add(
        &mut self,
        exchange: ExchangeId,
        request: Request,
        pool: usize,
        route: Route,
        now: Instant,
    ) -> RequestId {
        let Request { head, body, protocol, received } = request;
        // After the ids wrap, a stream that has been open all along may still have one.
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if let Entry::Vacant(vacant) = self.pending.entry(self.last_id) {
                vacant.insert(Pending {
                    exchange,
                    pool,
                    record: Record::routed(head, protocol, route, now),
                    ended: false,
                    errand: None,
                    is_unlogged: false,
                    body,
                    spooling: Spooling::Untried,
                    received,
                    released: false,
                });
                self.ids.insert(exchange, self.last_id);
                return self.last_id;
            }
        }
    }

    pub fn mark_as_warm_up(&mut self, id: RequestId, errand: Errand) {
        self.pending.entry(id).and_modify(|pending| pending.errand = Some(errand));
    }

    pub fn get(&self, id: RequestId) -> Option<&Pending> {
        self.pending.get(&id).filter(|pending| !pending.released)
    }

    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Pending> {
        self.pending.get_mut(&id).filter(|pending| !pending.released)
    }

    pub fn id_of(&self, exchange: ExchangeId) -> Option<RequestId> {
        self.ids.get(&exchange).copied().filter(|&id| self.get(id).is_some())
    }

    pub fn held_by(&self, worker: ChildId) -> Vec<RequestId> {
        let is_held = |pending: &Pending| !pending.released && pending.record.worker() == Some(worker);
        self.pending.iter().filter(|(_, pending)| is_held(pending)).map(|(&id, _)| id).collect()
    }

    /// The method and the path, which leaves out the query and the secrets that it may hold.
    pub fn line(&self, id: RequestId) -> Option<(String, String)> {
        let head = self.get(id)?.record.head()?;
        Some((head.method().to_owned(), String::from_utf8_lossy(head.path()).into_owned()))
    }

    /// Adds the fields that say which request a log event is about.
    pub fn describe(&self, event: log::Event, id: RequestId) -> log::Event {
        let Some(((method, path), pending)) = self.line(id).zip(self.get(id)) else { return event };
        event.field("method", method).field("path", path).field("request_id", pending.record.id())
    }

    pub fn send(&mut self, channel: &Channel, dispatched: &Dispatched, is_asgi: bool) -> io::Result<()> {
        let Some(pending) = self.pending.get(&dispatched.request).filter(|pending| !pending.released) else {
            return Ok(());
        };
        if pending.spooling == Spooling::UnderWay {
            return Err(ErrorKind::WouldBlock.into());
        }
        let message = &mut self.messages[0];
        if !pending.encode(dispatched, is_asgi, self.adds_ids, message) {
            return Ok(());
        }
        let parts = [IoSlice::new(message), IoSlice::new(pending.body.bytes())];
        channel.try_send(&parts, pending.body.file().map(AsFd::as_fd).as_slice())
    }

    /// Sends those at the front of `waiting` that have no body. The worker is woken once, and finds them all.
    pub fn send_together(&mut self, channel: &Channel, waiting: &mut VecDeque<Dispatched>, is_asgi: bool) {
        let encoded = waiting.iter().zip(&mut self.messages).map_while(|(dispatched, message)| {
            let pending = self.pending.get(&dispatched.request)?;
            let is_plain = !pending.released && matches!(pending.body, Body::Absent);
            (is_plain && pending.encode(dispatched, is_asgi, self.adds_ids, message)).then_some(())
        });
        if let count @ 2.. = encoded.count() {
            waiting.drain(..channel.try_send_several(&self.messages[..count]));
        }
    }

    /// The workers are through with the request. If its client is too, shows it to `close`.
    pub fn release(&mut self, id: RequestId, close: impl FnOnce(&Pending)) {
        let Entry::Occupied(mut entry) = self.pending.entry(id) else { return };
        let pending = entry.get_mut();
        (pending.released, pending.body) = (true, Body::Absent);
        if pending.record.delivery().is_some() || pending.errand.is_some() {
            close(pending);
            self.ids.remove(&pending.exchange);
            entry.remove();
        }
    }

    /// The client is through with the exchange. Ends its record, and tells `read` whether the workers are too.
    pub fn end(&mut self, exchange: ExchangeId, delivery: Delivery, read: impl FnOnce(&mut Pending, bool)) {
        let Entry::Occupied(id) = self.ids.entry(exchange) else { return };
        let Entry::Occupied(mut entry) = self.pending.entry(*id.get()) else { return };
        let pending = entry.get_mut();
        let is_released = pending.released;
        pending.record.end(delivery);
        read(pending, is_released);
        if is_released {
            id.remove();
            entry.remove();
        }
    }
}
