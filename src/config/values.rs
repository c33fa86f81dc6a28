//! Readers for common kinds of value. They take what people type, and refuse what is ambiguous.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::Address;
use super::document::Node;
use super::error::Fault;

pub type Read<T> = Result<T, Fault>;

/// Longer than any server runs, and short enough to add to an `Instant`.
pub const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub const ON: &[&str] = &["on", "true", "yes"];
pub const OFF: &[&str] = &["off", "false", "no", "none"];

pub fn text(node: &Node) -> Read<&str> {
    match node {
        Node::Text(text) if text.contains('\0') => Err("the value has a NUL in it".into()),
        Node::Text(text) if text.contains("<%") => Err("the file is plain YAML, with no ERB".into()),
        Node::Text(text) if text.contains("${") || text.starts_with('$') => {
            Err("variables are not expanded here; let the shell do that in a flag".into())
        }
        Node::Text(text) if !text.trim().is_empty() => Ok(text.trim()),
        Node::Text(_) | Node::Null => Err("the value is missing".into()),
        Node::List(_) => Err("expected one value, not a list".into()),
        Node::Map(_) => Err("expected a value, not more keys".into()),
    }
}

pub fn is_one_of(node: &Node, words: &[&str]) -> bool {
    text(node).is_ok_and(|text| words.iter().any(|word| word.eq_ignore_ascii_case(text)))
}

/// Of a pool or a job.
pub fn is_name(name: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    (1..=32).contains(&name.len()) && name.chars().all(is_plain)
}

pub fn expected<T>(what: &str, found: &str) -> Read<T> {
    Err(format!("expected {what}, not `{found}`").into())
}

pub fn string(node: &Node) -> Read<String> {
    text(node).map(str::to_owned)
}

pub fn path(node: &Node) -> Read<PathBuf> {
    let path = text(node)?;
    let home = path.strip_prefix("~/").zip(std::env::home_dir());
    Ok(home.map_or_else(|| path.into(), |(rest, home)| home.join(rest)))
}

/// Its port may be `${PORT:-3000}`.
pub fn address(node: &Node) -> Read<Address> {
    match node {
        Node::Text(written) if written.matches('$').count() == 1 && written.contains(":${PORT:-") => {
            let port = |name: &str| std::env::var(name).ok().filter(|port| !port.is_empty());
            Ok(shellexpand::env_with_context_no_errors(written.trim(), port).parse::<Address>()?)
        }
        _ => Ok(text(node)?.parse::<Address>()?),
    }
}

pub fn optional<T>(read: impl Fn(&Node) -> Read<T>) -> impl Fn(&Node) -> Read<Option<T>> {
    move |node| (*node != Node::Null).then(|| read(node)).transpose()
}

/// `None` for any of `words`, the first of which an error offers.
pub fn unless<T>(words: &[&str], node: &Node, read: impl Fn(&Node) -> Read<T>) -> Read<Option<T>> {
    if is_one_of(node, words) {
        return Ok(None);
    }
    let offer = |fault: Fault| format!("{} (`{}` is also allowed)", fault.cause, words[0]).into();
    read(node).map(Some).map_err(offer)
}

pub fn or_off<T>(read: impl Fn(&Node) -> Read<T>) -> impl Fn(&Node) -> Read<Option<T>> {
    move |node| unless(OFF, node, &read)
}

pub fn or_auto<T>(read: impl Fn(&Node) -> Read<T>) -> impl Fn(&Node) -> Read<Option<T>> {
    move |node| unless(&["auto"], node, &read)
}

pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Node) -> Read<T> {
    move |node| {
        if let Some((_, value)) = choices.iter().find(|(name, _)| is_one_of(node, &[name])) {
            return Ok(*value);
        }
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        expected(&format!("one of {}", names.join(", ")), text(node)?)
    }
}

pub fn switch(node: &Node) -> Read<bool> {
    if !is_one_of(node, ON) && !is_one_of(node, OFF) {
        return expected("true or false", text(node)?);
    }
    Ok(is_one_of(node, ON))
}

pub fn auto_or_off(node: &Node) -> Read<bool> {
    if !is_one_of(node, &["auto"]) && !is_one_of(node, OFF) {
        return expected("auto or off", text(node)?);
    }
    Ok(!is_one_of(node, OFF))
}

pub fn number<T: TryFrom<u64>>(least: u64, most: u64) -> impl Fn(&Node) -> Read<T> {
    move |node| {
        let text = text(node)?;
        let Ok(number) = text.replace('_', "").parse::<i128>() else {
            return expected("a whole number", text);
        };
        if number < least.into() {
            return Err(format!("must be at least {least}, not {text}").into());
        }
        let number = u64::try_from(number).ok().filter(|number| *number <= most);
        let number = number.and_then(|number| T::try_from(number).ok());
        number.ok_or_else(|| format!("must be at most {most}, not {text}").into())
    }
}

/// A duration that may be zero. A bare number is seconds, as in other servers.
pub fn delay(node: &Node) -> Read<Duration> {
    let text = text(node)?;
    // `1M` is a month to humantime, and a minute to whoever typed it here.
    let mut spelling = text.to_lowercase();
    if spelling.ends_with(|last: char| last.is_ascii_digit()) && spelling.parse::<f64>().is_ok() {
        spelling.push('s');
    }
    match humantime::parse_duration(&spelling) {
        Ok(duration) => Ok(duration.min(FOREVER)),
        Err(_) => expected("a duration such as 250ms, 30s, 5m or 1h", text),
    }
}

pub fn duration(node: &Node) -> Read<Duration> {
    match delay(node)? {
        Duration::ZERO => Err("must be longer than 0s".into()),
        duration => Ok(duration),
    }
}

/// `512M`, `512MB` and `512MiB` are all 512 × 2²⁰ bytes, as for Docker. A bare number is bytes.
pub fn size(least: u64) -> impl Fn(&Node) -> Read<u64> {
    move |node| {
        let text = text(node)?;
        let spelling = text.to_lowercase().replace('_', "");
        let unit = spelling.trim_end_matches('b').trim_end_matches('i');
        let binary = unit.ends_with(['k', 'm', 'g', 't']).then(|| format!("{unit}ib"));
        match binary.as_ref().unwrap_or(&spelling).parse::<bytesize::ByteSize>() {
            Ok(size) if size.0 >= least => Ok(size.0.min(1 << 60)),
            Ok(_) => Err(format!("must be at least {}, not {text}", show_size(least)).into()),
            Err(_) => expected("a size such as 64KiB, 512MiB or 2GiB", text),
        }
    }
}

pub fn show_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string().replace(".0", "").replace(' ', "")
}

pub fn mode(node: &Node) -> Read<u32> {
    let text = text(node)?;
    match u32::from_str_radix(text.trim_start_matches("0o"), 8) {
        Ok(mode) if mode <= 0o777 => Ok(mode),
        _ => expected("permissions in octal, such as 0660", text),
    }
}

/// A list, or one line of items separated by commas.
pub fn list<T>(read: impl Fn(&Node) -> Read<T>) -> impl Fn(&Node) -> Read<Vec<T>> {
    move |node| match node {
        Node::Null => Ok(Vec::new()),
        Node::Text(line) => line.split(',').map(|item| read(&Node::Text(item.into()))).collect(),
        Node::List(items) => {
            let read_item = |(index, item)| read(item).map_err(|fault: Fault| fault.under(index));
            items.iter().enumerate().map(read_item).collect()
        }
        Node::Map(_) => Err("expected a list, not more keys".into()),
    }
}

pub fn entries(node: &Node) -> Read<&[(String, Node)]> {
    match node {
        Node::Null => Ok(&[]),
        Node::Map(entries) => Ok(entries),
        Node::Text(text) => expected("`key: value`, with a space after the colon", text),
        Node::List(_) => Err("expected `key: value`, not a list".into()),
    }
}

pub fn map<T>(
    read: impl Fn(&str, &Node) -> Read<(String, T)>,
) -> impl Fn(&Node) -> Read<BTreeMap<String, T>> {
    move |node| {
        let read_entry = |(key, value): &(String, Node)| read(key, value).map_err(|fault| fault.under(key));
        entries(node)?.iter().map(read_entry).collect()
    }
}
