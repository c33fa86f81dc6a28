//! One line for each response: the combined format plus the duration, or JSON.

use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::exchange::Record;
use crate::config::{self, Access, AccessField};
use crate::http::RequestHead;
use crate::log::{Format, escape};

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
    route: Option<String>,
    worker: Option<u32>,
    pid: Option<i32>,
    generation: Option<u32>,
    queue_seconds: Option<f64>,
    cpu_seconds: Option<f64>,
    request_id: String,
}

pub struct Layout {
    format: Format,
    /// For text.
    fields: Vec<AccessField>,
}

impl Layout {
    /// None if there is no access log.
    pub fn of(log: &config::Log) -> Option<Self> {
        (log.access != Access::Off).then(|| Self { format: log.format, fields: log.access_fields.clone() })
    }

    pub fn has_cpu(&self) -> bool {
        self.format == Format::Json || self.fields.contains(&AccessField::CpuSeconds)
    }
}

/// None until the record has ended.
pub fn line(record: &Record, layout: &Layout) -> Option<String> {
    let (format, worker) = (layout.format, record.identity());
    let seconds = |time: Duration| time.as_micros() as f64 / 1e6;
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
        duration_seconds: seconds(delivery.duration),
        route: record.route().map(ToString::to_string),
        worker: worker.map(|worker| worker.id),
        pid: worker.map(|worker| worker.pid),
        generation: worker.map(|worker| worker.generation),
        queue_seconds: record.queue_time().map(seconds),
        cpu_seconds: record.cpu().map(seconds),
        request_id: record.id(),
    };
    if format == Format::Json {
        return serde_json::to_string(&line).ok();
    }
    let mut text = line.combined();
    for (name, field) in
        layout.fields.iter().flat_map(|field| AccessField::NAMES.iter().find(|it| it.1 == *field))
    {
        let _ = write!(text, " {name}={}", line.value(*field).as_deref().unwrap_or("-"));
    }
    Some(text)
}

impl Line {
    fn value(&self, field: AccessField) -> Option<String> {
        Some(match field {
            AccessField::Route => format!(r#""{}""#, self.route.as_ref()?),
            AccessField::Worker => self.worker?.to_string(),
            AccessField::Pid => self.pid?.to_string(),
            AccessField::Generation => self.generation?.to_string(),
            AccessField::QueueSeconds => format!("{:.6}", self.queue_seconds?),
            AccessField::CpuSeconds => format!("{:.6}", self.cpu_seconds?),
            AccessField::RequestId => format!(r#""{}""#, self.request_id),
        })
    }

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

fn common_log_time(time: SystemTime) -> String {
    // Always laid out like `Sun, 06 Nov 1994 08:49:37 GMT`.
    let date = httpdate::fmt_http_date(time);
    format!("{}/{}/{}:{} +0000", &date[5..7], &date[8..11], &date[12..16], &date[17..25])
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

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
        super::line(&record, &Layout { format, fields: Vec::new() }).unwrap()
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
