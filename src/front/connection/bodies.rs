//! Where a request's body may go, in any version of HTTP.

use crate::front::context::Context;
use crate::front::service::Service;
use crate::front::spool::SpoolError;
use crate::http::h1::BodyLength;
use crate::http::{Peer, Rejection, RequestHead};
use crate::loss::Loss;
use crate::protocol;

/// Returns how much of the body may stay in memory.
pub fn admit(
    head: &RequestHead,
    version: &str,
    body: BodyLength,
    service: Service,
    peer: &Peer,
    cx: &mut Context,
) -> Result<usize, Rejection> {
    let longest = match body {
        BodyLength::Absent => 0,
        BodyLength::Declared(length) => length.try_into().unwrap_or(usize::MAX),
        BodyLength::Chunked => usize::MAX,
    };
    let wanted = longest.min(cx.settings.of(service).buffering.in_memory);
    let room = protocol::room_for_body(head, version, wanted).ok_or(Rejection::MessageTooLarge)?;
    if head.dropped_proxy_fields() {
        cx.warnings.untrusted_proxy(peer);
    }
    Ok(room)
}

/// Refuses at once a body that is known not to fit the spool.
pub fn check_spool(body: BodyLength, room: usize, peer: &Peer, cx: &mut Context) -> Result<(), Rejection> {
    match body {
        BodyLength::Declared(length) if length > room as u64 => {
            cx.spool.check_room(length).map_err(|error| refusal(error, peer, cx))
        }
        _ => Ok(()),
    }
}

pub fn refusal(error: SpoolError, peer: &Peer, cx: &mut Context) -> Rejection {
    let rejection = match error {
        SpoolError::NoDescriptor(_) => return Rejection::NoDescriptor,
        SpoolError::Full => Rejection::SpoolFull,
        SpoolError::Failed(_) => Rejection::SpoolFailed,
    };
    cx.warnings.lost(Loss::Spool, format_args!("refused a request's body: {error}"), peer, cx.now);
    rejection
}
