//! Makes paths absolute and leaves their symlinks in them, for a reload to follow anew.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::{Access, Address, Config, Urls};

impl Config {
    /// `directory` is relative to `start`, and other paths are relative to `directory`.
    pub(super) fn anchor_paths(&mut self, start: &Path) {
        self.directory = join(start, &self.directory);
        let addresses = self.listen.iter_mut().chain(&mut self.metrics.listen);
        let sockets = addresses.filter_map(|address| match address {
            Address::Unix(path) => Some(path),
            Address::Tcp(_) | Address::Tls(_) => None,
        });
        let access = match &mut self.log.access {
            Access::File(path) => Some(path),
            Access::Off | Access::Stdout => None,
        };
        let urls = if let Urls::File(path) = &mut self.warmup.urls { Some(path) } else { None };
        let files = [&mut self.control, &mut self.pid_file, &mut self.spool.directory, &mut self.log.file];
        let pairs = self.tls.iter_mut().flat_map(|pair| [&mut pair.certificate, &mut pair.key]);
        let named = pairs.filter(|path| !path.as_os_str().is_empty());
        let served = named.chain(self.static_roots.values_mut()).chain(&mut self.http.sendfile);
        for path in sockets.chain(served).chain(access).chain(urls).chain(files.into_iter().flatten()) {
            *path = join(&self.directory, path);
        }
    }
}

/// `$PWD` if it is true, since it still has the symlink (`current`) that the kernel has resolved.
pub fn working_directory() -> PathBuf {
    let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
    let shell = std::env::var_os("PWD").map(PathBuf::from);
    let shell = shell.filter(|path| path.is_absolute() && identity(path) == identity(".".as_ref()));
    shell.or_else(|| std::env::current_dir().ok()).unwrap_or_else(|| ".".into())
}

/// Joins without resolving symlinks, but for those that a `..` steps out of.
pub fn join(base: &Path, path: &Path) -> PathBuf {
    let mut joined = PathBuf::new();
    for component in base.join(path).components() {
        if component == Component::ParentDir {
            if joined.is_symlink() {
                joined = joined.canonicalize().unwrap_or(joined);
            }
            joined.pop();
        } else {
            joined.push(component);
        }
    }
    joined
}
