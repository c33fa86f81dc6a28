//! Runs another server's config in the app's own interpreter, to learn what it sets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use serde::Deserialize;
use serde_json::Value;

use crate::config::Config;
use crate::launch::{self, Language};

/// One setting, hook or flag. Numbers are text.
#[derive(Clone, Debug, Deserialize)]
pub struct Call {
    pub name: String,
    pub values: Vec<Value>,
    #[serde(default)]
    pub options: BTreeMap<String, Value>,
    pub place: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct Recording {
    pub calls: Vec<Call>,
    /// The environment variables that it has read.
    pub variables: BTreeSet<String>,
}

impl Call {
    pub fn new(name: &str, value: impl Into<Value>, place: &str) -> Self {
        Self { name: name.into(), values: vec![value.into()], options: BTreeMap::new(), place: place.into() }
    }

    /// Its values, with lists spread out.
    pub fn texts(&self) -> Vec<String> {
        let spread = self
            .values
            .iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        spread
            .filter(|value| !value.is_null())
            .map(|it| it.as_str().map_or_else(|| it.to_string(), String::from))
            .collect()
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name)?.as_str()
    }
}

/// `variables` are added to its environment.
pub fn record(
    file: &Path,
    language: Language,
    variables: &[(String, String)],
    config: &Config,
) -> Result<Recording, String> {
    let failed = |error: io::Error| format!("cannot import {}: {error}", file.display());
    let source = fs::read(file).map_err(failed)?;
    let output = tempfile::NamedTempFile::new().map_err(failed)?;
    let mut command = launch::interpreter_command(language, config).map_err(|error| error.to_string())?;
    match language {
        Language::Ruby => command.args(["-e", include_str!("record.rb"), "--"]),
        _ => command.args(["-B", "-c", include_str!("record.py")]),
    };
    // What the config prints must not end up in refork.yml.
    command
        .arg(file)
        .arg(output.path())
        .envs(variables.iter().cloned())
        .stdin(Stdio::null())
        .stdout(io::stderr());
    let status = command.status().map_err(failed)?;
    let recorded = serde_json::from_slice::<Recording>(&fs::read(output.path()).map_err(failed)?);
    let mut recording = recorded.map_err(|_| {
        format!(
            "{} did not run to its end ({status}); it needs the packages and the environment variables that it has under its own server",
            file.display()
        )
    })?;
    // The others were read by libraries.
    recording.variables.retain(|name| memchr::memmem::find(&source, name.as_bytes()).is_some());
    Ok(recording)
}
