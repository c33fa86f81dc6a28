//! Granian, which has flags and variables, and no config.

use super::{Server, common};
use crate::launch::Language;
use crate::tools::import::draft::Draft;
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::Flags;
use crate::tools::import::given::{Call, Given, Value};

pub const GRANIAN: Server = Server {
    name: "Granian",
    language: Language::Python,
    programs: &["granian"],
    flags: Flags {
        aliases: "--access-log-fmt=access_log_format --blocking-threads=threads --env-files=env_file --http=http_version \
            --log-access-enabled=access_log --log-config=logconfig --log-enabled=log --log-level=loglevel --loop=asgi_loop \
            --metrics-enabled=metrics --pid-file=pidfile --process-name=proc_name --ssl-ca=ca_certs \
            --ssl-certificate=certfile --ssl-ciphers=ciphers --ssl-client-verify=cert_reqs --ssl-keyfile=keyfile \
            --threads=runtime_threads --websockets=ws --working-dir=app_dir --workers-kill-timeout=graceful_timeout",
        switches: "access_log cert_reqs factory http1_keep_alive http1_pipeline_flush http2_adaptive_window log metrics opt \
            reload reload_ignore_worker_failure respawn_failed_workers ws",
    },
    usual_files: &[],
    is_setting: |_| false,
    variables: |environment| Ok(common::prefixed_variables(environment, "GRANIAN_", &GRANIAN.flags)),
    configs: |_, _, _| Vec::new(),
    translate,
};

fn translate(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    draft.carry(given, "workers backlog pidfile graceful_timeout http2_max_concurrent_streams");
    common::app_or_factory(given, draft);
    // Granian imports from its "working directory", and does not go there.
    if let Some(directory) = given.value("app_dir") {
        common::python_path(draft, environment, directory);
    }
    interface(given, draft);
    common::limit(draft, "limits.worker_age", given.value("workers_lifetime"));
    common::resident_limit(draft, given.value("workers_max_rss"));
    common::no_time_limit(draft, "Granian");
    common::log_level(given, draft);
    common::watch(given, draft);
    if let Some(log) = common::switch(given, "access_log").filter(Value::is_on) {
        draft.set("log.access", log.with("on"));
    }

    let address = common::host_and_port(given, "Granian");
    common::listen_with_tls(given, draft, vec![address]);
    if let Some(mode) = given.value("uds_permissions") {
        draft.set("listener.socket_mode", mode.with(format!("{:0>4}", mode.text.trim_start_matches("0o"))));
    }
    // It leaves a proxy's headers to the app.
    draft.set_list("proxy.trusted", Vec::new(), "Granian's default");
    // Granian takes HTTP/2 without TLS too.
    let version = given.value("http_version").unwrap_or(common::by_default("Granian", "auto"));
    draft.set("http.http2", version.with(if version.text == "1" { "off" } else { "all" }));
    if let Some(metrics) = common::switch(given, "metrics").filter(Value::is_on) {
        let mut part = |name, usual: &str| given.value(name).map_or(usual.into(), |it| it.text);
        let address = common::join(&part("metrics_address", "127.0.0.1"), &part("metrics_port", "9090"));
        draft.set("metrics.listen", metrics.with(address));
        draft.note(&metrics.origin, "refork's metrics are at /metrics, under names of their own");
    }

    let mut each = |name| given.strongest(name).into_iter().flat_map(Call::rest).collect::<Vec<_>>();
    let (routes, mounts) = (each("static_path_route"), each("static_path_mount"));
    let routes = routes.into_iter().map(|it| it.text).chain(["/static".into()]);
    common::static_roots(draft, routes.zip(mounts).collect());
}

fn interface(given: &mut Given, draft: &mut Draft) {
    let interface = given.value("interface").unwrap_or(common::by_default("Granian", "rsgi"));
    let prefix = given.value("url_path_prefix");
    if interface.text == "wsgi" {
        prefix.into_iter().for_each(|prefix| draft.set("env.SCRIPT_NAME", prefix));
        given.discard("asgi_loop");
        match given.value("threads") {
            Some(threads) => draft.set("threads", threads),
            None => draft.note(
                &interface.origin,
                "Granian has run WSGI on many threads, and refork has one; see `threads`",
            ),
        }
        return draft.set("interface", interface);
    }
    prefix.into_iter().for_each(|prefix| draft.set("asgi.root_path", prefix));
    common::asgi_options(given, draft);
    match interface.text.as_str() {
        "asgi" => {}
        "asginl" => draft.set("asgi.lifespan", interface.with("off")),
        other => {
            let warning =
                format!("refork does not serve {other}; the app must have an ASGI or WSGI callable too");
            return draft.warnings.push(format!("{}: {warning}", interface.origin));
        }
    }
    draft.set("interface", interface.with("asgi"));
}
