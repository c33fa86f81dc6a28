//! The environment that a mold starts in.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Bundler keeps the value that each variable had before it under this prefix.
const BUNDLER_ORIGINAL: &str = "BUNDLER_ORIG_";
const BUNDLER_UNSET: &str = "BUNDLER_ENVIRONMENT_PRESERVER_INTENTIONALLY_NIL";

/// What systemd says to the monitor alone.
const SYSTEMD: [&str; 6] =
    ["LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

#[derive(Clone, Debug, PartialEq)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// Undoes `bundle exec`, whose variables would tie every later release to the first one's gems.
    pub fn clean(inherited: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut variables: BTreeMap<_, _> = inherited.into_iter().collect();
        for (backup, original) in variables.clone() {
            let Some(name) = backup.to_str().and_then(|name| name.strip_prefix(BUNDLER_ORIGINAL)) else {
                continue;
            };
            if original == BUNDLER_UNSET {
                variables.remove(OsStr::new(name));
            } else {
                variables.insert(name.into(), original);
            }
            variables.remove(&backup);
        }
        variables.retain(|name, _| !SYSTEMD.iter().any(|systemd| name == systemd));
        Self(variables)
    }

    pub fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.0
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.insert(name.into(), value.as_ref().to_owned());
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(OsStr::new(name)).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        let path = self.path("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        std::env::split_paths(&path).collect()
    }

    /// Does what `bin/activate` does, so that the app's subprocesses use the same packages.
    pub fn activate(&mut self, virtualenv: &Path) {
        let previous = self.path("VIRTUAL_ENV").map(|previous| previous.join("bin"));
        let mut directories = self.search_path();
        directories.retain(|directory| Some(directory) != previous.as_ref());
        directories.insert(0, virtualenv.join("bin"));
        if let Ok(path) = std::env::join_paths(directories) {
            self.set("PATH", path);
        }
        self.set("VIRTUAL_ENV", virtualenv);
    }
}
