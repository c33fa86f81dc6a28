//! Turns what another server was told into refork's settings, and notes on all that is left out.

use std::collections::BTreeSet;

use serde_json::Value;

use super::addresses::Addresses;
use super::advice::{self, Fate, NO_COUNTERPART};
use super::recording::Call;
use super::server::Server;

const ENVIRONMENT_VARIABLES: [&str; 3] = ["RAILS_ENV", "RACK_ENV", "APP_ENV"];

pub struct Setting {
    pub key: String,
    pub value: Value,
    /// The place and the name that it came from.
    pub origin: String,
}

pub struct Translation {
    pub settings: Vec<Setting>,
    pub notes: Vec<String>,
    server: Server,
    variables: BTreeSet<String>,
    addresses: Addresses,
}

impl Translation {
    /// Later calls win. `variables` are those of the environment that have gone into them.
    pub fn new(server: Server, calls: &[Call], variables: BTreeSet<String>) -> Self {
        let (settings, notes, addresses) = Default::default();
        let mut translation = Self { settings, notes, server, variables, addresses };
        translation.take_defaults(calls);
        calls.iter().for_each(|call| translation.take(call));
        translation.finish(calls);
        translation
    }

    fn take_defaults(&mut self, calls: &[Call]) {
        let place = format!("{}'s default", self.server);
        for &(name, value) in self.server.defaults() {
            if calls.iter().all(|call| call.name != name) {
                self.take(&Call::new(name, value, &place));
            }
        }
    }

    fn take(&mut self, call: &Call) {
        let origin = format!("{}: {}", call.place, call.name);
        let texts = call.texts();
        let last = texts.last().map_or("true", String::as_str);
        let note = match (call.name.as_str(), advice::fate(&call.name)) {
            ("plugin", _) => return self.notes.push(format!("{origin} {last}: {}", advice::on_plugin(last))),
            ("worker_class", _) if ["sync", "gthread"].contains(&last) || is_asgi_class(last) => {
                "not needed".into()
            }
            ("after_worker_fork", _) if self.server == Server::Puma => advice::IN_MASTER.into(),
            (_, Some(Fate::Key(key))) => return self.take_key(key, call, &texts, &origin),
            (_, Some(Fate::Hook(hook))) => format!(
                "put what you still need of it in the hook {hook}, in a file named under `hooks`; code that only reconnects a database can go"
            ),
            (_, Some(Fate::LeftOut(advice))) => advice.into(),
            // gunicorn too passes over a config's own names.
            (_, None) if call.place.ends_with(".py") => return,
            (_, None) => NO_COUNTERPART.into(),
        };
        self.notes.push(format!("{origin}: {note}"));
    }

    fn take_key(&mut self, key: &str, call: &Call, texts: &[String], origin: &str) {
        let last = texts.last().map_or("true", String::as_str);
        let value = match (key, last) {
            ("listen", _) => {
                let options = self.addresses.add(call);
                return options.iter().for_each(|(name, value)| self.take_option(name, value, origin));
            }
            ("env", _) if call.name == "raw_env" => {
                let pairs = texts.iter().filter_map(|pair| pair.split_once('='));
                return pairs.for_each(|(name, value)| self.set(&format!("env.{name}"), value, origin));
            }
            ("env", _) if ENVIRONMENT_VARIABLES.iter().any(|name| self.variables.contains(*name)) => {
                return self.notes.push(format!(
                    "{origin}: the app takes it from RAILS_ENV or RACK_ENV, so set that where you deploy"
                ));
            }
            ("env", _) => {
                return ["env.RAILS_ENV", "env.RACK_ENV"].iter().for_each(|key| self.set(key, last, origin));
            }
            ("workers", _) if self.variables.contains("WEB_CONCURRENCY") => {
                return self.notes.push(format!("{origin}: refork follows WEB_CONCURRENCY too; without it there is one worker for each CPU, and not {last}"));
            }
            ("workers", "0") => "1".into(),
            ("log.file", "-") | ("pid_file" | "log.file", "true" | "false") => return,
            ("timeouts.request" | "limits.worker_requests", "0") => "off".into(),
            ("log.level", level) => {
                level.to_lowercase().replace("warning", "warn").replace("critical", "error").into()
            }
            ("refork.after", _) => texts.iter().map(|count| count.replace("false", "stop")).collect(),
            ("proxy.trusted", _) => {
                let peers =
                    texts.iter().flat_map(|list| list.split(',')).map(|peer| peer.trim().replace('*', "all"));
                peers.chain(["unix".into()]).collect()
            }
            ("log.file", _) if call.name == "stdout_redirect" => {
                let files = texts.iter().filter(|text| !["true", "false"].contains(&text.as_str()));
                return files.for_each(|file| self.set(key, file.as_str(), origin));
            }
            _ => last.into(),
        };
        self.set::<Value>(key, value, origin);
        if let Some(cleanup) = call.option("cleanup") {
            self.set("timeouts.cleanup", cleanup, origin);
        }
    }

    /// Of an address.
    fn take_option(&mut self, name: &str, value: &str, origin: &str) {
        match name {
            "backlog" => self.set("listener.backlog", value, origin),
            "cert" => self.set("tls.certificate", value, origin),
            "key" => self.set("tls.key", value, origin),
            "umask" => self
                .notes
                .push(format!("{origin}: for its umask, give the permissions in `listener.socket_mode`")),
            _ => self.notes.push(format!("{origin}, option {name}: {NO_COUNTERPART}")),
        }
    }

    fn set<T: Into<Value>>(&mut self, key: &str, value: T, origin: &str) {
        let setting = Setting { key: key.into(), value: value.into(), origin: origin.into() };
        let Some(earlier) = self.settings.iter_mut().find(|earlier| earlier.key == key) else {
            return self.settings.push(setting);
        };
        let earlier = std::mem::replace(earlier, setting);
        if key == "log.file" && !self.settings.iter().any(|it| it.key == key && it.value == earlier.value) {
            self.notes.push(format!("{}: both kinds of output go to the one `log.file`", earlier.origin));
        }
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.settings.iter().find(|setting| setting.key == key)?.value.as_str()
    }

    /// What depends on several calls.
    fn finish(&mut self, calls: &[Call]) {
        let class =
            calls.iter().rfind(|call| call.name == "worker_class").and_then(|call| call.texts().pop());
        let has_threads = self.value("threads").is_some_and(|threads| threads != "1");
        if self.server == Server::Gunicorn
            && (has_threads || class.as_ref().is_some_and(|class| class != "sync"))
        {
            // There, `timeout` is only a check that the worker is alive.
            self.set("timeouts.request", "off", "worker_class");
        }
        if class.is_some_and(|class| is_asgi_class(&class)) {
            self.settings.retain(|setting| setting.key != "threads");
        }
        if self.value("timeouts.request") == Some("off") {
            self.notes.push(format!("{} has put no time limit on your requests, so `timeouts.request` is off; a limit such as 30s frees a stuck worker", self.server));
        }
        if calls.iter().all(|call| advice::fate(&call.name) != Some(Fate::Key("workers"))) {
            self.notes.push(format!("without WEB_CONCURRENCY, refork has one worker for each CPU, where {} had one process; see `workers`", self.server));
        }
        let is_secure = self.server.is_python() && self.value("tls.certificate").is_some();
        let listen =
            std::mem::take(&mut self.addresses).list(self.server, self.variables.contains("PORT"), is_secure);
        if listen.is_empty() {
            self.notes.push(
                "without PORT, refork listens on 127.0.0.1:8080, and not on port 8000; see `listen`".into(),
            );
        } else {
            self.set("listen", listen, "the address");
        }
        let frozen: Vec<_> = self
            .variables
            .iter()
            .map(String::as_str)
            .filter(|name| !["PORT", "WEB_CONCURRENCY"].contains(name))
            .collect();
        if !frozen.is_empty() {
            self.notes.push(format!(
                "the config reads {}, and refork.yml will not; import with the values that production has",
                frozen.join(", ")
            ));
        }
    }
}

fn is_asgi_class(class: &str) -> bool {
    class == "asgi" || class.to_lowercase().contains("uvicorn")
}
