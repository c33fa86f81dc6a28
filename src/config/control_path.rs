//! Where the control socket is, so that the server and the commands agree without being told.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::Config;

impl Config {
    /// The control socket. The default is named after `directory` with its symlinks unresolved,
    /// so a deploy does not move it.
    pub fn control_path(&self) -> PathBuf {
        let default = || runtime_directory().join(socket_name(&self.directory));
        self.control.clone().unwrap_or_else(default)
    }

    /// [`Config::control_path`], with the private directory of the default one made and checked.
    pub fn prepare_control_path(&self) -> io::Result<PathBuf> {
        if self.control.is_none() {
            let directory = runtime_directory();
            let made = DirBuilder::new().mode(0o700).create(&directory);
            if !is_private(&directory) {
                let cause = match made {
                    Err(error) if error.kind() != io::ErrorKind::AlreadyExists => error.to_string(),
                    _ => "it is not private to this user".to_owned(),
                };
                return Err(io::Error::other(format!(
                    "cannot keep the control socket in {}: {cause}; set `control` to another path",
                    directory.display()
                )));
            }
        }
        Ok(self.control_path())
    }

    /// Where a running server of this config may have its socket. It may have been started with
    /// another environment (by an init system, say), or under another name of the directory.
    pub fn control_candidates(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.control {
            return vec![path.clone()];
        }
        let login = PathBuf::from(format!("/run/user/{}/refork", geteuid()));
        let mut directories = vec![runtime_directory(), login, fallback_directory()];
        directories.retain(|directory| is_private(directory));
        let names = names_of(&self.directory).into_iter().map(|name| socket_name(&name));
        names.flat_map(|name| directories.iter().map(move |directory| directory.join(&name))).collect()
    }
}

/// The name as given, the real one, and `current` for the release that it points to.
fn names_of(directory: &Path) -> Vec<PathBuf> {
    let mut names = vec![directory.to_owned()];
    if let Ok(real) = directory.canonicalize() {
        let links = real.ancestors().skip(1).take(2).map(|parent| parent.join("current"));
        names.extend(links.filter(|link| link.canonicalize().is_ok_and(|target| target == real)));
        names.insert(1, real);
    }
    names
}

fn runtime_directory() -> PathBuf {
    // `su` keeps the variable of the user who ran it.
    let session = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let session = session.filter(|path| path.is_absolute() && is_private(path));
    session.map_or_else(fallback_directory, |path| path.join("refork"))
}

/// Not under `TMPDIR`, which often differs between a service and a shell.
fn fallback_directory() -> PathBuf {
    format!("/tmp/refork-{}", geteuid()).into()
}

fn is_private(directory: &Path) -> bool {
    fs::symlink_metadata(directory)
        .is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0)
}

/// A socket's path is short, so it has the directory's last name and a checksum of the whole.
fn socket_name(directory: &Path) -> String {
    let checksum = crc32fast::hash(directory.as_os_str().as_bytes());
    let name = directory.file_name().unwrap_or("root".as_ref());
    let name = name.to_string_lossy();
    let plain = name.chars().filter(char::is_ascii_alphanumeric).take(24);
    format!("{}-{:08x}.sock", String::from_iter(plain), checksum)
}
