//! One request and its response, whichever version of HTTP carries them.
//!
//! The body arrives in an [`Upload`], and the monitor gets a whole [`Request`]. The response comes
//! back in [`ResponsePart`]s, and waits for its client in an [`Output`] or turns into a [`Tunnel`]
//! or a [`Websocket`]. All of it ends in one [`Record`].

mod credit;
mod event;
mod message;
mod output;
mod record;
mod tunnel;
mod upload;
mod websocket;

use std::time::{Duration, Instant};

use self::credit::Credit;
pub use self::event::{Event, ExchangeId};
pub use self::message::{Body, Request, ResponsePart, Takeover};
pub use self::output::{Output, OutputError};
pub use self::record::{Delivery, Identity, Record};
pub use self::tunnel::{Relayed, Tunnel};
pub use self::upload::{Upload, Uploaded};
pub use self::websocket::{Pulse, Websocket};

/// An exchange from when its request is whole, or refused, until its response has ended.
pub struct Exchange {
    answerer: Answerer,
    started: Instant,
    credit: Credit,
}

enum Answerer {
    /// It keeps the record, since a worker can hold a request long after its client has left.
    Monitor(ExchangeId),
    Front(Box<Record>),
}

impl Exchange {
    pub fn handed_over(id: ExchangeId, now: Instant) -> Self {
        Self { answerer: Answerer::Monitor(id), started: now, credit: Credit::default() }
    }

    pub fn refused(record: Record, now: Instant) -> Self {
        Self { answerer: Answerer::Front(Box::new(record)), started: now, credit: Credit::default() }
    }

    /// None if it was refused.
    pub fn id(&self) -> Option<ExchangeId> {
        match self.answerer {
            Answerer::Monitor(id) => Some(id),
            Answerer::Front(_) => None,
        }
    }

    /// Notes that the app has used some of its window.
    pub fn charge(&mut self, part: &ResponsePart<'_>) {
        if let ResponsePart::Head(_, body) | ResponsePart::Body(body) = part {
            self.credit.charge(body.len() as u64);
        }
    }

    /// Lets the app go on, once enough of what it gave has left `output`.
    pub fn credit(&mut self, output: &Output, window: u64) -> Option<Event> {
        Some(Event::Credit(self.id()?, self.credit.grant(output.buffered(), window)?))
    }

    /// `time` is `now`, since the Unix epoch.
    pub fn end(self, status: Option<u16>, body_bytes: u64, now: Instant, time: Duration) -> Event {
        let duration = now.saturating_duration_since(self.started);
        let delivery = Delivery { status, body_bytes, duration, time };
        match self.answerer {
            Answerer::Monitor(id) => Event::Ended(id, delivery),
            Answerer::Front(mut record) => {
                record.end(delivery);
                Event::Answered(record)
            }
        }
    }
}
