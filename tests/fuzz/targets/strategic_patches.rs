#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| cluster_apiserver::fuzzing::strategic_patches(input));
