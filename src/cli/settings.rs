//! The flags that override the config file.

use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};

use crate::config::Source;
use crate::tools::import::hints;

pub const SIGNALS: &str = "\
Flags beat the config file, which beats the environment (PORT, WEB_CONCURRENCY).

Signals: TERM and QUIT stop gracefully, INT at once. HUP reloads, USR2 promotes, USR1 reopens \
the log files. TTIN and TTOU add and remove a worker.";

// Values stay text here, so that a flag and its key are read, and refused, by the same code.
#[derive(Args)]
pub struct Settings {
    /// A rackup file, module:callable, or an executable [default: detected]
    #[arg(value_hint = ValueHint::FilePath)]
    app: Option<String>,
    /// The config file [default: refork.yml in the app's directory]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The app's directory; a symlink is followed again at each reload
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    directory: Option<String>,
    /// HOST:PORT, PORT, https://HOST:PORT or unix:PATH; may be repeated [default: 127.0.0.1:8080]
    #[arg(short, long, value_name = "ADDR")]
    listen: Vec<String>,
    /// The number of workers, or a range such as 4..32 [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    workers: Option<String>,
    /// Requests that a worker runs at once, on threads (Rack, WSGI)
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// Requests that a worker runs at once, on fibers (Rack)
    #[arg(long, value_name = "N")]
    fibers: Option<String>,
    /// Requests that a worker runs at once, as tasks (ASGI) [default: 1000]
    #[arg(long, value_name = "N")]
    tasks: Option<String>,
    /// Requests by one worker before each refork: a list such as 50,100,1000, auto or off
    #[arg(long, value_name = "SCHEDULE")]
    refork_after: Option<String>,
    /// The time limit of a request, or off [default: 20s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// A file of hooks in the app's language
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    hooks: Option<String>,
    /// The Ruby or Python to run the app with
    #[arg(long, value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
    interpreter: Option<String>,
    /// Add to the app's environment; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// The socket for `status` and the other commands
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// An address for /metrics, /live and /ready
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// text or json
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// debug, info, warn or error
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Log each request: on for standard output, or a path
    #[arg(long, value_name = "WHERE", value_hint = ValueHint::FilePath)]
    access_log: Option<String>,
    /// For a debugger: one worker, no timeouts, no reforks, and the terminal left to the app
    #[arg(long)]
    debug: bool,
    /// For development: boot the app again when a source file is saved
    #[arg(long)]
    watch: bool,
    /// Set any config key, as in --set limits.worker_memory=1GiB; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
}

impl Settings {
    /// Refuses another server's config, whether after its `-c` or after Puma's `-C`.
    pub fn checked(self, source: Source) -> Result<Source, String> {
        let as_config = self.config.as_deref().and_then(hints::on_file);
        let as_directory =
            self.directory.as_deref().map(Path::new).filter(|path| path.is_file()).and_then(hints::on_file);
        let source = self.apply(source);
        as_config.filter(|_| source.load().is_err()).or(as_directory).map_or(Ok(source), Err)
    }

    fn apply(self, mut source: Source) -> Source {
        // The commands that find this socket take the same flag, from where they are run.
        let control = self.control.map(|path| source.absolute(path).to_string_lossy().into_owned());
        let listen =
            (!self.listen.is_empty()).then(|| serde_json::Value::from(split(&self.listen)).to_string());
        let flags = [
            ("APP", "app", self.app),
            ("--directory", "directory", self.directory),
            ("--listen", "listen", listen),
            ("--workers", "workers", self.workers),
            ("--threads", "threads", self.threads),
            ("--fibers", "fibers", self.fibers),
            ("--tasks", "tasks", self.tasks),
            ("--refork-after", "refork.after", self.refork_after),
            ("--timeout", "timeouts.request", self.timeout),
            ("--hooks", "hooks", self.hooks),
            ("--interpreter", "interpreter", self.interpreter),
            ("--control", "control", control),
            ("--metrics-listen", "metrics.listen", self.metrics_listen),
            ("--log-format", "log.format", self.log_format),
            ("--log-level", "log.level", self.log_level),
            ("--access-log", "log.access", self.access_log),
            ("--debug", "debug", self.debug.then(|| "true".to_owned())),
            ("--watch", "watch", self.watch.then(|| "on".to_owned())),
        ];
        if let Some(file) = self.config {
            source = source.file(file);
        }
        for (flag, key, value) in flags {
            if let Some(value) = value {
                source = source.flag(flag, key, &value);
            }
        }
        for (name, value) in self.env {
            source = source.flag("--env", &format!("env.{name}"), &value);
        }
        self.set.iter().fold(source, |source, (key, value)| source.set(key, value))
    }
}

fn split(lists: &[String]) -> Vec<&str> {
    lists.iter().flat_map(|list| list.split(',')).collect()
}

/// Puma and Rails take an environment's name after `-e`.
fn variable(text: &str) -> Result<(String, String), String> {
    assignment(text).map_err(|cause| format!("{cause}, as in --env RAILS_ENV=production"))
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("expected a name, `=` and a value"),
    }
}
