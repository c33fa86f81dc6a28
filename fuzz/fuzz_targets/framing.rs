//! Requests are read alike however their bytes are split, and keep the promises made to workers.
//! The same bytes then stand for a response that an app has chunked.
#![no_main]

#[path = "../../src/front/tests/requests/transcript.rs"]
mod transcript;

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use refork::front::proxy_header;
use refork::http::h1::{BodyLength, Encoder, Part, Reader, Terms, Version};
use refork::http::{Peer, Rejection, RequestHead, ResponseHead, Settings};
use refork::protocol::{Frame, MAX_MESSAGE, RequestMessage, room_for_body};
use transcript::transcribe;

static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::default);

fuzz_target!(|data: &[u8]| {
    let [split, choice, input @ ..] = data else { return };
    let mut settings = DEFAULTS.clone();
    if choice & 1 != 0 {
        let limits = &mut settings.limits;
        (limits.request_line, limits.headers, limits.header_count, limits.body) = (32, 96, 4, 16);
    }
    settings.trusted.unix = choice & 2 != 0;
    settings.underscore_headers = vec!["x_a".into(), "content_length".into()];

    let pieces = input.chunks(usize::from(*split) + 1);
    let whole = transcribe([input], Peer::default(), false, &settings);
    assert_eq!(transcribe(pieces.clone(), Peer::default(), false, &settings), whole);
    assert_eq!(unchunk(pieces), unchunk([input]));
});

fn unchunk<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let mut response = Encoder::new(Terms { version: Version::Http10, ..Terms::default() });
    let head = ResponseHead { status: 200, reason: b"", fields: b"transfer-encoding\0chunked\0" };
    let mut out = Vec::new();
    response.head(head, b"", false, "now", &mut out).expect("the head is valid");
    pieces.into_iter().try_for_each(|piece| response.body(piece, false, &mut out)).ok()?;
    response.body(b"", true, &mut out).ok()?;
    Some(out)
}
