use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::example;
use crate::control::Command;
use crate::status::{Status, Worker};
use crate::tools::view::top::screen::{Intent, Screen};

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
