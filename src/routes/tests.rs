use super::*;

fn visit(routes: &mut Routes, path: &str) -> String {
    routes.learn("GET", path.as_bytes(), 200);
    routes.find("GET", path.as_bytes()).to_string()
}

fn word(random: &mut fastrand::Rng) -> String {
    std::iter::repeat_with(|| random.lowercase()).take(10).collect()
}

#[test]
fn values_are_known_by_their_look() {
    for (path, shape) in [
        ("/", "/"),
        ("//issues/17/", "/issues/:id"),
        ("/issues/17.json", "/issues/:id.json"),
        ("/issues.csv", "/issues.csv"),
        ("/api/v2/oauth2/token", "/api/v2/oauth2/token"),
        ("/orders/3f2b8c1e-9d4a-4e6b-8f7c-2a1b3c4d5e6f/lines", "/orders/:id/lines"),
        ("/teams/red-2/notes/Draft_3", "/teams/:id/notes/:id"),
        ("/robots.txt", "/robots.txt"),
        ("/blobs/eyJfcmFpbHMi--0a1b2c/holiday.jpg", "/blobs/:id/:name"),
        ("/wiki/caf%C3%A9", "/wiki/:name"),
        ("/a\u{1b}[31m/\"quoted\"/:id", "/:name/:name/:name"),
        ("/a/b/c/d/e/f/g/h/i/j/k", "/a/b/c/d/e/f/g/h/:rest"),
    ] {
        assert_eq!(visit(&mut Routes::default(), path), format!("GET {shape}"));
        assert!(covers(&format!("GET {shape}"), "GET", path.as_bytes()));
    }
    assert_eq!(Routes::default().find("BREW", b"/pot").to_string(), "OTHER /pot");
    assert!(!covers("GET /issues", "GET", b"/issues/1") && !covers("GET /issues", "POST", b"/issues"));
}

#[test]
fn a_segment_that_takes_many_values_becomes_a_name() {
    let (mut routes, mut random) = (Routes::default(), fastrand::Rng::with_seed(1));
    (0..2).for_each(|_| drop(visit(&mut routes, "/users/new")));
    visit(&mut routes, "/users/alice/posts");
    let early = routes.find("GET", b"/users/alice/posts");
    (0..50).for_each(|_| drop(visit(&mut routes, &format!("/users/{}/posts", word(&mut random)))));
    let late = routes.find("GET", b"/users/alice/posts");
    assert_eq!(late.to_string(), "GET /users/:name/posts");
    assert!(early.became(&late) && !late.became(&early));
    assert_eq!(visit(&mut routes, "/users/new"), "GET /users/new");
}

#[test]
fn paths_that_the_app_lacks_cost_nothing() {
    let (mut routes, mut random) = (Routes::default(), fastrand::Rng::with_seed(1));
    (0..1000).for_each(|_| routes.learn("GET", format!("/{}", word(&mut random)).as_bytes(), 404));
    assert_eq!(routes.entries, 0);
}

#[test]
fn random_paths_stay_few_and_push_out_no_real_route() {
    let (mut routes, mut random) = (Routes::default(), fastrand::Rng::with_seed(1));
    (0..2).for_each(|_| drop(visit(&mut routes, "/issues/1")));
    for round in 0..50_000 {
        let path: String = (0..random.usize(1..12)).map(|_| format!("/{}", word(&mut random))).collect();
        visit(&mut routes, &path);
        if round > 40_000 && round % 100 == 0 {
            visit(&mut routes, "/late/1");
        }
    }
    assert!(routes.entries < 100 && routes.entries == routes.top.size(), "{}", routes.entries);
    assert_eq!(visit(&mut routes, "/issues/2"), "GET /issues/:id");
    assert_eq!(visit(&mut routes, "/late/2"), "GET /late/:id");
}

#[test]
fn a_crawl_that_fills_the_table_gives_way_to_what_is_in_use() {
    let (mut routes, mut random) = (Routes::default(), fastrand::Rng::with_seed(1));
    for round in 0..20_000 {
        let path: String = (0..8).map(|_| format!("/{}", random.char('a'..='j'))).collect();
        visit(&mut routes, &path);
        if round > 10_000 && round % 10 == 0 {
            visit(&mut routes, &format!("/users/{}", word(&mut random)));
        }
        assert!(routes.entries < MOST_ENTRIES + 20);
    }
    assert_eq!(routes.entries, routes.top.size());
    assert_eq!(
        [visit(&mut routes, "/users/ann"), visit(&mut routes, "/new")],
        ["GET /users/:name", "GET /new"]
    );
}

#[test]
fn a_crawl_of_many_sections_keeps_no_later_one_out() {
    let (mut routes, mut random) = (Routes::default(), fastrand::Rng::with_seed(1));
    for _ in 0..1000 {
        let path = format!("/{}", word(&mut random));
        (0..6).for_each(|_| drop(visit(&mut routes, &path)));
    }
    (0..6).for_each(|_| drop(visit(&mut routes, "/cart/pay")));
    assert_eq!(visit(&mut routes, "/cart/pay"), "GET /cart/pay");
    assert_eq!(routes.entries, routes.top.size());
}

#[test]
fn a_secret_in_a_path_is_told_from_a_number_or_a_title() {
    for path in ["/reset/xKq-PzLmwRtY_vBnHsDe", "/u/4f1c9a", "/stop/ann%40shop.test", "/a;jsessionid=1"] {
        assert!(may_hold_secret(path), "{path}");
    }
    for path in ["/", "/issues/17.json", "/blog/2024/top-10-reasons-to-fork", "/wiki/caf%C3%A9", "/Main_Page"]
    {
        assert!(!may_hold_secret(path), "{path}");
    }
}

#[test]
fn what_is_known_of_a_route_lasts_from_its_first_request_and_through_a_flood() {
    let (mut routes, mut random) = (Routes::default(), fastrand::Rng::with_seed(1));
    routes.find("GET", b"/issues/1").learn(|known| known.pins = true);
    visit(&mut routes, "/issues/1");
    for _ in 0..10_000 {
        routes.find("GET", format!("/{}", word(&mut random)).as_bytes());
    }
    assert!(routes.find("GET", b"/issues/2").known().pins);
}
