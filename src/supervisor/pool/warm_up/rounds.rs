//! Goes through `warmup.urls` in rounds, one request at a time, until the app is warm.
//!
//! A URL that someone has listed must work. One from a log is only a guess, and is dropped if it gives no page.

use std::time::{Duration, Instant};

use crate::routes::Routes;
use crate::supervisor::messages::WarmUpAnswer;
use crate::urls::Request;

/// A JIT compiles a method after some dozens of calls, and has little left to do after this many requests.
const ENOUGH: usize = 300;
/// After the first round, which is always finished.
const LONGEST: Duration = Duration::from_secs(20);
/// The same for requests that mostly wait, and so have little to warm.
const LONGEST_WAITING: Duration = Duration::from_secs(3);
const LEAST_CPU_SHARE: u32 = 10;

#[derive(Debug, PartialEq)]
pub enum Next {
    Send(Request),
    Wait,
    Done,
    /// With the URL and how it failed.
    Failed(String),
    Hung(String),
    /// A URL that has been dropped may still occupy the worker.
    ReplaceWorker,
}

pub struct Rounds {
    urls: Vec<Request>,
    /// Those that come from a log.
    logged: Vec<Request>,
    /// The place of the URL that is being answered, or is to be sent.
    next: usize,
    /// For each answer.
    patience: Duration,
    answered: usize,
    deadline: Option<Instant>,
    /// When the first round ended, and the CPU time of the requests since.
    repeating: Option<(Instant, Duration)>,
    failure: Option<String>,
    /// How many URLs have yet to raise an error. If none is left, the release is at fault and not the log.
    unfailed: usize,
    is_worker_spoiled: bool,
    /// The URLs that got no page, such as redirects.
    misses: Vec<String>,
}

impl Rounds {
    pub fn new(urls: Vec<Request>, logged: Vec<Request>, patience: Duration) -> Self {
        Self {
            unfailed: urls.len(),
            urls,
            logged,
            next: 0,
            patience,
            answered: 0,
            deadline: None,
            repeating: None,
            failure: None,
            is_worker_spoiled: false,
            misses: Vec::new(),
        }
    }

    pub fn answered(&self) -> usize {
        self.answered
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn record(&mut self, answer: &WarmUpAnswer, now: Instant) {
        if self.deadline.is_none() {
            return;
        }
        if self.is_logged() && (answer.is_open || answer.status == 504) {
            return self.give_up(if answer.is_open { "is a stream" } else { "timed out" }, now);
        }
        if answer.is_open {
            return;
        }
        self.deadline = None;
        let mut outcome = format!("{} got status {}", self.name(), answer.status);
        if !answer.cause.is_empty() {
            outcome += &format!(": {}", answer.cause);
        }
        if answer.status >= 500 && self.answered == 0 {
            self.unfailed -= 1;
        }
        match answer.status {
            500.. if !self.is_logged() || self.unfailed == 0 => self.failure = Some(outcome),
            300.. if self.is_logged() => {
                self.is_worker_spoiled = !answer.cause.is_empty();
                self.misses.push(outcome);
                self.urls.remove(self.next);
            }
            status => {
                if status >= 300 && self.repeating.is_none() {
                    self.misses.push(outcome);
                }
                self.answered += 1;
                self.next += 1;
            }
        }
        if let Some((_, cpu)) = &mut self.repeating {
            *cpu += answer.cpu;
        }
        self.wrap_around(now);
    }

    /// Drops the other logged URLs of its route too, since each would cost a worker.
    fn give_up(&mut self, why: &str, now: Instant) {
        self.misses.push(format!("{} {why}", self.name()));
        let route = |url: &Request| Routes::default().find(&url.method, url.path().as_bytes());
        let mut later = self.urls.split_off(self.next);
        let given_up = route(&later[0]);
        later.retain(|url| route(url) != given_up || !self.logged.contains(url));
        self.urls.append(&mut later);
        self.deadline = None;
        self.is_worker_spoiled = true;
        self.wrap_around(now);
    }

    fn wrap_around(&mut self, now: Instant) {
        if self.next == self.urls.len() {
            self.next = 0;
            self.repeating.get_or_insert((now, Duration::ZERO));
        }
    }

    /// Those that have not been taken, once the first round is over.
    pub fn take_misses(&mut self) -> Vec<String> {
        if self.repeating.is_some() { std::mem::take(&mut self.misses) } else { Vec::new() }
    }

    /// `can_send` if there is a worker to send to.
    pub fn advance(&mut self, can_send: bool, now: Instant) -> Next {
        if let Some(why) = &self.failure {
            return Next::Failed(why.clone());
        }
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            let why = format!("did not end within {} s", self.patience.as_secs());
            if !self.is_logged() {
                return Next::Hung(format!("{} {why}", self.name()));
            }
            self.give_up(&why, now);
        }
        if std::mem::take(&mut self.is_worker_spoiled) {
            Next::ReplaceWorker
        } else if self.deadline.is_none() && self.is_warm(now) {
            Next::Done
        } else if self.deadline.is_some() || !can_send {
            Next::Wait
        } else {
            self.deadline = Some(now + self.patience);
            Next::Send(self.urls[self.next].clone())
        }
    }

    /// Of the present URL. A query may hold secrets, and is left out.
    fn name(&self) -> String {
        let url = &self.urls[self.next];
        format!("{} {}", url.method, url.path())
    }

    fn is_logged(&self) -> bool {
        self.logged.contains(&self.urls[self.next])
    }

    fn is_warm(&self, now: Instant) -> bool {
        let Some((since, cpu)) = self.repeating.filter(|_| !self.urls.is_empty()) else {
            return self.urls.is_empty();
        };
        let longest = if cpu * LEAST_CPU_SHARE < now - since { LONGEST_WAITING } else { LONGEST };
        self.answered >= ENOUGH || now >= since + longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::urls::parse;

    /// How many requests it sends, if each takes so many milliseconds on and off a CPU.
    fn requests(urls: usize, cpu: u64, waiting: u64) -> usize {
        let urls = (0..urls).map(|number| parse::line(&format!("/{number}")).unwrap()).collect();
        let (mut rounds, mut now) = (Rounds::new(urls, Vec::new(), Duration::from_secs(20)), Instant::now());
        while let Next::Send(_) = rounds.advance(true, now) {
            now += Duration::from_millis(cpu + waiting);
            let cpu = Duration::from_millis(cpu);
            rounds.record(&WarmUpAnswer { status: 200, cpu, ..WarmUpAnswer::default() }, now);
        }
        assert_eq!(rounds.advance(true, now), Next::Done);
        rounds.answered()
    }

    #[test]
    fn it_sends_every_url_and_repeats_them_for_a_bounded_time() {
        assert_eq!([requests(0, 1, 0), requests(2, 1, 0), requests(400, 1000, 0)], [0, 300, 400]);
        assert_eq!([requests(2, 1000, 0), requests(2, 0, 1000)], [22, 5]);
    }
}
