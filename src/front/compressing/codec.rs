//! Compresses one body, piece by piece.
//!
//! Each body is padded by a random length, so that its size says less of how well a guess at a secret in it compresses.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use flate2::{Compression, GzBuilder};

use crate::http::compression::Coding;

const MOST_PADDING: usize = 100;
const GZIP_LEVEL: u32 = 5;
const ZSTD_LEVEL: i32 = 3;
/// 128 KiB, which bounds what an open stream holds.
const ZSTD_WINDOW_LOG: u32 = 17;
/// Decoders pass over a frame that starts with this (RFC 8878, section 3.1.2).
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;

pub enum Codec {
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Codec {
    /// `length` is that of the whole body, if it is known.
    pub fn new(coding: Coding, length: Option<u64>) -> io::Result<Self> {
        Ok(match coding {
            Coding::Gzip => {
                let named = GzBuilder::new().filename(vec![b'a'; padding()?]);
                Self::Gzip(Box::new(named.write(Vec::new(), Compression::new(GZIP_LEVEL))))
            }
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
                encoder.window_log(ZSTD_WINDOW_LOG)?;
                encoder.set_pledged_src_size(length)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Returns all that the client needs to have this piece, so nothing waits for the next.
    pub fn add(&mut self, piece: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(piece)?;
        self.writer().flush()?;
        Ok(std::mem::take(match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        }))
    }

    pub fn finish(mut self, piece: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(piece)?;
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => {
                let (mut output, length) = (encoder.finish()?, padding()?);
                output.extend([SKIPPABLE_FRAME, length as u32].map(u32::to_le_bytes).as_flattened());
                output.resize(output.len() + length, 0);
                Ok(output)
            }
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }
}

/// From the kernel, since the monitor's own generator shows in request ids.
fn padding() -> io::Result<usize> {
    Ok(getrandom::u32().map_err(|error| io::Error::other(error.to_string()))? as usize % MOST_PADDING + 1)
}
