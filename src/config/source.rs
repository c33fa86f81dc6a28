//! Where settings come from. Flags beat the file, which beats the environment.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::document::{Document, Node};
use super::error::Fault;
use super::values::{self, FOREVER};
use super::{Access, Address, After, Config, Error, Limits, Refork, Timeouts, keys, validate};

const FILE_NAMES: [&str; 2] = ["refork.yml", "refork.yaml"];

/// The file, flags and environment of one server, which it reads again at each reload.
///
/// ```
/// let source = refork::config::Source::new().without_file().set("workers", "3");
/// assert_eq!(source.load().unwrap().workers, 3);
/// ```
#[derive(Clone, Debug)]
pub struct Source {
    /// Where refork was started, with symlinks unresolved.
    start: PathBuf,
    file: File,
    environment: Vec<Layer>,
    flags: Vec<Layer>,
}

#[derive(Clone, Debug)]
enum File {
    Detected,
    Named(PathBuf),
    None,
}

/// Settings, and who gave them.
#[derive(Clone, Debug)]
struct Layer {
    place: String,
    settings: Node,
}

impl Default for Source {
    fn default() -> Self {
        Self::new()
    }
}

impl Source {
    /// This process's environment, and `refork.yml` in the app's directory if it is there.
    pub fn new() -> Self {
        let variable = |(name, key): (&str, &str)| {
            let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty())?;
            Some(Layer::new(&format!("${name}"), key, Node::Text(value)))
        };
        let variables = [("PORT", "listen"), ("WEB_CONCURRENCY", "workers")];
        Self {
            start: working_directory(),
            file: File::Detected,
            environment: variables.into_iter().filter_map(variable).collect(),
            flags: Vec::new(),
        }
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
        self.environment.push(Layer::new("the program", "app", Node::Text(app)));
        self
    }

    /// Overrides one key, such as `timeouts.request`. The value is written as in the file.
    pub fn set(self, key: &str, value: impl ToString) -> Self {
        self.flag("--set", key, &value.to_string())
    }

    /// As [`Source::set`], with the flag to blame for a bad value.
    pub fn flag(mut self, flag: &str, key: &str, value: &str) -> Self {
        let is_yaml = !key.starts_with("env.") && (value.starts_with(['[', '{']) || value == "null");
        let parsed = is_yaml.then(|| Document::parse(value.to_owned()).ok()).flatten();
        let value = parsed.map_or_else(|| Node::Text(value.to_owned()), |yaml| yaml.root);
        self.flags.push(Layer::new(flag, key, value));
        self
    }

    /// A path as typed where refork was started.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        join(&self.start, path.as_ref())
    }

    pub fn load(&self) -> Result<Config, Error> {
        let file = self.read_file()?;
        let mut layers: Vec<_> = self.environment.iter().map(Origin::Layer).collect();
        layers.extend(file.iter().map(|(name, document)| Origin::File(name, document)));
        layers.extend(self.flags.iter().map(Origin::Layer));

        let mut config = Config::default();
        for (index, layer) in layers.iter().enumerate() {
            let Err(fault) = keys::apply(&mut config, layer.settings()) else { continue };
            // A variable that is overridden may be meant for another program.
            let mut later = layers[index + 1..].iter();
            let overrides = |other: &Origin| other.has(&fault.path);
            if index >= self.environment.len() || !later.any(overrides) {
                return Err(layer.blame(&fault));
            }
        }
        let blame = |fault: Fault| match layers.iter().rev().find(|layer| layer.has(&fault.path)) {
            Some(layer) => layer.blame(&fault),
            None => Error::new("config", fault.explain()),
        };
        read_pools(&mut config, &layers).map_err(|fault| blame(fault.under("pools")))?;
        self.anchor_paths(&mut config);
        validate::validate(&config).map_err(blame)?;
        if config.debug {
            prepare_for_debugger(&mut config);
        }
        Ok(config)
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
        self.anchor_paths(&mut config);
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
            Err(malformed) => Err(Error::new(place(&name, malformed.line), malformed.cause)),
        }
    }

    fn detect_file(&self) -> Option<PathBuf> {
        let flagged = self.flags.iter().rev().find_map(|flag| flag.settings.get("directory"));
        let directory = flagged.and_then(|node| values::path(node).ok()).unwrap_or_default();
        let mut names = FILE_NAMES.iter().map(|name| directory.join(name));
        names.find(|name| self.start.join(name).symlink_metadata().is_ok())
    }

    fn anchor_paths(&self, config: &mut Config) {
        config.directory = self.absolute(&config.directory);
        let addresses = config.listen.iter_mut().chain(&mut config.metrics.listen);
        let sockets = addresses.filter_map(|address| match address {
            Address::Unix(path) => Some(path),
            Address::Tcp(_) => None,
        });
        let access = match &mut config.log.access {
            Access::File(path) => Some(path),
            Access::Off | Access::Stdout => None,
        };
        let files = [&mut config.control, &mut config.spool.directory, &mut config.log.file];
        for path in sockets.chain(access).chain(files.into_iter().flatten()) {
            *path = join(&config.directory, path);
        }
    }
}

impl Layer {
    fn new(place: &str, key: &str, value: Node) -> Self {
        // The names of variables and peers have dots of their own.
        let depth = match key {
            _ if key.starts_with("env.") => 2,
            _ if key.starts_with("fork_safety.peers.") => 3,
            _ => usize::MAX,
        };
        let names: Vec<_> = key.splitn(depth, '.').collect();
        let nest = |inner, name: &&str| Node::Map(vec![((*name).to_owned(), inner)]);
        Self { place: place.to_owned(), settings: names.iter().rev().fold(value, nest) }
    }
}

enum Origin<'a> {
    Layer(&'a Layer),
    File(&'a Path, &'a Document),
}

impl Origin<'_> {
    fn settings(&self) -> &Node {
        match self {
            Self::Layer(layer) => &layer.settings,
            Self::File(_, document) => &document.root,
        }
    }

    fn has(&self, path: &[String]) -> bool {
        path.iter().try_fold(self.settings(), |node, name| node.get(name)).is_some()
    }

    fn blame(&self, fault: &Fault) -> Error {
        let place = match self {
            Self::Layer(layer) => layer.place.clone(),
            Self::File(name, document) => place(name, document.line_of(&fault.path)),
        };
        Error::new(place, fault.explain())
    }
}

fn place(file: &Path, line: Option<usize>) -> String {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    format!("{}{line}", file.display())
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

/// Nothing may end a process that is waiting at a breakpoint.
fn prepare_for_debugger(config: &mut Config) {
    let relax = |refork: &mut Refork, timeouts: &mut Timeouts, limits: &mut Limits| {
        refork.after = After::Off;
        (timeouts.request, timeouts.stream_idle) = (None, None);
        (timeouts.boot, timeouts.spawn) = (FOREVER, FOREVER);
        (timeouts.stopped, timeouts.blocked) = (FOREVER, FOREVER);
        (limits.queue_age, limits.worker_age) = (None, None);
        (limits.worker_memory, limits.worker_requests) = (None, None);
    };
    config.workers = 1;
    relax(&mut config.refork, &mut config.timeouts, &mut config.limits);
    for pool in &mut config.other_pools {
        pool.workers = 1;
        relax(&mut pool.refork, &mut pool.timeouts, &mut pool.limits);
    }
}

/// `$PWD` if it is true, since it still has the symlink (`current`) that the kernel has resolved.
fn working_directory() -> PathBuf {
    let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
    let shell = std::env::var_os("PWD").map(PathBuf::from);
    let shell = shell.filter(|path| path.is_absolute() && identity(path) == identity(".".as_ref()));
    shell.or_else(|| std::env::current_dir().ok()).unwrap_or_else(|| ".".into())
}

/// Joins without resolving symlinks, but for those that a `..` steps out of.
fn join(base: &Path, path: &Path) -> PathBuf {
    let mut joined = PathBuf::new();
    for component in base.join(path).components() {
        if component == Component::ParentDir {
            if joined.is_symlink() {
                joined = joined.canonicalize().unwrap_or(joined);
            }
            joined.pop();
        } else {
            joined.push(component);
        }
    }
    joined
}
