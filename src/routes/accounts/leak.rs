//! Tells a route that leaks from one that warms up: its requests go on keeping memory, at a steady rate.

const MIB: u64 = 1 << 20;
/// A spell ends once it has kept this much, in at least so many requests.
const SPELL_BYTES: u64 = MIB;
const SPELL_REQUESTS: u64 = 6;
/// Collections of young garbage leave a few kilobytes behind with no leak.
const LEAST_RATE: u64 = 32 << 10;
/// How many times higher than the last spell's rate an earlier one's may be.
const SLOWING: u64 = 3;

#[derive(Clone, Copy, Default)]
struct Spell {
    bytes: u64,
    requests: u64,
    /// What its largest request kept.
    most: u64,
}

#[derive(Default)]
pub struct Leak {
    /// Bytes a request in the last spells, oldest first.
    rates: [u64; 4],
    open: Spell,
    /// What the last requests kept.
    last: [u64; 5],
}

impl Leak {
    pub fn record(&mut self, bytes: u64) {
        self.last.rotate_left(1);
        self.last[4] = bytes;
        let Spell { bytes: sum, requests, most } = self.open;
        self.open = Spell { bytes: sum.saturating_add(bytes), requests: requests + 1, most: most.max(bytes) };
        let Spell { bytes, requests, most } = self.open;
        // Without the largest, since one load is no leak however large it is.
        let (steady, rate) = (bytes - most, (bytes - most) / (requests - 1).max(1));
        let has_stopped = requests >= 4 * SPELL_BYTES / self.rates[3].clamp(LEAST_RATE, SPELL_BYTES / 4);
        if steady >= SPELL_BYTES && requests >= SPELL_REQUESTS || has_stopped {
            self.rates.rotate_left(1);
            (self.rates[3], self.open) = (rate, Spell::default());
        }
    }

    /// The median of what the last requests kept.
    pub fn usual(&self) -> u64 {
        let mut last = self.last;
        *last.select_nth_unstable(2).1
    }

    pub fn bytes_per_request(&self) -> Option<u64> {
        let is_steady = |&rate: &u64| rate >= LEAST_RATE && rate / SLOWING <= self.rates[3];
        self.rates.iter().all(is_steady).then(|| self.rates.iter().map(|rate| rate / 4).sum())
    }
}
