//! Runs the supervisor and the dispatcher against simulated processes, from fixed seeds, and checks their invariants at
//! every step.

mod bursts;
mod comparison;
mod invariants;
mod requests;
mod safety;
mod scheduling;
mod traffic;
mod world;

use std::time::Duration;

use self::requests::Kind;
use self::world::{Export, Habits, MIB, World};
use super::{Command, Event, Exit, Outcome, Release};
use crate::config::{After, Config, Pool, Scheduling, Surge, Urls, Workers};
use crate::protocol::{Report, Role};
use crate::routes::Route;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn config(workers: usize, after: After) -> Config {
    let mut config = Config { workers: Workers::exactly(workers), ..Config::default() };
    config.refork.after = after;
    config.timeouts.boot = seconds(20);
    config.timeouts.stream_drain = seconds(30);
    config
}

fn with_urls(mut config: Config) -> Config {
    config.warmup.urls = Urls::List(vec![crate::urls::parse::line("/up").unwrap()]);
    config
}

fn every(requests: u64) -> After {
    After::Fixed { thresholds: vec![requests], repeat: true }
}

fn started(seed: u64, config: Config, habits: Habits) -> World {
    let mut world = World::new(seed, config, habits);
    world.traffic = false;
    world.run_for(seconds(10));
    world.assert_at_rest();
    world.traffic = true;
    world
}

fn calm_down(world: &mut World) {
    world.traffic = false;
    world.run_for(seconds(900));
    world.assert_at_rest();
}

fn generation(world: &World) -> u32 {
    world.supervisor.pools.main_template().generation
}

fn random_config(random: &mut fastrand::Rng) -> Config {
    let after = [After::Off, After::Auto, every(5), every(30)][random.usize(..4)].clone();
    let mut config = config(random.usize(1..6), after);
    config.refork.max_surge = [Surge::Workers(0), Surge::Workers(2), Surge::Percent(10)][random.usize(..3)];
    config.threads = random.u32(1..=2);
    config.limits.worker_requests = random.bool().then_some(40);
    config.workers.most += [0, 0, 3][random.usize(..3)];
    config.scheduling = if random.u8(..4) == 0 { Scheduling::Fifo } else { Scheduling::Auto };
    if random.bool() {
        let main = config.pools().remove(0);
        let refork = crate::config::Refork {
            after: [After::Off, every(10)][random.usize(..2)].clone(),
            ..main.refork.clone()
        };
        config.other_pools.push(Pool { name: "other".into(), workers: Workers::exactly(2), refork, ..main });
    }
    config
}

/// One thing that an operator, the kernel or the app does unasked.
fn strike(world: &mut World, config: &Config) {
    let known = world.processes.iter().filter(|(_, process)| process.known).map(|(&id, _)| id);
    let Some(victim) = world.random.choice(known.collect::<Vec<_>>()) else { return };
    let process = world.processes.get_mut(&victim).unwrap();
    match world.random.u8(..12) {
        0 => world.die(victim, Exit::Signal(libc::SIGKILL)),
        1 => world.die(victim, Exit::Code(1)),
        2 => {
            process.halted = true;
            world.tell(Event::Halted(victim, true));
        }
        3 => world.tell(Event::Report(victim, Report::Leave)),
        4 => world.tell(Event::BrokeProtocol(victim)),
        5 => world.habits.hijacks ^= true,
        6 => _ = world.command(Command::Promote { pool: None }),
        7 => {
            let config = if world.random.bool() { with_urls(config.clone()) } else { config.clone() };
            world.command(Command::Reload(Release::new(world.answers.len() + 1, config)));
        }
        8 => {
            let workers = world.random.usize(1..6);
            world.command(Command::Scale { pool: None, workers });
        }
        9 => {
            let now = world.random.bool();
            world.command(Command::Kill { worker: format!("pid:{}", victim.0 + 1000), now });
        }
        10 => world.habits.requests_fail_from = world.random.bool().then(|| generation(world) + 1),
        _ => world.habits.boots_fail = world.random.u8(..4) == 0,
    }
}

fn stormy(seed: u64) -> World {
    let config = random_config(&mut fastrand::Rng::with_seed(seed));
    let export =
        [Export::Harmless, Export::StartsThread, Export::BreaksForks, Export::Fails, Export::StartsWork]
            [seed as usize % 5];
    let habits = Habits {
        export,
        boot_starts_thread: seed.is_multiple_of(3),
        paired_hooks: seed.is_multiple_of(4),
        ..Habits::default()
    };
    let mut world = started(seed, config.clone(), habits);
    (world.habits.mishaps, world.habits.computes) = (0.03, seed.is_multiple_of(7));
    for _ in 0..60 {
        strike(&mut world, &config);
        let in_burst = world.random.bool();
        world.set_burst(in_burst);
        let pause = Duration::from_millis(world.random.u64(..1500));
        world.run_for(pause);
        assert_eq!(world.finished, None, "seed {seed}: the server exited");
    }
    world
}

/// `REFORK_SEEDS` runs more of them.
fn for_seeds(usual: u64, test: impl Fn(u64)) {
    let count =
        std::env::var("REFORK_SEEDS").map_or(usual, |count| count.parse().expect("a number of seeds"));
    for seed in 0..count {
        println!("seed {seed}");
        test(seed);
    }
}

#[test]
fn it_returns_to_full_strength_after_any_storm() {
    for_seeds(100, |seed| {
        let mut world = stormy(seed);
        world.habits = Habits { paired_hooks: world.habits.paired_hooks, ..Habits::default() };
        // One that hangs with no signal is found out only by its next request or order, and none will come.
        let hung = world.processes.iter().filter(|(_, process)| process.halted).map(|(&id, _)| id);
        for id in hung.collect::<Vec<_>>() {
            world.tell(Event::Halted(id, true));
        }
        calm_down(&mut world);
    });
}

#[test]
fn a_stop_in_any_storm_leaves_nothing_behind() {
    for_seeds(100, |seed| {
        let mut world = stormy(seed);
        world.command(Command::Stop { now: seed % 4 == 0 });
        world.command(Command::Stop { now: false });
        world.run_for(seconds(60));
        assert_eq!(world.finished, Some(Ok(())));
        assert!(world.processes.is_empty() && world.answers.values().all(Option::is_some));
    });
}

#[test]
fn capacity_never_dips_through_rolls_reloads_and_limits() {
    for_seeds(20, |seed| {
        let mut config = config(1 + seed as usize % 5, every(10));
        config.limits.worker_age = Some(seconds(7));
        let mut world = World::new(seed, config.clone(), Habits::default());
        world.run_for(seconds(5));
        world.expects_full_strength = true;
        world.run_for(seconds(40));
        assert!(generation(&world) >= 5);
        let reload = world.command(Command::Reload(Release::new(1, config)));
        world.run_for(seconds(20));
        assert!(matches!(world.answers[&reload], Some(Ok(_))));
        assert_eq!(world.supervisor.release(), 1);
    });
}

#[test]
fn reforks_leave_workers_with_websockets_in_their_places_and_end_when_all_have_one() {
    for_seeds(20, |seed| {
        let mut world = started(seed, config(4, every(20)), Habits { hijacks: true, ..Habits::default() });
        world.expects_full_strength = true;
        world.run_for(seconds(120));
        let cx = &world.supervisor.cx;
        assert!(generation(&world) <= 4, "generation {}", generation(&world));
        assert!(cx.children.workers(0).all(|worker| worker.is_active() && cx.surveys.has_streams(worker.id)));
    });
}

#[test]
fn a_schedule_ends_at_stop_and_off_never_begins() {
    for (after, generations) in
        [(After::Fixed { thresholds: vec![5, 20], repeat: false }, 2), (After::Off, 0)]
    {
        let mut world = started(1, config(3, after), Habits::default());
        world.run_for(seconds(120));
        calm_down(&mut world);
        assert_eq!(generation(&world), generations);
    }
}

#[test]
fn with_reforking_off_a_lost_mold_costs_no_worker() {
    let mut world = started(1, config(3, After::Off), Habits::default());
    let workers =
        |world: &World| world.supervisor.cx.children.workers(0).map(|worker| worker.id).collect::<Vec<_>>();
    let before = workers(&world);
    world.die(world.supervisor.pools.main_template().mold.unwrap(), Exit::Signal(libc::SIGKILL));
    calm_down(&mut world);
    assert_eq!(workers(&world), before);
}

#[test]
fn a_generation_whose_workers_cannot_start_is_undone_and_retried_ever_later() {
    let mut world =
        started(1, config(3, every(5)), Habits { workers_fail_from: Some(1), ..Habits::default() });
    world.expects_full_strength = true;
    world.run_for(seconds(600));
    let reforks = &world.supervisor.cx.history.list();
    assert!((5..=12).contains(&reforks.len()), "{} tries", reforks.len());
    assert!(reforks.iter().all(|refork| refork.outcome == "undone" && refork.detail.contains("boom")));
}

#[test]
fn a_generation_that_alone_fails_requests_is_undone_but_an_outage_undoes_nothing() {
    for_seeds(20, |seed| {
        for (failing_from, outcome) in [(1, "undone"), (0, "done")] {
            let habits = Habits { requests_fail_from: Some(failing_from), ..Habits::default() };
            let mut world = started(seed, config(1 + seed as usize % 4, After::Off), habits);
            world.command(Command::Promote { pool: None });
            world.run_for(seconds(20));
            calm_down(&mut world);
            assert_eq!(world.supervisor.cx.history.list()[0].outcome, outcome);
            assert_eq!(generation(&world), u32::from(outcome == "done"));
        }
    });
}

#[test]
fn a_leak_stays_bounded_under_any_schedule() {
    for after in [After::Auto, every(20), every(5000)] {
        let mut world = started(1, config(2, after), Habits { leak: 2 * MIB, ..Habits::default() });
        world.expects_full_strength = true;
        for _ in 0..300 {
            world.run_for(seconds(1));
            for process in world.processes.values() {
                assert!(process.resident <= if process.role == Role::Mold { 640 } else { 1200 } * MIB);
            }
        }
    }
}

#[test]
fn a_request_that_crashes_its_worker_delays_no_replacement() {
    let mut world = started(1, config(1, After::Off), Habits::default());
    world.traffic = false;
    for _ in 0..20 {
        let worker =
            world.supervisor.cx.children.workers(0).find(|worker| worker.is_active()).expect("a worker").id;
        world.supervisor.responded(worker, &Route::other(), Outcome::Failed, world.now, world.now);
        world.die(worker, Exit::Signal(libc::SIGSEGV));
        assert!(world.supervisor.is_ready());
        world.run_for(Duration::from_millis(400));
    }
}

#[test]
fn retired_workers_that_hold_streams_cannot_pile_up() {
    let mut config = config(2, After::Off);
    (config.limits.worker_age, config.timeouts.stream_drain) = (Some(seconds(5)), seconds(3600));
    let mut world = World::new(1, config, Habits { hijacks: true, ..Habits::default() });
    world.run_for(seconds(100));
    assert_eq!(
        world.supervisor.cx.children.workers(0).filter(|worker| worker.only_holds_streams()).count(),
        4 + 2
    );
}

#[test]
fn a_stuck_worker_is_killed_only_once_a_streaming_neighbour_has_had_its_time() {
    let mut config = Config { threads: 2, ..config(1, After::Off) };
    (config.timeouts.request, config.timeouts.stream_idle) = (Some(seconds(30)), None);
    let mut world = started(1, config, Habits::default());
    world.traffic = false;
    let worker = world.supervisor.cx.children.workers(0).next().unwrap().id;
    world.submit(0, Kind::Stream);
    world.submit(0, Kind::Hang);
    world.run_for(seconds(30));
    world.run_for(seconds(29));
    assert!(world.processes.contains_key(&worker));
    world.run_for(seconds(2));
    assert!(!world.processes.contains_key(&worker));
}

#[test]
fn a_process_that_cannot_be_killed_does_not_hold_up_a_stop() {
    let mut world = started(1, config(2, After::Off), Habits::default());
    world.habits.unkillable = true;
    world.command(Command::Stop { now: true });
    world.run_for(seconds(11));
    assert_eq!(world.finished, Some(Ok(())));
}

#[test]
fn a_new_mold_gets_more_time_only_while_it_computes() {
    for (tidying, halted, promoted) in [(25, false, true), (25, true, false), (100, false, false)] {
        let mut config = config(2, After::Off);
        config.timeouts.boot = seconds(60);
        let mut world = started(1, config, Habits::default());
        world.habits.tidying = seconds(tidying);
        let promote = world.command(Command::Promote { pool: None });
        world.run_for(seconds(2));
        world.processes.values_mut().last().unwrap().halted = halted;
        world.run_for(seconds(if halted { 40 } else { 65 }));
        assert_eq!(world.answers[&promote].as_ref().map(Result::is_ok), Some(promoted));
    }
}

#[test]
fn auto_leaves_an_only_worker_alone() {
    let mut world = started(1, config(1, After::Auto), Habits::default());
    world.run_for(seconds(60));
    assert_eq!(generation(&world), 0);
    world.command(Command::Scale { pool: None, workers: 2 });
    world.run_for(seconds(5));
    assert_eq!(generation(&world), 1);
}

#[test]
fn auto_cannot_thrash() {
    let mut world = started(1, config(2, After::Auto), Habits::default());
    world.run_for(seconds(600));
    let times: Vec<_> = world.supervisor.cx.history.list().iter().map(|refork| refork.at_seconds).collect();
    let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.len() >= 2 && gaps.iter().all(|&gap| gap >= 10.0), "{gaps:?}");
    assert!(gaps.last() > gaps.first(), "reforks that win nothing come ever more seldom: {gaps:?}");
}

#[test]
fn a_server_whose_app_or_workers_cannot_start_says_why_and_exits() {
    for habits in [
        Habits { boots_fail: true, ..Habits::default() },
        Habits { workers_fail_from: Some(0), ..Habits::default() },
    ] {
        let mut world = World::new(1, config(4, After::Auto), habits);
        world.run_for(seconds(30));
        assert!(world.finished.unwrap().unwrap_err().contains("boom"));
        assert!(world.processes.is_empty());
    }
}

#[test]
fn failing_starts_back_off_and_keep_the_live_workers() {
    let mut world = started(1, config(2, After::Off), Habits::default());
    world.habits.workers_fail_from = Some(0);
    let scale = world.command(Command::Scale { pool: None, workers: 3 });
    let before = world.forks;
    world.run_for(seconds(100));
    assert!(matches!(world.answers[&scale], Some(Err(_))));
    assert!(world.forks - before < 20, "{} forks", world.forks - before);
    assert_eq!(world.supervisor.cx.children.workers(0).filter(|worker| worker.is_active()).count(), 2);
}
