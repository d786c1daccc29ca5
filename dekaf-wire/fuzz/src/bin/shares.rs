//! Any bytes as a share session's responses.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| dekaf_wire::trials::share_anything(input));
