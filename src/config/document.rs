//! YAML as a tree of text, which can say on what line each part stands.
//!
//! Scalars keep their spelling, so that `1.10`, `0660` and `no` mean what the setting makes of them.

use std::collections::HashMap;

use crate::sys::yaml::{Event, Kind, Parser, SyntaxError};

/// Aliases of aliases grow exponentially, so a short file could fill the monitor's memory.
const MOST_ALIASED_NODES: usize = 100_000;
/// Nodes are read, copied and dropped by recursion.
const MOST_LEVELS: usize = 128;
const NULL_TAG: &str = "tag:yaml.org,2002:null";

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

    /// How many nodes it has, and on how many levels.
    fn size(&self) -> (usize, usize) {
        let add = |(nodes, levels): (usize, usize), child: &Node| {
            let (its_nodes, its_levels) = child.size();
            (nodes + its_nodes, levels.max(its_levels + 1))
        };
        match self {
            Self::Map(entries) => entries.iter().map(|(_, value)| value).fold((1, 1), add),
            Self::List(items) => items.iter().fold((1, 1), add),
            Self::Null | Self::Text(_) => (1, 0),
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
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        for (index, line) in text.lines().enumerate() {
            let code = line.split(" #").next().filter(|code| !code.starts_with('#'));
            if let Some(cause) = control_character(line).or(code.and_then(stray_character)) {
                return Err(Malformed::at(index + 1, cause));
            }
        }
        Self::parse(&text)
    }

    pub fn parse(text: &str) -> Result<Self, Malformed> {
        let mut builder = Builder {
            text,
            parser: Parser::new(text),
            path: Vec::new(),
            levels: 0,
            lines: HashMap::new(),
            anchors: HashMap::new(),
            aliased_nodes: 0,
        };
        Ok(Self { root: builder.root()?, lines: builder.lines })
    }

    /// The line of the key or item that `path` leads to. Inside an alias, that of the alias.
    pub fn line_of(&self, path: &[String]) -> Option<usize> {
        (0..=path.len()).rev().find_map(|length| self.lines.get(&path[..length]).copied())
    }
}

/// YAML allows none, even in a comment.
fn control_character(line: &str) -> Option<&'static str> {
    let found = line.contains(|letter: char| {
        letter.is_control() && letter != '\t' || matches!(letter, '\u{fffe}' | '\u{ffff}')
    });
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
    parser: Parser<'a>,
    /// The keys and indexes that lead to the node being read.
    path: Vec<String>,
    /// How many lists and maps are open.
    levels: usize,
    lines: HashMap<Vec<String>, usize>,
    anchors: HashMap<String, Node>,
    aliased_nodes: usize,
}

impl Builder<'_> {
    /// The next event in the list, map, document or text that is open, or `None` at its end.
    fn next(&mut self) -> Result<Option<Event>, Malformed> {
        let event = self.parser.next_event().map_err(|error| self.explain(error))?;
        Ok(Some(event).filter(|event| !matches!(event.kind, Kind::End)))
    }

    fn root(&mut self) -> Result<Node, Malformed> {
        let mut root = None;
        while let Some(Event { kind, line, .. }) = self.next()? {
            if matches!(kind, Kind::DocumentStart) {
                if root.is_some() {
                    return Err(Malformed::at(line, "a second YAML document starts here; remove the `---`"));
                }
                while let Some(event) = self.next()? {
                    self.lines.insert(Vec::new(), event.line);
                    root = Some(self.node(event)?);
                }
            }
        }
        Ok(root.unwrap_or(Node::Null))
    }

    /// Reads the node that starts with this event.
    fn node(&mut self, Event { kind, line, anchor, tag }: Event) -> Result<Node, Malformed> {
        if tag.as_ref().is_some_and(|tag| tag.starts_with('!')) {
            return Err(Malformed::at(line, "expected a value with no tag (quote one that starts with `!`)"));
        }
        let node = match kind {
            Kind::Scalar { text, is_plain } => match &*text {
                "" | "~" | "null" | "Null" | "NULL"
                    if tag.as_ref().map_or(is_plain, |tag| tag == NULL_TAG) =>
                {
                    Node::Null
                }
                _ => Node::Text(text),
            },
            Kind::Alias(name) => self.alias(&name, line)?,
            Kind::ListStart => self.nested(line, Self::list)?,
            Kind::MapStart => self.nested(line, Self::map)?,
            _ => return Err(Malformed::at(line, "not valid YAML: expected a value")),
        };
        self.anchors.extend(anchor.map(|name| (name, node.clone())));
        Ok(node)
    }

    fn nested(
        &mut self,
        line: usize,
        read: fn(&mut Self) -> Result<Node, Malformed>,
    ) -> Result<Node, Malformed> {
        self.levels += 1;
        check_levels(self.levels, line)?;
        let node = read(self);
        self.levels -= 1;
        node
    }

    fn list(&mut self) -> Result<Node, Malformed> {
        let mut items = Vec::new();
        while let Some(item) = self.next()? {
            items.push(self.child(items.len().to_string(), item.line, item)?);
        }
        Ok(Node::List(items))
    }

    fn map(&mut self) -> Result<Node, Malformed> {
        let mut entries: Vec<(String, Node)> = Vec::new();
        while let Some(event) = self.next()? {
            let line = event.line;
            let key = self.key(event)?;
            if entries.iter().any(|(earlier, _)| *earlier == key) {
                return Err(Malformed::at(line, format!("`{key}` is set twice")));
            }
            let value =
                self.next()?.ok_or_else(|| Malformed::at(line, "not valid YAML: expected a value"))?;
            entries.push((key.clone(), self.child(key, line, value)?));
        }
        Ok(Node::Map(entries))
    }

    /// A key is its spelling, even if that is `null` or it has a tag.
    fn key(&mut self, event: Event) -> Result<String, Malformed> {
        let line = event.line;
        let spelling = if let Kind::Scalar { text, .. } = &event.kind { Some(text.clone()) } else { None };
        match (self.node(Event { tag: None, ..event })?, spelling) {
            (Node::Text(key), _) | (_, Some(key)) => Ok(key),
            _ => Err(Malformed::at(line, "expected a plain key")),
        }
    }

    fn child(&mut self, name: String, line: usize, event: Event) -> Result<Node, Malformed> {
        self.path.push(name);
        self.lines.insert(self.path.clone(), line);
        let node = self.node(event);
        self.path.pop();
        node
    }

    fn alias(&mut self, name: &str, line: usize) -> Result<Node, Malformed> {
        let Some(node) = self.anchors.get(name) else {
            let cause = format!("`*{name}` is an alias, but no value before it is named `&{name}`");
            return Err(Malformed::at(line, cause));
        };
        let (nodes, levels) = node.size();
        check_levels(self.levels + levels, line)?;
        self.aliased_nodes += nodes;
        if self.aliased_nodes > MOST_ALIASED_NODES {
            return Err(Malformed::at(line, format!("aliases repeat more than {MOST_ALIASED_NODES} values")));
        }
        Ok(node.clone())
    }

    fn explain(&self, SyntaxError { line, column, problem, context }: SyntaxError) -> Malformed {
        let source = self.text.lines().nth(line - 1).unwrap_or("");
        if source.chars().take_while(|letter| letter.is_whitespace()).any(|letter| letter == '\t') {
            return Malformed::at(line, "the line is indented with a tab, and YAML needs spaces");
        }
        let context = context.map(|(reading, start)| format!(", {reading} that starts on line {start}"));
        Malformed::at(
            line,
            format!("not valid YAML at column {column}: {problem}{}", context.unwrap_or_default()),
        )
    }
}

fn check_levels(levels: usize, line: usize) -> Result<(), Malformed> {
    if levels > MOST_LEVELS {
        return Err(Malformed::at(line, format!("values are nested more than {MOST_LEVELS} levels deep")));
    }
    Ok(())
}
