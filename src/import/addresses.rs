//! Gathers where another server listens, from the many ways in which it can be told.

use super::recording::Call;
use super::server::Server;

#[derive(Default)]
pub struct Addresses {
    whole: Vec<String>,
    /// From flags that give an address in two halves.
    host: Option<String>,
    port: Option<String>,
    /// A command line's take the place of its config's.
    has_flags: bool,
}

impl Addresses {
    /// Returns the options that came with it.
    pub fn add(&mut self, call: &Call) -> Vec<(String, String)> {
        let is_flag = !(call.place.contains(':') || call.place.ends_with(".py"));
        if is_flag && !std::mem::replace(&mut self.has_flags, true) {
            // With a host alone, the config's port still counts.
            let first = std::mem::take(&mut self.whole).into_iter().find(|it| !it.starts_with("unix:"));
            self.port =
                first.filter(|_| call.name == "host").and_then(|it| Some(it.rsplit_once(':')?.1.into()));
        }
        let named = call
            .options
            .iter()
            .map(|(name, it)| (name.clone(), it.as_str().map_or_else(|| it.to_string(), String::from)));
        let mut options: Vec<_> = named.collect();
        match (call.name.as_str(), &call.texts()[..]) {
            ("clear_binds!", _) => self.whole.clear(),
            ("host" | "set_default_host", [host]) => self.host = Some(host.clone()),
            ("port", [port]) if is_flag => self.port = Some(port.clone()),
            ("port", [port]) => self.whole.push(join(self.host.as_deref().unwrap_or("0.0.0.0"), port)),
            ("port", [port, host]) => self.whole.push(join(host, port)),
            ("ssl_bind", [host, port]) => self.whole.push(format!("https://{}", join(host, port))),
            (_, urls) => {
                for url in urls {
                    let (address, query) = url.split_once('?').unwrap_or((url, ""));
                    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
                    options.extend(pairs.map(|(name, value)| (name.into(), value.into())));
                    self.whole.push(normal(address));
                }
            }
        }
        options
    }

    /// With `follows_port`, the first port gives way to `PORT`. `is_secure` is for all of them.
    pub fn list(self, server: Server, mut follows_port: bool, is_secure: bool) -> Vec<String> {
        let (mut whole, (host, port)) = (self.whole, server.default_host_and_port());
        if whole.is_empty() || self.port.is_some() {
            if whole.is_empty()
                && self.host.is_none()
                && self.port.is_none()
                && server == Server::Gunicorn
                && !is_secure
            {
                // As gunicorn does, refork takes every interface if PORT is set.
                return Vec::new();
            }
            follows_port |= self.port.is_none() && server == Server::Puma;
            whole.push(join(self.host.as_deref().unwrap_or(host), self.port.as_deref().unwrap_or(port)));
        }
        whole.dedup();
        for address in whole.iter_mut().filter(|address| !address.starts_with("unix:")) {
            if let Some((host, port)) = address.rsplit_once(':').filter(|_| std::mem::take(&mut follows_port))
            {
                *address = format!("{host}:${{PORT:-{port}}}");
            }
            if is_secure {
                address.insert_str(0, "https://");
            }
        }
        whole
    }
}

fn join(host: &str, port: &str) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

fn normal(address: &str) -> String {
    let address = address.strip_prefix("tcp://").unwrap_or(address);
    if let Some(path) = address.strip_prefix("unix://").or(address.strip_prefix("unix:")) {
        format!("unix:{path}")
    } else if let Some(secure) = address.strip_prefix("ssl://") {
        format!("https://{secure}")
    } else if address.starts_with(['/', '~']) {
        format!("unix:{address}")
    } else if address.parse::<u16>().is_ok() {
        join("0.0.0.0", address)
    } else if let Some(port) = address.strip_prefix("*:").or(address.strip_prefix(':')) {
        join("0.0.0.0", port)
    } else if address.contains(':') && !address.ends_with(']') {
        address.into()
    } else {
        join(address, "8000")
    }
}
