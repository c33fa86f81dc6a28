//! Reads a server's flags as calls, under the names that its config has for them.

use super::given::{Call, Layer};

/// The name of a command's first argument that is no flag.
pub const APP: &str = "the_app";

/// Each list is separated by spaces.
pub struct Flags {
    /// `FLAG=NAME`. A long flag that is not here has its own name.
    pub aliases: &'static str,
    /// The names of those that take no value. So does any that starts with `--no-`.
    pub switches: &'static str,
}

impl Flags {
    pub fn name_of(&self, flag: &str) -> String {
        let mut aliases = self.aliases.split_whitespace().filter_map(|alias| alias.split_once('='));
        match (aliases.find(|(known, _)| *known == flag), flag.strip_prefix("--")) {
            (Some((_, name)), _) => name.into(),
            (None, Some(long)) => long.replace('-', "_"),
            (None, None) => flag.into(),
        }
    }

    pub fn is_switch(&self, name: &str) -> bool {
        name.starts_with("no_") || self.switches.split_whitespace().any(|switch| switch == name)
    }

    pub fn parse(&self, arguments: &[String], layer: Layer, place: &str) -> Vec<Call> {
        let call = |name: &str, written: &str, value: Option<String>| {
            Call::new(name, value.into_iter().map(Some).collect(), layer, format!("{place}: {written}"))
        };
        let (mut calls, mut others) = (Vec::new(), Vec::new());
        let mut words: Vec<_> = arguments.iter().rev().cloned().collect();
        while let Some(word) = words.pop() {
            if word == "--" {
                others.extend(words.drain(..).rev());
            } else if is_flag(&word) {
                let (flag, mut value) = split(&word);
                let name = self.name_of(flag);
                if !self.is_switch(&name) {
                    value = value.or_else(|| words.pop_if(|next| !is_flag(next)));
                } else if !flag.starts_with("--") {
                    // Short switches may share a dash.
                    let more = value.take_if(|rest| rest.starts_with(char::is_alphabetic));
                    words.extend(more.map(|rest| format!("-{rest}")));
                }
                calls.push(call(&name, flag, value));
            } else {
                others.push(word);
            }
        }
        for (number, word) in others.into_iter().enumerate() {
            calls.push(call(if number == 0 { APP } else { "" }, &word, Some(word.clone())));
        }
        calls
    }
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word != "-"
}

/// Into the flag and any value that is attached to it.
fn split(word: &str) -> (&str, Option<String>) {
    let parts = if word.starts_with("--") {
        word.split_once('=')
    } else {
        let short = word.split_at_checked(2).filter(|(_, rest)| !rest.is_empty());
        short.map(|(flag, rest)| (flag, rest.strip_prefix('=').unwrap_or(rest)))
    };
    parts.map_or((word, None), |(flag, value)| (flag, Some(value.into())))
}
