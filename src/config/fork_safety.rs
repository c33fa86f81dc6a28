//! The `fork_safety` section: what the user allows a fork to share or lose.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ForkSafety {
    pub connections: Connections,
    /// By `HOST:PORT`, `HOST`, `PORT` or `unix:PATH`.
    pub peers: BTreeMap<String, Connections>,
    pub threads: Threads,
    /// By name, or by the file that started them.
    pub allow_threads: Vec<String>,
    pub subprocesses: Subprocesses,
    pub allow_libraries: Vec<String>,
    /// Variables, places, files and libraries, as findings name them.
    pub allow_state: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Connections {
    #[default]
    Refuse,
    Sever,
    Keep,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Threads {
    #[default]
    Refuse,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Subprocesses {
    #[default]
    Refuse,
    Keep,
}

impl ForkSafety {
    /// The choice for a peer as a mold names it: `10.0.0.5:5432`, `[::1]:6379` or `unix:/path`.
    /// The whole name wins over the host, and the host over the port.
    pub fn connections_for(&self, peer: &str) -> Connections {
        let mut names = vec![peer.to_owned()];
        if let Ok(mut address) = peer.parse::<std::net::SocketAddr>() {
            address.set_ip(address.ip().to_canonical());
            names = vec![address.to_string(), address.ip().to_string(), address.port().to_string()];
        }
        let choice = names.iter().find_map(|name| self.peers.get(name));
        choice.copied().unwrap_or(self.connections)
    }

    /// The numbers in a name do not count, since a pool's threads differ only by those. A file may
    /// be given by the end of its path.
    pub fn allows_thread(&self, name: &str, place: Option<&str>) -> bool {
        let family = |name: &str| name.replace(|letter: char| letter.is_ascii_digit(), "");
        let file = place.map(|place| std::path::Path::new(file_of(place)));
        let allows =
            |entry: &String| family(entry) == family(name) || file.is_some_and(|file| file.ends_with(entry));
        self.allow_threads.iter().any(allows)
    }

    /// A place or its file may be given by the end of its path.
    pub fn allows_state(&self, name: &str) -> bool {
        let (place, file) = (std::path::Path::new(name), std::path::Path::new(file_of(name)));
        self.allow_state
            .iter()
            .any(|entry| !entry.is_empty() && (place.ends_with(entry) || file.ends_with(entry)))
    }

    pub fn allows_library(&self, name: &str) -> bool {
        self.allow_libraries.iter().any(|allowed| allowed == name)
    }
}

/// Of a place such as `/srv/shop/jobs.py:12 in consume`.
pub fn file_of(place: &str) -> &str {
    let has_line =
        |&(at, _): &(usize, _)| place[at + 1..].starts_with(|letter: char| letter.is_ascii_digit());
    place.match_indices(':').find(has_line).map_or(place, |(at, _)| &place[..at])
}
