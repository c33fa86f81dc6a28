//! The settings of a refork.yml in the making, and the notes that go with them.

use super::advice::{self, Fate};
use super::given::{Given, Value};

pub struct Setting {
    pub key: String,
    pub value: serde_json::Value,
    /// The place and the name that it came from.
    pub origin: String,
}

#[derive(Default)]
pub struct Draft {
    pub settings: Vec<Setting>,
    pub notes: Vec<String>,
    /// Of protection that the app loses.
    pub warnings: Vec<String>,
}

impl Draft {
    /// For the settings that mean just what their keys do.
    pub fn carry(&mut self, given: &mut Given, names: &str) {
        for name in names.split_whitespace() {
            if let Some(Fate::Key(key)) = advice::fate(name)
                && let Some(value) = given.value(name)
            {
                self.set(key, value);
            }
        }
    }

    /// If the key has another value already, that stays, and this one is listed.
    pub fn set(&mut self, key: &str, value: Value) {
        match self.get(key) {
            None => self.replace(key, value),
            Some(earlier) if earlier.value == value.text => {}
            Some(earlier) => {
                let note = format!("refork has one `{key}`, and takes that of {}", earlier.origin);
                self.note(&value.origin, &note);
            }
        }
    }

    /// For a value that won on the old server too.
    pub fn replace(&mut self, key: &str, value: Value) {
        self.remove(key);
        self.settings.push(Setting { key: key.into(), value: value.text.into(), origin: value.origin });
    }

    pub fn set_list(&mut self, key: &str, items: Vec<String>, origin: &str) {
        self.settings.push(Setting { key: key.into(), value: items.into(), origin: origin.into() });
    }

    pub fn add_job(&mut self, name: &str, command: Value) {
        let note = format!(
            "it runs as `jobs.{name}`, on every host that has this refork.yml; take it out wherever else it is started"
        );
        self.note(&command.origin, &note);
        let value = serde_json::json!({"run": command.text});
        self.settings.push(Setting { key: format!("jobs.{name}"), value, origin: command.origin });
    }

    pub fn remove(&mut self, key: &str) {
        self.settings.retain(|setting| setting.key != key);
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key == key)
    }

    pub fn note(&mut self, origin: &str, note: &str) {
        self.notes.push(format!("{origin}: {note}"));
    }
}
