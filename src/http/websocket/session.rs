//! Turns a client's frames into whole messages for the app, and the app's messages into frames.
//!
//! On the app's side a message is a letter, its length in four bytes, and its payload. `docs/protocol.md` has the rest.

use std::io::{self, ErrorKind, Read, Write};

use tungstenite::Message;
use tungstenite::error::{CapacityError, Error};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};
use tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};

const TEXT: u8 = b'T';
const BINARY: u8 = b'B';
const CLOSE: u8 = b'C';
const PREFIX: usize = 5;
/// A longer message of the app's goes out in fragments, so that it never has to be held whole.
const FRAGMENT: usize = 1 << 20;
const LONGEST_REASON: usize = 123;
/// Every open websocket holds this much.
const READ_BUFFER: usize = 2048;

/// Why a session has ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum End {
    ClosedByApp,
    ClosedByClient,
    /// It has gone, or fallen silent, with no close frame.
    ClientGone,
    BadFrame,
    BadText,
    TooLarge,
    /// It has gone with no close message, or sent something that is none.
    AppFailed,
    /// The worker or the server has to leave.
    Restart,
}

pub struct Session {
    reader: WebSocketContext,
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
        let most = Some(largest_message.min(u32::MAX.into()) as usize);
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .max_message_size(most)
            .max_frame_size(most);
        let reader = WebSocketContext::new(Role::Server, Some(config));
        Self {
            reader,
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

    pub fn client_sent(&mut self, mut input: &[u8]) {
        while self.end.is_none() {
            let mut wire = Wire { input: &mut input, output: &mut self.for_client };
            match self.reader.read(&mut wire) {
                Ok(Message::Text(text)) => self.tell_app(TEXT, &[text.as_bytes()]),
                Ok(Message::Binary(bytes)) => self.tell_app(BINARY, &[&bytes]),
                Ok(Message::Close(close)) => {
                    // This writes the answer, and reports as an error that the connection is over.
                    let _ = self.reader.flush(&mut wire);
                    let (code, reason) =
                        close.map_or((CloseCode::Status, "".into()), |it| (it.code, it.reason));
                    self.tell_app(CLOSE, &[&u16::from(code).to_be_bytes(), reason.as_bytes()]);
                    self.end = Some(End::ClosedByClient);
                }
                Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => {}
                Err(Error::Io(_)) => return,
                Err(Error::Capacity(CapacityError::MessageTooLong { .. })) => self.close(End::TooLarge),
                Err(Error::Utf8(_)) => self.close(End::BadText),
                Err(_) => self.close(End::BadFrame),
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
            End::ClientGone => (CloseCode::Abnormal, ""),
            End::BadFrame => (CloseCode::Protocol, "a frame is not valid"),
            End::BadText => (CloseCode::Invalid, "a text is not UTF-8"),
            End::TooLarge => (CloseCode::Size, "the message is too large (limits.websocket_message)"),
            End::AppFailed => (CloseCode::Error, ""),
            End::Restart => (CloseCode::Restart, ""),
        };
        self.close_with(code, reason);
        self.end = Some(end);
    }

    fn close_with(&mut self, code: CloseCode, reason: &str) {
        let payload = [&u16::from(code).to_be_bytes(), reason.as_bytes()].concat();
        self.tell_app(CLOSE, &[&payload]);
        if code != CloseCode::Abnormal {
            self.tell_client(OpCode::Control(Control::Close), true, &payload);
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
        let close = payload
            .split_first_chunk()
            .map(|(&code, reason)| (CloseCode::from(u16::from_be_bytes(code)), reason));
        match close.filter(|(code, _)| code.is_allowed()) {
            Some((code, reason)) => {
                let fitting = reason[..reason.len().min(LONGEST_REASON)].utf8_chunks().next();
                self.close_with(code, fitting.map_or("", |text| text.valid()));
                self.end = Some(End::ClosedByApp);
            }
            None => self.close(End::AppFailed),
        }
        None
    }

    fn tell_app(&mut self, kind: u8, parts: &[&[u8]]) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.for_app.push(kind);
        self.for_app.extend_from_slice(&(length as u32).to_le_bytes());
        parts.iter().for_each(|part| self.for_app.extend_from_slice(part));
    }

    /// The context would keep a buffer as large as the largest message for as long as the connection lasts.
    fn tell_client(&mut self, opcode: OpCode, is_final: bool, payload: &[u8]) {
        let header = FrameHeader { is_final, opcode, ..FrameHeader::default() };
        // Writing to memory does not fail.
        let _ = header.format(payload.len() as u64, &mut self.for_client);
        self.for_client.extend_from_slice(payload);
    }
}

/// What the context takes for its socket.
struct Wire<'a, 'b> {
    input: &'a mut &'b [u8],
    output: &'a mut Vec<u8>,
}

impl Read for Wire<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.input.read(buffer) }
    }
}

impl Write for Wire<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
