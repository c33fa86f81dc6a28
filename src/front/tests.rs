//! The promises made to the monitor's loop. `tests/http` has those made to clients.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::*;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: h\r\n\r\n";
const OK: Head<'_> = Head { status: 200, reason: b"", fields: b"" };
const WINDOW: u64 = 1024 * 1024;

/// Unix sockets deliver at once, so no test waits.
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
        let mut front = Front::new(poll.registry().try_clone().unwrap(), &config, 1024).unwrap();
        let directory = tempfile::tempdir().unwrap();
        front.listen(&Address::Unix(directory.path().join("app")), Service::App).unwrap();
        Self { poll, front, directory, now: Instant::now() }
    }

    fn turn(&mut self) -> Vec<Event> {
        let mut events = mio::Events::with_capacity(16);
        self.poll.poll(&mut events, Some(Duration::ZERO)).unwrap();
        events.iter().for_each(|event| self.front.ready(event, self.now));
        self.front.tick(self.now);
        self.events()
    }

    fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.front.next_event()).collect()
    }

    fn next_request(&mut self) -> Exchange {
        match self.turn()[..] {
            [Event::Request(exchange, ..)] => exchange,
            ref events => panic!("{events:?}"),
        }
    }

    fn connect(&mut self, input: &[u8]) -> (UnixStream, Exchange) {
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
    assert!(matches!(rig.events()[..], [Event::Answered { status: 503, .. }]));
    assert_eq!(rig.front.deadline(), Some(rig.now));
    assert_ne!(rig.next_request(), first);
}

#[test]
fn an_idle_connection_asks_for_no_turn() {
    let mut rig = Rig::new();
    let (_client, exchange) = rig.connect(REQUEST);
    rig.front.head(exchange, OK, b"", true, rig.now).unwrap();
    assert!(rig.front.deadline() > Some(rig.now + Duration::from_secs(1)));
}

#[test]
fn a_stale_exchange_cannot_reach_the_next_client_in_its_slot() {
    let mut rig = Rig::new();
    let (client, stale) = rig.connect(REQUEST);
    client.shutdown(std::net::Shutdown::Both).unwrap();
    assert!(matches!(rig.turn()[..], [Event::Gone(gone)] if gone == stale));

    let (mut client, fresh) = rig.connect(REQUEST);
    assert_eq!(fresh.slot, stale.slot);
    rig.front.head(stale, OK, b"secret", true, rig.now).unwrap();
    rig.front.fail(stale, 502, "", rig.now);
    rig.front.hijack(stale, None, UnixStream::pair().unwrap().0.into(), rig.now).unwrap();
    assert!(matches!(rig.events()[..], [Event::TunnelClosed(closed)] if closed == stale));
    assert_eq!(drain(&mut client), 0);
}

#[test]
fn an_app_that_has_used_its_window_gets_credit_only_as_the_client_reads() {
    let mut rig = Rig::new();
    let (mut client, exchange) = rig.connect(REQUEST);
    rig.front.head(exchange, OK, b"", false, rig.now).unwrap();
    let (mut window, mut given, mut received) = (WINDOW, 0, 0);
    for _ in 0..100 {
        while window > 0 {
            let length = window.min(100_000);
            rig.front.body(exchange, &vec![0; length as usize], false, rig.now).unwrap();
            (window, given) = (window - length, given + length);
        }
        received += drain(&mut client) as u64;
        // The socket's own buffer holds the difference.
        assert!(given <= received + WINDOW + WINDOW / 2);
        for event in rig.turn() {
            let Event::Credit(_, bytes) = event else { panic!("{event:?}") };
            window += bytes;
        }
    }
    assert!(given > 4 * WINDOW);
}

#[test]
fn an_idle_connection_is_closed_at_its_deadline_and_not_before() {
    let mut rig = Rig::new();
    let (_client, exchange) = rig.connect(REQUEST);
    rig.front.head(exchange, OK, b"", true, rig.now).unwrap();
    rig.now += Config::default().timeouts.idle - Duration::from_secs(1);
    rig.turn();
    assert_eq!(rig.front.connections(), 1);
    rig.now = rig.front.deadline().unwrap();
    rig.turn();
    assert_eq!((rig.front.connections(), rig.front.deadline()), (0, None));
}
