//! What all connections share.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use mio::{Registry, Waker};

use super::descriptors::Descriptors;
use super::exchange::Event;
use super::settings::Settings;
use super::spool::Spool;
use super::transport::Security;
use super::warnings::Warnings;
use crate::http::Clock;
use crate::thread_pool::ThreadPool;

const READ_BUFFER: usize = 64 * 1024;

pub struct Context {
    pub registry: Registry,
    pub settings: Settings,
    pub spool: Spool,
    pub descriptors: Descriptors,
    pub security: Security,
    /// Each step ends by listing the slot of its connection.
    pub handshakes: ThreadPool<Vec<usize>>,
    /// Each open stream of HTTP/2 holds a copy.
    pub streams: Rc<()>,
    pub events: VecDeque<Event>,
    pub warnings: Warnings,
    pub now: Instant,
    pub clock: Clock,
    /// Whether the app's connections outlast a response.
    pub keep_alive: bool,
    /// Whether the app's listeners are open.
    pub accepting: bool,
    /// Even when it is not accepting.
    pub keeps_websockets: bool,
    /// The two buffers are lent to one connection at a time, so that an idle one holds none.
    pub read_buffer: Vec<u8>,
    pub write_buffer: Vec<u8>,
    serial: u64,
}

impl Context {
    pub fn new(registry: Registry, settings: Settings, spool: Spool, waker: Arc<Waker>) -> Self {
        let now = Instant::now();
        Self {
            registry,
            settings,
            spool,
            descriptors: Descriptors::new(0),
            security: Security::default(),
            handshakes: ThreadPool::new(waker, now),
            streams: Rc::default(),
            events: VecDeque::new(),
            warnings: Warnings::default(),
            now,
            clock: Clock::new(now, SystemTime::now()),
            keep_alive: true,
            accepting: true,
            keeps_websockets: false,
            read_buffer: vec![0; READ_BUFFER],
            write_buffer: Vec::new(),
            serial: 0,
        }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
        if self.clock.is_stale(now) {
            self.clock = Clock::new(Instant::now(), SystemTime::now());
        }
    }

    /// Since the Unix epoch.
    pub fn time(&self) -> Duration {
        self.clock.since_epoch(self.now)
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
