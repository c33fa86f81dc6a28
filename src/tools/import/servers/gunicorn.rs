//! gunicorn, with any of its workers.

use std::path::{Path, PathBuf};

use super::{Server, common};
use crate::launch::Language;
use crate::tools::import::draft::Draft;
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::{APP, Flags};
use crate::tools::import::given::{Call, Given, Layer, Value};

pub const GUNICORN: Server = Server {
    name: "gunicorn",
    language: Language::Python,
    programs: &["gunicorn"],
    flags: Flags {
        aliases: "-b=bind -c=config -D=daemon -e=raw_env -g=group -k=worker_class -m=umask -n=proc_name -p=pidfile \
            -R=enable_stdio_inheritance -t=timeout -u=user -w=workers --access-logfile=accesslog \
            --access-logformat=access_log_format --dirty-app=dirty_apps --env=raw_env --error-logfile=errorlog \
            --keep-alive=keepalive --log-config=logconfig --log-config-json=logconfig_json --log-file=errorlog \
            --log-level=loglevel --log-syslog=syslog --log-syslog-facility=syslog_facility --log-syslog-prefix=syslog_prefix \
            --log-syslog-to=syslog_addr --name=proc_name --paste-global=raw_paste_global_conf --paster=paste --pid=pidfile \
            --preload=preload_app --proxy-allow-from=proxy_allow_ips --uwsgi-allow-from=uwsgi_allow_ips",
        switches: SWITCHES,
    },
    usual_files: &["gunicorn.conf.py", "gunicorn_conf.py", "gunicorn_config.py"],
    is_setting: |name| {
        SWITCHES.split_whitespace().chain(OTHER_SETTINGS.split_whitespace()).any(|it| it == name)
    },
    variables,
    configs,
    translate,
};

const SWITCHES: &str = "capture_output casefold_http_method check_config control_socket_disable daemon \
    disable_redirect_access_to_syslog do_handshake_on_connect enable_backlog_metric enable_stdio_inheritance \
    initgroups permit_obsolete_folding permit_unconventional_http_method permit_unconventional_http_version \
    preload_app print_config reload reuse_port spew strip_header_spaces suppress_ragged_eofs syslog";
/// For when gunicorn is no longer installed, and so cannot tell.
const OTHER_SETTINGS: &str = "access_log_format accesslog asgi_disconnect_grace_period asgi_lifespan asgi_loop backlog bind ca_certs \
    cert_reqs certfile chdir child_exit ciphers config control_socket control_socket_mode default_proc_name \
    dirty_apps dirty_graceful_timeout dirty_post_fork dirty_threads dirty_timeout dirty_worker_exit \
    dirty_worker_init dirty_workers dogstatsd_tags errorlog forwarded_allow_ips forwarder_headers \
    graceful_timeout group header_map http2_cleartext http2_initial_window_size http2_max_concurrent_streams \
    http2_max_frame_size http2_max_header_list_size http_parser http_protocols keepalive keyfile \
    limit_request_field_size limit_request_fields limit_request_line logconfig logconfig_dict logconfig_json \
    logger_class loglevel max_requests max_requests_jitter nworkers_changed on_dirty_starting on_exit on_reload \
    on_starting paste pidfile post_fork post_request post_worker_init pre_exec pre_fork pre_request proc_name \
    protocol proxy_allow_ips proxy_protocol pythonpath raw_env raw_paste_global_conf reload_engine \
    reload_extra_files root_path secure_scheme_headers sendfile ssl_context ssl_version statsd_host \
    statsd_prefix syslog_addr syslog_facility syslog_prefix threads timeout tmp_upload_dir umask user \
    uwsgi_allow_ips websocket_max_message_size when_ready worker_abort worker_class worker_connections \
    worker_exit worker_int worker_tmp_dir workers wsgi_app";

#[derive(Clone, Copy, PartialEq)]
enum Worker {
    Sync,
    Threads,
    Asgi,
    Uvicorn,
    Other,
}

fn variables(environment: &Environment) -> Result<Vec<Call>, String> {
    let named = [("workers", "WEB_CONCURRENCY"), ("forwarded_allow_ips", "FORWARDED_ALLOW_IPS")];
    let mut calls: Vec<_> = named.iter().filter_map(|(name, it)| environment.call(name, &[it])).collect();
    if let Some(flags) = environment.get("GUNICORN_CMD_ARGS") {
        let words = shlex::split(&flags.text).ok_or("GUNICORN_CMD_ARGS has an open quote")?;
        calls.extend(GUNICORN.flags.parse(&words, Layer::VariableFlag, "GUNICORN_CMD_ARGS"));
        // gunicorn takes no app from there.
        calls.iter_mut().filter(|call| call.name == APP).for_each(|call| call.name.clear());
    }
    Ok(calls)
}

fn configs(given: &mut Given, _: &Environment, directory: &Path) -> Vec<PathBuf> {
    match given.value("config") {
        Some(named) => vec![named.text.trim_start_matches("file:").into()],
        None if directory.join("gunicorn.conf.py").is_file() => vec!["gunicorn.conf.py".into()],
        None => Vec::new(),
    }
}

fn translate(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    draft.carry(given, "chdir pidfile workers backlog graceful_timeout tmp_upload_dir accesslog");
    draft.carry(given, "limit_request_line limit_request_fields http2_max_concurrent_streams");
    if let Some(app) = given.value(&format!("{APP} wsgi_app")) {
        draft.set("app", app);
    }
    common::limit(draft, "limits.worker_requests", given.value("max_requests"));
    common::log_level(given, draft);
    common::watch(given, draft);
    if let Some(file) = given.value("errorlog").filter(|file| file.text != "-") {
        draft.set("log.file", file);
    }
    if let Some(mode) = given.value("proxy_protocol").filter(Value::is_on) {
        draft.set("proxy.protocol", mode.with("true"));
    }
    app_variables(given, environment, draft);
    binds(given, environment, draft);
    worker_settings(given, draft);
}

fn app_variables(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    for pair in given.strongest("raw_env").into_iter().flat_map(Call::rest) {
        match pair.text.split_once('=') {
            Some((name, value)) => draft.replace(&format!("env.{name}"), pair.with(value)),
            None => draft.note(&pair.origin, "one of its entries is not NAME=VALUE"),
        }
    }
    if let Some(paths) = given.value("pythonpath") {
        // gunicorn puts each in turn at the front, so the last comes first.
        let reversed: Vec<_> = paths.text.rsplit(',').collect();
        common::python_path(draft, environment, paths.with(reversed.join(":")));
    }
}

fn binds(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    let binds = given.strongest("bind").into_iter().flat_map(Call::rest);
    let mut addresses: Vec<_> = binds.map(|bind| bind.with(address_of(&bind.text))).collect();
    if addresses.is_empty() {
        match environment.get("PORT") {
            Some(port) => addresses.push(port.with(common::join("", &port.text))),
            None if given.has("certfile") => addresses.push(common::by_default("gunicorn", "127.0.0.1:8000")),
            // With no `listen`, refork too takes every interface if PORT is set.
            None => draft.note(
                "gunicorn's default",
                "without PORT, refork listens on 127.0.0.1:8080, and not on port 8000; see `listen`",
            ),
        }
    }
    if let Some(umask) = given.value("umask").filter(Value::is_on) {
        common::socket_umask(draft, &umask);
        draft.note(
            &umask.origin,
            "it is carried over for Unix sockets alone; for the app's files, set it before the start",
        );
    }
    common::listen_with_tls(given, draft, addresses);
}

fn address_of(bind: &str) -> String {
    match bind.strip_prefix("unix://").or(bind.strip_prefix("unix:")) {
        Some(path) => format!("unix:{path}"),
        None => common::complete(bind.trim_start_matches("tcp://"), "8000"),
    }
}

/// What a setting means depends on the worker.
fn worker_settings(given: &mut Given, draft: &mut Draft) {
    let threads = given.value("threads");
    let worker =
        worker_of(given, draft, threads.as_ref().is_some_and(|it| !["0", "1"].contains(&it.text.as_str())));
    match (worker, threads) {
        (Worker::Sync | Worker::Threads, Some(threads)) => draft.set("threads", threads),
        (_, Some(threads)) => draft.note(&threads.origin, "it had no effect with this worker class"),
        (_, None) => {}
    }

    let (timeout, keepalive) = (given.value("timeout"), given.value("keepalive"));
    if worker == Worker::Sync {
        common::limit(draft, "timeouts.request", timeout.or(Some(common::by_default("gunicorn", "30"))));
        if let Some(keepalive) = keepalive {
            draft.note(
                &keepalive.origin,
                "it had no effect, since sync workers keep nothing alive; refork's is `timeouts.idle`",
            );
        }
    } else {
        common::no_time_limit(draft, "gunicorn");
        common::keep_alive(draft, keepalive);
        if let Some(timeout) = timeout {
            let note = format!(
                "with this worker class its {} seconds were only a check that the worker is alive",
                timeout.text
            );
            draft.note(&timeout.origin, &note);
        }
    }

    common::trusted_proxies(given, draft, worker != Worker::Uvicorn);
    if worker == Worker::Asgi {
        draft.carry(given, "websocket_max_message_size");
        common::asgi_options(given, draft);
        if let Some(root) = given.value("root_path") {
            draft.note(&root.origin, "refork also puts it before a path that does not start with it");
            draft.replace("env.SCRIPT_NAME", root);
        }
    } else if let Some(root) = given.value("root_path") {
        draft.note(&root.origin, "it had no effect with this worker class");
    }
}

fn worker_of(given: &mut Given, draft: &mut Draft, has_threads: bool) -> Worker {
    let class = given.value("worker_class").unwrap_or_else(|| common::by_default("gunicorn", "sync"));
    match class.text.rsplit(['.', '#']).next().unwrap_or_default() {
        "sync" | "SyncWorker" if !has_threads => Worker::Sync,
        "sync" | "SyncWorker" | "gthread" | "ThreadWorker" => Worker::Threads,
        "asgi" | "ASGIWorker" => Worker::Asgi,
        "UvicornWorker" | "UvicornH11Worker" => Worker::Uvicorn,
        _ => {
            let note = "refork has no gevent, eventlet, tornado or custom workers; for WSGI set `threads`, and take out any monkey patching";
            draft.note(&class.origin, note);
            Worker::Other
        }
    }
}
