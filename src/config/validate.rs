//! Rules that span several settings.

use bytesize::KIB;

use super::error::Fault;
use super::values::{Read, show_size};
use super::{Address, Config, Pool};

/// A request is one protocol message of 160 KiB. Its target is in there twice, whole and split,
/// and the rest is for the names of the variables.
const MOST_REQUEST_HEAD: u64 = 144 * KIB;

/// `sun_path`, less its NUL.
const LONGEST_SOCKET_PATH: usize = 107;

pub fn validate(config: &Config) -> Read<()> {
    listeners(config)?;
    tls(config)?;
    request_head(config)?;
    jobs(config)?;
    let pools = config.pools();
    concurrency(&pools[0])?;
    for (index, pool) in pools.iter().enumerate().skip(1) {
        let checked = concurrency(pool).and_then(|()| paths(pool, &pools[..index]));
        checked.map_err(|fault| fault.under(&pool.name).under("pools"))?;
    }
    Ok(())
}

fn listeners(config: &Config) -> Read<()> {
    if config.listen.is_empty() {
        return Err(Fault::at("listen", "needs at least one address"));
    }
    let control = config.control.clone().map(Address::Unix);
    let addresses = (config.listen.iter().map(|address| ("listen", address)))
        .chain(config.metrics.listen.iter().map(|address| ("metrics.listen", address)))
        .chain(control.iter().map(|address| ("control", address)));
    let mut seen = Vec::new();
    for (key, address) in addresses {
        let place = address.ip_socket().map_or_else(|| address.clone(), Address::Tcp);
        match address {
            Address::Tcp(address) | Address::Tls(address) if address.port() == 0 => {}
            Address::Unix(path) if path.as_os_str().len() > LONGEST_SOCKET_PATH => {
                let cause =
                    format!("is longer than the {LONGEST_SOCKET_PATH} bytes that a socket's path can have");
                return Err(Fault::at(key, format!("{} {cause}", path.display())));
            }
            _ if seen.contains(&place) => {
                return Err(Fault::at(key, format!("{address} is used twice")));
            }
            _ => seen.push(place),
        }
    }
    Ok(())
}

fn tls(config: &Config) -> Read<()> {
    let is_secure = |address: &&Address| matches!(address, Address::Tls(_));
    if config.metrics.listen.iter().any(|address| is_secure(&address)) {
        return Err(Fault::at("metrics.listen", "is plain HTTP, and cannot be https"));
    }
    if config.tls.iter().any(|pair| [&pair.certificate, &pair.key].iter().any(|it| it.as_os_str().is_empty()))
    {
        return Err(Fault::at("tls", "a pair needs both `certificate` and `key`"));
    }
    match config.listen.iter().find(is_secure) {
        Some(address) if config.tls.is_empty() => {
            Err(Fault::at("listen", format!("{address} needs `tls: {{certificate: FILE, key: FILE}}`")))
        }
        _ => Ok(()),
    }
}

fn request_head(config: &Config) -> Read<()> {
    let limits = &config.limits;
    if 2 * limits.request_line + limits.headers <= MOST_REQUEST_HEAD {
        return Ok(());
    }
    let key = if limits.headers > super::Limits::default().headers {
        "limits.headers"
    } else {
        "limits.request_line"
    };
    let cause = format!(
        "a request must fit in one message to a worker, so `headers` ({}) plus twice \
         `request_line` ({}) can be {} at most",
        show_size(limits.headers),
        show_size(limits.request_line),
        show_size(MOST_REQUEST_HEAD),
    );
    Err(Fault::at(key, cause))
}

fn jobs(config: &Config) -> Read<()> {
    if let Some((name, _)) = config.jobs.iter().find(|(_, job)| job.run.is_empty()) {
        return Err(Fault::at(name, "a job needs `run`, the command that starts it").under("jobs"));
    }
    if config.only_runs_jobs() && (config.jobs.is_empty() || !config.other_pools.is_empty()) {
        return Err(Fault::at("workers", "must be at least 1, not 0, unless the server only runs `jobs`"));
    }
    Ok(())
}

fn concurrency(pool: &Pool) -> Read<()> {
    if pool.threads > 1 && pool.fibers > 0 {
        return Err(Fault::at("fibers", "a worker runs threads or fibers, not both"));
    }
    Ok(())
}

fn paths(pool: &Pool, earlier: &[Pool]) -> Read<()> {
    if pool.workers.most == 0 {
        return Err(Fault::at("workers", "must be at least 1, not 0"));
    }
    if pool.paths.is_empty() {
        return Err("a pool needs `paths`, such as [/api/external]".into());
    }
    for path in &pool.paths {
        if let Some(other) = earlier.iter().find(|other| other.paths.contains(path)) {
            let cause = format!("{path} already goes to the pool `{}`", other.name);
            return Err(Fault::at("paths", cause));
        }
    }
    Ok(())
}
