use super::*;

const CLIENT: [&str; 2] = ["REMOTE_ADDR", "REQUEST_SCHEME"];

fn after_header(header: &[u8], lines: &[&str]) -> Vec<u8> {
    [header, with_headers(lines).as_bytes()].concat()
}

fn proxied() -> Case {
    Case { proxied: true, ..Case::new() }
}

fn version_2(command: u8, family: u8, payload: &[u8]) -> Vec<u8> {
    [b"\r\n\r\n\0\r\nQUIT\n", &[command, family][..], &(payload.len() as u16).to_be_bytes(), payload].concat()
}

const V2_ADDRESSES: [u8; 12] = [192, 0, 2, 7, 192, 0, 2, 1, 4, 0, 1, 187];

#[test]
fn a_trusted_proxy_names_the_client_and_the_scheme() {
    for (lines, expected) in [
        (&["X-Forwarded-For: 192.0.2.7", "X-Forwarded-Proto: HTTPS"][..], ["192.0.2.7", "https"]),
        (&["X-Forwarded-For: 6.6.6.6, 192.0.2.7", "X-Forwarded-For: 127.0.0.9"], ["192.0.2.7", "http"]),
        (&["X-Forwarded-For: 127.0.0.8, ::1"], ["127.0.0.8", "http"]),
        (&["X-Forwarded-For: 6.6.6.6, unknown"], ["127.0.0.1", "http"]),
        (&["X-Forwarded-For: 192.0.2.7:4711", "X-Forwarded-Ssl: on"], ["192.0.2.7", "https"]),
        (&["X-Forwarded-For: ::ffff:192.0.2.7", "X-Forwarded-Proto: https, http"], ["192.0.2.7", "https"]),
        (&["X-Real-IP: 2001:db8::7"], ["2001:db8::7", "http"]),
        (&["Forwarded: for=6.6.6.6, proto=https; For=\"[2001:db8::7]:1\""], ["2001:db8::7", "https"]),
        (&["Forwarded: for=6.6.6.6;proto=https, by=proxy"], ["127.0.0.1", "http"]),
        (
            &["Forwarded: for=6.6.6.6;proto=https", "X-Forwarded-For: 192.0.2.7", "X-Forwarded-Proto: http"],
            ["192.0.2.7", "http"],
        ),
    ] {
        assert_eq!(Case::new().accept(with_headers(lines)).values(CLIENT), expected, "{lines:?}");
    }
}

#[test]
fn a_trusted_proxys_headers_reach_the_app() {
    let input = with_headers(&["X-Forwarded-Proto: https", "X-Forwarded-Host: a", "X-Request-Start: t=1"]);
    let request = Case::from_peer("unix").accept(input);
    let names = ["HTTP_X_FORWARDED_HOST", "HTTP_X_REQUEST_START", "SERVER_PORT", "REMOTE_ADDR"];
    assert_eq!(request.values(names), ["a", "t=1", "443", "127.0.0.1"]);
    assert!(!request.distrusted);
}

#[test]
fn an_untrusted_peers_proxy_headers_leave_no_trace() {
    let mut on_unix = Case::from_peer("unix");
    on_unix.settings.trusted.unix = false;
    for mut case in [Case::from_peer("192.0.2.7"), on_unix] {
        case.settings.underscore_headers = vec!["x_forwarded_for".into()];
        let honest = case.accept(with_headers(&[]));
        for line in [
            "X-Forwarded-For: 6.6.6.6",
            "X_Forwarded_For: 6.6.6.6",
            "x-forwarded-proto: https",
            "X-Forwarded-Host: evil",
            "Forwarded: for=6.6.6.6",
            "X-Real-IP: 6.6.6.6",
            "Client-IP: 6.6.6.6",
            "X-Request-Start: t=1",
        ] {
            assert_eq!(case.accept(with_headers(&[line])), Request { distrusted: true, ..honest.clone() });
        }
    }
}

#[test]
fn a_proxy_header_names_the_client() {
    let ipv6 = ["2001:db8::7", "::1"].map(|address| address.parse::<std::net::Ipv6Addr>().unwrap().octets());
    for (header, expected) in [
        (b"PROXY TCP4 192.0.2.7 192.0.2.1 1024 443\r\n".to_vec(), ["192.0.2.7", "http"]),
        (b"PROXY TCP6 2001:db8::7 ::1 1024 443\r\n".to_vec(), ["2001:db8::7", "http"]),
        (b"PROXY UNKNOWN\r\n".to_vec(), ["127.0.0.1", "http"]),
        (b"PROXY UNKNOWN a b c d\r\n".to_vec(), ["127.0.0.1", "http"]),
        (version_2(0x21, 0x11, &V2_ADDRESSES), ["192.0.2.7", "http"]),
        (version_2(0x21, 0x21, &[ipv6.as_flattened(), &[4, 0, 1, 187]].concat()), ["2001:db8::7", "http"]),
        (
            version_2(0x21, 0x11, &[&V2_ADDRESSES[..], b"\x04\0\x01x\x20\0\x05\x01\0\0\0\0"].concat()),
            ["192.0.2.7", "https"],
        ),
        (
            version_2(0x21, 0x11, &[&V2_ADDRESSES[..], b"\x20\0\x05\0\0\0\0\0"].concat()),
            ["192.0.2.7", "http"],
        ),
        (version_2(0x20, 0x11, &V2_ADDRESSES), ["127.0.0.1", "http"]),
        (version_2(0x20, 0x00, b""), ["127.0.0.1", "http"]),
        (version_2(0x21, 0x31, &[0; 216]), ["127.0.0.1", "http"]),
    ] {
        assert_eq!(proxied().accept(after_header(&header, &[])).values(CLIENT), expected);
    }
}

#[test]
fn a_relayed_client_does_not_inherit_the_proxys_trust() {
    let input = after_header(b"PROXY TCP4 192.0.2.7 192.0.2.1 1 2\r\n", &["X-Forwarded-For: 6.6.6.6"]);
    let request = proxied().accept(input);
    assert_eq!((request.get("REMOTE_ADDR"), request.get("HTTP_X_FORWARDED_FOR")), (Some("192.0.2.7"), None));
}

#[test]
fn a_missing_or_malformed_proxy_header_is_refused() {
    for header in [
        b"".to_vec(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 1024\r\n".to_vec(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 1024 443\n".to_vec(),
        b"PROXY TCP4 192.0.2.7  192.0.2.1 1024 443\r\n".to_vec(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 65536 443\r\n".to_vec(),
        b"PROXY TCP4 ::1 ::1 1024 443\r\n".to_vec(),
        b"PROXY UDP4 192.0.2.7 192.0.2.1 1024 443\r\n".to_vec(),
        format!("PROXY UNKNOWN {}\r\n", "a".repeat(92)).into(),
        version_2(0x11, 0x11, &V2_ADDRESSES),
        version_2(0x22, 0x11, &V2_ADDRESSES),
        version_2(0x21, 0x12, &V2_ADDRESSES),
        version_2(0x21, 0x11, &V2_ADDRESSES[..11]),
        version_2(0x21, 0x11, &[&V2_ADDRESSES[..], b"\x04\0\x02x"].concat()),
    ] {
        proxied().refuse(after_header(&header, &[]), Rejection::ProxyHeader);
    }
}

#[test]
fn a_proxy_header_is_read_only_once_and_only_where_expected() {
    let header = b"PROXY TCP4 6.6.6.6 192.0.2.1 1 2\r\n";
    Case::new().refuse(after_header(header, &[]), Rejection::UnexpectedProxyHeader);
    proxied().refuse(after_header(&header.repeat(2), &[]), Rejection::UnexpectedProxyHeader);
    Case::new().refuse(after_header(&version_2(0x21, 0x11, &V2_ADDRESSES), &[]), Rejection::RequestLine);
}

#[test]
fn the_remote_port_is_only_ever_that_of_the_remote_address() {
    for (case, input, expected) in [
        (Case::new(), after_header(b"", &["X-Forwarded-Proto: https"]), Some("50000")),
        (Case::new(), after_header(b"", &["X-Forwarded-For: 192.0.2.7"]), None),
        (Case::new(), after_header(b"", &["X-Forwarded-For: 192.0.2.7:4711, 127.0.0.2:1"]), Some("4711")),
        (Case::new(), after_header(b"", &["Forwarded: for=\"[2001:db8::7]:4711\""]), Some("4711")),
        (Case::from_peer("192.0.2.7"), after_header(b"", &["X-Forwarded-For: 192.0.2.8:1"]), Some("50000")),
        (Case::from_peer("unix"), after_header(b"", &[]), None),
        (proxied(), after_header(b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 443\r\n", &[]), Some("4711")),
        (proxied(), after_header(&version_2(0x21, 0x11, &V2_ADDRESSES), &[]), Some("1024")),
    ] {
        assert_eq!(case.accept(&input).get("REMOTE_PORT"), expected, "{}", input.escape_ascii());
    }
}

#[test]
fn every_header_that_names_the_scheme_agrees_with_the_one_that_counts() {
    let names =
        ["HTTP_X_FORWARDED_PROTO", "HTTP_X_FORWARDED_SCHEME", "HTTP_X_FORWARDED_SSL", "HTTP_FORWARDED"];
    let request = Case::new().accept(with_headers(&[
        "X-Forwarded-Proto: http, https",
        "X-Forwarded-Scheme: https",
        "X-Forwarded-Ssl: on",
        "Forwarded: for=a;Proto = \"https\";by=b",
        "Forwarded: for=\"c\"proto=https",
    ]));
    assert_eq!(request.values(names), ["http", "http", "off", "for=a;Proto =http;by=b, for=\"c\"proto=http"]);
}
