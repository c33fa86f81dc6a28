//! Lets through the targets that HTTP/1.1 takes here, and that the `h2` crate would reset a stream for: `/?q={"a":1}`.
//!
//! The client's bytes pass through [`Targets`] on their way to the crate. Such a target is set aside, and the crate gets a
//! harmless one of the same length, so that its HPACK table stays in step with the client's. Whatever is not understood here
//! goes on as it is, for the crate to judge.

use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use super::hpack::{self, Item};

const PREFACE_LENGTH: usize = 24;
const FRAME_HEAD: usize = 9;
/// The crate's limit, which is the protocol's default.
const LONGEST_FRAME: usize = 16_384;
const MOST_FRAMES: usize = 32;

const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_LENGTH: usize = 5;

/// In HPACK's static table, which the dynamic one follows.
const PATH_INDICES: [usize; 2] = [4, 5];
const FIRST_DYNAMIC_INDEX: usize = 62;
/// The default, in which each entry takes at least 32 bytes.
const TABLE_SIZE: usize = 4096;
const MOST_ENTRIES: usize = TABLE_SIZE / 32;

/// Of the targets whose streams the crate has not yet opened.
const MOST_SET_ASIDE: usize = 1024;
const MOST_BYTES_SET_ASIDE: usize = 1 << 20;

/// The client has sent far more such targets than it may have streams.
#[derive(Debug)]
pub struct TooManyTargets;

pub struct Targets {
    /// The start of a frame's head, or of a header block.
    held: Vec<u8>,
    longest_block: usize,
    /// How many of the next bytes go on unread.
    passing: usize,
    last_stream: u32,
    /// How many entries the client has ever added to its table, and the targets among the latest, by that count.
    entries: usize,
    in_table: VecDeque<(usize, Rc<[u8]>)>,
    set_aside: Vec<(u32, Rc<[u8]>)>,
}

struct Frame {
    length: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

/// A HEADERS frame with its CONTINUATION frames.
struct Block {
    first: Frame,
    /// With no padding. It starts with the priority, if there is one.
    payload: Vec<u8>,
    /// Of all its frames.
    length: usize,
}

enum Next {
    Incomplete,
    /// This many bytes are of no interest.
    Other(usize),
    Block(Block),
}

/// After an error in the framing, which the crate will find too.
const ALL_THE_REST: Next = Next::Other(usize::MAX);

impl Targets {
    pub fn new(longest_block: usize) -> Self {
        Self {
            held: Vec::new(),
            longest_block,
            passing: PREFACE_LENGTH,
            last_stream: 0,
            entries: 0,
            in_table: VecDeque::new(),
            set_aside: Vec::new(),
        }
    }

    /// Takes the client's next bytes, and returns the crate's.
    pub fn filter(&mut self, input: &[u8]) -> Result<Vec<u8>, TooManyTargets> {
        let mut held = mem::take(&mut self.held);
        held.extend(input);
        let (mut out, mut rest) = (Vec::with_capacity(input.len()), &held[..]);
        loop {
            let (passed, unread) = rest.split_at(self.passing.min(rest.len()));
            out.extend(passed);
            self.passing -= passed.len();
            rest = unread;
            match next(rest, self.longest_block) {
                Next::Incomplete => break,
                Next::Other(length) => self.passing = length,
                Next::Block(mut block) => {
                    if self.disarm(&mut block)? {
                        block.write(&mut out);
                        rest = &rest[block.length..];
                    } else {
                        self.passing = block.length;
                    }
                }
            }
        }
        if !rest.is_empty() {
            held.drain(..held.len() - rest.len());
            self.held = held;
        }
        Ok(out)
    }

    /// The true target of a stream that the crate has opened, if it was set aside.
    pub fn take(&mut self, stream: u32) -> Option<Rc<[u8]>> {
        let own = self.set_aside.iter().find(|(other, _)| *other == stream).map(|(_, it)| it.clone());
        // Streams open in order, so the crate has refused any earlier one.
        self.set_aside.retain(|(other, _)| *other > stream);
        own
    }

    /// Sets its target aside if need be, and returns whether that has changed the block.
    fn disarm(&mut self, block: &mut Block) -> Result<bool, TooManyTargets> {
        let start = if block.first.flags & PRIORITY == 0 { 0 } else { PRIORITY_LENGTH };
        let mut rest = block.payload.get(start..).unwrap_or_default();
        let (mut target, mut change) = (None, None);
        while let Some(item) = hpack::next_item(&mut rest) {
            match item {
                Item::TableSize => {}
                Item::Indexed(index) => target = target.or_else(|| self.look_up(index)),
                Item::Literal { name, value, joins_table } => {
                    let mut found: Option<Rc<[u8]>> = None;
                    if target.is_none() && PATH_INDICES.contains(&name) {
                        found = value.decode().filter(|path| would_be_refused(path)).map(Rc::from);
                    }
                    if let Some(path) = &found {
                        let end = block.payload.len() - rest.len();
                        change = Some((end - value.encoded_length..end, stand_in(path)));
                        target = found.clone();
                    }
                    if joins_table {
                        self.add_entry(found);
                    }
                }
            }
        }
        // Trailers must not change a request's target.
        if block.first.stream > self.last_stream {
            self.last_stream = block.first.stream;
            if let Some(target) = target {
                self.set_aside.push((self.last_stream, target));
                let bytes: usize = self.set_aside.iter().map(|(_, it)| it.len()).sum();
                if self.set_aside.len() > MOST_SET_ASIDE || bytes > MOST_BYTES_SET_ASIDE {
                    return Err(TooManyTargets);
                }
            }
        }
        let Some((span, path)) = change else { return Ok(false) };
        block.payload.splice(span, hpack::encode_literal(&path));
        Ok(true)
    }

    fn add_entry(&mut self, target: Option<Rc<[u8]>>) {
        self.entries += 1;
        if self.in_table.front().is_some_and(|(number, _)| number + MOST_ENTRIES <= self.entries) {
            self.in_table.pop_front();
        }
        if let Some(target) = target.filter(|it| it.len() <= TABLE_SIZE) {
            self.in_table.push_back((self.entries, target));
        }
    }

    /// The newest entry has the first index. The crate refuses the index of one that has left the table.
    fn look_up(&self, index: usize) -> Option<Rc<[u8]>> {
        let wanted = self.entries.checked_sub(index.checked_sub(FIRST_DYNAMIC_INDEX)?)?;
        let at = self.in_table.binary_search_by_key(&wanted, |(number, _)| *number).ok()?;
        Some(self.in_table[at].1.clone())
    }
}

impl Frame {
    fn read(bytes: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, stream @ ..] = bytes.first_chunk::<FRAME_HEAD>()?;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        Some(Self { length, kind, flags, stream: u32::from_be_bytes(stream) & 0x7fff_ffff })
    }
}

impl Block {
    fn write(&self, out: &mut Vec<u8>) {
        let (mut kind, mut flags) = (HEADERS, self.first.flags & !(PADDED | END_HEADERS));
        let mut pieces = self.payload.chunks(LONGEST_FRAME).peekable();
        while let Some(piece) = pieces.next() {
            if pieces.peek().is_none() {
                flags |= END_HEADERS;
            }
            out.extend(&(piece.len() as u32).to_be_bytes()[1..]);
            out.extend([kind, flags]);
            out.extend(self.first.stream.to_be_bytes());
            out.extend(piece);
            kind = CONTINUATION;
            flags = 0;
        }
    }
}

fn next(bytes: &[u8], longest_block: usize) -> Next {
    let Some(first) = Frame::read(bytes) else { return Next::Incomplete };
    if first.kind != HEADERS {
        return Next::Other(FRAME_HEAD + first.length);
    }
    let (mut pieces, mut length) = (Vec::new(), 0);
    loop {
        let Some(frame) = Frame::read(&bytes[length..]) else { return Next::Incomplete };
        let start = length + FRAME_HEAD;
        length = start + frame.length;
        let belongs = pieces.is_empty() || frame.kind == CONTINUATION && frame.stream == first.stream;
        if !belongs || frame.length > LONGEST_FRAME || length > longest_block || pieces.len() == MOST_FRAMES {
            return ALL_THE_REST;
        }
        let Some(piece) = bytes.get(start..length) else { return Next::Incomplete };
        pieces.push(piece);
        if frame.flags & END_HEADERS != 0 {
            break;
        }
    }
    if first.flags & PADDED != 0 {
        let Some(unpadded) = without_padding(pieces[0]) else { return ALL_THE_REST };
        pieces[0] = unpadded;
    }
    Next::Block(Block { first, payload: pieces.concat(), length })
}

fn without_padding(payload: &[u8]) -> Option<&[u8]> {
    let (&padding, rest) = payload.split_first()?;
    rest.get(..rest.len().checked_sub(padding.into())?)
}

fn is_refused_byte(byte: &u8) -> bool {
    b"\"<>`".contains(byte)
}

fn would_be_refused(target: &[u8]) -> bool {
    target.iter().any(is_refused_byte) || str::from_utf8(target).is_err()
}

/// Spaces and control characters stay, and are still refused.
fn stand_in(target: &[u8]) -> Vec<u8> {
    target.iter().map(|byte| if is_refused_byte(byte) || !byte.is_ascii() { b'_' } else { *byte }).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ODD: &[u8] = b"/?q=\"a\"";

    fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    }

    fn path(target: &[u8]) -> Vec<u8> {
        [vec![0x44], hpack::encode_literal(target)].concat()
    }

    fn after_the_preface() -> Targets {
        let mut targets = Targets::new(1 << 16);
        targets.filter(&[0; PREFACE_LENGTH]).unwrap();
        targets
    }

    #[test]
    fn padding_a_priority_and_a_continuation_do_not_hide_a_target() {
        let (mut targets, field) = (after_the_preface(), path(ODD));
        let first = [&[2][..], b"prior", &field[..3], &[0, 0]].concat();
        let input =
            [frame(HEADERS, PADDED | PRIORITY, 1, &first), frame(CONTINUATION, END_HEADERS, 1, &field[3..])];
        let expected = [&b"prior"[..], &path(b"/?q=_a_")].concat();
        assert_eq!(
            targets.filter(&input.concat()).unwrap(),
            frame(HEADERS, PRIORITY | END_HEADERS, 1, &expected)
        );
        assert_eq!(targets.take(1).as_deref(), Some(ODD));
    }

    #[test]
    fn trailers_do_not_change_the_target() {
        let mut targets = after_the_preface();
        for target in [b"/public", ODD] {
            targets.filter(&frame(HEADERS, END_HEADERS, 1, &path(target))).unwrap();
        }
        assert_eq!(targets.take(1), None);
    }

    #[test]
    fn targets_of_streams_that_never_open_are_bounded() {
        let mut targets = after_the_preface();
        let mut request = frame(HEADERS, END_HEADERS, 0, &path(ODD));
        let taken = (1..5000_u32).take_while(|stream| {
            request[5..FRAME_HEAD].copy_from_slice(&stream.to_be_bytes());
            targets.filter(&request).is_ok()
        });
        assert_eq!(taken.count(), MOST_SET_ASIDE);
    }

    fn any_frame() -> impl Strategy<Value = Vec<u8>> {
        let item = prop_oneof![Just(path(ODD)), Just(vec![0xbe]), prop::collection::vec(any::<u8>(), 0..12)];
        let kind = prop::sample::select(vec![0, HEADERS, HEADERS, CONTINUATION]);
        (kind, any::<u8>(), 0..4_u8, prop::collection::vec(item, 0..4))
            .prop_map(|(kind, flags, stream, items)| frame(kind, flags, stream, &items.concat()))
    }

    proptest! {
        #[test]
        fn any_frames_give_the_same_however_they_are_split(
            frames in prop::collection::vec(any_frame(), 0..8),
            size in 1..20_usize,
        ) {
            let run = |size: usize| {
                let mut targets = after_the_preface();
                let out: Vec<_> = frames.concat().chunks(size).flat_map(|it| targets.filter(it).unwrap()).collect();
                (out, targets.set_aside)
            };
            prop_assert_eq!(run(size), run(usize::MAX));
        }
    }
}
