//! Takes input in pieces all the way to a worker's strings, with no socket. The fuzz targets use this too.

use std::time::Duration;

use super::{
    BodyLength, Frame, MAX_MESSAGE, Part, Peer, Reader, Rejection, RequestHead, RequestMessage, Settings,
    Terms, proxy_header, room_for_body,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub strings: Vec<u8>,
    pub body: Vec<u8>,
    pub terms: Terms,
    pub awaits_continue: bool,
    pub distrusted: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Transcript {
    pub requests: Vec<Request>,
    pub rejection: Option<Rejection>,
}

/// Panics if a request breaks a promise that is made to workers.
pub fn transcribe<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    peer: Peer,
    proxied: bool,
    settings: &Settings,
) -> Transcript {
    let mut requests = Vec::new();
    let rejection = read(pieces, peer, proxied, settings, &mut requests).err();
    Transcript { requests, rejection }
}

fn read<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    mut peer: Peer,
    mut proxied: bool,
    settings: &Settings,
    requests: &mut Vec<Request>,
) -> Result<(), Rejection> {
    let mut reader = Reader::default();
    let (mut unread, mut incoming, mut body) = (Vec::new(), None, Vec::new());
    for piece in pieces {
        unread.extend_from_slice(piece);
        let mut input = &unread[..];
        if proxied {
            let Some(header) = proxy_header::parse(input)? else { continue };
            (input, peer, proxied) = (&input[header.length..], header.client.unwrap_or(peer), false);
        }
        while let Some(part) = reader.read(&mut input, &peer, settings)? {
            match part {
                Part::Head { head, body, awaits_continue } => {
                    room_for_body(&head, reader.terms().version.name(), 0)
                        .ok_or(Rejection::MessageTooLarge)?;
                    if body == BodyLength::Absent {
                        requests.push(request(&head, None, reader.terms(), awaits_continue));
                    } else {
                        assert!(incoming.replace((head, body, awaits_continue)).is_none());
                    }
                }
                Part::Body(data) => body.extend_from_slice(data),
                Part::End => {
                    let (head, length, awaits_continue) = incoming.take().expect("an end follows a head");
                    assert!([BodyLength::Chunked, BodyLength::Declared(body.len() as u64)].contains(&length));
                    assert!(body.len() as u64 <= settings.limits.body);
                    requests.push(request(
                        &head,
                        Some(std::mem::take(&mut body)),
                        reader.terms(),
                        awaits_continue,
                    ));
                }
            }
        }
        unread.drain(..unread.len() - input.len());
    }
    Ok(())
}

fn request(head: &RequestHead, body: Option<Vec<u8>>, terms: Terms, awaits_continue: bool) -> Request {
    let protocol = terms.version.name();
    let (mut message, mut pairs) = (Vec::new(), Vec::new());
    let request = RequestMessage {
        id: 1,
        head,
        protocol,
        body_length: body.as_ref().map(|body| body.len() as u64),
        received: Duration::from_millis(1_800_000_000_007),
        waited: Duration::from_micros(42),
        is_warm_up: false,
        request_id: None,
        time_limit: None,
    };
    request.encode(&mut message);
    request.encode_pairs(&mut pairs);
    assert!(Frame::decode(&pairs).is_ok_and(|frame| frame.strings().is_some()), "the pairs are miscounted");

    let room = room_for_body(head, protocol, usize::MAX).expect("the head fits");
    assert!(message.len().max(pairs.len()) + room <= MAX_MESSAGE);
    assert_eq!(room_for_body(head, protocol, room + 1), Some(room), "the estimate promised too much");

    let frame = Frame::decode(&message).expect("the message is whole");
    let strings = frame.strings().expect("the count is right").to_vec();
    check_strings(&strings);
    Request {
        strings,
        body: body.unwrap_or_default(),
        terms,
        awaits_continue,
        distrusted: head.dropped_proxy_fields(),
    }
}

fn check_strings(strings: &[u8]) {
    assert!(!strings.contains(&b'\n') && !strings.contains(&b'\r'));
    let strings: Vec<_> =
        strings.strip_suffix(b"\0").expect("a final NUL").split(|&byte| byte == 0).collect();
    let mut names: Vec<_> = strings.into_iter().step_by(2).collect();
    names.sort_unstable();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "a name is repeated");
    for forbidden in ["HTTP_PROXY", "HTTP_CONTENT_LENGTH", "HTTP_CONTENT_TYPE", "HTTP_TRANSFER_ENCODING"] {
        assert!(!names.contains(&forbidden.as_bytes()), "{forbidden} was let through");
    }
}
