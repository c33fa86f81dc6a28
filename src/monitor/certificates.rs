//! Reads the certificates again, at a reload and at `USR1`.

use std::{io, mem};

use super::Monitor;
use super::releases::Loaded;
use crate::config::KeyPair;
use crate::front::Certificates;
use crate::log;

pub struct Renewals {
    pairs: Vec<KeyPair>,
    /// Counts the readings, so that a slow one does not put back what a later one has replaced.
    latest: u64,
}

impl Monitor {
    pub(super) fn adopt_certificates(&mut self, loaded: &mut Loaded) -> io::Result<()> {
        if !loaded.config.tls.is_empty() {
            self.renewals = Renewals { pairs: loaded.config.tls.clone(), latest: self.renewals.latest + 1 };
        }
        self.front.use_certificates(mem::take(&mut loaded.certificates))
    }

    pub(super) fn renew_certificates(&mut self) {
        if self.renewals.pairs.is_empty() {
            return;
        }
        self.renewals.latest += 1;
        let (pairs, number) = (self.renewals.pairs.clone(), self.renewals.latest);
        let read = move || Certificates::read(&pairs);
        self.helper.run("reading the certificates", read, move |monitor, read| {
            if number != monitor.renewals.latest {
                return;
            }
            let read = read.unwrap_or_else(|lost| Err(format!("cannot read them: {lost}")));
            match read.and_then(|it| monitor.front.use_certificates(it).map_err(|error| error.to_string())) {
                Ok(()) => log::info("certificates", "read the certificates again").data("outcome", "done"),
                Err(error) => {
                    log::error("certificates", format!("the old certificates stay in use: {error}"))
                        .data("outcome", "failed")
                }
            }
            .emit();
        });
    }
}

impl Renewals {
    pub fn new(pairs: &[KeyPair]) -> Self {
        Self { pairs: pairs.to_vec(), latest: 0 }
    }
}
