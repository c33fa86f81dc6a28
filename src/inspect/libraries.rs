//! Tells where a process's threads wait, in which native libraries, and which allocator it has.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use crate::fitness::{Thread, Wait};

/// Of the innermost part of a thread's stack.
const STACK_BYTES: usize = 4096;
/// Every thread passes through these, so they say nothing about it.
const PLUMBING: [&str; 8] =
    ["libc.", "libc-", "ld-", "libpthread", "libstdc++", "libgcc", "libglib-", "libjemalloc"];

/// A thread that waits has the address of its library's code on top of its stack.
pub fn look_at_threads(process: &Process, maps: &[MemoryMap], threads: &mut [Thread]) {
    let Ok(memory) = process.mem() else { return };
    let code: Vec<_> = (maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)))
        .filter_map(|map| Some((map.address.0..map.address.1, library_name(path_of(map)?)?)))
        .collect();
    let library_at = |address: u64| Some(code.iter().find(|(range, _)| range.contains(&address))?.1.clone());
    for thread in threads {
        // The last two fields are the stack pointer and the program counter.
        let call = fs::read_to_string(format!("/proc/{}/task/{}/syscall", process.pid, thread.id));
        let call = call.unwrap_or_default();
        thread.wait = wait_in(&call);
        let mut fields =
            call.split_whitespace().rev().map(|field| u64::from_str_radix(field.get(2..)?, 16).ok());
        let Some((counter, pointer)) = fields.next().flatten().zip(fields.next().flatten()) else { continue };
        let mut stack = [0; STACK_BYTES];
        let length = memory.read_at(&mut stack, pointer).unwrap_or(0);
        let words = stack[..length].as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word) as u64);
        thread.library = [counter].into_iter().chain(words).find_map(library_at);
    }
}

/// `call` is a system call's number and its arguments, one of which is its time limit.
fn wait_in(call: &str) -> Wait {
    let fields: Vec<_> = call.split_whitespace().collect();
    match (fields.first().and_then(|number| number.parse().ok()), &fields[..]) {
        (Some(libc::SYS_futex), [_, _, _, _, "0x0", ..]) => Wait::Parked,
        (Some(libc::SYS_epoll_pwait), [_, _, _, _, limit, ..]) if limit.ends_with("ffffffff") => {
            Wait::IdleLoop
        }
        // It waits only for a signal.
        (Some(libc::SYS_ppoll), [_, _, "0x0", "0x0", ..]) => Wait::Parked,
        #[cfg(target_arch = "x86_64")]
        (Some(libc::SYS_epoll_wait), [_, _, _, _, limit, ..]) if limit.ends_with("ffffffff") => {
            Wait::IdleLoop
        }
        #[cfg(target_arch = "x86_64")]
        (Some(libc::SYS_pause), _) => Wait::Parked,
        _ => Wait::Other,
    }
}

pub fn old_jemalloc(maps: &[MemoryMap]) -> Option<String> {
    let path = maps.iter().filter_map(path_of).find(|path| file_name(path).starts_with("libjemalloc"))?;
    fs::read(path).is_ok_and(|code| is_jemalloc_5_2(&code)).then(|| path.display().to_string())
}

fn path_of(map: &MemoryMap) -> Option<&Path> {
    if let MMapPath::Path(path) = &map.pathname { Some(path) } else { None }
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Without the version, and the hash that a wheel adds.
fn library_name(path: &Path) -> Option<String> {
    let name = file_name(path);
    let is_telling = name.contains(".so") && !PLUMBING.iter().any(|prefix| name.starts_with(prefix));
    name.split(['.', '-']).next().filter(|_| is_telling).map(Into::into)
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
    fn libraries_are_named_after_their_files() {
        let name = |path: &str| library_name(Path::new(path));
        assert_eq!(name("/site-packages/scikit_learn.libs/libgomp-a34b3233.so.1.0.0").unwrap(), "libgomp");
        assert_eq!(name("/usr/lib/libvips.so.42.16.1").unwrap(), "libvips");
        assert_eq!([name("/usr/lib/libc.so.6"), name("/usr/bin/python3")], [None, None]);
    }

    #[test]
    fn only_a_wait_with_no_time_limit_is_parked() {
        let futex =
            |limit| format!("{} 0x7f00 0x189 0x0 {limit} 0x0 0xffffffff 0x7e00 0x7d00", libc::SYS_futex);
        assert_eq!(
            [futex("0x0"), futex("0x7c00"), "running".into()].map(|it| wait_in(&it)),
            [Wait::Parked, Wait::Other, Wait::Other]
        );
    }

    #[test]
    fn only_jemalloc_5_2_is_unsafe() {
        assert!(is_jemalloc_5_2(b"\x005.2.1-0-gea6b3e973b477b8061e0076bb257dbd7f3faa756\0"));
        assert!(!is_jemalloc_5_2(b"\0GLIBC_5.2.5\x005.3.0-0-g54eaed1d8b56b1aa528be3bdd1877e59c56fa90c\0"));
    }
}
