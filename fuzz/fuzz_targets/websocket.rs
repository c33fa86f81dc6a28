//! A websocket's bytes give the same messages and frames however they are split, from either side.
#![no_main]

use libfuzzer_sys::fuzz_target;
use refork::http::websocket::Session;

fuzz_target!(|data: &[u8]| {
    let [split, side, input @ ..] = data else { return };
    let run = |size: usize| {
        let mut session = Session::new(300);
        let take = if side & 1 == 0 { Session::client_sent } else { Session::app_sent };
        input.chunks(size).for_each(|piece| take(&mut session, piece));
        (session.end(), session.for_app, session.for_client)
    };
    assert_eq!(run(usize::from(*split) + 1), run(input.len() + 1));
});
