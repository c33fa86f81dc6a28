//! What becomes of each setting and hook of the other servers.

use self::Fate::{Hook, Key, LeftOut};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fate {
    /// It is this key of refork's.
    Key(&'static str),
    /// Its code belongs in this hook of refork's.
    Hook(&'static str),
    LeftOut(&'static str),
}

const FATES: &[(&str, Fate)] = &[
    ("rackup wsgi_app module wsgi_file callable mount", Key("app")),
    ("virtualenv", Key("interpreter")),
    ("static_map static_map2 check_static", Key("static")),
    ("directory working_directory chdir", Key("directory")),
    (
        "bind listen port host uds binding ssl_bind set_default_host clear_binds! socket http https",
        Key("listen"),
    ),
    ("backlog", Key("listener.backlog")),
    ("certfile", Key("tls.certificate")),
    ("keyfile", Key("tls.key")),
    ("pidfile pid", Key("pid_file")),
    ("environment raw_env env", Key("env")),
    ("pythonpath app_dir", Key("env.PYTHONPATH")),
    ("root_path", Key("asgi.root_path")),
    ("workers worker_processes", Key("workers")),
    ("threads", Key("threads")),
    ("limit_concurrency", Key("tasks")),
    ("refork_after", Key("refork.after")),
    ("timeout harakiri", Key("timeouts.request")),
    ("worker_boot_timeout", Key("timeouts.boot")),
    ("spawn_timeout", Key("timeouts.spawn")),
    ("worker_shutdown_timeout graceful_timeout timeout_graceful_shutdown", Key("timeouts.shutdown")),
    ("persistent_timeout keepalive", Key("timeouts.idle")),
    ("first_data_timeout", Key("timeouts.header")),
    ("ws_ping_interval", Key("timeouts.ping")),
    ("max_requests limit_max_requests", Key("limits.worker_requests")),
    ("limit_request_line", Key("limits.request_line")),
    ("limit_request_fields", Key("limits.header_count")),
    ("http_content_length_limit", Key("limits.body")),
    ("websocket_max_message_size ws_max_size", Key("limits.websocket_message")),
    ("http2_max_concurrent_streams", Key("limits.streams")),
    ("client_body_buffer_size", Key("spool.threshold")),
    ("tmp_upload_dir", Key("spool.directory")),
    ("forwarded_allow_ips", Key("proxy.trusted")),
    ("proxy_protocol", Key("proxy.protocol")),
    ("early_hints", Key("http.early_hints")),
    ("stdout_redirect stderr_path stdout_path errorlog logto", Key("log.file")),
    ("log_requests accesslog access_log", Key("log.access")),
    ("loglevel", Key("log.level")),
    ("before_fork before_worker_fork on_worker_fork before_refork on_refork pre_fork", Hook("before_fork")),
    ("after_mold_fork when_ready on_starting after_booted on_booted", Hook("after_mold_fork")),
    ("after_worker_fork after_fork before_worker_boot on_worker_boot post_fork", Hook("after_worker_fork")),
    ("after_worker_ready post_worker_init", Hook("after_worker_ready")),
    ("after_request_complete post_request", Hook("after_request_complete")),
    ("after_worker_timeout worker_abort", Hook("after_worker_timeout")),
    (
        "before_worker_exit before_worker_shutdown on_worker_shutdown worker_exit worker_int",
        Hook("before_worker_exit"),
    ),
    ("before_service_worker_ready", Hook("before_service_worker_ready")),
    ("before_service_worker_exit", Hook("before_service_worker_exit")),
    (
        "after_worker_boot after_worker_shutdown after_worker_exit after_worker_hard_timeout after_monitor_ready after_refork \
         after_stopped on_stopped before_restart on_restart before_exec child_exit nworkers_changed on_exit on_reload pre_exec",
        LeftOut(IN_MASTER),
    ),
    (
        "before_thread_start on_thread_start before_thread_exit on_thread_exit pre_request lowlevel_error_handler",
        LeftOut("refork has no such hook; do it in the app or in a middleware"),
    ),
    (
        "preload_app preload_app!",
        LeftOut("not needed: the app is always loaded before the fork, and `refork reload` loads new code"),
    ),
    ("single", LeftOut("refork always has workers, so this block was not read")),
    ("fork_worker", LeftOut("not needed: refork reforks by default")),
    (
        "out_of_band",
        LeftOut(
            "garbage is collected between requests already; other work goes in the hook after_request_complete",
        ),
    ),
    (
        "reload reload_engine reload_extra_files reload_extra_file reload_dir reload_include reload_paths",
        Key("watch"),
    ),
    (
        "touch_reload touch_chain_reload touch_workers_reload",
        LeftOut("run `refork reload` in place of touching a file"),
    ),
    (
        "lazy lazy_apps",
        LeftOut("the app is always loaded before the fork; `refork check` says whether that is safe for it"),
    ),
    ("gevent async asyncio", LeftOut("refork runs WSGI on `threads`, and patches nothing")),
    (
        "cron cron2 unique_cron mule mules spooler attach_daemon2 smart_attach_daemon",
        LeftOut("the app cannot import `uwsgi`; run this work as a program of its own, in `jobs`"),
    ),
    (
        "cache cache2 locks sharedarea queue",
        LeftOut("the app cannot import `uwsgi`, so keep shared state in a store such as Redis"),
    ),
    ("emperor vassals_include", LeftOut("import each vassal's file, and run one refork for each")),
    (
        "fastcgi_socket scgi_socket suwsgi_socket",
        LeftOut("refork speaks only HTTP; let the proxy use that, and see `listen`"),
    ),
    ("xml yaml json include inherit", LeftOut("this file is not read; put its options in an ini file")),
    ("buffer_size", Key("limits.headers")),
    ("backpressure", Key("limits.queue_length")),
    ("backpressure_timeout", Key("limits.queue_age")),
    (
        "daemon daemonize user group initgroups uid gid chown_socket",
        LeftOut(
            "refork stays in the foreground, as the user that starts it; leave this to systemd or the container",
        ),
    ),
    (
        "worker_timeout",
        LeftOut("this is Puma's check on a worker, not a request's limit; that is `timeouts.request`"),
    ),
    (
        "worker_connections",
        LeftOut("an ASGI worker's bound is `tasks`, and the server's is `limits.connections`"),
    ),
    ("worker_class", LeftOut("an ASGI app needs no worker class; for WSGI, see `threads`")),
    ("env_file", LeftOut("refork reads no such file; set its variables under `env`, or where you deploy")),
    ("fd", LeftOut("refork takes a socket only from systemd, by LISTEN_FDS; see `listen`")),
    ("umask", Key("listener.socket_mode")),
    (
        "activate_control_app state_path state_permission control_socket control_socket_mode control_socket_disable control_url stats stats_http master_fifo",
        LeftOut("`refork status` and the other commands work with no setting"),
    ),
    (
        "statsd_host statsd_prefix dogstatsd_tags enable_backlog_metric",
        LeftOut("set `metrics.listen`, and let your agent scrape /metrics"),
    ),
    (
        "logger custom_logger log_formatter logger_class logconfig logconfig_dict logconfig_json access_log_format syslog syslog_addr \
         syslog_prefix syslog_facility disable_redirect_access_to_syslog log_format logformat log_date log_maxsize log_backupname",
        LeftOut(
            "refork's own log has `log.format`, `log.file` and `log.access_fields`; set the app's logging up in the app",
        ),
    ),
    (
        "set_remote_address secure_scheme_headers forwarder_headers proxy_allow_ips proxy_headers rack_url_scheme",
        LeftOut(
            "list your proxies in `proxy.trusted`, whose X-Forwarded-* headers then count; see also `proxy.protocol`",
        ),
    ),
    (
        "allow_underscore_headers header_map",
        LeftOut("list the headers with an underscore that the app needs in `http.underscore_headers`"),
    ),
    (
        "limit_request_field_size http2_max_header_list_size",
        LeftOut("`limits.headers` bounds all headers together"),
    ),
    ("http_protocols http2_cleartext", LeftOut("see `http.http2`")),
    ("asgi_lifespan asgi_loop", LeftOut("see `asgi.lifespan` and `asgi.uvloop`")),
    (
        "refork_max_unavailable",
        LeftOut("refork adds workers during a roll, and takes none away; see `refork.max_surge`"),
    ),
    ("factory", LeftOut("name a factory as `module:create_app()` under `app`")),
    (
        "app paste raw_paste_global_conf",
        LeftOut("put the app in a config.ru or a Python module, and name that under `app`"),
    ),
    (
        "ssl_context ssl_version cert_reqs ca_certs ciphers",
        LeftOut(
            "refork's TLS has fixed, current settings and no client certificates; for others, put a proxy in front",
        ),
    ),
    (
        "prune_bundler wait_for_less_busy_worker nakayoshi_fork queue_requests check_client_connection rewindable_input \
         max_requests_jitter worker_tmp_dir capture_output sendfile quiet silence_single_worker_warning silence_fork_callback_warning \
         raise_exception_on_sigterm drain_on_shutdown extra_runtime_dependencies restart_command worker_check_interval \
         bind_to_activated_sockets tag proc_name default_proc_name enable_stdio_inheritance max_fast_inline \
         max_keep_alive io_selector_backend http_parser limit_max_requests_jitter \
         use_colors no_use_colors no_redirect_append master vacuum die_on_term enable_threads single_interpreter need_app strict \
         thunder_lock plugin plugins memory_report harakiri_verbose auto_procname procname procname_prefix \
         procname_prefix_spaced post_buffering no_orphans offload_threads print ws no_ws log respawn_failed_workers \
         runtime_threads runtime_blocking_threads runtime_mode",
        LeftOut("not needed"),
    ),
];

pub const IN_MASTER: &str = "it runs in the master, and refork's monitor runs none of your code; the log has an event for each such moment";
pub const NO_COUNTERPART: &str = "refork has nothing like it; see whether the app depends on it";

pub fn fate(name: &str) -> Option<Fate> {
    FATES.iter().find(|(names, _)| names.split_whitespace().any(|known| known == name)).map(|&(_, fate)| fate)
}

/// For a setting that no translation has taken.
pub fn on_leftover(name: &str) -> String {
    match fate(name) {
        Some(Key(key)) => format!("it is not carried over; the nearest of refork's keys is `{key}`"),
        Some(Hook(hook)) => format!(
            "put what you still need of it in the hook {hook}, in a file named under `hooks`; code that only reconnects a database can go"
        ),
        Some(LeftOut(advice)) => advice.into(),
        None => NO_COUNTERPART.into(),
    }
}

pub fn on_plugin(name: &str) -> &'static str {
    match name {
        "tmp_restart" => "run `refork reload` in place of `rails restart`",
        "solid_queue" => "Solid Queue runs as an entry in `jobs`, such as {solid_queue: {run: bin/jobs}}",
        "tailwindcss" => "run `bin/rails tailwindcss:watch` beside the server",
        "systemd" => "not needed: refork notifies systemd by itself",
        "statsd" | "metrics" | "yabeda" | "yabeda_prometheus" => {
            "set `metrics.listen` for the server's own metrics"
        }
        _ => "Puma's plugins do not run; background work can go in `jobs`",
    }
}
