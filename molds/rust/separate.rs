//! Gives each fork its own files and datagram sockets, as if it had opened them itself.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use socket2::{Socket, Type};

use crate::sys;

/// A descriptor's number, and its inode.
pub type Identity = (RawFd, u64);

pub fn open_descriptors() -> Vec<Identity> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            Some((entry.file_name().to_str()?.parse().ok()?, fs::metadata(entry.path()).ok()?.ino()))
        })
        .collect()
}

/// In the process between two forks. Its parent is waiting, so positions and contents stand still,
/// and would lose its `fcntl` locks if it closed a copy itself.
pub fn all_but(of_the_boot: &[Identity]) -> io::Result<()> {
    for (number, _) in open_descriptors().into_iter().filter(|open| open.0 > 2 && !of_the_boot.contains(open))
    {
        let path = format!("/proc/self/fd/{number}");
        let own: Option<OwnedFd> = match fs::metadata(&path) {
            Ok(file) if file.is_file() => {
                Some(reopen(&path, sys::duplicate(number)?.into(), file.nlink() == 0)?.into())
            }
            Ok(file) if file.file_type().is_socket() => {
                reconnect(&sys::duplicate(number)?.into())?.map(Into::into)
            }
            _ => None,
        };
        own.map_or(Ok(()), |own| sys::replace(number, &own))?;
    }
    Ok(())
}

fn reopen(path: &str, mut original: File, unlinked: bool) -> io::Result<File> {
    let flags = OFlag::from_bits_retain(fcntl(&original, FcntlArg::F_GETFL)?);
    let access = flags & OFlag::O_ACCMODE;
    let mut own = if unlinked && access != OFlag::O_RDONLY {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut File::open(path)?, &mut copy)?;
        fcntl(&copy, FcntlArg::F_SETFL(flags))?;
        copy
    } else {
        let mut options = File::options();
        options.read(access != OFlag::O_WRONLY).write(access != OFlag::O_RDONLY);
        options.custom_flags((flags & !(OFlag::O_NOFOLLOW | OFlag::O_TMPFILE)).bits()).open(path)?
    };
    own.seek(SeekFrom::Start(original.stream_position()?))?;
    Ok(own)
}

fn reconnect(original: &Socket) -> io::Result<Option<Socket>> {
    let peer = original.peer_addr().ok();
    // One of a pair cannot be made anew.
    if original.r#type()? != Type::DGRAM || peer.as_ref().is_some_and(|peer| peer.is_unnamed()) {
        return Ok(None);
    }
    let own = Socket::new(original.domain()?, Type::DGRAM, None)?;
    own.set_nonblocking(original.nonblocking()?)?;
    own.set_broadcast(original.broadcast()?)?;
    own.set_read_timeout(original.read_timeout()?)?;
    own.set_write_timeout(original.write_timeout()?)?;
    // A peer that is down fails the next send, as it would have on the original.
    let _ = peer.map(|peer| own.connect(&peer));
    Ok(Some(own))
}
