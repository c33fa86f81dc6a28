//! The text of a file, however it was saved: gzipped or not, with any line ends, in UTF-8 or in
//! UTF-16 with its byte order mark.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

/// Of a longer log only the start is read: it is more than any replay gets through.
pub const LIMIT: u64 = 64 << 20;

const GZIP: [u8; 2] = [0x1f, 0x8b];

pub struct Text {
    /// With `\n` for every line end, and U+FFFD for what could not be decoded.
    pub content: String,
    /// Whether more followed the first [`LIMIT`] bytes.
    pub cut: bool,
}

pub fn read(mut source: impl Read, limit: u64) -> io::Result<Text> {
    let mut magic = Vec::new();
    source.by_ref().take(2).read_to_end(&mut magic)?;
    let whole = magic.as_slice().chain(source);
    let mut bytes = Vec::new();
    if magic == GZIP {
        MultiGzDecoder::new(whole)
            .take(limit + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| io::Error::other(format!("its gzip data is damaged ({error})")))?;
    } else {
        whole.take(limit + 1).read_to_end(&mut bytes)?;
    }

    let mut content = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let cut = bytes.len() as u64 > limit;
    if cut {
        content.truncate(content.rfind('\n').unwrap_or(0));
    }
    Ok(Text { content, cut })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(bytes: &[u8]) -> String {
        read(bytes, LIMIT).unwrap().content
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    #[test]
    fn every_line_end_is_the_same() {
        assert_eq!(content(b"/a\r\n/b\r/c\n"), "/a\n/b\n/c\n");
    }

    #[test]
    fn a_byte_order_mark_tells_the_encoding() {
        let marked = "\u{feff}/é\n";
        assert_eq!(content(marked.as_bytes()), "/é\n");
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = marked.encode_utf16().flat_map(order).collect();
            assert_eq!(content(&bytes), "/é\n");
        }
    }

    #[test]
    fn concatenated_gzip_files_are_read_whole() {
        assert_eq!(content(&[gzip(b"/a\n"), gzip(b"/b\n")].concat()), "/a\n/b\n");
    }

    #[test]
    fn damaged_gzip_is_an_error() {
        let error = read(&gzip(b"/a\n/b\n")[..14], LIMIT).err().unwrap();
        assert!(error.to_string().contains("gzip"));
    }

    #[test]
    fn a_long_file_is_cut_after_a_whole_line() {
        let text = read(&b"/one\n/two\n/three\n"[..], 12).unwrap();
        assert_eq!((text.content.as_str(), text.cut), ("/one\n/two", true));
    }
}
