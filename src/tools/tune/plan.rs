//! Which setups to try. Each differs from the present one in its schedule or in its workers, and
//! a last one joins the best of both: far fewer trials than every combination.

use super::choose::Yardstick;
use super::figures::Trial;
use super::setup::{Model, Setup};
use crate::config::Workers;

pub struct Choices {
    pub schedules: Vec<String>,
    /// Numbers of single-request workers.
    pub workers: Vec<Workers>,
    /// With threads and fibers, more workers than CPUs gain nothing.
    pub cpus: usize,
    pub models: Vec<Model>,
    /// The other value of `scheduling`, if that is to be tried.
    pub scheduling: Option<&'static str>,
}

/// The setups to try after the present one.
pub fn alternatives(present: &Setup, choices: &Choices) -> Vec<Setup> {
    let schedules = choices.schedules.iter().cloned().map(|schedule| Setup { schedule, ..present.clone() });
    let (plain, others) = match present.model {
        Model::Tasks => (Model::Tasks, &[][..]),
        _ => (Model::Single, &choices.models[..]),
    };
    let singles = choices.workers.iter().map(|workers| (*workers, plain));
    let fewest = choices.workers.iter().map(|it| it.least).fold(choices.cpus, usize::min);
    let fewest = Workers::exactly(fewest);
    let shapes = singles.chain(others.iter().map(|model| (fewest, *model)));
    let shapes = shapes.map(|(workers, model)| Setup { workers, model, ..present.clone() });
    let mut setups = Vec::new();
    for setup in schedules.chain(shapes).chain([Setup { scheduling: choices.scheduling, ..present.clone() }])
    {
        if setup != *present && !setups.contains(&setup) {
            setups.push(setup);
        }
    }
    setups
}

/// The best workers with the best schedule, unless that has been tried. The first trial is the present.
pub fn combination(trials: &[Trial], yardstick: &Yardstick) -> Option<Setup> {
    let present = &trials[0].setup;
    let best = |alike: &dyn Fn(&Setup) -> bool| {
        let rivals: Vec<_> = trials.iter().filter(|trial| alike(&trial.setup)).collect();
        yardstick.best(&rivals).setup.clone()
    };
    let schedule = best(&|setup| setup.shape() == present.shape()).schedule;
    let both = Setup { schedule, ..best(&|setup| setup.schedule == present.schedule) };
    trials.iter().all(|trial| trial.setup != both).then_some(both)
}

/// Whether `setup` can be expected to leave a fifth of the free memory alone, going by `present`.
pub fn fits(setup: &Setup, present: &Trial, available_bytes: u64) -> bool {
    let each = present.figures.peak_pss_bytes / present.setup.workers.most as u64;
    setup.workers.most <= present.setup.workers.most
        || each * setup.workers.most as u64 <= available_bytes / 5 * 4
}
