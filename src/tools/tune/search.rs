//! Runs the planned trials, one at a time, behind a progress bar.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::ProgressBar;

use super::choose::Yardstick;
use super::comparison::LeftOut;
use super::figures::Trial;
use super::machine::available_memory;
use super::plan::{self, Choices};
use super::setup::Setup;
use super::trial::Bench;
use crate::tools::replay::Error;
use crate::tools::replay::terminal::progress_bar;

/// Of the progress bar, for each trial.
const STEPS: u64 = 100;

pub struct Found {
    /// The first is the present setup.
    pub trials: Vec<Trial>,
    pub left_out: Vec<LeftOut>,
    pub yardstick: Yardstick,
}

struct Search<'a, 'b> {
    bench: &'a mut Bench<'b>,
    progress: ProgressBar,
    started: u64,
    trials: Vec<Trial>,
    left_out: Vec<LeftOut>,
}

pub fn run(bench: &mut Bench, choices: &Choices) -> Result<Found, Error> {
    let present = Setup::of(&bench.app.config);
    // The present setup runs first and again last, and the combination may follow.
    let most = plan::alternatives(&present, choices).len() as u32 + 3;
    let total = humantime::format_duration(Duration::from_secs((bench.length * most).as_secs()));
    let _ = writeln!(io::stderr(), "Running up to {most} trials: {total}, plus a boot for each.\n");
    let progress = progress_bar(u64::from(most) * STEPS);
    let mut search = Search { bench, progress, started: 0, trials: Vec::new(), left_out: Vec::new() };

    let first = search.measure(&present)?;
    // Only a boot shows that an app is ASGI.
    let present = first.setup.clone();
    search.trials.push(first);
    for setup in &plan::alternatives(&present, choices) {
        search.attempt(setup)?;
    }
    let again = search.measure(&present)?;
    let yardstick = Yardstick::from_two_runs(&search.trials[0].figures, &again.figures);
    // A cold disk cache or other work can only slow a run, so the faster is the fairer.
    if again.figures.throughput > search.trials[0].figures.throughput {
        search.trials[0] = again;
    }
    if let Some(setup) = plan::combination(&search.trials, &yardstick) {
        search.attempt(&setup)?;
    }
    Ok(Found { trials: search.trials, left_out: search.left_out, yardstick })
}

impl Search<'_, '_> {
    fn measure(&mut self, setup: &Setup) -> Result<Trial, Error> {
        let start = self.started * STEPS;
        self.started += 1;
        let name = format!("trial {}: {setup}", self.started);
        if self.progress.is_hidden() {
            let _ = writeln!(io::stderr(), "{name}");
        }
        self.progress.set_message(name);
        self.bench.run(setup, &|share| self.progress.set_position(start + (share * STEPS as f64) as u64))
    }

    /// Measures a setup, or notes why the app cannot run it.
    fn attempt(&mut self, setup: &Setup) -> Result<(), Error> {
        let why = if !plan::fits(setup, &self.trials[0], available_memory()) {
            "it might not fit in the free memory".into()
        } else {
            match self.bench.app.config_with(&setup.overrides()).and_then(|_| self.measure(setup)) {
                Ok(trial) => {
                    self.trials.push(trial);
                    return Ok(());
                }
                Err(Error::Exited(errors)) => cause(&errors).into(),
                Err(
                    error @ (Error::Config(_) | Error::Launch(_) | Error::Control(_) | Error::Stalled(_)),
                ) => error.to_string(),
                Err(other) => return Err(other),
            }
        };
        self.left_out.push(LeftOut { what: setup.shape(), why });
        Ok(())
    }
}

/// The last line that is not part of a backtrace.
fn cause(errors: &str) -> &str {
    errors.lines().rfind(|line| !line.starts_with(' ')).unwrap_or(errors)
}
