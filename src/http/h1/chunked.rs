//! Decodes the chunked transfer coding (RFC 9112, section 7.1), holding no bytes back.
//!
//! Every line must end in CRLF: where parsers differ on that, requests can be smuggled.

use crate::http::rejection::Rejection;
use crate::http::syntax::{is_token_byte, is_value_byte};

/// Of a chunk's size with its extensions.
const LONGEST_SIZE_LINE: usize = 4096;

#[derive(Debug, Eq, PartialEq)]
pub enum Piece<'a> {
    /// Sizes, extensions and line endings.
    Framing,
    Data(&'a [u8]),
    /// Some of the trailer section, which includes the final blank line.
    Trailers(&'a [u8]),
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
enum State {
    #[default]
    SizeStart,
    Size,
    AfterSize,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    TrailerStart,
    TrailerName,
    TrailerValue,
    TrailerLf,
    FinalLf,
    Done,
}

#[derive(Debug, Default)]
pub struct Decoder {
    state: State,
    /// Of the current chunk.
    remaining: u64,
    /// Bytes of the current size line, or of the trailers.
    overhead: usize,
}

impl Decoder {
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Bytes that the current chunk has announced and not yet brought.
    pub fn announced(&self) -> u64 {
        if self.state == State::Data { self.remaining } else { 0 }
    }

    /// Returns how much of `input` the piece takes: nothing only if it is empty or the body is done.
    pub fn decode<'a>(
        &mut self,
        input: &'a [u8],
        trailer_limit: usize,
    ) -> Result<(usize, Piece<'a>), Rejection> {
        if self.state == State::Data {
            let data = take(input, &mut self.remaining);
            if self.remaining == 0 {
                self.state = State::DataCr;
            }
            return Ok((data.len(), Piece::Data(data)));
        }
        let in_trailers = self.in_trailers();
        let (limit, too_long) = if in_trailers {
            (trailer_limit, Rejection::TrailersTooLarge)
        } else {
            (LONGEST_SIZE_LINE, Rejection::Chunk)
        };
        let mut used = 0;
        for &byte in input {
            if matches!(self.state, State::Data | State::Done) || self.in_trailers() != in_trailers {
                break;
            }
            self.overhead += 1;
            if self.overhead > limit {
                return Err(too_long);
            }
            self.state = self.next_state(byte).ok_or(Rejection::Chunk)?;
            used += 1;
        }
        Ok((used, if in_trailers { Piece::Trailers(&input[..used]) } else { Piece::Framing }))
    }

    fn in_trailers(&self) -> bool {
        use State::*;
        matches!(self.state, TrailerStart | TrailerName | TrailerValue | TrailerLf | FinalLf)
    }

    fn next_state(&mut self, byte: u8) -> Option<State> {
        use State::*;
        Some(match (self.state, byte) {
            (SizeStart | Size, _) if byte.is_ascii_hexdigit() => {
                let digit = char::from(byte).to_digit(16)?;
                self.remaining = self.remaining.checked_mul(16)? + u64::from(digit);
                Size
            }
            (Size | AfterSize, b' ' | b'\t') => AfterSize,
            (Size | AfterSize, b';') => Extension,
            (Size | AfterSize | Extension, b'\r') => SizeLf,
            (Extension, _) if is_value_byte(byte) => Extension,
            (SizeLf, b'\n') => {
                self.overhead = 0;
                if self.remaining == 0 { TrailerStart } else { Data }
            }
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => SizeStart,
            (TrailerStart, b'\r') => FinalLf,
            (TrailerStart | TrailerName, _) if is_token_byte(byte) => TrailerName,
            (TrailerName, b':') => TrailerValue,
            (TrailerValue, b'\r') => TrailerLf,
            (TrailerValue, _) if is_value_byte(byte) => TrailerValue,
            (TrailerLf, b'\n') => TrailerStart,
            (FinalLf, b'\n') => Done,
            _ => return None,
        })
    }
}

/// As much of `input` as `remaining` allows, which it is taken off.
pub fn take<'a>(input: &'a [u8], remaining: &mut u64) -> &'a [u8] {
    let length = (input.len() as u64).min(*remaining);
    *remaining -= length;
    &input[..length as usize]
}
