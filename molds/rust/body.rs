//! The bodies of requests and responses.

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::{Error, Result};

/// A request's body. It has arrived whole, so reading never waits for the client.
#[derive(Debug)]
pub struct Input(Source);

#[derive(Debug)]
enum Source {
    Memory(Cursor<Vec<u8>>),
    Spooled(File),
}

impl Input {
    pub(super) fn spooled(mut file: File) -> io::Result<Self> {
        file.rewind()?;
        Ok(Self(Source::Spooled(file)))
    }
}

impl Default for Input {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Input {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Source::Memory(Cursor::new(bytes)))
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Source::Memory(cursor) => cursor.read(buffer),
            Source::Spooled(file) => file.read(buffer),
        }
    }
}

impl Seek for Input {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        match &mut self.0 {
            Source::Memory(cursor) => cursor.seek(position),
            Source::Spooled(file) => file.seek(position),
        }
    }
}

/// A response's body: bytes (through `From`), a [stream](Self::stream) or a [file](Self::file).
/// The default is empty.
pub struct Body(pub(super) Content);

pub(super) enum Content {
    Bytes(Bytes),
    Stream(Chunks),
    File(Region),
}

pub(super) type Chunks = Box<dyn Iterator<Item = Result<Bytes>>>;

pub(super) struct Region {
    pub file: File,
    pub offset: u64,
    pub length: u64,
}

impl Body {
    /// Sends each chunk as soon as the iterator yields it.
    ///
    /// The iterator is held back while too much waits for a slow client, and is dropped if the
    /// client leaves. An error cuts the response off, in a way that the client can see.
    pub fn stream<I, B, E>(chunks: I) -> Self
    where
        I: IntoIterator<Item = Result<B, E>>,
        I::IntoIter: 'static,
        B: Into<Bytes>,
        E: Into<Error>,
    {
        let chunks = chunks.into_iter().map(|chunk| chunk.map(Into::into).map_err(Into::into));
        Self(Content::Stream(Box::new(chunks)))
    }

    /// Sends a regular file, from its current position to its end. The monitor does the sending,
    /// so the worker is free at once.
    pub fn file(mut file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a file body must be a regular file"));
        }
        let offset = file.stream_position()?;
        Ok(Self(Content::File(Region { file, offset, length: metadata.len().saturating_sub(offset) })))
    }

    /// Reads the whole body into memory, as a test of a handler would.
    pub fn into_bytes(self) -> Result<Bytes> {
        match self.0 {
            Content::Bytes(bytes) => Ok(bytes),
            Content::Stream(chunks) => Ok(chunks.collect::<Result<Vec<_>>>()?.concat().into()),
            Content::File(region) => {
                let mut bytes = vec![0; region.length.try_into()?];
                region.file.read_exact_at(&mut bytes, region.offset)?;
                Ok(bytes.into())
            }
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Content::Bytes(bytes) => write!(formatter, "Body({} bytes)", bytes.len()),
            Content::Stream(_) => write!(formatter, "Body(stream)"),
            Content::File(region) => write!(formatter, "Body(file, {} bytes)", region.length),
        }
    }
}

macro_rules! body_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(source: $source) -> Self {
                Self(Content::Bytes(source.into()))
            }
        }
    )*};
}

body_from!(Bytes, Vec<u8>, String, &'static [u8], &'static str);

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_body_starts_at_the_files_position() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"skip this").unwrap();
        file.seek(SeekFrom::Start(5)).unwrap();
        assert_eq!(Body::file(file).unwrap().into_bytes().unwrap(), "this");
    }

    #[test]
    fn a_directory_is_no_file_body() {
        let error = Body::file(File::open("/").unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
    }

    #[test]
    fn a_stream_gives_its_chunks_or_its_error() {
        let whole = Body::stream([Ok::<_, Error>("a"), Ok("b")]);
        assert_eq!(whole.into_bytes().unwrap(), "ab");
        let broken = Body::stream([Ok("a"), Err("broken")]);
        assert_eq!(broken.into_bytes().unwrap_err().to_string(), "broken");
    }
}
