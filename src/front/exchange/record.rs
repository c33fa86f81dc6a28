//! How an exchange went: its route, its worker, its status and its times.
//!
//! The supervisor is told from it as soon as a worker has answered or failed. The access log and the
//! metrics read it when the response has ended, which for a stream or a slow client is much later. Its route's
//! figures take it in once the worker is through with it as well.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::child_id::ChildId;
use crate::http::RequestHead;
use crate::log::escape;
use crate::routes::{Route, Visit};

const ID_HEADER: &[u8] = b"x-request-id";
/// Of a client's own id. The rest is cut off.
const LONGEST_ID: usize = 200;

#[derive(Debug)]
pub struct Record {
    /// None if the request could not be read.
    head: Option<RequestHead>,
    protocol: &'static str,
    client: Option<IpAddr>,
    /// None if the request was refused.
    route: Option<Route>,
    arrived: Instant,
    /// Makes its id, if it has come without one.
    random: u128,
    attempt: Option<Attempt>,
    delivery: Option<Delivery>,
}

/// The request's stay with a worker. Only one that the worker never read is followed by another.
#[derive(Debug)]
struct Attempt {
    worker: ChildId,
    identity: Identity,
    waited: Duration,
    sent: Instant,
    /// When the worker ended the response.
    responded: Option<Instant>,
    /// Known once the worker is through with it.
    cpu: Option<Duration>,
    gc: Duration,
    /// Of the worker's head.
    status: Option<u16>,
    judged: bool,
}

/// A worker as the operator knows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity {
    pub id: u32,
    pub pid: i32,
    pub generation: u32,
}

/// What the client got.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// None if it left before there was a head.
    pub status: Option<u16>,
    /// Without our framing.
    pub body_bytes: u64,
    /// From when the request was whole.
    pub duration: Duration,
    /// When the response ended, since the Unix epoch.
    pub time: Duration,
}

impl Record {
    pub fn routed(head: RequestHead, protocol: &'static str, route: Route, now: Instant) -> Self {
        let (client, head, route) = (Some(head.client().0), Some(head), Some(route));
        Self {
            head,
            protocol,
            client,
            route,
            arrived: now,
            random: fastrand::u128(..),
            attempt: None,
            delivery: None,
        }
    }

    /// Without a head, `peer` stands for the client.
    pub fn refused(
        head: Option<RequestHead>,
        protocol: &'static str,
        peer: Option<IpAddr>,
        now: Instant,
    ) -> Self {
        let client = head.as_ref().map(|head| head.client().0).or(peer);
        Self {
            head,
            protocol,
            client,
            route: None,
            arrived: now,
            random: fastrand::u128(..),
            attempt: None,
            delivery: None,
        }
    }

    pub fn head(&self) -> Option<&RequestHead> {
        self.head.as_ref()
    }

    pub fn protocol(&self) -> &'static str {
        self.protocol
    }

    pub fn client(&self) -> Option<IpAddr> {
        self.client
    }

    pub fn route(&self) -> Option<&Route> {
        self.route.as_ref()
    }

    pub fn worker(&self) -> Option<ChildId> {
        self.attempt.as_ref().map(|attempt| attempt.worker)
    }

    pub fn identity(&self) -> Option<Identity> {
        self.attempt.as_ref().map(|attempt| attempt.identity)
    }

    /// Escaped, and so the same in every log.
    pub fn id(&self) -> String {
        match self.own_id().filter(|id| !id.is_empty()) {
            Some(id) => escape(&id[..id.len().min(LONGEST_ID)]),
            None => format!("{:032x}", self.random),
        }
    }

    pub fn own_id(&self) -> Option<&[u8]> {
        self.head.as_ref()?.values(ID_HEADER).next()
    }

    pub fn cpu(&self) -> Option<Duration> {
        self.attempt.as_ref()?.cpu
    }

    /// Whether its worker has ended the response, and still has work for it.
    pub fn awaits_cpu(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.responded.is_some() && attempt.cpu.is_none())
    }

    /// The queue time of a request that was routed, once the response has ended.
    pub fn queue_time(&self) -> Option<Duration> {
        let duration = self.route.as_ref().and(self.delivery)?.duration;
        Some(self.attempt.as_ref().map_or(duration, |attempt| attempt.waited))
    }

    /// What it adds to its route's figures. The time that a client takes to read is left out.
    pub fn visit(&self) -> Option<(&Route, Visit)> {
        let (delivery, queue, attempt) = (self.delivery?, self.queue_time()?, self.attempt.as_ref());
        let responded = attempt.and_then(|it| Some(it.responded?.saturating_duration_since(it.sent)));
        let visit = Visit {
            status: delivery.status,
            queue,
            run: responded.unwrap_or_else(|| delivery.duration.saturating_sub(queue)),
            cpu: self.cpu().unwrap_or_default(),
            gc: attempt.map(|attempt| attempt.gc).unwrap_or_default(),
        };
        Some((self.route.as_ref()?, visit))
    }

    /// In the queue: until it was sent to its worker, or else until `now`.
    pub fn waited(&self, now: Instant) -> Duration {
        self.attempt
            .as_ref()
            .map_or_else(|| now.saturating_duration_since(self.arrived), |attempt| attempt.waited)
    }

    /// Of the head that its worker has given. The client may have got another.
    pub fn worker_status(&self) -> Option<u16> {
        self.attempt.as_ref()?.status
    }

    /// Known once the response has ended.
    pub fn delivery(&self) -> Option<&Delivery> {
        self.delivery.as_ref()
    }

    pub fn sent_to(&mut self, worker: ChildId, identity: Identity, waited: Duration, now: Instant) {
        let (responded, cpu, gc) = (None, None, Duration::ZERO);
        self.attempt = Some(Attempt {
            worker,
            identity,
            waited,
            sent: now,
            responded,
            cpu,
            gc,
            status: None,
            judged: false,
        });
    }

    pub fn worker_responded(&mut self, now: Instant) {
        if let Some(attempt) = &mut self.attempt {
            attempt.responded = Some(now);
        }
    }

    pub fn worker_collected(&mut self, time: Duration) {
        if let Some(attempt) = &mut self.attempt {
            attempt.gc = time;
        }
    }

    pub fn worker_finished(&mut self, cpu: Duration) {
        if let Some(attempt) = &mut self.attempt {
            attempt.cpu = Some(cpu);
        }
    }

    /// Its worker never read it. Returns whether it had one.
    pub fn recalled(&mut self) -> bool {
        self.attempt.take().is_some()
    }

    pub fn worker_answered(&mut self, status: u16) {
        if let Some(attempt) = &mut self.attempt {
            attempt.status = Some(status);
        }
    }

    /// The worker, the route and when the request was sent, for the supervisor. Each attempt is
    /// counted for or against its worker only once, so a second call gets none.
    pub fn take_for_judging(&mut self) -> Option<(ChildId, &Route, Instant)> {
        let attempt = self.attempt.as_mut().filter(|attempt| !attempt.judged)?;
        attempt.judged = true;
        Some((attempt.worker, self.route.as_ref()?, attempt.sent))
    }

    pub fn end(&mut self, delivery: Delivery) {
        self.delivery = Some(delivery);
    }
}
