//! How to start a generation-0 mold: which app, in which release, on which interpreter.

mod app;
mod environment;
mod interpreter;
mod release;
mod sources;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use nix::sys::memfd::{MFdFlags, memfd_create};

pub use sources::{SKIPPED_DIRECTORIES, SOURCE_ENDINGS, changed_since};

use crate::config::{Config, Interface, Job, MAIN_POOL};
use crate::shell;
use environment::Environment;

/// Room in a mold's arguments for the process titles that will overwrite them.
const TITLE_PADDING: usize = 100;

const PROTOCOL_VARIABLE: &str = "REFORK_PROTOCOL";

macro_rules! embedded {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Language {
    Ruby,
    Python,
    /// A program that is its own mold.
    Executable,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {} as the app's directory: {}", .0.display(), .1)]
    Directory(PathBuf, io::Error),
    #[error(
        "found no app in {}: there is no config.ru, Django project, wsgi.py, asgi.py or app.py; \
         name one, as in `refork serve config.ru` or `refork serve mysite.wsgi:application`",
        .0.display()
    )]
    NoApp(PathBuf),
    #[error("found several apps ({}); name one, as in `refork serve {}`", .0.join(", "), .0[0])]
    SeveralApps(Vec<String>),
    #[error("the {0} {path} does not exist", path = .1.display())]
    Missing(&'static str, PathBuf),
    #[error("cannot serve `{0}`: {1}")]
    NotAnApp(String, &'static str),
    #[error("cannot run the {0} app: {1}; install {0} or set `interpreter`")]
    Interpreter(Language, String),
    #[error("{0} apps cannot use {1}")]
    Unsupported(Language, String),
}

/// One release of the app, resolved once, so that a lost mold is booted again from the same files.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// A rackup file as it was named, `module:callable`, or the path of an executable.
    pub app: String,
    /// With symlinks resolved.
    pub directory: PathBuf,
    /// Absolute.
    pub hooks: Option<PathBuf>,
    pub language: Language,
    /// The interpreter, or the app itself.
    pub program: PathBuf,
    environment: Environment,
    /// The `directory` that the server was started in.
    first_directory: PathBuf,
}

impl Launch {
    pub fn resolve(config: &Config) -> Result<Self, Error> {
        Self::resolve_after(config, None)
    }

    pub fn first_directory(&self) -> &Path {
        &self.first_directory
    }

    /// At a reload or an upgrade, `first` is the `first_directory` of the release that it is to replace.
    pub fn resolve_after(config: &Config, first: Option<&Path>) -> Result<Self, Error> {
        let directory = release::resolve(&config.directory)?;
        let first_directory = first.unwrap_or(&directory).to_owned();
        let (language, app) = match &config.app {
            Some(name) => app::identify(name, config.interface, &directory)?,
            None => app::detect(config.interface, &directory)?,
        };
        check_support(config, language)?;
        let hooks = config.hooks.as_ref().map(|hooks| directory.join(hooks));
        if let Some(missing) = hooks.as_ref().filter(|hooks| !hooks.is_file()) {
            return Err(Error::Missing("hooks file", missing.clone()));
        }

        let mut environment = Environment::clean(env::vars_os());
        environment.set("PWD", &directory);
        // Binstubs set this before Bundler takes note of what it was.
        let gemfile = environment.path("BUNDLE_GEMFILE");
        let moved = gemfile.and_then(|path| release::in_release(&path, &config.directory, &directory));
        if let Some(gemfile) = moved.filter(|path| path.is_file()) {
            environment.set("BUNDLE_GEMFILE", gemfile);
        }
        for (name, value) in &config.env {
            environment.set(name, value);
        }
        let (link, first) = (&config.directory, &first_directory);
        environment.follow(&release::Move { link, first, release: &directory });
        let program = match language {
            Language::Executable => directory.join(&app).components().collect(),
            _ => interpreter::find(language, config, &directory, &mut environment)?,
        };
        environment.set(PROTOCOL_VARIABLE, "1");
        Ok(Self { app, directory, hooks, language, program, environment, first_directory })
    }

    /// The command that starts the mold and, for Ruby and Python, the file of its sources, which
    /// the caller places at descriptor 4. The caller also sets descriptor 3 and the standard streams.
    pub fn command(&self) -> io::Result<(Command, Option<OwnedFd>)> {
        let mut command = Command::new(&self.program);
        command.current_dir(&self.directory).env_clear().envs(self.environment.variables());
        let sources = match self.language {
            Language::Ruby => {
                command.args(["-e", embedded!("ruby.bootstrap"), "--"]);
                Some(embedded!("ruby.bundle"))
            }
            Language::Python => {
                command.args(["-c", embedded!("python.bootstrap")]);
                Some(embedded!("python.bundle"))
            }
            Language::Executable => None,
        };
        command.arg(" ".repeat(TITLE_PADDING));
        Ok((command, sources.map(memory_file).transpose()?))
    }

    /// The command that starts a job by itself.
    pub fn job_command(&self, job: &Job) -> io::Result<Command> {
        let mut command = Command::new("/bin/sh");
        command.current_dir(&self.directory).env_clear().envs(self.environment.variables());
        command.env_remove(PROTOCOL_VARIABLE).arg("-c");
        command.arg(shell::ending_in_exec(&job.run).map_err(io::Error::other)?);
        Ok(command)
    }

    /// Its words, unless it needs a shell.
    pub fn job_words(&self, job: &Job) -> Option<Vec<String>> {
        let variable =
            |name: &str| self.environment.variables().get(OsStr::new(name))?.to_str().map(String::from);
        shell::plain_command(&job.run, variable).filter(|words| !words.concat().contains(char::is_control))
    }
}

/// The app's Ruby or Python in the app's directory, for other work than a mold's.
pub fn interpreter_command(language: Language, config: &Config) -> Result<Command, Error> {
    let (directory, mut environment) =
        (release::resolve(&config.directory)?, Environment::clean(env::vars_os()));
    let mut command = Command::new(interpreter::find(language, config, &directory, &mut environment)?);
    command.current_dir(directory).env_clear().envs(environment.variables());
    Ok(command)
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ruby => "Ruby",
            Self::Python => "Python",
            Self::Executable => "compiled",
        })
    }
}

fn check_support(config: &Config, language: Language) -> Result<(), Error> {
    let refuse = |what: String| Err(Error::Unsupported(language, what));
    let fits = match config.interface {
        Interface::Auto => true,
        Interface::Rack => language == Language::Ruby,
        Interface::Wsgi | Interface::Asgi => language == Language::Python,
    };
    if !fits {
        return refuse(format!("`interface: {}`", config.interface.name()));
    }
    for pool in config.pools() {
        let section = match pool.name.as_str() {
            MAIN_POOL => String::new(),
            name => format!("pools.{name}."),
        };
        match language {
            Language::Python if pool.fibers > 0 => {
                return refuse(format!(
                    "`{section}fibers`, which is for Rack; set `threads` instead, or `tasks` for ASGI"
                ));
            }
            Language::Executable if pool.fibers > 0 || pool.threads > 1 => {
                let key = if pool.fibers > 0 { "fibers" } else { "threads" };
                return refuse(format!("`{section}{key}`; raise `workers` instead"));
            }
            _ => {}
        }
    }
    if language == Language::Executable && config.hooks.is_some() {
        return refuse("a `hooks` file; their hooks are part of the program".into());
    }
    Ok(())
}

fn memory_file(contents: &str) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("refork-mold", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(contents.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}

#[cfg(test)]
mod tests;
