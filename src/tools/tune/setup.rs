//! The settings that `tune` varies.

use std::fmt;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};

use crate::config::{After, Config, Workers};
use crate::tools::replay::Overrides;
use crate::tools::replay::terminal::count;

/// In order of simplicity.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Model {
    Single,
    Threads(u32),
    Fibers(u32),
    /// An ASGI app has no other.
    Tasks,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Setup {
    pub workers: Workers,
    pub model: Model,
    /// `refork.after`, as YAML.
    pub schedule: String,
    /// `None` leaves `scheduling` as it is configured.
    pub scheduling: Option<&'static str>,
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
        Self { workers: config.workers, model, schedule, scheduling: None }
    }

    /// All but the schedule.
    pub fn shape(&self) -> String {
        let workers = self.workers;
        let shape = match self.model {
            Model::Single => format!("{workers} single"),
            Model::Threads(threads) => format!("{workers} × {threads} threads"),
            Model::Fibers(fibers) => format!("{workers} × {}", count(fibers as usize, "fiber")),
            Model::Tasks => format!("{workers} ASGI"),
        };
        self.scheduling.map_or(shape.clone(), |scheduling| format!("{shape}, {scheduling}"))
    }

    fn counted(&self, noun: &str) -> String {
        if self.workers.is_range() {
            format!("{} {noun}s", self.workers)
        } else {
            count(self.workers.least, noun)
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
        self.scheduling.into_iter().for_each(|scheduling| overrides.set("scheduling", scheduling));
        overrides
    }

    /// The same settings, for the config file.
    pub fn yaml(&self) -> String {
        let Self { workers, schedule, .. } = self;
        let (threads, fibers) = (self.threads(), self.fibers_or_off());
        let scheduling = self.scheduling.map(|it| format!("scheduling: {it}\n")).unwrap_or_default();
        let model = match self.model {
            Model::Tasks => String::new(),
            _ => format!("threads: {threads}\nfibers: {fibers}\n"),
        };
        format!("workers: {workers}\n{model}{scheduling}refork:\n  after: {schedule}\n")
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workers = self.counted("worker");
        match self.model {
            Model::Single => write!(f, "{}", self.counted("single-request worker")),
            Model::Threads(threads) => write!(f, "{workers} of {threads} threads"),
            Model::Fibers(fibers) => write!(f, "{workers} of {}", count(fibers as usize, "fiber")),
            Model::Tasks => write!(f, "{}", self.counted("ASGI worker")),
        }?;
        write!(f, " with refork.after {}", self.schedule)?;
        self.scheduling.map_or(Ok(()), |scheduling| write!(f, " and scheduling {scheduling}"))
    }
}

impl Serialize for Setup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Setup", 6)?;
        fields.serialize_field("workers", &self.workers.least)?;
        fields.serialize_field("most_workers", &self.workers.most)?;
        fields.serialize_field("scheduling", &self.scheduling)?;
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
                let setup = Setup {
                    workers: Workers { least: 3, most: 8 },
                    model,
                    schedule: schedule.into(),
                    scheduling: None,
                };
                std::fs::write(&file, setup.yaml()).unwrap();
                assert_eq!(Setup::of(&Source::new().file(file.path()).load().unwrap()), setup);
            }
        }
    }
}
