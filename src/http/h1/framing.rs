//! Frames a response's body, and holds the app to the framing that its head promised.

use std::io::Write;

use super::chunked::{Decoder, Piece, take};
use crate::http::response::BadResponse;

const LONGEST_TRAILERS: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Framing {
    /// HTTP allows no body here, so the app's is dropped.
    Bodiless,
    Sized {
        remaining: u64,
    },
    Chunked,
    /// For HTTP/1.0, which has no chunks.
    UntilClose,
}

#[derive(Debug)]
pub struct Framer {
    framing: Framing,
    /// A body that the app has chunked is decoded and framed again, so that a mistake in it cannot
    /// reach the client and HTTP/1.0 can read it.
    app_chunks: Option<Box<AppChunks>>,
}

#[derive(Debug, Default)]
struct AppChunks {
    decoder: Decoder,
    trailers: Vec<u8>,
}

impl Framer {
    pub fn new(framing: Framing, chunked_by_app: bool) -> Self {
        let app_chunks = (chunked_by_app && framing != Framing::Bodiless).then(Box::default);
        Self { framing, app_chunks }
    }

    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// Whether the body has said by itself that it is whole.
    pub fn is_complete(&self) -> bool {
        matches!(self.framing, Framing::Bodiless | Framing::Sized { remaining: 0 })
            || self.app_chunks.as_ref().is_some_and(|chunks| chunks.decoder.is_done())
    }

    pub fn write(&mut self, mut body: &[u8], out: &mut Vec<u8>) -> Result<(), BadResponse> {
        let Some(chunks) = &mut self.app_chunks else {
            return self.framing.write(body, out);
        };
        while !body.is_empty() {
            let decoded = chunks.decoder.decode(body, LONGEST_TRAILERS);
            let Ok((used @ 1.., piece)) = decoded else {
                return Err(not_chunked());
            };
            match piece {
                Piece::Framing => {}
                Piece::Data(data) => self.framing.write(data, out)?,
                Piece::Trailers(trailers) => chunks.trailers.extend_from_slice(trailers),
            }
            body = &body[used..];
        }
        Ok(())
    }

    /// Writes what precedes `length` bytes from a file. Returns how many of them to send.
    pub fn start_file(&mut self, length: u64, out: &mut Vec<u8>) -> Result<u64, BadResponse> {
        if self.app_chunks.is_some() {
            return Err(BadResponse("a file body cannot have its own Transfer-Encoding".into()));
        }
        Ok(match &mut self.framing {
            Framing::Bodiless => 0,
            Framing::Sized { remaining } => {
                let allowed = length.min(*remaining);
                *remaining -= allowed;
                allowed
            }
            Framing::Chunked if length > 0 => {
                write_chunk_size(length, out);
                length
            }
            Framing::Chunked | Framing::UntilClose => length,
        })
    }

    /// Writes what follows the `sent` bytes that `start_file` allowed of `length`.
    pub fn end_file(&self, length: u64, sent: u64, out: &mut Vec<u8>) -> Result<(), BadResponse> {
        match self.framing {
            Framing::Sized { .. } if sent < length => return Err(too_long()),
            Framing::Chunked if sent > 0 => out.extend_from_slice(b"\r\n"),
            _ => {}
        }
        Ok(())
    }

    pub fn end(&self, out: &mut Vec<u8>) -> Result<(), BadResponse> {
        let trailers = match &self.app_chunks {
            Some(chunks) if chunks.decoder.is_done() => &chunks.trailers[..],
            Some(_) => return Err(not_chunked()),
            None => b"\r\n",
        };
        match self.framing {
            Framing::Sized { remaining: missing @ 1.. } => {
                return Err(BadResponse(format!(
                    "the body is {missing} bytes shorter than its Content-Length"
                )));
            }
            Framing::Chunked => {
                write_chunk_size(0, out);
                out.extend_from_slice(trailers);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Framing {
    fn write(&mut self, data: &[u8], out: &mut Vec<u8>) -> Result<(), BadResponse> {
        match self {
            Self::Bodiless => {}
            Self::Sized { remaining } => {
                let allowed = take(data, remaining);
                out.extend_from_slice(allowed);
                if allowed.len() < data.len() {
                    return Err(too_long());
                }
            }
            // An empty chunk would end the body.
            Self::Chunked if data.is_empty() => {}
            Self::Chunked => {
                write_chunk_size(data.len() as u64, out);
                out.extend_from_slice(data);
                out.extend_from_slice(b"\r\n");
            }
            Self::UntilClose => out.extend_from_slice(data),
        }
        Ok(())
    }
}

fn write_chunk_size(size: u64, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = write!(out, "{size:x}\r\n");
}

fn too_long() -> BadResponse {
    BadResponse("the body is longer than its Content-Length".into())
}

fn not_chunked() -> BadResponse {
    BadResponse("the body is not validly chunked, though its Transfer-Encoding says so".into())
}
