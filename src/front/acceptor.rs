//! Takes connections off the listeners, as far as the limits and the descriptors allow.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mio::Registry;
use slab::Slab;

use super::connections::Connections;
use super::context::Context;
use super::service::Service;
use super::transport::token::{Kind, token};
use super::transport::{Listener, Passed};
use crate::loss::Loss;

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

    pub fn ready(&mut self, slot: usize, connections: &mut Connections, cx: &mut Context) {
        if self.entries.get(slot).is_some_and(|entry| entry.due.is_none()) {
            self.accept(slot, ACCEPTS_PER_TURN, connections, cx);
        }
    }

    pub fn tick(&mut self, connections: &mut Connections, cx: &mut Context) {
        self.refill_reserve();
        let now = cx.now;
        for slot in self.slots(|entry| entry.due.is_some_and(|due| due <= now)) {
            self.accept(slot, ACCEPTS_PER_TURN, connections, cx);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.entries.iter().filter_map(|(_, entry)| entry.due).min()
    }

    /// Closes the app's listeners, after taking what waits in their backlogs.
    pub fn stop(&mut self, connections: &mut Connections, cx: &mut Context) {
        for slot in self.slots(|entry| entry.service == Service::App) {
            self.accept(slot, LAST_ACCEPTS, connections, cx);
            self.entries.remove(slot).listener.deregister(&cx.registry);
        }
    }

    pub fn pass(&self) -> io::Result<Vec<Passed>> {
        self.entries.iter().map(|(_, entry)| entry.listener.pass()).collect()
    }

    pub fn own_files(&mut self, are_own: bool) {
        self.entries.iter_mut().for_each(|(_, entry)| entry.listener.own_file(are_own));
    }

    pub fn close(&mut self, is_meant: impl Fn(Service) -> bool, registry: &Registry) {
        for slot in self.slots(|entry| is_meant(entry.service)) {
            self.entries.remove(slot).listener.deregister(registry);
        }
    }

    fn slots(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<usize> {
        self.entries.iter().filter(|(_, entry)| wanted(entry)).map(|(slot, _)| slot).collect()
    }

    fn accept(&mut self, slot: usize, most: usize, connections: &mut Connections, cx: &mut Context) {
        self.refill_reserve();
        let Entry { listener, service, due } = &mut self.entries[slot];
        *due = Some(cx.now);
        for _ in 0..most {
            let Err(error) = accept_one(listener, *service, connections, cx) else {
                continue;
            };
            match error.kind() {
                ErrorKind::WouldBlock => *due = None,
                ErrorKind::ConnectionAborted | ErrorKind::Interrupted => continue,
                // What remains is a lack of descriptors or of memory.
                _ if *service != Service::App && self.reserve.pop().is_some() => continue,
                _ => {
                    cx.warnings.accept_paused(listener.name(), &error, cx.now);
                    connections.close_idle(cx);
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

fn accept_one(
    listener: &Listener,
    service: Service,
    connections: &mut Connections,
    cx: &mut Context,
) -> io::Result<()> {
    let (socket, peer) = listener.accept()?;
    connections.make_room(service, cx);
    if connections.is_full(service, cx) {
        let (name, open) = (listener.name(), connections.count(service));
        let cause = "limits.connections, or the limit on open files";
        let message = format!("refusing connections to {name} while {open} are open ({cause})");
        cx.warnings.lost(Loss::Connections, message, &peer, cx.now);
    }
    connections.add(socket, service, peer, listener.is_secure(), cx)
}
