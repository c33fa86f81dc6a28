//! A process's end of the order channel.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::protocol::{Fault, Order, Report};
use crate::sys::{self, Channel, Received};

/// Far more than any order needs.
const ORDER_ROOM: usize = 32 * 1024;

/// Between tries while the kernel has no memory for a message.
pub const SHORTAGE_PAUSE: Duration = Duration::from_millis(10);

pub type Delivery = (Order, Vec<OwnedFd>);

pub struct Link {
    channel: Channel,
    buffer: Vec<u8>,
    /// Orders that came in the middle of a response.
    postponed: VecDeque<Delivery>,
}

impl Link {
    pub fn new(descriptor: OwnedFd) -> Self {
        Self { channel: descriptor.into(), buffer: vec![0; ORDER_ROOM], postponed: VecDeque::new() }
    }

    /// Makes `TERM`, `QUIT` and `INT` send `leave`.
    pub fn trap_signals(&self) -> io::Result<()> {
        sys::trap_leave(&self.channel, Report::Leave.encode())
    }

    /// Cuts the longest values of a report that the channel does not take whole.
    pub fn report(&self, report: Report) {
        let mut message = report.encode();
        while let Err(error) = self.channel.send(&[IoSlice::new(&message)], &[]) {
            match error.raw_os_error() {
                Some(libc::ENOBUFS | libc::ENOMEM) => std::thread::sleep(SHORTAGE_PAUSE),
                Some(libc::EMSGSIZE) => halve_longest_value(&mut message),
                _ => abandoned(),
            }
        }
    }

    pub fn log(&self, fault: Fault, request: Option<u32>) {
        let Fault { error: message, backtrace } = fault;
        self.report(Report::Log { level: "error".into(), message, backtrace, request });
    }

    /// Waits for the next order. Gives `None` if `requests` has something to read first.
    pub fn next(&mut self, requests: Option<&Channel>) -> Option<Delivery> {
        if let Some(delivery) = self.postponed.pop_front() {
            return Some(delivery);
        }
        let Some(requests) = requests else { return Some(self.wait()) };
        let mut watched = [&self.channel, requests].map(|each| PollFd::new(each.as_fd(), PollFlags::POLLIN));
        while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
        if watched[0].any() == Some(false) { None } else { self.check() }
    }

    /// Waits for an order that has not been read yet.
    pub fn wait(&mut self) -> Delivery {
        loop {
            let received = self.channel.receive(&mut self.buffer);
            if let Some(delivery) = self.decode(received) {
                return delivery;
            }
        }
    }

    /// Like `wait`, but only for an order that is already there.
    pub fn check(&mut self) -> Option<Delivery> {
        loop {
            let received = self.channel.try_receive(&mut self.buffer).transpose()?;
            if let Some(delivery) = self.decode(received) {
                return Some(delivery);
            }
        }
    }

    pub fn postpone(&mut self, delivery: Delivery) {
        self.postponed.push_back(delivery);
    }

    fn decode(&self, received: io::Result<Received>) -> Option<Delivery> {
        let Some(received) = received.ok().filter(|received| received.length > 0) else { abandoned() };
        match Order::decode(&self.buffer[..received.length]) {
            Ok(order) => Some((order?, received.descriptors)),
            Err(error) => {
                self.log(Fault::new(format!("an order could not be read: {error}")), None);
                None
            }
        }
    }
}

fn halve_longest_value(message: &mut Vec<u8>) {
    let text = String::from_utf8_lossy(message);
    let mut fields: Vec<&str> = text.split('\0').collect();
    if let Some(longest) = fields.iter_mut().max_by_key(|field| field.len()) {
        let half = (0..=longest.len() / 2).rfind(|&at| longest.is_char_boundary(at));
        *longest = &longest[..half.unwrap_or(0)];
    }
    *message = fields.join("\0").into_bytes();
}

/// The monitor has given this process up.
pub fn abandoned() -> ! {
    std::process::exit(1)
}
