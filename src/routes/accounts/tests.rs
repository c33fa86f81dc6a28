use super::*;

const KIB: i64 = 1 << 10;
const WORKER: ChildId = ChildId(1);
const OK: Visit = Visit {
    status: Some(200),
    queue: Duration::ZERO,
    run: Duration::ZERO,
    cpu: Duration::ZERO,
    gc: Duration::ZERO,
};

/// Serves 1,000 requests of the routes 0 to 3 at random, and collects after every `window` of them.
/// `live` gives a request's change in live memory from its route, and from how many of that route came before.
fn leaks(window: usize, mut live: impl FnMut(usize, usize) -> i64) -> Vec<String> {
    let (mut accounts, mut random) = (Accounts::default(), fastrand::Rng::with_seed(1));
    let (mut counts, mut kept) = ([0; 4], 0);
    accounts.open(WORKER, None, false);
    for number in 1..=1000 {
        let index = random.usize(..4);
        let route = Route::new(index.to_string());
        kept += live(index, counts[index]);
        counts[index] += 1;
        accounts.served(WORKER, Some(&route), Duration::ZERO, Company::default());
        accounts.count(&route, OK);
        if number % window == 0 {
            accounts.collected(WORKER, None, Some(std::mem::take(&mut kept)));
        }
    }
    accounts.figures().into_iter().filter(|route| route.leaking).map(|route| route.route).collect()
}

#[test]
fn a_leak_is_found_even_if_requests_share_their_measurements() {
    for window in [1, 2, 5] {
        assert_eq!(leaks(window, |route, _| if route == 2 { 200 * KIB } else { 0 }), ["2"], "{window}");
    }
}

#[test]
fn loading_a_cache_that_fills_and_leftovers_are_no_leaks() {
    let none = Vec::<String>::new();
    assert_eq!(leaks(1, |_, earlier| if earlier % 100 == 1 { 30_000 * KIB } else { 0 }), none);
    assert_eq!(leaks(1, |_, earlier| if earlier < 100 { 500 * KIB } else { 0 }), none);
    let mut left = 0;
    let until_the_next_request = |route, _| {
        let leaves = if route == 0 { 500 * KIB } else { 0 };
        leaves - std::mem::replace(&mut left, leaves)
    };
    assert_eq!(leaks(1, until_the_next_request), none);
}

#[test]
fn resident_memory_that_rises_and_falls_is_no_leak() {
    let (mut accounts, route) = (Accounts::default(), Route::new("GET /"));
    accounts.open(WORKER, Some(0), false);
    for number in 0..1050 {
        accounts.served(WORKER, Some(&route), Duration::ZERO, Company::default());
        accounts.count(&route, OK);
        accounts.measured(WORKER, (number % 100) << 18);
    }
    let [figures] = &accounts.figures()[..] else { panic!("not one route") };
    assert!(!figures.leaking && figures.memory_growth_bytes <= 100 << 18);
}

#[test]
fn a_request_that_is_still_running_is_blamed_for_what_it_has_taken() {
    let (mut accounts, [small, large]) = (Accounts::default(), ["GET /a", "GET /b"].map(Route::new));
    accounts.open(WORKER, Some(1000), false);
    accounts.served(WORKER, Some(&small), Duration::ZERO, Company::default());
    accounts.measured(WORKER, 1100);
    assert_eq!(accounts.growers(WORKER, Some(9100), &[&large]), [(large, 8000), (small, 100)]);
}

#[test]
fn a_million_random_paths_push_out_no_route_in_use_and_are_all_counted() {
    let (mut accounts, real) = (Accounts::default(), Route::new("GET /orders"));
    accounts.open(WORKER, Some(0), false);
    (0..2).for_each(|_| accounts.count(&real, OK));
    for number in 0..1_000_000 {
        let route = Route::new(format!("GET /{number}"));
        accounts.served(WORKER, Some(&route), Duration::ZERO, Company::default());
        accounts.count(&route, OK);
    }
    let figures = accounts.figures();
    assert!(figures.len() <= MOST_ROUTES);
    assert_eq!(figures.iter().map(|route| route.requests).sum::<u64>(), 1_000_002);
    assert_eq!([&figures[0].route, &figures[1].route], ["other", "GET /orders"]);
}

#[test]
fn percentiles_are_of_the_last_requests() {
    let (mut accounts, route) = (Accounts::default(), Route::new("GET /"));
    for millis in (1..=1000).rev().chain(1..=100).chain([0; 900]) {
        accounts.count(&route, Visit { run: Duration::from_millis(millis), ..OK });
    }
    assert_eq!((accounts.figures()[0].p50_seconds, accounts.figures()[0].p99_seconds), (0.0, 0.09));
}

#[test]
fn cold_workers_that_keep_being_replaced_show_no_leak_but_a_large_one() {
    for (kept, is_leak) in [(170 * KIB, false), (1000 * KIB, true)] {
        let (mut accounts, route) = (Accounts::default(), Route::new("GET /"));
        for number in 0..300 {
            if number % 50 == 0 {
                accounts.close(WORKER);
                accounts.open(WORKER, None, true);
            }
            accounts.served(WORKER, Some(&route), Duration::from_millis(100), Company::default());
            accounts.count(&route, OK);
            accounts.collected(WORKER, None, Some(kept));
        }
        assert_eq!(accounts.figures()[0].leaking, is_leak);
    }
}

#[test]
fn what_threads_load_and_what_overlapping_requests_add_is_no_leak() {
    // With the number of requests that grow the worker, and whether that is a leak.
    for (threads, has_others, growing, is_leak) in
        [(1, false, 40, true), (40, false, 40, false), (40, false, 80, true), (4, true, 80, false)]
    {
        let (mut accounts, route) = (Accounts::default(), Route::new("GET /"));
        accounts.open(WORKER, Some(0), false);
        for number in 1..=growing {
            accounts.served(WORKER, Some(&route), Duration::ZERO, Company { threads, has_others });
            accounts.count(&route, OK);
            accounts.measured(WORKER, number << 20);
        }
        accounts.close(WORKER);
        assert_eq!(accounts.figures()[0].leaking, is_leak, "{threads} {growing}");
    }
}

#[test]
fn a_route_that_is_busy_now_outlasts_those_that_once_were() {
    let (mut accounts, new) = (Accounts::default(), Route::new("GET /cart"));
    for number in 0..250_000 {
        let name = if number < 50_000 { number % 500 } else { number };
        accounts.count(&Route::new(format!("GET /{name}")), OK);
        if number >= 200_000 && number % 50 == 0 {
            accounts.count(&new, OK);
        }
    }
    assert_eq!(accounts.figures()[1].route, "GET /cart");
}
