//! Telling rocSHMEM's tests from other projects', to which its conventions must not apply.

use std::path::PathBuf;

use crate::command::{Command, Launcher};
use crate::probe::build;

/// Where the built-in rules look for the probe.
const PROBES: [&str; 2] = ["rocshmem_info", "../../tools/rocshmem_info"];

/// Whether there is any sign that the test is rocSHMEM's. The cheapest are tried first.
pub fn has_sign(name: &str, command: &Command, has_probe: impl FnOnce() -> bool) -> bool {
    command.launcher == Launcher::Slr
        || ranks_in_name(name).is_some()
        || command.executable_name().is_some_and(|name| name.contains("rocshmem"))
        || command.env.names_starting("ROCSHMEM_").any(|name| is_setting(&name))
        || has_probe()
}

pub fn find_probe(command: &Command) -> Option<PathBuf> {
    build::find(command, &PROBES)
}

/// Other projects' builds set variables that say where rocSHMEM is installed.
fn is_setting(name: &str) -> bool {
    let of_installation = ["_DIR", "_PATH", "_ROOT", "_HOME", "_PREFIX", "_VERSION"];
    name == "ROCSHMEM_TEST_LOG_DIR" || !of_installation.iter().any(|ending| name.ends_with(ending))
}

/// Splits `tag` and the digits after it off the front of `text`.
fn tagged_number<'a>(text: &'a str, tag: &str) -> Option<(&'a str, &'a str)> {
    let text = text.strip_prefix(tag)?;
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    (digits > 0).then(|| text.split_at(digits))
}

/// Each `_n<digits>` in a name, as the digits and what follows them.
pub fn counts_in_name(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.match_indices('_').filter_map(|(at, _)| tagged_number(&name[at..], "_n"))
}

/// rocSHMEM's form: `_n<ranks>_w<groups>_`, then `z<threads>` or `wf<waves>`.
pub fn ranks_in_name(name: &str) -> Option<usize> {
    counts_in_name(name).find_map(|(ranks, rest)| {
        let (_, rest) = tagged_number(rest, "_w")?;
        tagged_number(rest, "_z").or_else(|| tagged_number(rest, "_wf"))?;
        ranks.parse().ok()
    })
}
