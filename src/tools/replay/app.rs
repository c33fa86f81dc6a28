//! The app that a private server runs, and its config.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::Error;
use crate::config::{Config, MAIN_POOL, Pool, Source, Timeouts};
use crate::launch::Launch;

/// What would reach beyond a private server, or keep it from being driven. They are turned off.
const PRIVATE: [(&str, &str); 13] = [
    ("debug", "false"),
    ("metrics.listen", "null"),
    ("tls", "null"),
    ("pid_file", "null"),
    ("log.file", "null"),
    ("log.access", "off"),
    ("log.format", "json"),
    ("log.level", "warn"),
    ("proxy.protocol", "false"),
    ("proxy.trusted", "unix"),
    ("timeouts.idle", "1h"),
    ("timeouts.drain_delay", "0s"),
    ("timeouts.shutdown", "1s"),
];

#[derive(Debug, clap::Args)]
#[group(id = "configured_app")]
pub struct Args {
    /// A rackup file, module:callable, or an executable [default: detected]
    app: Option<String>,
    /// The config file [default: refork.yml in the app's directory]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The app's directory
    #[arg(short = 'C', long, value_name = "DIR")]
    directory: Option<String>,
    /// Set any config key, as in --set env.RAILS_ENV=staging; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

/// Keys of the config file and their values. A later one beats an earlier one.
#[derive(Clone, Debug, Default)]
pub struct Overrides(Vec<(String, String)>);

impl Overrides {
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.push((key.into(), value.to_string()));
    }

    pub fn set_in(&mut self, pool: &Pool, key: &str, value: impl ToString) {
        match pool.name.as_str() {
            MAIN_POOL => self.set(key, value),
            name => self.set(&format!("pools.{name}.{key}"), value),
        }
    }

    fn over(&self, source: Source) -> Source {
        self.0.iter().fold(source, |source, (key, value)| source.set(key, value))
    }
}

pub struct ConfiguredApp {
    /// The config file and the environment.
    source: Source,
    file: Option<PathBuf>,
    overrides: Overrides,
    pub config: Config,
    pub launch: Launch,
}

impl ConfiguredApp {
    pub fn load(args: &Args, source: Source) -> Result<Self, Error> {
        let source = args.config.iter().fold(source, Source::file);
        let mut overrides = Overrides(args.set.clone());
        let named = [("app", args.app.as_deref()), ("directory", args.directory.as_deref())];
        let named = named.into_iter().filter_map(|(key, value)| Some((key, value?)));
        for (key, value) in named.chain(PRIVATE) {
            overrides.set(key, value);
        }
        // Jobs are turned off only once they have been found sound.
        if overrides.over(source.clone()).load()?.only_runs_jobs() {
            overrides.set("workers", 1);
        }
        overrides.set("jobs", "off");
        for pool in overrides.over(source.clone()).load()?.pools() {
            if let (None, Some(usual)) = (pool.timeouts.request, Timeouts::default().request) {
                overrides.set_in(&pool, "timeouts.request", humantime::format_duration(usual));
            }
        }
        let config = overrides.over(source.clone()).load()?;
        let launch = Launch::resolve(&config)?;
        Ok(Self { source, file: args.config.clone(), overrides, config, launch })
    }

    /// The config with these changes, if the app can run with it.
    pub fn config_with(&self, changes: &Overrides) -> Result<Config, Error> {
        let config = changes.over(self.overrides.over(self.source.clone())).load()?;
        Launch::resolve(&config)?;
        Ok(config)
    }

    /// For `refork serve`, to run with these changes.
    pub(super) fn arguments(&self, changes: &Overrides) -> Vec<OsString> {
        let file = self.file.iter().flat_map(|file| ["--config".into(), file.into()]);
        let overrides = self.overrides.0.iter().chain(&changes.0);
        file.chain(overrides.map(|(key, value)| format!("--set={key}={value}").into())).collect()
    }

    /// How long a client waits: past any request's deadline, so that the server's own answer comes first.
    pub(super) fn request_timeout(&self) -> Duration {
        let deadlines = self.config.pools().into_iter().filter_map(|pool| pool.timeouts.request);
        deadlines.max().unwrap_or_default() + self.config.timeouts.cleanup + self.config.timeouts.spawn
    }
}
