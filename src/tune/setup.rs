//! The settings that `tune` varies.

use std::fmt;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};

use crate::config::{After, Config};
use crate::replay::Overrides;
use crate::replay::terminal::count;

/// In order of simplicity.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Model {
    Single,
    Threads(u32),
    Fibers(u32),
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Setup {
    pub workers: usize,
    pub model: Model,
    /// `refork.after`, as YAML.
    pub schedule: String,
}

impl Setup {
    pub fn of(config: &Config) -> Self {
        let model = match (config.threads, config.fibers) {
            (_, fibers @ 1..) => Model::Fibers(fibers),
            (threads @ 2.., _) => Model::Threads(threads),
            _ => Model::Single,
        };
        let schedule = match &config.refork.after {
            After::Auto => "auto".into(),
            After::Off => "off".into(),
            After::Fixed { thresholds, repeat } => {
                let steps = thresholds.iter().map(u64::to_string).chain((!repeat).then(|| "stop".into()));
                format!("[{}]", steps.collect::<Vec<_>>().join(", "))
            }
        };
        Self { workers: config.workers, model, schedule }
    }

    /// All but the schedule.
    pub fn shape(&self) -> String {
        let workers = self.workers;
        match self.model {
            Model::Single => format!("{workers} single"),
            Model::Threads(threads) => format!("{workers} × {threads} threads"),
            Model::Fibers(fibers) => format!("{workers} × {}", count(fibers as usize, "fiber")),
        }
    }

    fn threads(&self) -> u32 {
        if let Model::Threads(threads) = self.model { threads } else { 1 }
    }

    fn fibers(&self) -> Option<u32> {
        if let Model::Fibers(fibers) = self.model { Some(fibers) } else { None }
    }

    fn fibers_or_off(&self) -> String {
        self.fibers().map_or("off".into(), |fibers| fibers.to_string())
    }

    pub fn overrides(&self) -> Overrides {
        let mut overrides = Overrides::default();
        overrides.set("workers", self.workers);
        overrides.set("threads", self.threads());
        overrides.set("fibers", self.fibers_or_off());
        overrides.set("refork.after", &self.schedule);
        overrides
    }

    /// The same settings, for the config file.
    pub fn yaml(&self) -> String {
        let Self { workers, schedule, .. } = self;
        let (threads, fibers) = (self.threads(), self.fibers_or_off());
        format!("workers: {workers}\nthreads: {threads}\nfibers: {fibers}\nrefork:\n  after: {schedule}\n")
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workers = count(self.workers, "worker");
        match self.model {
            Model::Single => write!(f, "{}", count(self.workers, "single-request worker")),
            Model::Threads(threads) => write!(f, "{workers} of {threads} threads"),
            Model::Fibers(fibers) => write!(f, "{workers} of {}", count(fibers as usize, "fiber")),
        }?;
        write!(f, " with refork.after {}", self.schedule)
    }
}

impl Serialize for Setup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Setup", 4)?;
        fields.serialize_field("workers", &self.workers)?;
        fields.serialize_field("threads", &self.threads())?;
        fields.serialize_field("fibers", &self.fibers().unwrap_or(0))?;
        fields.serialize_field("refork_after", &self.schedule)?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;

    #[test]
    fn the_config_to_paste_loads_as_the_same_setup() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for model in [Model::Single, Model::Threads(4), Model::Fibers(16)] {
            for schedule in ["auto", "off", "[50, 100, 1000]", "[500, stop]"] {
                let setup = Setup { workers: 3, model, schedule: schedule.into() };
                std::fs::write(&file, setup.yaml()).unwrap();
                assert_eq!(Setup::of(&Source::new().file(file.path()).load().unwrap()), setup);
            }
        }
    }
}
