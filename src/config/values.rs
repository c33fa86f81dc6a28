//! Readers for each kind of value. They take what people type, and refuse what is ambiguous.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::document::Node;
use super::error::Fault;
use super::{Access, Address, After, Connections, MoldMemory, Surge, Trusted};

pub type Read<T> = Result<T, Fault>;

/// Longer than any server runs, and short enough to add to an `Instant`.
pub const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

const ON: &[&str] = &["on", "true", "yes"];
const OFF: &[&str] = &["off", "false", "no", "none"];
const PRIVATE_NETWORKS: [&str; 6] =
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "fc00::/7", "::1/128"];

pub fn text(node: &Node) -> Read<&str> {
    match node {
        Node::Text(text) if text.contains('\0') => Err("the value has a NUL in it".into()),
        Node::Text(text) if !text.trim().is_empty() => Ok(text.trim()),
        Node::Text(_) | Node::Null => Err("the value is missing".into()),
        Node::List(_) => Err("expected one value, not a list".into()),
        Node::Map(_) => Err("expected a value, not more keys".into()),
    }
}

pub fn is_one_of(node: &Node, words: &[&str]) -> bool {
    text(node).is_ok_and(|text| words.iter().any(|word| word.eq_ignore_ascii_case(text)))
}

fn expected<T>(what: &str, found: &str) -> Read<T> {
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

pub fn address(node: &Node) -> Read<Address> {
    Ok(text(node)?.parse::<Address>()?)
}

pub fn optional<T>(read: impl Fn(&Node) -> Read<T>) -> impl Fn(&Node) -> Read<Option<T>> {
    move |node| (*node != Node::Null).then(|| read(node)).transpose()
}

/// `None` for any of `words`, the first of which an error offers.
fn unless<T>(words: &[&str], node: &Node, read: impl Fn(&Node) -> Read<T>) -> Read<Option<T>> {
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

pub fn variable(name: &str, node: &Node) -> Read<(String, String)> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return expected("the name of an environment variable", name);
    }
    let value = match node {
        Node::Null => String::new(),
        Node::Text(value) if !value.contains('\0') => value.clone(),
        other => string(other)?,
    };
    Ok((name.to_owned(), value))
}

pub fn after(node: &Node) -> Read<After> {
    if is_one_of(node, &["auto"]) {
        return Ok(After::Auto);
    }
    if is_one_of(node, OFF) {
        return Ok(After::Off);
    }
    // Pitchfork ends a list with `false`.
    let mut steps = list(|step| unless(&["stop", "false"], step, number(1, u64::MAX)))(node)
        .map_err(|fault| Fault { cause: format!("{SCHEDULE}: {}", fault.cause), ..fault })?;
    let repeat = steps.pop_if(|last| last.is_none()).is_none();
    match steps.into_iter().collect::<Option<Vec<u64>>>() {
        Some(thresholds) if !thresholds.is_empty() => Ok(After::Fixed { thresholds, repeat }),
        _ => Err(format!("{SCHEDULE}, with `stop` only after the last number").into()),
    }
}

const SCHEDULE: &str = "write auto, off or a list such as [50, 100, 1000]";

pub fn surge(node: &Node) -> Read<Surge> {
    match text(node)?.strip_suffix('%') {
        Some(share) => number(0, 100)(&Node::Text(share.into())).map(Surge::Percent),
        None => number(0, u16::MAX.into())(node).map(Surge::Workers),
    }
}

pub fn connections(node: &Node) -> Read<Connections> {
    use Connections::{Keep, Refuse, Sever};
    choice(&[("refuse", Refuse), ("sever", Sever), ("keep", Keep)])(node)
}

/// Names the peer as [`ForkSafety::connections_for`](super::ForkSafety::connections_for) does.
pub fn peer(name: &str, node: &Node) -> Read<(String, Connections)> {
    let canonical = (name.parse::<SocketAddr>().map(|address| address.to_string()).ok())
        .or(name.trim_matches(['[', ']']).parse::<IpAddr>().map(|ip| ip.to_string()).ok())
        .or(name.parse::<u16>().map(|port| port.to_string()).ok())
        .or(name.starts_with("unix:").then(|| name.to_owned()));
    match canonical {
        Some(name) => Ok((name, connections(node)?)),
        None => expected("IP:PORT, IP, PORT or unix:PATH", name),
    }
}

pub fn library(node: &Node) -> Read<String> {
    let names = ["grpc", "libvips", "jemalloc"].map(|name| (name, name));
    choice(&names)(node).map(str::to_owned)
}

pub fn mold_memory(node: &Node) -> Read<MoldMemory> {
    Ok(match or_auto(or_off(size(bytesize::MIB)))(node)? {
        None => MoldMemory::Auto,
        Some(None) => MoldMemory::Off,
        Some(Some(bytes)) => MoldMemory::Bytes(bytes),
    })
}

pub fn trusted(node: &Node) -> Read<Trusted> {
    let network = |text: &str| {
        let network = text.parse::<IpNet>().or(text.parse::<IpAddr>().map(IpNet::from));
        network.or(expected("an address, a network such as 10.0.0.0/8, private or unix", text))
    };
    // `None` stands for Unix sockets.
    let peers = list(|item| match text(item)?.to_lowercase().as_str() {
        "unix" => Ok(None),
        "private" => PRIVATE_NETWORKS.into_iter().map(network).collect::<Read<_>>().map(Some),
        other => Ok(Some(vec![network(other)?])),
    })(node)?;
    Ok(Trusted { unix: peers.contains(&None), networks: peers.into_iter().flatten().flatten().collect() })
}

pub fn header_name(node: &Node) -> Read<String> {
    let text = text(node)?;
    match text.parse::<http::HeaderName>() {
        Ok(name) => Ok(name.as_str().to_owned()),
        Err(_) => expected("a header name", text),
    }
}

pub fn access(node: &Node) -> Read<Access> {
    if *node == Node::Null || is_one_of(node, OFF) {
        Ok(Access::Off)
    } else if is_one_of(node, ON) || is_one_of(node, &["-", "stdout", "/dev/stdout"]) {
        Ok(Access::Stdout)
    } else {
        path(node).map(Access::File)
    }
}

pub fn prefix(node: &Node) -> Read<String> {
    let text = text(node)?;
    let prefix = text.strip_suffix("/*").unwrap_or(text).trim_end_matches('/');
    if !prefix.starts_with('/') || prefix.contains(['*', '?', '#', ' ']) {
        return expected("a path prefix such as /api/external", text);
    }
    Ok(prefix.to_owned())
}
