//! Finds the threads, children, descriptors and shared mappings of a process.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::unistd::AccessFlags;
use procfs::FromRead;
use procfs::process::{LimitValue, MMPermissions, MMapPath, MemoryMap, Process, Stat};

use super::libraries;
use crate::fitness::{Access, Depth, Descriptor, File, Holdings, Lock, Mapping, Subprocess, Target, Thread};

/// A process with more of either is past every bound, so the rest would tell nothing.
const MOST_DESCRIPTORS: usize = 20_000;
const MOST_THREADS: usize = 2000;
/// `PF_IO_WORKER` and `PF_USER_WORKER`: the kernel runs such a thread for io_uring or vhost, and no code of the app's.
const KERNEL_THREAD: u32 = 0x10 | 0x4000;
const MOST_DESCENDANTS: usize = 1024;
const STATELESS_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// `None` if the process has gone, or the kernel does not show it to us. `lag` is how far the
/// monitor's clock is behind the system's.
pub fn holdings(pid: i32, depth: Depth, lag: Duration) -> Option<Holdings> {
    let process = Process::new(pid).ok()?;
    let maps = process.maps().ok()?.0;
    let mut holdings = Holdings {
        threads: threads(pid)?,
        descriptors: descriptors(pid, lag)?,
        mappings: maps.iter().filter_map(shared_mapping).collect(),
        same_user: process.uid().is_ok_and(|owner| owner == nix::unistd::geteuid().as_raw()),
        ..Holdings::default()
    };
    if depth != Depth::Start {
        holdings.children = children(pid, &holdings.threads)?;
    }
    if depth == Depth::Full {
        name_sockets(&process, &mut holdings.descriptors);
        recognize_databases(pid, &mut holdings.descriptors);
        libraries::look_at_threads(&process, &maps, &mut holdings.threads);
        holdings.old_jemalloc = libraries::old_jemalloc(&maps);
        if let Ok(LimitValue::Value(limit)) = process.limits().map(|limits| limits.max_open_files.soft_limit)
        {
            holdings.descriptor_limit = Some(limit);
        }
    }
    Some(holdings)
}

/// Whether the process may have that socket under that number. It does not block.
pub fn may_hold_socket(pid: i32, number: i32, inode: u64) -> bool {
    match fs::read_link(format!("/proc/{pid}/fd/{number}")) {
        Ok(target) => target == Path::new(&format!("socket:[{inode}]")),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

fn numbered(directory: &str) -> Option<impl Iterator<Item = i32> + use<>> {
    Some(fs::read_dir(directory).ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

fn threads(pid: i32) -> Option<Vec<Thread>> {
    let thread = |id| {
        let stat = Stat::from_file(format!("/proc/{pid}/task/{id}/stat"));
        if stat.is_ok_and(|stat| stat.flags & KERNEL_THREAD != 0) {
            return None;
        }
        let name = fs::read(format!("/proc/{pid}/task/{id}/comm")).ok()?;
        Some(Thread { id, name: String::from_utf8_lossy(&name).trim_end().into(), ..Thread::default() })
    };
    let others = numbered(&format!("/proc/{pid}/task"))?.filter(|&id| id != pid);
    Some(others.take(MOST_THREADS).filter_map(thread).collect())
}

pub fn descendants(pid: i32) -> Vec<i32> {
    let (mut found, mut parents) = (Vec::new(), vec![pid]);
    while let Some(parent) = parents.pop().filter(|_| found.len() < MOST_DESCENDANTS) {
        let own = threads(parent).and_then(|threads| children(parent, &threads)).unwrap_or_default();
        parents.extend(own.iter().map(|child| child.pid));
        found.extend(own.iter().map(|child| child.pid));
    }
    found
}

fn children(pid: i32, threads: &[Thread]) -> Option<Vec<Subprocess>> {
    let of_thread = |id| fs::read_to_string(format!("/proc/{pid}/task/{id}/children"));
    let candidates: Vec<i32> = match of_thread(pid) {
        Ok(of_main) => {
            let lists = threads.iter().filter_map(|thread| of_thread(thread.id).ok()).chain([of_main]);
            lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
        }
        // Only some kernels list a process's children.
        Err(_) => numbered("/proc")?.collect(),
    };
    let states = candidates.into_iter().filter_map(|child| Process::new(child).ok()?.stat().ok());
    let own = states.filter(|child| child.ppid == pid && child.state != 'X');
    Some(
        own.map(|child| Subprocess { pid: child.pid, has_ended: child.state == 'Z', name: child.comm })
            .collect(),
    )
}

fn descriptors(pid: i32, lag: Duration) -> Option<Vec<Descriptor>> {
    let numbers = numbered(&format!("/proc/{pid}/fd"))?.filter(|&number| number > 2);
    Some(numbers.take(MOST_DESCRIPTORS).filter_map(|number| descriptor(pid, number, lag)).collect())
}

/// `None` if it has just been closed.
fn descriptor(pid: i32, number: i32, lag: Duration) -> Option<Descriptor> {
    let link = format!("/proc/{pid}/fd/{number}");
    let name = fs::read_link(&link).ok()?.to_string_lossy().into_owned();
    let Ok(metadata) = fs::metadata(&link) else {
        return Some(Descriptor { number, inode: 0, target: Target::Special(name) });
    };
    let kind = metadata.file_type();
    let target = match name.strip_prefix("anon_inode:") {
        Some(special) => Target::Special(special.trim_matches(['[', ']']).into()),
        None if kind.is_socket() => Target::Socket,
        None if kind.is_fifo() => Target::Pipe,
        None if STATELESS_DEVICES.contains(&name.as_str()) => Target::Stateless,
        None if kind.is_file() || kind.is_dir() => {
            let details = fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).ok()?;
            let flags = details
                .lines()
                .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
            let file = file(name, &link, &metadata, flags, &details, lag);
            if flags.is_some_and(|flags| flags & libc::O_PATH != 0) {
                Target::Stateless
            } else if kind.is_file() || file.lock.is_some() {
                Target::File(file)
            } else {
                Target::Directory
            }
        }
        None => Target::Special(name),
    };
    Some(Descriptor { number, inode: metadata.ino(), target })
}

fn file(
    name: String,
    link: &str,
    metadata: &fs::Metadata,
    flags: Option<i32>,
    details: &str,
    lag: Duration,
) -> File {
    let needed = match flags.map(|flags| flags & libc::O_ACCMODE) {
        Some(libc::O_RDONLY) => AccessFlags::R_OK,
        Some(libc::O_WRONLY) => AccessFlags::W_OK,
        _ => AccessFlags::R_OK | AccessFlags::W_OK,
    };
    let locks = details.lines().filter(|line| line.starts_with("lock:"));
    let instant = |time: SystemTime| Instant::now().checked_sub(time.elapsed().unwrap_or_default() + lag);
    File {
        path: without_mark(&name),
        unlinked: metadata.nlink() == 0,
        lock: locks.map(|line| if line.contains(" WRITE ") { Lock::Exclusive } else { Lock::Shared }).max(),
        access: match flags.map(|flags| (flags & libc::O_ACCMODE, flags & libc::O_APPEND != 0)) {
            Some((libc::O_RDONLY, _)) => Access::Read,
            Some((libc::O_WRONLY, true)) => Access::Append,
            _ => Access::Write,
        },
        is_closed_to_forks: nix::unistd::access(link, needed) == Err(Errno::EACCES),
        bytes: metadata.len(),
        written: metadata.modified().ok().and_then(instant),
        made: metadata.created().ok().and_then(instant),
        is_database: false,
    }
}

fn recognize_databases(pid: i32, descriptors: &mut [Descriptor]) {
    for descriptor in descriptors {
        if let Target::File(file @ File { access: Access::Write, .. }) = &mut descriptor.target {
            let (link, mut start) = (format!("/proc/{pid}/fd/{}", descriptor.number), [0; 16]);
            // The number may have gone to a pipe since.
            let opened = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link);
            let read = opened.and_then(|opened| opened.read_exact_at(&mut start, 0));
            file.is_database = read.is_ok() && start == *b"SQLite format 3\0";
        }
    }
}

fn without_mark(path: &str) -> String {
    path.trim_end_matches(" (deleted)").into()
}

fn shared_mapping(map: &MemoryMap) -> Option<Mapping> {
    map.perms.contains(MMPermissions::SHARED | MMPermissions::WRITE).then(|| {
        let path = match &map.pathname {
            MMapPath::Path(path) => without_mark(&path.to_string_lossy()),
            _ => "a shared segment".into(),
        };
        let file = fs::metadata(&path).ok().filter(|file| file.is_file() && file.ino() == map.inode);
        Mapping {
            made: file.and_then(|file| Instant::now().checked_sub(file.created().ok()?.elapsed().ok()?)),
            path,
            inode: map.inode,
        }
    })
}

fn name_sockets(process: &Process, descriptors: &mut [Descriptor]) {
    let is_socket = |descriptor: &&mut Descriptor| matches!(descriptor.target, Target::Socket);
    let mut sockets: HashMap<u64, Vec<&mut Target>> = HashMap::new();
    for descriptor in descriptors.iter_mut().filter(is_socket) {
        sockets.entry(descriptor.inode).or_default().push(&mut descriptor.target);
    }
    for entry in process.unix().into_iter().flatten() {
        let targets = sockets.remove(&entry.inode).into_iter().flatten();
        if i32::from(entry.socket_type) == libc::SOCK_DGRAM {
            targets.for_each(|target| *target = Target::Datagram { is_named: entry.path.is_some() });
        }
    }
    // The kernel takes milliseconds to list even a few connections.
    if sockets.is_empty() {
        return;
    }
    let tcp = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
    let connections = tcp
        .filter(|entry| entry.remote_address.port() != 0)
        .map(|entry| (entry.inode, Target::Connection(entry.remote_address.to_string())));
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let ends: Vec<u16> = range.split_whitespace().filter_map(|port| port.parse().ok()).collect();
    let is_ephemeral = |port| port == 0 || matches!(ends[..], [low, high] if (low..=high).contains(&port));
    let udp = [process.udp(), process.udp6()].into_iter().flatten().flatten();
    let datagrams = udp
        .map(|entry| (entry.inode, Target::Datagram { is_named: !is_ephemeral(entry.local_address.port()) }));
    for (inode, known) in connections.chain(datagrams) {
        sockets.remove(&inode).into_iter().flatten().for_each(|target| *target = known.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream, UdpSocket};
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn each_kind_of_holding_is_told_from_the_others() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (datagrams, (pipe, _writer)) =
            (UdpSocket::bind("127.0.0.1:0").unwrap(), std::io::pipe().unwrap());
        let (unlinked, null) = (tempfile::tempfile().unwrap(), fs::File::open("/dev/null").unwrap());
        let poll = mio::Poll::new().unwrap();
        let _lock = nix::fcntl::Flock::lock(unlinked.try_clone().unwrap(), nix::fcntl::FlockArg::LockShared);
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let found = holdings(std::process::id() as i32, Depth::Full, Duration::ZERO).unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();

        let target = |open: &dyn AsRawFd| {
            &found.descriptors.iter().find(|each| each.number == open.as_raw_fd()).unwrap().target
        };
        let address = listener.local_addr().unwrap().to_string();
        assert!(matches!(target(&stream), Target::Connection(peer) if *peer == address));
        assert!(matches!(target(&listener), Target::Socket));
        assert!(matches!(target(&datagrams), Target::Datagram { is_named: false }));
        assert!(matches!(target(&pipe), Target::Pipe));
        assert!(matches!(target(&null), Target::Stateless));
        assert!(matches!(target(&poll), Target::Special(name) if name == "eventpoll"));
        assert!(matches!(
            target(&unlinked),
            Target::File(File { unlinked: true, lock: Some(Lock::Shared), access: Access::Write, .. })
        ));
        assert!(found.children.iter().any(|each| each.pid == child.id() as i32));
    }
}
