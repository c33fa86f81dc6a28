//! `refork import`: makes a refork.yml of another server's config or command line.
//!
//! A `procfile`'s `flags`, a config's `recording` and the `environment` become what the server was `given`. Its module in
//! `servers` takes from that what it can put in the `draft`, and `translation` lists all the rest, with `advice`.

mod advice;
mod draft;
mod environment;
mod flags;
mod follow;
mod given;
pub mod hints;
mod ini;
mod procfile;
mod recording;
mod servers;
mod translation;
mod yaml;

use std::path::{Path, PathBuf};

use clap::ValueHint;
use serde_json::Value;

use self::draft::{Draft, Setting};
use self::environment::Environment;
use self::follow::Probe;
use self::translation::{Subject, Translation};
use crate::config::Source;
use crate::launch::Language;

#[derive(clap::Args)]
pub struct Args {
    /// A config of Puma, Unicorn, Pitchfork or gunicorn, which is run; uWSGI's ini file; or a Procfile [default: detected]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The app's directory
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    directory: Option<String>,
    /// The Ruby or Python to run the config with
    #[arg(long, value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
    interpreter: Option<String>,
    /// The command that starts the old server, in place of a file
    #[arg(last = true, conflicts_with = "file")]
    command: Vec<String>,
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
    let subject = match args.file {
        Some(file) => subject(&source.absolute(file), &config.directory)?,
        None if args.command.is_empty() => subject(&detect(&config.directory)?, &config.directory)?,
        None => {
            let line =
                shlex::try_join(args.command.iter().map(String::as_str)).map_err(|it| it.to_string())?;
            let line = procfile::parse(&format!("web: {line}"));
            let line = line.map_err(|cause| cause.replace("its `web:` line", "the command"))?;
            Subject::Procfile { name: "the command".into(), line }
        }
    };

    let (server, mut draft) = Translation::new(&config, Environment::default(), false).run(&subject)?;
    let probe = Probe::new(&Environment::default());
    match Translation::new(&config, probe.environment(), true).run(&subject) {
        Ok((_, probed)) => probe.compare(&mut draft, &probed),
        Err(_) => draft.notes.push(
            "the config fails with another PORT and WEB_CONCURRENCY, so whatever they decide is fixed".into(),
        ),
    }
    make_paths_relative(&mut draft, &config.directory);
    let Draft { mut settings, mut notes, warnings } = draft;
    notes.extend(drop_refused(&mut settings, source));

    let mut yaml = format!("# From {}. `refork config` prints every key with its meaning.\n", server.name);
    // Last, where they are not missed. They stay in the file too, for whoever reviews it.
    for warning in warnings {
        yaml += &format!("# WARNING: {}\n", warning.replace(char::is_control, " "));
        notes.push(format!("WARNING: {warning}"));
    }
    Ok(Imported { yaml: yaml + &yaml::write(&mut settings), notes })
}

fn subject(file: &Path, directory: &Path) -> Result<Subject, String> {
    let name = file.strip_prefix(directory).unwrap_or(file).to_owned();
    match file.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
        Some("rb") => Ok(Subject::Config { name, language: Language::Ruby }),
        Some("py") => Ok(Subject::Config { name, language: Language::Python }),
        Some("ini") => Ok(Subject::Ini { name }),
        _ => match procfile::read(file) {
            Ok(line) => Ok(Subject::Procfile { name, line }),
            Err(cause) => Err(format!("cannot import {}: {cause}", name.display())),
        },
    }
}

/// A Procfile that runs a server comes first, since it says which config counts.
fn detect(directory: &Path) -> Result<PathBuf, String> {
    let procfile = directory.join("Procfile");
    match &servers::usual_files(directory)[..] {
        _ if procfile::read(&procfile).is_ok() => Ok(procfile),
        [] if procfile.exists() => Ok(procfile),
        [] => Err(format!(
            "found no config of Puma, Unicorn, Pitchfork, gunicorn or uWSGI and no Procfile in {}; name the file",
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

/// A config makes absolute paths of its own place, and the app may be deployed to another.
fn make_paths_relative(draft: &mut Draft, start: &Path) {
    let own = draft.get("directory").and_then(|setting| setting.value.as_str());
    let directory = start.join(own.unwrap_or_default());
    // What a variable's value means is the app's affair.
    for setting in
        draft.settings.iter_mut().filter(|it| !it.key.starts_with("env.") && it.key != "asgi.root_path")
    {
        make_relative(&mut setting.value, if setting.key == "directory" { start } else { &directory });
    }
}

fn make_relative(value: &mut Value, directory: &Path) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| make_relative(item, directory)),
        Value::Object(map) if !map.contains_key("run") => {
            map.values_mut().for_each(|item| make_relative(item, directory))
        }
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
