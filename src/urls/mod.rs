//! Requests as users list them: in a flag, a setting, a file of URLs or an access log.

pub mod file;
mod pages;
pub mod parse;
mod request;

pub use pages::Pages;
pub use request::{Payload, Request};

/// What a line of a file says. `None` if it is blank or a comment.
pub fn content(line: &str) -> Option<&str> {
    Some(line.trim_matches(is_invisible)).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// White space, byte-order marks (joined files have several), zero-width spaces, and the NULs that
/// rotating a log by truncation leaves.
fn is_invisible(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}' | '\0' | '\u{1a}')
}
