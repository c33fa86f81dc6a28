//! The servers that a team may come from. To add one, give it a module with a [`Server`], and put that in [`ALL`].

mod common;
mod granian;
mod gunicorn;
mod puma;
mod unicorn;
mod uvicorn;
mod uwsgi;

use std::path::{Path, PathBuf};

pub use self::uwsgi::UWSGI;
use super::draft::Draft;
use super::environment::Environment;
use super::flags::Flags;
use super::given::{Call, Given};
use crate::launch::Language;

pub const ALL: [&Server; 9] = [
    &puma::PUMA,
    &puma::RAILS_SERVER,
    &unicorn::UNICORN,
    &unicorn::UNICORN_RAILS,
    &unicorn::PITCHFORK,
    &gunicorn::GUNICORN,
    &uvicorn::UVICORN,
    &granian::GRANIAN,
    &UWSGI,
];

pub struct Server {
    pub name: &'static str,
    pub language: Language,
    /// The commands that start it.
    pub programs: &'static [&'static str],
    pub flags: Flags,
    /// Where teams keep its config.
    pub usual_files: &'static [&'static str],
    /// Whether a name that its config defines is meant for it.
    pub is_setting: fn(&str) -> bool,
    /// What it takes from the environment.
    pub variables: fn(&Environment) -> Result<Vec<Call>, String>,
    /// The configs that it loads, given its flags and the app's directory.
    pub configs: fn(&mut Given, &Environment, &Path) -> Vec<PathBuf>,
    /// Takes what it can carry over exactly, or has something to say about. The rest is listed for it.
    pub translate: fn(&mut Given, &Environment, &mut Draft),
}

pub fn usual_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for name in ALL.iter().flat_map(|server| server.usual_files).map(PathBuf::from) {
        if !files.contains(&name) && directory.join(&name).is_file() {
            files.push(name);
        }
    }
    files
}

/// By its path and the names that it calls. Unicorn and Pitchfork share theirs, and differ from Puma in them.
pub fn of_config(path: &Path, language: Language, names: &[&str]) -> &'static Server {
    let is_named = |name| path.iter().rev().take(2).any(|part| part.to_string_lossy().contains(name));
    let calls = |telling: &[&str]| names.iter().any(|name| telling.contains(name));
    if language == Language::Python {
        &gunicorn::GUNICORN
    } else if is_named("pitchfork") || calls(&["refork_after", "after_mold_fork"]) {
        &unicorn::PITCHFORK
    } else if is_named("unicorn") || calls(&["worker_processes", "listen"]) {
        &unicorn::UNICORN
    } else {
        &puma::PUMA
    }
}
