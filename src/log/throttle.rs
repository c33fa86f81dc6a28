//! Keeps events that clients or a lasting fault can repeat from flooding the log.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Event;

const INTERVAL: Duration = Duration::from_secs(10);

/// The first event of a kind is written at once. Of those that follow, one is written in each
/// interval, and its `times` says how many it stands for.
#[derive(Default)]
pub struct Throttle {
    /// By the event's name and its cause.
    kinds: FxHashMap<(&'static str, &'static str), Held>,
}

struct Held {
    until: Instant,
    times: u64,
    /// The first of those that wait.
    event: Option<Event>,
}

impl Throttle {
    /// `make` is called only for an event that will be written.
    pub fn emit(
        &mut self,
        name: &'static str,
        cause: &'static str,
        now: Instant,
        make: impl FnOnce() -> Event,
    ) {
        self.admit((name, cause), now, make).into_iter().for_each(Event::emit);
    }

    /// Writes the events whose interval has ended.
    pub fn tick(&mut self, now: Instant) {
        if !self.kinds.is_empty() {
            self.release(now).into_iter().for_each(Event::emit);
        }
    }

    fn admit(
        &mut self,
        kind: (&'static str, &'static str),
        now: Instant,
        make: impl FnOnce() -> Event,
    ) -> Option<Event> {
        let Some(held) = self.kinds.get_mut(&kind) else {
            self.kinds.insert(kind, Held { until: now + INTERVAL, times: 0, event: None });
            return Some(make());
        };
        held.times += 1;
        held.event.get_or_insert_with(make);
        None
    }

    fn release(&mut self, now: Instant) -> Vec<Event> {
        let mut due = Vec::new();
        self.kinds.retain(|_, held| {
            if now < held.until {
                return true;
            }
            let Some(event) = held.event.take() else { return false };
            due.push(event.field("times", std::mem::take(&mut held.times)));
            held.until = now + INTERVAL;
            true
        });
        due
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        if let Some(last) = self.kinds.values().map(|held| held.until).max() {
            self.tick(last);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::log::{Format, warn};

    #[test]
    fn repeats_are_counted_and_written_once_in_an_interval() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let event = || warn("shed", "shed");
        let written = (0..1000).filter_map(|_| throttle.admit(("shed", "full"), start, event)).count();
        assert_eq!(written, 1);
        assert!(throttle.admit(("shed", "old"), start, event).is_some());
        assert!(throttle.release(start + INTERVAL / 2).is_empty());
        let [summary] = &throttle.release(start + INTERVAL)[..] else { panic!("not one summary") };
        assert!(summary.render(Format::Text, SystemTime::now()).ends_with("times=999\n"));
        assert!(throttle.release(start + 2 * INTERVAL).is_empty());
        assert!(throttle.admit(("shed", "full"), start + 2 * INTERVAL, event).is_some());
    }
}
