//! The heir, the root and healing.

use super::*;
use crate::child_id::ChildId;
use crate::protocol::Leftover;

fn exporting(seed: u64, config: Config, export: Export) -> World {
    let mut world = started(seed, config, Habits { export, ..Habits::default() });
    world.expects_full_strength = true;
    world
}

fn kept_routes(world: &World) -> Vec<String> {
    world.supervisor.pools[0].status(&world.supervisor.cx).kept_routes
}

fn service_worker(world: &World) -> Vec<ChildId> {
    world.supervisor.cx.children.ids(|child| child.role() == Role::Service)
}

fn causes(world: &World) -> Vec<String> {
    world.supervisor.cx.history.list().into_iter().map(|refork| refork.cause).collect()
}

#[test]
fn a_route_that_starts_a_thread_is_kept_from_the_heir_and_never_fails() {
    for_seeds(20, |seed| {
        let mut config = config(1 + seed as usize % 4, every(50));
        let has_surge = seed % 8 < 5;
        if !has_surge {
            config.refork.max_surge = Surge::Workers(0);
        }
        let mut world = exporting(seed, config, Export::StartsThread);
        world.expects_full_strength = has_surge;
        world.run_for(seconds(60));
        assert!(generation(&world) >= 3, "generation {}", generation(&world));
        assert_eq!((world.failures, kept_routes(&world)), (0, vec!["GET /export".into()]));
        calm_down(&mut world);
    });
}

#[test]
fn no_refork_ends_a_thread_at_work() {
    for_seeds(40, |seed| {
        let mut config = config(2 + seed as usize % 5, every(20));
        config.threads = 1 + seed as u32 % 2;
        config.timeouts.stream_drain = seconds(3600);
        let mut world = exporting(seed, config, Export::StartsWork);
        world.run_for(seconds(120));
        assert_eq!((world.lost_threads, world.failures), (0, 0));
        assert!(world.supervisor.cx.children.workers(0).filter(|worker| worker.lingers()).count() <= 1);
    });
}

#[test]
fn a_route_that_breaks_unseen_is_healed_once_and_reforks_go_on() {
    for_seeds(20, |seed| {
        let mut world = exporting(seed, config(2 + seed as usize % 3, After::Auto), Export::BreaksForks);
        world.run_for(seconds(40));
        let failures = world.failures;
        world.run_for(seconds(200));
        assert!(failures > 0 && generation(&world) >= 2);
        assert_eq!((world.failures, kept_routes(&world)), (failures, vec!["GET /export".into()]));
        calm_down(&mut world);
    });
}

#[test]
fn reforks_stop_after_a_second_healing_until_a_reload() {
    let mut config = config(2, every(50));
    config.refork.probation = Duration::ZERO;
    // Its root stays, and so there is a control even for a route that went into no mold.
    let habits = Habits { export: Export::BreaksForks, boot_starts_thread: true, ..Habits::default() };
    let mut world = started(1, config.clone(), habits);
    for _ in 0..600 {
        // As if another route did the harm.
        world.processes.values_mut().filter(|process| process.open).for_each(|it| it.exported.0 = true);
        world.run_for(Duration::from_millis(100));
    }
    let reforks = world.supervisor.cx.history.list();
    assert_eq!(reforks.iter().filter(|it| it.cause == "healing" || it.outcome == "undone").count(), 2);
    assert_eq!(
        (world.supervisor.pools[0].status(&world.supervisor.cx).promotion.threshold, generation(&world)),
        (None, 0)
    );
    world.habits.export = Export::Harmless;
    world.command(Command::Reload(Release::new(1, config)));
    world.run_for(seconds(30));
    assert!(generation(&world) > 0 && kept_routes(&world).is_empty());
}

#[test]
fn one_older_mold_stays_until_a_rare_route_has_come_again_and_heals_it() {
    for export in [Export::Harmless, Export::BreaksForks] {
        let mut world = exporting(1, config(2, every(50)), export);
        world.traffic = false;
        let ask = |world: &mut World, kind, times| {
            for _ in 0..times {
                world.submit(0, kind);
                world.run_for(Duration::from_millis(100));
            }
        };
        let molds = |world: &World| {
            let molds = world.processes.values().filter(|process| process.role == Role::Mold);
            molds.map(|mold| mold.generation).collect::<Vec<_>>()
        };
        ask(&mut world, Kind::Export, 1);
        ask(&mut world, Kind::Page, 400);
        world.run_for(seconds(600));
        assert!(generation(&world) >= 3 && molds(&world) == [0, generation(&world)]);
        ask(&mut world, Kind::Export, 20);
        world.run_for(seconds(10));
        assert_eq!((molds(&world).len(), world.boots), (1, 1));
        assert_eq!(
            (generation(&world) == 0, world.failures > 0),
            (export != Export::Harmless, export != Export::Harmless)
        );
    }
}

#[test]
fn a_route_that_fails_everywhere_changes_nothing_and_costs_no_boot() {
    let mut world = exporting(1, config(2, After::Auto), Export::Fails);
    world.run_for(seconds(1000));
    assert!(causes(&world).iter().all(|cause| cause == "auto") && kept_routes(&world).is_empty());
    assert_eq!(world.boots, 1);
    calm_down(&mut world);
}

#[test]
fn the_root_stays_only_if_it_has_a_thread_and_is_replaced_if_it_dies() {
    for stays in [false, true] {
        let mut world =
            started(1, config(2, every(50)), Habits { boot_starts_thread: stays, ..Habits::default() });
        let root = world.supervisor.pools.main_template().mold.unwrap();
        world.run_for(seconds(30));
        calm_down(&mut world);
        assert!(generation(&world) > 1 && world.processes.contains_key(&root) == stays);
        world.die(root, Exit::Signal(libc::SIGKILL));
        calm_down(&mut world);
        assert_eq!(world.boots, 1 + usize::from(stays));
    }
}

#[test]
fn leftovers_wait_for_the_end_of_their_lineage_and_the_service_for_a_reload() {
    let config = config(2, every(50));
    let mut world = started(1, config.clone(), Habits::default());
    let leave_behind = |world: &mut World, pid| {
        let worker = world.supervisor.cx.children.workers(0).find(|worker| worker.is_active()).unwrap().id;
        world.tell(Event::Report(worker, Report::Leftover(Leftover::Kill { pid, signal: 15 })));
    };
    let service = service_worker(&world);
    leave_behind(&mut world, 7);
    world.run_for(seconds(30));
    assert!(generation(&world) > 1 && world.cleaned.is_empty() && service_worker(&world) == service);
    world.command(Command::Reload(Release::new(1, config)));
    world.run_for(seconds(30));
    assert!(world.cleaned.len() == 1 && service_worker(&world) != service);
    leave_behind(&mut world, 8);
    world.command(Command::Stop { now: false });
    world.run_for(seconds(60));
    assert_eq!((world.cleaned.len(), world.finished), (2, Some(Ok(()))));
}

#[test]
fn a_roll_that_is_cut_short_is_not_done() {
    let mut world = started(1, config(4, After::Off), Habits::default());
    world.command(Command::Promote { pool: None });
    while generation(&world) == 0 {
        world.run_for(Duration::from_millis(1));
    }
    world.command(Command::Stop { now: false });
    assert_eq!(world.supervisor.cx.history.list()[0].outcome, "aborted");
}
