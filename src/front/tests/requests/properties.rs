use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::http::ResponseHead;
use crate::http::h1::{Encoder, Version};

const GET: Terms = Terms { version: Version::Http11, head_only: false, keep_alive: true };

/// A valid request, as its bytes and its body.
fn request() -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    let header = "(X-[a-c]|Cookie|X-Forwarded-For|Forwarded|X_A|Proxy): [ -~]{0,12}\r\n";
    let chunks = vec(vec(any::<u8>(), 1..20), 0..4);
    ("(GET|HEAD|POST) /[!-~]{0,12}", vec(header, 0..5), chunks, any::<bool>()).prop_map(
        |(start, headers, chunks, chunked)| {
            let body = chunks.concat();
            let mut bytes = format!("{start} HTTP/1.1\r\nHost: h\r\n{}", headers.concat()).into_bytes();
            if chunked {
                bytes.extend(b"Transfer-Encoding: chunked\r\n\r\n");
                for chunk in &chunks {
                    bytes.extend([format!("{:x};e\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
                }
                bytes.extend(b"0\r\nA: b\r\n\r\n");
            } else {
                bytes.extend([format!("Content-Length: {}\r\n\r\n", body.len()).as_bytes(), &body].concat());
            }
            (bytes, body)
        },
    )
}

fn noise() -> impl Strategy<Value = u8> {
    prop_oneof![any::<u8>(), proptest::sample::select(&b"\r\n\0 :;0f"[..])]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn pipelined_requests_keep_their_own_bodies(requests in vec(request(), 1..5), size in 1..50_usize) {
        let (inputs, bodies): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let transcript = Case::new().run(inputs.concat().chunks(size));
        prop_assert_eq!(transcript.rejection, None);
        prop_assert_eq!(transcript.requests.into_iter().map(|request| request.body).collect::<Vec<_>>(), bodies);
    }

    #[test]
    fn damaged_input_is_read_alike_however_it_is_split(
        requests in vec(request(), 1..4),
        damage in vec((any::<Index>(), noise()), 0..4),
        proxied: bool,
        limit in 20..200_usize,
        size in 1..50_usize,
    ) {
        let mut input = if proxied { b"PROXY TCP4 192.0.2.7 192.0.2.1 1 2\r\n".to_vec() } else { Vec::new() };
        input.extend(requests.into_iter().flat_map(|(bytes, _)| bytes));
        for (place, byte) in damage {
            *place.get_mut(&mut input) = byte;
        }
        let limited = Case::limited(|limits| {
            (limits.request_line, limits.headers, limits.body) = (limit / 2, limit, limit as u64 / 3);
        });
        let case = Case { proxied, ..limited };
        prop_assert_eq!(case.run(input.chunks(size)), case.run([&input[..]]));
    }

    #[test]
    fn a_streamed_body_survives_its_framing_and_a_probe(pieces in vec(vec(any::<u8>(), 0..40), 1..6), probe: Index) {
        let (mut response, mut out) = (Encoder::new(GET), Vec::new());
        let head = ResponseHead { status: 200, reason: b"", fields: b"" };
        response.head(head, b"", false, "now", &mut Vec::new()).unwrap();
        for (index, piece) in pieces.iter().enumerate() {
            if index == probe.index(pieces.len()) {
                response.probe(&mut out);
            }
            response.body(piece, index + 1 == pieces.len(), &mut out).unwrap();
        }
        let as_request = [with_headers(&["Transfer-Encoding: chunked"]).as_bytes(), &out].concat();
        prop_assert_eq!(Case::new().accept(as_request).body, pieces.concat());
    }

    #[test]
    fn no_text_from_the_app_adds_a_line_to_the_head(name in vec(noise(), 0..3), value in vec(noise(), 0..4)) {
        let without_nul = |text: Vec<u8>| text.into_iter().filter(|&byte| byte != 0).collect::<Vec<_>>();
        let fields = [b"x", &without_nul(name)[..], b"\0", &without_nul(value), b"\0"].concat();
        let mut out = Vec::new();
        let head = ResponseHead { status: 204, reason: b"", fields: &fields };
        let lines = if Encoder::new(GET).head(head, b"", true, "now", &mut out).is_ok() { 4 } else { 0 };
        for ending in [b'\r', b'\n'] {
            prop_assert_eq!(out.iter().filter(|&&byte| byte == ending).count(), lines);
        }
    }
}
