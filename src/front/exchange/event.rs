//! What the front tells the monitor.

use super::message::Request;
use super::record::{Delivery, Record};
use crate::front::service::Service;

/// Never reused, so a call with a stale one does nothing.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct ExchangeId {
    /// Of its connection.
    pub(in crate::front) slot: usize,
    pub(in crate::front) serial: u64,
}

#[derive(Debug)]
pub enum Event {
    Request(ExchangeId, Service, Request),
    /// The response can no longer be delivered: the client left, or stopped reading.
    Gone(ExchangeId),
    /// This many more body bytes of an unfinished response are no longer waiting.
    /// Batched, but always in time for an app that has used up `limits.response_buffer`.
    Credit(ExchangeId, u64),
    /// A hijacked connection has ended. Follows every `hijack` that succeeded, once.
    TunnelClosed(ExchangeId),
    /// The response has been sent, cut off or hijacked. Follows every request of [`Service::App`], once.
    Ended(ExchangeId, Delivery),
    /// The front has answered a request of [`Service::App`] by itself, with a refusal or a file. The record has ended.
    Answered(Box<Record>),
}
