//! uvicorn, which has flags and variables, and no config.

use super::{Server, common};
use crate::launch::Language;
use crate::tools::import::draft::Draft;
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::Flags;
use crate::tools::import::given::{Call, Given};

pub const UVICORN: Server = Server {
    name: "uvicorn",
    language: Language::Python,
    programs: &["uvicorn"],
    flags: Flags {
        aliases: "--app=the_app --lifespan=asgi_lifespan --log-config=logconfig --log-level=loglevel --loop=asgi_loop --ssl-ca-certs=ca_certs \
            --ssl-cert-reqs=cert_reqs --ssl-certfile=certfile --ssl-ciphers=ciphers --ssl-keyfile=keyfile \
            --timeout-keep-alive=keepalive",
        switches: "access_log date_header factory http2 proxy_headers reload reset_contextvars server_header use_colors version",
    },
    usual_files: &[],
    is_setting: |_| false,
    variables,
    configs: |_, _, _| Vec::new(),
    translate,
};

fn variables(environment: &Environment) -> Result<Vec<Call>, String> {
    let older = [("workers", "WEB_CONCURRENCY"), ("forwarded_allow_ips", "FORWARDED_ALLOW_IPS")];
    let mut calls: Vec<_> = older.iter().filter_map(|(name, it)| environment.call(name, &[it])).collect();
    calls.extend(common::prefixed_variables(environment, "UVICORN_", &UVICORN.flags));
    Ok(calls)
}

fn translate(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    draft.carry(given, "workers backlog root_path timeout_graceful_shutdown ws_max_size");
    common::app_or_factory(given, draft);
    common::watch(given, draft);
    if let Some(directory) = given.value("app_dir") {
        common::python_path(draft, environment, directory);
    }
    if let Some(count) = given.value("limit_concurrency") {
        draft.note(&count.origin, "past `tasks`, a request waits in the queue and does not get 503 at once");
        draft.set("tasks", count);
    }
    common::limit(draft, "limits.worker_requests", given.value("limit_max_requests"));
    common::limit(draft, "timeouts.ping", given.value("ws_ping_interval"));
    common::keep_alive(draft, given.value("keepalive"));
    common::no_time_limit(draft, "uvicorn");
    common::log_level(given, draft);
    common::asgi_options(given, draft);
    if is_on(given, "access_log") {
        draft.set("log.access", common::by_default("uvicorn", "on"));
    }

    let address = common::host_and_port(given, "uvicorn");
    common::listen_with_tls(given, draft, vec![address]);
    if is_on(given, "proxy_headers") {
        common::trusted_proxies(given, draft, false);
    } else {
        given.discard("forwarded_allow_ips");
        draft.set_list("proxy.trusted", Vec::new(), "--no-proxy-headers");
    }
}

/// For a switch that is on unless its `--no-` form is given.
fn is_on(given: &mut Given, name: &str) -> bool {
    common::switch(given, name).is_none_or(|it| it.is_on())
}
