//! Giving way to bursts.

use super::*;
use crate::supervisor::Ticket;

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn quiet() -> World {
    let mut world = started(1, config(4, After::Off), Habits::default());
    world.traffic = false;
    world
}

fn run_until(world: &mut World, condition: impl Fn(&World) -> bool) {
    let deadline = world.now + seconds(60);
    while !condition(world) {
        assert!(world.now < deadline, "it never happened");
        world.run_for(millis(1));
    }
}

fn has_succeeded(world: &World, ticket: Ticket) -> bool {
    matches!(world.answers[&ticket], Some(Ok(_)))
}

#[test]
fn each_step_of_a_refork_waits_for_the_end_of_a_burst() {
    let mut world = quiet();
    let stands_still = |world: &mut World, pauses: bool| {
        world.set_burst(true);
        let forks = world.forks;
        world.run_for(millis(1000));
        assert_eq!((world.forks, world.processes.values().any(|process| process.paused)), (forks, pauses));
        world.set_burst(false);
        assert!(world.processes.values().all(|process| !process.paused));
    };
    let is_tidying = |role| {
        move |world: &World| {
            world
                .supervisor
                .cx
                .children
                .iter()
                .any(|child| child.role() == role && world.supervisor.cx.bursts.may_pause(child.id))
        }
    };
    let promote = world.command(Command::Promote { pool: None });
    stands_still(&mut world, false);
    run_until(&mut world, is_tidying(Role::Mold));
    stands_still(&mut world, true);
    run_until(&mut world, |world| generation(world) == 1);
    run_until(&mut world, is_tidying(Role::Worker));
    stands_still(&mut world, true);
    run_until(&mut world, |world| has_succeeded(world, promote));
    calm_down(&mut world);
}

#[test]
fn no_load_holds_a_refork_up_for_long() {
    // Saturated, and then bursts with hardly a gap between them.
    for (burst, most) in [(seconds(60), seconds(7)), (millis(2900), seconds(15))] {
        let mut world = quiet();
        world.set_burst(true);
        let (promote, began) = (world.command(Command::Promote { pool: None }), world.now);
        let mut next_gap = began + burst;
        while !has_succeeded(&world, promote) {
            assert!(world.now < began + most);
            world.run_for(millis(10));
            if world.now >= next_gap {
                next_gap += burst;
                world.set_burst(false);
                world.set_burst(true);
            }
        }
    }
}

#[test]
fn a_reloads_boot_pauses_briefly_in_each_burst_and_is_given_that_time() {
    let mut config = config(2, After::Off);
    config.timeouts.boot = seconds(2);
    let mut world = started(1, config.clone(), Habits::default());
    (world.traffic, world.habits.tidying) = (false, millis(7400));
    let reload = world.command(Command::Reload(Release::new(1, config)));
    let is_paused = |world: &World| world.processes.values().any(|process| process.paused);
    run_until(&mut world, |world| world.supervisor.cx.bursts.has_pausable());
    for _ in 0..20 {
        world.set_burst(true);
        world.run_for(millis(200));
        assert!(is_paused(&world));
        world.set_burst(false);
    }
    world.set_burst(true);
    for (time, pauses) in [(240, true), (20, false), (30, true), (3000, false)] {
        world.run_for(millis(time));
        assert_eq!(is_paused(&world), pauses, "after {time} ms more");
    }
    run_until(&mut world, |world| has_succeeded(world, reload));
}

#[test]
fn a_roll_checks_its_workers_one_at_a_time_and_not_in_a_burst() {
    let mut world = quiet();
    let checked = |world: &World| {
        let workers = world.supervisor.cx.children.workers(0);
        workers.filter(|worker| worker.generation == 0 && worker.sight().is_some()).count()
    };
    let promote = world.command(Command::Promote { pool: None });
    run_until(&mut world, |world| generation(world) == 1);
    world.set_burst(true);
    world.run_for(millis(1000));
    assert!(checked(&world) <= 2, "only the candidate and the first are");
    world.set_burst(false);
    run_until(&mut world, |world| has_succeeded(world, promote));
}

#[test]
fn a_recovery_gives_way_to_nothing() {
    let mut world = started(1, config(2, every(1_000_000)), Habits::default());
    world.run_for(seconds(1));
    world.set_burst(true);
    world.die(world.supervisor.pools.main_template().mold.unwrap(), Exit::Signal(libc::SIGKILL));
    world.run_for(millis(1000));
    assert_eq!(generation(&world), 1);
}
