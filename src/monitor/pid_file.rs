//! The file that holds the monitor's pid while it runs.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, process};

pub struct PidFile(PathBuf);

impl PidFile {
    /// It replaces a pid that a killed server has left, and nothing else.
    pub fn write(path: &Path) -> io::Result<Self> {
        Self::try_write(path)
            .map_err(|error| io::Error::other(format!("pid_file: cannot write {}: {error}", path.display())))
    }

    fn try_write(path: &Path) -> io::Result<Self> {
        let is_pid = || fs::read(path).is_ok_and(|text| text.trim_ascii().iter().all(u8::is_ascii_digit));
        if fs::metadata(path).is_ok_and(|found| !(found.is_file() && found.len() < 32 && is_pid())) {
            return Err(io::Error::other("something other than a pid is there"));
        }
        let directory = path.parent().unwrap_or(path);
        fs::create_dir_all(directory)?;
        // A deploy may move a symlink on the way before the file is removed.
        let real = directory.canonicalize()?.join(path.file_name().unwrap_or_default());
        let mut file =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o644)).tempfile_in(directory)?;
        writeln!(file, "{}", process::id())?;
        file.persist(&real)?;
        Ok(Self(real))
    }
}

impl Drop for PidFile {
    /// Another server may have written its own since.
    fn drop(&mut self) {
        if fs::read_to_string(&self.0).is_ok_and(|text| text.trim().parse() == Ok(process::id())) {
            let _ = fs::remove_file(&self.0);
        }
    }
}
