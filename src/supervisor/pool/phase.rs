//! Where a pool is on its way from one mold to the next.
//!
//! ```text
//!    ┌─ a boot → Warming ─┬──────────────┐
//!    │                    ↓              ↓
//! Serving ─ a refork → Promoting ───→ Rolling → Serving
//! ```
//!
//! Whatever fails or is cancelled leads back to `Serving`, or to the warm-up that it was part of.

use super::promotion::Promotion;
use super::roll::Roll;
use super::warm_up::WarmUp;

#[derive(Default)]
pub enum Phase {
    #[default]
    Serving,
    /// One worker of a fresh boot warms up, while any others serve on as they were.
    Warming(Box<WarmUp>),
    /// A worker is becoming a mold. It may be the one that a warm-up has warmed.
    Promoting(Box<Promotion>, Option<Box<WarmUp>>),
    /// The workers are being replaced, or the new ones are on probation.
    Rolling(Box<Roll>),
}

impl Phase {
    pub fn is_serving(&self) -> bool {
        matches!(self, Self::Serving)
    }

    pub fn warm_up(&self) -> Option<&WarmUp> {
        if let Self::Warming(warm_up) | Self::Promoting(_, Some(warm_up)) = self {
            Some(warm_up)
        } else {
            None
        }
    }

    pub fn warm_up_mut(&mut self) -> Option<&mut WarmUp> {
        if let Self::Warming(warm_up) | Self::Promoting(_, Some(warm_up)) = self {
            Some(warm_up)
        } else {
            None
        }
    }

    pub fn promotion(&self) -> Option<&Promotion> {
        if let Self::Promoting(promotion, _) = self { Some(promotion) } else { None }
    }

    pub fn roll(&self) -> Option<&Roll> {
        if let Self::Rolling(roll) = self { Some(roll) } else { None }
    }

    /// The pool is serving or warming.
    pub fn begin_promotion(&mut self, promotion: Promotion) {
        *self = Self::Promoting(promotion.into(), self.take_warm_up());
    }

    pub fn take_promotion(&mut self) -> Option<Box<Promotion>> {
        match std::mem::take(self) {
            Self::Promoting(promotion, warm_up) => {
                *self = warm_up.map_or(Self::Serving, Self::Warming);
                Some(promotion)
            }
            other => self.put_back(other),
        }
    }

    pub fn take_warm_up(&mut self) -> Option<Box<WarmUp>> {
        match std::mem::take(self) {
            Self::Warming(warm_up) => Some(warm_up),
            other => self.put_back(other),
        }
    }

    pub fn take_roll(&mut self) -> Option<Box<Roll>> {
        match std::mem::take(self) {
            Self::Rolling(roll) => Some(roll),
            other => self.put_back(other),
        }
    }

    fn put_back<T>(&mut self, phase: Self) -> Option<T> {
        *self = phase;
        None
    }
}
