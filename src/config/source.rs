//! Where settings come from. Flags beat the file, which beats the environment.

use std::fs;
use std::path::{Path, PathBuf};

use super::document::{Document, Node};
use super::error::Fault;
use super::layer::{Layer, Origin, place};
use super::paths::{join, working_directory};
use super::{Config, Error, Warmup, keys, validate, values};

const VARIABLES: [(&str, &str); 2] = [("PORT", "listen"), ("WEB_CONCURRENCY", "workers")];
const FILE_NAMES: [&str; 2] = ["refork.yml", "refork.yaml"];

/// The file, flags and environment of one server, which it reads again at each reload.
///
/// ```
/// let source = refork::config::Source::new().without_file().set("workers", "3");
/// assert_eq!(source.load().unwrap().workers.least, 3);
/// ```
#[derive(Clone, Debug)]
pub struct Source {
    /// Where refork was started, with symlinks unresolved.
    start: PathBuf,
    file: File,
    /// For keys that neither the file nor a flag decides.
    fallbacks: Vec<Layer>,
    flags: Vec<Layer>,
    own_program: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum File {
    Detected,
    Named(PathBuf),
    None,
}

impl Default for Source {
    fn default() -> Self {
        Self::new()
    }
}

impl Source {
    /// This process's environment, and `refork.yml` in the app's directory if it is there.
    pub fn new() -> Self {
        let variable = |source: Self, (name, _): &(&str, &str)| {
            source.variable(name, &std::env::var(name).unwrap_or_default())
        };
        VARIABLES.iter().fold(Self::at(&working_directory()), variable)
    }

    pub(super) fn at(start: &Path) -> Self {
        let (fallbacks, flags, own_program) = Default::default();
        Self { start: start.to_owned(), file: File::Detected, fallbacks, flags, own_program }
    }

    pub(super) fn variable(mut self, name: &str, value: &str) -> Self {
        // That is how Puma is asked for a single process.
        let value = if name == "WEB_CONCURRENCY" && value.trim() == "0" { "1" } else { value };
        let known = VARIABLES.iter().find(|(known, _)| *known == name && !value.trim().is_empty());
        self.fallbacks
            .extend(known.map(|(_, key)| Layer::new(&format!("${name}"), key, Node::Text(value.into()))));
        self
    }

    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.file = File::Named(path.into());
        self
    }

    pub fn without_file(mut self) -> Self {
        self.file = File::None;
        self
    }

    /// Makes a program the app, unless another is named.
    pub fn with_own_program(mut self, program: &Path) -> Self {
        let app = self.absolute(program).to_string_lossy().into_owned();
        self.fallbacks.push(Layer::new("the program", "app", Node::Text(app)));
        self.own_program = Some(self.absolute(program));
        self
    }

    /// In a Rust app's own program.
    pub(crate) fn own_program(&self) -> Option<&Path> {
        self.own_program.as_deref()
    }

    /// Overrides one key, such as `timeouts.request`. The value is written as in the file.
    pub fn set(self, key: &str, value: impl ToString) -> Self {
        self.flag("--set", key, &value.to_string())
    }

    /// As [`Source::set`], with the flag to blame for a bad value.
    pub fn flag(mut self, flag: &str, key: &str, value: &str) -> Self {
        let is_yaml = !key.starts_with("env.") && (value.starts_with(['[', '{']) || value == "null");
        let parsed = is_yaml.then(|| Document::parse(value).ok()).flatten();
        let value = parsed.map_or_else(|| Node::Text(value.to_owned()), |yaml| yaml.root);
        self.flags.push(Layer::new(flag, key, value));
        self
    }

    /// A path as typed where refork was started.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        join(&self.start, path.as_ref())
    }

    pub fn load(&self) -> Result<Config, Error> {
        self.reload(None).map(|(config, _)| config)
    }

    /// Also returns the name of the file, unless there is none or it is empty. Given such a name
    /// from an earlier load, fails rather than fall back to the defaults.
    pub fn reload(&self, earlier_file: Option<&Path>) -> Result<(Config, Option<PathBuf>), Error> {
        let file = self.read_file()?;
        let written = file.as_ref().filter(|(_, document)| document.root != Node::Null);
        let written = written.map(|(name, _)| name.clone());
        if let (Some(earlier), None) = (earlier_file, &written) {
            let (name, fault) = file.as_ref().map_or((earlier, "has gone"), |(name, _)| (name, "is empty"));
            let cause = format!("the config file {fault}; to go back to the defaults, write `{{}}` in it");
            return Err(Error::new(name.display(), cause));
        }
        let mut layers: Vec<_> = file.iter().map(|(name, document)| Origin::File(name, document)).collect();
        layers.extend(self.flags.iter().map(Origin::Layer));
        let fallbacks: Vec<_> =
            self.fallbacks.iter().filter(|fallback| fallback.is_needed(&layers)).collect();
        layers.extend(fallbacks.into_iter().map(Origin::Layer));

        let mut config = Config::default();
        for layer in &layers {
            keys::apply(&mut config, layer.settings()).map_err(|fault| layer.blame(&fault))?;
        }
        let blame = |fault: Fault| match layers.iter().rev().find(|layer| layer.has(&fault.path)) {
            Some(layer) => layer.blame(&fault),
            None => Error::new("config", fault.explain()),
        };
        read_pools(&mut config, &layers).map_err(|fault| blame(fault.under("pools")))?;
        config.anchor_paths(&self.start);
        validate::validate(&config).map_err(blame)?;
        if config.only_runs_jobs() {
            (config.listen, config.warmup) = (Vec::new(), Warmup::default());
        }
        if config.watch.is_some() {
            config.warmup = Warmup::default();
        }
        if config.debug {
            config.prepare_for_debugger();
        }
        Ok((config, written))
    }

    /// Loads only `directory` and `control`, as far as they can be read, and says what could not.
    pub fn load_location(&self) -> (Config, Option<Error>) {
        let file = self.read_file();
        let documents = file.iter().flatten().map(|(_, document)| &document.root);
        let mut config = Config::default();
        for settings in documents.chain(self.flags.iter().map(|flag| &flag.settings)) {
            let path = |key| values::path(settings.get(key)?).ok();
            config.directory = path("directory").unwrap_or(config.directory);
            config.control = path("control").or(config.control);
        }
        config.anchor_paths(&self.start);
        (config, file.err())
    }

    /// The config file, if there is one, with its name as the user knows it.
    fn read_file(&self) -> Result<Option<(PathBuf, Document)>, Error> {
        let name = match &self.file {
            File::Named(name) => Some(name.clone()),
            File::Detected => self.detect_file(),
            File::None => None,
        };
        let Some(name) = name else { return Ok(None) };
        let bytes = fs::read(self.start.join(&name))
            .map_err(|error| Error::new(name.display(), format!("cannot read the config file: {error}")))?;
        match Document::decode(&bytes) {
            Ok(document) => Ok(Some((name, document))),
            Err(malformed) => Err(Error::new(place(&name, Some(malformed.line)), malformed.cause)),
        }
    }

    fn detect_file(&self) -> Option<PathBuf> {
        let flagged = self.flags.iter().rev().find_map(|flag| flag.settings.get("directory"));
        let directory = flagged.and_then(|node| values::path(node).ok()).unwrap_or_default();
        let mut names = FILE_NAMES.iter().map(|name| directory.join(name));
        names.find(|name| self.start.join(name).symlink_metadata().is_ok())
    }
}

fn read_pools(config: &mut Config, layers: &[Origin]) -> Result<(), Fault> {
    let mut sections = Vec::new();
    for pools in layers.iter().filter_map(|layer| layer.settings().get("pools")) {
        sections.extend(values::entries(pools)?);
    }
    for (name, _) in &sections {
        if config.other_pools.iter().all(|pool| pool.name != *name) {
            let own = sections.iter().filter(|(other, _)| other == name);
            let own: Vec<_> = own.map(|(_, section)| section).collect();
            let pool = keys::pool(config, name, &own).map_err(|fault| fault.under(name))?;
            config.other_pools.push(pool);
        }
    }
    Ok(())
}
