//! The promises made to the monitor's loop. `tests/http` has those made to clients.

mod requests;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::*;
use crate::http::ResponseHead;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: h\r\n\r\n";
const OK: ResponseHead<'_> = ResponseHead { status: 200, reason: b"", fields: b"" };
const WINDOW: u64 = 1024 * 1024;
const PATIENCE: Duration = Duration::from_secs(60);

/// Unix sockets deliver at once, so a test waits only for the spool's threads.
struct Rig {
    poll: mio::Poll,
    front: Front,
    directory: tempfile::TempDir,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        let mut config = Config::default();
        config.limits.response_buffer = WINDOW;
        let poll = mio::Poll::new().unwrap();
        let waker = Arc::new(mio::Waker::new(poll.registry(), mio::Token(TOKEN_LIMIT)).unwrap());
        let mut front = Front::new(poll.registry().try_clone().unwrap(), waker, &config, 1024).unwrap();
        let directory = tempfile::tempdir().unwrap();
        front.listen(&Address::Unix(directory.path().join("app")), Service::App, &mut Vec::new()).unwrap();
        Self { poll, front, directory, now: Instant::now() }
    }

    fn turn(&mut self) -> Vec<Event> {
        self.turn_within(Duration::ZERO)
    }

    fn turn_within(&mut self, wait: Duration) -> Vec<Event> {
        let wait = if self.front.deadline() == Some(self.now) { Duration::ZERO } else { wait };
        let mut events = mio::Events::with_capacity(16);
        self.poll.poll(&mut events, Some(wait)).unwrap();
        assert!(wait.is_zero() || !events.is_empty(), "nothing woke the loop");
        for event in events.iter().filter(|event| event.token().0 < TOKEN_LIMIT) {
            self.front.ready(event, self.now);
        }
        self.front.tick(self.now);
        self.events()
    }

    fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.front.next_event()).collect()
    }

    fn next_request(&mut self) -> ExchangeId {
        match self.turn()[..] {
            [Event::Request(exchange, ..)] => exchange,
            ref events => panic!("{events:?}"),
        }
    }

    fn connect(&mut self, input: &[u8]) -> (UnixStream, ExchangeId) {
        let mut client = UnixStream::connect(self.directory.path().join("app")).unwrap();
        client.write_all(input).unwrap();
        client.set_nonblocking(true).unwrap();
        self.turn();
        (client, self.next_request())
    }
}

/// Returns how many bytes were waiting.
fn drain(client: &mut UnixStream) -> usize {
    let mut bytes = Vec::new();
    client.read_to_end(&mut bytes).unwrap_err();
    bytes.len()
}

#[test]
fn a_pipelined_request_waits_for_the_next_turn_which_is_due_at_once() {
    let mut rig = Rig::new();
    let (_client, first) = rig.connect(&REQUEST.repeat(2));
    rig.front.fail(first, 503, "busy", rig.now);
    assert!(matches!(rig.events()[..], [Event::Ended(_, Delivery { status: Some(503), .. })]));
    assert_eq!(rig.front.deadline(), Some(rig.now));
    assert_ne!(rig.next_request(), first);
}

#[test]
fn an_idle_connection_asks_for_no_turn() {
    let mut rig = Rig::new();
    let (_client, exchange) = rig.connect(REQUEST);
    rig.front.respond(exchange, ResponsePart::Head(OK, b""), true, rig.now).unwrap();
    assert!(rig.front.deadline() > Some(rig.now + Duration::from_secs(1)));
}

#[test]
fn a_stale_exchange_cannot_reach_the_next_client_in_its_slot() {
    let mut rig = Rig::new();
    let (client, stale) = rig.connect(REQUEST);
    client.shutdown(std::net::Shutdown::Both).unwrap();
    assert!(
        matches!(rig.turn()[..], [Event::Gone(gone), Event::Ended(ended, Delivery { status: None, .. })] if [gone, ended] == [stale; 2])
    );

    let (mut client, fresh) = rig.connect(REQUEST);
    assert_eq!(fresh.slot, stale.slot);
    rig.front.respond(stale, ResponsePart::Head(OK, b"secret"), true, rig.now).unwrap();
    rig.front.fail(stale, 502, "", rig.now);
    rig.front.hijack(stale, Takeover::Hijack(None), UnixStream::pair().unwrap().0.into(), rig.now).unwrap();
    assert!(matches!(rig.events()[..], [Event::TunnelClosed(closed)] if closed == stale));
    assert_eq!(drain(&mut client), 0);
}

#[test]
fn an_app_that_has_used_its_window_gets_credit_only_as_the_client_reads() {
    let mut rig = Rig::new();
    let (mut client, exchange) = rig.connect(REQUEST);
    rig.front.respond(exchange, ResponsePart::Head(OK, b""), false, rig.now).unwrap();
    let (mut window, mut given, mut received) = (WINDOW, 0, 0);
    while given <= 4 * WINDOW {
        while window > 0 {
            let length = window.min(100_000);
            rig.front
                .respond(exchange, ResponsePart::Body(&vec![0; length as usize]), false, rig.now)
                .unwrap();
            (window, given) = (window - length, given + length);
        }
        received += drain(&mut client) as u64;
        // The socket's own buffer holds the difference.
        assert!(given <= received + WINDOW + WINDOW / 2);
        for event in rig.turn_within(PATIENCE) {
            let Event::Credit(_, bytes) = event else { panic!("{event:?}") };
            window += bytes;
        }
    }
}

#[test]
fn a_response_that_outruns_the_spool_is_backlogged_until_the_loop_is_woken_and_arrives_in_order() {
    let mut rig = Rig::new();
    let (mut client, exchange) = rig.connect(b"GET / HTTP/1.0\r\n\r\n");
    rig.front.respond(exchange, ResponsePart::Head(OK, b""), false, rig.now).unwrap();
    let mut given = Vec::new();
    // A write ends only in a turn, so without one the spool is as good as stuck.
    for piece in (0..100).map(|number| [number; 50_000]) {
        if !rig.front.is_backlogged(exchange) {
            rig.front.respond(exchange, ResponsePart::Body(&piece), false, rig.now).unwrap();
            given.extend(piece);
        }
    }
    assert!(rig.front.is_backlogged(exchange));
    while rig.front.is_backlogged(exchange) {
        rig.turn_within(PATIENCE);
    }

    let mut received = Vec::new();
    while client.read_to_end(&mut received).is_err() && !received.ends_with(&given) {
        rig.turn_within(PATIENCE);
    }
    assert!(received.ends_with(&given));
}

#[test]
fn an_idle_connection_is_closed_at_its_deadline_and_not_before() {
    let mut rig = Rig::new();
    let (_client, exchange) = rig.connect(REQUEST);
    rig.front.respond(exchange, ResponsePart::Head(OK, b""), true, rig.now).unwrap();
    rig.now += Config::default().timeouts.idle - Duration::from_secs(1);
    rig.turn();
    assert_eq!(rig.front.connections(), 1);
    rig.now = rig.front.deadline().unwrap();
    rig.turn();
    assert_eq!((rig.front.connections(), rig.front.deadline()), (0, None));
}
