//! How many workers a pool has: a number, or a range within which they come and go.

use std::fmt;

use super::MOST_WORKERS;
use super::document::Node;
use super::values::{Read, number, or_auto, text};
use crate::sys::cpus;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Workers {
    pub least: usize,
    pub most: usize,
}

impl Workers {
    pub fn exactly(count: usize) -> Self {
        Self { least: count, most: count }
    }

    pub fn is_range(self) -> bool {
        self.least < self.most
    }
}

impl fmt::Display for Workers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_range() { write!(out, "{}..{}", self.least, self.most) } else { self.least.fmt(out) }
    }
}

impl std::str::FromStr for Workers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        workers(&Node::Text(text.to_owned())).map_err(|fault| fault.cause)
    }
}

pub fn workers(node: &Node) -> Read<Workers> {
    let count = number(1, MOST_WORKERS as u64);
    let Some((least, most)) = text(node).ok().and_then(|text| text.split_once("..")) else {
        if text(node).is_ok_and(|text| text == "0") {
            return Ok(Workers::exactly(0));
        }
        return or_auto(count)(node).map(|count| Workers::exactly(count.unwrap_or_else(cpus)));
    };
    let end = |text: &str| {
        count(&Node::Text(text.into())).map_err(|fault| format!("in a range such as 4..32, {}", fault.cause))
    };
    match (end(least)?, end(most)?) {
        (least, most) if least > most => Err(format!("a range goes upwards: write {most}..{least}").into()),
        (least, most) => Ok(Workers { least, most }),
    }
}
