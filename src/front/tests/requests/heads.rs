use super::*;

fn for_target(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: h\r\n\r\n")
}

fn for_host(host: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

#[test]
fn a_plain_request_gives_exactly_the_documented_strings() {
    let request =
        Case::new().accept("GET /a%20b?x=1 HTTP/1.1\r\nHost: shop.test\r\nuser-Agent:  curl \r\n\r\n");
    let mut pairs: Vec<_> = syntax::pairs(&request.strings)
        .map(|(name, value)| format!("{}={}", name.escape_ascii(), value.escape_ascii()))
        .collect();
    pairs.sort();
    let expected = "HTTP_HOST=shop.test HTTP_USER_AGENT=curl HTTP_X_REQUEST_START=t=1800000000.007 \
        PATH_INFO=/a%20b QUERY_STRING=x=1 REFORK_QUEUE_TIME=42 REMOTE_ADDR=127.0.0.1 REMOTE_PORT=50000 \
        REQUEST_METHOD=GET REQUEST_SCHEME=http REQUEST_URI=/a%20b?x=1 SERVER_NAME=shop.test \
        SERVER_PORT=80 SERVER_PROTOCOL=HTTP/1.1";
    assert_eq!(pairs.join(" "), expected);
}

#[test]
fn targets_are_split_and_never_decoded() {
    for (target, path, query) in [
        ("/", "/", ""),
        ("/?", "/", ""),
        ("//a/../%00%2F?%00", "//a/../%00%2F", "%00"),
        ("/é?q={a|b}&c=\"<é>\"?", "/é", "q={a|b}&c=\"<é>\"?"),
        ("/a?b#c?d", "/a", "b"),
        ("/http://x/", "/http://x/", ""),
        ("http://other.test", "/", ""),
        ("HTTPS://other.test:8443?q=/", "/", "q=/"),
        ("http://[::1]/a/b?c", "/a/b", "c"),
    ] {
        let request = Case::new().accept(for_target(target));
        assert_eq!(request.values(["PATH_INFO", "QUERY_STRING", "REQUEST_URI"]), [path, query, target]);
    }
}

#[test]
fn bytes_that_are_not_utf8_pass_unchanged() {
    let request = Case::new().accept(b"GET /caf\xe9?\xff HTTP/1.1\r\nHost: h\r\nX-Name: \xfe\xff\r\n\r\n");
    let values =
        ["PATH_INFO", "QUERY_STRING", "HTTP_X_NAME"].map(|name| variable(&request.strings, name).unwrap());
    assert_eq!(values, [&b"/caf\xe9"[..], b"\xff", b"\xfe\xff"]);
}

#[test]
fn an_absolute_target_replaces_the_host_but_not_the_scheme() {
    let request = Case::new().accept(for_target("https://other.test:8443/"));
    let names = ["HTTP_HOST", "SERVER_NAME", "SERVER_PORT", "REQUEST_SCHEME"];
    assert_eq!(request.values(names), ["other.test:8443", "other.test", "8443", "http"]);
}

#[test]
fn only_options_may_ask_for_the_asterisk() {
    assert_eq!(Case::new().accept("OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n").get("PATH_INFO"), Some("*"));
    Case::new().refuse(for_target("*"), Rejection::Target);
}

#[test]
fn malformed_targets_are_refused() {
    for target in
        ["", "a", "?a", "/\0", "/a\tb", "/a\rb", "/\x7f", "ftp://h/", "http:/h", "http:///", "http://u@h/"]
    {
        Case::new().refuse(for_target(target), Rejection::Target);
    }
    Case::new().refuse("CONNECT h:443 HTTP/1.1\r\nHost: h\r\n\r\n", Rejection::Connect);
}

#[test]
fn a_bad_request_line_is_refused_without_waiting_for_headers() {
    for line in [
        "GET /\r\n",
        "GET\r\n",
        " GET / HTTP/1.1\r\n",
        "GET  / HTTP/1.1\r\n",
        "GET /a b HTTP/1.1\r\n",
        "GET / HTTP/1.1 \r\n",
        "GET / http/1.1\r\n",
        "GET / HTTP/1.10\r\n",
        "G(T / HTTP/1.1\r\n",
        "\rGET / HTTP/1.1\r\n",
        "\0",
    ] {
        Case::new().refuse(line, Rejection::RequestLine);
    }
    Case::new().refuse("PRI * HTTP/2.0\r\n", Rejection::Version);
    Case::new().refuse(b"\x16\x03\x01", Rejection::Tls);
}

#[test]
fn leading_blank_lines_bare_line_feeds_and_unknown_methods_are_taken() {
    let request = Case::new().accept("\r\n\nM-SEARCH / HTTP/1.2\nHost: h\n\n");
    assert_eq!(request.values(["REQUEST_METHOD", "SERVER_PROTOCOL"]), ["M-SEARCH", "HTTP/1.1"]);
}

#[test]
fn malformed_headers_are_refused() {
    for line in
        ["A : b", "A b", ": b", "A: b\r\n folded", " A: b", "A: b\0c", "A: b\rc", "A: \x7f", "é: b", "\r"]
    {
        Case::new().refuse(with_headers(&[line]), Rejection::Header);
    }
}

#[test]
fn the_host_gives_the_server_name_and_port() {
    for (host, name, port) in [
        ("a_b.test", "a_b.test", "80"),
        ("h:", "h", "80"),
        ("h:08080", "h", "8080"),
        ("10.0.0.5:1", "10.0.0.5", "1"),
        ("[::1]", "[::1]", "80"),
        ("[2001:db8::1]:65535", "[2001:db8::1]", "65535"),
        ("%2Frun%2Fapp.sock", "%2Frun%2Fapp.sock", "80"),
        ("", "10.0.0.1", "8080"),
    ] {
        assert_eq!(Case::new().accept(for_host(host)).values(["SERVER_NAME", "SERVER_PORT"]), [name, port]);
    }
}

#[test]
fn a_missing_repeated_or_malformed_host_is_refused() {
    for host in
        ["a b", "a/b", "u@h", "h:x", "h:65536", "h:1:2", ":80", "::1", "[::1", "[h]", "[::1]x", "é", "%zz"]
    {
        Case::new().refuse(for_host(host), Rejection::Host);
    }
    Case::new().refuse("GET / HTTP/1.1\r\n\r\n", Rejection::Host);
    Case::new().refuse(with_headers(&["host: h"]), Rejection::Host);
    Case::new().refuse("GET / HTTP/1.0\r\nHost: a\r\nHost: b\r\n\r\n", Rejection::Host);
}

#[test]
fn without_a_host_the_listener_names_the_server() {
    for (listener, name, port) in
        [("[::1]:81", "[::1]", "81"), ("0.0.0.0:82", "localhost", "82"), ("unix", "localhost", "80")]
    {
        let mut case = Case::new();
        case.peer.server = listener.parse().ok();
        let request = case.accept("GET / HTTP/1.0\r\n\r\n");
        assert_eq!(request.values(["SERVER_NAME", "SERVER_PORT"]), [name, port]);
        assert_eq!(request.get("HTTP_HOST"), None);
    }
}

#[test]
fn the_version_and_the_connection_header_decide_on_keep_alive() {
    for (version, connection, keep_alive) in [
        ("1.1", "upgrade", true),
        ("1.1", "TE, Close", false),
        ("1.0", "", false),
        ("1.0", "Keep-Alive", true),
        ("1.0", "keep-alive, close", false),
    ] {
        let input = format!("GET / HTTP/{version}\r\nHost: h\r\nConnection: {connection}\r\n\r\n");
        assert_eq!(Case::new().accept(&input).terms.keep_alive, keep_alive, "{input}");
    }
}

#[test]
fn repeated_headers_are_joined_and_cookies_with_a_semicolon() {
    let request = Case::new().accept(with_headers(&["Cookie: a=1", "Accept: x", "cookie: b=2", "ACCEPT: y"]));
    assert_eq!(request.values(["HTTP_COOKIE", "HTTP_ACCEPT"]), ["a=1; b=2", "x, y"]);
}

#[test]
fn underscored_names_are_dropped_unless_allowed() {
    let input =
        with_headers(&["X_User: evil", "X-User: ann", "Api_Key: k", "Script_Name: /x", "Proxy: evil"]);
    let mut case = Case::new();
    let request = case.accept(&input);
    assert_eq!(request.get("HTTP_X_USER"), Some("ann"));
    for name in ["HTTP_API_KEY", "HTTP_SCRIPT_NAME", "SCRIPT_NAME", "HTTP_PROXY"] {
        assert_eq!(request.get(name), None);
    }
    case.settings.underscore_headers = vec!["api_key".into()];
    assert_eq!(case.accept(&input).values(["HTTP_API_KEY", "HTTP_X_USER"]), ["k", "ann"]);
}

#[test]
fn each_limit_admits_its_own_size_and_no_more() {
    let case = Case::limited(|limits| limits.request_line = 40);
    let line = |length: usize| for_target(&"/".repeat(length - "GET  HTTP/1.1".len()));
    case.accept(line(40));
    case.refuse(line(41), Rejection::LineTooLong);
    case.refuse("a".repeat(42), Rejection::LineTooLong);

    let case = Case::limited(|limits| limits.headers = 40);
    let headers =
        |length: usize| with_headers(&[&format!("A:{}", "a".repeat(length - "Host: h\r\nA:\r\n".len()))]);
    case.accept(headers(40));
    case.refuse(headers(41), Rejection::HeadersTooLarge);

    let case = Case::limited(|limits| limits.header_count = 40);
    case.accept(with_headers(&["A: b"; 39]));
    case.refuse(with_headers(&["A: b"; 40]), Rejection::TooManyHeaders);
}

#[test]
fn the_largest_head_of_the_default_limits_fits_a_message() {
    let headers: String = (0..255).map(|index| format!("X-{index:03}: {}\r\n", "c".repeat(376))).collect();
    let target = "/".repeat(16 * 1024 - "GET  HTTP/1.1".len());
    Case::new().accept(format!("GET {target} HTTP/1.1\r\nHost: h\r\n{headers}\r\n"));
}

#[test]
fn a_head_too_large_for_a_message_is_refused_whatever_the_limits() {
    let case = Case::limited(|limits| limits.headers = usize::MAX);
    case.refuse(with_headers(&[&format!("A: {}", "a".repeat(164_000))]), Rejection::MessageTooLarge);
}
