//! Sends the traffic over many connections: as fast as it is answered, or at a steady rate.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::tools::replay::{Answers, PrivateServer, Traffic, interrupt};

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// Each client sends its next request when it has an answer.
    Full,
    /// This many a second on average, at random moments, however the server keeps up.
    Steady(f64),
}

pub struct Tally {
    /// In microseconds, from when each request was due. A late start counts against the server.
    pub latencies: Histogram<u64>,
    pub answers: Answers,
    /// When each request that did not fail was complete, since the start.
    pub completions: Vec<Duration>,
}

/// Hands out the requests and their times, the same in every trial.
struct Timetable {
    pace: Pace,
    random: fastrand::Rng,
    next: usize,
    due: Duration,
}

impl Timetable {
    fn new(pace: Pace) -> Self {
        Self { pace, random: fastrand::Rng::with_seed(1), next: 0, due: Duration::ZERO }
    }

    fn take(&mut self, now: Duration) -> (usize, Duration) {
        let taken = match self.pace {
            Pace::Full => (self.next, now),
            Pace::Steady(rate) => {
                // Exponential gaps, as between independent visitors.
                let gap = -(1.0 - self.random.f64()).ln() / rate;
                let due = self.due;
                self.due += Duration::from_secs_f64(gap);
                (self.next, due)
            }
        };
        self.next += 1;
        taken
    }
}

/// Sends for `length`, and returns when what was sent has been answered or has timed out.
pub fn run(server: &PrivateServer, traffic: &Traffic, clients: usize, pace: Pace, length: Duration) -> Tally {
    let timetable = Mutex::new(Timetable::new(pace));
    let tally = Mutex::new(Tally {
        latencies: Histogram::new(3).expect("3 digits are allowed"),
        answers: Answers::default(),
        completions: Vec::new(),
    });
    let start = Instant::now();
    let send_until_the_end = || {
        let mut client = server.client(traffic);
        loop {
            let (index, due) = timetable.lock().expect("no panic").take(start.elapsed());
            if due.max(start.elapsed()) >= length || interrupt::sleep_until(start + due).is_err() {
                return;
            }
            let outcome = client.send(&traffic.requests[index % traffic.requests.len()]);
            let end = start.elapsed();
            let mut tally = tally.lock().expect("no panic");
            // The histogram grows to fit any value.
            let _ = tally.latencies.record((end - due).as_micros() as u64);
            tally.answers.add(&outcome);
            if !outcome.is_failure() {
                tally.completions.push(end);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..clients {
            scope.spawn(send_until_the_end);
        }
    });
    tally.into_inner().expect("no panic")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_timetable_keeps_its_rate_however_late_it_is_read() {
        let times = |now| {
            let mut timetable = Timetable::new(Pace::Steady(100.0));
            (0..10_000).map(|_| timetable.take(now).1).collect::<Vec<_>>()
        };
        let on_time = times(Duration::ZERO);
        assert_eq!(on_time, times(Duration::from_secs(500)));
        assert!((97.0..103.0).contains(&on_time[9_999].as_secs_f64()));
    }
}
