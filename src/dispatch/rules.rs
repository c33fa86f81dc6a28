//! What the dispatcher needs of a pool's settings.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Rules {
    pub paths: Vec<String>,
    pub queue_length: usize,
    pub queue_age: Option<Duration>,
    pub request_timeout: Option<Duration>,
    pub stream_idle: Option<Duration>,
    /// `log.slow`.
    pub slow_after: Option<Duration>,
    pub blocked_after: Duration,
    /// Body bytes of one response that may wait for the client.
    pub window: u64,
    pub collects: bool,
    /// False for `scheduling: fifo`.
    pub schedules: bool,
    /// `workers` is a range.
    pub is_elastic: bool,
    pub reforks: bool,
}

impl Rules {
    /// Plain preforking keeps no request from a worker that is free, not even for an instant.
    pub fn is_plain(&self) -> bool {
        !self.schedules && !self.reforks
    }

    /// The pool with the longest prefix that ends at a segment of `path`, or else the main one.
    pub fn pool_of<'a>(path: &[u8], pools: impl Iterator<Item = &'a Self>) -> usize {
        let matches = pools.enumerate().filter_map(|(index, rules)| Some((rules.claim(path)?, index)));
        matches.max().map_or(0, |(_, index)| index)
    }

    /// The length of the longest prefix that covers `path`. `/api` covers `/api/x`, but not `/apiary`.
    fn claim(&self, path: &[u8]) -> Option<usize> {
        let prefixes = self.paths.iter().map(|prefix| prefix.trim_end_matches('/').as_bytes());
        prefixes
            .filter(|prefix| matches!(path.strip_prefix(*prefix), Some([] | [b'/', ..])))
            .map(<[u8]>::len)
            .max()
    }
}
