//! The environment variables that the old server would have had, and which of them have mattered.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::env;

use super::given::{Call, Layer, Value};

#[derive(Default)]
pub struct Environment {
    /// Over this process's own.
    added: BTreeMap<String, String>,
    read: RefCell<BTreeSet<String>>,
}

impl Environment {
    pub fn add(&mut self, name: &str, value: &str) {
        self.added.insert(name.into(), value.into());
    }

    pub fn added(&self) -> &BTreeMap<String, String> {
        &self.added
    }

    /// None if it is empty. The result does not come to depend on it.
    pub fn peek(&self, name: &str) -> Option<String> {
        self.added.get(name).cloned().or_else(|| env::var(name).ok()).filter(|value| !value.is_empty())
    }

    /// For a variable that the server itself reads.
    pub fn get(&self, name: &str) -> Option<Value> {
        let text = self.peek(name)?;
        self.note_read(name);
        Some(Value { text, origin: format!("the environment: {name}") })
    }

    /// The first of these variables that is set, as a call of `setting`.
    pub fn call(&self, setting: &str, variables: &[&str]) -> Option<Call> {
        let value = variables.iter().find_map(|name| self.get(name))?;
        Some(Call::new(setting, vec![Some(value.text)], Layer::Variable, value.origin))
    }

    pub fn names_with_prefix(&self, prefix: &str) -> BTreeSet<String> {
        let own = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        own.chain(self.added.keys().cloned()).filter(|name| name.starts_with(prefix)).collect()
    }

    /// For a variable that a config or a Procfile reads, whether or not it is set.
    pub fn note_read(&self, name: &str) {
        self.read.borrow_mut().insert(name.into());
    }

    pub fn read(&self) -> BTreeSet<String> {
        self.read.borrow().clone()
    }
}
