//! How the environment, the file, the flags and pools combine.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use super::{load, load_with};
use crate::config::{Address, After, Source};

#[test]
fn flags_beat_the_file_which_beats_the_environment() {
    let workers = |file, flag: Option<usize>| {
        let loaded = load_with(file, |source| {
            flag.iter()
                .fold(source.variable("WEB_CONCURRENCY", "101"), |source, count| source.set("workers", count))
        });
        loaded.unwrap().workers.most
    };
    assert_eq!([workers("", None), workers("workers: auto", None)], [101, 101]);
    assert_eq!([workers("workers: 102", None), workers("workers: 102", Some(103))], [102, 103]);
}

#[test]
fn a_flag_of_auto_beats_a_number_in_the_file() {
    let config =
        load_with("workers: 102", |source| source.variable("WEB_CONCURRENCY", "101").set("workers", "auto"));
    assert_eq!(config.unwrap().workers.most, 101);
}

#[test]
fn pumas_single_mode_is_one_worker() {
    let config = load_with("", |source| source.variable("WEB_CONCURRENCY", "0")).unwrap();
    assert_eq!((config.workers.least, config.workers.most), (1, 1));
}

#[test]
fn port_is_on_every_interface() {
    let config = load_with("", |source| source.variable("PORT", "5000")).unwrap();
    assert_eq!(config.listen, [Address::Tcp(([0, 0, 0, 0], 5000).into())]);
}

#[test]
fn a_bad_variable_is_refused_only_where_it_counts() {
    let with_port = |file| load_with(file, |source| source.variable("PORT", "web"));
    assert!(with_port("").unwrap_err().starts_with("$PORT: listen: expected"));
    assert!(with_port("listen: 81").is_ok());
}

#[test]
fn a_bad_flag_is_named() {
    let refused = load_with("threads: 2", |source| source.flag("--fibers", "fibers", "9")).unwrap_err();
    assert_eq!(refused, "--fibers: fibers: a worker runs threads or fibers, not both");
}

#[test]
fn flags_add_to_the_files_variables_and_pools() {
    let file = "{env: {A: a}, pools: {slow: {paths: [/slow], threads: 4}}}";
    let config = load_with(file, |source| source.set("env.B.C", "[b]").set("pools.slow.workers", 5)).unwrap();
    assert_eq!(config.env, [("A".into(), "a".into()), ("B.C".into(), "[b]".into())].into());
    assert_eq!((config.other_pools[0].workers.most, config.other_pools[0].threads), (5, 4));
}

#[test]
fn a_pool_inherits_its_policy_but_not_its_size() {
    let file = "
        pools: {slow: {paths: [/a/, /b/*], timeouts: {request: 1m}}}
        workers: 8
        threads: 4
        timeouts: {cleanup: 7s}";
    let pools = load_with(file, |source| source.set("refork.after", "off")).unwrap().pools();
    let [main, slow] = &pools[..] else { panic!("{pools:?}") };
    assert_eq!((main.name.as_str(), main.workers.most, main.threads), ("main", 8, 4));
    assert_eq!((slow.workers.most, slow.threads, &slow.refork.after), (1, 1, &After::Off));
    assert_eq!(slow.paths, ["/a", "/b"]);
    assert_eq!(slow.timeouts.cleanup, Duration::from_secs(7));
    assert_eq!([main, slow].map(|pool| pool.timeouts.request.unwrap().as_secs()), [20, 60]);
}

#[test]
fn debug_leaves_every_pool_one_worker_and_no_timeout() {
    let config =
        load("{debug: true, workers: 8, pools: {slow: {paths: [/a], workers: 3, timeouts: {request: 1s}}}}");
    for pool in config.pools() {
        assert_eq!((pool.workers.most, pool.refork.after), (1, After::Off));
        assert_eq!((pool.timeouts.request, pool.limits.queue_age), (None, None));
    }
}

#[test]
fn each_load_follows_the_symlink_anew_and_the_control_socket_stays() {
    let root = tempfile::tempdir().unwrap();
    let current = root.path().join("current");
    let source = Source::at(&current);
    let configs = ["1", "2"].map(|release| {
        let directory = root.path().join("releases").join(release);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("refork.yml"), format!("workers: {release}\nlog: {{file: log/x}}")).unwrap();
        let _ = fs::remove_file(&current);
        symlink(directory, &current).unwrap();
        source.load().unwrap()
    });
    assert_eq!([configs[0].workers.most, configs[1].workers.most], [1, 2]);
    assert_eq!(configs[0].control_path(), configs[1].control_path());
    assert_eq!(configs[1].log.file, Some(current.join("log/x")));
}
