//! The entry point. It bypasses Rust's start-up code, which reads `/proc/self/maps` and makes the
//! process ignore SIGPIPE: time that every test would pay, and a setting that it would inherit.
#![no_main]

use std::ffi::c_int;

#[allow(unsafe_code, reason = "the C runtime looks this symbol up by name")]
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    rankshim::main()
}
