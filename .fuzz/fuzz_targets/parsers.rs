//! Every parser written here. The first byte picks one, and none may panic or hang.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rankshim::base::env::Env;
use rankshim::base::{colour, duration};
use rankshim::command::Command;
use rankshim::machine::Machine;
use rankshim::rules::pattern::{Matcher, required_opening};
use rankshim::tools::matrix::{Matrix, template::Values};
use rankshim::{record, rules, tools};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((parser, bytes)) = data.split_first() else { return };
    let (text, path) = (&*String::from_utf8_lossy(bytes), Path::new("input"));
    let (first, second) = text.split_once('\n').unwrap_or((text, ""));
    match parser % 13 {
        0 => command_line(bytes),
        1 => drop(rules::parse(text, path)),
        2 => drop(Matrix::parse(text, path)),
        3 => drop(tools::list::parse(text, path)),
        4 => _ = duration::parse(text),
        5 => _ = rules::glob::matches(first, second),
        6 => assert!(record::file_stem(OsStr::from_bytes(bytes)).len() <= 220),
        7 => drop(Values { lists: [].into(), variables: Env::default() }.fill(text)),
        8 if first.len() < 24
            && Matcher::new(first).is_ok_and(|m| m.is_match(second.as_bytes())) =>
        {
            assert!(second.contains(required_opening(first)));
        }
        9 => masks(first, second),
        10 => colours(bytes),
        11 => shell_string(bytes),
        12 => {
            let limit = rankshim::log_limit(OsStr::from_bytes(bytes));
            assert!(!matches!(limit, Ok(Some(..1024))));
        }
        _ => {}
    }
});

/// Words, then after a newline the content of the file that the word `FILE` names.
fn command_line(bytes: &[u8]) {
    let mut halves = bytes.splitn(2, |byte| *byte == b'\n');
    let words = halves.next().unwrap_or_default().split(|byte| *byte == b' ');
    let folder = std::env::temp_dir().join("rankshim-fuzz");
    let _ = std::fs::create_dir(&folder);
    let _ = std::fs::write(folder.join("FILE"), halves.next().unwrap_or_default());
    let mut env = Env::default();
    env.enter(folder);
    let command = Command::read(words.map(|word| OsStr::from_bytes(word).into()).collect(), &env);
    command.argv_forwarding(&[("A", "b")].into(), &env);
    command.complaint(bytes, 127);
    command.implied_name();
}

/// Output is stripped in pieces that end between lines, so no code may reach across one.
fn colours(bytes: &[u8]) {
    let by_line: Vec<_> = bytes.split(|byte| *byte == b'\n').map(colour::strip).collect();
    assert_eq!(*colour::strip(bytes), by_line.join(&b'\n'));
}

/// The string of `sh -c`, and after each NUL one of its arguments.
fn shell_string(bytes: &[u8]) {
    let words = [&b"sh"[..], b"-c"].into_iter().chain(bytes.split(|byte| *byte == 0));
    let mut env = Env::default();
    env.set("N", "4 a");
    let command = Command::read(words.map(|word| OsStr::from_bytes(word).into()).collect(), &env);
    command.job_of_several();
    command.obstacle_to_watching(&env);
}

/// On the machine that `RANKSHIM_SYSROOT` names.
fn masks(first: &str, second: &str) {
    let mut env = Env::default();
    for name in ["ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "TPU_VISIBLE_CHIPS"] {
        env.set(name, first);
    }
    env.set("CUDA_VISIBLE_DEVICES", second);
    let gpus = Machine::new(&env).gpus(&env, None);
    assert!(gpus.visible.iter().all(|seat| seat.index < gpus.devices.len()));
}
