//! Signals. Their handlers only note them, and the loop acts.

use std::io;

use mio::net::UnixStream;
use mio::{Interest, Registry, Token};
use signal_hook::consts::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ,
};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use crate::supervisor::Command;

pub enum Signal {
    Command(Command),
    Reload,
    /// The logs and the certificates.
    Reopen,
    ChildChanged,
}

pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub fn install(registry: &Registry, token: Token) -> io::Result<Self> {
        let (mut read, write) = UnixStream::pair()?;
        registry.register(&mut read, token, Interest::READABLE)?;
        let handled =
            [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ];
        let delivery = SignalDelivery::with_pipe(read, write, SignalOnly, handled)?;
        // Whoever started refork may have left them blocked.
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(Self(delivery))
    }

    pub fn take(&mut self) -> Vec<Signal> {
        self.0.pending().filter_map(meaning).collect()
    }
}

fn meaning(signal: i32) -> Option<Signal> {
    Some(match signal {
        SIGTERM | SIGQUIT => Signal::Command(Command::Stop { now: false }),
        SIGINT => Signal::Command(Command::Stop { now: true }),
        SIGUSR2 => Signal::Command(Command::Promote { pool: None }),
        SIGTTIN => Signal::Command(Command::ScaleBy(1)),
        SIGTTOU => Signal::Command(Command::ScaleBy(-1)),
        SIGHUP => Signal::Reload,
        SIGUSR1 => Signal::Reopen,
        // The write fails instead. Ignoring the signal would pass on to the app.
        SIGXFSZ => return None,
        _ => Signal::ChildChanged,
    })
}
