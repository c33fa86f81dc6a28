//! The servers that a team may come from.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Server {
    Puma,
    Unicorn,
    Pitchfork,
    Gunicorn,
    Uvicorn,
}

/// Where teams keep their configs.
const USUAL_FILES: [&str; 10] = [
    "config/puma/production.rb",
    "config/puma.rb",
    "config/unicorn/production.rb",
    "config/unicorn.rb",
    "config/unicorn.conf.rb",
    "config/pitchfork.rb",
    "config/pitchfork.conf.rb",
    "gunicorn.conf.py",
    "gunicorn_conf.py",
    "gunicorn_config.py",
];

pub fn usual_files(directory: &Path) -> Vec<PathBuf> {
    USUAL_FILES.iter().map(PathBuf::from).filter(|name| directory.join(name).is_file()).collect()
}

impl Server {
    pub fn of_program(name: &str) -> Option<Self> {
        let all = [Self::Puma, Self::Unicorn, Self::Pitchfork, Self::Gunicorn, Self::Uvicorn];
        all.into_iter()
            .find(|server| server.to_string().eq_ignore_ascii_case(name.trim_end_matches("_rails")))
    }

    /// Unicorn and Pitchfork share their names, and differ from Puma in them.
    pub fn of_ruby_config<'a>(path: &Path, mut names: impl Iterator<Item = &'a str> + Clone) -> Self {
        let is_named = |name| path.iter().rev().take(2).any(|part| part.to_string_lossy().contains(name));
        if is_named("pitchfork")
            || names.clone().any(|name| ["refork_after", "after_mold_fork"].contains(&name))
        {
            Self::Pitchfork
        } else if is_named("unicorn") || names.any(|name| ["worker_processes", "listen"].contains(&name)) {
            Self::Unicorn
        } else {
            Self::Puma
        }
    }

    /// What it reads unless a flag names another file.
    pub fn own_files(self) -> &'static [&'static str] {
        match self {
            Self::Puma => &USUAL_FILES[..2],
            Self::Pitchfork => &["config/pitchfork.rb"],
            Self::Gunicorn => &["gunicorn.conf.py"],
            Self::Unicorn | Self::Uvicorn => &[],
        }
    }

    /// Its settings where they differ from refork's defaults, by its own names.
    pub fn defaults(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Puma => &[("threads", "5"), ("timeout", "0")],
            Self::Unicorn => &[("timeout", "60")],
            Self::Pitchfork => &[],
            Self::Gunicorn => &[("timeout", "30")],
            Self::Uvicorn => &[("timeout", "0")],
        }
    }

    pub fn default_host_and_port(self) -> (&'static str, &'static str) {
        match self {
            Self::Puma => ("0.0.0.0", "9292"),
            Self::Unicorn | Self::Pitchfork => ("0.0.0.0", "8080"),
            Self::Gunicorn | Self::Uvicorn => ("127.0.0.1", "8000"),
        }
    }

    pub fn is_python(self) -> bool {
        matches!(self, Self::Gunicorn | Self::Uvicorn)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Puma => "Puma",
            Self::Unicorn => "Unicorn",
            Self::Pitchfork => "Pitchfork",
            Self::Gunicorn => "gunicorn",
            Self::Uvicorn => "uvicorn",
        })
    }
}
