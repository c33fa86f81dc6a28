//! How an exchange went: its route, its worker, its status and its times.
//!
//! The supervisor is told from it as soon as a worker has answered or failed. The access log and the
//! metrics read it when the response has ended, which for a stream or a slow client is much later.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::child_id::ChildId;
use crate::http::RequestHead;
use crate::routes::Route;

#[derive(Debug)]
pub struct Record {
    /// None if the request could not be read.
    head: Option<RequestHead>,
    protocol: &'static str,
    client: Option<IpAddr>,
    /// None if the request was refused.
    route: Option<Route>,
    arrived: Instant,
    attempt: Option<Attempt>,
    delivery: Option<Delivery>,
}

/// The request's stay with a worker. Only one that the worker never read is followed by another.
#[derive(Debug)]
struct Attempt {
    worker: ChildId,
    waited: Duration,
    sent: Instant,
    /// Of the worker's head.
    status: Option<u16>,
    judged: bool,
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
        Self { head, protocol, client, route, arrived: now, attempt: None, delivery: None }
    }

    /// Without a head, `peer` stands for the client.
    pub fn refused(
        head: Option<RequestHead>,
        protocol: &'static str,
        peer: Option<IpAddr>,
        now: Instant,
    ) -> Self {
        let client = head.as_ref().map(|head| head.client().0).or(peer);
        Self { head, protocol, client, route: None, arrived: now, attempt: None, delivery: None }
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

    pub fn sent_to(&mut self, worker: ChildId, waited: Duration, now: Instant) {
        self.attempt = Some(Attempt { worker, waited, sent: now, status: None, judged: false });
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
