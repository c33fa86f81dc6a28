//! Calls of Linux and of libyaml that need `unsafe`, behind safe functions. No other module may use it.
#![allow(unsafe_code)]

mod channel;
mod cpus;
mod descriptors;
mod lifeline;
mod process;
mod title;
mod traps;
pub mod yaml;

pub use channel::{Channel, Received};
pub use cpus::cpus;
pub use descriptors::{
    duplicate, inherit, inherit_listeners, is_marked_shared, mark_shared, pass_descriptors, replace, sever,
    stream_peer,
};
pub use lifeline::Lifeline;
pub use process::{
    ChildChange, end_with_parent, exit_at_once, fork, is_child, next_child_change, remove_variable, signal,
};
pub use title::set_title;
pub use traps::{
    LEAVE_SIGNALS, disregard_steering, start_ignoring_steering, trap_in_copy, trap_leave, trim_heap,
};
