//! uWSGI, whose flags and ini files have the same options.

use super::{Server, common};
use crate::launch::Language;
use crate::tools::import::draft::Draft;
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::Flags;
use crate::tools::import::given::{Call, Given, Value};

pub const UWSGI: Server = Server {
    name: "uWSGI",
    language: Language::Python,
    programs: &["uwsgi", "uwsgi_python3"],
    flags: Flags {
        aliases: "-d=daemonize -H=virtualenv -l=backlog -L=disable_logging -M=master -p=workers -R=max_requests -s=socket \
            -t=harakiri -T=enable_threads -w=module --chmod=chmod_socket --daemonize2=daemonize --file=wsgi_file \
            --home=virtualenv --http-socket=http --http11-socket=http --https-socket=https --listen=backlog \
            --logto2=logto --pidfile2=pidfile --pp=pythonpath --processes=workers --py-auto-reload=reload \
            --py-autoreload=reload --pyhome=virtualenv --python-autoreload=reload --python-path=pythonpath \
            --safe-pidfile=pidfile --socket-protocol=protocol --uwsgi-socket=socket --venv=virtualenv --wsgi=module",
        switches: "auto_procname chmod_socket die_on_term disable_logging enable_threads harakiri_verbose lazy lazy_apps \
            manage_script_name master memory_report need_app single_interpreter strict thunder_lock vacuum",
    },
    usual_files: &["uwsgi.ini"],
    is_setting: |_| false,
    variables,
    configs: |_, _, _| Vec::new(),
    translate,
};

fn variables(environment: &Environment) -> Result<Vec<Call>, String> {
    Ok(common::prefixed_variables(environment, "UWSGI_", &UWSGI.flags))
}

fn translate(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    draft.carry(given, "chdir pidfile");
    app(given, draft);
    if let Some(home) = given.value("virtualenv") {
        draft.set("interpreter", home.with(format!("{}/bin/python", home.text.trim_end_matches('/'))));
    }
    for variable in values(given, "env") {
        let (name, text) = variable.text.split_once('=').unwrap_or((&variable.text, ""));
        draft.replace(&format!("env.{name}"), variable.with(text));
    }
    let paths = values(given, "pythonpath");
    if let Some(last) = paths.last() {
        // Each goes before the earlier ones.
        let joined = paths.iter().rev().map(|it| it.text.as_str()).collect::<Vec<_>>().join(":");
        common::python_path(draft, environment, last.with(joined));
    }
    processes(given, draft);
    sockets(given, draft);
    logs(given, draft);

    let mut roots: Vec<_> = values(given, "check_static").into_iter().map(|it| ("/".into(), it)).collect();
    for map in values(given, "static_map") {
        let (prefix, path) = map.text.split_once('=').unwrap_or(("/", &map.text));
        roots.push((prefix.trim().into(), map.with(path.trim())));
    }
    common::static_roots(draft, roots);
    for (number, command) in values(given, "attach_daemon").into_iter().enumerate() {
        draft.add_job(&format!("daemon{}", number + 1), command);
    }
    for rule in values(given, "route route_if route_if_not route_run route_uri route_host route_remote_addr")
    {
        let warning =
            "refork has no routing rules, so what this one blocks, guards or redirects reaches the app";
        draft.warnings.push(format!("{}: {warning}", rule.origin));
    }
}

fn values(given: &mut Given, names: &str) -> Vec<Value> {
    given.all(names).into_iter().flat_map(Call::rest).collect()
}

fn app(given: &mut Given, draft: &mut Draft) {
    let mut app = given.value("module").or_else(|| given.value("wsgi_file"));
    if app.is_none()
        && let Some(mount) = given.all("mount").into_iter().next().and_then(Call::shift)
    {
        let (prefix, target) = mount.text.split_once('=').unwrap_or(("", &mount.text));
        if given.value("manage_script_name").is_some_and(|it| it.is_on()) && prefix.len() > 1 {
            draft.set("env.SCRIPT_NAME", mount.with(prefix));
        }
        app = Some(mount.with(target));
    }
    let Some(app) = app else {
        return draft.notes.push("found neither `module` nor `wsgi-file`; name the app under `app`".into());
    };
    let callable = given.value("callable").map_or("application".into(), |it| it.text);
    draft.set("app", if app.text.contains(':') { app } else { app.with(format!("{}:{callable}", app.text)) });
}

fn processes(given: &mut Given, draft: &mut Draft) {
    match (given.value("workers"), given.value("cheaper").filter(Value::is_on)) {
        (Some(most), Some(least)) => {
            draft.set("workers", most.with(format!("{}..{}", least.text, most.text)))
        }
        (count, _) => count.into_iter().for_each(|count| draft.set("workers", count)),
    }
    for (name, key) in [("threads", "threads"), ("worker_reload_mercy", "timeouts.shutdown")] {
        given.value(name).into_iter().for_each(|value| draft.set(key, value));
    }
    match given.value("harakiri").filter(Value::is_on) {
        Some(seconds) => draft.set("timeouts.request", seconds),
        None => common::no_time_limit(draft, "uWSGI"),
    }
    common::limit(draft, "limits.worker_requests", given.value("max_requests"));
    common::limit(draft, "limits.worker_age", given.value("max_worker_lifetime"));
    common::limit(draft, "limits.body", given.value("limit_post"));
    common::resident_limit(draft, given.value("reload_on_rss"));
    common::watch(given, draft);
}

fn sockets(given: &mut Given, draft: &mut Draft) {
    let address = |value: Value| match value.text.contains(':') && !value.text.starts_with('/') {
        true => value.with(common::complete(&value.text, "")),
        false => value.with(format!("unix:{}", value.text)),
    };
    let mut addresses: Vec<_> = values(given, "http").into_iter().map(address).collect();
    for secure in values(given, "https") {
        let mut parts = secure.text.split(',').map(|part| secure.with(part));
        addresses.extend(parts.next().map(address).map(|it| it.with(format!("https://{}", it.text))));
        ["tls.certificate", "tls.key"].into_iter().zip(&mut parts).for_each(|(key, it)| draft.set(key, it));
        parts.next().into_iter().for_each(|it| draft.note(&it.origin, "refork chooses its own ciphers"));
        parts.next().into_iter().for_each(|it| common::warn_of_client_certificates(draft, &it));
    }
    let protocol = given.value("protocol").map_or("uwsgi".into(), |it| it.text);
    for socket in values(given, "socket").into_iter().map(address) {
        if !protocol.starts_with("http") {
            draft.warnings.push(proxy_lines(&socket, &protocol));
        }
        addresses.push(socket);
    }
    if addresses.is_empty() {
        draft.notes.push("found no socket, so refork has its default address; see `listen`".into());
    }
    common::listen(draft, addresses);
    given.value("backlog").into_iter().for_each(|length| draft.set("listener.backlog", length));
    if let Some(mode) = given.value("chmod_socket") {
        let digits = if ["true", "1"].contains(&&*mode.text) { "666" } else { &mode.text };
        draft.set("listener.socket_mode", mode.with(format!("{digits:0>4}")));
    }
}

fn proxy_lines(socket: &Value, protocol: &str) -> String {
    let target = socket.text.replace("0.0.0.0:", "127.0.0.1:");
    let first = format!(
        "{}: refork speaks HTTP there, and not {protocol}. In nginx, replace `include {protocol}_params;` and `{protocol}_pass` with:",
        socket.origin
    );
    let lines = [
        &format!("proxy_pass http://{target};"),
        "proxy_http_version 1.1;",
        "proxy_set_header Host $http_host;",
        "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;",
        "proxy_set_header X-Forwarded-Proto $scheme;",
    ];
    format!("{first} {} If nginx is on another host, list that in `proxy.trusted`", lines.join(" "))
}

fn logs(given: &mut Given, draft: &mut Draft) {
    if let Some(file) = given.value("daemonize") {
        draft.note(&file.origin, "refork logs there, but stays in the foreground; leave the rest to systemd");
        draft.set("log.file", file);
    }
    given.value("logto").into_iter().for_each(|file| draft.set("log.file", file));
    let requests = given.value("req_logger");
    if !given.value("disable_logging").is_some_and(|it| it.is_on()) {
        let own = requests.and_then(|logger| match logger.text.strip_prefix("file:") {
            Some(path) => Some(logger.with(path)),
            None => {
                draft.note(&logger.origin, "`log.access` is a file, or standard output");
                None
            }
        });
        draft.set("log.access", own.unwrap_or(common::by_default("uWSGI", "on")));
    }
}
