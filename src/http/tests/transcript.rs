//! Runs a reader over input in pieces. The fuzz targets use this too.

use std::time::Duration;

use super::{Part, Peer, Reader, Rejection, Settings, Terms};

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
    let mut reader = Reader::new(peer, proxied);
    let mut transcript = Transcript::default();
    let (mut unread, mut head, mut body) = (Vec::new(), None, Vec::new());
    for piece in pieces {
        unread.extend_from_slice(piece);
        let mut input = &unread[..];
        loop {
            match reader.read(&mut input, settings) {
                Ok(None) => break,
                Ok(Some(Part::Head(next))) => assert!(head.replace(next).is_none()),
                Ok(Some(Part::Body(data))) => body.extend_from_slice(data),
                Ok(Some(Part::End(length))) => {
                    let mut head = head.take().expect("an end follows a head");
                    assert_eq!(length.unwrap_or(0), body.len() as u64);
                    assert!(body.len() as u64 <= settings.limits.body);
                    let promised = head.environment.final_length();
                    head.environment.complete(length, Duration::from_millis(1_800_000_000_007));
                    assert!(head.environment.strings.len() <= promised.min(settings.limits.message));
                    check_strings(&head.environment.strings, head.environment.count);
                    transcript.requests.push(Request {
                        strings: head.environment.strings,
                        body: std::mem::take(&mut body),
                        terms: reader.terms(),
                        awaits_continue: head.awaits_continue,
                        distrusted: head.environment.distrusted,
                    });
                }
                Err(rejection) => return Transcript { rejection: Some(rejection), ..transcript },
            }
        }
        unread.drain(..unread.len() - input.len());
    }
    transcript
}

fn check_strings(strings: &[u8], count: u32) {
    assert!(!strings.contains(&b'\n') && !strings.contains(&b'\r'));
    let strings: Vec<_> =
        strings.strip_suffix(b"\0").expect("a final NUL").split(|&byte| byte == 0).collect();
    assert_eq!(strings.len(), count as usize);
    let mut names: Vec<_> = strings.into_iter().step_by(2).collect();
    names.sort_unstable();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "a name is repeated");
    for forbidden in ["HTTP_PROXY", "HTTP_CONTENT_LENGTH", "HTTP_CONTENT_TYPE", "HTTP_TRANSFER_ENCODING"] {
        assert!(!names.contains(&forbidden.as_bytes()), "{forbidden} was let through");
    }
}
