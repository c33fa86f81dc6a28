//! The process title, as `ps` shows it.

use std::ops::Range;
use std::sync::OnceLock;

/// Overwrites the arguments, so read them first. A title that does not fit is cut short.
pub fn set_title(title: &str) {
    static ROOM: OnceLock<Option<Room>> = OnceLock::new();
    let Some(room) = ROOM.get_or_init(Room::claim) else { return };
    let title = &title.as_bytes()[..title.len().min(room.end - room.arguments.start - 1)];
    let mut bytes = title.to_vec();
    bytes.resize(room.arguments.len().max(title.len() + 1), 0);
    // SAFETY: the kernel put these bytes on the stack, where they stay writable for the life of the
    // process. No Rust value lives there, and `Room::claim` moved any variables out of the way.
    unsafe {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(room.arguments.start);
        start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    }
}

struct Room {
    arguments: Range<usize>,
    /// Past the arguments if the environment, which follows them, could be moved.
    end: usize,
}

impl Room {
    fn claim() -> Option<Self> {
        let stat = procfs::process::Process::myself().ok()?.stat().ok()?;
        let arguments = stat.arg_start? as usize..stat.arg_end? as usize;
        let mut end = arguments.end;
        if stat.env_start == stat.arg_end && super::process::is_single_threaded() {
            let settable =
                |name: &std::ffi::OsStr| !name.is_empty() && !name.as_encoded_bytes().contains(&b'=');
            for (name, value) in std::env::vars_os().filter(|(name, _)| settable(name)) {
                // SAFETY: no other thread exists to read the environment meanwhile.
                unsafe { std::env::set_var(name, value) }
            }
            end = stat.env_end? as usize;
        }
        (!arguments.is_empty()).then_some(Self { arguments, end })
    }
}
