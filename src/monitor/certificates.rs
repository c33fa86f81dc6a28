//! Reads the certificates again, at a reload and at `USR1`.

use crate::config::KeyPair;
use crate::front::{Certificates, Front};
use crate::log;
use crate::thread_pool::Lost;

type Reading = Result<Certificates, String>;

#[derive(Default)]
pub struct Renewals {
    pairs: Vec<KeyPair>,
    /// Counts the readings, so that a slow one does not put back what a later one has replaced.
    latest: u64,
}

impl Renewals {
    /// A start or a reload has read these.
    pub fn adopt(&mut self, pairs: &[KeyPair]) {
        if !pairs.is_empty() {
            self.pairs = pairs.to_vec();
            self.latest += 1;
        }
    }

    /// The number of a new reading, and its work, which can block.
    pub fn begin(&mut self) -> Option<(u64, impl FnOnce() -> Reading + use<>)> {
        if self.pairs.is_empty() {
            return None;
        }
        self.latest += 1;
        let pairs = self.pairs.clone();
        Some((self.latest, move || Certificates::read(&pairs)))
    }

    pub fn end(&self, number: u64, read: Result<Reading, Lost>, front: &mut Front) {
        if number != self.latest {
            return;
        }
        let read = read.unwrap_or_else(|lost| Err(format!("cannot read them: {lost}")));
        match read.and_then(|it| front.use_certificates(it).map_err(|error| error.to_string())) {
            Ok(()) => log::info("certificates", "read the certificates again").data("outcome", "done").emit(),
            Err(error) => {
                let message = format!("the old certificates stay in use: {error}");
                log::error("certificates", message).data("outcome", "failed").emit();
            }
        }
    }
}
