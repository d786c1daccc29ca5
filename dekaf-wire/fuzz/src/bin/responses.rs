//! Any bytes as a fetcher's responses.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| dekaf_wire::trials::answer_anything(input));
