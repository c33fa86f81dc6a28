//! Memory that many connections draw on together.

use std::cell::Cell;
use std::rc::Rc;

pub struct Budget {
    limit: u64,
    used: Rc<Cell<u64>>,
}

/// One connection's part, which is given back when this is dropped.
#[derive(Default)]
pub struct Share {
    bytes: u64,
    used: Rc<Cell<u64>>,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: Rc::default() }
    }

    /// Makes `share` that large, also if it was of the budget before a reload. Returns false if it has
    /// grown past the limit. One that is alone may, so the limit need not follow that of a single message.
    pub fn resize(&self, share: &mut Share, bytes: u64) -> bool {
        let has_grown = bytes > share.bytes;
        *share = Share { bytes, used: self.used.clone() };
        let others = self.used.get();
        self.used.set(others + bytes);
        !has_grown || others == 0 || others + bytes <= self.limit
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.set(self.used.get() - self.bytes);
    }
}
