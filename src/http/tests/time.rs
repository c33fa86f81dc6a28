use std::time::{Duration, Instant, UNIX_EPOCH};

use super::*;

#[test]
fn progress_extends_only_the_wait_that_it_belongs_to() {
    let timeouts = Settings::default().timeouts;
    let start = Instant::now();
    let later = start + Duration::from_secs(10);
    let mut timer = Timer::new(start);

    timer.wait_for(Wait::Head, start);
    timer.progress(Wait::Body, later);
    timer.wait_for(Wait::Head, later);
    assert_eq!(timer.deadline(&timeouts), Some(start + timeouts.header));

    timer.wait_for(Wait::Body, start);
    timer.progress(Wait::Body, later);
    assert_eq!(timer.deadline(&timeouts), Some(later + timeouts.body));

    timer.wait_for(Wait::App, later);
    assert_eq!(timer.deadline(&timeouts), None);
}

#[test]
fn the_date_goes_stale_when_the_second_turns() {
    let start = Instant::now();
    let after = |millis| start + Duration::from_millis(millis);
    let clock = Clock::new(start, UNIX_EPOCH + Duration::from_millis(784_111_777_900));
    assert_eq!(clock.date(), "Sun, 06 Nov 1994 08:49:37 GMT");
    assert_eq!(clock.since_epoch(after(50)).as_millis(), 784_111_777_950);
    assert!(!clock.is_stale(after(99)) && clock.is_stale(after(100)));
}
