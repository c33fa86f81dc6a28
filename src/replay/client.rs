//! A small HTTP/1.1 client. It speaks only to one Unix socket, follows no redirect and never retries.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use http::header::{ACCEPT, CONTENT_TYPE, HOST, ORIGIN, USER_AGENT};

use super::interrupt::{self, GLANCE};
use super::line::{Payload, Request};
use super::traffic::Header;

const HEAD_LIMIT: u64 = 256 << 10;
const HEADER_COUNT: usize = 1024;
/// How long a websocket stays open for the app to speak first.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);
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
    patience: Duration,
    connection: Option<BufReader<Timed>>,
}

impl<'a> Client<'a> {
    /// `patience` bounds each request, from its first byte to the response's last.
    pub fn new(socket: &Path, headers: &'a [Header], patience: Duration) -> Self {
        Self { socket: socket.into(), headers, patience, connection: None }
    }

    pub fn send(&mut self, request: &Request) -> Outcome {
        self.exchange(request).unwrap_or_else(|error| match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Outcome::TimedOut,
            _ => Outcome::Broken,
        })
    }

    fn exchange(&mut self, request: &Request) -> io::Result<Outcome> {
        let deadline = Instant::now() + self.patience;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let stream = UnixStream::connect(&self.socket)?;
                stream.set_read_timeout(Some(GLANCE))?;
                stream.set_write_timeout(Some(self.patience))?;
                BufReader::new(Timed { stream, deadline })
            }
        };
        connection.get_mut().deadline = deadline;
        let bytes = encode(request, self.headers);
        connection.get_mut().stream.write_all(&bytes)?;
        let head = read_response(&mut connection, request.method == "HEAD")?;
        if head.status == 101 && request.payload.as_deref() == Some(&Payload::Websocket) {
            connection.get_mut().deadline = Instant::now() + GREETING_PATIENCE;
            let spoke = connection
                .fill_buf()
                .is_ok_and(|frame| frame.first().is_some_and(|&first| first != CLOSE[0]));
            let _ = connection.get_mut().stream.write_all(&CLOSE);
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

fn encode(request: &Request, headers: &[Header]) -> Vec<u8> {
    let mut bytes = format!("{request} HTTP/1.1\r\n").into_bytes();
    let mut add = |name: &str, value: &[u8]| {
        bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    };
    let given = |wanted: &str| headers.iter().find(|(name, _)| name == wanted)?.1.to_str().ok();
    let host = given("host").or(request.host.as_deref()).unwrap_or("localhost");
    // Apps refuse a websocket from another site.
    let origin = format!("{}://{host}", given("x-forwarded-proto").unwrap_or("http"));
    let (body, for_payload) = match request.payload.as_deref() {
        Some(Payload::Body(body)) if matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) => {
            (&body[..], Some((CONTENT_TYPE, "application/json")))
        }
        Some(Payload::Body(body)) => (&body[..], Some((CONTENT_TYPE, "application/x-www-form-urlencoded"))),
        Some(Payload::Websocket) => {
            UPGRADE.iter().for_each(|(name, value)| add(name, value.as_bytes()));
            (&[][..], Some((ORIGIN, origin.as_str())))
        }
        None => (&[][..], None),
    };
    let defaults =
        [(HOST, host), (USER_AGENT, concat!("refork/", env!("CARGO_PKG_VERSION"))), (ACCEPT, "*/*")];
    for (name, value) in defaults.into_iter().chain(for_payload) {
        if !headers.iter().any(|(given, _)| *given == name) {
            add(name.as_str(), value.as_bytes());
        }
    }
    for (name, value) in headers {
        add(name.as_str(), value.as_bytes());
    }
    if !body.is_empty() || !matches!(request.method.as_str(), "GET" | "HEAD") {
        add("content-length", body.len().to_string().as_bytes());
    }
    bytes.extend(b"\r\n".iter().chain(body));
    bytes
}

#[derive(Default)]
struct Head {
    status: u16,
    location: Option<String>,
    length: Option<u64>,
    chunked: bool,
    closes: bool,
}

/// Reads one whole response, and drops its body.
fn read_response(input: &mut impl BufRead, bodiless: bool) -> io::Result<Head> {
    let mut head = read_head(input)?;
    while matches!(head.status, 100 | 102..200) {
        head = read_head(input)?;
    }
    match head.length {
        _ if head.status == 101 => head.closes = true,
        _ if bodiless || matches!(head.status, 204 | 304) => {}
        _ if head.chunked => skip_chunks(input)?,
        Some(length) => skip(input, length)?,
        None => {
            io::copy(input, &mut io::sink())?;
            head.closes = true;
        }
    }
    Ok(head)
}

fn read_head(input: &mut impl BufRead) -> io::Result<Head> {
    let bytes = read_section(input)?;
    let mut headers = vec![httparse::EMPTY_HEADER; HEADER_COUNT.min(bytes.len() / 3)];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(&bytes).map_err(io::Error::other)?;
    let mut head = Head {
        status: response.code.ok_or(ErrorKind::InvalidData)?,
        closes: response.version == Some(0),
        ..Head::default()
    };
    for header in response.headers.iter() {
        let value = String::from_utf8_lossy(header.value);
        match header.name.to_ascii_lowercase().as_str() {
            "content-length" => head.length = Some(value.parse().map_err(io::Error::other)?),
            "transfer-encoding" => head.chunked = value.to_lowercase().ends_with("chunked"),
            "connection" => head.closes |= value.to_lowercase().contains("close"),
            "location" => head.location = Some(value.into_owned()),
            _ => {}
        }
    }
    Ok(head)
}

/// Lines up to and with an empty one: a head, or trailers.
fn read_section(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut input = input.take(HEAD_LIMIT);
    let mut section = Vec::new();
    loop {
        let line = read_line(&mut input)?;
        section.extend(&line);
        if line.trim_ascii().is_empty() {
            return Ok(section);
        }
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(HEAD_LIMIT).read_until(b'\n', &mut line)?;
    if !line.ends_with(b"\n") {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(line)
}

fn skip_chunks(input: &mut impl BufRead) -> io::Result<()> {
    loop {
        match httparse::parse_chunk_size(&read_line(input)?) {
            Ok(httparse::Status::Complete((_, 0))) => return read_section(input).map(drop),
            Ok(httparse::Status::Complete((_, size))) => skip(input, size.saturating_add(2))?,
            _ => return Err(io::Error::other("invalid chunk size")),
        }
    }
}

fn skip(input: &mut impl BufRead, length: u64) -> io::Result<()> {
    if io::copy(&mut input.take(length), &mut io::sink())? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests;
