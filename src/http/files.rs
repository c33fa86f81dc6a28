//! Which file a request may ask for, and what it gets of one: all, a range, or word that its copy will do.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http_range_header::{RangeUnsatisfiableError, parse_range_header};
use percent_encoding::percent_decode;

use super::syntax::elements;
use super::{RequestHead, push_field};

const INDEX: &str = "index.html";
const WELL_KNOWN: &[u8] = b".well-known";
/// What `mime_guess` lacks, or has under a name that is no longer the registered one.
const NEWER_TYPES: [(&str, &str); 7] = [
    ("cjs", "text/javascript"),
    ("mjs", "text/javascript"),
    ("map", "application/json"),
    ("m4a", "audio/mp4"),
    ("otf", "font/otf"),
    ("woff", "font/woff"),
    ("zst", "application/zstd"),
];

/// What tells one state of a file from another.
#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub length: u64,
    pub modified: SystemTime,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub fields: Vec<u8>,
    /// Of the file, to send.
    pub range: Range<u64>,
}

/// The file that `path` names under `prefix`. None if it names nothing that may be served.
pub fn relative_path(path: &[u8], prefix: &str) -> Option<PathBuf> {
    let mut relative = PathBuf::new();
    let mut segments =
        path.strip_prefix(prefix.as_bytes())?.strip_prefix(b"/")?.split(|&byte| byte == b'/').peekable();
    while let Some(segment) = segments.next() {
        match &percent_decode(segment).collect::<Vec<_>>()[..] {
            [] if segments.peek().is_none() => relative.push(INDEX),
            name if name.is_empty() || name.contains(&b'/') || name.contains(&0) => return None,
            name => relative.push(OsStr::from_bytes(name)),
        }
    }
    (!has_dotfile(&relative)).then_some(relative)
}

/// Whether any part of it starts with a dot, `.well-known` aside.
pub fn has_dotfile(relative: &Path) -> bool {
    relative
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b'/')
        .any(|name| name.starts_with(b".") && name != WELL_KNOWN)
}

/// The headers of a static file of this media type.
pub fn fields_for(kind: &str, never_changes: bool) -> Vec<u8> {
    let mut fields = Vec::with_capacity(256);
    let charset = if kind.starts_with("text/") { "; charset=utf-8" } else { "" };
    push_field(&mut fields, "Content-Type", [kind, charset].concat());
    let caching = if never_changes { "public, max-age=31536000, immutable" } else { "no-cache" };
    push_field(&mut fields, "Cache-Control", caching);
    fields
}

pub fn media_type(name: &Path) -> &'static str {
    let extension = name.extension().and_then(OsStr::to_str).unwrap_or_default();
    match NEWER_TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension)) {
        Some((_, kind)) => kind,
        None => mime_guess::from_ext(extension).first_raw().unwrap_or("application/octet-stream"),
    }
}

/// Weighs the request's conditions and range (RFC 9110, section 13.2.2), and adds to `fields`.
/// `now` is since the Unix epoch.
pub fn answer(request: &RequestHead, version: Version, now: Duration, mut fields: Vec<u8>) -> Answer {
    let since_epoch = version.modified.duration_since(UNIX_EPOCH).unwrap_or_default();
    // A date has whole seconds. One in the future would pass for newer than the file's next versions.
    let modified = UNIX_EPOCH + Duration::from_secs(since_epoch.min(now).as_secs());
    let tag = format!("\"{:x}-{:x}\"", since_epoch.as_micros(), version.length);
    let text = |name: &str| str::from_utf8(request.values(name.as_bytes()).next()?).ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let lists_tag = |name: &str, weak: &[u8]| {
        let mut tags = request.values(name.as_bytes()).flat_map(elements).peekable();
        tags.peek()?;
        Some(tags.any(|other| other == b"*" || other.strip_prefix(weak).unwrap_or(other) == tag.as_bytes()))
    };
    let may_range = text("if-range").is_none_or(|same| same == tag || date("if-range") == Some(modified));

    let (status, range) = if !lists_tag("if-match", b"")
        .unwrap_or_else(|| date("if-unmodified-since").is_none_or(|date| modified <= date))
    {
        (412, 0..0)
    } else if lists_tag("if-none-match", b"W/")
        .unwrap_or_else(|| date("if-modified-since").is_some_and(|date| modified <= date))
    {
        (304, 0..0)
    } else {
        let asked = text("range").filter(|_| may_range && request.method() == "GET");
        asked.and_then(|asked| range_of(asked, version.length)).unwrap_or((200, 0..version.length))
    };
    match status {
        206 => push_field(
            &mut fields,
            "Content-Range",
            format!("bytes {}-{}/{}", range.start, range.end - 1, version.length),
        ),
        412 => fields.clear(),
        416 => fields = format!("Content-Range\0bytes */{}\0", version.length).into_bytes(),
        _ => {}
    }
    if status != 304 {
        push_field(&mut fields, "Content-Length", itoa::Buffer::new().format(range.end - range.start));
    }
    push_field(&mut fields, "ETag", &tag);
    push_field(&mut fields, "Last-Modified", httpdate::fmt_http_date(modified));
    push_field(&mut fields, "Accept-Ranges", "bytes");
    Answer { status, fields, range }
}

/// None for several ranges or a header that cannot be read, which get the whole file.
fn range_of(header: &str, length: u64) -> Option<(u16, Range<u64>)> {
    match parse_range_header(header).ok().filter(|_| !header.contains(',') && length > 0)?.validate(length) {
        Ok(ranges) => ranges.first().map(|range| (206, *range.start()..range.end() + 1)),
        Err(RangeUnsatisfiableError::Unsatisfiable) => Some((416, 0..0)),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_leaves_the_root_or_names_a_dotfile() {
        let refused = [
            "/s/../a",
            "/s/%2e%2E/a",
            "/s/a/./b",
            "/s/a%2f..%2fb",
            "/s//etc/passwd",
            "/s/%2fetc",
            "/s/a%00",
            "/s/.env",
            "/s/a/%2egit/config",
            "/s/.well-known/../.env",
            "/sa",
            "/s",
            "*",
        ];
        for path in refused {
            assert_eq!(relative_path(path.as_bytes(), "/s"), None, "{path}");
        }
        let served =
            [("/s/a%20b/c..d", "a b/c..d"), ("/s/", "index.html"), ("/s/.well-known/a", ".well-known/a")];
        for (path, file) in served {
            assert_eq!(relative_path(path.as_bytes(), "/s"), Some(file.into()));
        }
    }
}
