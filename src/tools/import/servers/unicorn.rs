//! Unicorn, and Pitchfork, which descends from it.

use std::path::{Path, PathBuf};

use super::{Server, common};
use crate::launch::Language;
use crate::tools::import::draft::Draft;
use crate::tools::import::environment::Environment;
use crate::tools::import::flags::{APP, Flags};
use crate::tools::import::given::{Call, Given, Value};

pub const UNICORN: Server = Server {
    name: "Unicorn",
    language: Language::Ruby,
    programs: &["unicorn"],
    flags: Flags {
        aliases: "-c=config --config-file=config -D=daemonize -d=debug -E=environment --env=environment -l=listen \
            -N=no_default_middleware -o=host -p=port -P=pidfile --pid=pidfile -w=warn",
        switches: "daemonize debug warn",
    },
    usual_files: &["config/unicorn/production.rb", "config/unicorn.rb", "config/unicorn.conf.rb"],
    is_setting: |_| true,
    variables: |_| Ok(Vec::new()),
    configs: |given, _, _| given.value("config").map(|file| file.text.into()).into_iter().collect(),
    translate: |given, environment, draft| translate_unicorn(given, environment, draft, "RACK_ENV"),
};

pub const UNICORN_RAILS: Server = Server {
    programs: &["unicorn_rails"],
    translate: |given, environment, draft| translate_unicorn(given, environment, draft, "RAILS_ENV"),
    ..UNICORN
};

pub const PITCHFORK: Server = Server {
    name: "Pitchfork",
    programs: &["pitchfork"],
    usual_files: &["config/pitchfork.rb", "config/pitchfork.conf.rb"],
    configs: pitchfork_configs,
    translate: translate_pitchfork,
    ..UNICORN
};

fn pitchfork_configs(given: &mut Given, _: &Environment, directory: &Path) -> Vec<PathBuf> {
    let usual = Some(PathBuf::from("config/pitchfork.rb")).filter(|file| directory.join(file).is_file());
    given.value("config").map(|file| file.text.into()).or(usual).into_iter().collect()
}

/// `variable` is the one that names the app's environment.
fn translate_unicorn(given: &mut Given, environment: &Environment, draft: &mut Draft, variable: &str) {
    let name = translate_both(given, environment, draft, "Unicorn", variable);
    draft.set(
        "timeouts.request",
        given.value("timeout").unwrap_or_else(|| common::by_default("Unicorn", "60")),
    );
    let has_middleware = given.value("no_default_middleware").is_none()
        && given.value("default_middleware").is_none_or(|it| it.is_on());
    if has_middleware && ["development", "deployment"].contains(&name.as_str()) {
        let note =
            "it has added middleware such as Rack::CommonLogger, and refork adds none; see `log.access`";
        draft.note(&format!("Unicorn in the environment `{name}`"), note);
    }
}

fn translate_pitchfork(given: &mut Given, environment: &Environment, draft: &mut Draft) {
    translate_both(given, environment, draft, "Pitchfork", "RACK_ENV");
    draft.carry(given, "spawn_timeout");
    if let Some(call) = given.last("timeout") {
        for (key, value) in [("timeouts.request", call.shift()), ("timeouts.cleanup", call.option("cleanup"))]
        {
            value.into_iter().for_each(|value| draft.set(key, value));
        }
    }
    match given.last("refork_after") {
        Some(call) => {
            let counts = call.rest().iter().map(|count| count.text.replace("false", "stop")).collect();
            draft.set_list("refork.after", counts, &call.origin);
        }
        None => draft.note("Pitchfork's default", "it never reforked, and refork does; see `refork.after`"),
    }
}

/// Returns the name of the app's environment.
fn translate_both(
    given: &mut Given,
    environment: &Environment,
    draft: &mut Draft,
    server: &str,
    variable: &str,
) -> String {
    draft.carry(given, "working_directory worker_processes client_body_buffer_size early_hints");
    if let Some(rackup) = given.value(APP) {
        draft.set("app", rackup);
    }
    // Here the config wins over the flag.
    let flag = given.value("pidfile");
    if let Some(file) = given.value("pid").or(flag) {
        draft.set("pid_file", file);
    }
    common::log_files(draft, given.value("stdout_path"), given.value("stderr_path"));
    let addresses = listeners(given, draft, server);
    common::listen(draft, addresses);

    if let Some(name) = given.value("environment") {
        common::app_environment(draft, environment, variable, name.clone());
        return name.text;
    }
    let name = environment.peek(variable).unwrap_or("development".into());
    common::default_environment(draft, environment, variable, &common::by_default(server, &name));
    name
}

/// Those of the flags and those of the config all count.
fn listeners(given: &mut Given, draft: &mut Draft, server: &str) -> Vec<Value> {
    let mut addresses = Vec::new();
    let mut calls = given.all("listen listeners");
    calls.sort_by_key(|call| std::cmp::Reverse(call.layer));
    for call in calls {
        if call.name == "listeners" {
            addresses.clear();
        }
        addresses.extend(call.rest().iter().map(|address| address.with(address_of(&address.text))));
        listener_options(call, draft);
    }
    let (host, port) = (given.value("host"), given.value("port"));
    let address =
        common::join(host.as_ref().map_or("", |it| &it.text), port.as_ref().map_or("8080", |it| &it.text));
    match host.or(port) {
        Some(typed) => addresses.push(typed.with(address)),
        None if addresses.is_empty() => addresses.push(common::by_default(server, &address)),
        None => {}
    }
    addresses
}

fn listener_options(call: &mut Call, draft: &mut Draft) {
    if let Some(backlog) = call.option("backlog") {
        draft.set("listener.backlog", backlog);
    }
    if let Some(umask) = call.option("umask") {
        common::socket_umask(draft, &umask);
    }
}

fn address_of(text: &str) -> String {
    if text.starts_with("unix:") {
        text.into()
    } else if text.starts_with(['/', '~']) {
        format!("unix:{text}")
    } else if text.parse::<u16>().is_ok() {
        common::join("", text)
    } else {
        common::complete(text, "80")
    }
}
