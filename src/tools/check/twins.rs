//! Compares two fresh forks of one mold, which shows what no mold can see, such as a native generator.
//!
//! A word that changes from one answer to the next, and changes alike in both forks, comes from copied state.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

use crate::status::Finding;
use crate::tools::replay::Request;

/// With fewer, a choice among a few words could pass for a sequence.
pub const ANSWERS: usize = 4;
const LONGEST_BODY: usize = 256 << 10;
/// An id often starts with the time, which differs between the forks.
const TELLING_END: usize = 8;

/// The start of an answer's body.
#[derive(Default)]
pub struct Words(Vec<u8>);

impl Words {
    pub fn hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        hasher.finish()
    }

    fn split(&self) -> Vec<&[u8]> {
        self.0
            .split(|byte| !byte.is_ascii_alphanumeric() && !b"-_+".contains(byte))
            .filter(|word| !word.is_empty())
            .collect()
    }
}

impl Write for Words {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(LONGEST_BODY - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each such word, with its position.
pub fn repeated(first: &[Words; ANSWERS], second: &[Words; ANSWERS]) -> Vec<(usize, String)> {
    let (first, second) = (first.each_ref().map(Words::split), second.each_ref().map(Words::split));
    let mut found = Vec::new();
    for (at, word) in first[0].iter().enumerate() {
        let mut ends = ends_at(&first, at);
        if ends == ends_at(&second, at) {
            ends.sort_unstable();
            ends.dedup();
            if ends.len() == ANSWERS {
                found.push((at, String::from_utf8_lossy(word).into_owned()));
            }
        }
    }
    found
}

fn ends_at<'a>(answers: &[Vec<&'a [u8]>], at: usize) -> Vec<&'a [u8]> {
    let words = answers.iter().filter_map(|words| words.get(at));
    words.map(|word| &word[word.len().saturating_sub(TELLING_END)..]).collect()
}

pub fn finding(request: &Request, word: &str) -> Finding {
    Finding {
        kind: "repeat".into(),
        subject: request.to_string(),
        detail: format!(
            "After a refork, two workers gave the same series of values, such as `{word:.64}`, and without one they do \
             not. The server cannot see this."
        ),
        fix: "Reseed or replace what makes them in after_worker_fork. If you cannot, send the route to a pool with \
              `refork: {after: off}`."
            .into(),
        ..Finding::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_that_changes_alike_in_both_forks_repeats() {
        let fork = |time: u32| {
            std::array::from_fn(|n| {
                Words(format!("page {} {time}aaaaaaa{n} {}", time + n as u32, n % 2).into())
            })
        };
        assert_eq!(repeated(&fork(10), &fork(20)), [(2, "10aaaaaaa0".to_owned())]);
    }
}
