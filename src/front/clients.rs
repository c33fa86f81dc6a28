//! All open connections: whose turn it is, and whose time is up.
//!
//! There is no heap of timers. Each connection knows its own deadline, and all are looked over
//! when the earliest may have passed, so a request costs no more than a comparison.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use slab::Slab;
use socket2::Socket;

use super::client::{Client, Closed};
use super::context::Context;
use super::descriptors::Claim;
use super::token::{Kind, token};
use super::wire::Wire;
use super::{Exchange, Service};
use crate::http::{Peer, Rejection};
use crate::loss::Loss;

/// Between two looks at every connection, at least. Deadlines can be this late.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// A connection idle for less is too likely to have a request on its way to be closed for room.
const EXPENDABLE_AFTER: Duration = Duration::from_secs(5);

struct Entry {
    /// Boxed, so that the slab stays small once a crowd has left.
    client: Box<Client>,
    refused: bool,
    awaits_turn: bool,
    _claim: Option<Claim>,
}

/// The connections of one service.
#[derive(Default)]
struct Census {
    served: usize,
    /// The slots of those that came past the limit, oldest first.
    refused: VecDeque<usize>,
}

pub struct Clients {
    entries: Slab<Entry>,
    /// Indexed by [`Service`].
    census: [Census; 3],
    awaiting_turn: Vec<usize>,
    earliest_deadline: Option<Instant>,
    swept_at: Instant,
    thinned_at: Instant,
}

impl Clients {
    pub fn new(now: Instant) -> Self {
        Self {
            entries: Slab::new(),
            census: Default::default(),
            awaiting_turn: Vec::new(),
            earliest_deadline: None,
            swept_at: now,
            thinned_at: now,
        }
    }

    pub fn count(&self, service: Service) -> usize {
        let census = &self.census[service as usize];
        census.served + census.refused.len()
    }

    pub fn is_full(&self, service: Service, cx: &Context) -> bool {
        let served = self.census[service as usize].served;
        served >= cx.settings.of(service).connections
            || service == Service::App
                && (served >= cx.descriptors.most_connections() || cx.descriptors.claim().is_err())
    }

    /// Past the limit, the connection is told 503 at once.
    pub fn add(&mut self, socket: Socket, service: Service, peer: Peer, cx: &mut Context) -> io::Result<()> {
        let refused = self.is_full(service, cx);
        let vacant = self.entries.vacant_entry();
        let slot = vacant.key();
        let wire = Wire::new(socket, token(Kind::Client, slot, cx.next_serial()), &cx.registry)?;
        let client = Box::new(Client::new(slot, service, wire, peer, cx));
        let claim = (service == Service::App && !refused).then(|| cx.descriptors.claim().ok()).flatten();
        vacant.insert(Entry { client, refused, awaits_turn: false, _claim: claim });
        if refused {
            self.refuse(slot, service, cx);
        } else {
            self.census[service as usize].served += 1;
            self.turn(slot, cx, |_, _| Ok(()));
        }
        Ok(())
    }

    /// Gives the connection of `exchange` a turn that starts with `act`, unless it is stale.
    pub fn act_on<T>(
        &mut self,
        exchange: Exchange,
        cx: &mut Context,
        act: impl FnOnce(&mut Client, &mut Context) -> T,
    ) -> Option<T> {
        if self.entries.get(exchange.slot)?.client.exchange() != Some(exchange) {
            return None;
        }
        let mut result = None;
        self.turn(exchange.slot, cx, |client, cx| {
            result = Some(act(client, cx));
            Ok(())
        });
        result
    }

    /// Gives a connection a turn that starts with `act`.
    pub fn turn(
        &mut self,
        slot: usize,
        cx: &mut Context,
        act: impl FnOnce(&mut Client, &mut Context) -> Result<(), Closed>,
    ) {
        let Some(Entry { client, awaits_turn, .. }) = self.entries.get_mut(slot) else {
            return;
        };
        client.start_turn();
        match act(client, cx).and_then(|()| client.advance(cx)) {
            Ok(unfinished) => {
                self.earliest_deadline = earlier(self.earliest_deadline, client.deadline(cx));
                if unfinished && !std::mem::replace(awaits_turn, true) {
                    self.awaiting_turn.push(slot);
                }
            }
            Err(Closed) => self.remove(slot, cx),
        }
    }

    /// Lets every connection take note of a change in the context.
    pub fn turn_all(&mut self, cx: &mut Context) {
        let slots: Vec<_> = self.entries.iter().map(|(slot, _)| slot).collect();
        for slot in slots {
            self.turn(slot, cx, |_, _| Ok(()));
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        for slot in std::mem::take(&mut self.awaiting_turn) {
            if let Some(entry) = self.entries.get_mut(slot) {
                entry.awaits_turn = false;
                self.turn(slot, cx, |_, _| Ok(()));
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
            return self.thin_out(cx);
        }
        // A probe that is refused gets the server restarted, so here the newcomer always wins.
        for slot in self.oldest_first(service, Client::stalled_since) {
            self.turn(slot, cx, Client::catch_up);
            if self.entries.get(slot).is_some_and(|entry| entry.client.stalled_since().is_some()) {
                self.evict(slot, "a silent connection to the control or metrics socket, for a new one", cx);
            }
            if !self.is_full(service, cx) {
                return;
            }
        }
    }

    /// Closes the sixteenth of the app's connections that has been idle longest.
    pub fn thin_out(&mut self, cx: &mut Context) {
        let now = cx.now;
        if now < self.thinned_at + SWEEP_INTERVAL {
            return;
        }
        self.thinned_at = now;
        let expendable =
            |client: &Client| client.idle_since().filter(|&since| since + EXPENDABLE_AFTER <= now);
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
        for slot in
            self.oldest_first(Service::App, |client| client.stalled_since().filter(|_| client.is_receiving()))
        {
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
    fn oldest_first<F: Fn(&Client) -> Option<Instant>>(
        &self,
        service: Service,
        since: F,
    ) -> impl Iterator<Item = usize> + use<F> {
        let mut found: Vec<_> = (self.entries.iter())
            .filter(|(_, entry)| entry.client.service() == service)
            .filter_map(|(slot, entry)| Some((since(&entry.client)?, slot)))
            .collect();
        found.sort_unstable();
        found.into_iter().map(|(_, slot)| slot)
    }

    fn evict(&mut self, slot: usize, what: &str, cx: &mut Context) {
        self.entries[slot].client.record(Loss::Evicted, format_args!("closed {what}"), cx);
        self.remove(slot, cx);
    }

    /// Refused connections linger only while they are few, so that they delay no other's 503.
    fn refuse(&mut self, slot: usize, service: Service, cx: &mut Context) {
        let refused = &mut self.census[service as usize].refused;
        refused.push_back(slot);
        if refused.len() > if service == Service::App { cx.descriptors.most_refused() } else { 1 } {
            let oldest = refused[0];
            self.turn(oldest, cx, |client, cx| client.catch_up(cx).and(Err(Closed)));
        }
        self.turn(slot, cx, |client, cx| {
            client.reject(Rejection::TooManyConnections, cx);
            Ok(())
        });
    }

    fn remove(&mut self, slot: usize, cx: &mut Context) {
        let Entry { client, refused, .. } = self.entries.remove(slot);
        let census = &mut self.census[client.service() as usize];
        if refused {
            census.refused.retain(|&other| other != slot);
        } else {
            census.served -= 1;
        }
        client.close(cx);
    }

    fn next_sweep(&self) -> Option<Instant> {
        Some(self.earliest_deadline?.max(self.swept_at + SWEEP_INTERVAL))
    }

    fn sweep(&mut self, cx: &mut Context) {
        self.swept_at = cx.now;
        self.earliest_deadline = None;
        let mut expired = Vec::new();
        for (slot, entry) in &self.entries {
            match entry.client.deadline(cx) {
                Some(deadline) if deadline <= cx.now => expired.push(slot),
                deadline => self.earliest_deadline = earlier(self.earliest_deadline, deadline),
            }
        }
        for slot in expired {
            self.turn(slot, cx, Client::expire);
        }
    }
}

pub fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
