//! What a connection waits for, and for how long it may.

use std::time::{Duration, Instant};

use crate::config::Timeouts;

const LAST_CALL: Duration = Duration::from_millis(500);
const APP_END: Duration = Duration::from_secs(1);
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Wait {
    /// For the first byte of a new connection.
    FirstRequest,
    NextRequest,
    /// For a request that may be on its way while the server stops.
    LastCall,
    Head,
    Body,
    /// For the app, whose deadlines are kept elsewhere.
    App,
    /// For the app to end a response of which the client has every byte, as after `HEAD`.
    AppEnd,
    /// For a write to the spool, whose threads keep its deadline.
    Spool,
    /// For the client to read.
    Send,
    /// For a websocket's client to send anything, before it is pinged.
    Quiet,
    Pong,
    /// For the last of what has ended to be taken: a websocket's messages, or the data of HTTP/2's streams.
    Farewell,
    /// For the client to close, or at least to stop sending.
    Linger,
}

#[derive(Debug)]
pub struct Timer {
    wait: Wait,
    since: Instant,
}

impl Timer {
    pub fn new(now: Instant) -> Self {
        Self { wait: Wait::FirstRequest, since: now }
    }

    pub fn wait(&self) -> Wait {
        self.wait
    }

    pub fn since(&self) -> Instant {
        self.since
    }

    /// Starts anew only if `wait` is another one, so a trickle of bytes buys a head no time.
    pub fn wait_for(&mut self, wait: Wait, now: Instant) {
        if wait != self.wait {
            *self = Self { wait, since: now };
        }
    }

    /// Starts anew if this is what it waits for.
    pub fn progress(&mut self, wait: Wait, now: Instant) {
        if wait == self.wait {
            self.since = now;
        }
    }

    /// For a connection that is still opening while the server stops.
    pub fn last_call(&self) -> Option<Instant> {
        self.since.checked_add(LINGER)
    }

    pub fn deadline(&self, timeouts: &Timeouts) -> Option<Instant> {
        self.since.checked_add(match self.wait {
            Wait::FirstRequest | Wait::Head => timeouts.header,
            Wait::NextRequest => timeouts.idle,
            Wait::LastCall => LAST_CALL,
            Wait::Body => timeouts.body,
            Wait::App | Wait::Spool => return None,
            Wait::AppEnd => APP_END,
            Wait::Send | Wait::Farewell => timeouts.send,
            Wait::Quiet | Wait::Pong => timeouts.ping?,
            Wait::Linger => LINGER,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_extends_only_the_wait_that_it_belongs_to() {
        let timeouts = Timeouts::default();
        let start = Instant::now();
        let later = start + Duration::from_secs(10);
        let mut timer = Timer::new(start);

        timer.wait_for(Wait::Head, start);
        timer.progress(Wait::Body, later);
        timer.wait_for(Wait::Head, later);
        assert_eq!(timer.deadline(&timeouts), Some(start + timeouts.header));

        timer.wait_for(Wait::Body, start);
        timer.progress(Wait::Body, later);
        assert_eq!(timer.deadline(&timeouts), Some(later + timeouts.body));

        timer.wait_for(Wait::App, later);
        assert_eq!(timer.deadline(&timeouts), None);
    }
}
