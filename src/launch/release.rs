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

/// Carries paths over from the release that the server was started in. A launcher runs only once, so
/// whatever it has put into the environment names that release for good.
pub struct Move<'a> {
    /// The app's directory as it was given, with its symlinks.
    pub link: &'a Path,
    pub first: &'a Path,
    pub release: &'a Path,
}

impl Move<'_> {
    /// `None` if the path belongs to no release, or already to the present one.
    pub fn apply(&self, path: &Path) -> Option<PathBuf> {
        // Through the link, a running release would load files of the next one as soon as that is deployed.
        let relative = match path.strip_prefix(self.link) {
            Ok(relative) => relative,
            Err(_) => self.in_first(path)?,
        };
        let moved: PathBuf = self.release.join(relative).components().collect();
        Some(moved).filter(|moved| moved != path)
    }

    fn in_first<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        // A directory that holds the present release is no release itself.
        if self.release.starts_with(self.first) || path.is_relative() {
            return None;
        }
        // It may have been deleted since, so only what leads to it can be resolved.
        let is_first = |directory: &&Path| {
            directory.file_name() == self.first.file_name()
                && directory.parent().and_then(|it| it.canonicalize().ok()).as_deref() == self.first.parent()
                || *directory == self.first
        };
        path.strip_prefix(path.ancestors().find(is_first)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_of_the_first_release_or_through_the_link_move() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        std::os::unix::fs::symlink(".", root.join("alias")).unwrap();
        let [link, first, release] = ["current", "1", "2"].map(|name| root.join(name));
        let moved = |path| Move { link: &link, first: &first, release: &release }.apply(&root.join(path));
        for path in ["1/lib", "alias/1/lib/", "current/lib"] {
            assert_eq!(moved(path), Some(release.join("lib")), "{path}");
        }
        for path in ["2/lib", "10/lib", "shared/1/lib", "shared/lib"] {
            assert_eq!(moved(path), None, "{path}");
        }
        assert_eq!(Move { link: &link, first: &root, release: &release }.apply(&root.join("lib")), None);
    }
}
