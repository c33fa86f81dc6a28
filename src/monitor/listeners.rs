//! Opens the listeners at the start, and says where they are.

use std::io;

use super::admin::Admin;
use crate::config::{Address, Config};
use crate::front::{Front, Passed, Service};
use crate::log;

/// Sockets from systemd take the place of `listen`. Others that are `passed` are used where their addresses fit.
pub fn open(
    front: &mut Front,
    config: &Config,
    mut passed: Vec<Passed>,
    admin: &mut Admin,
) -> io::Result<()> {
    let activated: Vec<_> = passed.extract_if(.., |it| it.address.is_none()).collect();
    let listen: Vec<_> = if activated.is_empty() {
        config
            .listen
            .iter()
            .map(|it| front.listen(it, Service::App, &mut passed))
            .collect::<io::Result<_>>()?
    } else {
        activated.into_iter().map(|listener| front.adopt(listener.socket)).collect::<io::Result<_>>()?
    };
    let metrics = config.metrics.listen.as_ref();
    let metrics_listen = metrics.map(|it| front.listen(it, Service::Metrics, &mut passed)).transpose()?;
    let control = config.prepare_control_path()?;
    front.listen(&Address::Unix(control.clone()), Service::Control, &mut passed).map_err(|error| {
        io::Error::other(format!(
            "{error} (this is the control socket; a second server needs a `control` of its own)"
        ))
    })?;
    for address in &listen {
        let scheme =
            if address.starts_with("unix:") || address.starts_with("https:") { "" } else { "http://" };
        log::info("listening", format!("listening on {scheme}{address}")).data("address", address).emit();
    }
    if !config.tls.is_empty() && !listen.iter().any(|address| address.starts_with("https:")) {
        log::warn("tls_unused", "`tls` is set, and no address in `listen` starts with https://").emit();
    }
    if let Some(address) = &metrics_listen {
        log::info("metrics", format!("metrics and probes are on {address}")).emit();
    }
    log::debug("control", format!("the control socket is {}", control.display())).emit();
    admin.listens_on(listen, metrics_listen);
    Ok(())
}
