//! The command line: parses it, runs one command, and prints what went wrong once.

#[cfg(feature = "terminal-tools")]
mod manual;
mod remote;
mod settings;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::Source;
use crate::control::Command;
use crate::launch::Launch;
use crate::log;
#[cfg(feature = "terminal-tools")]
use crate::tools::{check, demo, tune};
use crate::tools::{import, view};
use remote::Server;
use settings::Settings;

type Outcome = Result<ExitCode, Box<dyn std::error::Error>>;

/// A reforking HTTP application server for Ruby (Rack), Python (WSGI and ASGI) and Rust apps
#[derive(Parser)]
#[command(name = "refork", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Serve an app
    #[command(after_help = settings::SIGNALS)]
    Serve(Settings),
    /// Watch reforks shrink a built-in app, in about 10 seconds
    #[cfg(feature = "terminal-tools")]
    Demo,
    /// Show a running server's workers, memory and reforks
    Status {
        /// Print JSON, for programs
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Show each route's requests, times and memory growth
    Routes {
        /// What comes first
        #[arg(long, value_enum, default_value_t)]
        sort: view::Sort,
        /// Print JSON, for programs
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Print the stacks of a worker's running requests, which carry on
    Backtrace {
        /// An id or a pid from `status`; `id:N` or `pid:N` if a number could be either
        #[arg(value_parser = remote::worker_name)]
        worker: String,
        /// Print JSON, for programs
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Watch workers and routes live, and look into or kill the selected worker
    #[cfg(feature = "terminal-tools")]
    Top {
        /// The time between two updates
        #[arg(long, default_value = "1s", value_parser = remote::interval)]
        interval: std::time::Duration,
        #[command(flatten)]
        server: Server,
    },
    /// Refork now: make the warmest worker the mold, and roll all workers onto it
    Promote {
        /// The pool to refork [default: main]
        #[arg(long, value_name = "NAME")]
        pool: Option<String>,
        #[command(flatten)]
        server: Server,
    },
    /// Boot new code and config, and roll onto them; if they fail, the old ones keep serving
    Reload(Server),
    /// Hand the listeners to a new monitor that runs this refork, and so apply every setting
    Upgrade(Server),
    /// Set the number of workers
    Scale {
        #[arg(value_name = "N", value_parser = remote::worker_count)]
        workers: usize,
        /// The pool to scale [default: main]
        #[arg(long, value_name = "NAME")]
        pool: Option<String>,
        #[command(flatten)]
        server: Server,
    },
    /// Replace one worker after its request, or one job process after its work
    Kill {
        /// An id, a pid or a job from `status`; `id:N` or `pid:N` if a number could be either
        #[arg(value_parser = remote::process_name)]
        worker: String,
        /// Kill it at once, failing the request that it runs
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Stop the server, after running and queued requests
    Stop(Server),
    /// Find out whether an app is fork safe, on a private server
    #[cfg(feature = "terminal-tools")]
    Check(check::Args),
    /// Replay traffic under several schedules, worker counts and models, and recommend one
    #[cfg(feature = "terminal-tools")]
    Tune(tune::Args),
    /// Print a refork.yml for another server's config or command, or for a Procfile
    Import(import::Args),
    /// Print every config key with its default, or check a config
    Config {
        /// Check the config and find the app as `serve` would, but start nothing
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Print a shell's completion script
    #[cfg(feature = "terminal-tools")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(hide = true)]
    #[cfg(feature = "terminal-tools")]
    Man { directory: PathBuf },
}

/// The `refork` program.
pub fn main() -> ExitCode {
    run(Arguments::command(), Source::new())
}

/// The same commands in a Rust app's own program, which is then the app.
pub fn main_of_app() -> ExitCode {
    // As it was typed, a path still has the symlink that a reload must follow to the next release.
    let typed = std::env::args_os().next().map(PathBuf::from);
    let typed = typed.filter(|path| path.components().count() > 1 && path.is_file());
    let program = typed.or(std::env::current_exe().ok()).unwrap_or("/proc/self/exe".into());
    let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let command = Arguments::command().name(name).about("An app served by refork");
    run(command, Source::new().with_own_program(&program))
}

/// Whether `refork demo` has started this program, to serve the demo's app.
pub(crate) fn is_demo_mold() -> bool {
    #[cfg(feature = "terminal-tools")]
    return demo::is_launched();
    #[cfg(not(feature = "terminal-tools"))]
    false
}

fn run(mut command: clap::Command, source: Source) -> ExitCode {
    #[cfg(feature = "terminal-tools")]
    if demo::is_launched() {
        return demo::serve();
    }
    let parsed = command.clone().try_get_matches().and_then(|matches| Arguments::from_arg_matches(&matches));
    let arguments = parsed.unwrap_or_else(|error| with_hint(error).exit());
    let outcome = arguments.action.run(&mut command, source);
    log::flush();
    outcome.unwrap_or_else(|error| {
        // An error may quote the app or a file.
        let message = error.to_string().replace('\t', "  ");
        let lines: Vec<_> = message.lines().map(log::printable).collect();
        log::fatal(&format!("{}: {}", command.get_name(), lines.join("\n")));
        ExitCode::FAILURE
    })
}

/// For another server's flag, a hint takes the place of clap's guess at a typing error.
fn with_hint(mut error: clap::Error) -> clap::Error {
    let is_serving = std::env::args_os().nth(1).is_some_and(|action| action == "serve" || action == "config");
    if let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg)
        && error.kind() == ErrorKind::UnknownArgument
        && let Some(hint) = import::hints::on_flag(flag).filter(|_| is_serving)
    {
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![hint.into()]));
    }
    error
}

impl Action {
    #[cfg_attr(not(feature = "terminal-tools"), expect(unused_variables, reason = "for completions and man"))]
    fn run(self, command: &mut clap::Command, source: Source) -> Outcome {
        match self {
            Self::Serve(settings) => serve(settings.checked(source)?),
            #[cfg(feature = "terminal-tools")]
            Self::Demo => Ok(demo::run()?),
            Self::Status { json, server } => remote::status(&server.client(source)?, json),
            Self::Routes { sort, json, server } => remote::routes(&server.client(source)?, sort, json),
            Self::Backtrace { worker, json, server } => {
                remote::backtrace(&server.client(source)?, worker, json)
            }
            #[cfg(feature = "terminal-tools")]
            Self::Top { interval, server } => {
                view::top(server.client(source)?, interval)?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Promote { pool, server } => {
                remote::send(&server.client(source)?, &Command::Promote { pool })
            }
            Self::Reload(server) => remote::send(&server.client(source)?, &Command::Reload),
            Self::Upgrade(server) => {
                let program = source.own_program().is_none().then(std::env::current_exe).transpose()?;
                remote::send(&server.client(source)?, &Command::Upgrade { program })
            }
            Self::Scale { workers, pool, server } => {
                remote::send(&server.client(source)?, &Command::Scale { workers, pool })
            }
            Self::Kill { worker, now, server } => remote::kill(&server.client(source)?, &worker, now),
            Self::Stop(server) => remote::stop(&server.client(source)?),
            #[cfg(feature = "terminal-tools")]
            Self::Check(args) => Ok(check::run(args, source)),
            #[cfg(feature = "terminal-tools")]
            Self::Tune(args) => Ok(tune::run(args, source).map(|()| ExitCode::SUCCESS)?),
            Self::Import(args) => {
                let imported = import::run(args, source)?;
                eprintln!("Left out, or different:");
                imported.notes.iter().for_each(|note| eprintln!("- {}", log::printable(note)));
                eprintln!("With this as refork.yml, run `refork check` and then `refork serve`.");
                print(imported.yaml)
            }
            Self::Config { check: false, .. } => print(include_str!("../../config.yml.example")),
            Self::Config { check: true, settings } => {
                let mut config = settings.checked(source)?.load()?;
                let launch = Launch::resolve(&config)?;
                crate::monitor::preflight(&config, None)?;
                let remarks = config.warmup.read_file().map_err(crate::monitor::Error::Start)?;
                remarks.iter().for_each(|remark| eprintln!("{}", crate::log::printable(remark)));
                print(view::plan(&config, &launch))
            }
            #[cfg(feature = "terminal-tools")]
            Self::Completions { shell } => print(manual::completions(command, shell)),
            #[cfg(feature = "terminal-tools")]
            Self::Man { directory } => manual::write_pages(command.clone(), &directory),
        }
    }
}

fn serve(source: Source) -> Outcome {
    crate::monitor::run(source)?;
    Ok(ExitCode::SUCCESS)
}

fn print(text: impl AsRef<[u8]>) -> Outcome {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_ref()).and_then(|()| output.flush()) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_of_the_command_line_is_consistent() {
        Arguments::command().debug_assert();
    }
}
