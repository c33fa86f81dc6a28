//! Poll tokens: from the low bits up, a kind of socket, its slot, and a serial number.

use mio::Token;

/// Poll tokens below this belong to the front.
pub const TOKEN_LIMIT: usize = 1 << (usize::BITS - 1);

const KIND_BITS: u32 = 2;
const SLOT_BITS: u32 = 24;

#[derive(Clone, Copy)]
pub enum Kind {
    Listener = 0,
    Connection = 1,
    /// The app's side of a hijacked connection.
    Tunnel = 2,
}

/// The serial number tells a socket from the one that had its slot before, whose events may still
/// be on their way.
pub fn token(kind: Kind, slot: usize, serial: u64) -> Token {
    Token((((serial as usize) << SLOT_BITS | slot) << KIND_BITS | kind as usize) % TOKEN_LIMIT)
}

pub fn is_listener(token: Token) -> bool {
    token.0 % (1 << KIND_BITS) == Kind::Listener as usize
}

pub fn slot(token: Token) -> usize {
    (token.0 >> KIND_BITS) % (1 << SLOT_BITS)
}
