//! Runs another server's config in the app's own interpreter, to learn what it sets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use serde::Deserialize;
use serde_json::Value;

use super::environment::Environment;
use super::given::{Call, Layer};
use super::servers::Server;
use crate::config::Config;
use crate::launch::{self, Language};

#[derive(Debug, Deserialize)]
pub struct Recording {
    calls: Vec<Recorded>,
    /// The environment variables that it has read, and those that it has changed.
    pub read: BTreeSet<String>,
    pub changed: BTreeSet<String>,
    /// The names that count as settings, if the installed server could tell.
    settings: Option<BTreeSet<String>>,
}

/// Numbers are text.
#[derive(Debug, Deserialize)]
struct Recorded {
    name: String,
    values: Vec<Value>,
    #[serde(default)]
    options: BTreeMap<String, Value>,
    place: String,
}

impl Recording {
    pub fn names(&self) -> Vec<&str> {
        self.calls.iter().map(|call| call.name.as_str()).collect()
    }

    /// Less the config's own variables, which its server passes over too.
    pub fn calls(&self, server: &Server) -> Vec<Call> {
        let is_setting = |name: &str| match &self.settings {
            Some(settings) => settings.contains(name),
            None => (server.is_setting)(name),
        };
        let mut calls = Vec::new();
        for Recorded { name, values, options, place } in self.calls.iter().filter(|it| is_setting(&it.name)) {
            let spread =
                values.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
            let mut call =
                Call::new(name, spread.map(text).collect(), Layer::Config, format!("{place}: {name}"));
            for (name, value) in options {
                if let Some(value) = text(value) {
                    call.add_option(name, &value);
                }
            }
            calls.push(call);
        }
        calls
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// `file` is relative to the app's directory, or is `python:MODULE`. With `is_quiet`, what it prints is dropped.
pub fn record(
    file: &Path,
    language: Language,
    environment: &Environment,
    config: &Config,
    is_quiet: bool,
) -> Result<Recording, String> {
    let failed = |error: io::Error| format!("cannot import {}: {error}", file.display());
    if !file.as_os_str().as_encoded_bytes().starts_with(b"python:") {
        fs::File::open(config.directory.join(file)).map_err(failed)?;
    }
    let output = tempfile::NamedTempFile::new().map_err(failed)?;
    let mut command = launch::interpreter_command(language, config).map_err(|error| error.to_string())?;
    match language {
        Language::Ruby => command.args(["-e", include_str!("record.rb"), "--"]),
        _ => command.args(["-B", "-c", include_str!("record.py")]),
    };
    command.arg(file).arg(output.path()).envs(environment.added()).stdin(Stdio::null());
    if is_quiet {
        command.stdout(Stdio::null()).stderr(Stdio::null());
    } else {
        // It must not end up in refork.yml.
        command.stdout(io::stderr());
    }
    let status = command.status().map_err(failed)?;
    serde_json::from_slice(&fs::read(output.path()).map_err(failed)?).map_err(|_| {
        format!(
            "{} did not run to its end ({status}); it needs the packages and the environment variables that it has under its own server",
            file.display()
        )
    })
}
