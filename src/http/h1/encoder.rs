//! One response, from what the app gives to the bytes for the client.
//!
//! ```text
//! unstarted (early hints) -> body -> ended
//! ```
//!
//! Every method appends to `out`. After an error, [`Encoder::fail`] ends the response.

use super::framing::{Framer, Framing};
use super::terms::{Terms, Version};
use crate::http::response::{BadResponse, Declared, ResponseHead};
use crate::http::syntax::push_decimal;

/// What becomes of the connection once an ended response is written.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Afterwards {
    KeepAlive,
    Close,
    /// The body was cut off, and an orderly close would pass for its end.
    Reset,
}

#[derive(Debug)]
enum State {
    Unstarted,
    Body(Framer),
    Ended(Afterwards),
}

#[derive(Debug)]
pub struct Encoder {
    terms: Terms,
    state: State,
    status: Option<u16>,
    body_bytes: u64,
    probed: bool,
    /// The probe was the first byte of the next head.
    head_begun: bool,
}

impl Encoder {
    pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

    pub fn new(terms: Terms) -> Self {
        Self { terms, state: State::Unstarted, status: None, body_bytes: 0, probed: false, head_begun: false }
    }

    /// Known once there is a head.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// How many the app has given for the client, without our framing.
    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    /// Known once the response has ended.
    pub fn afterwards(&self) -> Option<Afterwards> {
        match self.state {
            State::Ended(afterwards) => Some(afterwards),
            State::Unstarted | State::Body(_) => None,
        }
    }

    /// Whether the client will get no more bytes, though the app has not ended the response.
    pub fn lacks_only_its_end(&self) -> bool {
        matches!(self.framing(), Some(Framing::Bodiless | Framing::Sized { remaining: 0 }))
    }

    pub fn refuse_keep_alive(&mut self) {
        self.terms.keep_alive = false;
    }

    /// Writes, once, a byte that leaves the response's meaning as it is: the first of the head, or
    /// a leading zero of the next chunk's size. A client that has only stopped sending takes it,
    /// and one that has gone answers with a reset.
    pub fn probe(&mut self, out: &mut Vec<u8>) {
        if self.probed {
            return;
        }
        if matches!(self.state, State::Unstarted) {
            self.head_begun = true;
            out.push(b'H');
        } else if self.framing() == Some(Framing::Chunked) {
            out.push(b'0');
        }
        self.probed = true;
    }

    pub fn early_hints(&mut self, fields: &[u8], out: &mut Vec<u8>) -> Result<(), BadResponse> {
        if self.terms.version == Version::Http10 || !matches!(self.state, State::Unstarted) {
            return Ok(());
        }
        let head = ResponseHead { status: 103, reason: b"Early Hints", fields };
        self.write_head(out, |out| write_unframed(&head, out).map(drop))
    }

    pub fn head(
        &mut self,
        head: ResponseHead<'_>,
        body: &[u8],
        end: bool,
        date: &str,
        out: &mut Vec<u8>,
    ) -> Result<(), BadResponse> {
        if (100..200).contains(&head.status) {
            return Err(BadResponse(format!("a response cannot end with status {}", head.status)));
        }
        let mut terms = self.terms;
        let framer = self.write_head(out, |out| {
            let declared = write_unframed(&head, out)?;
            let whole = (end && !declared.chunked).then_some(body.len() as u64);
            let framing = write_framing(&head, &declared, whole, &terms, out);
            terms.keep_alive &= !declared.close
                && match framing {
                    Framing::Sized { remaining } => whole.is_none_or(|length| length == remaining),
                    other => other != Framing::UntilClose,
                };
            if !declared.date {
                write_header(out, b"Date", date.as_bytes());
            }
            match (terms.keep_alive, terms.version) {
                (true, Version::Http11) => {}
                (true, Version::Http10) => write_header(out, b"Connection", b"keep-alive"),
                (false, _) => write_header(out, b"Connection", b"close"),
            }
            Ok(Framer::new(framing, declared.chunked))
        })?;
        self.terms = terms;
        self.status = Some(head.status);
        self.state = State::Body(framer);
        self.body(body, end, out)
    }

    pub fn body(&mut self, body: &[u8], end: bool, out: &mut Vec<u8>) -> Result<(), BadResponse> {
        self.framer()?.write(body, out)?;
        if self.framing() != Some(Framing::Bodiless) {
            self.body_bytes += body.len() as u64;
        }
        if end {
            self.framer()?.end(out)?;
            let afterwards = if self.terms.keep_alive { Afterwards::KeepAlive } else { Afterwards::Close };
            self.state = State::Ended(afterwards);
        }
        Ok(())
    }

    /// Returns how many of a file's `length` bytes to send. [`Self::end_file`] follows them.
    pub fn start_file(&mut self, length: u64, out: &mut Vec<u8>) -> Result<u64, BadResponse> {
        let allowed = self.framer()?.start_file(length, out)?;
        self.body_bytes = self.body_bytes.saturating_add(allowed);
        Ok(allowed)
    }

    pub fn end_file(
        &mut self,
        length: u64,
        sent: u64,
        end: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), BadResponse> {
        self.framer()?.end_file(length, sent, out)?;
        self.body(&[], end, out)
    }

    /// Ends the response, leaving the rest of the connection to the app. Returns whether the `H`
    /// that will start the app's own head has been written already.
    pub fn hijack(
        &mut self,
        head: Option<ResponseHead<'_>>,
        date: &str,
        out: &mut Vec<u8>,
    ) -> Result<bool, BadResponse> {
        match head {
            Some(head) => self.write_head(out, |out| {
                write_status(&head, out)?;
                head.all_fields(|name, value| write_header(out, name, value))?;
                if head.value("date").is_none() {
                    write_header(out, b"Date", date.as_bytes());
                }
                if head.value("connection").is_none() {
                    let option = if head.status == 101 { "upgrade" } else { "close" };
                    write_header(out, b"Connection", option.as_bytes());
                }
                Ok(())
            })?,
            None => self.expect_no_head()?,
        }
        self.status = Some(head.map_or(101, |head| head.status));
        self.state = State::Ended(Afterwards::Close);
        Ok(self.head_begun)
    }

    /// Ends the response with `status` and `cause` as plain text or, after a head, by cutting it off.
    pub fn fail(&mut self, status: u16, cause: &str, date: &str, out: &mut Vec<u8>) {
        if matches!(self.state, State::Unstarted) {
            let (head, body) = ResponseHead::error_page(status, cause);
            if self.head(head, body.as_bytes(), true, date, out).is_ok() {
                return;
            }
        }
        self.state = State::Ended(match self.framing() {
            Some(Framing::UntilClose) => Afterwards::Reset,
            _ => self.afterwards().unwrap_or(Afterwards::Close),
        });
    }

    /// Writes a whole head or, on an error, nothing.
    fn write_head<T>(
        &mut self,
        out: &mut Vec<u8>,
        write_lines: impl FnOnce(&mut Vec<u8>) -> Result<T, BadResponse>,
    ) -> Result<T, BadResponse> {
        self.expect_no_head()?;
        let start = out.len();
        let written = write_lines(out).inspect_err(|_| out.truncate(start))?;
        out.extend_from_slice(b"\r\n");
        if std::mem::take(&mut self.head_begun) {
            out.remove(start);
        }
        Ok(written)
    }

    fn expect_no_head(&self) -> Result<(), BadResponse> {
        match self.state {
            State::Unstarted => Ok(()),
            _ => Err(BadResponse("the response already has a head".into())),
        }
    }

    fn framer(&mut self) -> Result<&mut Framer, BadResponse> {
        match &mut self.state {
            State::Body(framer) => Ok(framer),
            _ => Err(BadResponse("a body came without a head".into())),
        }
    }

    fn framing(&self) -> Option<Framing> {
        match &self.state {
            State::Body(framer) => Some(framer.framing()),
            _ => None,
        }
    }
}

/// Chooses the framing and writes its header. `whole` is the body's length, if all of it is here.
fn write_framing(
    head: &ResponseHead<'_>,
    declared: &Declared,
    whole: Option<u64>,
    terms: &Terms,
    out: &mut Vec<u8>,
) -> Framing {
    let length = head.content_length(declared, whole, terms.head_only);
    if let Some(length) = length {
        write_header(out, b"Content-Length", itoa::Buffer::new().format(length).as_bytes());
    }
    match length {
        _ if !head.allows_body(terms.head_only) => Framing::Bodiless,
        Some(remaining) => Framing::Sized { remaining },
        None if terms.version == Version::Http10 => Framing::UntilClose,
        None => {
            write_header(out, b"Transfer-Encoding", b"chunked");
            Framing::Chunked
        }
    }
}

/// Writes the status line and the headers, less those of framing and the connection.
fn write_unframed(head: &ResponseHead<'_>, out: &mut Vec<u8>) -> Result<Declared, BadResponse> {
    write_status(head, out)?;
    head.message_fields(|name, value| write_header(out, name, value))
}

fn write_status(head: &ResponseHead<'_>, out: &mut Vec<u8>) -> Result<(), BadResponse> {
    let reason = head.checked_reason()?;
    out.extend_from_slice(b"HTTP/1.1 ");
    push_decimal(out, head.status);
    out.push(b' ');
    out.extend_from_slice(reason);
    out.extend_from_slice(b"\r\n");
    Ok(())
}

fn write_header(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.extend_from_slice(name);
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}
