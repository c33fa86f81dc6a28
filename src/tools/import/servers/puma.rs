//! Puma, by its own command and under `rails server`.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::{Server, common};
use crate::launch::Language;
use crate::tools::import::advice;
use crate::tools::import::draft::Draft;
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::{APP, Flags};
use crate::tools::import::given::{Call, Given, Layer, Value};

pub const PUMA: Server = Server {
    name: "Puma",
    language: Language::Ruby,
    programs: &["puma"],
    flags: Flags {
        aliases: "-b=bind -C=config -e=environment -f=fork_worker -p=port -q=quiet -R=restart_command -s=silent -S=state_path \
            -t=threads -v=log_requests -w=workers --dir=directory --preload=preload_app! --restart-cmd=restart_command \
            --state=state_path",
        switches: "debug early_hints fork_worker log_requests preload_app! prune_bundler quiet redirect_append silent",
    },
    usual_files: &["config/puma/production.rb", "config/puma.rb"],
    is_setting: |_| true,
    variables,
    configs: |given, environment, directory| {
        let name = given.value("environment").unwrap_or_else(|| default_environment(environment));
        configs(given, &name.text, directory)
    },
    translate,
};

pub const RAILS_SERVER: Server = Server {
    programs: &["rails server", "rails s"],
    flags: Flags {
        aliases: "-b=binding -c=rackup --config=rackup -C=dev_caching -d=daemon -e=rails_env --environment=rails_env \
            -p=rails_port --port=rails_port -P=pidfile --pid=pidfile -u=using",
        switches: "daemon dev_caching early_hints log_to_stdout",
    },
    configs: |given, environment, directory| {
        let name = rails_environment(given.value("rails_env"), environment);
        configs(given, &name, directory)
    },
    translate: translate_under_rails,
    ..PUMA
};

/// The variables of each setting, of which the first wins.
const VARIABLES: [(&str, &[&str]); 3] = [
    ("threads", &["PUMA_MAX_THREADS", "MAX_THREADS"]),
    ("workers", &["WEB_CONCURRENCY"]),
    ("persistent_timeout", &["PUMA_PERSISTENT_TIMEOUT"]),
];
const BINDS: &str = "bind port ssl_bind set_default_host clear_binds!";

fn variables(environment: &Environment) -> Result<Vec<Call>, String> {
    let mut calls: Vec<_> =
        VARIABLES.iter().filter_map(|(name, them)| environment.call(name, them)).collect();
    for name in environment.names_with_prefix("PUMA_") {
        if VARIABLES.iter().all(|(_, known)| !known.contains(&name.as_str())) {
            calls.push(Call::new(&name, Vec::new(), Layer::Variable, format!("the environment: {name}")));
        }
    }
    Ok(calls)
}

fn configs(given: &mut Given, environment: &str, directory: &Path) -> Vec<PathBuf> {
    let named: Vec<_> = given.all("config").into_iter().filter_map(Call::shift).map(|it| it.text).collect();
    if given.has("no_config") || !named.is_empty() {
        return named.into_iter().filter(|name| name != "-").map(PathBuf::from).collect();
    }
    let usual = [format!("config/puma/{environment}.rb"), "config/puma.rb".into()];
    usual.into_iter().map(PathBuf::from).find(|file| directory.join(file).is_file()).into_iter().collect()
}

fn default_environment(environment: &Environment) -> Value {
    let set = ["APP_ENV", "RACK_ENV", "RAILS_ENV"].into_iter().find_map(|name| environment.peek(name));
    common::by_default("Puma", set.as_deref().unwrap_or("development"))
}

/// Rails heeds its flag only if RAILS_ENV is not set.
fn rails_environment(flag: Option<Value>, environment: &Environment) -> String {
    let name = environment.peek("RAILS_ENV").or(flag.map(|it| it.text)).or(environment.peek("RACK_ENV"));
    name.unwrap_or("development".into())
}

fn translate(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    match given.value("environment") {
        Some(name) => common::app_environment(draft, environment, "RACK_ENV", name),
        None => {
            common::default_environment(draft, environment, "RACK_ENV", &default_environment(environment))
        }
    }
    let addresses = binds(given, draft, "0.0.0.0", "9292");
    common::listen(draft, addresses);
    translate_the_rest(given, draft);
}

fn translate_under_rails(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    let flag = given.value("rails_env");
    let name = rails_environment(flag.clone(), environment);
    match flag {
        Some(flag) if flag.text == name => common::app_environment(draft, environment, "RAILS_ENV", flag),
        Some(flag) => draft.note(&flag.origin, &format!("RAILS_ENV is `{name}`, and Rails prefers that")),
        None => {}
    }
    if let Some(own) = given.value("environment") {
        draft.note(
            &own.origin,
            "under `rails server` it has not chosen the app's environment; RAILS_ENV does",
        );
    }
    if let Some(other) = given.value("using").filter(|server| server.text != "puma") {
        draft.note(&other.origin, "only Puma's settings were read");
    }

    let host = given.value("binding").or_else(|| environment.get("BINDING"));
    let port = given.value("rails_port").or_else(|| environment.get("PORT"));
    let usual_host = if name == "development" { "localhost" } else { "0.0.0.0" };
    if host.is_none() && name == "development" {
        draft.note(
            "rails server",
            "in development it listens on localhost alone; import with production's RAILS_ENV",
        );
    }
    let addresses = match host.as_ref().or(port.as_ref()) {
        None => binds(given, draft, usual_host, "3000"),
        Some(typed) => {
            if given.has("bind ssl_bind") {
                draft.note(&typed.origin, "with it Puma has passed over the addresses in its config");
            }
            given.discard(BINDS);
            let (host, port) = (
                host.as_ref().map_or(usual_host, |it| &it.text),
                port.as_ref().map_or("3000", |it| &it.text),
            );
            let is_path = host.starts_with(['/', '.']);
            vec![typed.with(if is_path { format!("unix:{host}") } else { common::join(host, port) })]
        }
    };
    common::listen(draft, addresses);
    translate_the_rest(given, draft);
    if draft.get("pid_file").is_none()
        && let Some(file) = environment.get("PIDFILE")
    {
        draft.set("pid_file", file);
    }
}

fn translate_the_rest(given: &mut Given, draft: &mut Draft) {
    draft.carry(given, "directory pidfile worker_boot_timeout worker_shutdown_timeout");
    draft.carry(given, "first_data_timeout http_content_length_limit early_hints");
    if let Some(rackup) = given.value(&format!("{APP} rackup")) {
        draft.set("app", rackup);
    }
    if let Some(count) = given.value("workers") {
        draft.set("workers", if count.text == "0" { count.with("1") } else { count });
    }
    // The minimum has no meaning where threads are not started on demand.
    let threads = given.last("threads").and_then(|call| call.rest().pop());
    let threads = threads.unwrap_or_else(|| common::by_default("Puma", "5"));
    draft.set("threads", threads.with(threads.text.rsplit(':').next().unwrap_or_default()));
    common::keep_alive(draft, given.value("persistent_timeout"));
    common::no_time_limit(draft, "Puma");
    logs(given, draft);
    for call in given.all("plugin") {
        for plugin in call.rest() {
            if plugin.text == "solid_queue" {
                draft.add_job("solid_queue", plugin.with("bin/jobs"));
                continue;
            }
            draft.note(&format!("{} {}", plugin.origin, plugin.text), advice::on_plugin(&plugin.text));
        }
    }
    for call in given.all("after_worker_fork") {
        draft.note(&call.origin, advice::IN_MASTER);
    }
}

fn logs(given: &mut Given, draft: &mut Draft) {
    if let Some(call) = given.last("log_requests quiet")
        && let Some(value) = call.value()
        && value.is_on() == (call.name == "log_requests")
    {
        draft.set("log.access", value.with("on"));
    }
    let (mut output, mut errors) = (given.value("redirect_stdout"), given.value("redirect_stderr"));
    let mut appends = given.value("redirect_append");
    if output.is_some() || errors.is_some() {
        given.discard("stdout_redirect");
    } else if let Some(call) = given.last("stdout_redirect") {
        (output, errors, appends) = (call.shift(), call.shift(), call.shift());
    }
    if let Some(file) = output.as_ref().or(errors.as_ref())
        && !appends.is_some_and(|it| it.is_on())
    {
        draft.note(&file.origin, "refork appends to its log, and does not empty it at the start");
    }
    common::log_files(draft, output, errors);
}

fn binds(given: &mut Given, draft: &mut Draft, host: &str, port: &str) -> Vec<Value> {
    let (mut addresses, mut default_host) = (Vec::new(), host.to_owned());
    for call in given.strongest(BINDS) {
        match (call.name.clone().as_str(), call.shift()) {
            ("clear_binds!", _) => addresses.clear(),
            ("set_default_host", Some(host)) => default_host = host.text,
            ("port", Some(port)) => {
                let host = call.shift().map_or(default_host.clone(), |host| host.text);
                addresses.push(port.with(common::join(&host, &port.text)));
            }
            ("ssl_bind", Some(host)) => {
                let port = call.shift().map(|port| port.text).unwrap_or_default();
                addresses.push(host.with(format!("https://{}", common::join(&host.text, &port))));
            }
            (_, Some(url)) => addresses.push(url.with(address_of(&url.text, call))),
            (_, None) => draft.note(&call.origin, "it names no address"),
        }
        bind_options(call, draft);
    }
    if addresses.is_empty() {
        addresses.push(common::by_default("Puma", &common::join(host, port)));
    }
    addresses
}

/// Its query becomes options of `call`.
fn address_of(url: &str, call: &mut Call) -> String {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        call.add_option(name, &percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy());
    }
    match address.split_once("://") {
        Some(("unix", path)) => format!("unix:{}", path.replace("%20", " ")),
        Some(("tcp", rest)) => common::complete(rest.trim_end_matches('/'), ""),
        Some(("ssl", rest)) => format!("https://{}", common::complete(rest.trim_end_matches('/'), "")),
        _ => address.into(),
    }
}

fn bind_options(call: &mut Call, draft: &mut Draft) {
    for (name, key) in [("backlog", "listener.backlog"), ("cert", "tls.certificate"), ("key", "tls.key")] {
        if let Some(value) = call.option(name) {
            draft.set(key, value);
        }
    }
    if let Some(umask) = call.option("umask") {
        common::socket_umask(draft, &umask);
    }
    if let Some(demand) = call.option("verify_mode").filter(Value::is_on) {
        common::warn_of_client_certificates(draft, &demand);
    }
}
