//! Turns the bytes of one connection into requests.
//!
//! ```text
//! between requests -> head -> [body by length or in chunks] -+
//!         ^--------------------------------------------------+
//! ```
//!
//! How the bytes are split never changes the outcome.

use super::chunked::{Decoder, Piece, take};
use super::headers::{BodyLength, ServerHeaders};
use super::scanner::{RawHead, Scanner};
use super::terms::Terms;
use crate::http::peer::Peer;
use crate::http::rejection::Rejection;
use crate::http::request::RequestHead;
use crate::http::settings::{Limits, Settings};
use crate::http::target::Target;

/// Heads with no more headers than this are parsed without an allocation.
const USUAL_HEADER_COUNT: usize = 32;

/// A request is one `Head` and, unless its body is absent, any number of `Body` and one `End`.
#[derive(Debug, Eq, PartialEq)]
pub enum Part<'a> {
    Head {
        head: RequestHead,
        body: BodyLength,
        /// The client waits for `100 Continue` before it sends the body.
        awaits_continue: bool,
    },
    Body(&'a [u8]),
    End,
}

/// How much of a request has arrived.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stage {
    Nothing,
    Head,
    Body,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Between,
    Head(Scanner),
    Sized {
        remaining: u64,
    },
    Chunked {
        decoder: Decoder,
        length: u64,
    },
}

#[derive(Debug, Default)]
pub struct Reader {
    state: State,
    terms: Terms,
}

impl Reader {
    /// Of the latest request, as far as it could be read.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    pub fn stage(&self) -> Stage {
        match self.state {
            State::Between => Stage::Nothing,
            State::Head(_) => Stage::Head,
            State::Sized { .. } | State::Chunked { .. } => Stage::Body,
        }
    }

    /// Takes the next part off the front of `input`. None asks for more bytes, after those that
    /// are left in `input`. Nothing can be read after an error.
    pub fn read<'a>(
        &mut self,
        input: &mut &'a [u8],
        peer: &Peer,
        settings: &Settings,
    ) -> Result<Option<Part<'a>>, Rejection> {
        loop {
            match &mut self.state {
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
                    return self.parse_head(&head, peer, settings).map(Some);
                }
                State::Sized { remaining: 0 } => {
                    self.state = State::Between;
                    return Ok(Some(Part::End));
                }
                State::Chunked { decoder, .. } if decoder.is_done() => {
                    self.state = State::Sized { remaining: 0 }
                }
                State::Sized { .. } | State::Chunked { .. } if input.is_empty() => return Ok(None),
                State::Sized { remaining } => {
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

    fn parse_head(
        &mut self,
        head: &RawHead<'_>,
        peer: &Peer,
        settings: &Settings,
    ) -> Result<Part<'static>, Rejection> {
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
        let ServerHeaders { host, body, keep_alive, expects_continue } =
            ServerHeaders::read(headers, head.version)?;
        self.terms.keep_alive = keep_alive;
        self.state = match body {
            BodyLength::Absent => State::Between,
            BodyLength::Declared(remaining) => {
                check_length(remaining, &settings.limits)?;
                State::Sized { remaining }
            }
            BodyLength::Chunked => State::Chunked { decoder: Decoder::default(), length: 0 },
        };
        Ok(Part::Head {
            head: RequestHead::new(head.method, &target, host, headers, peer, settings),
            body,
            awaits_continue: expects_continue
                && !matches!(body, BodyLength::Absent | BodyLength::Declared(0)),
        })
    }
}

fn check_length(length: u64, limits: &Limits) -> Result<(), Rejection> {
    if length > limits.body { Err(Rejection::BodyTooLarge) } else { Ok(()) }
}
