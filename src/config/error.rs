//! What is wrong with a config, and where.

/// The whole message for the user, such as `refork.yml:3: workers: must be at least 1`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// A file and line, a flag or an environment variable.
    pub place: String,
    pub cause: String,
}

impl Error {
    pub(super) fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self { place: place.to_string(), cause: cause.to_string() }
    }
}

/// A fault in a setting, before it is known who wrote the setting.
#[derive(Debug)]
pub(super) struct Fault {
    /// The keys that lead to it, and the index if it is an item of a list.
    pub path: Vec<String>,
    pub cause: String,
}

impl Fault {
    pub fn at(key: &str, cause: impl Into<String>) -> Self {
        Self { path: key.split('.').map(str::to_owned).collect(), cause: cause.into() }
    }

    /// The same fault, seen from one level up.
    pub fn under(mut self, key: impl ToString) -> Self {
        self.path.insert(0, key.to_string());
        self
    }

    /// The cause, after the key that it is about.
    pub fn explain(&self) -> String {
        let keys = self.path.iter().filter(|key| key.parse::<usize>().is_err());
        match keys.cloned().collect::<Vec<_>>().join(".").as_str() {
            "" => self.cause.clone(),
            key => format!("{key}: {}", self.cause),
        }
    }
}

impl<T: Into<String>> From<T> for Fault {
    fn from(cause: T) -> Self {
        Self { path: Vec::new(), cause: cause.into() }
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub(super) fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase().replace('-', "_");
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best.0 > 0.82).then_some(best.1)
}
