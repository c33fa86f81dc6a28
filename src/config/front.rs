//! The settings with which the monitor serves browsers by itself: certificates and static files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::document::Node;
use super::error::Fault;
use super::special_values::prefix;
use super::values::{Read, entries, map, path, text};

/// The files of a certificate chain and of its private key, in PEM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyPair {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// Which listeners speak HTTP/2.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Http2 {
    Off,
    Tls,
    /// Plain ones too, by prior knowledge.
    All,
}

/// A list replaces `pairs`. The keys of a single pair may come from several flags.
pub fn tls(pairs: &mut Vec<KeyPair>, node: &Node) -> Read<()> {
    *pairs = match node {
        Node::Null => Vec::new(),
        Node::List(items) => {
            let read = |(index, item)| pair(KeyPair::default(), item).map_err(|fault| fault.under(index));
            items.iter().enumerate().map(read).collect::<Read<_>>()?
        }
        single => vec![pair(pairs.first().cloned().unwrap_or_default(), single)?],
    };
    Ok(())
}

fn pair(mut pair: KeyPair, node: &Node) -> Read<KeyPair> {
    for (name, value) in entries(node)? {
        let field = match name.as_str() {
            "certificate" => &mut pair.certificate,
            "key" => &mut pair.key,
            _ => return Err(Fault::at(name, "unknown key; a pair has `certificate` and `key`")),
        };
        // The error would show it.
        if matches!(value, Node::Text(text) if text.contains("-----BEGIN")) {
            return Err(Fault::at(name, "expected the path of a file, and not what is in it"));
        }
        *field = path(value).map_err(|fault| fault.under(name))?;
    }
    Ok(pair)
}

/// By path prefix, which does not end in a slash. A directory alone is for every path.
pub fn static_roots(node: &Node) -> Read<BTreeMap<String, PathBuf>> {
    if let Node::Text(_) = node {
        return Ok([(String::new(), path(node)?)].into());
    }
    map(|name, directory| {
        let name = Node::Text(name.into());
        let is_root = matches!(text(&name)?, "/" | "/*");
        Ok((if is_root { String::new() } else { prefix(&name)? }, path(directory)?))
    })(node)
}
