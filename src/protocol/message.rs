//! What the messages of both channels have in common.

pub const VERSION: u32 = 1;

/// Well under the 208 KiB that a socket buffers by default.
pub const MAX_MESSAGE: usize = 160 * 1024;

#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the message is cut short")]
    Short,
    #[error("`{0}` is missing or not valid")]
    Key(&'static str),
}

/// Splits NUL-terminated strings.
pub fn strings(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(0, block).map(move |end| &block[std::mem::replace(&mut start, end + 1)..end])
}
