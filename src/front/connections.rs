//! All open connections: whose turn it is, and whose time is up.
//!
//! There is no heap of timers. Each connection knows its own deadline, and all are looked over
//! when the earliest may have passed, so a request costs no more than a comparison.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use slab::Slab;
use socket2::Socket;

use super::connection::{self, Carrier, Closed, Connection, Turn};
use super::context::Context;
use super::descriptors::Claim;
use super::exchange::{ExchangeId, ResponsePart};
use super::service::Service;
use super::transport::token::{Kind, token};
use super::transport::{Stream, Transport};
use crate::http::{BadResponse, Peer, Rejection};
use crate::loss::Loss;

/// Between two looks at every connection, at least. Deadlines can be this late.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// A connection idle for less is too likely to have a request on its way to be closed for room.
const EXPENDABLE_AFTER: Duration = Duration::from_secs(5);

struct Entry {
    connection: Box<dyn Connection>,
    service: Service,
    refused: bool,
    awaits_turn: bool,
    _claim: Option<Claim>,
}

/// The connections of one service.
#[derive(Default)]
struct Count {
    served: usize,
    /// The slots of those that came past the limit, oldest first.
    refused: VecDeque<usize>,
}

pub struct Connections {
    entries: Slab<Entry>,
    /// Indexed by [`Service`].
    counts: [Count; 3],
    awaiting_turn: Vec<usize>,
    earliest_deadline: Option<Instant>,
    swept_at: Instant,
    closed_idle_at: Instant,
}

impl Connections {
    pub fn new(now: Instant) -> Self {
        Self {
            entries: Slab::new(),
            counts: Default::default(),
            awaiting_turn: Vec::new(),
            earliest_deadline: None,
            swept_at: now,
            closed_idle_at: now,
        }
    }

    pub fn count(&self, service: Service) -> usize {
        let count = &self.counts[service as usize];
        count.served + count.refused.len()
    }

    pub fn is_full(&self, service: Service, cx: &Context) -> bool {
        let served = self.counts[service as usize].served;
        served >= cx.settings.of(service).connections
            || service == Service::App
                && (served >= cx.descriptors.most_connections() || cx.descriptors.claim().is_err())
    }

    /// Past the limit, the connection is told 503 at once.
    pub fn add(
        &mut self,
        socket: Socket,
        service: Service,
        peer: Peer,
        is_secure: bool,
        cx: &mut Context,
    ) -> io::Result<()> {
        let refused = self.is_full(service, cx);
        let vacant = self.entries.vacant_entry();
        let slot = vacant.key();
        let stream = Stream::new(socket, token(Kind::Connection, slot, cx.next_serial()), &cx.registry)?;
        let settings = cx.settings.of(service);
        let transport =
            Transport::new(stream, peer, settings.proxy_protocol && settings.http.trusts(peer.address));
        let connection = connection::new(slot, service, transport, is_secure, cx);
        let claim = (service == Service::App && !refused).then(|| cx.descriptors.claim().ok()).flatten();
        vacant.insert(Entry { connection, service, refused, awaits_turn: false, _claim: claim });
        if refused {
            self.refuse(slot, service, cx);
        } else {
            self.counts[service as usize].served += 1;
            self.give_turn(slot, cx);
        }
        Ok(())
    }

    /// Whether the monitor may still act on `exchange`.
    pub fn carries(&mut self, exchange: ExchangeId) -> bool {
        self.carrier(exchange).is_some()
    }

    pub fn is_backlogged(&mut self, exchange: ExchangeId, cx: &Context) -> bool {
        self.carrier(exchange).is_some_and(|carrier| carrier.is_backlogged(cx))
    }

    pub fn has_unsent(&mut self, exchange: ExchangeId) -> bool {
        self.carrier(exchange).is_some_and(|carrier| carrier.has_unsent())
    }

    fn carrier(&mut self, exchange: ExchangeId) -> Option<&mut dyn Carrier> {
        self.entries.get_mut(exchange.slot)?.connection.carrier(exchange)
    }

    pub fn deliver(
        &mut self,
        exchange: ExchangeId,
        part: ResponsePart<'_>,
        end: bool,
        cx: &mut Context,
    ) -> Result<(), BadResponse> {
        self.act_on(exchange, cx, |carrier, cx| carrier.respond(part, end, cx)).unwrap_or(Ok(()))
    }

    /// Gives the connection of `exchange` a turn that starts with `act`, unless it is stale.
    pub fn act_on<T>(
        &mut self,
        exchange: ExchangeId,
        cx: &mut Context,
        act: impl FnOnce(&mut dyn Carrier, &mut Context) -> T,
    ) -> Option<T> {
        self.carrier(exchange)?;
        let mut result = None;
        self.turn(exchange.slot, cx, |connection, cx| {
            result = connection.carrier(exchange).map(|carrier| act(carrier, cx));
            connection.gather();
            Ok(())
        });
        result
    }

    /// Gives a connection a turn that starts with `act`.
    pub fn turn(
        &mut self,
        slot: usize,
        cx: &mut Context,
        act: impl FnOnce(&mut dyn Connection, &mut Context) -> Result<(), Closed>,
    ) {
        let Some(Entry { connection, awaits_turn, .. }) = self.entries.get_mut(slot) else {
            return;
        };
        connection.start_turn();
        match act(&mut **connection, cx).and_then(|()| connection.advance(cx)) {
            Ok(Turn::Succeeded) => {
                // The slab gives out the slot that was freed last.
                let entry = self.entries.remove(slot);
                self.entries.insert(Entry { connection: entry.connection.successor(cx), ..entry });
                self.give_turn(slot, cx);
            }
            Ok(turn) => {
                self.earliest_deadline = earlier(self.earliest_deadline, connection.deadline(cx));
                if turn == Turn::Again && !std::mem::replace(awaits_turn, true) {
                    self.awaiting_turn.push(slot);
                }
            }
            Err(Closed) => self.remove(slot, cx),
        }
    }

    fn give_turn(&mut self, slot: usize, cx: &mut Context) {
        self.turn(slot, cx, |_, _| Ok(()));
    }

    /// Lets every connection take note of a change in the context.
    pub fn turn_all(&mut self, cx: &mut Context) {
        let slots: Vec<_> = self.entries.iter().map(|(slot, _)| slot).collect();
        for slot in slots {
            self.give_turn(slot, cx);
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        let mut slots = cx.spool.ended_writes(cx.now);
        for ended in cx.handshakes.advance(cx.now) {
            ended.run_sequel(&mut slots);
        }
        for slot in slots {
            self.give_turn(slot, cx);
        }
        for slot in std::mem::take(&mut self.awaiting_turn) {
            if let Some(entry) = self.entries.get_mut(slot) {
                entry.awaits_turn = false;
                self.give_turn(slot, cx);
            }
        }
        if self.next_sweep().is_some_and(|due| due <= cx.now) {
            self.sweep(cx);
        }
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.awaiting_turn.is_empty() { self.next_sweep() } else { Some(now) }
    }

    /// For one more connection, if the service is full.
    pub fn make_room(&mut self, service: Service, cx: &mut Context) {
        if !self.is_full(service, cx) {
            return;
        }
        if service == Service::App {
            return self.close_idle(cx);
        }
        // A probe that is refused gets the server restarted, so here the newcomer always wins.
        for slot in self.oldest_first(service, |connection| connection.stalled_since()) {
            self.turn(slot, cx, |connection, cx| connection.catch_up(cx));
            if self.entries.get(slot).is_some_and(|entry| entry.connection.stalled_since().is_some()) {
                self.evict(slot, "a silent connection to the control or metrics socket, for a new one", cx);
            }
            if !self.is_full(service, cx) {
                return;
            }
        }
    }

    /// Closes the sixteenth of the app's connections that has been idle longest.
    pub fn close_idle(&mut self, cx: &mut Context) {
        let now = cx.now;
        if now < self.closed_idle_at + SWEEP_INTERVAL {
            return;
        }
        self.closed_idle_at = now;
        let expendable = |connection: &dyn Connection| {
            connection.idle_since().filter(|&since| since + EXPENDABLE_AFTER <= now)
        };
        for slot in self.oldest_first(Service::App, expendable).take(self.count(Service::App).div_ceil(16)) {
            self.evict(
                slot,
                "an idle connection, for a new one (limits.connections, or the limit on open files)",
                cx,
            );
        }
    }

    pub fn give_back_descriptors(&mut self, cx: &mut Context) {
        if cx.descriptors.excess() == 0 {
            return;
        }
        for slot in self.oldest_first(Service::App, |connection| {
            connection.stalled_since().filter(|_| connection.is_receiving())
        }) {
            if cx.descriptors.excess() > 0 {
                self.evict(
                    slot,
                    "a connection that had no whole request, since new workers need descriptors",
                    cx,
                );
            }
        }
    }

    /// The slots of the connections for which `since` has an answer.
    fn oldest_first<F: Fn(&dyn Connection) -> Option<Instant>>(
        &self,
        service: Service,
        since: F,
    ) -> impl Iterator<Item = usize> + use<F> {
        let mut found: Vec<_> = (self.entries.iter())
            .filter(|(_, entry)| entry.service == service)
            .filter_map(|(slot, entry)| Some((since(&*entry.connection)?, slot)))
            .collect();
        found.sort_unstable();
        found.into_iter().map(|(_, slot)| slot)
    }

    fn evict(&mut self, slot: usize, what: &str, cx: &mut Context) {
        cx.warnings.lost(
            Loss::Evicted,
            format_args!("closed {what}"),
            self.entries[slot].connection.peer(),
            cx.now,
        );
        self.remove(slot, cx);
    }

    /// Refused connections linger only while they are few, so that they delay no other's 503.
    fn refuse(&mut self, slot: usize, service: Service, cx: &mut Context) {
        let refused = &mut self.counts[service as usize].refused;
        refused.push_back(slot);
        if refused.len() > if service == Service::App { cx.descriptors.most_refused() } else { 1 } {
            let oldest = refused[0];
            self.turn(oldest, cx, |connection, cx| connection.catch_up(cx).and(Err(Closed)));
        }
        self.turn(slot, cx, |connection, cx| connection.refuse(Rejection::TooManyConnections, cx));
    }

    fn remove(&mut self, slot: usize, cx: &mut Context) {
        let Entry { mut connection, service, refused, .. } = self.entries.remove(slot);
        let count = &mut self.counts[service as usize];
        if refused {
            count.refused.retain(|&other| other != slot);
        } else {
            count.served -= 1;
        }
        connection.close(cx);
    }

    fn next_sweep(&self) -> Option<Instant> {
        Some(self.earliest_deadline?.max(self.swept_at + SWEEP_INTERVAL))
    }

    fn sweep(&mut self, cx: &mut Context) {
        self.swept_at = cx.now;
        self.earliest_deadline = None;
        let mut expired = Vec::new();
        for (slot, entry) in &self.entries {
            match entry.connection.deadline(cx) {
                Some(deadline) if deadline <= cx.now => expired.push(slot),
                deadline => self.earliest_deadline = earlier(self.earliest_deadline, deadline),
            }
        }
        for slot in expired {
            self.turn(slot, cx, |connection, cx| connection.expire(cx));
        }
    }
}

pub fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
