//! One pool's queue, and its workers in the order in which they get requests.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::duty::Specialists;
use super::job::Arrival;
use super::warm_up::{Advice, WarmUp};
use super::worker::{Listing, Room};
use super::{RequestId, Usage};
use crate::child_id::ChildId;

/// Sending ahead saves a worker some microseconds of sleep, which matters only below this.
const VERY_SHORT: Duration = Duration::from_micros(500);
/// The longest that a request waits for a better worker than the one that it could have at once.
const BRIEF: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Rules {
    pub paths: Vec<String>,
    pub queue_length: usize,
    pub queue_age: Option<Duration>,
    pub request_timeout: Option<Duration>,
    pub stream_idle: Option<Duration>,
    pub blocked_after: Duration,
    /// Body bytes of one response that may wait for the client.
    pub window: u64,
    pub collects: bool,
}

impl Rules {
    /// The length of the longest prefix that covers `path`. `/api` covers `/api/x`, but not `/apiary`.
    pub(super) fn claim(&self, path: &[u8]) -> Option<usize> {
        let prefixes = self.paths.iter().map(|prefix| prefix.trim_end_matches('/').as_bytes());
        prefixes
            .filter(|prefix| matches!(path.strip_prefix(*prefix), Some([] | [b'/', ..])))
            .map(<[u8]>::len)
            .max()
    }
}

type Rank = (Room, usize, Reverse<u64>, ChildId);

pub struct Pool {
    pub rules: Rules,
    pub queue: VecDeque<Arrival>,
    pub usage: Usage,
    pub baseline: Option<ChildId>,
    pub specialists: Specialists,
    pub warm_up: WarmUp,
    pub last_collection: Option<Instant>,
    /// Workers that run a request or collect, open or not.
    pub awake: usize,
    cpus: usize,
    /// Every open worker, best first.
    ranks: BTreeSet<Rank>,
    holding_ahead: BTreeSet<ChildId>,
    brisk: usize,
    collecting: usize,
}

impl Pool {
    pub fn new(rules: Rules, cpus: usize) -> Self {
        Self {
            rules,
            queue: VecDeque::new(),
            usage: Usage::default(),
            baseline: None,
            specialists: Specialists::default(),
            warm_up: WarmUp::default(),
            last_collection: None,
            awake: 0,
            cpus,
            ranks: BTreeSet::new(),
            holding_ahead: BTreeSet::new(),
            brisk: 0,
            collecting: 0,
        }
    }

    pub fn relist(&mut self, id: ChildId, before: Option<Listing>, after: Option<Listing>) {
        if before == after {
            return;
        }
        let rank = |listing: Listing| (listing.room, listing.jobs, Reverse(listing.last_used), id);
        if let Some(before) = before {
            self.ranks.remove(&rank(before));
            self.brisk -= usize::from(before.brisk);
            self.collecting -= usize::from(before.collecting);
        }
        if let Some(after) = after {
            self.ranks.insert(rank(after));
            self.brisk += usize::from(after.brisk);
            self.collecting += usize::from(after.collecting);
        }
        match [before, after].map(|listing| listing.is_some_and(|listing| listing.holds_ahead)) {
            [false, true] => drop(self.holding_ahead.insert(id)),
            [true, false] => drop(self.holding_ahead.remove(&id)),
            _ => {}
        }
    }

    /// The worker for the oldest request, if any should get it now.
    pub fn choose(&self, oldest: Arrival, now: Instant, random: &mut fastrand::Rng) -> Option<ChildId> {
        if self.has_enough_awake() && now < oldest.arrived + BRIEF && self.can_hold(oldest, now) {
            let first_ahead = (Room::Ahead, 0, Reverse(u64::MAX), ChildId(0));
            return self
                .ranks
                .range(first_ahead..)
                .next()
                .filter(|rank| rank.0 == Room::Ahead)
                .map(|rank| rank.3);
        }
        let &(room, _, _, best) = self.ranks.first()?;
        match (room, self.baseline) {
            (Room::Free | Room::Cold, Some(baseline)) => {
                let wants_baseline = random.bool();
                let mut free = self.ranks.iter().take_while(|rank| rank.0 <= Room::Cold).map(|rank| rank.3);
                Some(free.find(|&id| (id == baseline) == wants_baseline).unwrap_or(best))
            }
            (Room::Free | Room::Cold, None) => Some(best),
            (Room::Ahead, _) => self.has_very_short_requests().then_some(best),
            (Room::None, _) => None,
        }
    }

    fn has_very_short_requests(&self) -> bool {
        self.usage.typical_wall().is_some_and(|wall| wall < VERY_SHORT)
    }

    /// Whether waking another worker would cost more than the request, and find no CPU to run on.
    fn has_enough_awake(&self) -> bool {
        self.baseline.is_none()
            && self.has_very_short_requests()
            && self.brisk >= self.usage.requests_to_fill(self.cpus)
    }

    /// Whether the oldest request does better to wait than to take the best worker that there is now.
    pub fn advise(&mut self, oldest: Arrival, now: Instant) -> Advice {
        let Some(&(room, jobs, ..)) = self.ranks.first() else { return Advice::Wake };
        let would_share = room == Room::Free && jobs > 0;
        if !(would_share || room == Room::Cold) || !self.can_hold(oldest, now) {
            return Advice::Wake;
        }
        let soon_idle = self.collecting > 0 && self.last_collection.is_some_and(|began| now < began + BRIEF);
        if would_share && soon_idle { Advice::Hold } else { self.warm_up.advise(oldest.arrived, now) }
    }

    /// Whether the oldest request can wait longer with nothing being refused for it.
    pub fn can_hold(&self, oldest: Arrival, now: Instant) -> bool {
        self.queue.len() <= self.rules.queue_length
            && self.rules.queue_age.is_none_or(|age| now < oldest.arrived + age / 2)
    }

    pub fn has_sent_ahead(&self) -> bool {
        !self.holding_ahead.is_empty()
    }

    /// A worker with requests waiting behind it, while another could run them.
    pub fn worth_recalling(&self) -> Option<ChildId> {
        let holder = self.holding_ahead.first().copied().filter(|_| !self.has_enough_awake())?;
        self.ranks.first().is_some_and(|rank| rank.0 <= Room::Cold).then_some(holder)
    }

    /// Never more than half of the workers at once, and so never the only one.
    pub fn may_collect(&self) -> bool {
        self.rules.collects && self.collecting < self.ranks.len() / 2
    }

    /// Puts a recalled request back where its age places it.
    pub fn requeue(&mut self, arrival: Arrival) {
        let at = self.queue.partition_point(|queued| queued.arrived < arrival.arrived);
        self.queue.insert(at, arrival);
    }

    pub fn pop_expired(&mut self, now: Instant) -> Option<RequestId> {
        let expiry = self.queue.front()?.arrived + self.rules.queue_age?;
        (now >= expiry).then(|| self.queue.pop_front())?.map(|arrival| arrival.request)
    }
}
