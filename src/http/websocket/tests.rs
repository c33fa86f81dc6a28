use proptest::prelude::*;

use super::{End, Session};

const MASK: [u8; 4] = [1, 2, 3, 4];

/// As a client sends it. `first` holds the final bit and the opcode.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let masked = payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first, 0x80 | payload.len() as u8].into_iter().chain(MASK).chain(masked).collect()
}

fn message(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &(payload.len() as u32).to_le_bytes(), payload].concat()
}

#[test]
fn fragments_make_one_message_wherever_the_reads_split_them() {
    let input =
        [frame(0x01, b"caf\xc3"), frame(0x89, b"hi"), frame(0x80, b"\xa9"), frame(0x88, b"\x0f\xa0bye")]
            .concat();
    for size in 1..=input.len() {
        let mut session = Session::new(100);
        for piece in input.chunks(size) {
            session.client_sent(piece);
        }
        assert_eq!(
            session.for_app,
            [message(b'T', "café".as_bytes()), message(b'C', b"\x0f\xa0bye")].concat()
        );
        assert_eq!(session.for_client, b"\x8a\x02hi\x88\x05\x0f\xa0bye");
        assert_eq!(session.end(), Some(End::ClosedByClient));
    }
}

#[test]
fn each_fault_of_a_client_has_its_close_code() {
    let cases: [(Vec<u8>, u16); 13] = [
        (frame(0x83, b""), 1002),
        (frame(0x09, b""), 1002),
        (b"\x89\xfe\0\x7e\0\0\0\0".to_vec(), 1002),
        ([frame(0x01, b"a"), frame(0x81, b"b")].concat(), 1002),
        (frame(0x88, b"\x03"), 1002),
        (frame(0x88, b"\x03\xed"), 1002),
        (frame(0x88, b"\x03\xe8\xff"), 1007),
        (b"\x81\x01a".to_vec(), 1002),
        (frame(0x80, b"a"), 1002),
        (frame(0xc1, b"a"), 1002),
        (frame(0x81, b"\xff"), 1007),
        ([frame(0x02, b"abc"), frame(0x80, b"de")].concat(), 1009),
        (b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0".to_vec(), 1009),
    ];
    for (input, code) in cases {
        let mut session = Session::new(4);
        session.client_sent(&input);
        assert_eq!((session.for_client[0], &session.for_client[2..4]), (0x88, &code.to_be_bytes()[..]));
        assert_eq!((session.for_app[0], &session.for_app[5..7]), (b'C', &code.to_be_bytes()[..]));
    }
}

#[test]
fn a_long_message_of_the_app_goes_out_in_fragments() {
    let mut session = Session::new(4);
    for piece in message(b'B', &vec![7; (1 << 20) + 2]).chunks(60_000) {
        session.app_sent(piece);
    }
    session.app_sent(&message(b'T', b""));
    assert_eq!(session.for_client[..10], *b"\x02\x7f\0\0\0\0\0\x10\0\0");
    assert_eq!(session.for_client[10 + (1 << 20)..], *b"\x80\x02\x07\x07\x81\0");
}

#[test]
fn the_apps_close_is_made_fit_for_the_wire() {
    let closed = |code: u16, reason: &str| {
        let mut session = Session::new(4);
        session.app_sent(&message(b'C', &[&code.to_be_bytes(), reason.as_bytes()].concat()));
        session.app_sent(&message(b'T', b"late"));
        session.for_client
    };
    assert_eq!(closed(1006, "x"), b"\x88\x02\x03\xf3");
    assert_eq!(
        closed(4000, &"é".repeat(100)),
        [&b"\x88\x7c\x0f\xa0"[..], "é".repeat(61).as_bytes()].concat()
    );
}

#[test]
fn every_registered_close_code_passes_from_either_side() {
    for code in [1000_u16, 1003, 1007, 1012, 1013, 1014, 3000, 4999].map(u16::to_be_bytes) {
        let (mut by_app, mut by_client) = (Session::new(4), Session::new(4));
        by_app.app_sent(&message(b'C', &code));
        by_client.client_sent(&frame(0x88, &code));
        for session in [by_app, by_client] {
            assert_eq!(session.for_app, message(b'C', &code));
            assert_eq!(session.for_client, [b"\x88\x02".as_slice(), &code].concat());
        }
    }
}

#[test]
fn a_close_with_no_code_is_1005_to_the_app() {
    let mut session = Session::new(4);
    session.client_sent(&frame(0x88, b""));
    assert_eq!((session.for_app, session.for_client), (message(b'C', b"\x03\xed"), b"\x88\0".to_vec()));
}

proptest! {
    #[test]
    fn a_message_is_held_only_until_it_is_whole(fragments: Vec<Vec<u8>>, size in 1..40_usize) {
        let (mut session, whole) = (Session::new(1 << 20), fragments.concat());
        let mut input = frame(0x02, b"");
        input.extend(fragments.iter().flat_map(|fragment| frame(0x00, fragment)));
for piece in input.chunks(size) { session.client_sent(piece); }
        prop_assert_eq!(session.held(), whole.len());
        session.client_sent(&frame(0x80, b""));
        prop_assert_eq!(std::mem::take(&mut session.for_app), message(b'B', &whole));
        prop_assert_eq!(session.held(), 0);
    }

    #[test]
    fn no_bytes_from_either_side_cause_a_panic(turns: Vec<(bool, Vec<u8>)>) {
        let mut session = Session::new(64);
        for (is_client, bytes) in turns {
            if is_client { session.client_sent(&bytes) } else { session.app_sent(&bytes) }
        }
        session.close(End::Restart);
        prop_assert!(session.end().is_some() && !session.for_app.is_empty());
    }
}
