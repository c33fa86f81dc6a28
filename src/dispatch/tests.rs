use std::collections::{BTreeMap, BTreeSet};

use super::*;

const CPUS: usize = 2;
const SINGLE: Model = Model {
    capacity: 1,
    event_loop: false,
    has_tasks: false,
    collects: Collects::Never,
    cold: false,
    spare: false,
};
const THREADS: Model = Model { capacity: 4, ..SINGLE };
const SHORT: Cost = Cost { cpu: Duration::from_micros(20), wall: Duration::from_micros(20) };
const HEAVY: Cost = Cost { cpu: Duration::from_millis(40), wall: Duration::from_millis(40) };

fn rules(paths: &[&str]) -> Rules {
    Rules {
        reforks: true,
        paths: paths.iter().map(|&path| path.into()).collect(),
        queue_length: 50,
        queue_age: Some(Duration::from_secs(30)),
        request_timeout: Some(Duration::from_secs(20)),
        stream_idle: Some(Duration::from_secs(3600)),
        slow_after: None,
        blocked_after: Duration::from_millis(200),
        window: 1000,
        collects: true,
        schedules: false,
        is_elastic: false,
    }
}

struct Bench {
    dispatcher: Dispatcher,
    now: Instant,
    last: RequestId,
    route: Route,
}

impl Bench {
    /// Workers 1 to `count`, of which the last was used last.
    fn new(count: u32, model: Model) -> Self {
        let now = Instant::now();
        let mut dispatcher = Dispatcher::new(vec![rules(&[])], CPUS, now);
        for worker in (1..=count).map(ChildId) {
            dispatcher.add(worker, 0, model);
            dispatcher.open(worker);
        }
        Self { dispatcher, now, route: Route::other(), last: 0 }
    }

    fn after(&mut self, millis: u64) -> Vec<Action> {
        self.now += Duration::from_millis(millis);
        self.dispatcher.advance(self.now);
        std::iter::from_fn(|| self.dispatcher.next_action()).collect()
    }

    /// Returns the worker that the request was sent to.
    fn submit(&mut self) -> Option<u32> {
        self.last += 1;
        self.dispatcher.submit(0, self.last, &self.route, Lane::default(), self.now);
        self.after(0)
            .iter()
            .find_map(|action| if let Action::Send { worker, .. } = action { Some(worker.0) } else { None })
    }

    fn done(&mut self, worker: u32, request: RequestId, cost: Cost) -> Vec<Action> {
        self.dispatcher.done(ChildId(worker), request, cost, self.now);
        self.after(0)
    }

    fn progress(&mut self, request: RequestId, progress: Progress) {
        self.dispatcher.progress(ChildId(1), request, progress, self.now);
    }

    fn times_out_after(&mut self, seconds: u64) -> bool {
        self.after(seconds * 1000).iter().any(|action| matches!(action, Action::TimedOut { .. }))
    }
}

#[test]
fn the_worker_used_last_gets_the_next_request() {
    let mut bench = Bench::new(3, SINGLE);
    assert_eq!([bench.submit(), bench.submit()], [Some(3), Some(2)]);
    bench.done(3, 1, HEAVY);
    bench.done(2, 2, HEAVY);
    assert_eq!(
        [bench.submit(), bench.submit(), bench.submit(), bench.submit()],
        [Some(2), Some(3), Some(1), None]
    );
}

#[test]
fn a_new_spare_is_the_last_choice() {
    let mut bench = Bench::new(1, SINGLE);
    bench.dispatcher.add(ChildId(2), 0, Model { spare: true, ..SINGLE });
    bench.dispatcher.open(ChildId(2));
    assert_eq!([bench.submit(), bench.submit()], [Some(1), Some(2)]);
}

#[test]
fn threads_share_a_worker_only_when_no_other_is_idle() {
    let mut bench = Bench::new(2, Model { capacity: 2, ..SINGLE });
    assert_eq!([(); 5].map(|()| bench.submit()), [Some(2), Some(1), Some(2), Some(1), None]);
}

#[test]
fn paths_go_to_the_longest_prefix_that_ends_at_a_segment() {
    let dispatcher = Dispatcher::new(
        vec![rules(&[]), rules(&["/api"]), rules(&["/api/slow", "/cable"])],
        CPUS,
        Instant::now(),
    );
    let pools = ["/", "/api", "/api/x", "/apiary", "/api/slow/1", "/api/slower", "/cable"]
        .map(|path| dispatcher.route(path.as_bytes()));
    assert_eq!(pools, [0, 1, 1, 0, 2, 1, 2]);
}

#[test]
fn a_full_queue_refuses_the_newest_and_an_old_one_the_oldest() {
    let mut bench = Bench::new(0, SINGLE);
    (1..=51).for_each(|request| {
        bench.dispatcher.submit(
            0,
            request,
            &Route::other(),
            Lane::default(),
            bench.now + Duration::from_secs(request.into()),
        )
    });
    assert_eq!(bench.after(0), [Action::Reject(51, Rejection::QueueFull)]);
    assert_eq!(bench.after(31_000), [Action::Reject(1, Rejection::QueueTooOld)]);
    bench.dispatcher.abandon(0, None, 7, bench.now);
    assert_eq!(bench.after(0), [Action::Reject(7, Rejection::ClientGone)]);
}

#[test]
fn short_requests_are_sent_ahead_and_recalled_when_they_would_wait() {
    let mut bench = Bench::new(2, SINGLE);
    bench.submit();
    bench.done(2, 1, SHORT);
    assert_eq!([bench.submit(), bench.submit(), bench.submit()], [Some(2), Some(1), Some(2)]);
    assert_eq!(bench.done(1, 3, SHORT), [Action::Recall(ChildId(2))]);
    bench.dispatcher.recalled(ChildId(2), &[4], bench.now);
    assert!(matches!(bench.after(0)[..], [Action::Send { worker: ChildId(1), request: 4, .. }]));
    assert_eq!(bench.submit(), Some(1));
    assert_eq!(bench.after(5), [Action::Recall(ChildId(1))]);
}

#[test]
fn short_requests_wake_no_more_workers_than_can_run() {
    let waits_half = Cost { wall: SHORT.wall * 2, ..SHORT };
    for (cost, awake) in [(SHORT, CPUS), (waits_half, 2 * CPUS), (HEAVY, 8)] {
        let mut bench = Bench::new(8, SINGLE);
        bench.submit();
        bench.done(8, 1, cost);
        assert_eq!((0..20).filter_map(|_| bench.submit()).collect::<BTreeSet<_>>().len(), awake);
    }
}

#[test]
fn requests_that_turn_out_slow_soon_get_a_worker_each() {
    let mut bench = Bench::new(40, SINGLE);
    bench.submit();
    bench.done(40, 1, SHORT);
    let mut held: BTreeMap<ChildId, Vec<RequestId>> = BTreeMap::new();
    (2..42)
        .for_each(|request| bench.dispatcher.submit(0, request, &Route::other(), Lane::default(), bench.now));
    for _ in 0..25 {
        let mut actions = bench.after(1);
        while !actions.is_empty() {
            for action in actions {
                match action {
                    Action::Send { worker, request, .. } => held.entry(worker).or_default().push(request),
                    Action::Recall(worker) => {
                        let unread = held.get_mut(&worker).unwrap().split_off(1);
                        bench.dispatcher.recalled(worker, &unread, bench.now);
                    }
                    _ => {}
                }
            }
            actions = bench.after(0);
        }
    }
    assert_eq!(held.values().map(Vec::len).collect::<Vec<_>>(), [1; 40]);
}

#[test]
fn only_heavy_requests_make_a_burst_also_in_closed_workers() {
    for (cost, heavy) in [(SHORT, false), (HEAVY, true)] {
        let mut bench = Bench::new(3, SINGLE);
        bench.submit();
        bench.done(3, 1, cost);
        assert!(!bench.dispatcher.is_in_burst());
        bench.submit();
        bench.dispatcher.close(ChildId(3));
        assert_eq!(bench.dispatcher.is_in_burst(), heavy);
        bench.dispatcher.remove(ChildId(3));
        assert!(!bench.dispatcher.is_in_burst());
    }
}

#[test]
fn a_request_waits_briefly_for_a_collection_rather_than_share_a_worker() {
    for collected in [true, false] {
        let mut bench = Bench::new(2, Model { collects: Collects::WhenItPays, capacity: 4, ..SINGLE });
        bench.submit();
        assert_eq!(bench.done(2, 1, HEAVY), [Action::Collect { worker: ChildId(2), trim: false }]);
        assert_eq!([bench.submit(), bench.submit()], [Some(1), None]);
        if collected {
            bench.dispatcher.collected(ChildId(2), None, bench.now);
        }
        let expected = ChildId(if collected { 2 } else { 1 });
        assert!(matches!(bench.after(25)[..], [Action::Send { worker, .. }] if worker == expected));
    }
}

#[test]
fn an_extension_moves_one_deadline() {
    let mut bench = Bench::new(1, SINGLE);
    bench.submit();
    bench.progress(1, Progress::Extended(Duration::from_secs(10)));
    assert!(!bench.times_out_after(29) && bench.times_out_after(1));
    assert_eq!(bench.submit(), None, "a stuck worker gets nothing more");
}

#[test]
fn an_idle_stream_times_out_only_once_its_client_has_gone() {
    let mut bench = Bench::new(1, SINGLE);
    bench.submit();
    bench.progress(1, Progress::Began(Flow::Events));
    assert!(!bench.times_out_after(600));
    bench.progress(1, Progress::Abandoned);
    assert!(!bench.times_out_after(19) && bench.times_out_after(1));
}

#[test]
fn the_deadline_stands_until_the_first_chunk() {
    for (flow, leaves) in [(Flow::Sized, false), (Flow::Unsized, false), (Flow::Unsized, true)] {
        let mut bench = Bench::new(1, THREADS);
        bench.submit();
        assert!(!bench.times_out_after(10));
        bench.progress(1, Progress::Began(flow));
        if leaves {
            bench.progress(1, Progress::Abandoned);
        }
        assert!(!bench.times_out_after(9) && bench.times_out_after(1), "{flow:?}");
    }
    let mut bench = Bench::new(1, THREADS);
    bench.submit();
    bench.progress(1, Progress::Began(Flow::Unsized));
    bench.progress(1, Progress::Wrote(1));
    assert!(!bench.times_out_after(3599) && bench.times_out_after(1));
}

#[test]
fn silent_streams_without_clients_time_out_once_they_hold_half_of_the_threads() {
    let mut bench = Bench::new(1, THREADS);
    for request in 1..=3 {
        bench.submit();
        bench.progress(request, Progress::Began(Flow::Events));
    }
    bench.progress(1, Progress::Abandoned);
    assert!(!bench.times_out_after(600));
    bench.progress(2, Progress::Abandoned);
    assert!(!bench.times_out_after(19) && bench.times_out_after(1));
    assert_eq!(
        bench.dispatcher.workers[&ChildId(1)].load(),
        Load { streams: 1, stuck: 2, ..Load::default() }
    );
}

#[test]
fn an_extension_outlasts_a_write_a_short_idle_limit_and_the_client() {
    let mut bench = Bench::new(1, SINGLE);
    bench.dispatcher.set_rules(0, Rules { stream_idle: Some(Duration::from_secs(5)), ..rules(&[]) });
    bench.submit();
    bench.progress(1, Progress::Extended(Duration::from_secs(100)));
    for progress in [Progress::Began(Flow::Unsized), Progress::Wrote(1), Progress::Abandoned] {
        bench.progress(1, progress);
    }
    assert!(!bench.times_out_after(119) && bench.times_out_after(1));
}

#[test]
fn beside_a_stuck_request_only_an_endless_stream_with_no_extension_is_given_up() {
    let mut bench = Bench::new(1, THREADS);
    bench.submit();
    for (request, flow) in [(2, Flow::Events), (3, Flow::Events), (4, Flow::Unsized)] {
        bench.submit();
        bench.progress(request, Progress::Began(flow));
        bench.progress(request, Progress::Wrote(1));
    }
    bench.progress(3, Progress::Extended(Duration::from_secs(100)));
    let streams = [20, 19, 1, 79, 1].map(|seconds| {
        bench.after(seconds * 1000);
        bench.dispatcher.workers[&ChildId(1)].load().streams
    });
    assert_eq!(streams, [3, 3, 2, 2, 1]);
}

#[test]
fn a_request_that_is_unread_at_its_deadline_goes_to_another_worker() {
    for model in [SINGLE, THREADS] {
        let (mut bench, deaf) = (Bench::new(2, model), ChildId(2));
        assert_eq!(bench.submit(), Some(2));
        bench.now += Duration::from_secs(20);
        bench.dispatcher.advance(bench.now);
        assert_eq!(bench.dispatcher.next_action(), Some(Action::Recall(deaf)));
        bench.dispatcher.recalled(deaf, &[1], bench.now);
        let actions = bench.after(0);
        assert!(!actions.iter().any(|action| matches!(action, Action::TimedOut { .. })));
        assert!(actions.contains(&Action::Hung(deaf)));
        assert!(actions.contains(&Action::Load(deaf, Load { stuck: 1, ..Load::default() })));
        assert!(matches!(actions.last(), Some(Action::Send { worker: ChildId(1), request: 1, .. })));
    }
}

#[test]
fn a_detached_stream_takes_no_room_and_expires_without_its_worker() {
    let (mut bench, worker) = (Bench::new(1, SINGLE), ChildId(1));
    bench.submit();
    bench.progress(1, Progress::Began(Flow::Events));
    bench.dispatcher.detach(worker, 1, Cost::default(), bench.now);
    assert_eq!(bench.submit(), Some(1));
    bench.dispatcher.done(worker, 2, Cost::default(), bench.now);
    assert_eq!(bench.after(3_599_000), []);
    assert_eq!(bench.after(1000), [Action::TimedOut { worker, request: 1 }]);
    assert_eq!(bench.after(3_600_000), []);
    assert_eq!(bench.dispatcher.workers[&worker].lasting_streams(), 1);
    bench.dispatcher.done(worker, 1, Cost::default(), bench.now);
    assert_eq!(bench.dispatcher.workers[&worker].load(), Load::default());
    assert_eq!(bench.submit(), Some(1));
}

#[test]
fn waiting_for_a_slow_client_is_not_the_apps_time() {
    let mut bench = Bench::new(1, SINGLE);
    bench.submit();
    bench.progress(1, Progress::Began(Flow::Sized));
    bench.progress(1, Progress::Wrote(1000));
    assert!(!bench.times_out_after(600));
    bench.progress(1, Progress::Drained(500));
    assert!(!bench.times_out_after(19) && bench.times_out_after(1));
}

#[test]
fn a_blocked_event_loop_gets_no_requests_until_it_answers() {
    let mut bench = Bench::new(1, Model { capacity: 100, event_loop: true, ..SINGLE });
    bench.submit();
    assert_eq!(bench.after(50), [Action::Ping(ChildId(1))]);
    assert_eq!(bench.after(200), [Action::Blocked(ChildId(1)), Action::Recall(ChildId(1))]);
    assert_eq!(bench.submit(), None);
    bench.dispatcher.pong(ChildId(1), bench.now);
    assert!(matches!(bench.after(0)[..], [Action::Send { request: 2, .. }]));
}

#[test]
fn a_few_collections_wait_for_the_end_of_a_rush_and_none_under_lasting_load() {
    let collections = |millis| {
        let mut bench = Bench::new(2, Model { collects: Collects::WhenItPays, ..SINGLE });
        bench.dispatcher.set_rules(0, Rules { schedules: true, ..rules(&[]) });
        (0..8).for_each(|_| _ = bench.submit());
        bench.after(millis);
        [1, 3, 4].map(|request| {
            bench.done(2, request, HEAVY).iter().any(|action| matches!(action, Action::Collect { .. }))
        })
    };
    assert_eq!(collections(2000), [false, false, true]);
    assert!(collections(4000)[0]);
}

#[test]
fn garbage_is_collected_after_heavy_requests_and_never_by_every_worker_at_once() {
    let mut bench = Bench::new(2, Model { collects: Collects::WhenItPays, ..SINGLE });
    bench.submit();
    assert_eq!(bench.done(2, 1, SHORT), []);

    let mut bench = Bench::new(2, Model { collects: Collects::WhenItPays, ..SINGLE });
    bench.submit();
    assert_eq!(bench.done(2, 1, HEAVY), [Action::Collect { worker: ChildId(2), trim: false }]);
    assert_eq!(bench.submit(), Some(1));
    assert_eq!(bench.done(1, 2, HEAVY), []);
}

#[test]
fn waiting_beyond_that_of_lone_requests_is_lock_wait() {
    let mut usage = Usage::default();
    let cost = |wall| Cost { cpu: Duration::from_millis(50), wall: Duration::from_millis(wall) };
    for _ in 0..10 {
        usage.record(cost(100), true, false);
        usage.record(cost(300), false, false);
    }
    assert_eq!(
        [usage.wait_share(), usage.io_share(), usage.lock_wait_share()],
        [Some(0.75), Some(0.25), Some(0.5)]
    );
}

/// Workers read, finish, die and are closed at random, racing with recalls.
#[test]
fn every_request_ends_once_and_none_runs_twice() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let model = Model { capacity: [1, 3][random.usize(..2)], ..SINGLE };
        let mut bench = Bench::new(3, model);
        // What each worker has not yet read, and what it is running.
        let mut workers: BTreeMap<_, (VecDeque<RequestId>, Vec<RequestId>)> =
            (1..=3).map(|id| (ChildId(id), Default::default())).collect();
        let (mut ran, mut ended) = (BTreeSet::new(), BTreeSet::new());
        for step in 4..2000 {
            let (calm, now) = (step > 1000, bench.now);
            let id = random.choice(workers.keys().copied().collect::<Vec<_>>()).unwrap();
            let (unread, running) = workers.get_mut(&id).unwrap();
            match random.u8(if calm { 6..18 } else { 0..20 }) {
                0..6 => {
                    bench.last += 1;
                    bench.dispatcher.submit(0, bench.last, &Route::other(), Lane::default(), now);
                }
                6..12 if running.len() < model.capacity => {
                    running.extend(
                        unread.pop_front().inspect(|&request| assert!(ran.insert(request), "it ran twice")),
                    );
                }
                6..18 => {
                    bench.dispatcher.open(id);
                    if let Some(request) = running.pop() {
                        bench.dispatcher.done(id, request, SHORT, now);
                        assert!(ended.insert(request));
                    }
                }
                18 => bench.dispatcher.close(id),
                _ => {
                    bench.dispatcher.recalled(id, unread.make_contiguous(), now);
                    bench.dispatcher.remove(id);
                    workers.remove(&id);
                    workers.insert(ChildId(step), Default::default());
                    bench.dispatcher.add(ChildId(step), 0, model);
                }
            }
            let mut actions = bench.after(random.u64(..2));
            while !actions.is_empty() {
                for action in actions {
                    match action {
                        Action::Send { worker, request, .. } => {
                            workers.get_mut(&worker).unwrap().0.push_back(request)
                        }
                        Action::Recall(worker) => {
                            let unread: Vec<_> = workers.get_mut(&worker).unwrap().0.drain(..).collect();
                            bench.dispatcher.recalled(worker, &unread, bench.now);
                        }
                        Action::Reject(request, why) => {
                            assert_eq!(
                                why == Rejection::WorkerDied,
                                ran.contains(&request),
                                "only a running request is lost"
                            );
                            assert!(ended.insert(request));
                        }
                        _ => {}
                    }
                }
                actions = bench.after(0);
            }
        }
        assert_eq!(ended.len(), bench.last as usize, "seed {seed}: a request went unanswered");
    }
}

const KEPT: Lane =
    Lane { kept: true, pins: false, new_to_heir: false, control: false, trickle: false, warm_up: false };

fn submit_in(bench: &mut Bench, lane: Lane) -> Vec<(u32, RequestId)> {
    bench.last += 1;
    bench.dispatcher.submit(0, bench.last, &Route::other(), lane, bench.now);
    sent(&bench.after(0))
}

fn sent(actions: &[Action]) -> Vec<(u32, RequestId)> {
    let send = |action: &Action| match *action {
        Action::Send { worker, request, .. } => Some((worker.0, request)),
        _ => None,
    };
    actions.iter().filter_map(send).collect()
}

#[test]
fn a_kept_request_waits_for_the_heirs_sake_only_briefly_and_holds_up_no_other() {
    for extra in [false, true] {
        let mut bench = Bench::new(2, SINGLE);
        bench.dispatcher.assign(ChildId(1), Duty { takes: Takes::Unkept { extra }, ..Duty::default() });
        assert_eq!(
            [KEPT, KEPT, Lane::default()].map(|lane| submit_in(&mut bench, lane)),
            [vec![(2, 1)], vec![], vec![(1, 3)]]
        );
        bench.done(1, 3, HEAVY);
        assert_eq!(sent(&bench.after(249)), []);
        assert_eq!(sent(&bench.after(1)), if extra { vec![] } else { vec![(1, 2)] });
    }
}

#[test]
fn the_heir_takes_a_route_that_is_new_to_it_out_of_turn() {
    let mut bench = Bench::new(1, SINGLE);
    bench.dispatcher.assign(ChildId(1), Duty { takes: Takes::Unkept { extra: true }, ..Duty::default() });
    let new = Lane { new_to_heir: true, ..Lane::default() };
    for lane in [Lane::default(), Lane::default(), Lane { kept: true, ..new }, new] {
        submit_in(&mut bench, lane);
    }
    assert_eq!(sent(&bench.done(1, 1, HEAVY)), [(1, 4)]);
    assert_eq!(sent(&bench.done(1, 4, HEAVY)), [(1, 2)]);
}

#[test]
fn no_request_is_refused_for_the_heirs_sake() {
    let mut bench = Bench::new(1, SINGLE);
    bench.dispatcher.set_rules(0, Rules { queue_length: 0, ..rules(&[]) });
    bench.dispatcher.assign(ChildId(1), Duty { takes: Takes::Unkept { extra: false }, ..Duty::default() });
    assert_eq!(submit_in(&mut bench, KEPT), [(1, 1)]);
}

#[test]
fn a_watched_worker_runs_one_request_at_a_time_and_is_looked_at_after_each() {
    let mut bench = Bench::new(1, Model { capacity: 4, ..SINGLE });
    bench
        .dispatcher
        .assign(ChildId(1), Duty { takes: Takes::Unkept { extra: true }, watched: true, ..Duty::default() });
    assert_eq!([bench.submit(), bench.submit()], [Some(1), None]);
    assert_eq!(bench.done(1, 1, HEAVY), [Action::Glance(ChildId(1))]);
    bench.dispatcher.glanced(ChildId(1));
    assert_eq!(sent(&bench.after(0)), [(1, 2)]);
}

#[test]
fn a_warm_up_gives_way_only_to_requests_that_another_worker_can_serve() {
    for workers in [1, 2] {
        let mut bench = Bench::new(workers, SINGLE);
        bench.dispatcher.assign(ChildId(1), Duty { takes: Takes::Trickle, ..Duty::default() });
        bench.submit();
        assert_eq!(bench.submit(), None);
        bench.dispatcher.submit_warm_up(0, 9, &Route::other(), bench.now);
        let (at_once, later) = (sent(&bench.after(0)), sent(&bench.after(100)));
        assert_eq!([at_once, later].iter().position(|it| it == &[(1, 9)]), Some(workers as usize - 1));
    }
}

#[test]
fn a_control_gets_only_its_own_requests() {
    let mut bench = Bench::new(2, SINGLE);
    bench.dispatcher.assign(ChildId(2), Duty { takes: Takes::Control, ..Duty::default() });
    assert_eq!([bench.submit(), bench.submit()], [Some(1), None]);
    assert_eq!(submit_in(&mut bench, Lane { control: true, ..Lane::default() }), [(2, 3)]);
}

#[test]
fn a_request_that_pins_goes_to_a_pinned_worker_if_one_is_free_and_never_waits_for_one() {
    let (mut bench, pins) = (Bench::new(3, SINGLE), Lane { pins: true, ..Lane::default() });
    assert_eq!([pins, Lane::default()].map(|lane| submit_in(&mut bench, lane)), [[(3, 1)], [(2, 2)]]);
    bench.done(3, 1, HEAVY);
    bench.done(2, 2, HEAVY);
    assert_eq!([pins, pins].map(|lane| submit_in(&mut bench, lane)), [[(3, 3)], [(2, 4)]]);
}

#[test]
fn a_pinned_worker_takes_such_a_request_only_a_little_ahead_of_its_turn() {
    for (later, first) in [(100, 3), (300, 2)] {
        let (mut bench, pins) = (Bench::new(1, SINGLE), Lane { pins: true, ..Lane::default() });
        submit_in(&mut bench, pins);
        submit_in(&mut bench, Lane::default());
        bench.after(later);
        submit_in(&mut bench, pins);
        assert_eq!(sent(&bench.done(1, 1, HEAVY)), [(1, first)]);
    }
}

#[test]
fn websockets_gather_in_a_worker_that_has_one() {
    let mut bench = Bench::new(3, THREADS);
    assert_eq!(bench.submit(), Some(3));
    bench.dispatcher.progress(ChildId(3), 1, Progress::Hijacked, bench.now);
    assert_eq!([(); 4].map(|()| bench.submit()), [Some(3), Some(3), Some(3), Some(2)]);
}

const TASKS: Model = Model { event_loop: true, has_tasks: true, ..THREADS };

#[test]
fn event_streams_gather_unless_the_app_soon_ends_them() {
    for (client_leaves, workers) in [(true, 1), (false, 3)] {
        let mut bench = Bench::new(3, TASKS);
        let open = |bench: &mut Bench| {
            let worker = bench.submit().unwrap();
            bench.dispatcher.progress(ChildId(worker), bench.last, Progress::Began(Flow::Events), bench.now);
            worker
        };
        let first = open(&mut bench);
        if client_leaves {
            bench.dispatcher.progress(ChildId(first), 1, Progress::Abandoned, bench.now);
        }
        bench.done(first, 1, HEAVY);
        assert_eq!((0..3).map(|_| open(&mut bench)).collect::<BTreeSet<_>>().len(), workers);
    }
}

#[test]
fn a_burst_of_websockets_does_not_all_go_to_one_worker() {
    let mut bench = Bench::new(2, Model { capacity: 1000, ..TASKS });
    bench.submit();
    bench.dispatcher.progress(ChildId(2), 1, Progress::Hijacked, bench.now);
    let to_the_other = (0..200).filter(|_| bench.submit() == Some(1)).count();
    assert!(to_the_other >= 99, "{to_the_other}");
}

#[test]
fn plain_preforking_wakes_a_worker_for_each_request() {
    let mut bench = Bench::new(8, Model { cold: true, ..SINGLE });
    bench.dispatcher.set_rules(0, Rules { reforks: false, ..rules(&[]) });
    let worker = bench.submit().unwrap();
    bench.done(worker, 1, SHORT);
    assert_eq!((0..8).filter_map(|_| bench.submit()).collect::<BTreeSet<_>>().len(), 8);
}

#[test]
fn workers_of_every_kind_take_turns_until_the_first_refork() {
    for model in [SINGLE, THREADS, TASKS] {
        let mut bench = Bench::new(8, Model { cold: true, ..model });
        assert_eq!([(); 3].map(|()| bench.submit()), [Some(8), Some(7), None]);
        bench.dispatcher.sense(0, |_, _| true, bench.now);
        assert_eq!(sent(&bench.after(0)), []);
        assert_eq!(sent(&bench.done(8, 1, HEAVY)), [(8, 3)]);
    }
}

#[test]
fn cold_workers_of_every_kind_are_woken_if_the_others_only_wait() {
    for model in [SINGLE, THREADS, TASKS] {
        let mut bench = Bench::new(8, Model { cold: true, ..model });
        assert_eq!([(); 3].map(|()| bench.submit()), [Some(8), Some(7), None]);
        let sent_after = [0, 20].map(|millis| {
            bench.after(millis);
            bench.dispatcher.sense(0, |_, _| false, bench.now);
            sent(&bench.after(0))
        });
        assert_eq!(sent_after, [vec![], vec![(6, 3)]]);
    }
}

#[test]
fn one_clients_next_request_waits_briefly_for_the_worker_that_has_just_answered() {
    for model in [SINGLE, THREADS, TASKS] {
        for (is_brief, worker) in [(true, 8), (false, 7)] {
            let mut bench = Bench::new(8, Model { cold: true, ..model });
            bench.submit();
            bench.dispatcher.progress(ChildId(8), 1, Progress::Responded, bench.now);
            assert_eq!(bench.submit(), None);
            let actions = if is_brief { bench.done(8, 1, HEAVY) } else { bench.after(20) };
            assert_eq!(sent(&actions), [(worker, 2)]);
        }
    }
}

#[test]
fn a_request_waits_briefly_for_a_collection_rather_than_wake_a_cold_worker() {
    for (is_brief, worker) in [(true, 8), (false, 7)] {
        let mut bench = Bench::new(8, Model { cold: true, collects: Collects::WhenItPays, ..SINGLE });
        bench.submit();
        bench.done(8, 1, HEAVY);
        assert_eq!(bench.submit(), None);
        if is_brief {
            bench.dispatcher.collected(ChildId(8), None, bench.now);
        }
        assert_eq!(sent(&bench.after(100)), [(worker, 2)]);
    }
}

#[test]
fn an_event_stream_takes_a_thread_but_no_task() {
    for (model, expected) in [(THREADS, None), (TASKS, Some(1))] {
        let mut bench = Bench::new(1, model);
        for request in 1..=4 {
            bench.submit();
            bench.progress(request, Progress::Began(Flow::Events));
        }
        assert_eq!([(); 5].map(|()| bench.submit()), [expected, expected, expected, expected, None]);
    }
}

#[test]
fn a_worker_with_a_stream_stays_only_if_the_task_that_timed_out_gives_way() {
    for gives_way in [true, false] {
        let (mut bench, worker) = (Bench::new(1, TASKS), ChildId(1));
        bench.submit();
        bench.progress(1, Progress::Began(Flow::Events));
        bench.submit();
        assert!(bench.times_out_after(20) && bench.dispatcher.may_give_way(worker, 2));
        if gives_way {
            bench.done(1, 2, HEAVY);
        }
        bench.dispatcher.pong(worker, bench.now);
        assert_eq!(bench.after(1000).contains(&Action::Stuck(worker)), !gives_way);
        assert_eq!(bench.submit().is_some(), gives_way);
    }
}

#[test]
fn a_paused_worker_takes_requests_only_while_a_far_longer_one_keeps_it_from_forking() {
    let (mut bench, worker) = (Bench::new(1, THREADS), ChildId(1));
    bench.submit();
    bench.dispatcher.close(worker);
    bench.dispatcher.assign(worker, Duty { paused: true, ..Duty::default() });
    assert_eq!(bench.submit(), None);
    assert_eq!(sent(&bench.after(250)), [(1, 2)]);
    bench.done(1, 1, HEAVY);
    assert_eq!(bench.submit(), None);
    bench.dispatcher.close(worker);
    assert_eq!(sent(&bench.after(1000)), [], "it has been retired");
}

#[test]
fn a_lone_request_waits_briefly_for_a_promotion_to_leave_the_last_worker_untouched() {
    let (mut bench, candidate) = (Bench::new(2, Model { cold: true, ..THREADS }), ChildId(2));
    bench.submit();
    bench.done(2, 1, SHORT);
    bench.dispatcher.close(candidate);
    bench.dispatcher.assign(candidate, Duty { paused: true, ..Duty::default() });
    assert_eq!(bench.submit(), None);
    assert_eq!(sent(&bench.after(500)), [(1, 2)]);
}

#[test]
fn short_waits_for_the_heirs_sake_add_up() {
    let mut bench = Bench::new(2, SINGLE);
    bench.dispatcher.assign(ChildId(1), Duty { takes: Takes::Unkept { extra: false }, ..Duty::default() });
    submit_in(&mut bench, KEPT);
    for request in 2..=3 {
        assert_eq!(submit_in(&mut bench, KEPT), []);
        assert_eq!(sent(&bench.after(100)), []);
        assert_eq!(sent(&bench.done(2, request - 1, HEAVY)), [(2, request)]);
    }
    submit_in(&mut bench, KEPT);
    assert_eq!(sent(&bench.after(100)), [(1, 4)]);
}

#[test]
fn the_heir_takes_kept_requests_once_they_crowd_another_worker() {
    for (cost, expected) in [(HEAVY, 1), (SHORT, 2)] {
        let mut bench = Bench::new(2, TASKS);
        bench
            .dispatcher
            .assign(ChildId(1), Duty { takes: Takes::Unkept { extra: false }, ..Duty::default() });
        submit_in(&mut bench, KEPT);
        for request in 1..=7 {
            assert_eq!(submit_in(&mut bench, KEPT), [(2, request + 1)]);
            bench.done(2, request, cost);
        }
        assert_eq!(submit_in(&mut bench, KEPT), [(expected, 9)]);
    }
}

#[test]
fn a_range_is_short_of_workers_when_requests_lie_unread_in_them() {
    for (wall, is_short) in [(0, true), (20, false)] {
        let mut bench = Bench::new(1, TASKS);
        bench.dispatcher.set_rules(0, Rules { is_elastic: true, ..rules(&[]) });
        let mut actions = Vec::new();
        for request in 1..=10 {
            bench.submit();
            bench.after(20);
            actions.extend(bench.done(1, request, Cost { wall: Duration::from_millis(wall), ..SHORT }));
        }
        assert_eq!(actions.contains(&Action::Short { pool: 0, requests: 1 }), is_short);
    }
}
