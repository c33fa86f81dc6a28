//! `refork import`: makes a refork.yml of another server's config or command line.

mod addresses;
mod advice;
mod command_line;
pub mod hints;
mod recording;
mod server;
mod translation;
mod yaml;

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use serde_json::Value;

use self::recording::{Call, Recording};
use self::server::Server;
use self::translation::{Setting, Translation};
use crate::config::{Config, Source};
use crate::launch::Language;
use crate::urls::file;

const LARGEST_PROCFILE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A config of Puma, Unicorn, Pitchfork or gunicorn, which is run; or a Procfile [default: detected]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The app's directory
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    directory: Option<String>,
    /// The Ruby or Python to run the config with
    #[arg(long, value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
    interpreter: Option<String>,
}

pub struct Imported {
    pub yaml: String,
    /// What is left out, or differs.
    pub notes: Vec<String>,
}

pub fn run(args: Args, source: Source) -> Result<Imported, String> {
    let flags =
        [("--directory", "directory", args.directory), ("--interpreter", "interpreter", args.interpreter)];
    let given = flags.iter().filter_map(|(flag, key, value)| Some((flag, key, value.as_ref()?)));
    let source =
        given.fold(source.without_file(), |source, (flag, key, value)| source.flag(flag, key, value));
    let config = source.load().map_err(|error| error.to_string())?;
    let file = args.file.map_or_else(|| detect(&config.directory), |file| Ok(source.absolute(file)))?;
    let name = file.strip_prefix(&config.directory).unwrap_or(&file).to_string_lossy();

    let (server, recording, others) = match language_of(&file) {
        Some(language) => {
            let recording = recording::record(&file, language, &[], &config)?;
            let names = recording.calls.iter().map(|call| call.name.as_str());
            let server = if language == Language::Ruby {
                Server::of_ruby_config(&file, names)
            } else {
                Server::Gunicorn
            };
            (server, recording, Vec::new())
        }
        None => read_procfile(&file, &name, &config)?,
    };
    let Translation { mut settings, mut notes, .. } =
        Translation::new(server, &recording.calls, recording.variables);
    notes.extend(
        others
            .iter()
            .map(|other| format!("{name}: `{other}`: keep it on the `web:` line, if you still need it")),
    );
    settings.iter_mut().for_each(|setting| make_relative(&mut setting.value, &config.directory));
    notes.extend(drop_refused(&mut settings, source));
    let heading = format!("# From {server}. `refork config` prints every key with its meaning.\n");
    Ok(Imported { yaml: heading + &yaml::write(&mut settings), notes })
}

fn language_of(file: &Path) -> Option<Language> {
    match file.extension()?.to_str()? {
        "rb" => Some(Language::Ruby),
        "py" => Some(Language::Python),
        _ => None,
    }
}

/// A Procfile that runs a server comes first, since it says which config counts.
fn detect(directory: &Path) -> Result<PathBuf, String> {
    let procfile = directory.join("Procfile");
    match &server::usual_files(directory)[..] {
        _ if parse_procfile(&procfile, "Procfile").is_ok() => Ok(procfile),
        [] if procfile.exists() => Ok(procfile),
        [] => Err(format!(
            "found no config of Puma, Unicorn, Pitchfork or gunicorn and no Procfile in {}; name the file",
            directory.display()
        )),
        [only] => Ok(directory.join(only)),
        several => {
            let names: Vec<_> = several.iter().map(|file| file.to_string_lossy()).collect();
            Err(format!(
                "found several configs ({}); name one, as in `refork import {}`",
                names.join(", "),
                names[0]
            ))
        }
    }
}

fn parse_procfile(path: &Path, name: &str) -> Result<command_line::CommandLine, String> {
    let parsed = match File::open(path).and_then(|opened| file::read(opened, LARGEST_PROCFILE)) {
        Ok(text) if text.cut => Err("it is larger than 1 MiB".into()),
        Ok(text) => command_line::parse(&text.content, name, |variable| std::env::var(variable).ok()),
        Err(error) => Err(error.to_string()),
    };
    parsed.map_err(|cause| format!("cannot import {name}: {cause}"))
}

/// Also returns the other commands on its line.
fn read_procfile(
    path: &Path,
    name: &str,
    config: &Config,
) -> Result<(Server, Recording, Vec<String>), String> {
    let line = parse_procfile(path, name)?;
    let own =
        || line.server.own_files().iter().map(|file| config.directory.join(file)).find(|file| file.is_file());
    let file =
        line.config.as_ref().map(|file| config.directory.join(file.trim_start_matches("file:"))).or_else(own);
    let language = if line.server.is_python() { Language::Python } else { Language::Ruby };
    let recorded = file
        .filter(|file| !file.ends_with("-"))
        .map(|file| recording::record(&file, language, &line.assignments, config));
    let mut recording = recorded.transpose()?.unwrap_or_default();
    recording.calls.extend(
        line.assignments
            .iter()
            .map(|(variable, value)| Call::new("raw_env", format!("{variable}={value}"), name)),
    );
    recording.calls.extend(line.calls);
    recording.variables.extend(line.variables);
    Ok((line.server, recording, line.others))
}

/// A config makes absolute paths of its own place, and the app may be deployed to another.
fn make_relative(value: &mut Value, directory: &Path) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| make_relative(item, directory)),
        Value::String(text) => {
            let (scheme, path) = text.split_at(if text.starts_with("unix:") { 5 } else { 0 });
            if let Ok(relative) = Path::new(path).strip_prefix(directory) {
                *text = format!(
                    "{scheme}{}",
                    if relative == Path::new("") { ".".as_ref() } else { relative }.display()
                );
            }
        }
        _ => {}
    }
}

/// Keeps the settings that refork accepts, and returns notes on the others.
fn drop_refused(settings: &mut Vec<Setting>, source: Source) -> Vec<String> {
    let with = |source: Source, Setting { key, value, .. }: &Setting| match value.as_str() {
        Some(text) => source.set(key, text),
        None => source.set(key, value),
    };
    // A certificate, its key and their listener are valid only together.
    let is_tls = |setting: &&Setting| setting.key.starts_with("tls.");
    let base = settings.iter().filter(is_tls).fold(source.clone(), with);
    let tls_fault = base.load().err();
    let mut notes = Vec::new();
    settings.retain(|setting| {
        let base = if tls_fault.is_some() { &source } else { &base };
        let fault = if is_tls(&setting) {
            tls_fault.as_ref().map(|it| it.cause.clone())
        } else {
            with(base.clone(), setting).load().err().map(|it| it.cause)
        };
        notes.extend(
            fault
                .as_ref()
                .map(|cause| format!("{}: refork does not take its value: {cause}", setting.origin)),
        );
        fault.is_none()
    });
    notes
}
