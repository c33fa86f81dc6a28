//! As much of HPACK (RFC 7541) as it takes to find one field in a header block. The `h2` crate keeps its own private.

use std::sync::LazyLock;

/// Of each byte's Huffman code, and last of the end mark's (appendix B). The code is canonical, so these define it.
const CODE_LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28, 28, 28,
    28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5, 5, 6, 6, 6, 6, 6,
    6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 8, 7,
    8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6, 6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7,
    15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24,
    23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23,
    23, 21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26,
    26, 26, 27, 27, 26, 24, 25, 19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20,
    21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27,
    27, 27, 26, 30,
];
const LONGEST_CODE: usize = 30;

/// How many codes have each length, and the symbols in the order of their codes.
static CODES: LazyLock<([u32; LONGEST_CODE + 1], Vec<usize>)> = LazyLock::new(|| {
    let mut counts = [0; LONGEST_CODE + 1];
    for length in CODE_LENGTHS {
        counts[usize::from(length)] += 1;
    }
    let mut symbols: Vec<_> = (0..CODE_LENGTHS.len()).collect();
    symbols.sort_by_key(|&symbol| CODE_LENGTHS[symbol]);
    (counts, symbols)
});

/// One item of a header block (section 6).
pub enum Item<'a> {
    Indexed(usize),
    Literal {
        /// In the tables, or 0 for a name that is spelt out.
        name: usize,
        value: Literal<'a>,
        joins_table: bool,
    },
    TableSize,
}

pub struct Literal<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
    /// With its length.
    pub encoded_length: usize,
}

impl Literal<'_> {
    pub fn decode(&self) -> Option<Vec<u8>> {
        if self.is_huffman { decode_huffman(self.bytes) } else { Some(self.bytes.to_vec()) }
    }
}

/// Takes it off `block`. None if it is cut short.
pub fn next_item<'a>(block: &mut &'a [u8]) -> Option<Item<'a>> {
    let (bits, joins_table) = match block.first()? {
        0x80.. => return Some(Item::Indexed(integer(block, 7)?)),
        0x40.. => (6, true),
        0x20.. => return integer(block, 5).map(|_| Item::TableSize),
        _ => (4, false),
    };
    let name = integer(block, bits)?;
    if name == 0 {
        literal(block)?;
    }
    Some(Item::Literal { name, value: literal(block)?, joins_table })
}

/// With no Huffman coding.
pub fn encode_literal(bytes: &[u8]) -> Vec<u8> {
    let mut encoded = vec![bytes.len().min(0x7f) as u8];
    if let Some(mut rest) = bytes.len().checked_sub(0x7f) {
        while rest >= 0x80 {
            encoded.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        encoded.push(rest as u8);
    }
    encoded.extend(bytes);
    encoded
}

/// It starts in the lowest `bits` of the first byte (section 5.1).
fn integer(block: &mut &[u8], bits: u32) -> Option<usize> {
    let mask = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first()?) & mask;
    if number < mask {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn literal<'a>(block: &mut &'a [u8]) -> Option<Literal<'a>> {
    let (before, is_huffman) = (block.len(), *block.first()? >= 0x80);
    let length = integer(block, 7)?;
    let bytes = block.split_off(..length)?;
    Some(Literal { bytes, is_huffman, encoded_length: before - block.len() })
}

fn decode_huffman(bytes: &[u8]) -> Option<Vec<u8>> {
    let (counts, symbols) = &*CODES;
    let mut decoded = Vec::with_capacity(2 * bytes.len());
    // The bits so far, the first code of that length, and how many codes are shorter.
    let (mut code, mut length, mut first, mut shorter) = (0, 0, 0, 0);
    for bit in bytes.iter().flat_map(|byte| (0..8).rev().map(move |at| u32::from(byte >> at & 1))) {
        code = code << 1 | bit;
        length += 1;
        let count = *counts.get(length)?;
        if code < first + count {
            decoded.push(u8::try_from(symbols[(shorter + code - first) as usize]).ok()?);
            (code, length, first, shorter) = (0, 0, 0, 0);
        } else {
            first = (first + count) << 1;
            shorter += count;
        }
    }
    // What fills the last byte is all ones.
    (length < 8 && code == (1 << length) - 1).then_some(decoded)
}
