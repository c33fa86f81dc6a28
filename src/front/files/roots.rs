//! The directories whose files may be served, and how a file is opened so that it is truly one of theirs.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use rustc_hash::FxHashSet;

use super::manifests;
use crate::config::Config;
use crate::http::files::{Version, has_dotfile};

/// Reproducible builds give every file a time in 1970 or 1980, whatever is in it.
const FIXED_TIMES_END: i64 = 347_155_200;

/// Those of one release, with their symlinks resolved.
#[derive(Debug, Default)]
pub struct Roots {
    /// With their path prefixes, the longest first.
    pub mounts: Vec<(String, PathBuf)>,
    /// The files under those that never change.
    pub fingerprinted: FxHashSet<PathBuf>,
    pub sendfile: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Opened {
    pub file: File,
    pub version: Version,
}

/// Only the disk can tell.
pub struct WouldBlock;

pub type Search<T> = Result<Option<T>, WouldBlock>;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Place {
    /// On the loop, which must not wait.
    Cache,
    Disk,
}

/// Where a file has to lie.
#[derive(Clone, Copy)]
pub enum Bounds<'a> {
    /// Under this root, and under no name that starts with a dot.
    Public(&'a Path),
    AnyOf(&'a [&'a Path]),
}

impl Roots {
    /// It can block.
    pub fn resolve(config: &Config) -> io::Result<Self> {
        let real = |key: &str, directory: &PathBuf| {
            let found = directory
                .join(".")
                .canonicalize()
                .and_then(|real| if real.is_dir() { Ok(real) } else { Err(ErrorKind::NotADirectory.into()) });
            found.map_err(|error| {
                io::Error::other(format!("{key}: cannot serve {}: {error}", directory.display()))
            })
        };
        let mounts =
            config.static_roots.iter().rev().map(|(prefix, it)| Ok((prefix.clone(), real("static", it)?)));
        let mounts: Vec<(String, PathBuf)> = mounts.collect::<io::Result<_>>()?;
        Ok(Self {
            fingerprinted: mounts.iter().flat_map(|(_, root)| manifests::fingerprinted_files(root)).collect(),
            mounts,
            sendfile: config
                .http
                .sendfile
                .iter()
                .map(|it| real("http.sendfile", it))
                .collect::<io::Result<_>>()?,
        })
    }
}

impl Bounds<'_> {
    fn contain(self, real: &Path) -> bool {
        match self {
            Self::Public(root) => real.strip_prefix(root).is_ok_and(|relative| !has_dotfile(relative)),
            Self::AnyOf(roots) => roots.iter().any(|root| real.starts_with(root)),
        }
    }
}

/// A regular file within `bounds`. The error says why there is none.
pub fn open(path: &Path, bounds: Bounds<'_>, place: Place) -> Result<io::Result<Opened>, WouldBlock> {
    let file = match place {
        Place::Cache => open_cached(path, bounds)?,
        Place::Disk => open_anywhere(path, bounds),
    };
    Ok(file.and_then(|file| {
        let found = file.metadata()?;
        let modified = if found.mtime() < FIXED_TIMES_END {
            UNIX_EPOCH + Duration::from_secs(found.ctime().try_into().unwrap_or(0))
        } else {
            found.modified()?
        };
        let version = Version { length: found.len(), modified };
        if found.is_file() { Ok(Opened { file, version }) } else { Err(ErrorKind::NotFound.into()) }
    }))
}

/// With no symlink and no `..` on its way, a path is where it seems to be.
fn open_cached(path: &Path, bounds: Bounds<'_>) -> Result<io::Result<File>, WouldBlock> {
    if !bounds.contain(path) || path.iter().any(|name| name == "..") {
        return Err(WouldBlock);
    }
    let how = OpenHow::new()
        .flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::from_bits_retain(libc::RESOLVE_CACHED));
    match openat2(AT_FDCWD, path, how) {
        Ok(descriptor) => Ok(Ok(descriptor.into())),
        Err(error @ (Errno::ENOENT | Errno::ENOTDIR)) => Ok(Err(error.into())),
        Err(_) => Err(WouldBlock),
    }
}

/// Asks the kernel where the file is before it is opened for reading, so a symlink that changes cannot mislead.
fn open_anywhere(path: &Path, bounds: Bounds<'_>) -> io::Result<File> {
    let found = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)?;
    let handle = format!("/proc/self/fd/{}", found.as_raw_fd());
    if !bounds.contain(&fs::read_link(&handle)?) {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "it is not under any directory of http.sendfile",
        ));
    }
    if found.metadata()?.is_file() { File::open(handle) } else { Err(ErrorKind::NotFound.into()) }
}
