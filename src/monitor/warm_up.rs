//! Sends a warm-up's requests, which have no client, and tells the supervisor how each went.

use std::time::{Duration, Instant};

use super::Monitor;
use super::pending::Errand;
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::supervisor::{Event, WarmUpAnswer};
use crate::urls;

/// A response that has begun, and is still open after this long, is a stream.
const LONGEST_BODY: Duration = Duration::from_secs(2);

/// A request whose end the supervisor has yet to hear of.
pub struct Unanswered {
    request: RequestId,
    /// When its response was first seen to have begun.
    began: Option<Instant>,
    is_stream: bool,
}

impl Monitor {
    pub(super) fn send_warm_up(&mut self, pool: usize, worker: ChildId, url: &urls::Request) {
        let host = url.host.as_deref().unwrap_or("localhost");
        let head =
            format!("{url} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: refork-warmup\r\nAccept: */*\r\n\r\n");
        match self.front.request_without_client(head.as_bytes(), url.secure) {
            Ok((exchange, request)) => {
                let route = self.routes.find(request.head.method(), request.head.path());
                let id = self.requests.add(exchange, request, pool, route.clone(), self.clock.now);
                self.requests.mark_as_warm_up(id, Errand { worker, status: None });
                self.warm_ups.push(Unanswered { request: id, began: None, is_stream: false });
                self.dispatcher.submit_warm_up(pool, id, &route, self.clock.now);
            }
            Err(rejection) => {
                let answer =
                    WarmUpAnswer { status: 500, cause: rejection.to_string(), ..WarmUpAnswer::default() };
                self.tell(Event::WarmedUp { pool, worker, answer });
            }
        }
    }

    /// Does nothing for a client's request, or for one that has already failed.
    pub(super) fn end_warm_up(&mut self, request: RequestId, cause: &str, cpu: Duration) {
        let Some(index) = self.warm_ups.iter().position(|it| it.request == request) else { return };
        self.warm_ups.swap_remove(index);
        if let Some((pool, Errand { worker, status })) = self.errand(request) {
            let answer =
                WarmUpAnswer { status: status.unwrap_or(500), cause: cause.into(), cpu, is_open: false };
            self.tell(Event::WarmedUp { pool, worker, answer });
        }
    }

    /// Tells the supervisor of responses that do not end, since no client will ever hang up on them.
    pub(super) fn watch_warm_ups(&mut self) {
        for mut warm_up in std::mem::take(&mut self.warm_ups) {
            let Some((pool, Errand { worker, status })) = self.errand(warm_up.request) else { continue };
            if let Some(status) = status.filter(|_| !warm_up.is_stream) {
                let began = *warm_up.began.get_or_insert(self.clock.now);
                warm_up.is_stream = self.clock.now >= began + LONGEST_BODY;
                if warm_up.is_stream {
                    let answer = WarmUpAnswer { status, is_open: true, ..WarmUpAnswer::default() };
                    self.tell(Event::WarmedUp { pool, worker, answer });
                }
            }
            self.warm_ups.push(warm_up);
        }
    }

    /// With its pool.
    fn errand(&self, request: RequestId) -> Option<(usize, Errand)> {
        self.requests.get(request).and_then(|pending| Some((pending.pool, pending.errand?)))
    }
}
