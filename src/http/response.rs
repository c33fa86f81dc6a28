//! What an app answers, less the body, and what HTTP allows of it.

use super::syntax::{bare, decimal, is_token, is_value, lists, pairs};

const EVENT_TYPES: [&[u8]; 3] = [b"text/event-stream", b"application/x-ndjson", b"multipart/x-mixed-replace"];

/// A response's head as the app gave it, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct ResponseHead<'a> {
    pub status: u16,
    /// Empty for the usual one.
    pub reason: &'a [u8],
    /// Names and values in turn, each followed by a NUL.
    pub fields: &'a [u8],
}

/// The app's response broke HTTP. The front has answered 500 or cut the response off.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadResponse(pub String);

/// What the app said in the fields that are the server's to write.
#[derive(Default)]
pub struct Declared {
    pub length: Option<u64>,
    pub chunked: bool,
    pub close: bool,
    pub date: bool,
}

impl<'a> ResponseHead<'a> {
    /// The server's own answer, and its body, which names `cause` in plain text.
    pub fn error_page(status: u16, cause: &str) -> (Self, String) {
        let body = match usual_reason(status) {
            reason if cause.is_empty() || cause.eq_ignore_ascii_case(reason) => format!("{reason}\n"),
            reason => format!("{reason}: {cause}\n"),
        };
        (Self { status, reason: b"", fields: b"Content-Type\0text/plain; charset=utf-8\0" }, body)
    }

    /// Of the first field called `name`.
    pub fn value(&self, name: &str) -> Option<&'a [u8]> {
        self.values(name).next()
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        pairs(self.fields)
            .filter(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value)
    }

    /// Its fields, less those of these names.
    pub fn fields_without(&self, names: &[&str]) -> Vec<u8> {
        let mut kept = Vec::with_capacity(self.fields.len());
        for (name, value) in pairs(self.fields) {
            if !names.iter().any(|left_out| name.eq_ignore_ascii_case(left_out.as_bytes())) {
                push_field(&mut kept, name, value);
            }
        }
        kept
    }

    /// Whether it carries events as they happen, so that it may start late and never end.
    pub fn is_event_stream(&self) -> bool {
        let is =
            |name, wanted: &[u8]| self.value(name).is_some_and(|it| bare(it).eq_ignore_ascii_case(wanted));
        EVENT_TYPES.iter().any(|kind| is("content-type", kind)) || is("x-accel-buffering", b"no")
    }

    /// Checks the status, and returns the reason phrase to send with it.
    pub(super) fn checked_reason(&self) -> Result<&'a [u8], BadResponse> {
        if !(100..1000).contains(&self.status) {
            return Err(BadResponse(format!("{} is not an HTTP status", self.status)));
        }
        match self.reason {
            [] => Ok(usual_reason(self.status).as_bytes()),
            reason if is_value(reason) => Ok(reason),
            _ => Err(BadResponse("the reason phrase has a control character".into())),
        }
    }

    /// Checks the fields, and gives `send` all but those of framing and the connection.
    pub(super) fn message_fields(&self, mut send: impl FnMut(&[u8], &[u8])) -> Result<Declared, BadResponse> {
        let mut declared = Declared::default();
        for (name, value) in pairs(self.fields) {
            if name.eq_ignore_ascii_case(b"content-length") {
                let length = decimal(value.trim_ascii())
                    .filter(|&length| declared.length.is_none_or(|earlier| earlier == length));
                declared.length = Some(length.ok_or_else(|| bad_value(name, "is not one number"))?);
            } else if name.eq_ignore_ascii_case(b"transfer-encoding") {
                if value.trim_ascii().eq_ignore_ascii_case(b"chunked") {
                    declared.chunked = true;
                } else if !value.trim_ascii().eq_ignore_ascii_case(b"identity") {
                    return Err(bad_value(name, "is not `chunked`"));
                }
            } else if name.eq_ignore_ascii_case(b"connection") {
                declared.close |= lists(value, b"close");
            } else {
                declared.date |= name.eq_ignore_ascii_case(b"date");
                check_field(name, value)?;
                send(name, value);
            }
        }
        Ok(declared)
    }

    /// Checks the fields, and gives `send` every one, for a head that frames no body of ours.
    pub(super) fn all_fields(&self, mut send: impl FnMut(&[u8], &[u8])) -> Result<(), BadResponse> {
        for (name, value) in pairs(self.fields) {
            check_field(name, value)?;
            send(name, value);
        }
        Ok(())
    }

    /// `head_only` is for the method `HEAD`.
    pub(super) fn allows_body(&self, head_only: bool) -> bool {
        !head_only && !matches!(self.status, 204 | 304)
    }

    /// The `Content-Length` to send. `whole` is the body's length, if all of it is here.
    pub(super) fn content_length(
        &self,
        declared: &Declared,
        whole: Option<u64>,
        head_only: bool,
    ) -> Option<u64> {
        let declared = declared.length.filter(|_| !declared.chunked);
        match self.status {
            204 => None,
            304 => declared,
            // An app that leaves out the body for `HEAD` has not said that it is empty.
            _ => declared.or(whole.filter(|&length| length > 0 || !head_only)),
        }
    }
}

/// Adds to the fields of a [`ResponseHead`].
pub fn push_field(fields: &mut Vec<u8>, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
    for string in [name.as_ref(), value.as_ref()] {
        fields.extend_from_slice(string);
        fields.push(0);
    }
}

fn usual_reason(status: u16) -> &'static str {
    http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default()
}

fn check_field(name: &[u8], value: &[u8]) -> Result<(), BadResponse> {
    if !is_token(name) {
        return Err(BadResponse(format!("{} is not a header name", quoted(name))));
    }
    if !is_value(value) {
        return Err(bad_value(name, "has a control character"));
    }
    Ok(())
}

/// The value stays out of the log, since it may be a secret.
fn bad_value(name: &[u8], fault: &str) -> BadResponse {
    BadResponse(format!("the value of the header {} {fault}", quoted(name)))
}

fn quoted(name: &[u8]) -> String {
    format!("\"{}\"", name[..name.len().min(100)].escape_ascii())
}
