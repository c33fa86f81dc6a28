//! A PROXY header is judged alike however many bytes have arrived, and takes none of the request's.
#![no_main]

use libfuzzer_sys::fuzz_target;
use refork::front::proxy_header::parse;

fuzz_target!(|input: &[u8]| {
    let verdict = parse(input);
    let first_decided = (0..=input.len()).find(|&length| parse(&input[..length]) != Ok(None));
    match first_decided {
        None => assert_eq!(verdict, Ok(None)),
        Some(length) => assert_eq!(parse(&input[..length]), verdict),
    }
    if let Ok(Some(header)) = verdict {
        assert_eq!(Some(header.length), first_decided);
    }
});
