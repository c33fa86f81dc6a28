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
                .any(|child| child.role() == role && world.supervisor.cx.bursts.is_tidying(child.id))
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
fn a_recovery_gives_way_to_nothing() {
    let mut world = started(1, config(2, every(1_000_000)), Habits::default());
    world.run_for(seconds(1));
    world.set_burst(true);
    world.die(world.supervisor.pools.main_template().mold.unwrap(), Exit::Signal(libc::SIGKILL));
    world.run_for(millis(1000));
    assert_eq!(generation(&world), 1);
}
