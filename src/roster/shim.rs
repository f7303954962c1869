//! The shell script that stands before a far watcher, for a host that cannot run our binary.
//!
//! The script first runs the binary as a check, and then becomes either the watcher or the program
//! itself. A shell drops variables whose names are no identifiers and sets some of its own, so the
//! check prints the repairs that the environment needs, and the watcher makes them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::base::env::name_and_value;
use crate::base::sys;
use crate::process::table;

/// Follows the watcher's flag. No other version passes the check, as its notes may differ.
pub const CHECK: &str = concat!("check-", env!("CARGO_PKG_VERSION"));

/// A variable, since anyone on the host can read a command line.
const REPAIRS: &str = "RANKSHIM_REPAIRS";
/// Begins the check's output, which a file that merely exits 0 does not print.
const PASSED: &str = "passed";
/// Linux refuses to start a program with a variable of more than 128 KiB.
const LONGEST_REPAIRS: usize = 127 << 10;
/// A shell may give these one value for the check and another for the watcher.
const SET_BY_SHELLS: [&str; 5] = ["PWD", "OLDPWD", "SHLVL", "_", "IFS"];

/// What goes before the binary, which is then `$0`. Its three words and the rank's command are the
/// script's arguments, so none is read as code. Launchers look in the working folder last.
pub fn words() -> [OsString; 3] {
    let script = format!(
        "{REPAIRS}=$(\"$0\" \"$1\" {CHECK} </dev/null 2>/dev/null) || {REPAIRS}=; \
         case ${REPAIRS} in {PASSED}*) export {REPAIRS}; exec \"$0\" \"$@\";; esac; \
         shift 3; command -v \"$1\" >/dev/null || exec \"./$@\"; exec \"$@\""
    );
    // With no space in it, it stays one word through a site's wrapper that passes on `$*`.
    let script = format!("IFS=%;{REPAIRS}='{}';eval$IFS${REPAIRS}", script.replace(' ', "%"));
    ["/bin/sh".into(), "-c".into(), script.into()]
}

/// What the check prints: a line `NAME=value` to set each variable, or `NAME` to remove it.
pub fn repairs() -> Vec<u8> {
    let mut output = Vec::from(PASSED);
    // `/proc` shows the variables that the shell was started with.
    let given = table::parent().map(|shell| shell.file("environ")).unwrap_or_default();
    if given.is_empty() {
        return output;
    }
    let given: Vec<_> = given.split(|byte| *byte == 0).filter_map(name_and_value).collect();
    let ours: Vec<_> = std::env::vars_os().collect();
    let is_intact = |name: &OsStr, value: &OsStr| {
        SET_BY_SHELLS.iter().all(|set| name != *set)
            && ours.iter().any(|our| our.0 == name && our.1 == value)
    };
    let names = ours.iter().map(|(name, _)| &**name).chain(SET_BY_SHELLS.map(OsStr::new));
    let added = names.filter(|name| given.iter().all(|(known, _)| known != name));
    let lost = given.iter().filter(|(name, value)| !is_intact(name, value));
    let assignments = lost.map(|(name, value)| [*name, *value].join("=".as_ref()));
    for repair in added.map(OsString::from).chain(assignments) {
        let line = escape(repair.as_bytes());
        if output.len() + line.len() < LONGEST_REPAIRS {
            output.push(b'\n');
            output.extend(line);
        }
    }
    output
}

/// Gives this process the variables that the launcher gave the shell.
pub fn repair_environment() {
    let Some(repairs) = std::env::var_os(REPAIRS) else { return };
    sys::remove_variable(REPAIRS.as_ref());
    for repair in repairs.as_bytes().split(|byte| *byte == b'\n').skip(1).map(unescape) {
        match name_and_value(&repair) {
            Some((name, value)) => sys::set_variable(name, value),
            None if repair.is_empty() || repair.contains(&b'=') => {}
            None => sys::remove_variable(OsStr::from_bytes(&repair)),
        }
    }
}

fn escape(text: &[u8]) -> Vec<u8> {
    let mut line = Vec::new();
    for byte in text {
        match byte {
            b'\n' => line.extend(br"\n"),
            b'\\' => line.extend(br"\\"),
            _ => line.push(*byte),
        }
    }
    line
}

fn unescape(line: &[u8]) -> Vec<u8> {
    let (mut text, mut bytes) = (Vec::new(), line.iter());
    while let Some(byte) = bytes.next() {
        let is_newline = *byte == b'\\' && bytes.next() == Some(&b'n');
        text.push(if is_newline { b'\n' } else { *byte });
    }
    text
}
