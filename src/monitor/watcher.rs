//! Tells when a source file has been saved. It compares directories, so how an editor saves does not matter.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::SystemTime;

use ignore::WalkBuilder;
use mio::Waker;
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};

use crate::launch::{SKIPPED_DIRECTORIES, SOURCE_ENDINGS};
use crate::log;

/// Of templates and settings.
const DATA_ENDINGS: [&str; 11] =
    ["erb", "haml", "slim", "html", "jinja", "jinja2", "j2", "yml", "yaml", "toml", "ini"];
/// Each marks a virtualenv or a cache.
const MARKS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

#[derive(PartialEq)]
enum Stamp {
    Directory,
    File(Option<SystemTime>, u64),
}

pub struct Change {
    pub file: PathBuf,
    /// A template or settings, which an app may write itself.
    pub is_data: bool,
}

type Listing = BTreeMap<PathBuf, Stamp>;

/// Each path is a directory, with the sources in it, or any file.
pub fn watch(paths: &[PathBuf], waker: Arc<Waker>) -> io::Result<Receiver<Change>> {
    let ((noticed, notices), (changed, changes)) = (channel(), channel());
    let watcher = notify::recommended_watcher(noticed).map_err(io::Error::other)?;
    let mut tree = Tree { watcher, listings: BTreeMap::new(), whole: BTreeSet::new(), named: Vec::new() };
    for path in paths {
        let blame = |error| io::Error::other(format!("watch: cannot watch {}: {error}", path.display()));
        tree.add(path).map_err(blame)?;
    }
    std::thread::Builder::new().name("watch".into()).spawn(move || {
        while let Ok(first) = notices.recv() {
            let mut files = Vec::new();
            for directory in tree.concerned([first].into_iter().chain(notices.try_iter()).flatten()) {
                if let Err(error) = tree.compare(&directory, &mut files) {
                    log::warn("watch", format!("cannot watch all of {}: {error}", directory.display()))
                        .emit();
                }
            }
            files.iter().for_each(|file| remove_bytecode(file));
            for file in files {
                let is_data = ends_in(&file, &DATA_ENDINGS) && !tree.named.contains(&file);
                if changed.send(Change { file, is_data }).is_err() || waker.wake().is_err() {
                    return;
                }
            }
        }
    })?;
    Ok(changes)
}

struct Tree {
    watcher: RecommendedWatcher,
    listings: BTreeMap<PathBuf, Listing>,
    /// The directories that are watched for more than a named file.
    whole: BTreeSet<PathBuf>,
    named: Vec<PathBuf>,
}

impl Tree {
    fn add(&mut self, path: &Path) -> notify::Result<()> {
        let path = path.canonicalize()?;
        let directory = path.parent().filter(|_| !path.is_dir()).unwrap_or(&path).to_owned();
        if path.is_dir() {
            self.whole.insert(path);
        } else {
            self.named.push(path);
        }
        self.compare(&directory, &mut Vec::new())
    }

    /// The directories in which these events may have changed something that counts.
    fn concerned(&self, events: impl Iterator<Item = notify::Event>) -> BTreeSet<PathBuf> {
        let mut directories = BTreeSet::new();
        for event in events.filter(|event| !matches!(event.kind, EventKind::Access(_))) {
            if event.need_rescan() {
                return self.listings.keys().cloned().collect();
            }
            let counts = |path: &&PathBuf| {
                self.named.contains(path) || is_source(path) || path.is_dir() || self.whole.contains(*path)
            };
            directories
                .extend(event.paths.iter().filter(counts).filter_map(|it| it.parent()).map(PathBuf::from));
        }
        directories.retain(|directory| self.listings.contains_key(directory));
        directories
    }

    /// Adds the files that differ from last time to `changed`, and follows directories that come and go.
    fn compare(&mut self, directory: &Path, changed: &mut Vec<PathBuf>) -> notify::Result<()> {
        let before = self.listings.remove(directory).unwrap_or_default();
        let mut now = Listing::new();
        if directory.is_dir() {
            // Before the listing, so that nothing falls between the two.
            self.watcher.watch(directory, RecursiveMode::NonRecursive)?;
            now = self.list(directory);
        }
        let differs = |path: &&PathBuf| before.get(*path) != now.get(*path);
        let mut inner = BTreeSet::new();
        for path in before.keys().chain(now.keys()).filter(differs) {
            match now.get(path).or(before.get(path)) {
                Some(Stamp::Directory) => _ = inner.insert((path.clone(), now.contains_key(path))),
                _ => changed.push(path.clone()),
            }
        }
        self.listings.insert(directory.to_owned(), now);
        for (path, is_wanted) in inner {
            if is_wanted {
                self.whole.insert(path.clone());
                self.compare(&path, changed)?;
            } else {
                self.whole.retain(|other| !other.starts_with(&path));
                let gone = self.listings.iter().filter(|(other, _)| other.starts_with(&path));
                let files = gone.flat_map(|(_, listing)| listing).filter(|it| *it.1 != Stamp::Directory);
                changed.extend(files.map(|(file, _)| file.clone()));
                self.listings.retain(|other, _| !other.starts_with(&path));
            }
        }
        Ok(())
    }

    fn list(&self, directory: &Path) -> Listing {
        let mut paths: Vec<_> =
            self.named.iter().filter(|it| it.parent() == Some(directory)).cloned().collect();
        if self.whole.contains(directory) {
            let walk = WalkBuilder::new(directory).max_depth(Some(1)).require_git(false).build();
            for entry in walk.flatten().filter(|entry| entry.depth() > 0) {
                let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
                if if is_directory { has_own_code(entry.path()) } else { is_source(entry.path()) } {
                    paths.push(entry.into_path());
                }
            }
        }
        paths.into_iter().filter_map(|path| Some((path.clone(), stamp(&path)?))).collect()
    }
}

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|it| ending == *it))
}

fn is_source(path: &Path) -> bool {
    ends_in(path, &SOURCE_ENDINGS) || ends_in(path, &DATA_ENDINGS)
}

fn has_own_code(directory: &Path) -> bool {
    !SKIPPED_DIRECTORIES.iter().any(|name| directory.ends_with(name))
        && !MARKS.iter().any(|mark| directory.join(mark).exists())
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    Some(if file.is_dir() { Stamp::Directory } else { Stamp::File(file.modified().ok(), file.len()) })
}

/// Python would trust it after a save that keeps the size, within the same second.
fn remove_bytecode(source: &Path) {
    let Some(stem) = source.file_stem().filter(|_| ends_in(source, &["py"])) else { return };
    let cached = fs::read_dir(source.with_file_name("__pycache__")).into_iter().flatten().flatten();
    for file in cached.map(|entry| entry.path()).filter(|file| ends_in(file, &["pyc"])) {
        if file.with_extension("").file_stem() == Some(stem) {
            let _ = fs::remove_file(file);
        }
    }
}
