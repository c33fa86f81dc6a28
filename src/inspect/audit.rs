//! Finds the libraries and file locks of a worker that is about to fork.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::{FDTarget, MMapPath, Process};

use crate::supervisor::Audit;

pub fn audit(pid: i32) -> Audit {
    let Ok(process) = Process::new(pid) else { return Audit::default() };
    let mapped: BTreeSet<PathBuf> = (process.maps().into_iter().flatten())
        .filter_map(|map| if let MMapPath::Path(path) = map.pathname { Some(path) } else { None })
        .collect();
    let libraries =
        mapped.iter().filter_map(|path| Some((unsafe_library(path)?, path.display().to_string())));
    let locked = process.fd().into_iter().flatten().flatten().filter_map(|open| {
        let FDTarget::Path(path) = open.target else { return None };
        let details = fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", open.fd)).ok()?;
        details.lines().any(|line| line.starts_with("lock:")).then(|| path.display().to_string())
    });
    Audit { libraries: libraries.collect(), locks: locked.collect::<BTreeSet<_>>().into_iter().collect() }
}

/// gRPC and libvips keep pools of native threads that a child waits on for ever, and jemalloc 5.2
/// can deadlock in a child that starts threads of its own.
fn unsafe_library(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str().filter(|name| name.contains(".so"))?;
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if starts(&["libgrpc", "grpc_c.", "cygrpc."]) {
        Some("grpc")
    } else if starts(&["libvips"]) {
        Some("libvips")
    } else {
        (starts(&["libjemalloc"]) && fs::read(path).is_ok_and(|code| is_jemalloc_5_2(&code)))
            .then_some("jemalloc")
    }
}

/// Every release has the same file name, so look for its version string, such as `5.2.1-0-gea6b3e9`.
fn is_jemalloc_5_2(code: &[u8]) -> bool {
    memchr::memmem::find_iter(code, b"5.2.")
        .any(|at| matches!(code.get(at + 4..at + 6), Some([b'0'..=b'9', b'-'])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_by_their_file_names() {
        let name = |path: &str| unsafe_library(Path::new(path));
        assert_eq!(name("/gems/grpc-1.60.0/src/ruby/lib/grpc/3.3/grpc_c.so"), Some("grpc"));
        assert_eq!(name("/site-packages/grpc/_cython/cygrpc.cpython-311-x86_64-linux-gnu.so"), Some("grpc"));
        assert_eq!(name("/usr/lib/libvips.so.42.16.1"), Some("libvips"));
        assert_eq!(name("/srv/libvips-notes.txt"), None);
    }

    #[test]
    fn only_jemalloc_5_2_is_unsafe() {
        assert!(is_jemalloc_5_2(b"\x005.2.1-0-gea6b3e973b477b8061e0076bb257dbd7f3faa756\0"));
        assert!(!is_jemalloc_5_2(b"\0GLIBC_5.2.5\x005.3.0-0-g54eaed1d8b56b1aa528be3bdd1877e59c56fa90c\0"));
    }
}
