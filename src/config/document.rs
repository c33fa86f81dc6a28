//! YAML as a tree of text, which can say on what line each part stands.
//!
//! Scalars keep their spelling, so that `1.10`, `0660` and `no` mean what the setting makes of them.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag, options};

/// Aliases of aliases grow exponentially, so a short file could fill the monitor's memory.
const MOST_ALIASED_NODES: usize = 10_000;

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

    fn size(&self) -> usize {
        1 + match self {
            Self::Map(entries) => entries.iter().map(|(_, value)| value.size()).sum(),
            Self::List(items) => items.iter().map(Self::size).sum(),
            Self::Null | Self::Text(_) => 0,
        }
    }
}

pub struct Document {
    pub root: Node,
    /// Of each key and item, by the keys and indexes that lead to it.
    lines: HashMap<Vec<String>, usize>,
}

/// Text that is not YAML.
#[derive(Debug)]
pub struct Malformed {
    pub line: usize,
    pub cause: String,
}

impl Malformed {
    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }
}

impl Document {
    /// Reads a file as editors save it: UTF-8, or UTF-16 with its byte order mark.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        for (index, line) in text.lines().enumerate() {
            let code = line.split(" #").next().filter(|code| !code.starts_with('#'));
            if let Some(cause) = control_character(line).or(code.and_then(stray_character)) {
                return Err(Malformed::at(index + 1, cause));
            }
        }
        Self::parse(&text)
    }

    pub fn parse(text: &str) -> Result<Self, Malformed> {
        let options = options! { block_scalar_eof_without_line_feed: true };
        let mut builder = Builder {
            text,
            events: Parser::new_from_str_with_options(text, options),
            path: Vec::new(),
            lines: HashMap::new(),
            anchors: HashMap::new(),
            aliased_nodes: 0,
        };
        let mut root = None;
        loop {
            match builder.next()? {
                (Event::StreamEnd { .. }, _) => break,
                (Event::DocumentStart { .. }, line) if root.is_some() => {
                    return Err(Malformed::at(line, "a second YAML document starts here; remove the `---`"));
                }
                (Event::DocumentStart { .. }, _) => {
                    let (event, line) = builder.next()?;
                    builder.lines.insert(Vec::new(), line);
                    root = Some(builder.node(event, line)?);
                }
                _ => {}
            }
        }
        Ok(Self { root: root.unwrap_or(Node::Null), lines: builder.lines })
    }

    /// The line of the key or item that `path` leads to. Inside an alias, that of the alias.
    pub fn line_of(&self, path: &[String]) -> Option<usize> {
        (0..=path.len()).rev().find_map(|length| self.lines.get(&path[..length]).copied())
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

/// Makes nodes of the parser's events, and notes their lines.
struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// The keys and indexes that lead to the node being read.
    path: Vec<String>,
    lines: HashMap<Vec<String>, usize>,
    anchors: HashMap<usize, Node>,
    aliased_nodes: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Malformed> {
        let next = self.events.next().transpose().map_err(|error| self.explain(&error))?;
        let (event, span) = next.ok_or_else(|| Malformed::at(1, "not valid YAML: it ends too early"))?;
        Ok((event, span.start.line()))
    }

    /// Reads the node that starts with `event`.
    fn node(&mut self, event: Event<'a>, line: usize) -> Result<Node, Malformed> {
        let (node, anchor_id, tag) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_null = match &tag {
                    Some(tag) => tag.is_yaml_core_schema_tag("null"),
                    None => {
                        matches!(style, ScalarStyle::Plain { .. })
                            && matches!(&*value, "" | "~" | "null" | "Null" | "NULL")
                    }
                };
                (if is_null { Node::Null } else { Node::Text(value.into_owned()) }, anchor_id, tag)
            }
            Event::SequenceStart { anchor_id, tag, .. } => (self.list()?, anchor_id, tag),
            Event::MappingStart { anchor_id, tag, .. } => (self.map()?, anchor_id, tag),
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, line),
            _ => return Err(Malformed::at(line, "not valid YAML: expected a value")),
        };
        if tag.as_deref().is_some_and(|tag| !Tag::is_yaml_core_schema(tag)) {
            return Err(Malformed::at(line, "expected a value with no tag (quote one that starts with `!`)"));
        }
        if anchor_id != 0 {
            self.anchors.insert(anchor_id, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self) -> Result<Node, Malformed> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Node::List(items)),
                (event, line) => {
                    items.push(self.child(items.len().to_string(), line, |this| this.node(event, line))?);
                }
            }
        }
    }

    fn map(&mut self) -> Result<Node, Malformed> {
        let mut entries: Vec<(String, Node)> = Vec::new();
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd { .. }, _) => return Ok(Node::Map(entries)),
                (event, line) => (self.key(event, line)?, line),
            };
            if entries.iter().any(|(earlier, _)| *earlier == key) {
                return Err(Malformed::at(line, format!("`{key}` is set twice")));
            }
            let (event, value_line) = self.next()?;
            entries.push((key.clone(), self.child(key, line, |this| this.node(event, value_line))?));
        }
    }

    fn key(&mut self, event: Event<'a>, line: usize) -> Result<String, Malformed> {
        // As a key, `null` is a name like any other.
        let spelling = if let Event::Scalar { value, .. } = &event { Some(value.to_string()) } else { None };
        match (self.node(event, line)?, spelling) {
            (Node::Text(key), _) | (_, Some(key)) => Ok(key),
            _ => Err(Malformed::at(line, "expected a plain key")),
        }
    }

    fn child(
        &mut self,
        name: String,
        line: usize,
        read: impl FnOnce(&mut Self) -> Result<Node, Malformed>,
    ) -> Result<Node, Malformed> {
        self.path.push(name);
        self.lines.insert(self.path.clone(), line);
        let node = read(self);
        self.path.pop();
        node
    }

    fn alias(&mut self, anchor_id: usize, line: usize) -> Result<Node, Malformed> {
        let Some(node) = self.anchors.get(&anchor_id) else {
            return Err(Malformed::at(line, "the alias is inside the value that it stands for"));
        };
        self.aliased_nodes += node.size();
        if self.aliased_nodes > MOST_ALIASED_NODES {
            return Err(Malformed::at(line, format!("aliases repeat more than {MOST_ALIASED_NODES} values")));
        }
        Ok(node.clone())
    }

    fn explain(&self, error: &ScanError) -> Malformed {
        let (line, column) = (error.marker().line(), error.marker().col() + 1);
        let source = self.text.lines().nth(line.saturating_sub(1)).unwrap_or("");
        if source.chars().take_while(|letter| letter.is_whitespace()).any(|letter| letter == '\t') {
            return Malformed::at(line, "the line is indented with a tab, and YAML needs spaces");
        }
        Malformed::at(line, format!("not valid YAML at column {column}: {}", error.info()))
    }
}
