//! What a mold knows about one thing that its process holds.

use super::text::{Reader, Writer};

/// A mold's own say on whether a fork can carry a holding.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    Safe,
    Passing,
    Unsafe,
}

impl Verdict {
    fn name(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Passing => "passing",
            Self::Unsafe => "unsafe",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holding {
    pub kind: String,
    pub id: String,
    pub verdict: Option<Verdict>,
    pub name: Option<String>,
    pub place: Option<String>,
    pub library: Option<String>,
    pub line: Option<String>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub advice: Option<String>,
    /// What the mold has observed of an identity or a buffer.
    pub signs: Vec<String>,
    /// Tells a thread from an earlier one with its id.
    pub serial: Option<u64>,
    /// Of a path, in milliseconds ago.
    pub made: Option<u64>,
    pub written: Option<u64>,
    /// It answers a `sample`, which had this.
    pub after: Option<String>,
}

/// In a `sample`, if the worker may have run requests of several routes since the last.
pub const UNKNOWN_ROUTE: &str = "-";
const MOST_SIGNS: usize = 16;

/// It has so many texts that each must be shorter than in other messages.
const LONGEST_TEXT: usize = 1024;

impl Holding {
    pub fn has_sign(&self, sign: &str) -> bool {
        self.signs.iter().any(|each| each == sign)
    }

    pub(super) fn write(&self) -> Writer {
        Writer::new("holding")
            .with("kind", &self.kind)
            .with("id", &self.id)
            .with_some("verdict", self.verdict.map(Verdict::name))
            .with_some("name", self.name.as_ref())
            .with_some("place", self.place.as_ref())
            .with_some("library", self.library.as_ref())
            .with_some("line", self.line.as_ref())
            .with_some("method", self.method.as_ref())
            .with_some("path", self.path.as_ref())
            .with_some("advice", self.advice.as_ref())
            .with_some("signs", (!self.signs.is_empty()).then(|| self.signs.join(",")))
            .with_some("serial", self.serial)
            .with_some("made", self.made)
            .with_some("written", self.written)
            .with_some("after", self.after.as_ref())
    }

    pub(super) fn read(fields: &Reader<'_>) -> Self {
        let text = |key| fields.some(key).map(|text| text.chars().take(LONGEST_TEXT).collect::<String>());
        let verdict = fields.text("verdict");
        Self {
            kind: text("kind").unwrap_or_default(),
            id: text("id").unwrap_or_default(),
            verdict: [Verdict::Safe, Verdict::Passing, Verdict::Unsafe]
                .into_iter()
                .find(|known| known.name() == verdict),
            name: text("name"),
            place: text("place"),
            library: text("library"),
            line: text("line"),
            method: text("method"),
            path: text("path"),
            advice: text("advice"),
            signs: text("signs")
                .unwrap_or_default()
                .split_terminator(',')
                .take(MOST_SIGNS)
                .map(Into::into)
                .collect(),
            serial: fields.parse("serial").ok(),
            made: fields.parse("made").ok(),
            written: fields.parse("written").ok(),
            after: text("after"),
        }
    }
}
