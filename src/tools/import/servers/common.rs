//! Steps that the translations of several servers take.

use crate::config::Address;
use crate::tools::import::draft::{Draft, Setting};
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::{APP, Flags};
use crate::tools::import::given::{Call, Given, Value};

/// Many load balancers keep an idle connection for this many seconds.
const BALANCERS_IDLE: f64 = 60.0;

pub fn by_default(server: &str, text: &str) -> Value {
    Value { text: text.into(), origin: format!("{server}'s default") }
}

pub fn join(host: &str, port: &str) -> String {
    match host {
        "" | "*" => format!("0.0.0.0:{port}"),
        _ if host.contains(':') && !host.starts_with('[') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

/// For `HOST:PORT` in which either may be missing.
pub fn complete(address: &str, port: &str) -> String {
    match address.rsplit_once(':') {
        Some((host, own)) if !address.ends_with(']') => join(host, own),
        _ => join(address, port),
    }
}

/// One address that refork cannot use must not cost the others.
pub fn listen(draft: &mut Draft, addresses: Vec<Value>) {
    let mut usable = Vec::new();
    for address in addresses {
        match address.text.parse::<Address>() {
            Ok(_) if usable.contains(&address.text) => {}
            Ok(_) => usable.push(address.text),
            Err(cause) => draft.note(&address.origin, &format!("refork cannot listen there: {cause}")),
        }
    }
    if !usable.is_empty() {
        draft.set_list("listen", usable, "the address");
    }
}

/// For servers whose certificate is for all their addresses.
pub fn listen_with_tls(given: &mut Given, draft: &mut Draft, mut addresses: Vec<Value>) {
    if given.has("certfile") {
        let certificate = given.value("certfile");
        let key = given.value("keyfile").or(certificate.clone());
        for (name, value) in [("tls.certificate", certificate), ("tls.key", key)] {
            value.into_iter().for_each(|value| draft.set(name, value));
        }
        for address in &mut addresses {
            if address.text.starts_with("unix:") {
                draft.note(&address.origin, "refork speaks no TLS on a Unix socket, so this one is plain");
            } else {
                address.text.insert_str(0, "https://");
            }
        }
    }
    if let Some(demand) = given.value("cert_reqs").filter(Value::is_on) {
        warn_of_client_certificates(draft, &demand);
    }
    listen(draft, addresses);
}

pub fn warn_of_client_certificates(draft: &mut Draft, demand: &Value) {
    draft.warnings.push(format!(
        "{}: refork checks no client certificates, so anyone who can connect will be served. Put a proxy that checks them in front",
        demand.origin
    ));
}

/// Ruby and Python both take `0o7`, `07` and `0x7`.
pub fn socket_umask(draft: &mut Draft, umask: &Value) {
    let text = umask.text.to_lowercase();
    let number = match (text.strip_prefix("0x"), text.starts_with('0')) {
        (Some(digits), _) => u32::from_str_radix(digits, 16),
        (None, true) => u32::from_str_radix(&text.replace('o', ""), 8),
        (None, false) => text.parse(),
    };
    match number {
        Ok(mask) => draft.set("listener.socket_mode", umask.with(format!("{:04o}", 0o777 & !mask))),
        Err(_) => {
            draft.note(&umask.origin, "it is no number; give the permissions in `listener.socket_mode`")
        }
    }
}

pub fn keep_alive(draft: &mut Draft, seconds: Option<Value>) {
    let Some(seconds) = seconds else { return };
    if seconds.text.parse::<f64>().is_ok_and(|seconds| seconds <= BALANCERS_IDLE) {
        let note = "left out, since a balancer that keeps connections for longer would get 502s; refork's is `timeouts.idle`";
        draft.note(&seconds.origin, note);
    } else {
        draft.set("timeouts.idle", seconds);
    }
}

/// For a limit that 0 turns off.
pub fn limit(draft: &mut Draft, key: &str, value: Option<Value>) {
    if let Some(value) = value {
        draft.set(key, if value.text == "0" { value.with("off") } else { value });
    }
}

pub fn no_time_limit(draft: &mut Draft, server: &str) {
    draft.set("timeouts.request", by_default(server, "off"));
    draft.notes.push(format!(
        "{server} has put no time limit on your requests, so `timeouts.request` is off; a limit such as 30s frees a stuck worker"
    ));
}

pub fn log_level(given: &mut Given, draft: &mut Draft) {
    let Some(level) = given.value("loglevel") else { return };
    let name = level.text.to_lowercase();
    let nearest = match name.as_str() {
        "trace" => "debug",
        "warning" => "warn",
        "critical" => "error",
        other => other,
    };
    draft.set("log.level", level.with(nearest));
}

/// refork has one file for both.
pub fn log_files(draft: &mut Draft, output: Option<Value>, errors: Option<Value>) {
    if let (Some(only), None) | (None, Some(only)) = (&output, &errors) {
        draft.note(&only.origin, "standard output and standard error both go to `log.file`");
    }
    for file in errors.into_iter().chain(output) {
        draft.set("log.file", file);
    }
}

/// It follows [`listen`]. `trusts_unix` is whether the old server trusted every peer of a Unix socket, as refork does by default.
pub fn trusted_proxies(given: &mut Given, draft: &mut Draft, trusts_unix: bool) {
    let addresses = draft.get("listen").and_then(|listen| listen.value.as_array());
    let has_unix =
        addresses.into_iter().flatten().filter_map(|it| it.as_str()).any(|it| it.starts_with("unix:"));
    let (lists, origin) = match given.last("forwarded_allow_ips") {
        Some(call) => (call.rest(), call.origin.clone()),
        None if has_unix && !trusts_unix => {
            (vec![by_default("uvicorn", "127.0.0.1,::1")], "the address".into())
        }
        None => return,
    };
    let mut peers = Vec::new();
    for peer in lists.iter().flat_map(|list| list.text.split(',')).map(str::trim) {
        match peer {
            "" => {}
            "*" => peers.push("all".into()),
            _ => peers.push(peer.into()),
        }
    }
    if trusts_unix || peers.iter().any(|peer| peer == "all") {
        peers.push("unix".into());
    }
    draft.set_list("proxy.trusted", peers, &origin);
}

/// The old server has put `first` before whatever the variable holds.
pub fn python_path(draft: &mut Draft, environment: &Environment, first: Value) {
    let rest = environment.get("PYTHONPATH").map(|rest| format!(":{}", rest.text)).unwrap_or_default();
    draft.replace("env.PYTHONPATH", first.with(format!("{}{rest}", first.text)));
}

/// Rack's servers set RACK_ENV alone, and Rails prefers RAILS_ENV to it. `variable` is the one that this server sets.
pub fn app_environment(draft: &mut Draft, environment: &Environment, variable: &str, name: Value) {
    let read = environment.read();
    let mut sources = ["APP_ENV", "RACK_ENV", "RAILS_ENV"].into_iter().filter(|it| read.contains(*it));
    if let Some(source) = sources.find(|it| environment.peek(it).is_none_or(|value| value == name.text)) {
        // Written down, it would override that of every other deploy.
        let note = format!(
            "the environment follows {source}, so it is not fixed; if the app reads {variable}, set that where you deploy (now `{}`)",
            name.text
        );
        draft.note(&name.origin, &note);
    } else {
        draft.replace(&format!("env.{variable}"), name);
    }
}

/// For a server that sets `variable` to `name` if it is told no environment.
pub fn default_environment(draft: &mut Draft, environment: &Environment, variable: &str, name: &Value) {
    if environment.peek(variable).as_ref() != Some(&name.text) {
        let note = format!(
            "the app got {variable}={}, which refork does not set; set it where you deploy",
            name.text
        );
        draft.note(&name.origin, &note);
    }
}

pub fn asgi_options(given: &mut Given, draft: &mut Draft) {
    if let Some(lifespan) = given.value("asgi_lifespan") {
        match lifespan.text.as_str() {
            "auto" => {}
            "off" => draft.set("asgi.lifespan", lifespan),
            _ => draft.note(
                &lifespan.origin,
                "refork also serves an app that has no lifespan; see `asgi.lifespan`",
            ),
        }
    }
    if let Some(kind) = given.value("asgi_loop") {
        match kind.text.as_str() {
            "auto" | "uvloop" => {}
            "asyncio" => draft.set("asgi.uvloop", kind.with("off")),
            _ => draft.note(&kind.origin, "refork runs asyncio's own loop or uvloop; see `asgi.uvloop`"),
        }
    }
}

/// For a server whose every flag has a variable of its name.
pub fn prefixed_variables(environment: &Environment, prefix: &str, flags: &Flags) -> Vec<Call> {
    let call = |variable: &String| {
        let flag = format!("--{}", variable[prefix.len()..].to_lowercase().replace('_', "-"));
        environment.call(&flags.name_of(&flag), &[variable])
    };
    environment.names_with_prefix(prefix).iter().filter_map(call).collect()
}

/// Takes a switch together with its `--no-` form.
pub fn switch(given: &mut Given, name: &str) -> Option<Value> {
    let call = given.last(&format!("{name} no_{name}"))?;
    let value = call.value()?;
    Some(value.with((value.is_on() == (call.name == name)).to_string()))
}

pub fn app_or_factory(given: &mut Given, draft: &mut Draft) {
    if let Some(app) = given.value(APP) {
        let is_factory = switch(given, "factory").is_some_and(|it| it.is_on());
        draft.set("app", if is_factory { app.with(format!("{}()", app.text)) } else { app });
    }
}

/// Or the Unix socket that takes their place.
pub fn host_and_port(given: &mut Given, server: &str) -> Value {
    let (host, port) = (given.value("host"), given.value("port"));
    let host = host.unwrap_or_else(|| by_default(server, "127.0.0.1"));
    match given.value("uds") {
        Some(path) => path.with(format!("unix:{}", path.text)),
        None => host.with(join(&host.text, port.as_ref().map_or("8000", |it| &it.text))),
    }
}

pub fn watch(given: &mut Given, draft: &mut Draft) {
    if let Some(reload) = switch(given, "reload").filter(Value::is_on) {
        draft.note(&reload.origin, "`watch` is for development; take it out for production");
        draft.set("watch", reload.with("on"));
    }
}

pub fn resident_limit(draft: &mut Draft, mebibytes: Option<Value>) {
    if let Some(size) = mebibytes.filter(Value::is_on) {
        draft.note(&size.origin, "`limits.worker_memory` counts only private memory, so it can be lower");
        draft.set("limits.worker_memory", size.with(format!("{}MiB", size.text)));
    }
}

/// Each is a path prefix and its directory.
pub fn static_roots(draft: &mut Draft, roots: Vec<(String, Value)>) {
    let Some((_, first)) = roots.first().cloned() else { return };
    let mut map = serde_json::Map::new();
    for (prefix, directory) in roots {
        if map.entry(prefix).or_insert(directory.text.clone().into()) != &directory.text {
            draft.note(&directory.origin, "in `static`, a prefix has one directory, which is the first");
        }
    }
    draft.settings.push(Setting { key: "static".into(), value: map.into(), origin: first.origin });
}
