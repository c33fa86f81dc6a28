//! Which responses are compressed, by what, and what that does to their heads.

use std::cmp::Reverse;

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
    if head.status == 304 {
        return plan_not_modified(request, head);
    }
    if !is_compressible(head.value("content-type")?)
        || matches!(head.status, ..200 | 204 | 206)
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
    let coding = coding_for(request);
    let mut fields = head.fields.to_vec();
    if let Some(coding) = coding {
        fields = head.fields_without(&["content-length", "accept-ranges", "etag"]);
        push_field(&mut fields, "Content-Encoding", coding.name());
        for tag in head.values("etag") {
            push_field(&mut fields, "ETag", weak(tag));
        }
    }
    add_vary(&mut fields, head);
    Some(Plan { coding, fields, length })
}

/// The fields of a 304 for a file of this length, with the ETag and the Vary that its 200 would have (RFC 9110, section 15.4.5).
pub fn file_not_modified(request: &RequestHead, fields: Vec<u8>, length: u64) -> Vec<u8> {
    let whole = ResponseHead { status: 200, reason: b"", fields: &fields };
    match plan(request, &whole, Some(length)) {
        Some(plan) => ResponseHead { fields: &plan.fields, ..whole }.fields_without(&["content-encoding"]),
        None => fields,
    }
}

/// An app's 304 does not tell whether its 200 would be compressed. The client's copy does, by its weak tag.
fn plan_not_modified(request: &RequestHead, head: &ResponseHead<'_>) -> Option<Plan> {
    let tag = weak(head.value("etag")?);
    let mut held = request.values(b"if-none-match").flat_map(elements);
    if coding_for(request).is_none() || !held.any(|other| other == tag) {
        return None;
    }
    let mut fields = head.fields_without(&["content-length", "etag"]);
    push_field(&mut fields, "ETag", tag);
    add_vary(&mut fields, head);
    Some(Plan { coding: None, fields, length: None })
}

/// No two compressions have the same bytes.
fn weak(tag: &[u8]) -> Vec<u8> {
    [b"W/", tag.strip_prefix(b"W/").unwrap_or(tag)].concat()
}

fn add_vary(fields: &mut Vec<u8>, head: &ResponseHead<'_>) {
    if !head.values("vary").any(|list| lists(list, b"accept-encoding") || lists(list, b"*")) {
        push_field(fields, "Vary", "Accept-Encoding");
    }
}

fn coding_for(request: &RequestHead) -> Option<Coding> {
    if request.method() == "HEAD" || may_be_forged(request) {
        return None;
    }
    preferred(request, &[Coding::Zstd, Coding::Gzip], |coding| coding.name()).first().copied()
}

pub fn is_compressible(content_type: &[u8]) -> bool {
    let kind = bare(content_type).to_ascii_lowercase();
    kind.starts_with(b"text/")
        || kind.ends_with(b"+json")
        || kind.ends_with(b"+xml")
        || OTHER_TYPES.contains(&&kind[..])
}

/// Those of `offers` that the client likes at least as much as no coding, its favourite first (RFC 9110, section 12.5.3).
/// Equals keep their order. Only a coding that the client names counts, and not one that `*` stands for.
pub fn preferred<T: Copy>(request: &RequestHead, offers: &[T], name: fn(T) -> &'static str) -> Vec<T> {
    let least = weight(request, "identity").or_else(|| weight(request, "*")).unwrap_or(0).max(1);
    let weight_of = |offer: &T| weight(request, name(*offer)).unwrap_or(0);
    let mut liked: Vec<_> = offers.iter().copied().filter(|offer| weight_of(offer) >= least).collect();
    liked.sort_by_key(|offer| Reverse(weight_of(offer)));
    liked
}

/// In thousandths. None if the client does not name it.
fn weight(request: &RequestHead, coding: &str) -> Option<u16> {
    let mut named = request.values(b"accept-encoding").flat_map(elements);
    let element = named.find(|element| bare(element).eq_ignore_ascii_case(coding.as_bytes()))?;
    let weight = memchr::memrchr(b'=', element).and_then(|at| parse::<f32>(element[at + 1..].trim_ascii()));
    Some((weight.unwrap_or(1.0).min(1.0) * 1000.0).round() as u16)
}

/// Another site has made the browser send it, with the user's credentials. BREACH needs thousands of these.
fn may_be_forged(request: &RequestHead) -> bool {
    let has = |name: &[u8]| request.values(name).next().is_some();
    request.values(b"sec-fetch-site").any(|site| site == b"cross-site")
        && (has(b"cookie") || has(b"authorization"))
}
