//! What people type either means what they meant, or is refused with its line and cause.

use std::time::Duration;

use proptest::prelude::*;

use super::{load, load_with, refusal};
use crate::config::{After, Config, Connections, Surge, keys};

const CLEAN: &str = "workers: 3\ntimeouts:\n  request: 30s\nrefork:\n  after: off\n";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect();
    let saved: [Vec<u8>; 9] = [
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', "  \n\n").into(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}").into(),
        format!("---\n{CLEAN}...\n").into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for file in saved {
        assert_eq!(load(&file), load(CLEAN), "{}", file.escape_ascii());
    }
}

#[test]
fn a_file_with_no_settings_gives_the_defaults() {
    for file in ["", "\n", "# nothing yet\n", "---\n", "timeouts:\n#  request: 5s\n"] {
        assert_eq!(load(file), Config::default(), "{file:?}");
    }
}

#[test]
fn each_way_to_write_a_value_means_the_same() {
    let spellings: [(&str, &[&str]); 16] = [
        ("timeouts.request", &["90s", "90 s", "90", "'90'", "90S", "1m30s", "1.5m", "90 seconds", "90000ms"]),
        ("timeouts.request", &["60s", "1m", "1M", "1 min"]),
        ("timeouts.request", &["off", "OFF", "Off", "false", "no", "none", "'off'"]),
        ("limits.worker_memory", &["512MiB", "512M", "512m", "512 MB", "512Mi", "0.5G", "536870912"]),
        ("limits.connections", &["10000", "10_000", "\"10000\""]),
        ("listener.socket_mode", &["\"0660\"", "0660", "660", "0o660"]),
        ("refork.after", &["[50, 100]", "50,100", "50, 100", "['50', '100']"]),
        ("refork.after", &["[50, stop]", "[50, STOP]", "[50, false]", "50,stop"]),
        ("refork.max_surge", &["25%", "25 %"]),
        ("log.format", &["json", "JSON"]),
        ("workers", &["4..32", "4 .. 32", "'4..32'"]),
        ("scheduling", &["fifo", "FIFO"]),
        ("warmup.urls", &["[/up, /]", "['GET /up', '/']"]),
        ("listen", &["['0.0.0.0:81']", "81", "':81'", "'*:81'", "tcp://0.0.0.0:81"]),
        ("listen", &["unix:/run/a.sock", "unix:///run/a.sock", "/run/a.sock"]),
        ("listen", &["127.0.0.1:81", "localhost:81"]),
    ];
    for (key, values) in spellings {
        let load_value = |value: &str| load(format!("{}: {value}", key.replace('.', ":\n  ")));
        assert_ne!(load_value(values[0]), Config::default(), "{key}");
        for value in values {
            assert_eq!(load_value(value), load_value(values[0]), "{key}: {value}");
        }
    }
}

#[test]
fn values_are_read_in_their_units() {
    let config = load(
        "{timeouts: {request: 1.5m}, limits: {worker_memory: 512M}, listener: {socket_mode: 0660},
          refork: {after: [50, 100, stop]}}",
    );
    assert_eq!(config.timeouts.request, Some(Duration::from_secs(90)));
    assert_eq!(config.limits.worker_memory, Some(512 << 20));
    assert_eq!(config.listener.socket_mode, 0o660);
    assert_eq!(config.refork.after, After::Fixed { thresholds: vec![50, 100], repeat: false });
}

#[test]
fn variables_keep_their_spelling() {
    let env = load("env: {A: 1.10, B: 007, C: no, D: , E: ' x ', F: 0x1f}").env;
    assert_eq!(env.into_values().collect::<Vec<_>>(), ["1.10", "007", "no", "", " x ", "0x1f"]);
}

#[test]
fn an_alias_repeats_its_anchor_within_a_bound() {
    let pools = load("timeouts: &slow {request: 5m}\npools: {a: {paths: [/a], timeouts: *slow}}").pools();
    assert_eq!(pools[1].timeouts.request, Some(Duration::from_secs(300)));
    let doubling: String = (0..40).map(|n| format!("k{n}: &a{} [*a{n}, *a{n}]\n", n + 1)).collect();
    assert!(refusal(format!("k: &a0 x\n{doubling}")).contains("aliases repeat more than"));
}

#[test]
fn deep_nesting_is_refused() {
    let through_aliases: String = (0..200).map(|n| format!("k{n}: &a{} [*a{n}]\n", n + 1)).collect();
    for file in ["[".repeat(100_000), "{? ".repeat(100_000), format!("k: &a0 x\n{through_aliases}")] {
        assert!(refusal(file).contains("nested more than"));
    }
}

#[test]
fn what_libyaml_allows_is_allowed() {
    for (lenient, strict) in [
        ("listen: [\n81,\n82\n]\nworkers:\t3", "listen: [81, 82]\nworkers: 3"),
        ("listen: [\n\t81,\n\t82\n]", "listen: [81, 82]"),
        ("listen: [81]#web\napp: 'a.ru'#shop", "listen: [81]\napp: a.ru"),
        ("env: {A: -}", "env: {A: '-'}"),
        ("env:\n  A: !!timestamp 2020-01-01\n  null: !!str ~", "env: {A: '2020-01-01', 'null': '~'}"),
        ("env:\n  A: |\n    no line end", "env: {A: no line end}"),
    ] {
        assert_eq!(load(lenient), load(strict), "{lenient:?}");
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_cause() {
    let mistakes = [
        ("wokers: 2", 1, "wokers: unknown key; did you mean `workers`?"),
        ("workers: 32..4", 1, "a range goes upwards: write 4..32"),
        ("workers: 0..4", 1, "in a range such as 4..32"),
        ("workers: 4..", 1, "in a range such as 4..32"),
        ("scheduling: lifo", 1, "fifo"),
        ("warmup:\n  urls: [/up, orders]", 2, "`orders`"),
        ("warmup:\n  urls: [POST /orders]", 2, "only GET and HEAD"),
        ("Workers: 2", 1, "did you mean `workers`?"),
        ("timeouts:\n  boot: 1m\n  reqest: 5s", 3, "did you mean `timeouts.request`?"),
        ("timeouts:\nrequest: 5s", 2, "did you mean `timeouts.request`?"),
        ("limits:\n  worker-memory: 1G", 2, "did you mean `limits.worker_memory`?"),
        ("bind: 0.0.0.0:80", 1, "did you mean `listen`?"),
        ("colour: blue", 1, "`refork config` prints them all"),
        ("workers: 2\nthreads: 2\nworkers: 3", 3, "`workers` is set twice"),
        ("log:\n  level: info\n  level: warn", 3, "`level` is set twice"),
        ("timeouts:\n\trequest: 5s", 2, "indented with a tab"),
        ("timeouts:\n\u{a0}\u{a0}request: 5s", 2, "no-break space"),
        ("app: “config.ru”", 1, "curly quotes"),
        ("workers: 2\n  threads: 2", 2, "not valid YAML"),
        ("workers: 2\n---\nthreads: 2", 2, "a second YAML document"),
        ("app: !ruby/object shop", 1, "with no tag"),
        ("listen: &all [81, *all]", 1, "no value before it is named `&all`"),
        ("listen: [81\nworkers: 2", 2, "a flow sequence that starts on line 3"),
        ("workers: 2\n# \u{ffff}", 2, "control character"),
        ("env: &same {A: a}\nlog: *same", 2, "log.A: unknown key"),
        ("```yaml\nworkers: 2", 1, "Markdown fence"),
        ("workers: 2\n# \u{1b}[0m", 2, "control character"),
        ("workers:2", 1, "a space after the colon"),
        ("workers: <%= ENV['N'] %>", 1, "no ERB"),
        ("listen: ${PORT}", 1, "variables are not expanded"),
        ("workers:", 1, "the value is missing"),
        ("workers: 0", 1, "must be at least 1"),
        ("workers: -1", 1, "must be at least 1"),
        ("workers: 2.5", 1, "expected a whole number, not `2.5`"),
        ("workers: 99999999999999999999", 1, "must be at most 4096"),
        ("timeouts: 30", 1, "keys such as `timeouts.request`"),
        ("timeouts:\n  request: 0", 2, "longer than 0s (`off` is also allowed)"),
        ("timeouts:\n  request: 1,5s", 2, "expected a duration"),
        ("timeouts:\n  boot: off", 2, "expected a duration"),
        ("limits:\n  worker_memory: 512", 2, "must be at least 1MiB"),
        ("limits:\n  body: 1,5G", 2, "expected a size"),
        ("limits:\n  headers: 1MiB", 2, "must fit in one message"),
        ("limits:\n  request_line: 64KiB", 2, "must fit in one message"),
        ("refork:\n  after: [50, stop, 100]", 2, "only after the last number"),
        ("refork:\n  after: 1,000", 2, "must be at least 1"),
        ("refork:\n  after: []", 2, "a list such as"),
        ("listen:\n  - 81\n  - 127.0.0.1\n", 3, "expected HOST:PORT"),
        ("listen: 70000", 1, "too high for a port"),
        ("listen: []", 1, "at least one address"),
        ("listen: 81\nmetrics:\n  listen: 81", 3, "used twice"),
        ("threads: 2\nfibers: 2", 2, "not both"),
        ("proxy:\n  trusted: [10.0.0.0/33]", 2, "a network such as"),
        ("fork_safety:\n  peers:\n    db.internal: keep", 3, "expected IP:PORT"),
        ("pools:\n  slow:\n    workers: 2", 2, "needs `paths`"),
        ("pools:\n  slow:\n    paths: [api]", 3, "a path prefix"),
        ("pools:\n  slow:\n    paths: [/a]\n    listen: 81", 4, "for the whole server"),
        ("pools:\n  a: {paths: [/a]}\n  b: {paths: [/a/]}", 3, "already goes to the pool `a`"),
        ("pools:\n  main: {paths: [/a]}", 2, "from the top level"),
    ];
    for (file, line, cause) in mistakes {
        let message = refusal(format!("# A comment.\r\n\r\n{file}"));
        let place = format!("refork.yml:{}: ", line + 2);
        assert!(message.starts_with(&place) && message.contains(cause), "{file:?} gave {message:?}");
    }
    assert!(refusal(b"workers: 2\napp: caf\xe9.ru").starts_with("refork.yml:2: the line is not UTF-8"));
}

#[test]
fn a_share_of_the_workers_is_at_least_one() {
    assert_eq!([1, 8, 20, 256].map(|workers| Surge::Percent(10).of(workers)), [1, 1, 2, 25]);
    assert_eq!([Surge::Percent(0), Surge::Workers(0), Surge::Workers(3)].map(|surge| surge.of(8)), [0, 0, 3]);
}

#[test]
fn the_most_exact_name_of_a_peer_wins() {
    use Connections::{Keep, Refuse, Sever};
    let file =
        "fork_safety: {peers: {'10.0.0.5:6379': keep, '10.0.0.5': refuse, 6379: sever, 'unix:/s': keep}}";
    let safety = load(file).fork_safety;
    let peers =
        ["10.0.0.5:6379", "[::ffff:10.0.0.5]:6379", "10.0.0.5:1", "[::1]:6379", "unix:/s", "unix:/s:6379"];
    assert_eq!(peers.map(|peer| safety.connections_for(peer)), [Keep, Keep, Refuse, Sever, Keep, Refuse]);
}

#[test]
fn trusted_proxies_are_networks_and_words() {
    let trusted = load("proxy: {trusted: [private, 203.0.113.7]}").proxy.trusted;
    let peers = ["10.1.2.3", "::ffff:192.168.0.1", "203.0.113.7", "203.0.113.8"];
    assert_eq!(peers.map(|peer| trusted.contains(peer.parse().unwrap())), [true, true, true, false]);
    assert!(!trusted.unix);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_value_of_any_key_makes_loading_panic(
        key in prop::sample::select(keys::all().map(|key| key.name).collect::<Vec<_>>()),
        // With no colon, no value is a host name to look up.
        value in r#"[-0-9a-z .,%*&!"'\[\]{}\né]{0,12}|[0-9.]{1,24} ?[a-zA-Z]{0,3}"#,
    ) {
        if let Err(message) = load_with(format!("{}: {value}", key.replace('.', ":\n  ")), |source| source) {
            prop_assert!(message.starts_with("refork.yml"), "{message}");
        }
    }
}

#[test]
fn private_has_the_link_local_ranges() {
    let trusted = load("proxy: {trusted: private}").proxy.trusted;
    let found = ["169.254.8.1", "fe80::1", "169.255.0.1"].map(|peer| trusted.contains(peer.parse().unwrap()));
    assert_eq!(found, [true, true, false]);
}
