//! Gives the linker the scripts in `link/`, which make a release build smaller and quicker to start.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=link");
    let is = |name, value| var(name).is_ok_and(|found| found == value);
    // A linker of the user's choice, such as mold, may not read the scripts.
    let has_own_linker = var("RUSTC_LINKER").is_ok()
        || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link"));
    if is("PROFILE", "release") && is("TARGET", "x86_64-unknown-linux-gnu") && !has_own_linker {
        use_script("hot.ld");
        if is("DEBUG", "false") {
            use_script("no_unwind_tables.ld");
        }
    }
}

fn use_script(name: &str) {
    let root = var("CARGO_MANIFEST_DIR").expect("Cargo sets it");
    println!("cargo::rustc-link-arg-bins=-T{root}/link/{name}");
}
