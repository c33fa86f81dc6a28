//! Makes a request of one line of a URL list or an access log.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Request;

/// Why a line gives no request.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("is neither a log line nor a URL that starts with / or http")]
    Unknown,
    #[error("is a log line with no whole request")]
    NoRequest,
    #[error("is not a JSON object with a method and a path")]
    Json,
    #[error("is not UTF-8")]
    Encoding,
    #[error("has a NUL in it (save the file as UTF-8)")]
    Nul,
    #[error("has more than a URL on it (write a space inside a URL as %20)")]
    Space,
    #[error("has an invalid host")]
    Host,
}

/// What a line says besides its request.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Origin {
    /// Someone has chosen it.
    List,
    /// A client once sent it, and got this status, if the line has one.
    Log(Option<u16>),
}

/// Reads a line that is trimmed and not blank.
pub fn line(line: &str) -> Result<Request, Unreadable> {
    with_origin(line).map(|(request, _)| request)
}

pub fn with_origin(line: &str) -> Result<(Request, Origin), Unreadable> {
    if line.starts_with('{') {
        from_json(line)
    } else if let Some((_, quoted)) = line.split_once("] \"") {
        let (text, rest) = unescape(quoted).ok_or(Unreadable::NoRequest)?;
        let (method, url) = method_and_url(&text).ok_or(Unreadable::NoRequest)?;
        let status = rest.split_whitespace().next().and_then(|word| word.parse().ok());
        Ok((request(method, url)?, Origin::Log(status)))
    } else {
        let line = unquote(line);
        let (method, url) = method_and_url(line).unwrap_or(("GET".into(), line));
        Ok((request(method, url)?, Origin::List))
    }
}

fn from_json(line: &str) -> Result<(Request, Origin), Unreadable> {
    #[derive(Deserialize)]
    struct Entry {
        method: String,
        path: String,
        host: Option<String>,
        #[serde(flatten)]
        rest: Map<String, Value>,
    }

    let entry: Entry = serde_json::from_str(line).map_err(|_| Unreadable::Json)?;
    let method = method(&entry.method).ok_or(Unreadable::Json)?;
    let request = request(method, &entry.path.replace("\\x", "%"))?;
    let named = entry.host.and_then(|name| host(&name).ok());
    let origin = if entry.rest.is_empty() { Origin::List } else { Origin::Log(logged_status(&entry.rest)) };
    Ok((Request { host: request.host.or(named), ..request }, origin))
}

fn logged_status(fields: &Map<String, Value>) -> Option<u16> {
    match ["status", "status_code", "statusCode"].into_iter().find_map(|name| fields.get(name))? {
        // nginx's formats often have it in quotes.
        Value::String(text) => text.parse().ok(),
        number => number.as_f64().map(|status| status as u16),
    }
}

/// The text up to the closing quote, with the log's `\xHH` and `\"` turned into percent escapes, and the rest.
fn unescape(quoted: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    let mut characters = quoted.chars();
    loop {
        match characters.next()? {
            '"' => return Some((text, characters.as_str())),
            '\\' => match characters.next()? {
                'x' => text.push('%'),
                escaped => text.push(escaped),
            },
            plain => text.push(plain),
        }
    }
}

/// Spreadsheets put quotes around a cell with a comma in it.
fn unquote(line: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| line.strip_prefix(quote)?.strip_suffix(quote))
        .map_or(line, str::trim)
}

/// Splits `GET /path`, with or without a protocol after it.
fn method_and_url(text: &str) -> Option<(String, &str)> {
    let (word, rest) = text.split_once(char::is_whitespace)?;
    let url = match rest.rsplit_once(char::is_whitespace) {
        Some((url, protocol)) if protocol.starts_with("HTTP/") => url,
        _ => rest,
    };
    Some((method(word)?, url.trim()))
}

/// The method that `word` names, in capitals.
pub fn method(word: &str) -> Option<String> {
    let valid = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    valid.then(|| word.to_ascii_uppercase())
}

fn request(method: String, url: &str) -> Result<Request, Unreadable> {
    if url.contains('\0') {
        return Err(Unreadable::Nul);
    }
    let url = url.split_once('#').map_or(url, |(url, _)| url.trim_end());
    let (authority, path) = split_url(url).ok_or(Unreadable::Unknown)?;
    if url.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Unreadable::Encoding);
    }
    if url.contains(char::is_whitespace) {
        return Err(Unreadable::Space);
    }
    let mut target = String::from(if path.starts_with('/') { "" } else { "/" });
    for byte in path.bytes() {
        if byte.is_ascii_graphic() && !b"\"\\".contains(&byte) {
            target.push(byte.into());
        } else {
            let _ = write!(target, "%{byte:02X}");
        }
    }
    let secure = url.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https://"));
    Ok(Request { method, target, host: authority.map(host).transpose()?, secure, payload: None })
}

/// The authority, if the URL has one, and what follows it.
fn split_url(url: &str) -> Option<(Option<&str>, &str)> {
    if url.starts_with('/') {
        return Some((None, url));
    }
    let after_scheme = url.split_once("://").and_then(|(scheme, rest)| {
        matches!(scheme.to_ascii_lowercase().as_str(), "http" | "https").then_some(rest)
    });
    let (authority, path) = match after_scheme {
        Some(rest) => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
        None => Some(url.split_at(url.find('/')?)).filter(|(start, _)| looks_like_host(start))?,
    };
    Some((Some(authority), path))
}

/// Tells `example.com/a` and `localhost:3000/a` from a path that lacks its first slash.
fn looks_like_host(text: &str) -> bool {
    let name = text.split_once(':').map_or(text, |(name, _)| name);
    let dotted = name.contains('.') && name.split('.').all(|label| !label.is_empty());
    (dotted || name == "localhost") && host(text).is_ok()
}

fn host(authority: &str) -> Result<String, Unreadable> {
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    if host.is_empty() || !host.bytes().all(allowed) {
        return Err(Unreadable::Host);
    }
    Ok(host.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        let request = line(text).unwrap_or_else(|error| panic!("{text:?} {error}"));
        match &request.host {
            Some(host) => format!("{request} at {host}"),
            None => request.to_string(),
        }
    }

    #[test]
    fn reads_urls_as_people_type_them() {
        for (line, expected) in [
            ("/a?b=1", "GET /a?b=1"),
            ("head /a", "HEAD /a"),
            ("POST\t/a HTTP/1.1", "POST /a"),
            ("\"/a?b=1,2\"", "GET /a?b=1,2"),
            ("/a#top", "GET /a"),
            ("/a  # the first page", "GET /a"),
            ("/café", "GET /caf%C3%A9"),
            ("/go?to=http://other.test/", "GET /go?to=http://other.test/"),
        ] {
            assert_eq!(read(line), expected);
        }
    }

    #[test]
    fn an_absolute_url_gives_its_path_and_host() {
        for (line, expected) in [
            ("HTTPS://Shop.test/a", "GET /a at shop.test"),
            ("http://shop.test", "GET / at shop.test"),
            ("http://shop.test?q=1", "GET /?q=1 at shop.test"),
            ("http://me:secret@[::1]:81/a", "GET /a at [::1]:81"),
            ("www.shop.test/a", "GET /a at www.shop.test"),
            ("localhost:3000/a", "GET /a at localhost:3000"),
        ] {
            assert_eq!(read(line), expected);
        }
    }

    #[test]
    fn reads_common_combined_and_json_logs() {
        let start = "10.0.0.1 - ann [10/Oct/2025:13:55:36 -0700]";
        for (rest, expected) in [
            (r#""GET /a HTTP/1.0" 200 5"#, "GET /a"),
            (r#""HEAD /a HTTP/2.0" 200 5 "http://b/" "[x] "y""#, "HEAD /a"),
            (r#""GET /\x22\xC3\xA9 HTTP/1.1" 200 5"#, "GET /%22%C3%A9"),
            (r#""GET /\"a\\ HTTP/1.1" 200 5"#, "GET /%22a%5C"),
        ] {
            assert_eq!(read(&format!("{start} {rest}")), expected);
            assert_eq!(read(&format!("shop.test:80 {start} {rest}")), expected);
        }
        assert_eq!(read(r#"{"method":"GET","path":"/a?b"}"#), "GET /a?b");
        assert_eq!(read(r#"{"method":"GET","path":"/\\x22","host":"b"}"#), "GET /%22 at b");
    }

    #[test]
    fn a_line_of_a_log_has_its_status() {
        for (line, origin) in [
            (r#"::1 - - [x] "GET /\"a HTTP/1.1" 302 200"#, Origin::Log(Some(302))),
            (r#"::1 - - [x] "GET /a HTTP/1.1" - 200"#, Origin::Log(None)),
            (r#"{"method":"GET","path":"/a","status":500}"#, Origin::Log(Some(500))),
            (r#"{"method":"GET","path":"/a","status":"200"}"#, Origin::Log(Some(200))),
            (r#"{"method":"GET","path":"/a","status_code":200.0}"#, Origin::Log(Some(200))),
            (r#"{"method":"GET","path":"/a","status":null}"#, Origin::Log(None)),
            (r#"{"method":"GET","path":"/a"}"#, Origin::List),
            ("GET /a", Origin::List),
        ] {
            assert_eq!(with_origin(line).unwrap().1, origin, "{line}");
        }
    }

    #[test]
    fn says_why_a_line_is_unreadable() {
        for (line, expected) in [
            ("url", Unreadable::Unknown),
            ("projects/1", Unreadable::Unknown),
            ("../a", Unreadable::Unknown),
            ("ftp://shop.test/a", Unreadable::Unknown),
            ("Top pages in May", Unreadable::Unknown),
            ("/a\t120", Unreadable::Space),
            ("/caf\u{fffd}", Unreadable::Encoding),
            ("/\0a", Unreadable::Nul),
            ("http:///a", Unreadable::Host),
            (r#"::1 - - [x] "-" 400 0"#, Unreadable::NoRequest),
            (r#"::1 - - [x] "\x16\x03\x01" 400 0"#, Unreadable::NoRequest),
            (r#"::1 - - [x] "GET /cut-of"#, Unreadable::NoRequest),
            (r#"{"event":"ready"}"#, Unreadable::Json),
        ] {
            assert_eq!(super::line(line), Err(expected), "{line}");
        }
    }

    proptest::proptest! {
        #[test]
        fn no_line_can_break_out_of_a_request_head(
            line in r#"(/|GET |http://|\] "GET /|\{"method":"GET","path":"/)(?s:.){0,12}("\}?)?"#
        ) {
            if let Ok(Request { method, target, host, .. }) = super::line(&line) {
                assert!(target.starts_with('/'));
                let parts = [method, target, host.unwrap_or_default()].concat();
                assert!(parts.bytes().all(|byte| byte.is_ascii_graphic()), "{parts:?}");
            }
        }
    }
}
