//! What this process holds that matters to a fork.

use procfs::process::{FDTarget, Process};
use socket2::SockAddr;

use crate::protocol::{Connection, Report};
use crate::sys;

/// Connected stream sockets, other than standard streams and pairs.
pub fn connections() -> Vec<Report> {
    let descriptors = Process::myself().and_then(|me| me.fd()).into_iter().flatten().flatten();
    descriptors
        .filter(|descriptor| descriptor.fd > 2)
        .filter_map(|descriptor| {
            let FDTarget::Socket(inode) = descriptor.target else { return None };
            let peer = peer_name(&sys::stream_peer(descriptor.fd)?)?;
            Some(Report::Connection(Connection { fd: descriptor.fd, inode, peer }))
        })
        .collect()
}

fn peer_name(peer: &SockAddr) -> Option<String> {
    let inet = peer.as_socket().map(|address| address.to_string());
    let path = || peer.as_pathname().map(|path| format!("unix:{}", path.display()));
    let hidden = || peer.as_abstract_namespace().map(|name| format!("unix:@{}", name.escape_ascii()));
    inet.or_else(path).or_else(hidden)
}

/// The ids of all threads.
pub fn threads() -> Vec<i32> {
    let tasks = Process::myself().and_then(|me| me.tasks()).into_iter().flatten().flatten();
    tasks.map(|task| task.tid).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn connections_are_found_but_listeners_and_pairs_are_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let pair = UnixStream::pair().unwrap();
        let ours = [listener.as_raw_fd(), stream.as_raw_fd(), pair.0.as_raw_fd()];
        let peers: Vec<_> = connections()
            .into_iter()
            .filter_map(|report| match report {
                Report::Connection(found) if ours.contains(&found.fd) => Some(found.peer),
                _ => None,
            })
            .collect();
        assert_eq!(peers, [listener.local_addr().unwrap().to_string()]);
    }
}
