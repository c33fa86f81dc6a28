//! The name by which every part of the monitor knows a mold or a worker.

/// Never reused, unlike a pid.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct ChildId(pub u32);
