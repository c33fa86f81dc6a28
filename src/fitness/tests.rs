use super::*;
use crate::config::{Subprocesses, Threads};

impl Fitness {
    fn tell(&mut self, holding: Holding) -> Option<String> {
        self.note(holding, None, Instant::now())
    }
}

fn occasion() -> Occasion {
    Occasion { born: Instant::now(), wants_proof: true }
}

fn thread(id: i32) -> Holdings {
    Holdings {
        threads: vec![Thread { id, name: "python".into(), ..Thread::default() }],
        ..Holdings::default()
    }
}

fn open(target: Target) -> Holdings {
    Holdings { descriptors: vec![Descriptor { number: 9, inode: 70, target }], ..Holdings::default() }
}

fn note(kind: &str, id: i32, verdict: Option<Verdict>) -> Holding {
    let (name, place) = (Some("poller-1".into()), Some("/srv/shop/poll.py:3 in run".into()));
    Holding { kind: kind.into(), id: id.to_string(), verdict, name, place, ..Holding::default() }
}

fn worker_of(mold: &Fitness, at_start: &Holdings) -> Fitness {
    let mut worker = mold.bequeath();
    worker.started(Some(at_start));
    worker.separates = true;
    worker
}

fn worker() -> Fitness {
    worker_of(&Fitness::default(), &Holdings::default())
}

fn worst(worker: &mut Fitness, holdings: &Holdings, safety: &ForkSafety) -> Option<Weight> {
    worker.judge(Some(holdings), occasion(), safety).iter().map(|concern| concern.weight).max()
}

fn by_default(worker: &mut Fitness, holdings: &Holdings) -> Option<Weight> {
    worst(worker, holdings, &ForkSafety::default())
}

#[test]
fn what_a_worker_has_gained_is_an_obstacle_and_what_it_started_with_is_not() {
    let mapped = Holdings {
        mappings: vec![Mapping { path: "/dev/zero".into(), inode: 3, made: None }],
        ..Holdings::default()
    };
    for holdings in [
        thread(5),
        open(Target::Pipe),
        open(Target::Socket),
        open(Target::Special("eventpoll".into())),
        mapped,
    ] {
        assert_eq!(by_default(&mut worker(), &holdings), Some(Weight::Obstacle), "{holdings:?}");
        assert_eq!(by_default(&mut worker_of(&Fitness::default(), &holdings), &holdings), None);
    }
}

#[test]
fn a_native_thread_is_named_and_allowed_by_its_library_though_its_mold_lists_it() {
    let (mut worker, mut holdings) = (worker(), thread(5));
    holdings.threads[0].library = Some("libarrow".into());
    worker.tell(Holding { place: None, ..note("thread", 5, None) });
    let concerns = worker.judge(Some(&holdings), occasion(), &ForkSafety::default());
    assert_eq!(concerns[0].library.as_deref(), Some("libarrow"));
    let safety = ForkSafety { allow_threads: vec!["libarrow".into()], ..ForkSafety::default() };
    assert_eq!(worst(&mut worker, &holdings, &safety), None);
}

#[test]
fn a_hook_does_not_excuse_a_connection_a_lock_or_a_child() {
    let child = Holdings {
        children: vec![Subprocess { pid: 5, name: "sh".into(), has_ended: false }],
        ..Holdings::default()
    };
    let locked = open(Target::File(File { lock: Some(Lock::Exclusive), ..File::default() }));
    for holdings in [open(Target::Connection("10.0.0.5:5432".into())), locked, child] {
        assert_eq!(
            by_default(&mut worker_of(&Fitness::default(), &holdings), &holdings),
            Some(Weight::Obstacle)
        );
    }
}

#[test]
fn a_worker_that_cannot_be_seen_is_unfit() {
    let safety = ForkSafety::default();
    assert_eq!(worker().judge(None, occasion(), &safety)[0].subject, Subject::Unseen);
    assert_eq!(
        Fitness::default().judge(Some(&Holdings::default()), occasion(), &safety)[0].subject,
        Subject::Unseen
    );
}

#[test]
fn the_root_stays_for_a_lock_unless_its_mold_vouches_for_the_file() {
    let locked = open(Target::File(File {
        lock: Some(Lock::Exclusive),
        path: "/run/metrics.db".into(),
        ..File::default()
    }));
    let mut mold = Fitness::default();
    assert!(mold.booted(Some(&locked)).must_stay);
    mold.tell(Holding { id: "/run/metrics.db".into(), ..note("file", 0, Some(Verdict::Safe)) });
    assert!(!mold.booted(Some(&locked)).must_stay);
}

#[test]
fn a_thread_is_excused_by_a_revival_until_one_has_not_come_back() {
    let mut mold = Fitness::default();
    mold.tell(note("thread", 4, None));
    assert!(mold.booted(Some(&thread(4))).must_stay);
    let mut worker = worker_of(&mold, &Holdings::default());
    worker.tell(note("thread", 5, None));
    assert_eq!(by_default(&mut worker, &thread(5)), Some(Weight::Obstacle));
    worker.tell(note("revival", 5, None));
    assert_eq!(by_default(&mut worker, &thread(5)), None);
    let place = note("thread", 5, None).place.unwrap();
    assert!(worker.bequeath().tell(Holding { id: place, ..note("absence", 0, None) }).is_some());
    assert_eq!(by_default(&mut worker, &thread(5)), Some(Weight::Obstacle));
}

#[test]
fn a_thread_of_a_hook_is_expected_back_only_in_the_slots_that_had_it() {
    let mut worker = worker_of(&Fitness::default(), &thread(5));
    worker.tell(note("thread", 5, None));
    assert_eq!(worker.missing_thread(Some(&thread(5)), 0), None);
    assert_eq!(by_default(&mut worker, &thread(5)), None);
    let lacks = |slot| worker.bequeath().missing_thread(Some(&Holdings::default()), slot).is_some();
    assert_eq!([lacks(1), lacks(0)], [false, true]);
}

#[test]
fn an_unexplained_connection_beside_a_harmless_thread_is_an_obstacle_only_if_it_stays() {
    let (mut worker, holdings) = (worker(), open(Target::Connection("127.0.0.1:8126".into())));
    worker.tell(note("thread", 5, Some(Verdict::Safe)));
    let weights = [(); 2].map(|()| by_default(&mut worker, &holdings));
    assert_eq!(weights, [Some(Weight::Passing), Some(Weight::Obstacle)]);
}

#[test]
fn what_one_worker_shows_of_a_place_or_a_variable_holds_for_the_others() {
    let mold = Fitness::default();
    let [mut one, mut other] = [(); 2].map(|()| worker_of(&mold, &Holdings::default()));
    let buffer = Holding { name: None, ..note("buffer", 2, None) };
    one.tell(buffer.clone());
    assert_eq!(by_default(&mut one, &Holdings::default()), None);
    one.tell(Holding { place: None, ..note("identity", 1, None) });
    assert_eq!(by_default(&mut one, &Holdings::default()), Some(Weight::Passing));
    other.tell(Holding { signs: vec!["recurs".into()], ..note("identity", 1, None) });
    assert_eq!(by_default(&mut one, &Holdings::default()), None);
    other.tell(Holding { name: Some("it shrank".into()), after: Some("-".into()), ..buffer });
    assert_eq!(by_default(&mut one, &Holdings::default()), Some(Weight::Obstacle));
    assert_eq!(one.pins(&Holdings::default(), &ForkSafety::default()).len(), 1);
}

#[test]
fn the_user_can_allow_threads_and_subprocesses() {
    let mut worker = worker();
    worker.tell(note("thread", 5, None));
    for (entry, weight) in [("poller-7", None), ("shop/poll.py", None), ("oll.py", Some(Weight::Obstacle))] {
        let safety = ForkSafety { allow_threads: vec![entry.into()], ..ForkSafety::default() };
        assert_eq!(worst(&mut worker, &thread(5), &safety), weight, "{entry}");
    }
    let safety =
        ForkSafety { threads: Threads::Ignore, subprocesses: Subprocesses::Keep, ..ForkSafety::default() };
    assert_eq!(worst(&mut worker, &thread(5), &safety), Some(Weight::Warning));
    assert_eq!(worst(&mut worker, &open(Target::Pipe), &safety), None);
}

#[test]
fn a_file_that_was_just_written_counts_only_if_it_is_named_and_could_be_rewritten() {
    for (access, unlinked, weight) in [
        (Access::Write, false, Some(Weight::Passing)),
        (Access::Write, true, None),
        (Access::Append, false, None),
        (Access::Read, false, None),
    ] {
        let soon = Some(Instant::now() + std::time::Duration::from_secs(60));
        let file = File { access, unlinked, made: soon, written: soon, ..File::default() };
        assert_eq!(by_default(&mut worker(), &open(Target::File(file))), weight, "{access:?}");
    }
}

#[test]
fn files_and_datagram_sockets_need_a_mold_that_separates_them() {
    for holdings in [open(Target::File(File::default())), open(Target::Datagram { is_named: false })] {
        let mut plain = Fitness::default();
        plain.started(Some(&Holdings::default()));
        assert_eq!(
            [by_default(&mut worker(), &holdings), by_default(&mut plain, &holdings)],
            [None, Some(Weight::Obstacle)]
        );
    }
}

#[test]
fn a_holding_is_blamed_on_the_route_after_which_it_was_first_seen() {
    let mut worker = worker();
    for (holdings, route) in
        [(Holdings::default(), "GET /"), (thread(5), "GET /export"), (thread(5), "GET /")]
    {
        worker.glanced(&holdings, &Route::new(route));
    }
    assert_eq!(
        worker.judge(Some(&thread(5)), occasion(), &ForkSafety::default())[0].route,
        Some(Route::new("GET /export"))
    );
}

#[test]
fn connections_are_severed_if_an_adapter_vouches_or_the_mold_itself_opened_them() {
    let (safety, peer) = (ForkSafety::default(), "10.0.0.5:27017".to_owned());
    let fork = |parent: &Fitness, inherited| {
        let mut child = parent.bequeath();
        child.connected(Connection { fd: 9, inode: 70, peer: peer.clone() }, inherited);
        child
    };
    let mut worker = worker();
    assert!(fork(&worker, true).admit(&safety).is_err());
    worker.tell(note("descriptor", 9, Some(Verdict::Safe)));
    assert_eq!(by_default(&mut worker, &open(Target::Connection(peer.clone()))), None);
    assert_eq!(fork(&worker, true).admit(&safety), Ok(vec![9]));

    let mut mold = fork(&Fitness::default(), false);
    assert_eq!([fork(&mold, true).strays(&safety), fork(&mold, false).strays(&safety)], [vec![9], vec![]]);
    mold.molded(None);
    assert!(fork(&mold, true).strays(&safety).is_empty());
}

#[test]
fn the_sockets_of_websockets_are_no_leak_and_hide_none() {
    let (mut worker, mut holdings) = (worker(), Holdings::default());
    for number in 10..6000 {
        holdings.descriptors.push(Descriptor { number, inode: number as u64, target: Target::Socket });
        worker.tell(note("descriptor", number, Some(Verdict::Safe)));
    }
    assert_eq!(by_default(&mut worker, &holdings), None);
    for number in 6000..6300 {
        holdings.descriptors.push(Descriptor { number, inode: 1, target: Target::Stateless });
    }
    assert_eq!(by_default(&mut worker, &holdings), Some(Weight::Obstacle));
}

#[test]
fn a_parked_thread_pins_only_if_its_mold_knows_it_to_be_busy() {
    let parked = Thread { id: 5, wait: Wait::Parked, ..Thread::default() };
    let holdings = Holdings { threads: vec![parked], ..Holdings::default() };
    let pins = |signs| {
        let mut worker = worker();
        worker.tell(Holding { signs, ..note("thread", 5, None) });
        worker.pins(&holdings, &ForkSafety::default()).len()
    };
    assert_eq!([pins(vec![]), pins(vec!["busy".into()])], [0, 1]);
}
