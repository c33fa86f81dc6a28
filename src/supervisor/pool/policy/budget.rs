//! Keeps automatic reforks from taking more memory than plain preforking would, even for a moment.
//!
//! Until its first refork a pool is plain preforking, which shows what a worker takes there. A refork adds a mold,
//! and its new workers soon copy the pages that every request writes. With few workers that can be more than it wins.

/// By one part in this many, or by this much, a pool may pass its budget.
const TOLERANCE: u64 = 20;
const TRIFLE: u64 = 10 << 20;
/// No worker leaves early to make room for less.
const NEGLIGIBLE: u64 = 6 << 20;
/// A fresh worker copies at most about this many tenths of what a warm one has.
const COPIED_AGAIN: u64 = 7;

/// A pool's memory, as just measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// But for what spare workers have to themselves.
    pub pss: u64,
    /// The workers that have served: how many, and their private memory together.
    pub workers: u64,
    pub private: u64,
    /// Those that have not.
    pub spare: u64,
    /// Of the candidate.
    pub own_private: u64,
    pub resident: u64,
    /// What a warm worker has copied from the mold. A fresh one is likely to do so again, unless a JIT's warm-up did it.
    pub copied: Option<u64>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Room {
    Ample,
    /// Each old worker has to leave before a new one serves.
    Tight,
    None,
}

#[derive(Default)]
pub struct Budget {
    /// At the first refork.
    plain: Option<Usage>,
    /// The private memory of a fresh worker that has settled.
    fresh: Option<u64>,
    /// The resident size of the worker that was last promoted.
    resident: u64,
}

impl Budget {
    pub fn settled(&mut self, private: u64) {
        self.fresh = Some(private);
    }

    /// For a refork that is due. `is_first` if its workers are forks of the boot.
    pub fn room(&mut self, now: Usage, is_first: bool) -> Room {
        if is_first {
            self.plain = Some(now);
        }
        let room = if is_first || self.pays(now) { self.beside_plain(now, is_first) } else { Room::None };
        if room != Room::None {
            self.resident = now.resident;
        }
        room
    }

    /// A new mold and the first new worker come before any old one leaves. To win less than that only raises the peak.
    fn pays(&self, now: Usage) -> bool {
        let Some(fresh) = self.fresh else { return true };
        let grown = now.private.saturating_sub(now.workers * fresh);
        // A fresh worker may have loaded that before it settled.
        let loaded = now.resident.saturating_sub(self.resident) * (now.workers + now.spare);
        2 * fresh <= grown.max(loaded).max(NEGLIGIBLE)
    }

    fn beside_plain(&self, now: Usage, is_first: bool) -> Room {
        let Some(plain) = self.plain else { return Room::Ample };
        // What the app has gained since, each worker would have gained for itself.
        // And the others would have caught up with the warmest.
        let warmed = if is_first { plain.private / plain.workers.max(1) } else { plain.own_private };
        let each = warmed + now.resident.saturating_sub(plain.resident);
        let budget = plain.pss.saturating_sub(plain.private) + now.workers * each;
        let most = budget + (budget / TOLERANCE).max(TRIFLE);
        let expected = now.copied.map(|copied| copied.min(each * COPIED_AGAIN / 10));
        let fresh = if is_first { expected } else { self.fresh.max(expected) };
        // The old mold stays for the trial.
        let shared = now.pss.saturating_sub(now.private) + now.own_private;
        let afterwards = |fresh| shared + (now.workers + now.spare) * fresh;
        if fresh.is_some_and(|fresh| afterwards(fresh) > most.max(now.pss) + now.spare * each) {
            return Room::None;
        }
        // The promoted worker and the first new one both copy pages, before any old worker has left.
        let fresh = fresh.unwrap_or(each / 2);
        let copied = expected.unwrap_or(fresh) + fresh;
        if copied <= NEGLIGIBLE || now.pss + copied <= budget {
            Room::Ample
        } else if is_first
            || copied <= TRIFLE
            || now.pss + copied <= budget.max(now.pss) + now.private / now.workers.max(1)
        {
            Room::Tight
        } else {
            Room::None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn usage(workers: u64, shared: u64, each: u64) -> Usage {
        let (pss, private) = ((shared + workers * each) * MIB, workers * each * MIB);
        Usage { pss, workers, private, own_private: each * MIB, ..Usage::default() }
    }

    /// After a first refork of workers that took 100 MiB each.
    fn after_first_refork(workers: u64, fresh: u64) -> Budget {
        let mut budget = Budget::default();
        assert_eq!(budget.room(usage(workers, 200, 100), true), Room::Tight);
        budget.settled(fresh * MIB);
        budget
    }

    fn second_refork(workers: u64, fresh: u64, each: u64) -> Room {
        after_first_refork(workers, fresh).beside_plain(usage(workers, 240, each), false)
    }

    #[test]
    fn a_later_refork_must_win_what_it_takes_for_a_moment() {
        let room = |each, loaded| {
            let now = Usage { resident: loaded * MIB, ..usage(8, 240, each) };
            after_first_refork(8, 20).room(now, false)
        };
        assert_eq!([room(24, 4), room(25, 0), room(20, 5)], [Room::None, Room::Ample, Room::Ample]);
    }

    #[test]
    fn a_refork_has_the_room_that_earlier_ones_have_won() {
        let rooms = [second_refork(8, 30, 30), second_refork(2, 50, 55), second_refork(2, 80, 80)];
        assert_eq!(rooms, [Room::Ample, Room::Tight, Room::None]);
    }

    #[test]
    fn workers_that_have_grown_are_worth_a_refork_again() {
        assert_eq!(second_refork(2, 80, 200), Room::Tight);
    }

    #[test]
    fn few_workers_that_would_copy_the_same_pages_again_are_left_alone() {
        let first = |workers, copied| {
            let now = Usage { copied: Some(copied * MIB), ..usage(workers, 130, 60) };
            Budget::default().room(now, true)
        };
        assert_eq!([first(2, 45), first(4, 45), first(2, 20)], [Room::None, Room::Tight, Room::Tight]);
    }

    #[test]
    fn spare_workers_count_as_if_load_had_woken_them() {
        let first = |spare| {
            let now = Usage { spare, copied: Some(45 * MIB), ..usage(1, 130, 60) };
            Budget::default().room(now, true)
        };
        assert_eq!([first(1), first(3)], [Room::None, Room::Tight]);
    }

    #[test]
    fn a_later_refork_is_left_out_if_one_worker_less_would_not_make_room_for_it() {
        assert_eq!([second_refork(4, 75, 90), second_refork(4, 40, 90)], [Room::None, Room::Tight]);
    }

    #[test]
    fn a_small_app_is_not_held_to_it() {
        assert_eq!(Budget::default().room(usage(2, 20, 5), true), Room::Ample);
    }
}
