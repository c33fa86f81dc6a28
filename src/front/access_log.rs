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
