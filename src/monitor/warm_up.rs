//! Sends a warm-up's requests, which have no client, and tells the supervisor how each went.

use std::time::Duration;

use super::Monitor;
use super::pending::Errand;
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::supervisor::{Event, WarmUpAnswer};
use crate::urls;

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
                self.dispatcher.submit_warm_up(pool, id, &route, self.clock.now);
            }
            Err(rejection) => {
                let answer = WarmUpAnswer { status: 500, cause: rejection.to_string(), cpu: Duration::ZERO };
                self.tell(Event::WarmedUp { pool, worker, answer });
            }
        }
    }

    /// Does nothing for a client's request.
    pub(super) fn end_warm_up(&mut self, request: RequestId, cause: &str, cpu: Duration) {
        let pending = self.requests.get(request).and_then(|pending| Some((pending.pool, pending.errand?)));
        if let Some((pool, Errand { worker, status })) = pending {
            let answer = WarmUpAnswer { status: status.unwrap_or(500), cause: cause.into(), cpu };
            self.tell(Event::WarmedUp { pool, worker, answer });
        }
    }
}
