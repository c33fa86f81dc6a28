//! Checks and writes the lines of a response's head.

use super::syntax::{decimal, is_token, is_value, lists, pairs, push_decimal};

/// A response's head as the app gave it, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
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

/// What the app said in the headers that are the server's to write.
#[derive(Default)]
pub struct Declared {
    pub length: Option<u64>,
    pub chunked: bool,
    pub close: bool,
    pub date: bool,
}

pub fn usual_reason(status: u16) -> &'static str {
    http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default()
}

impl Head<'_> {
    /// Writes the status line and the headers, less those of framing and the connection.
    pub(super) fn write_unframed(&self, out: &mut Vec<u8>) -> Result<Declared, BadResponse> {
        self.write_status(out)?;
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
                write_checked(out, name, value)?;
            }
        }
        Ok(declared)
    }

    /// Writes the status line and every header, for a head that frames no body of ours.
    pub(super) fn write_verbatim(&self, out: &mut Vec<u8>) -> Result<(), BadResponse> {
        self.write_status(out)?;
        pairs(self.fields).try_for_each(|(name, value)| write_checked(out, name, value))
    }

    pub(super) fn has(&self, wanted: &str) -> bool {
        pairs(self.fields).any(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))
    }

    fn write_status(&self, out: &mut Vec<u8>) -> Result<(), BadResponse> {
        if !(100..1000).contains(&self.status) {
            return Err(BadResponse(format!("{} is not an HTTP status", self.status)));
        }
        if !is_value(self.reason) {
            return Err(BadResponse("the reason phrase has a control character".into()));
        }
        out.extend_from_slice(b"HTTP/1.1 ");
        push_decimal(out, self.status);
        out.push(b' ');
        out.extend_from_slice(match self.reason {
            [] => usual_reason(self.status).as_bytes(),
            reason => reason,
        });
        out.extend_from_slice(b"\r\n");
        Ok(())
    }
}

pub fn write_header(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

fn write_checked(out: &mut Vec<u8>, name: &[u8], value: &[u8]) -> Result<(), BadResponse> {
    if !is_token(name) {
        return Err(BadResponse(format!("{} is not a header name", quoted(name))));
    }
    if !is_value(value) {
        return Err(bad_value(name, "has a control character"));
    }
    write_header(out, name, value);
    Ok(())
}

/// The value stays out of the log, since it may be a secret.
fn bad_value(name: &[u8], fault: &str) -> BadResponse {
    BadResponse(format!("the value of the header {} {fault}", quoted(name)))
}

fn quoted(name: &[u8]) -> String {
    format!("\"{}\"", name[..name.len().min(100)].escape_ascii())
}
