//! One trial: boot a private server, load it fully, then steadily, and watch its memory meanwhile.

use std::thread;
use std::time::{Duration, Instant};

use super::figures::{Figures, Latency, PERCENTILES, Sample, Trial};
use super::load::{self, Pace, Tally};
use super::setup::{Model, Setup};
use crate::config::MAIN_POOL;
use crate::status::Status;
use crate::tools::replay::terminal::count;
use crate::tools::replay::{Answers, ConfiguredApp, Error, PrivateServer, Traffic, interrupt};

/// Where the warm-up ends, as a share of the trial.
pub const WARM_FROM: f64 = 0.2;
/// Where full load gives way to the steady rate.
pub const STEADY_FROM: f64 = 0.5;
/// The steady rate, as a share of the first trial's throughput: busy, but with room for bursts.
const STEADY_LOAD: f64 = 0.5;
/// Reading memory costs the server time, so it is done no more often than a chart needs.
const SAMPLES: u32 = 40;
const FEWEST_REQUESTS: usize = 5;

pub struct Bench<'a> {
    pub app: &'a ConfiguredApp,
    pub traffic: &'a Traffic,
    pub clients: usize,
    pub length: Duration,
    /// Requests a second. The first trial sets it, unless the user has.
    pub rate: Option<f64>,
    /// Of the first trial: what the app answered at full load.
    pub answers: Option<Answers>,
    pub runtime: String,
}

struct Phase {
    tally: Tally,
    /// From just before the first request to just after the last answer.
    samples: Vec<Sample>,
}

impl Bench<'_> {
    /// `progress` is told the share that is done.
    pub fn run(&mut self, setup: &Setup, progress: &dyn Fn(f64)) -> Result<Trial, Error> {
        let server = PrivateServer::start(self.app, &setup.overrides(), &[])?;
        let full = self.phase(&server, Pace::Full, (0.0, STEADY_FROM), progress)?;
        let warm = self.length.mul_f64(WARM_FROM)..self.length.mul_f64(STEADY_FROM);
        let throughput_requests = full.tally.completions.iter().filter(|at| warm.contains(at)).count();
        if self.answers.is_none() {
            require_measurable(&full.tally.answers, throughput_requests)?;
            self.answers = Some(full.tally.answers.clone());
        }
        let throughput = throughput_requests as f64 / (warm.end - warm.start).as_secs_f64();
        let rate = *self.rate.get_or_insert(throughput * STEADY_LOAD);
        let steady = self.phase(&server, Pace::Steady(rate), (STEADY_FROM, 1.0), progress)?;
        let status = server.status()?;
        self.runtime.clone_from(&status.runtime);
        let figures = Figures { throughput, throughput_requests, ..self.figures(&full, &steady, &status) };
        let is_asgi = status.pools.iter().any(|pool| pool.tasks > 0);
        let setup = Setup { model: if is_asgi { Model::Tasks } else { setup.model }, ..setup.clone() };
        Ok(Trial { setup, figures, samples: [full.samples, steady.samples].concat() })
    }

    fn phase(
        &self,
        server: &PrivateServer,
        pace: Pace,
        (from, to): (f64, f64),
        progress: &dyn Fn(f64),
    ) -> Result<Phase, Error> {
        let (start, length) = (Instant::now(), self.length.mul_f64(to - from));
        let sample = || {
            // Waiting for the last answers does not move the trial's clock.
            let at = self.length.mul_f64(from) + start.elapsed().min(length);
            progress(at.div_duration_f64(self.length));
            server.status().map(|status| Sample::new(at.as_secs_f64(), &status))
        };
        let mut samples = vec![sample()?];
        thread::scope(|scope| {
            let load = scope.spawn(|| load::run(server, self.traffic, self.clients, pace, length));
            let interval = (self.length / SAMPLES).max(interrupt::POLL_INTERVAL);
            while start.elapsed() + interval < length {
                interrupt::sleep_until(Instant::now() + interval)?;
                samples.push(sample()?);
            }
            let tally = load.join().expect("the load does not panic");
            interrupt::check()?;
            samples.push(sample()?);
            Ok(Phase { tally, samples })
        })
    }

    fn figures(&self, full: &Phase, steady: &Phase, status: &Status) -> Figures {
        let is_warm = |sample: &&Sample| sample.seconds >= self.length.as_secs_f64() * WARM_FROM;
        let usage = |phase: &Phase| {
            let mut warm = phase.samples.iter().filter(is_warm).map(|sample| sample.usage);
            warm.next().zip(warm.next_back()).map(|(first, last)| last.since(first)).unwrap_or_default()
        };
        let samples = || full.samples.iter().chain(&steady.samples);
        let memory: Vec<u64> = samples().filter(is_warm).map(|sample| sample.pss_bytes).collect();
        let latency = |percentile| Latency {
            percentile,
            milliseconds: steady.tally.latencies.value_at_percentile(percentile) as f64 / 1000.0,
        };
        Figures {
            requests: full.tally.answers.total + steady.tally.answers.total,
            failures: full.tally.answers.failures + steady.tally.answers.failures,
            steady_requests: steady.tally.answers.total,
            latencies: PERCENTILES.map(latency).into(),
            pss_bytes: memory.iter().sum::<u64>() / memory.len().max(1) as u64,
            peak_pss_bytes: samples().map(|sample| sample.pss_bytes).max().unwrap_or(0),
            reforks: status.generation as usize,
            refork_trouble: refork_trouble(status),
            full_usage: usage(full),
            steady_usage: usage(steady),
            ..Figures::default()
        }
    }
}

/// Ends the run at its first trial, if all the others would be as meaningless.
fn require_measurable(answers: &Answers, completed: usize) -> Result<(), Error> {
    match answers.warning() {
        Some(warning) if answers.pages == 0 => Err(Error::Unmeasurable(warning)),
        _ if completed < FEWEST_REQUESTS => Err(Error::Unmeasurable(format!(
            "the app completed {} after its warm-up, too few to compare setups by; raise --duration",
            count(completed, "request")
        ))),
        _ => Ok(()),
    }
}

fn refork_trouble(status: &Status) -> Option<String> {
    let blocker = status.findings.iter().find(|finding| finding.blocks && status.generation == 0);
    let undone = status.reforks.iter().find(|refork| refork.pool == MAIN_POOL && refork.outcome == "undone");
    blocker
        .map(|finding| format!("{} {}", finding.kind, finding.subject))
        .or(undone.map(|it| it.detail.clone()))
}
