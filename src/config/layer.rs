//! Settings together with who gave them, so that a fault is blamed on the right line or flag.

use std::path::Path;

use super::document::{Document, Node};
use super::error::Fault;
use super::{Error, values};

/// What one flag or environment variable sets.
#[derive(Clone, Debug)]
pub struct Layer {
    place: String,
    pub settings: Node,
}

impl Layer {
    /// Whether the strongest of `others` to speak of this layer's key leaves it open, if any does.
    pub fn is_needed(&self, others: &[Origin]) -> bool {
        values::entries(&self.settings).unwrap_or_default().iter().all(|(key, _)| {
            let given = others.iter().rev().find_map(|other| other.settings().get(key));
            given.is_none_or(|value| *value == Node::Null || values::is_one_of(value, &["auto"]))
        })
    }

    pub fn new(place: &str, key: &str, value: Node) -> Self {
        // The names of variables and peers have dots of their own.
        let depth = match key {
            _ if key.starts_with("env.") => 2,
            _ if key.starts_with("fork_safety.peers.") => 3,
            _ => usize::MAX,
        };
        let names: Vec<_> = key.splitn(depth, '.').collect();
        let nest = |inner, name: &&str| Node::Map(vec![((*name).to_owned(), inner)]);
        Self { place: place.to_owned(), settings: names.iter().rev().fold(value, nest) }
    }
}

pub enum Origin<'a> {
    Layer(&'a Layer),
    File(&'a Path, &'a Document),
}

impl Origin<'_> {
    pub fn settings(&self) -> &Node {
        match self {
            Self::Layer(layer) => &layer.settings,
            Self::File(_, document) => &document.root,
        }
    }

    pub fn has(&self, path: &[String]) -> bool {
        path.iter().try_fold(self.settings(), |node, name| node.get(name)).is_some()
    }

    pub fn blame(&self, fault: &Fault) -> Error {
        let place = match self {
            Self::Layer(layer) => layer.place.clone(),
            Self::File(name, document) => place(name, document.line_of(&fault.path)),
        };
        Error::new(place, fault.explain())
    }
}

pub fn place(file: &Path, line: Option<usize>) -> String {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    format!("{}{line}", file.display())
}
