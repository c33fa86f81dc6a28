use super::*;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n";
const SIZED: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nhi";

fn failure(bytes: &str) -> Option<ErrorKind> {
    read_response(&mut bytes.as_bytes(), false, &mut io::sink()).err().map(|error| error.kind())
}

#[test]
fn a_response_is_read_to_its_end_and_no_further() {
    let hinted = format!("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{SIZED}");
    for (response, bodiless, status, expected) in [
        (SIZED, false, 404, "hi"),
        (CHUNKED, false, 200, "hi"),
        (&hinted, false, 404, "hi"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", true, 200, ""),
        ("HTTP/1.1 304 Not Modified\r\n\r\n", false, 304, ""),
    ] {
        let (bytes, mut body) = (format!("{response}next"), Vec::new());
        let mut input = BufReader::with_capacity(1, bytes.as_bytes());
        let response = read_response(&mut input, bodiless, &mut body).unwrap();
        assert_eq!((response.status, response.closes, &body[..]), (status, false, expected.as_bytes()));
        assert_eq!(io::read_to_string(input).unwrap(), "next");
    }
}

#[test]
fn a_response_cut_off_anywhere_is_an_error() {
    for response in [SIZED, CHUNKED] {
        for end in 0..response.len() {
            assert_eq!(failure(&response[..end]), Some(ErrorKind::UnexpectedEof), "{end}");
        }
    }
}

#[test]
fn another_protocol_is_told_from_a_response_that_is_cut_off() {
    assert_eq!(failure("-ERR unknown command"), Some(ErrorKind::InvalidData));
}
