//! Tells a path's values from its fixed words, by their look.

use std::borrow::Cow;

use super::token::is_token;

pub const NAME: &str = ":name";
const ID: &str = ":id";
/// Stands for all segments past [`DEEPEST`].
const REST: &str = ":rest";

const DEEPEST: usize = 8;
const LONGEST_WORD: usize = 40;
/// A word with digits that is longer than this is a slug or a token, and not a `v2` or an `oauth2`.
const LONGEST_NUMBERED_WORD: usize = 7;
/// These choose a format. Any other extension below the top marks a file's name.
const FORMATS: [&str; 8] = ["html", "json", "xml", "atom", "rss", "csv", "pdf", "js"];

pub fn segments(path: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    let parts = path.split(|&byte| byte == b'/').filter(|part| !part.is_empty());
    parts.take(DEEPEST + 1).enumerate().map(|(depth, part)| match str::from_utf8(part) {
        _ if depth == DEEPEST => REST.into(),
        Ok(text) if part.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte)) => {
            shape(text, depth)
        }
        _ => NAME.into(),
    })
}

fn shape(segment: &str, depth: usize) -> Cow<'_, str> {
    let (stem, extension) = match segment.rsplit_once('.') {
        Some((stem, extension)) if !stem.is_empty() && extension.len() <= 5 => (stem, Some(extension)),
        _ => (segment, None),
    };
    let format = extension.filter(|extension| FORMATS.contains(extension));
    let value = match () {
        () if extension.is_some() && format.is_none() && depth > 0 => NAME,
        () if is_id(stem) => ID,
        () if stem.len() > LONGEST_WORD => NAME,
        () if is_token(stem) => ID,
        () => return segment.into(),
    };
    format.map_or(value.into(), |format| format!("{value}.{format}").into())
}

fn is_id(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    // A title with its number, as slugs often are.
    let is_numbered = word.rsplit_once(['-', '_']).is_some_and(|(_, end)| end.parse::<u64>().is_ok());
    is_numbered || digits == word.len() || digits > 1 && word.len() > LONGEST_NUMBERED_WORD
}

/// Whether a path may name one user's secret, or one user. A number or a title does not.
pub fn may_hold_secret(path: &str) -> bool {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let is_code = |word: &str| {
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        digits > 1 && digits < word.len() && word.len() > LONGEST_NUMBERED_WORD
    };
    path.contains(['@', ';', '='])
        || path.split(['/', '.', ':']).any(|part| part.is_ascii() && is_token(part))
        || path.split(|character: char| !character.is_ascii_alphanumeric()).any(is_code)
}
