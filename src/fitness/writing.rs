//! Tells a file that a worker wrote once, such as a certificate, from one that it uses as scratch space.
//!
//! Forks would share either by its name, which harms only the second. The evidence is the file's
//! times, set beside those of the worker's last requests.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{File, Weight};
use crate::routes::Route;

const REQUESTS: usize = 128;
/// File times lag the clock by up to a tick of the kernel's.
const TICK: Duration = Duration::from_millis(10);
/// Writing a file once seldom takes longer.
const ONE_WRITE: Duration = Duration::from_millis(250);
/// A file that was written more lately than this may be written again at any moment.
const QUIET: Duration = Duration::from_secs(1);

/// The circumstances of a promotion.
#[derive(Clone, Copy, Debug)]
pub struct Occasion {
    /// When the worker was forked.
    pub born: Instant,
    pub now: Instant,
    /// A file that has been written only once must also have been left alone by a later request like the first.
    pub wants_proof: bool,
}

#[derive(Debug, Default)]
pub struct RecentRequests(VecDeque<(Instant, Route)>);

impl RecentRequests {
    pub fn add(&mut self, sent: Instant, route: &Route) {
        if self.0.len() == REQUESTS {
            self.0.pop_front();
        }
        self.0.push_back((sent, route.clone()));
    }

    /// Of a named file that is open for writing. `route` is that of the request that opened it.
    pub fn weigh(&self, file: &File, route: Option<&Route>, occasion: Occasion) -> Option<Weight> {
        let written = file.written.filter(|&written| written + TICK > occasion.born)?;
        let made = file.made.unwrap_or(occasion.born);
        let by_a_later_request = self.0.iter().any(|&(sent, _)| made + TICK < sent && sent <= written);
        let is_proven = self.0.iter().any(|(sent, later)| *sent > written + TICK && Some(later) == route);
        match () {
            () if by_a_later_request || file.made.is_some() && written > made + ONE_WRITE => {
                Some(Weight::Obstacle)
            }
            () if is_proven => None,
            () if occasion.wants_proof || occasion.now < written + QUIET => Some(Weight::Passing),
            () => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_an_obstacle_if_it_is_rewritten_and_in_doubt_until_a_like_request_leaves_it_alone() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let (export, home) = (Route::new("GET /export"), Route::new("GET /"));
        for (written, later_request, wants_proof, weight) in [
            (0, &home, true, None),
            (1001, &home, false, None),
            (1001, &home, true, Some(Weight::Passing)),
            (1001, &export, true, None),
            (1051, &export, false, Some(Weight::Obstacle)),
            (3000, &export, false, Some(Weight::Obstacle)),
        ] {
            let mut requests = RecentRequests::default();
            requests.add(at(999), &export);
            requests.add(at(1050), later_request);
            let file =
                File { made: Some(at(written.min(1000))), written: Some(at(written)), ..File::default() };
            let occasion = Occasion { born: at(500), now: at(9000), wants_proof };
            assert_eq!(requests.weigh(&file, Some(&export), occasion), weight, "{written} {later_request}");
        }
    }
}
