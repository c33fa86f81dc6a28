//! One line for each response: the combined format plus the duration, or JSON.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::exchange::Record;
use crate::http::RequestHead;
use crate::log::Format;

/// Logged, as by nginx, when the client left before there was a head.
const CLIENT_LEFT: u16 = 499;

/// Its text is escaped, and a field is None if the request lacks it or could not be read.
#[derive(Serialize)]
struct Line {
    time: String,
    event: &'static str,
    remote_addr: Option<String>,
    method: Option<String>,
    /// With the query.
    path: Option<String>,
    protocol: Option<&'static str>,
    host: Option<String>,
    referer: Option<String>,
    user_agent: Option<String>,
    status: u16,
    bytes: u64,
    duration_seconds: f64,
}

/// None until the record has ended.
pub fn line(record: &Record, format: Format) -> Option<String> {
    let (head, delivery) = (record.head(), record.delivery()?);
    let field = |name: &[u8]| head?.values(name).map(escape).reduce(|values, value| values + ", " + &value);
    let time = UNIX_EPOCH + delivery.time;
    let line = Line {
        time: match format {
            Format::Json => humantime::format_rfc3339_millis(time).to_string(),
            _ => common_log_time(time),
        },
        event: "access",
        remote_addr: record.client().map(|address| address.to_string()),
        method: head.map(RequestHead::method_bytes).map(escape),
        path: head.map(RequestHead::target).map(escape),
        protocol: head.map(|_| record.protocol()),
        host: head.and_then(RequestHead::authority).map(escape),
        referer: field(b"referer"),
        user_agent: field(b"user-agent"),
        status: delivery.status.unwrap_or(CLIENT_LEFT),
        bytes: delivery.body_bytes,
        duration_seconds: delivery.duration.as_micros() as f64 / 1e6,
    };
    if format == Format::Json { serde_json::to_string(&line).ok() } else { Some(line.combined()) }
}

impl Line {
    fn combined(&self) -> String {
        let Self { time, status, bytes, duration_seconds, .. } = self;
        let request = match (&self.method, &self.path, self.protocol) {
            (Some(method), Some(path), Some(protocol)) => format!("{method} {path} {protocol}"),
            _ => "-".to_owned(),
        };
        let [client, referer, agent] =
            [&self.remote_addr, &self.referer, &self.user_agent].map(|field| field.as_deref().unwrap_or("-"));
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
    use std::time::{Duration, Instant};

    use super::*;
    use crate::front::exchange::Delivery;
    use crate::http::h1::{Part, Reader};
    use crate::http::{Peer, Settings};

    fn line(format: Format, mut request: &[u8]) -> String {
        let peer = Peer { address: Some([192, 0, 2, 7].into()), ..Peer::default() };
        let proxy = Peer { address: Some([127, 0, 0, 1].into()), ..peer };
        let head = match Reader::default().read(&mut request, &proxy, &Settings::default()) {
            Ok(Some(Part::Head { head, .. })) => Some(head),
            _ => None,
        };
        let mut record = Record::refused(head, "HTTP/1.1", peer.address, Instant::now());
        let (duration, time) = (Duration::from_micros(1500), Duration::from_secs(784_111_777));
        record.end(Delivery { status: Some(200), body_bytes: 5, duration, time });
        super::line(&record, format).unwrap()
    }

    #[test]
    fn text_is_the_combined_format_with_the_clients_text_escaped() {
        let request = b"GET /\xe9?\" HTTP/1.1\r\nHost: h\r\nX-Real-IP: ::1\r\n\
            User-Agent: a\\\tb\r\nuser-agent: c\r\n\r\n";
        assert_eq!(
            line(Format::Text, request),
            r#"::1 - - [06/Nov/1994:08:49:37 +0000] "GET /\xE9?\x22 HTTP/1.1" 200 5 "-" "a\x5C\x09b, c" 0.001500"#
        );
    }

    #[test]
    fn a_request_that_could_not_be_read_is_logged_under_its_peer() {
        assert!(line(Format::Text, b"").starts_with(r#"192.0.2.7 - - [06/Nov/1994:08:49:37 +0000] "-" 200"#));
        let json: serde_json::Value = serde_json::from_str(&line(Format::Json, b"")).unwrap();
        assert_eq!((json["remote_addr"].as_str(), json["path"].as_str()), (Some("192.0.2.7"), None));
    }
}
