use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant, SystemTime};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn example() -> Event {
    let event = warn("request_timeout", "a request timed out").field("pid", 12).field("path", "/a b");
    event.field("pool", "main").field("status", None::<u16>).field("backtrace", "a.rb:1\nb.rb:2")
}

#[test]
fn text_has_one_line_and_an_indented_backtrace() {
    let text = example().render(Format::Text, SystemTime::UNIX_EPOCH);
    let first = r#"1970-01-01T00:00:00.000Z warn  a request timed out  pid=12 path="/a b" pool=main"#;
    assert_eq!(text, format!("{first}\n    a.rb:1\n    b.rb:2\n"));
}

#[test]
fn json_has_the_time_level_event_message_and_fields() {
    let line = example().render(Format::Json, SystemTime::UNIX_EPOCH);
    let expected = json!({
        "time": "1970-01-01T00:00:00.000Z", "level": "warn", "event": "request_timeout",
        "message": "a request timed out", "pid": 12, "path": "/a b", "pool": "main", "backtrace": "a.rb:1\nb.rb:2",
    });
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), expected);
}

#[test]
fn a_stalled_reader_costs_whole_lines_and_never_the_callers_time() {
    static SINK: Sink = Sink::new("test", Stream::Stderr);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pipe");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let reader = File::options().read(true).write(true).open(&path).unwrap();
    SINK.redirect(Some(sink::open(&path).unwrap()));

    let (line, pushed) = ("x".repeat(1023), 16 << 10);
    (0..pushed).for_each(|_| SINK.push(line.as_bytes()));
    SINK.flush(Instant::now() + Duration::from_millis(10));

    let lines = BufReader::new(reader).lines().map(Result::unwrap);
    let reading = std::thread::spawn(move || lines.take_while(|line| line != "end").collect::<Vec<_>>());
    SINK.flush(Instant::now() + Duration::from_secs(60));
    SINK.push(b"end");
    let written = reading.join().unwrap();
    assert!((2048..pushed / 2).contains(&written.len()), "{}", written.len());
    assert!(written.iter().all(|each| *each == line));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_text_can_forge_a_line(text in "[a \"\\\\\n\r\t\x0b\x0c\x1b\x1e\u{85}\u{2028}\u{202e}]{0,12}") {
        let event = info("app", &text).field("path", &text).field("backtrace", &text);
        let breaks = ['\n', '\r', '\x0b', '\x0c', '\x1b', '\x1e', '\u{85}', '\u{2028}'];

        let rendered = event.render(Format::Text, SystemTime::UNIX_EPOCH);
        prop_assert!(rendered.split_terminator(breaks).skip(1).all(|line| line.starts_with("    ")));
        prop_assert!(!rendered.contains(&breaks[1..]) && !rendered.contains('\u{202e}'), "{rendered:?}");

        let rendered = event.render(Format::Json, SystemTime::UNIX_EPOCH);
        prop_assert_eq!(rendered.matches(breaks).count(), 1);
        prop_assert_eq!(&serde_json::from_str::<Value>(&rendered).unwrap()["message"], &text);
    }
}
