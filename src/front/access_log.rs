//! One line for each response: the combined format plus the duration, or JSON.

use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::http::{Peer, variable};
use crate::log::{self, Format};

/// What is kept of a request until its response ends. Its text is already escaped, and a field
/// is None if the request lacks it or could not be read.
#[derive(Serialize)]
pub struct Entry {
    #[serde(skip)]
    format: Format,
    remote_addr: Option<String>,
    method: Option<String>,
    /// With the query.
    path: Option<String>,
    protocol: Option<String>,
    host: Option<String>,
    referer: Option<String>,
    user_agent: Option<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    event: &'static str,
    #[serde(flatten)]
    request: &'a Entry,
    status: u16,
    bytes: u64,
    duration_seconds: f64,
}

impl Entry {
    pub fn new(format: Format, environment: &[u8], peer: &Peer) -> Self {
        let text = |name| variable(environment, name).map(escape);
        Self {
            format,
            remote_addr: text("REMOTE_ADDR").or_else(|| peer.address.map(|address| address.to_string())),
            method: text("REQUEST_METHOD"),
            path: text("REQUEST_URI"),
            protocol: text("SERVER_PROTOCOL"),
            host: text("HTTP_HOST"),
            referer: text("HTTP_REFERER"),
            user_agent: text("HTTP_USER_AGENT"),
        }
    }

    /// `time` is since the Unix epoch.
    pub fn log(&self, status: u16, bytes: u64, elapsed: Duration, time: Duration) {
        log::access(self.line(status, bytes, elapsed, UNIX_EPOCH + time));
    }

    fn line(&self, status: u16, bytes: u64, elapsed: Duration, time: SystemTime) -> String {
        let duration_seconds = elapsed.as_micros() as f64 / 1e6;
        if self.format == Format::Json {
            let time = humantime::format_rfc3339_millis(time).to_string();
            let line = Line { time, event: "access", request: self, status, bytes, duration_seconds };
            return serde_json::to_string(&line).unwrap_or_default();
        }
        let request = match (&self.method, &self.path, &self.protocol) {
            (Some(method), Some(path), Some(protocol)) => format!("{method} {path} {protocol}"),
            _ => "-".to_owned(),
        };
        let [client, referer, agent] =
            [&self.remote_addr, &self.referer, &self.user_agent].map(|field| field.as_deref().unwrap_or("-"));
        let time = common_log_time(time);
        format!(
            r#"{client} - - [{time}] "{request}" {status} {bytes} "{referer}" "{agent}" {duration_seconds:.6}"#
        )
    }
}

/// As nginx does it: what could end a field or a line, or is not ASCII, becomes `\xHH`.
fn escape(text: &[u8]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for &byte in text {
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\') {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "\\x{byte:02X}");
        }
    }
    escaped
}

fn common_log_time(time: SystemTime) -> String {
    // Always laid out like `Sun, 06 Nov 1994 08:49:37 GMT`.
    let date = httpdate::fmt_http_date(time);
    format!("{}/{}/{}:{} +0000", &date[5..7], &date[8..11], &date[12..16], &date[17..25])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(format: Format, environment: &[u8]) -> String {
        let peer = Peer { address: Some([192, 0, 2, 7].into()), ..Peer::default() };
        let time = UNIX_EPOCH + Duration::from_secs(784_111_777);
        Entry::new(format, environment, &peer).line(200, 5, Duration::from_micros(1500), time)
    }

    #[test]
    fn text_is_the_combined_format_with_the_clients_text_escaped() {
        let environment = b"REQUEST_METHOD\0GET\0REQUEST_URI\0/\xe9?\"\0SERVER_PROTOCOL\0HTTP/1.1\0\
            REMOTE_ADDR\0::1\0HTTP_USER_AGENT\0a\\\t\0";
        assert_eq!(
            line(Format::Text, environment),
            r#"::1 - - [06/Nov/1994:08:49:37 +0000] "GET /\xE9?\x22 HTTP/1.1" 200 5 "-" "a\x5C\x09" 0.001500"#
        );
    }

    #[test]
    fn a_request_that_could_not_be_read_is_logged_under_its_peer() {
        assert!(line(Format::Text, b"").starts_with(r#"192.0.2.7 - - [06/Nov/1994:08:49:37 +0000] "-" 200"#));
        let json: serde_json::Value = serde_json::from_str(&line(Format::Json, b"")).unwrap();
        assert_eq!((json["remote_addr"].as_str(), json["path"].as_str()), (Some("192.0.2.7"), None));
    }
}
