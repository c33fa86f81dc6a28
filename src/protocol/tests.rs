use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn orders_are_spelt_as_documented() {
    let order = Order::Credit { request: 7, bytes: 4096 };
    assert_eq!(order.encode(), b"credit\0request\x007\0bytes\x004096\0");
}

#[test]
fn every_order_reads_back() {
    let (title, threads, fibers) = ("refork mold gen 0".to_owned(), 4, 0);
    let hooks = Some("hooks.rb".into());
    let boot = Boot {
        jobs: vec![("mail".into(), vec!["sidekiq".into(), "-q".into()]), ("tick".into(), vec!["a b".into()])],
        app: "config.ru".into(),
        interface: "rack".into(),
        hooks,
        title: title.clone(),
        window: 64,
        threads,
        fibers,
        audit: true,
        sharing: vec!["trim".into(), "early_jit".into()],
        root_path: Some("/api".into()),
        lifespan: "carry".into(),
        uvloop: true,
        pathsend: true,
    };
    for order in [
        Order::Boot(boot),
        Order::Fork(Fork {
            job: Some("mail".into()),
            separate: vec![Separation { treatment: Treatment::Copy, fd: 7, inode: 99 }],
            role: Role::Service,
            id: 3,
            generation: 2,
            pool: "main".into(),
            title,
            threads,
            fibers,
            wait_ms: 2500,
        }),
        Order::Start { sever: vec![], full: false, plain: true },
        Order::Describe,
        Order::Start { sever: vec![5, 12], full: true, plain: false },
        Order::Prepare { wait_ms: 5000 },
        Order::Resume,
        Order::Collect { trim: true },
        Order::Ping,
        Order::Body { request: 2 },
        Order::Cancel { request: 1 },
        Order::Timeout { request: u32::MAX },
        Order::Gone { pid: 7 },
        Order::Exit { finish_ms: 9, grace_ms: 5 },
    ] {
        assert_eq!(Order::decode(&order.encode()), Ok(Some(order)));
    }
}

#[test]
fn every_report_reads_back() {
    let fault = Fault { error: "boom".into(), backtrace: Some("a\nb".into()) };
    for report in [
        Report::Spawned { pid: 42 },
        Report::Holding(Box::new(Holding {
            kind: "thread".into(),
            id: "7".into(),
            verdict: Some(Verdict::Passing),
            path: Some("/export".into()),
            signs: vec!["flushed".into(), "empty".into()],
            serial: Some(8),
            made: Some(40),
            after: Some("GET /".into()),
            ..Holding::default()
        })),
        Report::Settled,
        Report::Finishing { work: "2 jobs".into() },
        Report::Leftover(Leftover::Kill { pid: -7, signal: 15 }),
        Report::Leftover(Leftover::Remove { path: "/tmp/a".into(), inode: 9, tree: true }),
        Report::Described,
        Report::Ready(Ready {
            describes: true,
            paired_hooks: true,
            hookless: true,
            samples: true,
            heap_bytes: Some(1 << 33),
            sharing: Vec::new(),
            separates: true,
            hooks: HookSyntax {
                before_fork: Some("def before_fork(server): ...".into()),
                ..HookSyntax::default()
            },
            protocol: 1,
            runtime: "ruby".into(),
            environment: Some("development".into()),
            development: true,
            service: true,
            asgi: true,
            jobs: vec!["mail".into()],
            collects: true,
            signal: Some(12),
            dump: Some(7),
            stacks_signal: Some(41),
            dump_signal: Some(42),
            cut_signal: Some(43),
        }),
        Report::Failed(fault.clone()),
        Report::Forked,
        Report::Prepared,
        Report::Refused(fault),
        Report::Connection(Connection { fd: 9, inode: 1 << 40, peer: "[::1]:6379".into() }),
        Report::Finding { kind: "thread".into(), name: "poller".into(), place: None },
        Report::Unforkable { reason: "gRPC".into(), method: Some("GET".into()), path: Some("/a".into()) },
        Report::Leave,
        Report::Broken,
        Report::Log { level: "warn".into(), message: "é".into(), backtrace: None, request: Some(3) },
        Report::Backtrace { request: None, backtrace: "app.rb:1".into() },
        Report::Collected { cpu_micros: None, kept_bytes: None },
        Report::Collected { cpu_micros: Some(4200), kept_bytes: Some(-80) },
        Report::Stack { request: 7, backtrace: "a.rb:1".into() },
        Report::Pong,
        Report::Tidying,
        Report::Guarded,
        Report::Body { request: 2 },
    ] {
        assert_eq!(Report::decode(&report.encode()), Ok(Some(report)));
    }
}

#[test]
fn unknown_verbs_and_keys_are_ignored() {
    assert_eq!(Report::decode(b"dance\0style\0tango\0"), Ok(None));
    assert_eq!(Report::decode(b"spawned\0mood\0fine\0pid\x009\0"), Ok(Some(Report::Spawned { pid: 9 })));
    assert_eq!(Report::decode(b"spawned\0pid\0nine\0"), Err(Error::Key("pid")));
}

#[test]
fn text_cannot_add_a_key_or_outgrow_a_message() {
    let error = format!("x\0backtrace\0{}", "é".repeat(MAX_MESSAGE));
    let message = Report::Failed(Fault::new(error)).encode();
    assert!(message.len() <= MAX_MESSAGE);
    assert!(matches!(Report::decode(&message), Ok(Some(Report::Failed(Fault { backtrace: None, .. })))));
}

#[test]
fn a_nul_inside_a_header_value_is_caught() {
    let frame = |count, strings: &[u8]| {
        let header = Header { count, length: strings.len() as u32, ..Header::new(Kind::HEAD, 1) };
        [&header.encode(), strings, b"body"].concat()
    };
    let honest = frame(3, b"\0name\0value\0");
    let honest = Frame::decode(&honest).unwrap();
    assert_eq!(strings(honest.strings().unwrap()).collect::<Vec<_>>(), [&b""[..], b"name", b"value"]);
    assert_eq!(honest.body, b"body");
    assert_eq!(Frame::decode(&frame(3, b"\0name\0va\0set-cookie\0lue\0")).unwrap().strings(), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_frame_accounts_for_every_byte_or_is_refused(mut message: Vec<u8>, length in 0..64u32) {
        if let Some(field) = message.get_mut(12..16) {
            field.copy_from_slice(&length.to_le_bytes());
        }
        match Frame::decode(&message) {
            Ok(frame) => {
                prop_assert_eq!(&frame.header.encode()[..], &message[..HEADER_LEN]);
                prop_assert_eq!(HEADER_LEN + length as usize + frame.body.len(), message.len());
            }
            Err(_) => prop_assert!(message.len() < HEADER_LEN + length as usize),
        }
    }
}
