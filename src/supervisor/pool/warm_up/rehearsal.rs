//! Goes through `warmup.urls` in rounds, one request at a time, until the app is warm.

use std::time::{Duration, Instant};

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
pub enum Step {
    Send(Request),
    Wait,
    Done,
    /// With the URL and how it failed.
    Failed(String),
    Hung(String),
}

pub struct Rehearsal {
    urls: Vec<Request>,
    /// For each answer.
    patience: Duration,
    answered: usize,
    deadline: Option<Instant>,
    /// When the first round ended, and the CPU time of the requests since.
    repeating: Option<(Instant, Duration)>,
    failure: Option<String>,
    /// The URLs of the first round that got no page, such as redirects.
    misses: Vec<String>,
}

impl Rehearsal {
    pub fn new(urls: Vec<Request>, patience: Duration) -> Self {
        Self {
            urls,
            patience,
            answered: 0,
            deadline: None,
            repeating: None,
            failure: None,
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
        if self.deadline.take().is_none() {
            return;
        }
        let (url, status) = (self.next_url().to_string(), answer.status);
        match status {
            500.. if answer.cause.is_empty() => self.failure = Some(format!("{url} got status {status}")),
            500.. => self.failure = Some(format!("{url} got status {status}: {}", answer.cause)),
            300.. if self.repeating.is_none() => self.misses.push(format!("{url} got status {status}")),
            _ => {}
        }
        self.answered += 1;
        match &mut self.repeating {
            Some((_, cpu)) => *cpu += answer.cpu,
            None if self.answered == self.urls.len() => self.repeating = Some((now, Duration::ZERO)),
            None => {}
        }
    }

    /// Once, after the first round.
    pub fn take_misses(&mut self) -> Vec<String> {
        if self.repeating.is_some() { std::mem::take(&mut self.misses) } else { Vec::new() }
    }

    /// `can_send` if there is a worker to send to.
    pub fn advance(&mut self, can_send: bool, now: Instant) -> Step {
        match (&self.failure, self.deadline) {
            (Some(why), _) => Step::Failed(why.clone()),
            (_, Some(deadline)) if now >= deadline => {
                Step::Hung(format!("{} did not end within {} s", self.next_url(), self.patience.as_secs()))
            }
            (_, Some(_)) => Step::Wait,
            _ if self.is_warm(now) => Step::Done,
            _ if !can_send => Step::Wait,
            _ => {
                self.deadline = Some(now + self.patience);
                Step::Send(self.next_url().clone())
            }
        }
    }

    fn next_url(&self) -> &Request {
        &self.urls[self.answered % self.urls.len()]
    }

    fn is_warm(&self, now: Instant) -> bool {
        let Some((since, cpu)) = self.repeating else { return self.urls.is_empty() };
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
        let (mut rehearsal, mut now) = (Rehearsal::new(urls, Duration::from_secs(20)), Instant::now());
        while let Step::Send(_) = rehearsal.advance(true, now) {
            now += Duration::from_millis(cpu + waiting);
            let cpu = Duration::from_millis(cpu);
            rehearsal.record(&WarmUpAnswer { status: 200, cause: String::new(), cpu }, now);
        }
        assert_eq!(rehearsal.advance(true, now), Step::Done);
        rehearsal.answered()
    }

    #[test]
    fn it_sends_every_url_and_repeats_them_for_a_bounded_time() {
        assert_eq!([requests(0, 1, 0), requests(2, 1, 0), requests(400, 1000, 0)], [0, 300, 400]);
        assert_eq!([requests(2, 1000, 0), requests(2, 0, 1000)], [22, 5]);
    }
}
