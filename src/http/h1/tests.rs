//! Responses. `front::tests::requests` follows requests from their bytes to a worker's message.

use super::*;
use crate::http::ResponseHead;
use Afterwards::{Close, KeepAlive, Reset};

const GET: Terms = Terms { version: Version::Http11, head_only: false, keep_alive: true };
const HEAD: Terms = Terms { head_only: true, ..GET };
const OLD: Terms = Terms { version: Version::Http10, ..GET };

/// What the client gets, with `|` for each line ending.
#[derive(Debug, PartialEq)]
struct Outcome(String, Afterwards, Option<String>);

fn shown(out: &[u8]) -> String {
    String::from_utf8_lossy(out).replace("\r\n", "|")
}

fn head(status: u16, fields: &str) -> ResponseHead<'_> {
    ResponseHead { status, reason: b"", fields: fields.as_bytes() }
}

/// The first piece goes with the head.
fn respond(terms: Terms, head: ResponseHead<'_>, pieces: &[&str]) -> Outcome {
    let (mut response, mut out) = (Encoder::new(terms), Vec::new());
    let result = pieces.iter().enumerate().try_for_each(|(index, piece)| {
        let (piece, end) = (piece.as_bytes(), index + 1 == pieces.len());
        if index == 0 {
            response.head(head, piece, end, "now", &mut out)
        } else {
            response.body(piece, end, &mut out)
        }
    });
    response.fail(500, "", "now", &mut out);
    Outcome(shown(&out), response.afterwards().unwrap(), result.err().map(|error| error.0))
}

#[track_caller]
fn check(terms: Terms, status: u16, fields: &str, pieces: &[&str], expected: &str, afterwards: Afterwards) {
    let expected = Outcome(format!("HTTP/1.1 {expected}"), afterwards, None);
    assert_eq!(respond(terms, head(status, fields), pieces), expected);
}

#[test]
fn a_whole_body_gets_a_length_and_a_stream_gets_chunks() {
    check(GET, 200, "a\0b\0a\0c\0", &["hi"], "200 OK|a: b|a: c|Content-Length: 2|Date: now||hi", KeepAlive);
    check(GET, 299, "date\0then\0", &[""], "299 |date: then|Content-Length: 0||", KeepAlive);
    check(
        GET,
        200,
        "content-length\x002\0",
        &["h", "i"],
        "200 OK|Content-Length: 2|Date: now||hi",
        KeepAlive,
    );
    let chunks = "200 OK|Transfer-Encoding: chunked|Date: now||1|h|a|0123456789|0||";
    check(GET, 200, "", &["h", "", "0123456789"], chunks, KeepAlive);
}

#[test]
fn http_1_0_is_kept_alive_only_with_a_length() {
    check(OLD, 200, "", &["hi"], "200 OK|Content-Length: 2|Date: now|Connection: keep-alive||hi", KeepAlive);
    check(OLD, 200, "", &["h", "i"], "200 OK|Date: now|Connection: close||hi", Close);
}

#[test]
fn either_side_can_close_the_connection() {
    let closing = "200 OK|Content-Length: 0|Date: now|Connection: close||";
    check(GET, 200, "connection\0Close\0", &[""], closing, Close);
    check(Terms { keep_alive: false, ..GET }, 200, "connection\0keep-alive\0", &[""], closing, Close);
}

#[test]
fn head_204_and_304_have_no_body() {
    let length = "content-length\x009\0";
    check(HEAD, 200, length, &[""], "200 OK|Content-Length: 9|Date: now||", KeepAlive);
    check(HEAD, 200, "", &["hi"], "200 OK|Content-Length: 2|Date: now||", KeepAlive);
    check(HEAD, 200, "", &[""], "200 OK|Date: now||", KeepAlive);
    check(HEAD, 200, "transfer-encoding\0chunked\0", &["h", "i"], "200 OK|Date: now||", KeepAlive);
    check(GET, 204, length, &["h", "i"], "204 No Content|Date: now||", KeepAlive);
    check(GET, 304, length, &["hi"], "304 Not Modified|Content-Length: 9|Date: now||", KeepAlive);
    check(GET, 304, "", &["hi"], "304 Not Modified|Date: now||", KeepAlive);
}

#[test]
fn a_body_chunked_by_the_app_is_not_chunked_twice() {
    let fields = "Transfer-Encoding\0chunked\0Content-Length\x001\0";
    let pieces = ["2\r", "\nhi\r\n0\r\nX-Sum", ": 1\r\n\r\n"];
    check(
        GET,
        200,
        fields,
        &pieces,
        "200 OK|Transfer-Encoding: chunked|Date: now||2|hi|0|X-Sum: 1||",
        KeepAlive,
    );
    check(OLD, 200, fields, &[&pieces.concat()], "200 OK|Date: now|Connection: close||hi", Close);
}

#[test]
fn a_body_that_breaks_its_framing_is_cut_off() {
    let (sized, chunked) = ("content-length\x003\0", "transfer-encoding\0chunked\0");
    for (terms, fields, pieces, ending, afterwards) in [
        (GET, sized, &["abcd"][..], "Connection: close||abc", Close),
        (GET, sized, &["ab"], "Connection: close||ab", Close),
        (GET, sized, &["ab", "cd", ""], "||abc", Close),
        (GET, sized, &["a", "b"], "||ab", Close),
        (GET, chunked, &["1\r\na\r\n"], "||1|a|", Close),
        (GET, chunked, &["1\r\na\r\n0\r\n\r\nmore"], "||1|a|", Close),
        (OLD, chunked, &["1\r\na\r\nzz"], "||a", Reset),
    ] {
        let outcome = respond(terms, head(200, fields), pieces);
        assert!(outcome.0.ends_with(ending) && outcome.1 == afterwards && outcome.2.is_some(), "{outcome:?}");
    }
}

#[test]
fn an_invalid_head_becomes_a_plain_500() {
    for head in [
        head(200, "a\0b\r\nSet-Cookie: secret\0"),
        head(200, "a\0secret\n\0"),
        head(200, "a\0\x1b\0"),
        head(200, "a\nb\0c\0"),
        head(200, "a:\0b\0"),
        head(200, "\0b\0"),
        head(200, "content-length\0-1\0"),
        head(200, "content-length\x001\0content-length\x002\0"),
        head(200, "transfer-encoding\0gzip\0"),
        head(0, ""),
        head(101, ""),
        head(1000, ""),
        ResponseHead { reason: b"OK\r\nA: b", ..head(200, "") },
    ] {
        let Outcome(sent, afterwards, error) = respond(GET, head, &["x"]);
        let expected = "HTTP/1.1 500 Internal Server Error|Content-Type: text/plain; charset=utf-8|\
            Content-Length: 22|Date: now||Internal Server Error\n";
        assert_eq!((&sent[..], afterwards), (expected, KeepAlive));
        assert!(error.is_some_and(|error| !error.contains(['\r', '\n']) && !error.contains("secret")));
    }
}

#[test]
fn early_hints_go_only_to_http_1_1() {
    for (terms, expected) in [(GET, "HTTP/1.1 103 Early Hints|link: </a>||"), (OLD, "")] {
        let mut out = Vec::new();
        Encoder::new(terms).early_hints(b"link\0</a>\0", &mut out).unwrap();
        assert_eq!(shown(&out), expected);
    }
}

#[test]
fn a_file_is_framed_like_any_body() {
    for (terms, fields, allowed, around, valid) in [
        (GET, "", 20, "14||0||", true),
        (HEAD, "", 0, "", true),
        (GET, "content-length\x0020\0", 20, "", true),
        (GET, "content-length\x005\0", 5, "", false),
        (GET, "content-length\x0021\0", 20, "", false),
    ] {
        let (mut response, mut out) = (Encoder::new(terms), Vec::new());
        response.head(head(200, fields), b"", false, "now", &mut Vec::new()).unwrap();
        assert_eq!(response.start_file(20, &mut out).unwrap(), allowed);
        assert_eq!(response.end_file(20, allowed, true, &mut out).is_ok(), valid);
        assert_eq!(shown(&out), around);
    }
}

#[test]
fn a_hijacks_head_keeps_the_apps_own_headers() {
    for (head, expected) in [
        (
            head(101, "connection\0Upgrade\0"),
            "HTTP/1.1 101 Switching Protocols|connection: Upgrade|Date: now||",
        ),
        (
            head(200, "content-length\x001\0"),
            "HTTP/1.1 200 OK|content-length: 1|Date: now|Connection: close||",
        ),
    ] {
        let mut out = Vec::new();
        Encoder::new(GET).hijack(Some(head), "now", &mut out).unwrap();
        assert_eq!(shown(&out), expected);
    }
}

#[test]
fn a_probe_is_the_first_byte_of_whichever_head_comes_next() {
    let (mut response, mut out) = (Encoder::new(GET), Vec::new());
    response.probe(&mut out);
    response.probe(&mut out);
    assert_eq!(out, b"H");
    response.early_hints(b"bad name\0x\0", &mut out).unwrap_err();
    response.early_hints(b"", &mut out).unwrap();
    response.head(head(204, ""), b"", true, "now", &mut out).unwrap();
    assert_eq!(shown(&out), "HTTP/1.1 103 Early Hints||HTTP/1.1 204 No Content|Date: now||");
}

#[test]
fn a_probe_in_a_stream_is_a_leading_zero_or_nothing() {
    for (terms, expected) in [(GET, "02|hi|0||"), (OLD, "hi"), (HEAD, "")] {
        let (mut response, mut out) = (Encoder::new(terms), Vec::new());
        response.head(head(200, ""), b"", false, "now", &mut Vec::new()).unwrap();
        response.probe(&mut out);
        response.body(b"hi", true, &mut out).unwrap();
        assert_eq!(shown(&out), expected);
    }
}
