//! Sends requests to a private server's Unix socket, and tells how each ended.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::interrupt::{self, POLL_INTERVAL};
use super::traffic::Header;
use crate::http_client;
use crate::urls::{Payload, Request};

const USER_AGENT: &str = concat!("refork/", env!("CARGO_PKG_VERSION"));
/// How long a websocket stays open for the app to speak first.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const UPGRADE: [(&str, &str); 4] = [
    ("connection", "Upgrade"),
    ("upgrade", "websocket"),
    ("sec-websocket-version", "13"),
    ("sec-websocket-key", "cmVmb3JrIGNoZWNrIGtleQ=="),
];
/// An empty, masked close frame.
const CLOSE: [u8; 6] = [0x88, 0x80, 0, 0, 0, 0];

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Outcome {
    Answered {
        status: u16,
        location: Option<String>,
    },
    /// A websocket was opened, and the app sent something on it or did not.
    Upgraded {
        spoke: bool,
    },
    /// The response was not complete in time.
    TimedOut,
    /// The connection failed, or the response was cut off.
    Broken,
}

impl Outcome {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Answered { status, .. } => Some(*status),
            Self::Upgraded { .. } => Some(101),
            _ => None,
        }
    }

    /// Whether the app got as far as a page, rather than an error or a redirect.
    pub fn is_page(&self) -> bool {
        matches!(self.status(), Some(101 | 200..300 | 304))
    }

    pub fn is_failure(&self) -> bool {
        self.status().is_none_or(|status| status >= 500)
    }

    pub fn is_worse_than(&self, earlier: &Self) -> bool {
        self.is_failure()
            || match earlier {
                Self::Upgraded { spoke: true } => self != earlier,
                Self::Upgraded { spoke: false } => self.status() != earlier.status(),
                _ => false,
            }
    }

    pub fn is_hang(&self) -> bool {
        matches!(self, Self::TimedOut | Self::Answered { status: 504, .. })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { status, .. } => write!(f, "{status}"),
            Self::Upgraded { spoke: true } => f.write_str("101 and a message"),
            Self::Upgraded { spoke: false } => f.write_str("101 and silence"),
            Self::TimedOut => f.write_str("no whole answer in time"),
            Self::Broken => f.write_str("a broken response"),
        }
    }
}

/// One connection, kept alive between requests.
pub struct Client<'a> {
    socket: PathBuf,
    headers: &'a [Header],
    timeout: Duration,
    connection: Option<BufReader<Timed>>,
}

impl<'a> Client<'a> {
    /// `timeout` bounds each request, from its first byte to the response's last.
    pub fn new(socket: &Path, headers: &'a [Header], timeout: Duration) -> Self {
        Self { socket: socket.into(), headers, timeout, connection: None }
    }

    pub fn send(&mut self, request: &Request) -> Outcome {
        self.send_into(request, &mut io::sink())
    }

    pub fn send_into(&mut self, request: &Request, body: &mut impl Write) -> Outcome {
        self.exchange(request, body).unwrap_or_else(|error| match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Outcome::TimedOut,
            _ => Outcome::Broken,
        })
    }

    fn exchange(&mut self, request: &Request, body: &mut impl Write) -> io::Result<Outcome> {
        let deadline = Instant::now() + self.timeout;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let stream = UnixStream::connect(&self.socket)?;
                stream.set_read_timeout(Some(POLL_INTERVAL))?;
                stream.set_write_timeout(Some(self.timeout))?;
                BufReader::new(Timed { stream, deadline })
            }
        };
        connection.get_mut().deadline = deadline;
        let defaults = default_headers(request, self.headers);
        let defaults = defaults.iter().map(|(name, value)| (*name, value.as_bytes()));
        let given = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let outgoing = http_client::Request {
            method: &request.method,
            target: &request.target,
            headers: defaults.chain(given).collect(),
            body: request.body(),
        };
        let head = http_client::exchange(&mut connection, &outgoing, body)?;
        if head.status == 101 && request.payload.as_deref() == Some(&Payload::Websocket) {
            connection.get_mut().deadline = Instant::now() + GREETING_TIMEOUT;
            let spoke = connection
                .fill_buf()
                .is_ok_and(|frame| frame.first().is_some_and(|&first| first != CLOSE[0]));
            let _ = connection.get_mut().write_all(&CLOSE);
            return Ok(Outcome::Upgraded { spoke });
        }
        if !head.closes {
            self.connection = Some(connection);
        }
        Ok(Outcome::Answered { status: head.status, location: head.location })
    }
}

/// A stream whose reads share one deadline, so that an endless response ends too.
struct Timed {
    stream: UnixStream,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            interrupt::check().map_err(io::Error::other)?;
            if Instant::now() >= self.deadline {
                return Err(ErrorKind::TimedOut.into());
            }
            match self.stream.read(buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
        }
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// What a request needs beside the headers that the user has given.
fn default_headers(request: &Request, given: &[Header]) -> Vec<(&'static str, String)> {
    let value_of = |wanted: &str| given.iter().find(|(name, _)| name == wanted)?.1.to_str().ok();
    let host = value_of("host").or(request.host.as_deref()).unwrap_or("localhost");
    // Apps refuse a websocket from another site.
    let origin = format!("{}://{host}", value_of("x-forwarded-proto").unwrap_or("http"));
    let mut headers = vec![("host", host), ("user-agent", USER_AGENT), ("accept", "*/*")];
    match request.payload.as_deref() {
        Some(Payload::Body(body)) if matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) => {
            headers.push(("content-type", "application/json"));
        }
        Some(Payload::Body(_)) => headers.push(("content-type", "application/x-www-form-urlencoded")),
        Some(Payload::Websocket) => headers.push(("origin", &origin)),
        None => {}
    }
    headers.retain(|(name, _)| given.iter().all(|(other, _)| other != name));
    if request.payload.as_deref() == Some(&Payload::Websocket) {
        headers.extend(UPGRADE);
    }
    headers.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

#[cfg(test)]
mod tests;
