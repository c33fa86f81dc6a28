//! Every key of the config file, and how its value is read.

use std::path::PathBuf;

use bytesize::{KIB, MIB};

use super::document::Node;
use super::error::{Fault, closest};
use super::special_values::*;
use super::values::*;
use super::{
    AccessField, Config, Format, Http2, Interface, Level, Lifespan, MAIN_POOL, Pool, Scheduling, Workers,
    front, jobs, warmup, workers,
};

const MANY: u64 = i32::MAX as u64;

pub struct Key {
    /// With dots between sections.
    pub name: &'static str,
    set: fn(&mut Config, &Node) -> Read<()>,
}

/// A key is named after the field that it sets.
macro_rules! keys {
    ($($first:ident $(.$rest:ident)* = $read:expr,)*) => {
        &[$(Key {
            name: concat!(stringify!($first) $(, ".", stringify!($rest))*),
            set: |config, node| $read(node).map(|value| config.$first $(.$rest)* = value),
        },)*]
    };
}

/// Each layer adds to it.
const ENV: Key = Key {
    name: "env",
    set: |config, node| map(variable)(node).map(|variables| config.env.extend(variables)),
};

/// Flags can give a pair's two keys one by one.
const TLS: Key = Key { name: "tls", set: |config, node| front::tls(&mut config.tls, node) };

const JOBS: Key = Key { name: "jobs", set: |config, node| jobs::read(&mut config.jobs, node) };

const STATIC: Key = Key {
    name: "static",
    set: |config, node| front::static_roots(node).map(|roots| config.static_roots = roots),
};

/// Those that a pool can set for itself.
const POOL_KEYS: &[Key] = keys! {
    workers = workers::workers,
    threads = number(1, 1024),
    fibers = |node| or_off(number(0, 100_000))(node).map(Option::unwrap_or_default),
    tasks = number(1, 100_000),
    scheduling = choice(&[("auto", Scheduling::Auto), ("fifo", Scheduling::Fifo)]),
    refork.after = after,
    refork.max_surge = surge,
    refork.probation = delay,
    refork.min_interval = delay,
    timeouts.request = or_off(duration),
    timeouts.cleanup = delay,
    timeouts.spawn = duration,
    timeouts.exit = duration,
    timeouts.stopped = duration,
    timeouts.blocked = duration,
    timeouts.stream_drain = delay,
    timeouts.stream_idle = or_off(duration),
    limits.worker_memory = or_off(size(MIB)),
    limits.worker_requests = or_off(number(1, u64::MAX)),
    limits.worker_age = or_off(duration),
    limits.mold_memory = mold_memory,
    limits.draining_workers = or_auto(number(1, MANY)),
    limits.queue_length = number(1, MANY),
    limits.queue_age = or_off(duration),
};

fn watched(node: &Node) -> Read<Option<Vec<PathBuf>>> {
    switch(node).map(|is_on| is_on.then(Vec::new)).or_else(|_| list(path)(node).map(Some))
}

const SERVER_KEYS: &[Key] = keys! {
    app = optional(string),
    interface = choice(&Interface::ALL.map(|it| (it.name(), it))),
    directory = path,
    interpreter = optional(path),
    hooks = optional(path),
    listen = list(address),
    listener.backlog = number(1, MANY),
    listener.socket_mode = mode,
    control = optional(path),
    pid_file = optional(path),
    debug = switch,
    watch = watched,
    warmup.urls = warmup::urls,
    warmup.live = |node| or_off(delay)(node).map(|time| time.filter(|time| !time.is_zero())),
    fork_safety.connections = connections,
    fork_safety.peers = map(peer),
    fork_safety.threads = thread_choice,
    fork_safety.allow_threads = list(string),
    fork_safety.subprocesses = subprocess_choice,
    fork_safety.allow_libraries = list(string),
    fork_safety.allow_state = list(string),
    asgi.root_path = optional(string),
    asgi.lifespan = choice(&Lifespan::ALL.map(|it| (it.name(), it))),
    asgi.uvloop = auto_or_off,
    asgi.pathsend = switch,
    gc.out_of_band = auto_or_off,
    sharing.fill_holes = auto_or_off,
    sharing.trim = auto_or_off,
    sharing.immortal_objects = auto_or_off,
    sharing.small_pages = auto_or_off,
    sharing.early_jit = auto_or_off,
    sharing.defer_major_gc = auto_or_off,
    timeouts.boot = duration,
    timeouts.drain_delay = delay,
    timeouts.shutdown = delay,
    timeouts.idle = duration,
    timeouts.header = duration,
    timeouts.body = duration,
    timeouts.send = duration,
    timeouts.ping = or_off(duration),
    limits.request_line = size(64),
    limits.headers = size(64),
    limits.header_count = number(1, 1024),
    limits.body = or_off(size(1)),
    limits.websocket_message = size(1),
    limits.websocket_total = size(1),
    limits.connections = number(1, MANY),
    limits.streams = number(1, 1000),
    limits.response_buffer = size(KIB),
    spool.directory = optional(path),
    spool.threshold = size(0),
    spool.total = size(1),
    proxy.trusted = trusted,
    proxy.protocol = switch,
    http.underscore_headers = list(header_name),
    http.early_hints = switch,
    http.request_id = switch,
    http.http2 = choice(&[("tls", Http2::Tls), ("all", Http2::All), ("off", Http2::Off)]),
    http.compress = switch,
    http.sendfile = list(path),
    metrics.listen = |node| optional(or_off(address))(node).map(Option::flatten),
    log.format = choice(&[("text", Format::Text), ("json", Format::Json)]),
    log.level = choice(LEVELS),
    log.file = optional(path),
    log.access = access,
    log.access_fields = list(choice(AccessField::NAMES)),
    log.slow = or_off(duration),
};

const LEVELS: &[(&str, Level)] =
    &[("debug", Level::Debug), ("info", Level::Info), ("warn", Level::Warn), ("error", Level::Error)];

/// What other servers call our keys.
const FOREIGN_KEYS: &[(&str, &str)] = &[
    ("bind", "listen"),
    ("port", "listen"),
    ("host", "listen"),
    ("timeout", "timeouts.request"),
    ("worker_timeout", "timeouts.request"),
    ("graceful_timeout", "timeouts.shutdown"),
    ("keepalive", "timeouts.idle"),
    ("max_requests", "limits.worker_requests"),
    ("processes", "workers"),
    ("worker_processes", "workers"),
    ("refork_after", "refork.after"),
    ("working_directory", "directory"),
    ("chdir", "directory"),
    ("pidfile", "pid_file"),
    ("rackup", "app"),
    ("wsgi_app", "app"),
    ("limit_concurrency", "tasks"),
    ("worker_connections", "tasks"),
    ("ws_max_size", "limits.websocket_message"),
    ("ws_ping_interval", "timeouts.ping"),
    ("ssl", "tls"),
    ("certfile", "tls"),
    ("keyfile", "tls"),
    ("accesslog", "log.access"),
    ("errorlog", "log.file"),
    ("stderr_path", "log.file"),
];

pub fn all() -> impl Iterator<Item = &'static Key> {
    POOL_KEYS.iter().chain([&ENV, &TLS, &STATIC, &JOBS]).chain(SERVER_KEYS)
}

/// Applies all but `pools`, which inherit from the result.
pub fn apply(config: &mut Config, settings: &Node) -> Read<()> {
    let keys: Vec<_> = all().collect();
    for (name, value) in entries(settings)?.iter().filter(|(name, _)| name != "pools") {
        set(config, &keys, name, value).map_err(|fault| fault.under(name))?;
    }
    Ok(())
}

/// Reads one pool from each of the `sections` that speak of it, the weakest first.
pub fn pool(server: &Config, name: &str, sections: &[&Node]) -> Read<Pool> {
    if name == MAIN_POOL {
        return Err("the main pool takes its settings from the top level".into());
    } else if !is_name(name) {
        return Err("a pool's name is up to 32 letters, digits, `_` and `-`".into());
    }
    let keys: Vec<_> = POOL_KEYS.iter().collect();
    let mut config = Config { workers: Workers::exactly(1), threads: 1, fibers: 0, ..server.clone() };
    let mut paths = Vec::new();
    for section in sections {
        for (key, value) in entries(section)? {
            let outcome = match key.as_str() {
                "paths" => list(prefix)(value).map(|read| paths = read),
                "workers" if is_one_of(value, &["auto"]) => Err("a pool needs a number".into()),
                _ => set(&mut config, &keys, key, value),
            };
            outcome.map_err(|fault| fault.under(key))?;
        }
    }
    Ok(config.as_pool(name, paths))
}

fn set(config: &mut Config, keys: &[&Key], name: &str, value: &Node) -> Read<()> {
    if let Some(key) = keys.iter().find(|key| key.name == name) {
        return (key.set)(config, value);
    }
    let section = format!("{name}.");
    let Some(example) = keys.iter().find(|key| key.name.starts_with(&section)) else {
        return Err(unknown(keys, name));
    };
    let advice = |fault: Fault| format!("{}; this section has keys such as `{}`", fault.cause, example.name);
    for (inner, value) in entries(value).map_err(advice)? {
        set(config, keys, &format!("{section}{inner}"), value).map_err(|fault| fault.under(inner))?;
    }
    Ok(())
}

fn unknown(keys: &[&Key], name: &str) -> Fault {
    if all().any(|key| key.name == name || key.name.starts_with(&format!("{name}."))) {
        return "a pool cannot set this: it is for the whole server".into();
    }
    match suggest(keys, name) {
        Some(suggestion) => format!("unknown key; did you mean `{suggestion}`?").into(),
        None => "unknown key; `refork config` prints them all".into(),
    }
}

fn suggest(keys: &[&Key], name: &str) -> Option<&'static str> {
    let last = |name: &'static str| name.rsplit('.').next().unwrap_or(name);
    let (section, word) = name.rsplit_once('.').unwrap_or(("", name));
    let names = || keys.iter().map(|key| key.name);
    let foreign = FOREIGN_KEYS.iter().find(|(theirs, _)| *theirs == name);
    // Right, but indented wrongly.
    let misplaced = || names().find(|known| last(known) == word);
    let misspelt = || match section {
        "" => {
            let sections = names().filter_map(|known| known.split('.').next());
            closest(word, sections.chain(["pools", "paths"]).filter(|known| *known != word))
        }
        _ => {
            let siblings = || names().filter(|known| known.split('.').next() == Some(section));
            let found = closest(word, siblings().map(last))?;
            siblings().find(|known| last(known) == found)
        }
    };
    foreign.map(|(_, ours)| *ours).or_else(misplaced).or_else(misspelt)
}
