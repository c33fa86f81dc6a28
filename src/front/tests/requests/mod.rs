//! From a client's bytes to a worker's strings.
//!
//! Every request here is read whole, byte by byte, and with more bytes following.

mod bodies;
mod heads;
mod properties;
mod proxies;
mod transcript;

use self::transcript::{Request, Transcript, transcribe};
use crate::front::proxy_header;
use crate::http::h1::{BodyLength, Part, Reader, Terms};
use crate::http::{Limits, Peer, Rejection, RequestHead, Settings, syntax};
use crate::protocol::{Frame, MAX_MESSAGE, RequestMessage, room_for_body};

const FOLLOWER: &[u8] = b"GET /follower HTTP/1.1\r\nHost: h\r\n\r\n";

struct Case {
    peer: Peer,
    proxied: bool,
    settings: Settings,
}

impl Case {
    fn new() -> Self {
        Self::from_peer("127.0.0.1")
    }

    fn from_peer(address: &str) -> Self {
        let address = address.parse().ok();
        let peer = Peer {
            address,
            port: address.and(Some(50_000)),
            server: "10.0.0.1:8080".parse().ok(),
            secure: false,
        };
        Self { peer, proxied: false, settings: Settings::default() }
    }

    fn limited(change: impl FnOnce(&mut Limits)) -> Self {
        let mut case = Self::new();
        change(&mut case.settings.limits);
        case
    }

    fn run<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Transcript {
        transcribe(pieces, self.peer, self.proxied, &self.settings)
    }

    #[track_caller]
    fn read(&self, input: &[u8]) -> Result<Request, Rejection> {
        let shown = input.escape_ascii();
        let whole = self.run([input]);
        assert_eq!(self.run(input.chunks(1)), whole, "byte by byte: {shown}");
        let followed = self.run([&[input, FOLLOWER].concat()[..]]);
        if let Some(rejection) = whole.rejection {
            assert_eq!(whole.requests, [], "{shown}");
            assert_eq!(followed, whole, "followed: {shown}");
            return Err(rejection);
        }
        assert_eq!(whole.requests.len(), 1, "{shown}");
        assert_eq!(followed.requests.len(), 2, "followed: {shown}");
        assert_eq!(followed.requests[0], whole.requests[0], "followed: {shown}");
        assert_eq!(followed.requests[1].get("PATH_INFO"), Some("/follower"));
        assert_eq!(self.run([&input[..input.len() - 1]]), Transcript::default(), "cut short: {shown}");
        Ok(whole.requests[0].clone())
    }

    #[track_caller]
    fn accept(&self, input: impl AsRef<[u8]>) -> Request {
        let input = input.as_ref();
        self.read(input).unwrap_or_else(|rejection| panic!("{rejection}: {}", input.escape_ascii()))
    }

    #[track_caller]
    fn refuse(&self, input: impl AsRef<[u8]>, expected: Rejection) {
        let input = input.as_ref();
        assert_eq!(self.read(input).err(), Some(expected), "{}", input.escape_ascii());
    }
}

impl Request {
    fn get(&self, name: &str) -> Option<&str> {
        variable(&self.strings, name).map(|value| str::from_utf8(value).unwrap())
    }

    #[track_caller]
    fn values<const N: usize>(&self, names: [&str; N]) -> [&str; N] {
        names.map(|name| self.get(name).unwrap_or_else(|| panic!("no {name}")))
    }
}

fn variable<'a>(strings: &'a [u8], name: &str) -> Option<&'a [u8]> {
    syntax::pairs(strings).find_map(|(found, value)| (found == name.as_bytes()).then_some(value))
}

/// An HTTP/1.1 request with these header lines.
fn with_headers(lines: &[&str]) -> String {
    let lines: String = lines.iter().flat_map(|line| [line, "\r\n"]).collect();
    format!("POST / HTTP/1.1\r\nHost: h\r\n{lines}\r\n")
}
