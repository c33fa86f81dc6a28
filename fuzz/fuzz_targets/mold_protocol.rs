//! No message makes a decoder panic, what is decoded can be written again, and whatever a worker
//! gives as a head becomes valid header lines or nothing.
#![no_main]

use libfuzzer_sys::fuzz_target;
use refork::http::ResponseHead;
use refork::http::h1::{Encoder, Terms};
use refork::protocol::{Frame, HEADER_LEN, Order, Report, strings};

fuzz_target!(|message: &[u8]| {
    if let Ok(Some(report)) = Report::decode(message) {
        assert_eq!(Report::decode(&report.encode()), Ok(Some(report)));
    }
    // Compared as bytes, since a time may be NaN.
    if let Ok(Some(order)) = Order::decode(message) {
        let again = Order::decode(&order.encode()).expect("it is valid").expect("it is known");
        assert_eq!(again.encode(), order.encode());
    }
    if let Ok(frame) = Frame::decode(message) {
        assert_eq!(frame.header.encode(), message[..HEADER_LEN]);
        assert_eq!(HEADER_LEN + frame.header.length as usize + frame.body.len(), message.len());
        if let Some(fields) = frame.strings() {
            assert_eq!(strings(fields).count(), frame.header.count as usize);
            check_head(ResponseHead { status: frame.header.status, reason: frame.body, fields });
        }
    }
});

fn check_head(head: ResponseHead<'_>) {
    let mut out = Vec::new();
    let terms = Terms { head_only: true, ..Terms::default() };
    if Encoder::new(terms).head(head, b"", true, "now", &mut out).is_err() {
        return assert_eq!(out, b"");
    }
    let lines: Vec<_> =
        out.strip_suffix(b"\r\n").expect("a blank line").split_inclusive(|&byte| byte == b'\n').collect();
    // The status line, Date and Connection are ours.
    assert!(lines.len() <= strings(head.fields).count() / 2 + 3);
    for line in lines {
        let text = line.strip_suffix(b"\r\n").expect("a whole line");
        assert!(!text.is_empty() && text.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control()));
    }
}
