//! What the old server was told, and which of it a translation has used.
//!
//! A value can be read only by taking it out, and what is left at the end is listed. So nothing is lost by being overlooked.

use std::collections::{BTreeMap, VecDeque};

/// Where a call is from. For most servers, a later layer wins.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Layer {
    Variable,
    Config,
    /// Flags in a variable, such as `GUNICORN_CMD_ARGS`.
    VariableFlag,
    Flag,
}

/// One setting, hook or flag.
#[derive(Clone, Debug)]
pub struct Call {
    /// As the server's config would name it.
    pub name: String,
    pub layer: Layer,
    /// Its place, and its name as it was written.
    pub origin: String,
    /// Lists are spread out. None is `nil`.
    values: VecDeque<Option<String>>,
    options: BTreeMap<String, String>,
    is_taken: bool,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub text: String,
    pub origin: String,
}

pub enum Leftover<'a> {
    Call(&'a Call),
    Argument(&'a Call, &'a str),
    Option(&'a Call, &'a str),
}

pub struct Given {
    calls: Vec<Call>,
}

impl Call {
    pub fn new(name: &str, values: Vec<Option<String>>, layer: Layer, origin: String) -> Self {
        let (name, values) = (name.into(), values.into());
        Self { name, layer, origin, values, options: BTreeMap::new(), is_taken: false }
    }

    pub fn add_option(&mut self, name: &str, value: &str) {
        self.options.insert(name.into(), value.into());
    }

    /// Takes its next argument.
    pub fn shift(&mut self) -> Option<Value> {
        let text = self.values.pop_front()??;
        Some(Value { text, origin: self.origin.clone() })
    }

    /// Takes the rest of its arguments.
    pub fn rest(&mut self) -> Vec<Value> {
        (0..self.values.len()).filter_map(|_| self.shift()).collect()
    }

    pub fn option(&mut self, name: &str) -> Option<Value> {
        let text = self.options.remove(name)?;
        Some(Value { text, origin: format!("{}, option {name}", self.origin) })
    }

    /// Takes its argument. With none, it turns something on.
    pub fn value(&mut self) -> Option<Value> {
        if self.values.is_empty() {
            return Some(Value { text: "true".into(), origin: self.origin.clone() });
        }
        self.shift()
    }

    fn is_one_of(&self, names: &str) -> bool {
        names.split_whitespace().any(|name| name == self.name)
    }
}

impl Value {
    pub fn with(&self, text: impl Into<String>) -> Self {
        Self { text: text.into(), origin: self.origin.clone() }
    }

    pub fn is_on(&self) -> bool {
        !["false", "off", "no", "none", "0"].contains(&self.text.to_lowercase().as_str())
    }
}

/// Where a method takes `names`, they are separated by spaces and speak of one setting.
impl Given {
    pub fn new(mut calls: Vec<Call>) -> Self {
        calls.sort_by_key(|call| call.layer);
        Self { calls }
    }

    /// Takes each call, the weakest first.
    pub fn all(&mut self, names: &str) -> Vec<&mut Call> {
        let mut calls: Vec<_> = self.calls.iter_mut().filter(|call| call.is_one_of(names)).collect();
        for call in &mut calls {
            call.is_taken = true;
        }
        calls
    }

    /// Takes the calls of the strongest layer, for a list that the old server replaces as a whole.
    pub fn strongest(&mut self, names: &str) -> Vec<&mut Call> {
        let layer = self.calls.iter().filter(|call| call.is_one_of(names)).map(|call| call.layer).max();
        self.calls.retain(|call| !call.is_one_of(names) || Some(call.layer) == layer);
        self.all(names)
    }

    /// Takes the call that wins. The others had no effect on the old server either.
    pub fn last(&mut self, names: &str) -> Option<&mut Call> {
        let winner = self.calls.remove(self.calls.iter().rposition(|call| call.is_one_of(names))?);
        self.discard(names);
        self.calls.push(Call { is_taken: true, ..winner });
        self.calls.last_mut()
    }

    /// Takes the argument of the call that wins.
    pub fn value(&mut self, names: &str) -> Option<Value> {
        self.last(names)?.value()
    }

    /// For calls that the old server overrides with others.
    pub fn discard(&mut self, names: &str) {
        self.calls.retain(|call| !call.is_one_of(names));
    }

    pub fn has(&self, names: &str) -> bool {
        self.calls.iter().any(|call| call.is_one_of(names))
    }

    pub fn leftovers(&self) -> Vec<Leftover<'_>> {
        let mut leftovers = Vec::new();
        for call in &self.calls {
            if call.is_taken {
                leftovers.extend(call.values.iter().flatten().map(|value| Leftover::Argument(call, value)));
                leftovers.extend(call.options.keys().map(|name| Leftover::Option(call, name)));
            } else {
                leftovers.push(Leftover::Call(call));
            }
        }
        leftovers
    }
}
