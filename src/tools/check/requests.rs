//! The requests that no log has: those with a body, and websockets.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::tools::replay::{Payload, Request, parse_url};

/// It is sent several times, and kept in memory.
const LARGEST_BODY: u64 = 16 << 20;

#[derive(Debug, clap::Args)]
#[group(id = "requests")]
#[command(next_help_heading = "Traffic")]
pub struct Args {
    /// A request with a body, such as --send 'POST /orders' '{"item": 7}'; @FILE reads the body; may be repeated
    #[arg(long, num_args = 2, value_names = ["REQUEST", "BODY"], allow_hyphen_values = true)]
    send: Vec<String>,

    /// Open a websocket at this path or URL; may be repeated
    #[arg(long = "websocket", value_name = "URL", value_parser = websocket)]
    websockets: Vec<Request>,
}

impl Args {
    pub fn read(&self) -> Result<Vec<Request>, String> {
        let with_bodies = self.send.as_chunks().0.iter().map(|[line, body]| {
            let request = parse_url(line).map_err(|why| format!("--send {line:?}: {why}"))?;
            let method = if line.trim().contains(' ') { request.method } else { "POST".into() };
            Ok(Request { method, payload: Some(Arc::new(Payload::Body(read_body(body)?))), ..request })
        });
        with_bodies.chain(self.websockets.iter().cloned().map(Ok)).collect()
    }
}

/// A file that starts with a byte order mark is text, and is sent as plain UTF-8. Any other is sent as it is.
fn read_body(argument: &str) -> Result<Vec<u8>, String> {
    let Some(path) = argument.strip_prefix('@') else { return Ok(argument.into()) };
    let mut body = Vec::new();
    let decode = |file| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let read =
        File::open(path).map(decode).and_then(|file| file.take(LARGEST_BODY + 1).read_to_end(&mut body));
    match read.map_err(|error| format!("cannot read {path}: {error}"))? as u64 {
        ..=LARGEST_BODY => Ok(body),
        _ => Err(format!(
            "{path} is larger than the {} that a body may have",
            bytesize::ByteSize(LARGEST_BODY)
        )),
    }
}

fn websocket(text: &str) -> Result<Request, String> {
    let url = text.strip_prefix("ws").filter(|rest| rest.starts_with("://") || rest.starts_with("s://"));
    let request = parse_url(&url.map_or(text.to_owned(), |rest| format!("http{rest}")))?;
    Ok(Request { payload: Some(Arc::new(Payload::Websocket)), ..request })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body_of(content: &[u8]) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        read_body(&format!("@{}", file.path().display())).unwrap()
    }

    #[test]
    fn a_body_with_a_byte_order_mark_is_sent_as_plain_utf8() {
        let marked = "\u{feff}[\"é\"]";
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        for saved in [Vec::from(marked), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(body_of(&saved), "[\"é\"]".as_bytes());
        }
    }

    #[test]
    fn any_other_body_is_sent_as_it_is() {
        for content in [&b"\xff\xd8\xff\0\r\n\xe9"[..], b"a", b""] {
            assert_eq!(body_of(content), content);
        }
    }
}
