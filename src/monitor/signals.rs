//! Signals. Their handlers only note them, and the loop acts.

use std::io;

use mio::net::UnixStream;
use mio::{Interest, Registry};
use signal_hook::consts::{
    SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ,
};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::{Monitor, SIGNALS};
use crate::log;
use crate::supervisor::{Command, Event};

pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub fn install(registry: &Registry) -> io::Result<Self> {
        let (mut read, write) = UnixStream::pair()?;
        registry.register(&mut read, SIGNALS, Interest::READABLE)?;
        let handled =
            [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ];
        let delivery = SignalDelivery::with_pipe(read, write, SignalOnly, handled)?;
        // Whoever started refork may have left them blocked.
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(Self(delivery))
    }
}

impl Monitor {
    pub(super) fn on_signals(&mut self) {
        for signal in self.signals.0.pending().collect::<Vec<_>>() {
            let ticket = self.admin.ticket();
            let mut command = |command| self.tell(Event::Command(ticket, command));
            match signal {
                SIGTERM | SIGQUIT => command(Command::Stop { now: false }),
                SIGINT => command(Command::Stop { now: true }),
                SIGUSR2 => command(Command::Promote { pool: None }),
                SIGTTIN => command(Command::ScaleBy(1)),
                SIGTTOU => command(Command::ScaleBy(-1)),
                SIGHUP => self.reload(ticket),
                SIGUSR1 => {
                    log::reopen();
                    self.renew_certificates();
                }
                // The write fails instead. Ignoring the signal would pass on to the app.
                SIGXFSZ => {}
                _ => self.reap(),
            }
        }
    }
}
