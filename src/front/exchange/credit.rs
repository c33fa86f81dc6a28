//! Flow control towards the app, which may have one window of a response's bytes waiting for the client.

#[derive(Default)]
pub struct Credit {
    /// Taken from the app's window, and not yet given back.
    owed: u64,
}

impl Credit {
    pub fn charge(&mut self, bytes: u64) {
        self.owed += bytes;
    }

    /// Gives back what is no longer `waiting`, once that is worth a message.
    pub fn grant(&mut self, waiting: u64, window: u64) -> Option<u64> {
        let freed = self.owed.saturating_sub(waiting);
        (freed > window / 4).then(|| {
            self.owed -= freed;
            freed
        })
    }
}
