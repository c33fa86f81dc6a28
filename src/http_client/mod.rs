//! The client's side of HTTP/1.1, for the commands that talk to a server. It blocks, follows no
//! redirect and never retries. The caller owns the connection and its timeouts.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

const HEAD_LIMIT: u64 = 256 << 10;
const HEADER_COUNT: usize = 1024;

/// The caller has made sure that no part of the head holds a line end.
pub struct Request<'a> {
    pub method: &'a str,
    pub target: &'a str,
    /// All but `content-length`.
    pub headers: Vec<(&'a str, &'a [u8])>,
    pub body: &'a [u8],
}

/// What callers need of a response's head.
pub struct Response {
    pub status: u16,
    pub location: Option<String>,
    /// Whether the connection can take no further request.
    pub closes: bool,
}

enum Framing {
    Length(u64),
    Chunked,
    UntilClosed,
}

/// Sends a request and reads its whole response, whose body goes to `body`.
///
/// Fails with `InvalidData` if the answer is not HTTP, and with `UnexpectedEof` if it is cut off.
pub fn exchange(
    connection: &mut BufReader<impl Read + Write>,
    request: &Request,
    body: &mut impl Write,
) -> io::Result<Response> {
    connection.get_mut().write_all(&encode(request))?;
    read_response(connection, request.method == "HEAD", body)
}

fn encode(Request { method, target, headers, body }: &Request) -> Vec<u8> {
    let mut bytes = format!("{method} {target} HTTP/1.1\r\n").into_bytes();
    for (name, value) in headers {
        bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    if !body.is_empty() || !matches!(*method, "GET" | "HEAD") {
        bytes.extend(format!("content-length: {}\r\n", body.len()).bytes());
    }
    bytes.extend(b"\r\n".iter().chain(*body));
    bytes
}

fn read_response(input: &mut impl BufRead, bodiless: bool, body: &mut impl Write) -> io::Result<Response> {
    let (mut response, mut framing) = read_head(input)?;
    while matches!(response.status, 100 | 102..200) {
        (response, framing) = read_head(input)?;
    }
    match framing {
        _ if response.status == 101 => response.closes = true,
        _ if bodiless || matches!(response.status, 204 | 304) => {}
        Framing::Chunked => copy_chunks(input, body)?,
        Framing::Length(length) => copy_exactly(input, length, body)?,
        Framing::UntilClosed => {
            io::copy(input, body)?;
            response.closes = true;
        }
    }
    Ok(response)
}

fn read_head(input: &mut impl BufRead) -> io::Result<(Response, Framing)> {
    let mut bytes = Vec::new();
    let read = read_section(input, &mut bytes);
    let mut headers = vec![httparse::EMPTY_HEADER; HEADER_COUNT.min(bytes.len() / 3)];
    let mut head = httparse::Response::new(&mut headers);
    // Another protocol is told as such, even if its answer has no empty line.
    head.parse(&bytes).map_err(invalid)?;
    read?;
    let status = head.code.ok_or(ErrorKind::InvalidData)?;
    let mut response = Response { status, location: None, closes: head.version == Some(0) };
    let (mut length, mut chunked) = (None, false);
    for header in head.headers.iter() {
        let value = String::from_utf8_lossy(header.value);
        match header.name.to_ascii_lowercase().as_str() {
            "content-length" => length = Some(value.parse().map_err(invalid)?),
            "transfer-encoding" => chunked = value.to_lowercase().ends_with("chunked"),
            "connection" => response.closes |= value.to_lowercase().contains("close"),
            "location" => response.location = Some(value.into_owned()),
            _ => {}
        }
    }
    let framing =
        if chunked { Framing::Chunked } else { length.map_or(Framing::UntilClosed, Framing::Length) };
    Ok((response, framing))
}

/// Adds lines up to and with an empty one: a head, or trailers.
fn read_section(input: &mut impl BufRead, section: &mut Vec<u8>) -> io::Result<()> {
    let mut input = input.take(HEAD_LIMIT);
    while !read_line(&mut input, section)?.trim_ascii().is_empty() {}
    Ok(())
}

/// Adds a line to `bytes`, and returns that line.
fn read_line<'a>(input: &mut impl BufRead, bytes: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    let start = bytes.len();
    input.take(HEAD_LIMIT).read_until(b'\n', bytes)?;
    Some(&bytes[start..]).filter(|line| line.ends_with(b"\n")).ok_or(ErrorKind::UnexpectedEof.into())
}

fn copy_chunks(input: &mut impl BufRead, body: &mut impl Write) -> io::Result<()> {
    loop {
        match httparse::parse_chunk_size(read_line(input, &mut Vec::new())?) {
            Ok(httparse::Status::Complete((_, 0))) => return read_section(input, &mut Vec::new()),
            Ok(httparse::Status::Complete((_, size))) => copy_exactly(input, size, body)?,
            _ => return Err(invalid("invalid chunk size")),
        }
        input.read_exact(&mut [0; b"\r\n".len()])?;
    }
}

fn copy_exactly(input: &mut impl BufRead, length: u64, body: &mut impl Write) -> io::Result<()> {
    if io::copy(&mut input.take(length), body)? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests;
