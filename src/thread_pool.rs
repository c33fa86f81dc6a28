//! A few threads for work that can block, such as writing a file or reading another process's memory map.
//!
//! A thread that hangs in the kernel cannot be had back. So each kind of job has a share of the
//! threads, and a job that is overdue is given up: its sequel runs without a result.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use mio::Waker;

const THREADS_PER_KIND: usize = 4;
/// With those whose jobs were given up, and that may never return.
const MOST_THREADS_PER_KIND: usize = 16;
/// Counted from when the job is asked for.
const PATIENCE: Duration = Duration::from_secs(10);

/// Why a job has no result.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Lost {
    #[error("it did not finish within {} s", PATIENCE.as_secs())]
    Overdue,
    #[error("it panicked")]
    Panicked,
}

type Output = Result<Box<dyn Any + Send>, Lost>;
type Work = Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>;
type Sequel<Owner> = Box<dyn FnOnce(&mut Owner, Output)>;
/// A thread ends when this is dropped.
type Thread = Sender<(u64, Work)>;

struct Job<Owner> {
    number: u64,
    kind: &'static str,
    deadline: Instant,
    /// None once it has been given up.
    sequel: Option<Sequel<Owner>>,
}

/// A job whose sequel is due.
pub struct Ended<Owner> {
    kind: &'static str,
    sequel: Sequel<Owner>,
    output: Output,
}

impl<Owner> Ended<Owner> {
    /// The job's kind and why it has no result, if it has none.
    pub fn lost(&self) -> Option<(&'static str, Lost)> {
        self.output.as_ref().err().map(|&lost| (self.kind, lost))
    }

    pub fn run_sequel(self, owner: &mut Owner) {
        (self.sequel)(owner, self.output);
    }
}

pub struct ThreadPool<Owner> {
    /// By kind, oldest first.
    waiting: BTreeMap<&'static str, VecDeque<(Job<Owner>, Work)>>,
    running: Vec<(Job<Owner>, Thread)>,
    idle: Vec<Thread>,
    outbox: Sender<(u64, Output)>,
    outputs: Receiver<(u64, Output)>,
    waker: Arc<Waker>,
    last_number: u64,
    now: Instant,
}

impl<Owner> ThreadPool<Owner> {
    /// `waker` is woken whenever a job ends.
    pub fn new(waker: Arc<Waker>, now: Instant) -> Self {
        let (outbox, outputs) = channel();
        let (waiting, running, idle) = Default::default();
        Self { waiting, running, idle, outbox, outputs, waker, last_number: 0, now }
    }

    /// Runs `work` on a thread, and then `sequel` in the owner's loop, exactly once. Jobs may end
    /// in any order. `kind` completes "gave up ..." in the log, as in "measuring memory".
    pub fn run<T: Send + 'static>(
        &mut self,
        kind: &'static str,
        work: impl FnOnce() -> T + Send + 'static,
        sequel: impl FnOnce(&mut Owner, Result<T, Lost>) + 'static,
    ) {
        let sequel: Sequel<Owner> = Box::new(move |owner, output| {
            sequel(owner, output.map(|result| *result.downcast().expect("`work` returned this type")))
        });
        self.last_number += 1;
        let job = Job { number: self.last_number, kind, deadline: self.now + PATIENCE, sequel: Some(sequel) };
        self.waiting.entry(kind).or_default().push_back((job, Box::new(move || Box::new(work()))));
        self.start_jobs();
    }

    /// Call it when woken, and at least once a second.
    pub fn advance(&mut self, now: Instant) -> Vec<Ended<Owner>> {
        self.now = now;
        let mut ended = Vec::new();
        if self.running.is_empty() && self.waiting.is_empty() {
            return ended;
        }
        let mut end = |job: &mut Job<Owner>, output| {
            ended.extend(job.sequel.take().map(|sequel| Ended { kind: job.kind, sequel, output }));
        };
        for (number, output) in self.outputs.try_iter() {
            if let Some(place) = self.running.iter().position(|(job, _)| job.number == number) {
                let (mut job, thread) = self.running.swap_remove(place);
                end(&mut job, output);
                self.idle.push(thread);
            }
        }
        for (job, _) in self.running.iter_mut().filter(|(job, _)| now >= job.deadline) {
            end(job, Err(Lost::Overdue));
        }
        for queue in self.waiting.values_mut() {
            while queue.front().is_some_and(|(job, _)| now >= job.deadline)
                && let Some((mut job, _)) = queue.pop_front()
            {
                end(&mut job, Err(Lost::Overdue));
            }
        }
        self.start_jobs();
        ended
    }

    fn start_jobs(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|kind, queue| {
            while !queue.is_empty()
                && self.has_share(kind)
                && let Some(thread) = self.free_thread()
                && let Some((job, work)) = queue.pop_front()
            {
                let _ = thread.send((job.number, work));
                self.running.push((job, thread));
            }
            !queue.is_empty()
        });
        self.waiting = waiting;
    }

    fn has_share(&self, kind: &str) -> bool {
        let of_its_kind = || self.running.iter().filter(|(job, _)| job.kind == kind);
        of_its_kind().count() < MOST_THREADS_PER_KIND
            && of_its_kind().filter(|(job, _)| job.sequel.is_some()).count() < THREADS_PER_KIND
    }

    /// None if the system has no room for another.
    fn free_thread(&mut self) -> Option<Thread> {
        self.idle.pop().or_else(|| {
            let (thread, inbox) = channel::<(u64, Work)>();
            let (outbox, waker) = (self.outbox.clone(), self.waker.clone());
            let serve = move || {
                for (number, work) in inbox {
                    let output = catch_unwind(AssertUnwindSafe(work)).map_err(|_| Lost::Panicked);
                    let _ = outbox.send((number, output));
                    let _ = waker.wake();
                }
            };
            std::thread::Builder::new().name("helper".into()).spawn(serve).ok().map(|_| thread)
        })
    }
}

#[cfg(test)]
mod tests {
    use mio::{Events, Poll, Token};

    use super::*;

    type Results = Vec<Result<u32, Lost>>;

    struct Rig {
        poll: Poll,
        pool: ThreadPool<Results>,
        start: Instant,
    }

    impl Rig {
        fn new() -> Self {
            let (poll, start) = (Poll::new().unwrap(), Instant::now());
            Self {
                pool: ThreadPool::new(Arc::new(Waker::new(poll.registry(), Token(0)).unwrap()), start),
                poll,
                start,
            }
        }

        /// The job ends when the sender is dropped.
        fn block(&mut self, kind: &'static str) -> Sender<u32> {
            let (sender, receiver) = channel();
            self.pool.run(kind, move || receiver.recv().unwrap_or(0), Vec::push);
            sender
        }

        fn results_at(&mut self, now: Instant) -> Results {
            let mut results = Vec::new();
            self.pool.advance(now).into_iter().for_each(|ended| ended.run_sequel(&mut results));
            results
        }

        fn next_results(&mut self, now: Instant) -> Results {
            let mut events = Events::with_capacity(1);
            self.poll.poll(&mut events, Some(Duration::from_secs(60))).unwrap();
            assert!(!events.is_empty(), "no job ended");
            self.results_at(now)
        }
    }

    #[test]
    fn stuck_jobs_take_only_their_share_and_are_given_up_once() {
        let mut rig = Rig::new();
        let mut stuck: Vec<_> = (0..20).map(|_| rig.block("reading")).collect();
        assert_eq!(rig.pool.running.len(), THREADS_PER_KIND);
        rig.pool.run("measuring", || 7, Vec::push);
        assert_eq!(rig.next_results(rig.start), [Ok(7)]);
        let late = rig.start + PATIENCE;
        assert_eq!(rig.results_at(late), [Err(Lost::Overdue); 20]);

        rig.pool.run("reading", || 8, Vec::push);
        assert_eq!(rig.next_results(late), [Ok(8)]);
        stuck.remove(0);
        assert_eq!(rig.next_results(late), []);

        for round in 2..10 {
            stuck.extend((0..20).map(|_| rig.block("reading")));
            rig.results_at(rig.start + round * PATIENCE);
        }
        assert_eq!(rig.pool.running.len(), MOST_THREADS_PER_KIND);
    }

    #[test]
    fn a_panic_costs_only_its_job() {
        let mut rig = Rig::new();
        rig.pool.run("measuring", || panic!("an odd line"), Vec::push);
        assert_eq!(rig.next_results(rig.start), [Err(Lost::Panicked)]);
        rig.pool.run("measuring", || 7, Vec::push);
        assert_eq!(rig.next_results(rig.start), [Ok(7)]);
    }
}
