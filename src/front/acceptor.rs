//! Takes connections off the listeners, as far as the limits and the descriptors allow.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mio::Registry;
use slab::Slab;

use super::Service;
use super::clients::Clients;
use super::context::Context;
use super::listener::Listener;
use super::token::{Kind, token};

const ACCEPTS_PER_TURN: usize = 64;

/// No backlog is longer, so this ends even while clients keep coming.
const LAST_ACCEPTS: usize = 65_536;

/// Before a listener that could not accept is tried again. Its backlog holds the clients meanwhile.
const PAUSE: Duration = Duration::from_millis(50);

/// Descriptors set aside for the control and metrics listeners.
const RESERVE: usize = 4;

struct Entry {
    listener: Listener,
    service: Service,
    /// When to accept again without an event.
    due: Option<Instant>,
}

#[derive(Default)]
pub struct Acceptor {
    entries: Slab<Entry>,
    reserve: Vec<File>,
}

impl Acceptor {
    /// Returns the listener's address.
    pub fn add(&mut self, listener: Listener, service: Service, registry: &Registry) -> io::Result<String> {
        listener.register(registry, token(Kind::Listener, self.entries.vacant_key(), 0))?;
        let name = listener.name().to_owned();
        self.entries.insert(Entry { listener, service, due: None });
        self.refill_reserve();
        Ok(name)
    }

    pub fn ready(&mut self, slot: usize, clients: &mut Clients, cx: &mut Context) {
        if self.entries.get(slot).is_some_and(|entry| entry.due.is_none()) {
            self.accept(slot, ACCEPTS_PER_TURN, clients, cx);
        }
    }

    pub fn tick(&mut self, clients: &mut Clients, cx: &mut Context) {
        self.refill_reserve();
        let now = cx.now;
        for slot in self.slots(|entry| entry.due.is_some_and(|due| due <= now)) {
            self.accept(slot, ACCEPTS_PER_TURN, clients, cx);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.entries.iter().filter_map(|(_, entry)| entry.due).min()
    }

    /// Closes the app's listeners, after taking what waits in their backlogs.
    pub fn stop(&mut self, clients: &mut Clients, cx: &mut Context) {
        for slot in self.slots(|entry| entry.service == Service::App) {
            self.accept(slot, LAST_ACCEPTS, clients, cx);
            self.entries.remove(slot).listener.deregister(&cx.registry);
        }
    }

    fn slots(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<usize> {
        self.entries.iter().filter(|(_, entry)| wanted(entry)).map(|(slot, _)| slot).collect()
    }

    fn accept(&mut self, slot: usize, most: usize, clients: &mut Clients, cx: &mut Context) {
        self.refill_reserve();
        let Entry { listener, service, due } = &mut self.entries[slot];
        *due = Some(cx.now);
        for _ in 0..most {
            match accept_one(listener, *service, clients, cx) {
                Ok(()) => continue,
                Err(Obstacle::Nobody) => *due = None,
                Err(Obstacle::Full) => *due = Some(cx.now + PAUSE),
                Err(Obstacle::Failed(_)) if *service != Service::App && self.reserve.pop().is_some() => {
                    continue;
                }
                Err(Obstacle::Failed(error)) => {
                    cx.warnings.accept_paused(listener.name(), &error, cx.now);
                    clients.thin_out(Service::App, cx);
                    *due = Some(cx.now + PAUSE);
                }
            }
            break;
        }
    }

    fn refill_reserve(&mut self) {
        while self.reserve.len() < RESERVE
            && let Ok(file) = File::open("/dev/null")
        {
            self.reserve.push(file);
        }
    }
}

enum Obstacle {
    Nobody,
    /// Even the connections that are only being told 503 are too many.
    Full,
    /// For lack of descriptors or memory.
    Failed(io::Error),
}

fn accept_one(
    listener: &Listener,
    service: Service,
    clients: &mut Clients,
    cx: &mut Context,
) -> Result<(), Obstacle> {
    let capacity = cx.settings.of(service).capacity;
    let is_full = |clients: &Clients| clients.count(service).served >= capacity.served;
    if is_full(clients) && clients.count(service).refused >= capacity.refused {
        return Err(Obstacle::Full);
    }
    let (socket, peer) = match listener.accept() {
        Ok(accepted) => accepted,
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(Obstacle::Nobody),
        Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {
            return Ok(());
        }
        Err(error) => return Err(Obstacle::Failed(error)),
    };
    if is_full(clients) {
        clients.thin_out(service, cx);
    }
    let refused = is_full(clients);
    if refused {
        cx.warnings.connections_refused(listener.name(), capacity.served, cx.now);
    }
    clients.add(socket, service, peer, refused, cx).map_err(Obstacle::Failed)
}
