use super::*;
use crate::config::Config;
use crate::supervisor::release::{Lineage, Release};

const OLD: u32 = 1;
const NEW: u32 = 2;

fn template(epoch: u32) -> Template {
    let lineage = Lineage::new(0, Release::new(0, Config::default()));
    Template { pool: 0, mold: None, lineage, generation: 0, epoch }
}

fn page(path: &str) -> Route {
    let route = Route::new(format!("GET {path}"));
    route.learn(|known| known.has_given_page = true);
    route
}

fn ask(trial: &mut Trial, epoch: u32, route: &Route, outcome: Outcome, now: Instant) {
    trial.dispatched(epoch, route);
    trial.responded(epoch, route, outcome, now);
}

/// Of a mold that has answered a request.
fn begun(routes: Vec<Route>, now: Instant) -> Trial {
    let mut trial = Trial::new(NEW, template(OLD), routes, now);
    ask(&mut trial, NEW, &page("/"), Outcome::Answered, now);
    trial
}

/// Sends one route's requests until there is a verdict, and returns whether that condemns the mold.
fn verdict(
    trial: &mut Trial,
    route: &Route,
    now: Instant,
    mut outcome: impl FnMut(u32) -> Outcome,
) -> Option<bool> {
    for _ in 0..100 {
        let epoch = if trial.take_turn(route) { OLD } else { NEW };
        ask(trial, epoch, route, outcome(epoch), now);
        match trial.advance(false, now) {
            Some(Finding::Condemned { .. }) => return Some(true),
            Some(Finding::Acquitted(_)) => return Some(false),
            _ => {}
        }
    }
    None
}

fn by_mold(old: Outcome, new: Outcome) -> impl FnMut(u32) -> Outcome {
    move |epoch| if epoch == OLD { old } else { new }
}

#[test]
fn only_a_success_of_the_control_counts_against_the_mold() {
    let now = Instant::now();
    for (old, condemns) in [(Outcome::Answered, true), (Outcome::Failed, false), (Outcome::Redirected, false)]
    {
        let found = verdict(&mut begun(vec![], now), &page("/report"), now, by_mold(old, Outcome::Failed));
        assert_eq!(found, Some(condemns), "{old:?}");
    }
}

#[test]
fn a_redirect_is_a_success_for_a_route_that_redirected_before() {
    let (route, earlier) = (Route::new("POST /login"), Instant::now());
    route.learn(|known| known.first_redirect = Some(earlier));
    let now = earlier + Duration::from_secs(1);
    let outcome = by_mold(Outcome::Redirected, Outcome::Failed);
    assert_eq!(verdict(&mut begun(vec![], now), &route, now, outcome), Some(true));
}

#[test]
fn a_route_that_never_succeeded_proves_nothing_unless_nothing_is_answered() {
    let (route, now) = (Route::new("GET /bug"), Instant::now());
    let outcome = || by_mold(Outcome::Answered, Outcome::Failed);
    assert_eq!(verdict(&mut begun(vec![], now), &route, now, outcome()), None);
    assert_eq!(verdict(&mut Trial::new(NEW, template(OLD), vec![], now), &route, now, outcome()), Some(true));
}

#[test]
fn a_bug_is_tested_ever_more_seldom() {
    let (now, route) = (Instant::now(), page("/bug"));
    let mut trial = begun(vec![], now);
    let tests = [0, 59, 60, 179, 180]
        .map(|at| verdict(&mut trial, &route, now + Duration::from_secs(at), |_| Outcome::Failed).is_some());
    assert_eq!(tests, [true, false, true, false, true]);
}

#[test]
fn an_outage_that_ends_at_any_moment_condemns_nothing() {
    for end in 0..12 {
        let (mut requests, now) = (0.., Instant::now());
        let outcome = |_| if requests.next() >= Some(end) { Outcome::Answered } else { Outcome::Failed };
        assert_ne!(verdict(&mut begun(vec![], now), &page("/a"), now, outcome), Some(true), "{end}");
    }
}

#[test]
fn a_route_that_fails_at_random_in_both_seldom_condemns() {
    let (mut random, now) = (fastrand::Rng::with_seed(1), Instant::now());
    let mut outcome = |_| if random.f64() < 0.3 { Outcome::Failed } else { Outcome::Answered };
    let verdicts = (0..1000).map(|_| verdict(&mut begun(vec![], now), &page("/a"), now, &mut outcome));
    assert!(verdicts.filter(|&found| found == Some(true)).count() <= 3);
}

#[test]
fn the_control_is_the_newest_mold_that_predates_every_unproved_route() {
    let (rare, now) = (page("/rare"), Instant::now());
    let next = |epoch, earlier| {
        let mut trial = Trial::new(epoch, template(epoch - 1), vec![], now);
        trial.follow(earlier);
        trial
    };
    let mut trial = next(3, begun(vec![rare.clone()], now));
    assert_eq!((trial.is_proved(), trial.control().unwrap().epoch), (false, OLD));
    ask(&mut trial, 3, &rare, Outcome::Answered, now);
    assert!(trial.is_proved());
    assert_eq!(next(4, trial).control().unwrap().epoch, 3);
}

#[test]
fn doubt_holds_a_release_for_a_bounded_time_and_a_refork_not_at_all() {
    let now = Instant::now();
    let mut trial = begun(vec![], now);
    trial.set_term(now);
    assert!(trial.may_end_probation(true, now));
    ask(&mut trial, NEW, &page("/orders"), Outcome::Failed, now);
    assert!(trial.may_end_probation(false, now) && !trial.may_end_probation(true, now + PATIENCE / 2));
    assert!(trial.advance(false, now + PATIENCE).is_none() && trial.may_end_probation(true, now + PATIENCE));
}

#[test]
fn workers_that_hang_with_no_timeout_are_condemned_once_the_control_has_answered() {
    let (route, now) = (page("/hangs"), Instant::now());
    let (mut trial, term) = (begun(vec![], now), now + Duration::from_secs(5));
    trial.dispatched(NEW, &route);
    trial.set_term(term);
    assert!(trial.advance(true, term).is_none() && !trial.may_end_probation(false, term));
    assert_eq!(trial.advance(true, term + STUCK), Some(Finding::Suspect(vec![route.clone()])));
    ask(&mut trial, OLD, &route, Outcome::Answered, term + STUCK);
    assert!(matches!(trial.advance(true, term + PATIENCE), Some(Finding::Condemned { .. })));
}
