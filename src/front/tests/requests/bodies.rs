use super::*;

fn chunked(body: &str) -> String {
    with_headers(&["Transfer-Encoding: Chunked"]) + body
}

#[test]
fn a_declared_length_ends_the_body() {
    let request =
        Case::new().accept(with_headers(&["Content-Length: 005", "Content-Type: a/b"]) + "a\0\r\nb");
    assert_eq!(request.body, b"a\0\r\nb");
    assert_eq!(request.values(["CONTENT_LENGTH", "CONTENT_TYPE"]), ["5", "a/b"]);
}

#[test]
fn an_empty_body_has_a_length_and_an_absent_one_has_none() {
    assert_eq!(Case::new().accept(with_headers(&["Content-Length: 0"])).get("CONTENT_LENGTH"), Some("0"));
    assert_eq!(Case::new().accept(chunked("0\r\n\r\n")).get("CONTENT_LENGTH"), Some("0"));
    assert_eq!(Case::new().accept(with_headers(&[])).get("CONTENT_LENGTH"), None);
}

#[test]
fn chunks_are_decoded_and_given_their_real_length() {
    for body in [
        "b\r\nhello world\r\n0\r\n\r\n",
        "5\r\nhello\r\n1\r\n \r\n5\r\nworld\r\n0\r\n\r\n",
        "0000000000000000000B\r\nhello world\r\n000\r\n\r\n",
        "b ;name=\"a;b\";flag\r\nhello world\r\n0;last\r\n\r\n",
        "b\r\nhello world\r\n0\r\nX-Sum: 1\r\nHost: evil\r\n\r\n",
    ] {
        let request = Case::new().accept(chunked(body));
        assert_eq!(request.body, b"hello world");
        assert_eq!(request.values(["CONTENT_LENGTH", "HTTP_HOST"]), ["11", "h"]);
        assert_eq!(request.get("HTTP_X_SUM"), None);
    }
}

#[test]
fn malformed_chunks_are_refused() {
    let long_extension = format!("1;{}", "x".repeat(5000));
    for body in [
        "\r\n",
        "g\r\n",
        "-1\r\n",
        "+1\r\n",
        "0x1\r\n",
        " 1\r\n",
        "1 1\r\n",
        "1\n",
        "1\ra",
        "1;a\nb\r\n",
        "1;\0\r\n",
        "1\r\nab\r\n",
        "1\r\na\n",
        "1\r\na\r0",
        "10000000000000000\r\n",
        "0\r\n\n",
        "0\r\nno colon\r\n\r\n",
        "0\r\nA: b\n\r\n",
        "0\r\nGET / HTTP/1.1\r\n",
        &long_extension,
    ] {
        Case::new().refuse(chunked(body), Rejection::Chunk);
    }
}

#[test]
fn ambiguous_framing_is_refused() {
    use Rejection::{ContentLength, TransferEncoding, TwoFramings, UnknownCoding};
    for (lines, rejection) in [
        (&["Content-Length: 1", "Transfer-Encoding: chunked"][..], TwoFramings),
        (&["Transfer-Encoding: identity", "Content-Length: 1"], TwoFramings),
        (&["Content-Length: 1", "Content-Length: 2"], ContentLength),
        (&["Content-Length: 1", "Content-Length: 1"], ContentLength),
        (&["Content-Length: 1, 1"], ContentLength),
        (&["Content-Length: +1"], ContentLength),
        (&["Content-Length: -1"], ContentLength),
        (&["Content-Length: 0x1"], ContentLength),
        (&["Content-Length:"], ContentLength),
        (&["Content-Length: 18446744073709551616"], ContentLength),
        (&["Transfer-Encoding:"], TransferEncoding),
        (&["Transfer-Encoding: xchunked"], TransferEncoding),
        (&["Transfer-Encoding: chunked, gzip"], TransferEncoding),
        (&["Transfer-Encoding: chunked", "Transfer-Encoding: chunked"], TransferEncoding),
        (&["Transfer-Encoding: gzip, chunked"], UnknownCoding),
    ] {
        Case::new().refuse(with_headers(lines), rejection);
    }
    Case::new().refuse("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", TransferEncoding);
}

#[test]
fn an_allowed_underscore_cannot_frame_a_body() {
    let mut case = Case::new();
    case.settings.underscore_headers = vec!["content_length".into(), "transfer_encoding".into()];
    let request = case.accept(with_headers(&["Content_Length: 5", "Transfer_Encoding: chunked"]));
    assert_eq!(request.get("CONTENT_LENGTH"), None);
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() {
    let case = Case::limited(|limits| limits.body = 4);
    case.accept(with_headers(&["Content-Length: 4"]) + "abcd");
    case.accept(chunked("2\r\nab\r\n2\r\ncd\r\n0\r\n\r\n"));
    case.refuse(with_headers(&["Content-Length: 5", "Expect: 100-continue"]), Rejection::BodyTooLarge);
    case.refuse(chunked("2\r\nab\r\n3\r\n"), Rejection::BodyTooLarge);
    case.refuse(chunked("2\r\nab\r\nffffffffffffffff\r\n"), Rejection::BodyTooLarge);
}

#[test]
fn trailers_are_bounded() {
    let case = Case::limited(|limits| limits.headers = 64);
    case.refuse(chunked(&format!("0\r\n{}", "A: b\r\n".repeat(11))), Rejection::TrailersTooLarge);
}

#[test]
fn only_a_client_with_a_body_and_http_1_1_awaits_continue() {
    let awaits = |input: String| Case::new().accept(input).awaits_continue;
    assert!(awaits(with_headers(&["Expect: 100-Continue", "Content-Length: 1"]) + "a"));
    assert!(awaits(with_headers(&["Expect: 100-continue", "Transfer-Encoding: chunked"]) + "0\r\n\r\n"));
    assert!(!awaits(with_headers(&["Expect: 100-continue"])));
    assert!(!awaits("PUT / HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\na".into()));
    Case::new().refuse(with_headers(&["Expect: 200-ok"]), Rejection::Expectation);
}
