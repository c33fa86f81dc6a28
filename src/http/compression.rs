//! Which responses are compressed, by what, and what that does to their heads.

use super::syntax::{bare, elements, lists, parse};
use super::{RequestHead, ResponseHead, push_field};

/// Less fits one packet anyway.
const SMALLEST: u64 = 1024;
const OTHER_TYPES: [&[u8]; 8] = [
    b"application/json",
    b"application/javascript",
    b"application/xml",
    b"application/wasm",
    b"font/ttf",
    b"font/otf",
    b"image/x-icon",
    b"image/vnd.microsoft.icon",
];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Coding {
    Zstd,
    Gzip,
}

/// For a response that some clients get compressed.
#[derive(Debug)]
pub struct Plan {
    /// None if this client does not.
    pub coding: Option<Coding>,
    pub fields: Vec<u8>,
    /// As the app has declared it.
    pub length: Option<u64>,
}

impl Coding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        }
    }
}

/// None if the response is left alone. `whole` is the body's length, if all of it is here.
pub fn plan(request: &RequestHead, head: &ResponseHead<'_>, whole: Option<u64>) -> Option<Plan> {
    if !is_compressible(head.value("content-type")?)
        || matches!(head.status, ..200 | 204 | 206 | 304)
        || ["content-encoding", "content-range", "content-digest"]
            .iter()
            .any(|name| head.value(name).is_some())
        || head.values("cache-control").any(|list| lists(list, b"no-transform"))
        || head.is_event_stream()
    {
        return None;
    }
    // What is not valid goes on as it is, to be refused.
    let declared = head.checked_reason().and_then(|_| head.message_fields(|_, _| {})).ok()?;
    let is_head = request.method() == "HEAD";
    let length = head.content_length(&declared, whole, is_head);
    if declared.chunked
        || length.is_some_and(|length| length < SMALLEST || !is_head && whole.is_some_and(|it| it != length))
    {
        return None;
    }
    let coding = [Coding::Zstd, Coding::Gzip].into_iter().find(|coding| accepts(request, coding.name()));
    let coding = coding.filter(|_| !is_head && !may_be_forged(request));
    let mut fields = head.fields.to_vec();
    if let Some(coding) = coding {
        fields = head.fields_without(&["content-length", "accept-ranges", "etag"]);
        push_field(&mut fields, "Content-Encoding", coding.name());
        // No two compressions have the same bytes.
        for tag in head.values("etag") {
            push_field(&mut fields, "ETag", [b"W/", tag.strip_prefix(b"W/").unwrap_or(tag)].concat());
        }
    }
    if !head.values("vary").any(|list| lists(list, b"accept-encoding") || lists(list, b"*")) {
        push_field(&mut fields, "Vary", "Accept-Encoding");
    }
    Some(Plan { coding, fields, length })
}

pub fn is_compressible(content_type: &[u8]) -> bool {
    let kind = bare(content_type).to_ascii_lowercase();
    kind.starts_with(b"text/")
        || kind.ends_with(b"+json")
        || kind.ends_with(b"+xml")
        || OTHER_TYPES.contains(&&kind[..])
}

/// Only a coding that the client names counts, and not one that `*` stands for.
pub fn accepts(request: &RequestHead, coding: &str) -> bool {
    let mut offers = request.values(b"accept-encoding").flat_map(elements);
    offers.find(|offer| bare(offer).eq_ignore_ascii_case(coding.as_bytes())).is_some_and(|offer| {
        let weight = offer
            .iter()
            .rposition(|&byte| byte == b'=')
            .and_then(|at| parse::<f32>(offer[at + 1..].trim_ascii()));
        weight != Some(0.0)
    })
}

/// Another site has made the browser send it, with the user's credentials. BREACH needs thousands of these.
fn may_be_forged(request: &RequestHead) -> bool {
    let has = |name: &[u8]| request.values(name).next().is_some();
    request.values(b"sec-fetch-site").any(|site| site == b"cross-site")
        && (has(b"cookie") || has(b"authorization"))
}
