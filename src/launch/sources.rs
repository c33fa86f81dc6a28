//! Whether a release's code on disk is still what it was.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use walkdir::{DirEntry, WalkDir};

pub const SOURCE_ENDINGS: [&str; 3] = ["rb", "ru", "py"];
/// These are large or change all the time, and have none of the app's own code.
pub const SKIPPED_DIRECTORIES: [&str; 9] = [
    "node_modules",
    "tmp",
    "log",
    "logs",
    "storage",
    "target",
    "__pycache__",
    "vendor/bundle",
    "site-packages",
];
const MOST_ENTRIES: usize = 200_000;

/// A source file under `directory`, or else `program`, that has been written since then. It can block.
pub fn changed_since(directory: &Path, program: &Path, since: SystemTime) -> Option<PathBuf> {
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || !(name.starts_with('.') || SKIPPED_DIRECTORIES.iter().any(|it| entry.path().ends_with(it)))
    };
    let entries = WalkDir::new(directory).into_iter().filter_entry(is_wanted).take(MOST_ENTRIES).flatten();
    let is_source =
        |path: &PathBuf| path.extension().is_some_and(|end| SOURCE_ENDINGS.iter().any(|it| end == *it));
    let mut files = entries.map(DirEntry::into_path).filter(is_source).chain([program.to_owned()]);
    // Unlike the modification time, a deploy cannot carry this over from another machine.
    let changed =
        |file: std::fs::Metadata| UNIX_EPOCH + Duration::new(file.ctime() as u64, file.ctime_nsec() as u32);
    files.find(|path| path.metadata().is_ok_and(|file| changed(file) > since))
}
