//! The experiment: send the URLs, refork, send them again, and once more.
//!
//! A worker that the URLs make unfit gives way to one that is kept from them, as the server's heir is.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::report::{EXAMPLES, Regression, Report};
use super::saving::{self, Saving};
use super::twins::{self, Words};
use crate::config::{After, MAIN_POOL};
use crate::routes;
use crate::status::Status;
use crate::tools::replay::terminal::progress_bar;
use crate::tools::replay::{
    AUDIT, Answers, ConfiguredApp, Error, Outcome, Overrides, PrivateServer, Request, Traffic, interrupt,
};

/// The second shows what only a fork of a fork inherits.
pub const REFORKS: usize = 2;
/// Each hang takes a whole request timeout, so a pass ends after this many.
const MOST_HANGS: usize = 3;
/// The client has its answer a moment before the log has the cause.
const TRACE_TIMEOUT: Duration = Duration::from_secs(2);
/// The same, if the app has printed something that may be the cause.
const BRIEF_TRACE_TIMEOUT: Duration = Duration::from_millis(300);

/// Between two passes, so that a file's times tell the second's writes from the first's.
const FILE_TICKS: Duration = Duration::from_millis(40);
/// Of the URLs whose answers vary, how many two fresh forks are compared on.
const MOST_COMPARED: usize = 40;

/// A request, and what it got before any refork.
type Baseline<'a> = Vec<(&'a Request, Outcome)>;

/// When a request was answered, and what the log had gained by then.
struct Moment {
    logged: Range<u64>,
    answered: Instant,
}

struct Probe<'a> {
    server: PrivateServer,
    traffic: &'a Traffic,
    progress: ProgressBar,
    /// The last answer to each request, as a hash, and the requests whose answers have differed.
    answers: RefCell<HashMap<Request, u64>>,
    varying: RefCell<Vec<Request>>,
}

pub fn run(
    app: &ConfiguredApp,
    traffic: &Traffic,
    requests: Vec<&Request>,
    report: &mut Report,
) -> Result<(), Error> {
    let progress = progress_bar((requests.len() * (2 + REFORKS)) as u64);
    progress.set_message("booting");
    let mut probe = Probe::start(app, traffic, progress)?;
    let outcome = probe.baseline(requests, report).and_then(|baseline| probe.reforks(app, &baseline, report));
    let status = probe.server.status();
    if let Ok(status) = &status {
        report.runtime.clone_from(&status.runtime);
        report.findings.clone_from(&status.findings);
        report.kept_routes = kept_routes(status);
    }
    outcome.and(status.map(drop))?;
    if report.reforks == 0 || !report.regressions.is_empty() {
        return Ok(());
    }
    compare_forks(app, probe, report)
}

/// Looks for values that two forks of a warm mold repeat, and two forks of the boot do not.
fn compare_forks(app: &ConfiguredApp, mut probe: Probe, report: &mut Report) -> Result<(), Error> {
    let mut requests = probe.varying.take();
    if requests.len() > MOST_COMPARED {
        report.unseen.push(format!(
            "values that repeat on {} of the URLs whose answers vary",
            requests.len() - MOST_COMPARED
        ));
        requests.truncate(MOST_COMPARED);
    }
    let repeated = probe.repeated_in_two_forks(&requests)?;
    if repeated.iter().all(Vec::is_empty) {
        return Ok(());
    }
    let (traffic, progress) = (probe.traffic, probe.progress.clone());
    drop(probe);
    let anyway = Probe::start(app, traffic, progress)?.repeated_in_two_forks(&requests)?;
    for ((request, repeated), anyway) in requests.iter().zip(repeated).zip(anyway) {
        let is_copied = |(at, _): &&(usize, String)| anyway.iter().all(|(other, _)| other != at);
        if let Some((_, word)) = repeated.iter().find(is_copied) {
            report.repeats.push(twins::finding(request, word));
        }
    }
    Ok(())
}

/// One worker for each pool, which nothing replaces: the one promoted has seen every URL.
fn overrides(app: &ConfiguredApp) -> Overrides {
    let mut overrides = Overrides::default();
    overrides.set("warmup.urls", "[]");
    for pool in app.config.pools() {
        overrides.set_in(&pool, "workers", 1);
        overrides.set_in(&pool, "refork.probation", "0s");
        for key in ["refork.after", "limits.worker_memory", "limits.worker_requests", "limits.worker_age"] {
            overrides.set_in(&pool, key, "off");
        }
    }
    overrides
}

fn kept_routes(status: &Status) -> Vec<String> {
    status.pools.iter().flat_map(|pool| pool.kept_routes.clone()).collect()
}

impl<'a> Probe<'a> {
    fn start(app: &ConfiguredApp, traffic: &'a Traffic, progress: ProgressBar) -> Result<Self, Error> {
        let server = PrivateServer::start(app, &overrides(app), &[AUDIT])?;
        Ok(Self { server, traffic, progress, answers: RefCell::default(), varying: RefCell::default() })
    }

    /// For each request, the words that change from answer to answer, and alike in both forks.
    fn repeated_in_two_forks(&mut self, requests: &[Request]) -> Result<Vec<Vec<(usize, String)>>, Error> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        self.progress.set_message("comparing two fresh forks");
        let (first, second) = (self.answers_of_fresh_fork(requests)?, self.answers_of_fresh_fork(requests)?);
        Ok(first.iter().zip(&second).map(|(first, second)| twins::repeated(first, second)).collect())
    }

    fn answers_of_fresh_fork(&mut self, requests: &[Request]) -> Result<Vec<[Words; twins::ANSWERS]>, Error> {
        self.server.settle()?;
        self.server.replace_workers()?;
        let mut client = self.server.client(self.traffic);
        let mut answers = Vec::new();
        for request in requests {
            answers.push(std::array::from_fn(|_| {
                let mut words = Words::default();
                client.send_into(request, &mut words);
                words
            }));
            interrupt::check()?;
        }
        Ok(answers)
    }

    /// Sends the requests twice. Only one that is answered both times can blame a fork later, and
    /// if a failing one cost the first worker its life, the second pass warms its successor.
    fn baseline<'r>(
        &mut self,
        requests: Vec<&'r Request>,
        report: &mut Report,
    ) -> Result<Baseline<'r>, Error> {
        self.progress.set_message("before any refork");
        let mut answers = Answers::default();
        let mut baseline = Vec::new();
        let mut failures = Vec::new();
        let sent = self.pass(requests.iter().copied(), |request, outcome, moment| {
            answers.add(&outcome);
            if outcome.is_failure() {
                failures.push((request, outcome, moment));
            } else {
                baseline.push((request, outcome));
            }
        })?;
        interrupt::sleep_until(Instant::now() + FILE_TICKS)?;
        let mut steady = Vec::new();
        self.pass(baseline.iter().map(|(request, _)| *request), |request, outcome, moment| {
            if outcome.is_failure() {
                failures.push((request, outcome, moment));
            } else {
                steady.push((request, outcome));
            }
        })?;
        report.record_baseline(&answers, requests.len() - sent, &steady);
        for (request, outcome, moment) in failures.iter().take(EXAMPLES) {
            report.record_failure(request, outcome, &self.trace(request, moment));
        }
        Ok(steady)
    }

    fn reforks(
        &mut self,
        app: &ConfiguredApp,
        baseline: &Baseline,
        report: &mut Report,
    ) -> Result<(), Error> {
        let mut pools = app.config.pools();
        pools.retain(|pool| pool.name == MAIN_POOL || pool.refork.after != After::Off);
        let unshared = saving::private_bytes(&self.server.status()?);
        while report.reforks < REFORKS && report.regressions.is_empty() {
            self.progress.set_message(format!("refork {} of {REFORKS}", report.reforks + 1));
            for pool in &pools {
                if let Err(reason) = self.promote(&pool.name, baseline)? {
                    report.refusal.get_or_insert(reason);
                }
            }
            if report.refusal.is_some() {
                break;
            }
            report.reforks += 1;
            self.server.settle()?;
            self.compare(baseline, report)?;
        }
        if report.reforks == REFORKS && report.regressions.is_empty() {
            report.saving = Saving::between(unshared, saving::private_bytes(&self.server.status()?));
        }
        Ok(())
    }

    /// The inner error is the server's reason for not reforking.
    fn promote(&mut self, pool: &str, baseline: &Baseline) -> Result<Result<(), String>, Error> {
        let mut avoided = Vec::new();
        loop {
            self.server.settle()?;
            let Err(reason) = self.server.promote(pool)? else { return Ok(Ok(())) };
            let kept = kept_routes(&self.server.settle()?);
            if kept == avoided {
                return Ok(Err(reason));
            }
            self.server.replace_workers()?;
            let is_kept = |request: &Request| {
                kept.iter().any(|route| routes::covers(route, &request.method, request.path().as_bytes()))
            };
            let requests: Vec<_> =
                baseline.iter().map(|(request, _)| *request).filter(|it| !is_kept(it)).collect();
            self.progress.inc_length(requests.len() as u64);
            self.pass(requests.into_iter(), |_, _, _| {})?;
            // The server never promotes a cold worker by itself.
            let workers = self.server.status()?.workers;
            if workers
                .iter()
                .all(|worker| worker.pool != pool || worker.requests + worker.running as u64 == 0)
            {
                return Ok(Err(reason));
            }
            avoided = kept;
        }
    }

    fn compare(&self, baseline: &Baseline, report: &mut Report) -> Result<(), Error> {
        let mut earlier = baseline.iter().map(|(_, outcome)| outcome);
        self.pass(baseline.iter().map(|(request, _)| *request), |request, after, moment| {
            let Some(before) = earlier.next().filter(|before| after.is_worse_than(before)) else { return };
            let trace = if report.regressions.is_empty() { self.trace(request, &moment) } else { Vec::new() };
            report.regressions.push(Regression {
                request: request.clone(),
                before: before.clone(),
                after,
                trace,
            });
        })
        .map(drop)
    }

    /// Sends each request in turn, and returns how many it got through.
    fn pass<'r>(
        &self,
        requests: impl Iterator<Item = &'r Request>,
        mut answered: impl FnMut(&'r Request, Outcome, Moment),
    ) -> Result<usize, Error> {
        let mut client = self.server.client(self.traffic);
        let (mut sent, mut hangs) = (0, 0);
        for request in requests {
            let log_position = self.server.log.position();
            let mut words = Words::default();
            let outcome = client.send_into(request, &mut words);
            let earlier = self.answers.borrow_mut().insert(request.clone(), words.hash());
            let varies = outcome.is_page() && earlier.is_some_and(|earlier| earlier != words.hash());
            if varies && !self.varying.borrow().contains(request) {
                self.varying.borrow_mut().push(request.clone());
            }
            interrupt::check()?;
            self.progress.inc(1);
            sent += 1;
            hangs += usize::from(outcome.is_hang());
            let logged = log_position..self.server.log.position();
            answered(request, outcome, Moment { logged, answered: Instant::now() });
            if hangs == MOST_HANGS {
                break;
            }
        }
        Ok(sent)
    }

    /// Why a request failed: what the app printed meanwhile, and the exception that reached the server.
    fn trace(&self, request: &Request, moment: &Moment) -> Vec<String> {
        let mut lines = self.server.log.printed(moment.logged.clone());
        let deadline = moment.answered + if lines.is_empty() { TRACE_TIMEOUT } else { BRIEF_TRACE_TIMEOUT };
        loop {
            if let Some(trace) = self.server.log.trace(moment.logged.start, request.path()) {
                lines.extend(trace);
                return lines;
            }
            let now = Instant::now();
            if now >= deadline || interrupt::sleep_until(now + interrupt::POLL_INTERVAL).is_err() {
                return lines;
            }
        }
    }
}
