//! The scheduler's policies, each with the supervisor and the dispatcher together.

use std::time::Duration;

use super::requests::Kind;
use super::world::{CPUS, Export, Habits, MIB, World};
use super::{calm_down, config, every, for_seeds, generation, seconds, started, with_urls};
use crate::config::{After, Config, Scheduling, Workers};
use crate::supervisor::{Command, Release};

const STEP: Duration = Duration::from_millis(10);

fn quiet(seed: u64, config: Config, habits: Habits) -> World {
    let mut world = started(seed, config, habits);
    world.traffic = false;
    world
}

/// Sends so many requests a second of each kind, at random, and calls `each` after every step.
fn load(world: &mut World, rates: &[(Kind, u32)], time: Duration, mut each: impl FnMut(&mut World)) {
    for _ in 0..time.div_duration_f64(STEP) as u32 {
        for &(kind, rate) in rates {
            let count = rate / 100 + u32::from(world.random.u32(..100) < rate % 100);
            (0..count).for_each(|_| world.submit(0, kind));
        }
        world.run_for(STEP);
        each(world);
    }
}

fn busy(world: &World) -> usize {
    world.processes.values().filter(|process| !process.inbox.is_empty()).count()
}

fn most_busy(world: &mut World, rates: &[(Kind, u32)], time: Duration) -> usize {
    let mut most = 0;
    load(world, rates, time, |world| most = most.max(busy(world)));
    most
}

fn latencies(world: &World, kind: Kind) -> impl Iterator<Item = Duration> {
    world.latencies.iter().filter(move |(of, _)| *of == kind).map(|&(_, latency)| latency)
}

fn size(world: &World) -> usize {
    world.supervisor.pools[0].plan().size()
}

fn scheduled(workers: usize, scheduling: Scheduling) -> Config {
    Config { scheduling, ..config(workers, After::Off) }
}

fn ranged(least: usize, most: usize) -> Config {
    Config { workers: Workers { least, most }, ..config(1, After::Off) }
}

#[test]
fn only_requests_that_compute_are_held_to_the_cpus() {
    for (scheduling, computes, expected) in
        [(Scheduling::Auto, true, CPUS), (Scheduling::Auto, false, 8), (Scheduling::Fifo, true, 8)]
    {
        let mut world = quiet(1, scheduled(8, scheduling), Habits { computes, ..Habits::default() });
        // No request is held for long until its route's cost is known.
        load(&mut world, &[(Kind::Page, 400)], seconds(2), |_| {});
        assert_eq!(most_busy(&mut world, &[(Kind::Page, 400)], seconds(1)), expected);
        calm_down(&mut world);
    }
}

#[test]
fn fifo_wakes_few_workers_of_a_fresh_boot_and_all_of_them_if_no_refork_comes() {
    let config = Config { scheduling: Scheduling::Fifo, ..config(8, every(1_000_000)) };
    let mut world = quiet(1, config, Habits { computes: true, ..Habits::default() });
    assert_eq!(most_busy(&mut world, &[(Kind::Page, 400)], seconds(1)), CPUS);
    assert_eq!(most_busy(&mut world, &[(Kind::Page, 400)], seconds(10)), 8);
}

#[test]
fn requests_that_spin_keep_no_other_from_a_worker_for_long() {
    let mut world = quiet(1, scheduled(4, Scheduling::Auto), Habits { computes: true, ..Habits::default() });
    [Kind::Hang, Kind::Hang, Kind::Export].into_iter().for_each(|kind| world.submit(0, kind));
    world.run_for(Duration::from_millis(400));
    assert_eq!(latencies(&world, Kind::Export).count(), 1);
}

#[test]
fn a_flood_leaves_workers_to_the_others_and_takes_them_all_when_alone() {
    for_seeds(10, |seed| {
        let mut world = quiet(seed, scheduled(6, Scheduling::Auto), Habits::default());
        load(&mut world, &[(Kind::Page, 20), (Kind::Slow, 5)], seconds(15), |_| {});
        world.latencies.clear();
        load(&mut world, &[(Kind::Page, 20), (Kind::Slow, 5)], seconds(20), |_| {});
        assert!(latencies(&world, Kind::Page).max().unwrap() < Duration::from_millis(200));
        assert!(latencies(&world, Kind::Slow).count() >= 27, "the slow route has half of the workers");
        assert!(world.dispatcher.held_back(0).count() > 0);
        load(&mut world, &[(Kind::Slow, 5)], seconds(5), |_| {});
        assert_eq!((busy(&world), world.dispatcher.held_back(0).count()), (6, 0));
    });
}

/// Two workers answer about 63 requests a second.
fn overloaded(seed: u64, scheduling: Scheduling, patience: Duration) -> (World, usize) {
    let mut world = quiet(seed, scheduled(2, scheduling), Habits::default());
    load(&mut world, &[(Kind::Page, 130)], seconds(20), |world| world.give_up_after(patience));
    let prompt = latencies(&world, Kind::Page).filter(|&latency| latency < patience * 3 / 4).count();
    (world, prompt)
}

#[test]
fn under_overload_the_requests_that_are_still_wanted_go_first() {
    for_seeds(5, |seed| {
        let (mut world, prompt) = overloaded(seed, Scheduling::Auto, seconds(2));
        assert!(prompt > 1050 && world.dispatcher.is_overloaded(0, world.now), "{prompt}");
        calm_down(&mut world);
        assert!(!world.dispatcher.is_overloaded(0, world.now));
        assert!(overloaded(seed, Scheduling::Fifo, seconds(2)).1 < 300);
    });
}

#[test]
fn patient_clients_are_all_answered_also_after_others_gave_up() {
    let (mut world, _) = overloaded(1, Scheduling::Auto, seconds(2));
    let (answered, waiting, sent) = (world.latencies.len(), world.requests.len(), world.submitted);
    load(&mut world, &[(Kind::Page, 130)], seconds(10), |_| {});
    assert!(!world.dispatcher.is_overloaded(0, world.now));
    calm_down(&mut world);
    assert_eq!(world.latencies.len() - answered, waiting + (world.submitted - sent) as usize);
}

#[test]
fn a_burst_whose_clients_leave_together_is_no_overload() {
    let mut world = quiet(1, scheduled(2, Scheduling::Auto), Habits::default());
    load(&mut world, &[(Kind::Page, 400)], Duration::from_millis(300), |_| {});
    load(&mut world, &[], seconds(2), |world| {
        world.give_up_after(Duration::from_millis(500));
        assert!(!world.dispatcher.is_overloaded(0, world.now));
    });
}

#[test]
fn workers_come_with_the_need_stay_while_it_lasts_and_then_go() {
    for_seeds(5, |seed| {
        let mut world = quiet(seed, ranged(2, 32), Habits::default());
        load(&mut world, &[(Kind::Slow, 5)], seconds(30), |_| {});
        let mut sizes = vec![size(&world)];
        assert!((10..=32).contains(&sizes[0]), "{sizes:?}");
        load(&mut world, &[(Kind::Slow, 5)], seconds(600), |world| sizes.push(size(world)));
        sizes.dedup();
        // Idle workers stay for 30, 60, 120 and 240 s, and then for longer than this lasts.
        let comebacks = sizes.windows(3).filter(|it| it[1] < it[0] && it[1] < it[2]).count();
        assert!(comebacks <= 4, "it flaps: {sizes:?}");
        calm_down(&mut world);
        assert_eq!(size(&world), 2);
    });
}

#[test]
fn no_worker_is_added_beyond_the_cpus_the_memory_or_an_exact_number() {
    let computing = Habits { computes: true, ..Habits::default() };
    let cramped = Habits { room: Some(40 * MIB), ..Habits::default() };
    for (habits, least, exactly, expected) in
        [(computing, 1, None, CPUS), (cramped, 2, None, 2), (Habits::default(), 2, Some(3), 3)]
    {
        let mut world = quiet(1, ranged(least, 32), habits);
        exactly.into_iter().for_each(|workers| _ = world.command(Command::Scale { pool: None, workers }));
        load(&mut world, &[(Kind::Page, 200)], seconds(5), |_| {});
        assert_eq!(size(&world), expected);
    }
}

#[test]
fn a_boot_with_urls_is_ready_only_once_it_has_reforked_if_it_can() {
    for (after, expected) in [(After::Auto, 1), (After::Off, 0)] {
        let mut world = World::new(1, with_urls(config(3, after)), Habits::default());
        world.traffic = false;
        while !world.supervisor.is_ready() {
            world.run_for(STEP);
        }
        assert_eq!(generation(&world), expected);
        assert!(world.submitted > 50 && world.dispatcher.usage(0).all.requests == 0);
        calm_down(&mut world);
    }
}

#[test]
fn a_boot_whose_warm_mold_has_no_workers_serves_cold() {
    let habits = Habits { workers_fail_from: Some(1), ..Habits::default() };
    let mut world = World::new(1, with_urls(config(3, After::Auto)), habits);
    calm_down(&mut world);
    assert_eq!(generation(&world), 0);
}

#[test]
fn a_url_that_fails_ends_a_boot_and_is_named() {
    let habits = Habits { broken_release: Some(0), ..Habits::default() };
    let mut world = World::new(1, with_urls(config(3, After::Auto)), habits);
    world.run_for(seconds(30));
    assert!(matches!(&world.finished, Some(Err(why)) if why.contains("GET /up")), "{:?}", world.finished);
}

fn reloaded(world: &mut World, config: Config) -> Result<String, String> {
    let reload = world.command(Command::Reload(Release::new(1, config)));
    world.expects_full_strength = true;
    let deadline = world.now + seconds(300);
    while world.answers[&reload].is_none() && world.now < deadline {
        world.run_for(STEP);
    }
    world.answers[&reload].clone().expect("a reload ends within a bounded time")
}

#[test]
fn a_release_takes_over_warm_unless_there_is_nothing_to_warm_it_with() {
    for_seeds(10, |seed| {
        for (traffic, expected) in [(true, 1), (false, 0)] {
            let config = config(4, every(1_000_000));
            let mut world = started(seed, config.clone(), Habits::default());
            world.traffic = traffic;
            world.run_for(seconds(5));
            assert!(reloaded(&mut world, config).is_ok());
            assert_eq!((generation(&world), world.supervisor.cx.history.list().len()), (expected, 1));
            calm_down(&mut world);
        }
    });
}

#[test]
fn a_bad_release_fails_only_its_trickle() {
    for_seeds(10, |seed| {
        let config = config(4, every(1_000_000));
        let mut world =
            started(seed, config.clone(), Habits { broken_release: Some(1), ..Habits::default() });
        world.run_for(seconds(5));
        let forks = world.forks;
        assert!(reloaded(&mut world, config).is_err());
        assert!(world.failures <= 10 && world.forks == forks + 1, "{} failures", world.failures);
        calm_down(&mut world);
    });
}

#[test]
fn a_release_that_cannot_be_reforked_rolls_out_cold() {
    let unfit = || Habits { export: Export::StartsThread, ..Habits::default() };
    let breaks = || Habits { requests_fail_from: Some(1), ..Habits::default() };
    for_seeds(10, |seed| {
        for habits in [unfit(), breaks()] {
            let config = config(4, every(1_000_000));
            let mut world = started(seed, config.clone(), habits);
            world.run_for(seconds(5));
            assert!(reloaded(&mut world, config).is_ok());
            assert_eq!((generation(&world), world.supervisor.release()), (0, 1));
            calm_down(&mut world);
        }
    });
}
