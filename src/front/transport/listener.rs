//! A listening socket: bound by us, or handed over by systemd or an earlier monitor.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use crate::config::Address;
use crate::front::service::Service;
use crate::front::settings::Listening;
use crate::http::Peer;

const OWNER_ONLY: u32 = 0o600;

/// Finds, within two minutes, a client that has vanished while nothing is being written to it.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// A listener on its way from one monitor to the next.
pub struct Passed {
    /// As in the config, whether for TLS or not. A socket from systemd has none.
    pub address: Option<String>,
    pub socket: OwnedFd,
}

pub struct Listener {
    /// Declared first, so that the name goes while the socket still answers for it.
    file: Option<SocketFile>,
    socket: Socket,
    address: Option<String>,
    name: String,
    local: Option<SocketAddr>,
    is_secure: bool,
}

impl Listener {
    /// Takes a socket out of `passed`, if one has that address.
    pub fn bind(
        address: &Address,
        service: Service,
        settings: &Listening,
        passed: &mut Vec<Passed>,
    ) -> io::Result<Self> {
        let mode = if service == Service::Control { OWNER_ONLY } else { settings.socket_mode };
        let key = Some(address.ip_socket().map_or(address.to_string(), |socket| socket.to_string()));
        let given = passed.iter().position(|it| it.address == key).map(|it| passed.remove(it).socket);
        let open = || {
            let is_own = given.is_none();
            let socket = match (given, address) {
                (Some(socket), _) => socket.into(),
                (None, Address::Tcp(address) | Address::Tls(address)) => bind_tcp(*address, settings)?,
                (None, Address::Unix(path)) => bind_unix(path)?,
            };
            let mut file = None;
            if let Address::Unix(path) = address {
                file =
                    Some(SocketFile { identity: identity(path)?, path: std::path::absolute(path)?, is_own });
                // Nobody can connect before `listen`, so the mode is in time.
                fs::set_permissions(path, Permissions::from_mode(mode))?;
            }
            // On a passed socket this sets the backlog anew, and the pid that clients are told.
            socket.listen(settings.backlog)?;
            Ok(Self { address: key, ..Self::new(socket, file, |_| matches!(address, Address::Tls(_)))? })
        };
        open().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })
    }

    pub fn pass(&self) -> io::Result<Passed> {
        Ok(Passed { address: self.address.clone(), socket: self.socket.try_clone()?.into() })
    }

    /// Whether its file goes with it.
    pub fn own_file(&mut self, is_own: bool) {
        self.file.iter_mut().for_each(|file| file.is_own = is_own);
    }

    /// It speaks TLS if `listen` has its port for that.
    pub fn adopt(descriptor: OwnedFd, settings: &Listening) -> io::Result<Self> {
        let number = descriptor.as_raw_fd();
        let socket = Socket::from(descriptor);
        if !socket.is_listener().unwrap_or(false) || socket.r#type()? != Type::STREAM {
            let cause = format!("descriptor {number} is not a listening stream socket");
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        socket.set_cloexec(true)?;
        Self::new(socket, None, |port| settings.secure_ports.contains(&port))
    }

    fn new(socket: Socket, file: Option<SocketFile>, is_secure: impl Fn(u16) -> bool) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        let local = address.as_socket();
        let is_secure = local.is_some_and(|local| is_secure(local.port()));
        let name = match (local, address.as_pathname()) {
            (Some(local), _) if is_secure => Address::Tls(local).to_string(),
            (Some(local), _) => local.to_string(),
            (None, Some(path)) => format!("unix:{}", path.display()),
            (None, None) => {
                format!("unix:@{}", address.as_abstract_namespace().unwrap_or_default().escape_ascii())
            }
        };
        if local.is_some() {
            // Accepted sockets inherit both, which saves calls on each.
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_keepalive(&KEEPALIVE)?;
        }
        Ok(Self { file, socket, address: None, name, local, is_secure })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_secure(&self) -> bool {
        self.is_secure
    }

    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut SourceFd(&self.socket.as_raw_fd()), token, Interest::READABLE)
    }

    /// Closing is not enough to end the events while systemd has a copy of the socket.
    pub fn deregister(&self, registry: &Registry) {
        let _ = registry.deregister(&mut SourceFd(&self.socket.as_raw_fd()));
    }

    pub fn accept(&self) -> io::Result<(Socket, Peer)> {
        let (socket, remote) = self.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        let (address, port) =
            remote.as_socket().map(|remote| (remote.ip().to_canonical(), remote.port())).unzip();
        Ok((socket, Peer { address, port, server: self.local, secure: false }))
    }
}

fn bind_tcp(address: SocketAddr, settings: &Listening) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(settings.ipv4_ports.contains(&address.port()))?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    let address = SockAddr::unix(path)?;
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    remove_stale(path, &address)?;
    socket.bind(&address)?;
    Ok(socket)
}

/// Removes what is at `path` only if it is a socket that nobody listens on.
fn remove_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::new(ErrorKind::AlreadyExists, "a file that is not a socket is in the way"));
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    match probe.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Err(io::Error::new(ErrorKind::AddrInUse, "address already in use by a running process")),
    }
}

/// Unlinked when dropped, unless another server has taken the path since.
struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
    is_own: bool,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_own && identity(&self.path).is_ok_and(|identity| identity == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}
