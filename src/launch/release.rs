//! Releases: the directories that a symlink such as `current` points to in turn.

use std::io;
use std::path::{Path, PathBuf};

use super::Error;

/// Where the directory's symlinks lead now.
pub fn resolve(directory: &Path) -> Result<PathBuf, Error> {
    let resolved = directory.canonicalize().and_then(|resolved| match resolved.is_dir() {
        true => Ok(resolved),
        false => Err(io::ErrorKind::NotADirectory.into()),
    });
    resolved.map_err(|error| Error::Directory(directory.to_owned(), error))
}

/// Where a path that belongs to one release of the app is in the present release.
pub fn in_release(path: &Path, link: &Path, release: &Path) -> Option<PathBuf> {
    let in_sibling = || {
        let from_releases = path.strip_prefix(release.parent()?).ok()?;
        Some(from_releases.iter().skip(1).collect::<PathBuf>()).filter(|_| link != release)
    };
    let relative = path.strip_prefix(link).ok().map(Path::to_owned).or_else(in_sibling)?;
    Some(release.join(relative))
}
