//! uvicorn, which has flags and variables, and no config.

use super::{Server, common};
use crate::launch::Language;
use crate::tools::import::draft::Draft;
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::{APP, Flags};
use crate::tools::import::given::{Call, Given};

pub const UVICORN: Server = Server {
    name: "uvicorn",
    language: Language::Python,
    programs: &["uvicorn"],
    flags: Flags {
        aliases: "--lifespan=asgi_lifespan --log-config=logconfig --log-level=loglevel --loop=asgi_loop --ssl-ca-certs=ca_certs \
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

const PREFIX: &str = "UVICORN_";

/// Each flag has a variable of its name.
fn variables(environment: &Environment) -> Result<Vec<Call>, String> {
    let older = [("workers", "WEB_CONCURRENCY"), ("forwarded_allow_ips", "FORWARDED_ALLOW_IPS")];
    let mut calls: Vec<_> = older.iter().filter_map(|(name, it)| environment.call(name, &[it])).collect();
    for variable in environment.names_with_prefix(PREFIX) {
        let flag = format!("--{}", variable[PREFIX.len()..].to_lowercase().replace('_', "-"));
        let name = if flag == "--app" { APP.into() } else { UVICORN.flags.name_of(&flag) };
        calls.extend(environment.call(&name, &[&variable]));
    }
    Ok(calls)
}

fn translate(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    draft.carry(given, "workers backlog root_path timeout_graceful_shutdown ws_max_size");
    if let Some(app) = given.value(APP) {
        let is_factory = given.value("factory").is_some_and(|it| it.is_on());
        draft.set("app", if is_factory { app.with(format!("{}()", app.text)) } else { app });
    }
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

    let (host, port) = (given.value("host"), given.value("port"));
    let address = match given.value("uds") {
        Some(path) => path.with(format!("unix:{}", path.text)),
        None => {
            let host = host.unwrap_or_else(|| common::by_default("uvicorn", "127.0.0.1"));
            host.with(common::join(&host.text, port.as_ref().map_or("8000", |it| &it.text)))
        }
    };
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
    let last = given.last(&format!("{name} no_{name}"));
    last.is_none_or(|call| call.value().is_some_and(|it| it.is_on()) == (call.name == name))
}
