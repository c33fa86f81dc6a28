use std::os::unix::net::UnixListener;
use std::thread;

use super::*;
use crate::urls::parse;

const NOT_FOUND: &str = "HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nhi";

fn skip_request(connection: &mut impl BufRead) {
    connection.lines().find(|line| line.as_ref().unwrap().is_empty()).unwrap().unwrap();
}

#[test]
fn a_given_header_beats_the_urls_host() {
    let request = parse::line("http://shop.test/a").unwrap();
    let host = |given| default_headers(&request, given).into_iter().find(|(name, _)| *name == "host");
    assert_eq!(host(&[]), Some(("host", "shop.test".into())));
    let given = [(http::header::HOST, "other.test".try_into().unwrap())];
    assert_eq!(host(&given), None);
}

#[test]
fn a_request_on_a_connection_that_dies_is_not_sent_again() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    let request = parse::line("/").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut connection = BufReader::new(listener.accept().unwrap().0);
            skip_request(&mut connection);
            connection.get_mut().write_all(NOT_FOUND.as_bytes()).unwrap();
            skip_request(&mut connection);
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
    assert_eq!(client.send(&parse::line("/").unwrap()), Outcome::TimedOut);
}
