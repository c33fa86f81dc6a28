//! The result of a whole run, and the sentences that explain it.

use serde::Serialize;

use super::choose::{Standing, Yardstick};
use super::figures::{Figures, Trial};
use super::setup::{Model, Setup};
use crate::tools::replay::TrafficSummary;
use crate::tools::replay::terminal::count;
use crate::tools::view::units::percent;

/// The share of the CPUs that other programs may use without spoiling the trials.
const BUSY: f64 = 0.25;
/// How far apart in throughput two runs of one setup may be without a warning.
const NOISY: f64 = 0.15;

/// What was run, and how.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Conditions {
    pub app: String,
    pub runtime: String,
    pub cpus: usize,
    pub clients: usize,
    /// Requests a second in the steady half of each trial.
    pub rate: f64,
    pub trial_seconds: f64,
    pub traffic: TrafficSummary,
    /// Of the CPUs, used by other programs before or after the trials.
    pub busy_share: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    pub what: String,
    pub why: String,
}

#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub trial: Trial,
    pub standing: Standing,
    /// Of a request's time at full load. Only threads and fibers have any.
    pub lock_wait_share: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub conditions: Conditions,
    /// The first is the present setup.
    pub trials: Vec<Row>,
    pub left_out: Vec<LeftOut>,
    #[serde(flatten)]
    pub yardstick: Yardstick,
    /// Of a request's time in single-request workers, at the steady rate.
    pub io_share: Option<f64>,
    pub recommendation: Setup,
    /// The YAML to paste.
    pub config: String,
    pub warnings: Vec<String>,
}

impl Comparison {
    pub fn new(
        conditions: Conditions,
        trials: Vec<Trial>,
        left_out: Vec<LeftOut>,
        yardstick: Yardstick,
        warning: Option<String>,
    ) -> Self {
        let all: Vec<&Trial> = trials.iter().collect();
        let recommendation = yardstick.best(&all).setup.clone();
        // Not every kernel tells the wait for a CPU, which more workers than CPUs would add.
        let alone = trials
            .iter()
            .filter(|trial| trial.setup.model == Model::Single)
            .min_by_key(|trial| trial.setup.workers.most.abs_diff(conditions.cpus));
        let row = |(trial, standing): (&Trial, Standing)| Row {
            trial: trial.clone(),
            standing,
            lock_wait_share: alone
                .filter(|_| trial.setup.model != Model::Single)
                .and_then(|alone| trial.figures.full_usage.lock_wait_share(alone.figures.full_usage)),
        };
        let mut comparison = Self {
            conditions,
            trials: trials.iter().zip(yardstick.standings(&all)).map(row).collect(),
            left_out,
            yardstick,
            io_share: alone.and_then(|alone| alone.figures.steady_usage.wait_share()),
            config: recommendation.yaml(),
            recommendation,
            warnings: warning.into_iter().collect(),
        };
        comparison.warnings.extend(comparison.cautions());
        comparison
    }

    pub fn present(&self) -> &Trial {
        &self.trials[0].trial
    }

    pub fn best(&self) -> &Trial {
        let best = self.trials.iter().find(|row| row.standing == Standing::Recommended);
        &best.expect("one is recommended").trial
    }

    pub fn tail_name(&self) -> String {
        format!("p{}", self.yardstick.tail_percentile)
    }

    pub fn headline(&self) -> String {
        let keep = self.recommendation == self.present().setup;
        format!("{} {}", if keep { "Keep" } else { "Use" }, self.recommendation)
    }

    pub fn method(&self) -> String {
        let Conditions { cpus, clients, rate, trial_seconds, .. } = self.conditions;
        format!(
            "Each setup ran for {trial_seconds} s on {}: throughput with {}, then latency at {} requests a \
             second. Memory is the mean PSS of all processes.",
            count(cpus, "CPU"),
            count(clients, "client"),
            number(rate),
        )
    }

    /// Why, with the figures.
    pub fn reasons(&self) -> Vec<String> {
        [Some(self.against_the_present()), self.waiting(), Some(self.noise())].into_iter().flatten().collect()
    }

    fn against_the_present(&self) -> String {
        let (yardstick, tail) = (&self.yardstick, self.tail_name());
        let (best, now) = (&self.best().figures, &self.present().figures);
        if self.recommendation == self.present().setup {
            return format!(
                "Nothing that was tried is clearly better: it serves {} requests a second in {}, with a \
                 {tail} of {} ms.",
                number(best.throughput),
                mebibytes(best.pss_bytes),
                number(yardstick.tail(best)),
            );
        }
        let clear = |loses: fn(&Yardstick, &Figures, &Figures) -> bool| {
            if loses(yardstick, best, now) || loses(yardstick, now, best) { "" } else { ", within the noise" }
        };
        let failures = match now.failures {
            0 => String::new(),
            before => format!(" Failed requests: {} (now {before}).", best.failures),
        };
        format!(
            "It serves {} requests a second (now {}{}) in {} (now {}{}), with a {tail} of {} ms (now {}{}).\
             {failures}",
            number(best.throughput),
            number(now.throughput),
            clear(Yardstick::is_slower),
            mebibytes(best.pss_bytes),
            mebibytes(now.pss_bytes),
            clear(Yardstick::is_larger),
            number(yardstick.tail(best)),
            number(yardstick.tail(now)),
            clear(Yardstick::has_worse_tail),
        )
    }

    fn waiting(&self) -> Option<String> {
        let io = percent(self.io_share?);
        let mut text = format!("With a worker to itself, a request spends {io} of its time waiting for I/O.");
        let lock_wait = |wanted: fn(Model) -> bool| {
            self.trials.iter().find(|row| wanted(row.trial.setup.model))?.lock_wait_share.map(percent)
        };
        if let Some(share) = lock_wait(|model| matches!(model, Model::Threads(_))) {
            text += &format!(" Under threads at full load, {share} of its time is lock wait.");
        }
        if let Some(share) = lock_wait(|model| matches!(model, Model::Fibers(_))) {
            text += &format!(" Under fibers, {share} is waiting for the event loop.");
        }
        Some(text)
    }

    fn noise(&self) -> String {
        let Yardstick { noise, margins, .. } = self.yardstick;
        format!(
            "Two runs of the present setup were {} apart in throughput, {} in {} and {} in memory, so \
             differences under {}, {} and {} count as ties.",
            percent(noise.throughput),
            percent(noise.tail),
            self.tail_name(),
            percent(noise.memory),
            percent(margins.throughput),
            percent(margins.tail),
            percent(margins.memory),
        )
    }

    fn cautions(&self) -> Vec<String> {
        let (best, present) = (self.best(), self.present());
        let mut cautions = Vec::new();
        if let Some(why) = self.trials.iter().find_map(|row| row.trial.figures.refork_trouble.as_ref()) {
            cautions.push(format!("Reforks did not go through, so run `refork check` first: {why}"));
        } else if self.trials.iter().all(|row| row.trial.figures.reforks == 0) {
            cautions.push("No trial reforked, so the schedules were not compared. Raise --duration.".into());
        }
        if self.yardstick.tail_percentile < 99.0 {
            let requests = count(present.figures.steady_requests, "request");
            cautions.push(format!("Latency rests on {requests} a trial, too few for p99. Raise --duration."));
        }
        if self.conditions.busy_share > BUSY {
            cautions.push(format!(
                "Other programs used {} of the CPUs. That distorts all but the memory figures. Run this \
                 again on a quiet machine.",
                percent(self.conditions.busy_share)
            ));
        } else if self.yardstick.noise.throughput > NOISY {
            cautions.push("The runs were noisy. Raise --duration.".into());
        }
        if self.conditions.traffic.requests == 1 {
            cautions.push("Only one URL was replayed. Give real traffic with --urls.".into());
        }
        if best.figures.failures > 0 {
            let Figures { failures, requests, .. } = best.figures;
            cautions.push(format!("{failures} of {requests} requests failed under the recommended setup."));
        }
        if best.setup.model != Model::Single && present.setup.model == Model::Single {
            cautions.push(
                "Requests will share a process. A replay cannot prove that the app is safe for that, and \
                 each needs a database connection of its own."
                    .into(),
            );
        }
        cautions
    }
}

/// With about three significant digits.
pub fn number(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 0.995);
    format!("{value:.decimals$}")
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", number(in_mebibytes(bytes)))
}

pub fn in_mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
