//! What is said to someone who starts refork as they would start their old server.

use std::env;
use std::path::Path;

use super::advice::{self, Fate};
use super::servers;
use crate::launch::Language;
use crate::log;

const VARIABLES: [&str; 7] = [
    "RAILS_MAX_THREADS",
    "PUMA_MAX_THREADS",
    "MAX_THREADS",
    "PUMA_PERSISTENT_TIMEOUT",
    "GUNICORN_CMD_ARGS",
    "FORWARDED_ALLOW_IPS",
    "UVICORN_PORT",
];

/// Our own flags for keys.
const FLAGS: [(&str, &str); 10] = [
    ("watch", "--watch"),
    ("listen", "--listen"),
    ("directory", "--directory"),
    ("workers", "--workers"),
    ("threads", "--threads"),
    ("tasks", "--tasks"),
    ("timeouts.request", "--timeout"),
    ("log.access", "--access-log"),
    ("log.level", "--log-level"),
    ("env", "--env RAILS_ENV=NAME"),
];

/// For a flag that refork does not have.
pub fn on_flag(flag: &str) -> Option<String> {
    let hint_in = |language| {
        let mut servers = servers::ALL.iter().filter(|server| server.language == language);
        servers.find_map(|server| Some((server.name, on_setting(&server.flags.name_of(flag))?)))
    };
    match (hint_in(Language::Ruby), hint_in(Language::Python)) {
        (Some((first, ruby)), Some((second, python))) if ruby != python => {
            Some(format!("for {first}'s {flag}, {ruby}; for {second}'s, {python}"))
        }
        (ruby, python) => ruby.or(python).map(|(_, hint)| hint),
    }
}

fn on_setting(name: &str) -> Option<String> {
    Some(match advice::fate(name)? {
        Fate::Key(key) => match FLAGS.iter().find(|(known, _)| *known == key) {
            Some((_, flag)) => format!("use {flag}"),
            None => format!("use --set {key}=VALUE"),
        },
        Fate::Hook(_) => return None,
        Fate::LeftOut(advice) => advice.into(),
    })
}

/// For a file that could not be used as refork's config, or as the app's directory.
pub fn on_file(path: &Path) -> Option<String> {
    let is_code =
        path.extension().is_some_and(|extension| ["rb", "py", "ini"].iter().any(|it| extension == *it));
    let path = path.display();
    is_code.then(|| format!("{path} looks like another server's config, and refork's is YAML: run `refork import {path} > refork.yml`"))
}

/// Logs what the old server would have heeded.
pub fn warn_of_unread(directory: &Path, has_config: bool, has_jobs: bool) {
    let is_set = |name: &&str| env::var_os(name).is_some_and(|value| !value.is_empty());
    let files = servers::usual_files(directory);
    let unread: Vec<_> = files
        .iter()
        .map(|file| file.to_string_lossy())
        .chain(VARIABLES.iter().copied().filter(is_set).map(Into::into))
        .collect();
    if !has_config && !unread.is_empty() {
        let message = format!(
            "refork does not read {}, so its threads and timeouts may differ from your old server's; `refork import > refork.yml` carries a config over",
            unread.join(" or ")
        );
        log::warn("unread_config", message).data("unread", &unread).emit();
    }
    if is_set(&"SOLID_QUEUE_IN_PUMA") && !has_jobs {
        let message = format!("SOLID_QUEUE_IN_PUMA has no effect: {}", advice::on_plugin("solid_queue"));
        log::warn("unread_config", message).data("unread", ["SOLID_QUEUE_IN_PUMA"]).emit();
    }
}
