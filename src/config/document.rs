//! YAML as a tree of text, which can say on what line each part stands.
//!
//! Scalars keep their spelling, so that `1.10`, `0660` and `no` mean what the setting makes of them.
//! Serde gives the spelling only to a reader that expects a scalar, so the text is read twice: for
//! its shape, and then for its words. It gives a line only with an error, so finding a line is one
//! more reading, which fails on purpose.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, Visitor};

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// The value under a key, or the item at an index.
    pub fn get(&self, name: &str) -> Option<&Node> {
        match self {
            Self::Map(entries) => entries.iter().find(|(key, _)| key == name).map(|(_, value)| value),
            Self::List(items) => items.get(name.parse::<usize>().ok()?),
            Self::Null | Self::Text(_) => None,
        }
    }
}

pub struct Document {
    text: String,
    pub root: Node,
}

/// Text that is not YAML.
#[derive(Debug)]
pub struct Malformed {
    pub line: Option<usize>,
    pub cause: String,
}

impl Document {
    /// Reads a file as editors save it: UTF-8, or UTF-16 with its byte order mark.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16_lossy(&units)
        };
        let text = match bytes {
            [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8_lossy(bytes).into_owned(),
        };
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        for (index, line) in text.lines().enumerate() {
            let code = line.split(" #").next().filter(|code| !code.starts_with('#'));
            if let Some(cause) = control_character(line).or(code.and_then(stray_character)) {
                return Err(Malformed { line: Some(index + 1), cause: cause.to_owned() });
            }
        }
        Self::parse(text)
    }

    pub fn parse(text: String) -> Result<Self, Malformed> {
        let read = serde_yaml::from_str(&text).and_then(|Shape(shape)| read(&text, &shape, None));
        match read {
            Ok(root) => Ok(Self { text, root }),
            Err(error) => Err(explain(&text, &error)),
        }
    }

    /// The line of the key or item that `path` leads to, if the document has it.
    pub fn line_of(&self, path: &[String]) -> Option<usize> {
        let stopped = read(&self.text, &self.root, Some(path)).err()?;
        stopped.location().map(|location| location.line())
    }
}

/// YAML allows none, even in a comment.
fn control_character(line: &str) -> Option<&'static str> {
    let found = line.contains(|letter: char| letter.is_control() && letter != '\t');
    found.then_some("the line has a control character; save the file as plain UTF-8 text")
}

/// What a wrong encoding, or pasting from a web page, leaves in a line.
fn stray_character(line: &str) -> Option<&'static str> {
    let (key, value) = line.split_once(':').unwrap_or((line, ""));
    if line.contains('\u{fffd}') {
        Some("the line is not UTF-8 text; save the file as UTF-8")
    } else if line.starts_with("```") {
        Some("the line is a Markdown fence; remove it")
    } else if key.contains('\u{a0}') || value.starts_with('\u{a0}') {
        Some("the line has a no-break space where YAML needs a plain one")
    } else if value.trim_start_matches([' ', '[']).starts_with(['“', '‘']) {
        Some("the line has curly quotes where YAML needs straight ones")
    } else {
        None
    }
}

fn explain(text: &str, error: &serde_yaml::Error) -> Malformed {
    let line = error.location().map(|location| location.line());
    let source = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or("");
    let indent = &source[..source.len() - source.trim_start().len()];
    let message = error.to_string();
    let cause = if indent.contains('\t') {
        "the line is indented with a tab, and YAML needs spaces".to_owned()
    } else if message.contains(REPEATED) {
        message.split(" at line ").next().unwrap_or("").to_owned()
    } else {
        format!("not valid YAML: {message}")
    };
    Malformed { line, cause }
}

const REPEATED: &str = "is set twice";

fn read(text: &str, shape: &Node, stop_at: Option<&[String]>) -> serde_yaml::Result<Node> {
    match shape {
        Node::Null => Ok(Node::Null),
        _ => Words { shape, stop_at }.deserialize(serde_yaml::Deserializer::from_str(text)),
    }
}

/// A tree with all of its text left empty.
struct Shape(Node);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shape(Node::Null)).map(Shape)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {
        $(fn $method<E>(self, _: $type) -> Result<Node, E> {
            Ok(Node::Text(String::new()))
        })*
    };
}

impl<'de> Visitor<'de> for Shape {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value with no tag (quote one that starts with `!`)")
    }

    scalars!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128));
    scalars!(visit_f64(f64) visit_str(&str));

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(Shape(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some((IgnoredAny, Shape(value))) = map.next_entry()? {
            entries.push((String::new(), value));
        }
        Ok(Node::Map(entries))
    }
}

/// Reads a value of a known shape, and fails at the end of the path `stop_at`.
#[derive(Clone, Copy)]
struct Words<'a> {
    shape: &'a Node,
    stop_at: Option<&'a [String]>,
}

impl<'a> Words<'a> {
    fn child(self, name: &str, shape: &'a Node) -> Self {
        let path = self.stop_at.and_then(<[String]>::split_first);
        let stop_at = path.filter(|(first, _)| *first == name).map(|(_, rest)| rest);
        Self { shape, stop_at }
    }

    fn has_arrived(self) -> bool {
        self.stop_at.is_some_and(<[String]>::is_empty)
    }
}

impl<'de> DeserializeSeed<'de> for Words<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.has_arrived() {
            return Scalar(|_: &str| Some("here".into())).deserialize(deserializer).map(Node::Text);
        }
        match self.shape {
            Node::Null => IgnoredAny::deserialize(deserializer).map(|_| Node::Null),
            Node::Text(_) => String::deserialize(deserializer).map(Node::Text),
            Node::List(_) | Node::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Words<'_> {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list or a mapping")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        if let Node::List(shapes) = self.shape {
            for (index, shape) in shapes.iter().enumerate() {
                items.extend(list.next_element_seed(self.child(&index.to_string(), shape))?);
            }
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries: Vec<(String, Node)> = Vec::new();
        if let Node::Map(shapes) = self.shape {
            for (_, shape) in shapes {
                let key = map.next_key_seed(Scalar(|key: &str| {
                    let repeated = entries.iter().any(|(earlier, _)| earlier == key);
                    (repeated || self.child(key, shape).has_arrived()).then(|| format!("`{key}` {REPEATED}"))
                }))?;
                let key = key.unwrap_or_default();
                let value = map.next_value_seed(self.child(&key, shape))?;
                entries.push((key, value));
            }
        }
        Ok(Node::Map(entries))
    }
}

/// Reads a scalar, and fails on its line if the function has an objection to it.
struct Scalar<F>(F);

impl<'de, F: FnOnce(&str) -> Option<String>> DeserializeSeed<'de> for Scalar<F> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<F: FnOnce(&str) -> Option<String>> Visitor<'_> for Scalar<F> {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a plain key")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        self.0(text).map_or_else(|| Ok(text.to_owned()), |objection| Err(E::custom(objection)))
    }
}
