//! Ends requests that the app will not answer, and accounts for them.

use super::Monitor;
use crate::dispatch::{Rejection, RequestId};
use crate::log;
use crate::loss::Loss;

impl Monitor {
    pub(super) fn reject(&mut self, request: RequestId, rejection: Rejection) {
        let (loss, status, cause) = match rejection {
            Rejection::QueueFull => {
                (Loss::QueueLength, 503, "too many requests are waiting (limits.queue_length)")
            }
            Rejection::QueueTooOld => {
                (Loss::QueueAge, 503, "the request waited too long for a worker (limits.queue_age)")
            }
            Rejection::ShuttingDown => (Loss::Shutdown, 503, "the server is stopping"),
            Rejection::ClientGone => (Loss::ClientGone, 503, "the client has gone"),
            Rejection::WorkerDied => (Loss::WorkerDied, 502, "the worker died while it ran the request"),
        };
        match self.requests.get(request).map(|pending| (pending.record.worker(), pending.ended)) {
            Some((Some(worker), false)) => {
                self.record_loss(
                    loss,
                    request,
                    &format!("a request was lost with {}", self.supervisor.name(worker)),
                );
            }
            Some((None, _)) => self.record_loss(loss, request, &format!("a request was not run: {cause}")),
            _ => {}
        }
        self.fail_request(request, status, cause);
        self.release_request(request);
    }

    pub(super) fn record_loss(&mut self, loss: Loss, request: RequestId, message: &str) {
        let Some(pending) = self.requests.get(request).filter(|it| it.errand.is_none()) else { return };
        let (worker, waited) = (pending.record.worker(), pending.record.waited(self.clock.now));
        // Left out, these would make the wait look shorter just when it is longest.
        if let (None, Some(metrics)) = (worker, &self.metrics) {
            metrics.queued(pending.pool, waited);
        }
        self.losses.record(loss, self.clock.now, message, |event: log::Event| {
            let event = match worker {
                Some(worker) => self.supervisor.describe(event, worker),
                None => {
                    event.field("pool", &self.releases.running(&self.supervisor).pools[pending.pool].name)
                }
            };
            self.requests.describe(event, request).field("queue_seconds", waited.as_micros() as f64 / 1e6)
        });
    }
}
