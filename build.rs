//! Has the linker put the code that every run reaches in one place; see `link/hot.ld`.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=link/hot.ld");
    let is = |name, value| var(name).is_ok_and(|found| found == value);
    // A linker of the user's choice, such as mold, may not read the script.
    let has_own_linker = var("RUSTC_LINKER").is_ok()
        || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link"));
    if is("PROFILE", "release") && is("TARGET", "x86_64-unknown-linux-gnu") && !has_own_linker {
        let root = var("CARGO_MANIFEST_DIR").expect("Cargo sets it");
        println!("cargo::rustc-link-arg-bins=-T{root}/link/hot.ld");
    }
}
