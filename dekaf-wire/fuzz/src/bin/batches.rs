//! Any bytes as record batches.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| dekaf_wire::trials::read_anything(input));
