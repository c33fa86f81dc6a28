use std::os::unix::net::UnixListener;
use std::thread;

use super::*;
use crate::replay::line;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n";
const SIZED: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nhi";

#[test]
fn a_response_is_read_to_its_end_and_no_further() {
    let hinted = format!("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{SIZED}");
    for (response, bodiless, status) in [
        (SIZED, false, 404),
        (CHUNKED, false, 200),
        (&hinted, false, 404),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", true, 200),
        ("HTTP/1.1 304 Not Modified\r\n\r\n", false, 304),
    ] {
        let bytes = format!("{response}next");
        let mut input = BufReader::with_capacity(1, bytes.as_bytes());
        let head = read_response(&mut input, bodiless).unwrap();
        assert_eq!((head.status, head.closes), (status, false));
        assert_eq!(io::read_to_string(input).unwrap(), "next");
    }
}

#[test]
fn a_response_cut_off_anywhere_is_an_error() {
    for response in [SIZED, CHUNKED] {
        for end in 0..response.len() {
            assert!(read_response(&mut &response.as_bytes()[..end], false).is_err());
        }
    }
}

#[test]
fn a_given_header_beats_the_urls_host() {
    let request = line::parse("http://shop.test/a").unwrap();
    let text = |headers| String::from_utf8(encode(&request, headers)).unwrap();
    assert!(text(&[]).starts_with("GET /a HTTP/1.1\r\nhost: shop.test\r\n"));
    let given = [(HOST, "other.test".try_into().unwrap())];
    assert!(text(&given).contains("host: other.test\r\n"));
    assert!(!text(&given).contains("shop.test"));
}

#[test]
fn a_request_on_a_connection_that_dies_is_not_sent_again() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    let request = line::parse("/").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut connection = BufReader::new(listener.accept().unwrap().0);
            read_section(&mut connection).unwrap();
            connection.get_mut().write_all(SIZED.as_bytes()).unwrap();
            read_section(&mut connection).unwrap();
        });
        let mut client = Client::new(&socket, &[], Duration::from_secs(60));
        assert_eq!(client.send(&request).status(), Some(404));
        assert_eq!(client.send(&request), Outcome::Broken);
    });
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_silent_server_times_out() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let _listener = UnixListener::bind(&socket).unwrap();
    let mut client = Client::new(&socket, &[], Duration::from_millis(10));
    assert_eq!(client.send(&line::parse("/").unwrap()), Outcome::TimedOut);
}
