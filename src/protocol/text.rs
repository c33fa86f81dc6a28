//! Messages of the order channel: a verb, then keys and values.

use std::fmt::Display;
use std::str::FromStr;

use super::message::{Error, MAX_MESSAGE, strings};

/// No message has more than three values of free text, so every message fits.
const MAX_VALUE: usize = MAX_MESSAGE / 4;

pub struct Writer(Vec<u8>);

impl Writer {
    pub fn new(verb: &str) -> Self {
        Self([verb.as_bytes(), b"\0"].concat())
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        let value = value.to_string().replace('\0', " ");
        let end = (0..=value.len().min(MAX_VALUE)).rfind(|&at| value.is_char_boundary(at));
        for text in [key, &value[..end.unwrap_or(0)]] {
            self.0.extend_from_slice(text.as_bytes());
            self.0.push(0);
        }
        self
    }

    pub fn with_some(self, key: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    pub fn with_flag(self, key: &str, on: bool) -> Self {
        self.with_some(key, on.then_some(1))
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

pub struct Reader<'a> {
    pub verb: &'a [u8],
    pairs: Vec<&'a [u8]>,
}

impl<'a> Reader<'a> {
    pub fn new(message: &'a [u8]) -> Result<Self, Error> {
        let mut strings = strings(message);
        let verb = strings.next().ok_or(Error::Short)?;
        Ok(Self { verb, pairs: strings.collect() })
    }

    /// An empty value counts as none.
    pub fn some(&self, key: &str) -> Option<String> {
        let pair = self.pairs.chunks_exact(2).find(|pair| pair[0] == key.as_bytes())?;
        (!pair[1].is_empty()).then(|| String::from_utf8_lossy(pair[1]).into_owned())
    }

    pub fn text(&self, key: &str) -> String {
        self.some(key).unwrap_or_default()
    }

    pub fn parse<T: FromStr>(&self, key: &'static str) -> Result<T, Error> {
        self.some(key).and_then(|value| value.parse().ok()).ok_or(Error::Key(key))
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        self.text(key).split_terminator(',').map(String::from).collect()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.text(key) == "1"
    }
}
