//! Keeps `PORT` and `WEB_CONCURRENCY` counting, for just the settings that they decide.
//!
//! A config is code, so only running it tells which those are. It is translated a second time with other values
//! in both variables, and the two drafts are compared.

use serde_json::Value;

use super::draft::Draft;
use super::environment::Environment;

pub const VARIABLES: [&str; 2] = ["PORT", "WEB_CONCURRENCY"];

/// Values for [`VARIABLES`] that no config is likely to have of its own.
pub struct Probe {
    port: &'static str,
    workers: &'static str,
}

impl Probe {
    pub fn new(actual: &Environment) -> Self {
        let other = |name, [first, second]: [&'static str; 2]| {
            if actual.peek(name).as_deref() == Some(first) { second } else { first }
        };
        Self { port: other("PORT", ["47913", "47914"]), workers: other("WEB_CONCURRENCY", ["97", "98"]) }
    }

    pub fn environment(&self) -> Environment {
        let mut environment = Environment::default();
        environment.add("PORT", self.port);
        environment.add("WEB_CONCURRENCY", self.workers);
        environment
    }

    /// `probed` is the draft that was made in [`Self::environment`].
    pub fn compare(&self, draft: &mut Draft, probed: &Draft) {
        let mut kept = Vec::new();
        for mut setting in std::mem::take(&mut draft.settings) {
            let other = probed.get(&setting.key).map_or(&Value::Null, |it| &it.value);
            if setting.key == "workers" && other == self.workers {
                let count = setting.value.as_str().unwrap_or_default();
                let note = format!(
                    "refork follows WEB_CONCURRENCY too; without it there is one worker for each CPU, and not {count}"
                );
                draft.note(&setting.origin, &note);
                continue;
            }
            if setting.key == "listen"
                && let Some(addresses) = self.following_port(&setting.value, other)
            {
                setting.value = addresses.into();
            } else if setting.value != *other {
                let note =
                    format!("`{}` is fixed, and no longer changes with PORT or WEB_CONCURRENCY", setting.key);
                draft.note(&setting.origin, &note);
            }
            kept.push(setting);
        }
        draft.settings = kept;
    }

    /// None if the lists differ by more than the ports that are `PORT`.
    fn following_port(&self, actual: &Value, probed: &Value) -> Option<Vec<String>> {
        let (actual, probed) = (actual.as_array()?, probed.as_array()?);
        let follow = |(address, other): (&Value, &Value)| {
            let address = address.as_str()?;
            if other == address {
                return Some(address.into());
            }
            let (host, port) = address.rsplit_once(':').filter(|_| !address.starts_with("unix:"))?;
            (*other == format!("{host}:{}", self.port)).then(|| format!("{host}:${{PORT:-{port}}}"))
        };
        if actual.len() == probed.len() { actual.iter().zip(probed).map(follow).collect() } else { None }
    }
}
