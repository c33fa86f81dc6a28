//! Gives a fork its own files and datagram sockets, as the monitor lists them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use socket2::{Socket, Type};

use crate::protocol::{Holding, Separation, Treatment};
use crate::sys;

fn link(fd: RawFd) -> String {
    format!("/proc/self/fd/{fd}")
}

fn open_descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&fd| fd > 2).collect()
}

fn is_still_open(listed: &&Separation) -> bool {
    fs::metadata(link(listed.fd)).is_ok_and(|open| open.ino() == listed.inode)
}

/// Each open descriptor, with its inode.
pub fn snapshot() -> Vec<(RawFd, u64)> {
    open_descriptors().into_iter().filter_map(|fd| Some((fd, fs::metadata(link(fd)).ok()?.ino()))).collect()
}

/// Marks what a mold has opened, which its forks share as under plain preforking.
pub fn share_all_but(inherited: &[(RawFd, u64)]) {
    for (fd, _) in snapshot().into_iter().filter(|open| !inherited.contains(open)) {
        sys::mark_shared(fd);
    }
}

/// The descriptors that are shared or paired, which the monitor cannot see.
pub fn facts() -> impl Iterator<Item = Holding> {
    let is_paired = |fd| {
        let socket = Socket::from(sys::duplicate(fd).ok()?);
        Some(socket.r#type().ok()? == Type::DGRAM && socket.peer_addr().ok()?.is_unnamed())
    };
    open_descriptors().into_iter().filter_map(move |fd| {
        // Closing a copy of a file would cost this process its `fcntl` locks.
        let is_socket = fs::read_link(link(fd)).ok()?.to_string_lossy().starts_with("socket:");
        let kind = if sys::is_marked_shared(fd) {
            "shared"
        } else {
            (is_socket && is_paired(fd)?).then_some("paired")?
        };
        Some(Holding { kind: kind.into(), id: fd.to_string(), ..Holding::default() })
    })
}

/// In the process between two forks. Its parent is waiting, so positions and contents stand still.
pub fn carry_out(listed: &[Separation]) -> io::Result<()> {
    let mut copies = BTreeMap::new();
    for &Separation { treatment, fd, inode } in listed.iter().filter(is_still_open) {
        let shared = sys::duplicate(fd)?;
        let own = match treatment {
            Treatment::Renew => renew(&shared.into())?.into(),
            Treatment::Reopen => reopen(shared.into(), fd)?.into(),
            Treatment::Copy => {
                if let Entry::Vacant(vacant) = copies.entry(inode) {
                    io::copy(&mut File::open(link(fd))?, vacant.insert(tempfile::tempfile()?))?;
                }
                reopen(shared.into(), copies[&inode].as_raw_fd())?.into()
            }
        };
        sys::replace(fd, &own)?;
    }
    Ok(())
}

fn reopen(mut shared: File, source: RawFd) -> io::Result<File> {
    let flags = OFlag::from_bits_retain(fcntl(&shared, FcntlArg::F_GETFL)?);
    let access = flags & OFlag::O_ACCMODE;
    let mut options = File::options();
    options.read(access != OFlag::O_WRONLY).write(access != OFlag::O_RDONLY);
    let mut own =
        options.custom_flags((flags & !(OFlag::O_NOFOLLOW | OFlag::O_TMPFILE)).bits()).open(link(source))?;
    own.seek(SeekFrom::Start(shared.stream_position()?))?;
    Ok(own)
}

fn renew(shared: &Socket) -> io::Result<Socket> {
    let own = Socket::new(shared.domain()?, Type::DGRAM, shared.protocol()?)?;
    own.set_nonblocking(shared.nonblocking()?)?;
    own.set_broadcast(shared.broadcast()?)?;
    own.set_read_timeout(shared.read_timeout()?)?;
    own.set_write_timeout(shared.write_timeout()?)?;
    if let Some(mut address) = shared.local_addr()?.as_socket().filter(|address| address.port() != 0) {
        address.set_port(0);
        own.bind(&address.into())?;
    }
    // A peer that is down fails the next send, as it would have on the shared socket.
    let _ = shared.peer_addr().map(|peer| own.connect(&peer));
    Ok(own)
}
