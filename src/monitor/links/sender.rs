//! Writes requests into a worker's channel.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsFd;

use super::link::Line;
use crate::front::Body;
use crate::monitor::requests::{Dispatched, Requests};
use crate::sys::Channel;

#[derive(Default)]
pub struct Sender {
    messages: [Vec<u8>; 16],
}

impl Sender {
    pub fn send(
        &mut self,
        channel: &Channel,
        dispatched: &Dispatched,
        requests: &Requests,
        is_asgi: bool,
    ) -> io::Result<()> {
        let Some(pending) = requests.get(dispatched.request) else { return Ok(()) };
        if pending.is_spooling() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let message = &mut self.messages[0];
        if !pending.encode(dispatched, is_asgi, requests.adds_ids(), message) {
            return Ok(());
        }
        let parts = [IoSlice::new(message), IoSlice::new(pending.body().bytes())];
        channel.try_send(&parts, pending.body().file().map(AsFd::as_fd).as_slice())
    }

    /// Sends those at the front of the line that have no body. The worker is woken once, and finds them all.
    pub fn send_together(&mut self, line: &mut Line<Dispatched>, requests: &Requests, is_asgi: bool) {
        let mut count = 0;
        for (dispatched, message) in line.waiting.iter().zip(&mut self.messages) {
            let plain = requests.get(dispatched.request).filter(|it| matches!(it.body(), Body::Absent));
            if !plain.is_some_and(|it| it.encode(dispatched, is_asgi, requests.adds_ids(), message)) {
                break;
            }
            count += 1;
        }
        if count > 1 {
            line.waiting.drain(..line.channel.try_send_several(&self.messages[..count]));
        }
    }
}
