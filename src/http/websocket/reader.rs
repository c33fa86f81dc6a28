//! Makes whole messages of a client's frames (RFC 6455, section 5).
//!
//! tungstenite's own reader does not tell how much it holds, keeps a buffer as large as the largest message for as
//! long as the connection lasts, and knows no close code 1014. So only its parser of headers is used.

use std::io::Cursor;
use std::mem;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

const LONGEST_CONTROL: u64 = 125;

pub enum Message {
    Text(Vec<u8>),
    Binary(Vec<u8>),
    Control(Control, Vec<u8>),
}

pub enum Fault {
    BadFrame,
    TooLarge,
}

/// A frame whose header has been read.
struct Frame {
    opcode: OpCode,
    is_final: bool,
    /// Turned so that its first byte is for the next one of the payload.
    mask: [u8; 4],
    unread: usize,
}

pub struct Reader {
    largest_message: u64,
    /// The first bytes of the next frame's header.
    header: Vec<u8>,
    frame: Option<Frame>,
    /// The kind of the message that has begun.
    begun: Option<Data>,
    message: Vec<u8>,
    /// A control frame may come between two fragments.
    control: Vec<u8>,
}

impl Reader {
    pub fn new(largest_message: u64) -> Self {
        let (header, message, control) = Default::default();
        Self { largest_message, header, frame: None, begun: None, message, control }
    }

    /// The bytes of the message that is not yet whole.
    pub fn held(&self) -> usize {
        self.message.len()
    }

    pub fn discard(&mut self) {
        self.message = Vec::new();
    }

    /// Takes from `input` until a message is whole. `None` means that it has taken all.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Option<Message>, Fault> {
        loop {
            if self.frame.is_none() {
                self.frame = self.read_header(input)?;
            }
            let Some(frame) = &mut self.frame else { return Ok(None) };
            let is_control = matches!(frame.opcode, OpCode::Control(_));
            frame.read_payload(input, if is_control { &mut self.control } else { &mut self.message });
            let Some(frame) = self.frame.take_if(|frame| frame.unread == 0) else { return Ok(None) };
            if let OpCode::Control(kind) = frame.opcode {
                return Ok(Some(Message::Control(kind, mem::take(&mut self.control))));
            }
            if frame.is_final {
                let (is_text, bytes) = (self.begun.take() == Some(Data::Text), mem::take(&mut self.message));
                return Ok(Some(if is_text { Message::Text(bytes) } else { Message::Binary(bytes) }));
            }
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<Frame>, Fault> {
        while let Some(&byte) = input.split_off_first() {
            self.header.push(byte);
            let parsed = FrameHeader::parse(&mut Cursor::new(&self.header)).map_err(|_| Fault::BadFrame)?;
            if let Some((header, length)) = parsed {
                self.header.clear();
                return self.admit(&header, length).map(Some);
            }
        }
        Ok(None)
    }

    fn admit(&mut self, header: &FrameHeader, length: u64) -> Result<Frame, Fault> {
        // A client masks every frame, and no extension has given the reserved bits a meaning.
        let mask =
            header.mask.filter(|_| !(header.rsv1 || header.rsv2 || header.rsv3)).ok_or(Fault::BadFrame)?;
        match (header.opcode, self.begun) {
            (OpCode::Control(_), _) if header.is_final && length <= LONGEST_CONTROL => {}
            (OpCode::Data(kind @ (Data::Text | Data::Binary)), None) => self.begun = Some(kind),
            (OpCode::Data(Data::Continue), Some(_)) => {}
            _ => return Err(Fault::BadFrame),
        }
        let is_data = matches!(header.opcode, OpCode::Data(_));
        if is_data && length > self.largest_message - self.message.len() as u64 {
            return Err(Fault::TooLarge);
        }
        Ok(Frame { opcode: header.opcode, is_final: header.is_final, mask, unread: length as usize })
    }
}

impl Frame {
    fn read_payload(&mut self, input: &mut &[u8], payload: &mut Vec<u8>) {
        let (masked, rest) = input.split_at(self.unread.min(input.len()));
        let (start, mask) = (payload.len(), u32::from_ne_bytes(self.mask));
        payload.extend_from_slice(masked);
        let (words, tail) = payload[start..].as_chunks_mut::<4>();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes();
        }
        for (byte, mask) in tail.iter_mut().zip(self.mask) {
            *byte ^= mask;
        }
        self.mask.rotate_left(masked.len() % 4);
        self.unread -= masked.len();
        *input = rest;
    }
}
