//! Turns the bytes of one connection into requests.
//!
//! ```text
//! [PROXY header] -> between requests -> head -> body by length or in chunks -+
//!                          ^-------------------------------------------------+
//! ```
//!
//! How the bytes are split never changes the outcome.

use super::chunked::{Decoder, Piece, take};
use super::fields::{BodyLength, Fields};
use super::head::{RawHead, Scanner};
use super::target::Target;
use super::{Environment, Limits, Peer, Rejection, Settings, Terms, proxy_protocol};

/// Heads with no more headers than this are parsed without an allocation.
const USUAL_HEADER_COUNT: usize = 32;

/// A request is one `Head`, any number of `Body` and one `End`.
#[derive(Debug, Eq, PartialEq)]
pub enum Part<'a> {
    Head(RequestHead),
    Body(&'a [u8]),
    /// The length is that of the decoded body, if the request had one.
    End(Option<u64>),
}

#[derive(Debug, Eq, PartialEq)]
pub struct RequestHead {
    pub environment: Environment,
    /// 0 if the body is chunked.
    pub declared_length: u64,
    /// The client waits for `100 Continue` before it sends the body.
    pub awaits_continue: bool,
}

/// How much of a request has arrived.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stage {
    Nothing,
    Head,
    Body,
}

#[derive(Debug)]
enum State {
    ProxyHeader,
    Between,
    Head(Scanner),
    Sized { remaining: u64, length: Option<u64> },
    Chunked { decoder: Decoder, length: u64 },
}

#[derive(Debug)]
pub struct Reader {
    state: State,
    peer: Peer,
    terms: Terms,
}

impl Reader {
    pub fn new(peer: Peer, expects_proxy_header: bool) -> Self {
        let state = if expects_proxy_header { State::ProxyHeader } else { State::Between };
        Self { state, peer, terms: Terms::default() }
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Of the latest request, as far as it could be read.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    pub fn stage(&self) -> Stage {
        match self.state {
            State::ProxyHeader | State::Between => Stage::Nothing,
            State::Head(_) => Stage::Head,
            State::Sized { .. } | State::Chunked { .. } => Stage::Body,
        }
    }

    /// Takes the next part off the front of `input`. None asks for more bytes, after those that
    /// are left in `input`. Nothing can be read after an error.
    pub fn read<'a>(
        &mut self,
        input: &mut &'a [u8],
        settings: &Settings,
    ) -> Result<Option<Part<'a>>, Rejection> {
        loop {
            match &mut self.state {
                State::ProxyHeader => {
                    let Some(header) = proxy_protocol::parse(input)? else {
                        return Ok(None);
                    };
                    *input = &input[header.length..];
                    self.peer = header.client.unwrap_or(self.peer);
                    self.state = State::Between;
                }
                State::Between => match *input {
                    [] | [b'\r'] => return Ok(None),
                    // Some clients follow a body with a line ending.
                    [b'\r', b'\n', rest @ ..] | [b'\n', rest @ ..] => *input = rest,
                    _ => {
                        self.terms = Terms::default();
                        self.state = State::Head(Scanner::default());
                    }
                },
                State::Head(scanner) => {
                    let Some(head) = scanner.scan(input, &settings.limits)? else {
                        return Ok(None);
                    };
                    *input = &input[head.length..];
                    return Ok(Some(Part::Head(self.parse_head(&head, settings)?)));
                }
                &mut State::Sized { remaining: 0, length } => {
                    self.state = State::Between;
                    return Ok(Some(Part::End(length)));
                }
                State::Chunked { decoder, length } if decoder.is_done() => {
                    self.state = State::Sized { remaining: 0, length: Some(*length) };
                }
                State::Sized { .. } | State::Chunked { .. } if input.is_empty() => return Ok(None),
                State::Sized { remaining, .. } => {
                    let data = take(input, remaining);
                    *input = &input[data.len()..];
                    return Ok(Some(Part::Body(data)));
                }
                State::Chunked { decoder, length } => {
                    let (used, piece) = decoder.decode(input, settings.limits.headers)?;
                    *input = &input[used..];
                    if let Piece::Data(data) = piece {
                        *length += data.len() as u64;
                        return Ok(Some(Part::Body(data)));
                    }
                    check_length(length.saturating_add(decoder.announced()), &settings.limits)?;
                }
            }
        }
    }

    fn parse_head(&mut self, head: &RawHead<'_>, settings: &Settings) -> Result<RequestHead, Rejection> {
        self.terms.version = head.version;
        self.terms.head_only = head.method == b"HEAD";
        let target = Target::parse(head.method, head.target)?;

        let slots: &mut [_] = if head.header_count <= USUAL_HEADER_COUNT {
            &mut [httparse::EMPTY_HEADER; USUAL_HEADER_COUNT]
        } else {
            &mut vec![httparse::EMPTY_HEADER; head.header_count]
        };
        let Ok(httparse::Status::Complete((_, headers))) = httparse::parse_headers(head.headers, slots)
        else {
            return Err(Rejection::Header);
        };
        let fields = Fields::read(headers, head.version)?;
        self.terms.keep_alive = fields.keep_alive;

        let declared = match fields.body {
            BodyLength::Declared(length) => Some(length),
            BodyLength::Absent | BodyLength::Chunked => None,
        };
        let declared_length = declared.unwrap_or(0);
        check_length(declared_length, &settings.limits)?;

        let authority = target.authority.or(fields.host);
        let environment = Environment::new(head, headers, &target, authority, &self.peer, settings);
        if environment.final_length() > settings.limits.message {
            return Err(Rejection::MessageTooLarge);
        }

        let chunked = fields.body == BodyLength::Chunked;
        self.state = if chunked {
            State::Chunked { decoder: Decoder::default(), length: 0 }
        } else {
            State::Sized { remaining: declared_length, length: declared }
        };
        let awaits_continue = fields.expects_continue && (chunked || declared_length > 0);
        Ok(RequestHead { environment, declared_length, awaits_continue })
    }
}

fn check_length(length: u64, limits: &Limits) -> Result<(), Rejection> {
    if length > limits.body { Err(Rejection::BodyTooLarge) } else { Ok(()) }
}
