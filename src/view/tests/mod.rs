use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use serde_json::json;

use super::top::screen::{Intent, Screen};
use crate::control::Command;
use crate::status::{Status, Worker};

const MIB: u64 = 1 << 20;

fn example() -> Status {
    let worker = |id: u32, pool, state| {
        json!({
            "id": id, "pid": 210 + id, "generation": 2, "pool": pool, "state": state, "requests": 1200 + id,
            "age_seconds": 95, "pss_bytes": 48 * MIB, "private_bytes": 25 * MIB, "shared_bytes": 190 * MIB,
        })
    };
    let mut busy = worker(1, "main", "busy");
    busy["running"] = 1.into();
    busy["request"] = json!({"method": "GET", "path": "/issues\u{1b}[2J", "age_seconds": 0.042});
    let mold = json!({"pid": 200, "generation": 2, "pss_bytes": 30 * MIB, "private_bytes": MIB});
    let status = json!({
        "state": "running", "pid": 100, "uptime_seconds": 7300, "app": "config.ru", "directory": "/srv/shop",
        "runtime": "ruby 3.3.8", "listen": ["127.0.0.1:8080"], "connections": 1, "requests": 52000,
        "memory": {"pss_bytes": 180 * MIB, "monitor_pss_bytes": 5 * MIB},
        "workers": [busy, worker(0, "main", "idle"), worker(2, "slow", "idle")],
        "molds": [mold], "service": {"pid": 300},
        "pools": [
            {"name": "main", "workers": 2, "threads": 1, "generation": 2, "mold": mold, "wait_share": 0.25,
             "promotion": {"state": "waiting", "threshold": 5000}},
            {"name": "slow", "paths": ["/api"], "workers": 1, "threads": 8, "generation": 2,
             "queue": {"depth": 3, "oldest_seconds": 1.5}, "wait_share": 0.7, "io_share": 0.5,
             "lock_wait_share": 0.2, "promotion": {"state": "blocked", "reason": "a connection is open"}},
        ],
        "reforks": [{"pool": "main", "generation": 2, "detail": "worker 0 served 100 requests", "outcome": "done",
                     "at_seconds": 7200, "roll_seconds": 0.3, "pss_before_bytes": 260 * MIB,
                     "pss_after_bytes": 150 * MIB}],
        "findings": [{"kind": "connection", "detail": "10.0.0.5:5432 is open", "fix": "close it", "blocks": true}],
    });
    serde_json::from_value(status).unwrap()
}

fn drawn(screen: &mut Screen, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    terminal.backend().to_string()
}

fn press(screen: &mut Screen, keys: &[KeyCode]) -> Vec<Intent> {
    keys.iter().filter_map(|key| screen.press((*key).into())).collect()
}

fn kill(pid: i32, now: bool) -> [Intent; 1] {
    [Intent::Send(Command::Kill { worker: format!("pid:{pid}"), now })]
}

#[test]
fn status_shows_each_pool_with_its_workers() {
    assert_eq!(super::status(&example(), false), include_str!("status.txt"));
}

#[test]
fn top_kills_the_selected_worker_only_once_that_is_confirmed() {
    use KeyCode::{Char, Down, End};
    let mut screen = Screen::new(example());
    assert_eq!(press(&mut screen, &[Char('y'), Char('k'), Char('n'), Char('y')]), []);
    assert_eq!(press(&mut screen, &[Down, Char('k'), Char('y')]), kill(211, false));
    assert_eq!(press(&mut screen, &[End, Down, Char('K'), Char('y')]), kill(212, true));
}

#[test]
fn a_roll_moves_the_selection_to_the_replacement_but_not_a_pending_kill() {
    use KeyCode::{Char, Down};
    let mut screen = Screen::new(example());
    press(&mut screen, &[Down, Char('K')]);
    let mut rolled = example();
    rolled.workers[0].process.pid = 999;
    screen.update(rolled);
    assert_eq!(press(&mut screen, &[Char('y')]), kill(211, true));
    assert_eq!(press(&mut screen, &[Char('K'), Char('y')]), kill(999, true));
}

#[test]
fn top_scrolls_to_the_selection_and_keeps_the_summary_and_reforks_in_view() {
    let mut status = example();
    let last = status.workers[2].clone();
    status.workers.extend((3..200).map(|id| Worker { id, requests: id.into(), ..last.clone() }));
    let mut screen = Screen::new(status);
    press(&mut screen, &[KeyCode::End]);
    let text = drawn(&mut screen, 80, 24);
    for part in ["config.ru", "  199  ", "260 MiB", "q quit"] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn top_fits_any_terminal_even_with_no_workers() {
    for status in [example(), Status::default()] {
        let mut screen = Screen::new(status);
        press(&mut screen, &[KeyCode::Down, KeyCode::Char('k')]);
        for height in 1..8 {
            assert_eq!(drawn(&mut screen, 1, height).lines().count(), usize::from(height));
        }
    }
}
