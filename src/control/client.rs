//! The blocking client of the control socket.

use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use serde::de::DeserializeOwned;

use super::{Command, Outcome};
use crate::http_client::{self, Request};
use crate::status::Status;

/// Other commands wait for as long as the server's own timeouts let them take.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no server is running at {}", .0.display())]
    NotRunning(PathBuf),
    #[error("{} belongs to another user; run this as the user who runs the server", .0.display())]
    Forbidden(PathBuf),
    #[error("the server at {} does not answer; is it halted?", .0.display())]
    Silent(PathBuf),
    #[error("the server at {} closed the connection before it answered", .0.display())]
    Closed(PathBuf),
    #[error("{} does not answer like the control socket of a refork server", .0.display())]
    Garbled(PathBuf),
    #[error("cannot reach the server at {}: {}", .0.display(), .1)]
    Unreachable(PathBuf, io::Error),
    /// The server's own reason.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct Client {
    path: PathBuf,
}

impl Client {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn status(&self) -> Result<Status, Error> {
        self.ask(&Command::Status)
    }

    /// The monitor's pid, or 0 if it is in another PID namespace.
    pub fn server_pid(&self) -> Result<i32, Error> {
        let peer =
            UnixStream::connect(&self.path).and_then(|socket| Ok(getsockopt(&socket, PeerCredentials)?));
        peer.map(|peer| peer.pid()).map_err(|error| self.explain(error))
    }

    /// Sends a command that changes something, and waits for its result.
    pub fn send(&self, command: &Command) -> Result<Outcome, Error> {
        self.ask(command)
    }

    /// Sends a command and reads the answer as a `T`.
    pub fn ask<T: DeserializeOwned>(&self, command: &Command) -> Result<T, Error> {
        let (code, body) = self.exchange(command).map_err(|error| self.explain(error))?;
        let garbled = |_| Error::Garbled(self.path.clone());
        if code == 200 {
            return serde_json::from_slice(&body).map_err(garbled);
        }
        let Outcome { message } = serde_json::from_slice(&body).map_err(garbled)?;
        Err(Error::Failed(message))
    }

    fn exchange(&self, command: &Command) -> io::Result<(u16, Vec<u8>)> {
        let socket = UnixStream::connect(&self.path)?;
        socket.set_read_timeout(
            matches!(command, Command::Status | Command::Routes | Command::Backtrace { .. })
                .then_some(STATUS_TIMEOUT),
        )?;
        let headers = [("host", "refork"), ("content-type", "application/json"), ("connection", "close")];
        let headers = headers.map(|(name, value)| (name, value.as_bytes())).into();
        let request = Request { method: "POST", target: "/", headers, body: &serde_json::to_vec(command)? };
        let mut answer = Vec::new();
        let response = http_client::exchange(&mut BufReader::new(socket), &request, &mut answer)?;
        Ok((response.status, answer))
    }

    fn explain(&self, error: io::Error) -> Error {
        let path = self.path.clone();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Error::NotRunning(path),
            ErrorKind::PermissionDenied => Error::Forbidden(path),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::Silent(path),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                Error::Closed(path)
            }
            ErrorKind::InvalidData => Error::Garbled(path),
            _ => Error::Unreachable(path, error),
        }
    }
}
