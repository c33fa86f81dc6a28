//! Finds, for a reload and for `config --check`, what would stop a start. Leaves nothing behind.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::unistd::{AccessFlags, eaccess};
use socket2::{Domain, Socket, Type};

use crate::config::{Access, Address, Config};
use crate::front;

/// Leaves out the sockets that the `running` server has, or does without.
pub fn preflight(config: &Config, running: Option<&Config>) -> io::Result<()> {
    front::check_spool_directory(&config.spool.path())?;
    // A reload has just read both.
    if running.is_none() {
        front::Certificates::read(&config.tls).map_err(io::Error::other)?;
        front::Roots::resolve(config)?;
    }
    let access = if let Access::File(path) = &config.log.access { Some(path) } else { None };
    for path in config.log.file.iter().chain(access) {
        check_log(path)
            .map_err(|error| blame(format!("cannot open the log file {}", path.display()), error))?;
    }
    let (wanted, held) = (addresses(config), running.map(addresses).unwrap_or_default());
    for address in wanted.iter().filter(|address| !held.contains(address)) {
        let checked = match address {
            Address::Tcp(address) | Address::Tls(address) => check_port(*address, &wanted),
            Address::Unix(path) => match check_socket(path) {
                // A service manager makes this directory as it starts the server.
                Err(error) if error.kind() == ErrorKind::NotFound && path.starts_with("/run") => Ok(()),
                checked => checked,
            },
        };
        checked.map_err(|error| blame(format!("cannot listen on {address}"), error))?;
    }
    Ok(())
}

fn addresses(config: &Config) -> Vec<Address> {
    let control = config.control.clone().map(Address::Unix);
    config.listen.iter().chain(&config.metrics.listen).cloned().chain(control).collect()
}

fn blame(what: String, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{what}: {error}"))
}

fn check_log(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(eaccess(path, AccessFlags::W_OK)?),
        Err(error) if error.kind() == ErrorKind::NotFound => check_parent(path),
        Err(error) => Err(error),
    }
}

fn check_socket(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.file_type().is_socket()) {
        return Err(io::Error::new(ErrorKind::AlreadyExists, "a file that is not a socket is in the way"));
    }
    check_parent(path)
}

fn check_parent(path: &Path) -> io::Result<()> {
    tempfile::tempfile_in(path.parent().unwrap_or(path)).map(drop)
}

/// A port in use passes, since the server that is to be replaced has it.
fn check_port(address: SocketAddr, all: &[Address]) -> io::Result<()> {
    let covers = |other: &SocketAddr| {
        other.ip().is_unspecified() && other.is_ipv4() == address.is_ipv4() && other.port() == address.port()
    };
    let is_covered =
        all.iter().filter_map(Address::ip_socket).any(|other| other != address && covers(&other));
    if is_covered && address.port() != 0 {
        return Err(io::Error::new(
            ErrorKind::AddrInUse,
            "another listener takes that port on every address",
        ));
    }
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket
        .bind(&address.into())
        .or_else(|error| if error.kind() == ErrorKind::AddrInUse { Ok(()) } else { Err(error) })
}
