//! Gathers all that the old server was told, has its own module translate that, and lists whatever is left.

use std::path::{Path, PathBuf};

use super::advice;
use super::draft::Draft;
use super::environment::Environment;
use super::given::{Call, Given, Layer, Leftover, Value};
use super::procfile::{self, WebLine};
use super::recording::{self, Recording};
use super::servers::{self, Server, UWSGI};
use super::{flags, follow, ini};
use crate::config::Config;
use crate::launch::Language;

/// What is imported. A name is relative to the app's directory.
pub enum Subject {
    Config { name: PathBuf, language: Language },
    Ini { name: PathBuf },
    Procfile { name: PathBuf, line: WebLine },
}

pub struct Translation<'a> {
    config: &'a Config,
    environment: Environment,
    /// Whether what a config prints is dropped.
    is_quiet: bool,
    calls: Vec<Call>,
    /// The variables that the command line sets.
    assigned: Vec<String>,
    draft: Draft,
}

impl<'a> Translation<'a> {
    pub fn new(config: &'a Config, environment: Environment, is_quiet: bool) -> Self {
        let (calls, assigned, draft) = Default::default();
        Self { config, environment, is_quiet, calls, assigned, draft }
    }

    pub fn run(mut self, subject: &Subject) -> Result<(&'static Server, Draft), String> {
        let server = match subject {
            Subject::Config { name, language } => self.read_config(name, *language)?,
            Subject::Procfile { name, line } => self.read_procfile(name, line)?,
            Subject::Ini { name } => {
                let name = name.to_string_lossy().into_owned();
                self.calls = (UWSGI.variables)(&self.environment)?;
                self.calls.push(Call::new("ini", vec![Some(name.clone())], Layer::Flag, name));
                self.note_unknown_flags(&UWSGI)
            }
        };
        if server.name == UWSGI.name {
            let calls = std::mem::take(&mut self.calls);
            self.calls = ini::expand(calls, &self.environment, &self.config.directory, &mut self.draft)?;
        }
        let mut given = Given::new(std::mem::take(&mut self.calls));
        (server.translate)(&mut given, &self.environment, &mut self.draft);
        self.list_leftovers(&given);
        self.list_fixed_variables();
        if self.draft.get("workers").is_none() {
            self.draft.notes.push(format!(
                "without WEB_CONCURRENCY, refork has one worker for each CPU, where {} had one process; see `workers`",
                server.name
            ));
        }
        Ok((server, self.draft))
    }

    fn read_config(&mut self, name: &Path, language: Language) -> Result<&'static Server, String> {
        let recording = self.record(name, language)?;
        let server = servers::of_config(name, language, &recording.names());
        self.calls = (server.variables)(&self.environment)?;
        self.calls.extend(recording.calls(server));
        Ok(self.note_unknown_flags(server))
    }

    fn note_unknown_flags(&mut self, server: &'static Server) -> &'static Server {
        self.draft.notes.push(format!(
            "the flags that {} is started with are not known; if it has any, import its command, as in `refork import -- {} ...`",
            server.name, server.programs[0]
        ));
        server
    }

    fn read_procfile(&mut self, name: &Path, line: &WebLine) -> Result<&'static Server, String> {
        let (place, server) = (name.to_string_lossy(), line.server);
        let start =
            line.expand(&self.environment).map_err(|cause| format!("cannot import {place}: {cause}"))?;
        for other in &start.others {
            self.draft
                .note(&format!("{place}: `{other}`"), "keep it on the `web:` line, if you still need it");
        }
        for (name, text) in line.other_lines.iter().cloned() {
            let origin = format!("{place}: {name}");
            if procfile::is_job(&name, &text) {
                self.draft.add_job(&name, Value { text, origin });
            } else {
                self.draft
                    .note(&origin, "not carried over; if it runs for good, it can be an entry in `jobs`");
            }
        }
        for (variable, text) in start.assignments {
            self.environment.add(&variable, &text);
            self.draft
                .replace(&format!("env.{variable}"), Value { text, origin: format!("{place}: {variable}") });
            if !self.environment.read().contains(&variable) {
                self.assigned.push(variable);
            }
        }
        self.calls = (server.variables)(&self.environment)?;
        self.calls.extend(server.flags.parse(&start.arguments, Layer::Flag, &place));

        let directory = &self.config.directory;
        let files = (server.configs)(&mut Given::new(self.calls.clone()), &self.environment, directory);
        self.calls.retain(|call| !["config", "no_config"].contains(&call.name.as_str()));
        for file in &files {
            let recording = self.record(file, server.language)?;
            self.calls.extend(recording.calls(server));
        }
        if server.name == UWSGI.name {
            return Ok(server);
        }
        for unread in server.usual_files.iter().map(|file| directory.join(file)).filter(|file| file.is_file())
        {
            if files.iter().all(|file| directory.join(file) != unread) {
                let name = unread.strip_prefix(directory).unwrap_or(&unread).to_string_lossy();
                self.draft
                    .note(&name, "not imported, since this command would not load it in this environment");
            }
        }
        if server.language == Language::Python
            && !Given::new(self.calls.clone()).has(&format!("{} wsgi_app", flags::APP))
        {
            self.draft.note(&place, "found no app on its `web:` line; name it under `app`");
        }
        Ok(server)
    }

    fn record(&mut self, file: &Path, language: Language) -> Result<Recording, String> {
        let recording = recording::record(file, language, &self.environment, self.config, self.is_quiet)?;
        for variable in &recording.read {
            self.environment.note_read(variable);
        }
        // Their values may be secrets, from a file that it has loaded.
        for variable in &recording.changed {
            let origin = format!("{}: it sets the variable {variable}", file.display());
            self.draft.note(&origin, "if the app needs that, set it under `env` or where you deploy");
        }
        Ok(recording)
    }

    fn list_leftovers(&mut self, given: &Given) {
        for leftover in given.leftovers() {
            match leftover {
                Leftover::Call(call) => self.draft.note(&call.origin, &advice::on_leftover(&call.name)),
                Leftover::Argument(call, value) => {
                    self.draft.note(&format!("{}, argument {value}", call.origin), advice::NO_COUNTERPART);
                }
                Leftover::Option(call, name) => {
                    self.draft.note(&format!("{}, option {name}", call.origin), advice::NO_COUNTERPART);
                }
            }
        }
    }

    fn list_fixed_variables(&mut self) {
        let mut fixed = Vec::from_iter(self.environment.read());
        fixed.retain(|name| !follow::VARIABLES.contains(&name.as_str()) && !self.assigned.contains(name));
        if !fixed.is_empty() {
            self.draft.notes.push(format!(
                "the old settings depend on {}, and refork.yml will not; import with the values that production has",
                fixed.join(", ")
            ));
        }
    }
}
