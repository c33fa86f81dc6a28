//! Websockets (RFC 6455) for apps that deal in whole messages: the handshake, and then a [`Session`].

mod reader;
mod session;

pub use session::{End, Session};
use tungstenite::handshake::derive_accept_key;

use super::syntax::{elements, lists, pairs};
use super::{BadResponse, RequestHead, ResponseHead, push_field};

/// The app's own would contradict the handshake.
const SERVERS_FIELDS: [&[u8]; 6] = [
    b"upgrade",
    b"connection",
    b"content-length",
    b"transfer-encoding",
    b"sec-websocket-accept",
    b"sec-websocket-extensions",
];

pub fn is_asked_for(head: &RequestHead, protocol: &str) -> bool {
    let has = |name, token| head.values(name).any(|list| lists(list, token));
    has(b"upgrade", b"websocket") && has(b"connection", b"upgrade") && protocol == "HTTP/1.1"
}

/// The answer to a request that asks for a websocket, and is no valid handshake.
pub fn refusal(head: &RequestHead) -> Option<(ResponseHead<'static>, String)> {
    if head.method() != "GET" {
        Some(ResponseHead::error_page(400, "a websocket is opened with GET"))
    } else if !head.values(b"sec-websocket-version").eq([b"13"]) {
        let (page, body) = ResponseHead::error_page(426, "only version 13 of websockets is supported");
        let fields = b"Content-Type\0text/plain; charset=utf-8\0Sec-WebSocket-Version\x0013\0";
        Some((ResponseHead { fields, ..page }, body))
    } else if key(head).is_none() {
        Some(ResponseHead::error_page(400, "a websocket needs one valid Sec-WebSocket-Key"))
    } else {
        None
    }
}

/// The fields of the 101 response, given the app's.
pub fn acceptance(request: &RequestHead, own: &[u8]) -> Result<Vec<u8>, BadResponse> {
    let key =
        key(request).ok_or_else(|| BadResponse("it accepts a websocket that nobody asked for".into()))?;
    let accept = derive_accept_key(key);
    let mut fields =
        format!("Upgrade\0websocket\0Connection\0Upgrade\0Sec-WebSocket-Accept\0{accept}\0").into_bytes();
    for (name, value) in pairs(own) {
        let is_offered = || request.values(name).flat_map(elements).any(|offer| offer == value);
        if name.eq_ignore_ascii_case(b"sec-websocket-protocol") && !is_offered() {
            let subprotocol = value[..value.len().min(100)].escape_ascii();
            return Err(BadResponse(format!("the client did not offer the subprotocol \"{subprotocol}\"")));
        }
        if !SERVERS_FIELDS.iter().any(|field| name.eq_ignore_ascii_case(field)) {
            push_field(&mut fields, name, value);
        }
    }
    Ok(fields)
}

/// Sixteen bytes in Base64.
fn key(head: &RequestHead) -> Option<&[u8]> {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let is_valid = |key: &&[u8]| key.len() == 24 && key.ends_with(b"==") && key[..22].iter().all(is_digit);
    let mut keys = head.values(b"sec-websocket-key");
    keys.next().filter(is_valid).filter(|_| keys.next().is_none())
}

#[cfg(test)]
mod tests;
