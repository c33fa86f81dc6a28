//! Keeps track of the workers that have been asked for their stacks. Does no I/O.
//!
//! Whoever asks while a worker has not yet answered shares that answer.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::child_id::ChildId;
use crate::dispatch::RequestId;

/// A worker that is silent for this long is taken to be in native code, and is asked for a dump.
const NATIVE_AFTER: Duration = Duration::from_millis(400);
const DUMP_TAKES: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Inquiry<Asker> {
    pub askers: Vec<Asker>,
    pub stacks: FxHashMap<RequestId, String>,
    /// Those that still run, and whose stacks have not come.
    missing: Vec<RequestId>,
    deadline: Instant,
    may_dump: bool,
}

pub enum Step<Asker> {
    Dump(ChildId),
    Conclude(ChildId, Inquiry<Asker>),
}

pub struct Inquiries<Asker>(FxHashMap<ChildId, Inquiry<Asker>>);

impl<Asker> Default for Inquiries<Asker> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Asker> Inquiries<Asker> {
    /// Returns whether the worker has to be asked, since nobody is waiting for one of these `requests` yet.
    pub fn open(
        &mut self,
        worker: ChildId,
        asker: Asker,
        requests: &[RequestId],
        can_dump: bool,
        now: Instant,
    ) -> bool {
        let inquiry = self.0.entry(worker).or_insert_with(|| Inquiry {
            askers: Vec::new(),
            stacks: FxHashMap::default(),
            missing: Vec::new(),
            deadline: now + if can_dump { NATIVE_AFTER } else { PATIENCE },
            may_dump: can_dump,
        });
        inquiry.askers.push(asker);
        let is_new = |request: &&RequestId| {
            !inquiry.missing.contains(request) && !inquiry.stacks.contains_key(request)
        };
        let new: Vec<_> = requests.iter().filter(is_new).copied().collect();
        inquiry.missing.extend(&new);
        !new.is_empty()
    }

    /// Without a `stack`, the request has ended.
    pub fn settle(&mut self, worker: ChildId, request: RequestId, stack: Option<String>) {
        if let Some(inquiry) = self.0.get_mut(&worker)
            && let Some(at) = inquiry.missing.iter().position(|&missing| missing == request)
        {
            inquiry.missing.swap_remove(at);
            inquiry.stacks.extend(stack.map(|stack| (request, stack)));
        }
    }

    pub fn next_step(&mut self, now: Instant) -> Option<Step<Asker>> {
        let (&worker, inquiry) =
            self.0.iter_mut().find(|(_, it)| it.missing.is_empty() || now >= it.deadline)?;
        if !inquiry.missing.is_empty() && std::mem::take(&mut inquiry.may_dump) {
            inquiry.deadline = now + DUMP_TAKES;
            return Some(Step::Dump(worker));
        }
        self.0.remove(&worker).map(|inquiry| Step::Conclude(worker, inquiry))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.values().map(|inquiry| inquiry.deadline).min()
    }
}

impl<Asker> Inquiry<Asker> {
    /// The request that a dump is about, if the worker has told nothing itself.
    pub fn unanswered(&self) -> Option<RequestId> {
        self.missing.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: ChildId = ChildId(1);

    #[test]
    fn askers_share_an_answer_which_is_whole_once_each_request_has_a_stack_or_has_ended() {
        let (mut inquiries, now) = (Inquiries::default(), Instant::now());
        assert!(inquiries.open(WORKER, 'a', &[7, 8], false, now));
        assert!(!inquiries.open(WORKER, 'b', &[8], false, now));
        inquiries.settle(WORKER, 7, Some("here".into()));
        inquiries.settle(WORKER, 9, Some("not asked for".into()));
        assert!(inquiries.next_step(now).is_none());
        inquiries.settle(WORKER, 8, None);
        let Some(Step::Conclude(_, inquiry)) = inquiries.next_step(now) else { panic!("not concluded") };
        assert_eq!((inquiry.askers, inquiry.stacks.into_keys().collect()), (vec!['a', 'b'], vec![7]));
    }

    #[test]
    fn a_silent_worker_is_asked_for_a_dump_and_then_given_up() {
        let (mut inquiries, now) = (Inquiries::default(), Instant::now());
        inquiries.open(WORKER, (), &[7], true, now);
        assert!(matches!(inquiries.next_step(now + NATIVE_AFTER), Some(Step::Dump(WORKER))));
        assert!(inquiries.next_step(now + NATIVE_AFTER).is_none());
        let last = inquiries.next_step(inquiries.deadline().unwrap());
        assert!(matches!(last, Some(Step::Conclude(_, inquiry)) if inquiry.unanswered() == Some(7)));
    }
}
