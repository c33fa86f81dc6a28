//! Asks workers where their requests stand, for `refork backtrace` and `log.slow`. The requests carry on.

use std::time::{Duration, Instant};

use super::allowance::Allowance;
use super::inquiries::{Inquiries, Step};
use super::links::Links;
use super::requests::Requests;
use crate::child_id::ChildId;
use crate::dispatch::RequestId;
use crate::front::{ExchangeId, Identity};
use crate::log;
use crate::status::{Stack, Stacks};

enum Asker {
    /// With the answer, but for the stacks of these requests.
    Command(ExchangeId, Stacks, Vec<RequestId>),
    SlowLog(RequestId, log::Event),
}

pub struct Backtraces {
    inquiries: Inquiries<Asker>,
    slow_log: Allowance,
    /// Slow requests since the last one that was logged.
    skipped: u64,
}

impl Default for Backtraces {
    fn default() -> Self {
        Self {
            inquiries: Inquiries::default(),
            slow_log: Allowance::new(Duration::from_secs(1), 10),
            skipped: 0,
        }
    }
}

impl Backtraces {
    /// Without a `stack`, the request has ended.
    pub fn settle(&mut self, worker: ChildId, request: RequestId, stack: Option<String>) {
        self.inquiries.settle(worker, request, stack);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.inquiries.deadline()
    }

    /// `running` has the worker's requests, and when each started. Returns whether it needs an order for its stacks.
    pub fn ask(
        &mut self,
        exchange: ExchangeId,
        worker: ChildId,
        running: impl Iterator<Item = (RequestId, Instant)>,
        requests: &Requests,
        links: &Links,
        now: Instant,
    ) -> bool {
        let describe = |(request, started): (RequestId, Instant)| {
            let (method, path) = requests.line(request)?;
            let request_id = requests.get(request)?.record().id();
            let age_seconds = now.saturating_duration_since(started).as_secs_f64();
            Some((request, Stack { method, path, request_id, age_seconds, backtrace: None }))
        };
        let (ids, requests): (Vec<_>, _) = running.filter_map(describe).unzip();
        let Identity { id, pid, generation } = links.identity(worker);
        let stacks = Stacks { worker: id, pid, generation, requests };
        self.inquire(worker, Asker::Command(exchange, stacks, ids.clone()), &ids, links, now)
    }

    /// Logs a slow request once its stack has come. Returns whether the worker needs an order for its stacks.
    pub fn log_slow(
        &mut self,
        worker: ChildId,
        request: RequestId,
        event: log::Event,
        links: &Links,
        now: Instant,
    ) -> bool {
        if !self.slow_log.take(now) {
            self.skipped += 1;
            return false;
        }
        let event = event.field("skipped", Some(self.skipped).filter(|&skipped| skipped > 0));
        self.skipped = 0;
        self.inquire(worker, Asker::SlowLog(request, event), &[request], links, now)
    }

    fn inquire(
        &mut self,
        worker: ChildId,
        asker: Asker,
        requests: &[RequestId],
        links: &Links,
        now: Instant,
    ) -> bool {
        self.inquiries.open(worker, asker, requests, links.can_dump(worker), now)
            && !links.signal(worker, |ready| ready.stacks_signal)
    }

    /// Takes one step if any is due, and returns the commands' answers that it has completed.
    pub fn advance(&mut self, links: &Links, now: Instant) -> Option<Vec<(ExchangeId, Stacks)>> {
        let mut answers = Vec::new();
        let (worker, mut inquiry) = match self.inquiries.next_step(now)? {
            Step::Conclude(worker, inquiry) => (worker, inquiry),
            Step::Dump(worker) => {
                links.signal(worker, |ready| ready.dump_signal);
                return Some(answers);
            }
        };
        if let Some(request) = inquiry.unanswered().filter(|_| links.can_dump(worker))
            && let Some(dump) = links.take_dump(worker)
        {
            inquiry.stacks.insert(request, dump);
        }
        for asker in inquiry.askers {
            match asker {
                Asker::Command(exchange, mut stacks, ids) => {
                    for (request, id) in stacks.requests.iter_mut().zip(ids) {
                        request.backtrace = inquiry.stacks.get(&id).cloned();
                    }
                    answers.push((exchange, stacks));
                }
                Asker::SlowLog(request, event) => {
                    event.field("backtrace", inquiry.stacks.get(&request)).emit()
                }
            }
        }
        Some(answers)
    }
}
