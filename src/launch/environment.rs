//! The environment that a mold starts in.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::release::Move;

/// Bundler keeps the value that each variable had before it under this prefix.
const BUNDLER_ORIGINAL: &str = "BUNDLER_ORIG_";
const BUNDLER_UNSET: &str = "BUNDLER_ENVIRONMENT_PRESERVER_INTENTIONALLY_NIL";

/// What systemd says to the monitor alone.
const SYSTEMD: [&str; 6] =
    ["LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

/// The variables that say where code is found, and what separates their entries. Any other path may lead
/// to data, which stays where it is.
const CODE_PATHS: [(&str, &[u8]); 16] = [
    ("BUNDLE_APP_CONFIG", b""),
    ("BUNDLE_GEMFILE", b""),
    ("BUNDLE_LOCKFILE", b""),
    ("BUNDLE_PATH", b""),
    ("GEM_HOME", b""),
    ("GEM_PATH", b":"),
    ("LD_LIBRARY_PATH", b":"),
    ("LD_PRELOAD", b": "),
    ("NODE_PATH", b":"),
    ("PATH", b":"),
    ("PYTHONHOME", b":"),
    ("PYTHONPATH", b":"),
    ("PYTHONUSERBASE", b""),
    ("REFORK_RUBY", b""),
    ("RUBYLIB", b":"),
    ("RUBYOPT", b": "),
];
/// In `RUBYOPT`, a path may follow these with no space.
const RUBY_SWITCHES: [&[u8]; 2] = [b"-I", b"-r"];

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

    /// Makes every path to code lead into the present release.
    pub fn follow(&mut self, to_release: &Move<'_>) {
        for (name, separators) in CODE_PATHS {
            let Some(value) = self.0.get_mut(OsStr::new(name)) else { continue };
            let mut followed = Vec::new();
            for piece in value.as_bytes().split_inclusive(|byte| separators.contains(byte)) {
                let start = RUBY_SWITCHES.iter().find(|it| piece.starts_with(it)).map_or(0, |it| it.len());
                let end = piece.len() - usize::from(piece.last().is_some_and(|it| separators.contains(it)));
                match to_release.apply(Path::new(OsStr::from_bytes(&piece[start..end]))) {
                    Some(path) => {
                        followed
                            .extend([&piece[..start], path.as_os_str().as_bytes(), &piece[end..]].concat());
                    }
                    None => followed.extend(piece),
                }
            }
            *value = OsString::from_vec(followed);
        }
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
