//! Turns a client's frames into whole messages for the app, and the app's messages into frames.
//!
//! On the app's side a message is a letter, its length in four bytes, and its payload. `docs/internals/protocol.md` has the rest.

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::reader::{Fault, Message, Reader};

const TEXT: u8 = b'T';
const BINARY: u8 = b'B';
const CLOSE: u8 = b'C';
const PREFIX: usize = 5;
/// A longer message of the app's goes out in fragments, so that it never has to be held whole.
const FRAGMENT: usize = 1 << 20;
const LONGEST_REASON: usize = 123;

/// Why a session has ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum End {
    ClosedByApp,
    ClosedByClient,
    /// The client's connection has ended with no close frame.
    Disconnected,
    /// It has answered no ping.
    ClientGone,
    BadFrame,
    BadText,
    TooLarge,
    /// Other clients' messages leave no room for this one.
    NoRoom,
    /// It has gone with no close message, or sent something that is none.
    AppFailed,
    /// The worker or the server has to leave.
    Restart,
}

pub struct Session {
    reader: Reader,
    /// Bytes of the app's that make no frame yet.
    from_app: Vec<u8>,
    /// What the fragments still have to carry, of a message whose first is out.
    unsent: usize,
    end: Option<End>,
    /// The caller takes from these two.
    pub for_app: Vec<u8>,
    pub for_client: Vec<u8>,
}

impl Session {
    pub fn new(largest_message: u64) -> Self {
        Self {
            reader: Reader::new(largest_message.min(u32::MAX.into())),
            from_app: Vec::new(),
            unsent: 0,
            end: None,
            for_app: Vec::new(),
            for_client: Vec::new(),
        }
    }

    /// From then on it takes nothing more, and both sides have been told.
    pub fn end(&self) -> Option<End> {
        self.end
    }

    /// The bytes of the client's messages that the app has yet to get.
    pub fn held(&self) -> usize {
        self.reader.held() + self.for_app.len()
    }

    pub fn client_sent(&mut self, mut input: &[u8]) {
        while self.end.is_none() {
            match self.reader.read(&mut input) {
                Ok(None) => return,
                Ok(Some(Message::Text(text))) if str::from_utf8(&text).is_err() => self.close(End::BadText),
                Ok(Some(Message::Text(text))) => self.tell_app(TEXT, &text),
                Ok(Some(Message::Binary(bytes))) => self.tell_app(BINARY, &bytes),
                Ok(Some(Message::Control(Control::Close, payload))) => self.client_closed(&payload),
                Ok(Some(Message::Control(Control::Ping, payload))) => {
                    self.tell_client(OpCode::Control(Control::Pong), true, &payload);
                }
                Ok(Some(Message::Control(..))) => {}
                Err(Fault::TooLarge) => self.close(End::TooLarge),
                Err(Fault::BadFrame) => self.close(End::BadFrame),
            }
        }
    }

    pub fn app_sent(&mut self, bytes: &[u8]) {
        if self.end.is_some() {
            return;
        }
        let mut gathered = std::mem::take(&mut self.from_app);
        gathered.extend_from_slice(bytes);
        let mut rest = &gathered[..];
        while let Some(after) = self.frame_next(rest) {
            rest = after;
        }
        if !rest.is_empty() && self.end.is_none() {
            gathered.drain(..gathered.len() - rest.len());
            self.from_app = gathered;
        }
    }

    pub fn ping(&mut self) {
        if self.end.is_none() {
            self.tell_client(OpCode::Control(Control::Ping), true, &[]);
        }
    }

    /// Ends it for a reason of the server's.
    pub fn close(&mut self, end: End) {
        let (code, reason) = match end {
            _ if self.end.is_some() => return,
            End::ClosedByApp | End::ClosedByClient => (CloseCode::Normal, ""),
            End::Disconnected => (CloseCode::Abnormal, ""),
            End::ClientGone => (CloseCode::Error, "no answer to a ping (timeouts.ping)"),
            End::BadFrame => (CloseCode::Protocol, "a frame is not valid"),
            End::BadText => (CloseCode::Invalid, "a text is not UTF-8"),
            End::TooLarge => (CloseCode::Size, "the message is too large (limits.websocket_message)"),
            End::NoRoom => (CloseCode::Again, "too many large messages at once (limits.websocket_total)"),
            End::AppFailed => (CloseCode::Error, ""),
            End::Restart => (CloseCode::Restart, ""),
        };
        let payload = close_payload(code, reason);
        match end {
            End::Disconnected => self.finish(end, &payload, None),
            // A client that is only slow learns why. To the app it has vanished.
            End::ClientGone => self.finish(end, &close_payload(CloseCode::Abnormal, ""), Some(&payload)),
            _ => self.finish(end, &payload, Some(&payload)),
        }
    }

    /// Takes the payloads of the two closes.
    fn finish(&mut self, end: End, for_app: &[u8], for_client: Option<&[u8]>) {
        self.tell_app(CLOSE, for_app);
        if let Some(payload) = for_client {
            self.tell_client(OpCode::Control(Control::Close), true, payload);
        }
        self.reader.discard();
        self.end = Some(end);
    }

    fn client_closed(&mut self, payload: &[u8]) {
        match split_close(payload) {
            Some((_, reason)) if str::from_utf8(reason).is_err() => self.close(End::BadText),
            Some(_) => self.finish(End::ClosedByClient, payload, Some(payload)),
            None if payload.is_empty() => {
                self.finish(End::ClosedByClient, &close_payload(CloseCode::Status, ""), Some(payload));
            }
            None => self.close(End::BadFrame),
        }
    }

    /// Makes one frame, if `bytes` begin with enough for it. Returns those that follow.
    fn frame_next<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (data, length, bytes) = if self.unsent > 0 {
            (Data::Continue, self.unsent, bytes)
        } else {
            let (&[kind, length @ ..], bytes) = bytes.split_first_chunk::<PREFIX>()?;
            let length = u32::from_le_bytes(length) as usize;
            match kind {
                TEXT => (Data::Text, length, bytes),
                BINARY => (Data::Binary, length, bytes),
                CLOSE if length <= FRAGMENT => return self.app_closed(bytes.get(..length)?),
                _ => {
                    self.close(End::AppFailed);
                    return None;
                }
            }
        };
        let (payload, rest) = bytes.split_at_checked(length.min(FRAGMENT))?;
        self.unsent = length - payload.len();
        self.tell_client(OpCode::Data(data), self.unsent == 0, payload);
        Some(rest)
    }

    fn app_closed<T>(&mut self, payload: &[u8]) -> Option<T> {
        match split_close(payload) {
            Some((code, reason)) => {
                let fitting = reason[..reason.len().min(LONGEST_REASON)].utf8_chunks().next();
                let payload = close_payload(code, fitting.map_or("", |text| text.valid()));
                self.finish(End::ClosedByApp, &payload, Some(&payload));
            }
            None => self.close(End::AppFailed),
        }
        None
    }

    fn tell_app(&mut self, kind: u8, payload: &[u8]) {
        self.for_app.push(kind);
        self.for_app.extend_from_slice(&(payload.len() as u32).to_le_bytes());
        self.for_app.extend_from_slice(payload);
    }

    fn tell_client(&mut self, opcode: OpCode, is_final: bool, payload: &[u8]) {
        let header = FrameHeader { is_final, opcode, ..FrameHeader::default() };
        // Writing to memory does not fail.
        let _ = header.format(payload.len() as u64, &mut self.for_client);
        self.for_client.extend_from_slice(payload);
    }
}

fn close_payload(code: impl Into<u16>, reason: &str) -> Vec<u8> {
    [&code.into().to_be_bytes(), reason.as_bytes()].concat()
}

/// The code and the reason, if the code is one that a frame may carry, by RFC 6455 and IANA's registry.
fn split_close(payload: &[u8]) -> Option<(u16, &[u8])> {
    let (&code, reason) = payload.split_first_chunk()?;
    let code = u16::from_be_bytes(code);
    matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999).then_some((code, reason))
}
