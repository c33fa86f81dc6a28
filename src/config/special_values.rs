//! Readers for the values that only one or two settings have.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::document::Node;
use super::error::Fault;
use super::values::*;
use super::{Access, After, Connections, MoldMemory, Subprocesses, Surge, Threads, Trusted};

/// With the link-local ranges, from which platforms such as Cloud Run connect.
const PRIVATE_NETWORKS: [&str; 8] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "fc00::/7",
    "fe80::/10",
    "::1/128",
];

const SCHEDULE: &str = "write auto, off or a list such as [50, 100, 1000]";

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

pub fn thread_choice(node: &Node) -> Read<Threads> {
    choice(&[("refuse", Threads::Refuse), ("ignore", Threads::Ignore)])(node)
}

pub fn subprocess_choice(node: &Node) -> Read<Subprocesses> {
    choice(&[("refuse", Subprocesses::Refuse), ("keep", Subprocesses::Keep)])(node)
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
        network.or(expected("an address, a network such as 10.0.0.0/8, private, unix or all", text))
    };
    let networks = list(|item| match text(item)?.to_lowercase().as_str() {
        "unix" | "all" => Ok(Vec::new()),
        "private" => PRIVATE_NETWORKS.into_iter().map(network).collect(),
        other => Ok(vec![network(other)?]),
    })(node)?;
    let words = list(|item| Ok(text(item)?.to_lowercase()))(node)?;
    let has = |word: &str| words.iter().any(|listed| listed == word);
    Ok(Trusted { unix: has("unix"), all: has("all"), networks: networks.concat() })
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
