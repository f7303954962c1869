//! What a rank's GoogleTest is told beyond its own command line. The last of a flag wins.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::base::env::Env;
use crate::base::sys;
use crate::command::gtest;
use crate::roster::{Brief, Entry, GtestLaunch};

/// Sets this process up for the rank to inherit from, and gives the flags to add to its `argv`.
pub fn prepare(
    launch: GtestLaunch,
    brief: &Brief,
    entry: &Entry,
    argv: &[OsString],
) -> io::Result<Vec<OsString>> {
    let flag = |start: &str, value: &OsStr| [start.as_ref(), value].join("".as_ref());
    let GtestLaunch::Runs(number) = launch else {
        leave_sharding_to_rankshim();
        rustix::stdio::dup2_stdout(File::create("/dev/null")?)?;
        let list = flag("--gtest_output=json:", entry.path(GtestLaunch::LIST).as_ref());
        return Ok(vec!["--gtest_list_tests".into(), list]);
    };
    let mut flags = Vec::new();
    let choice = brief.folder.join(GtestLaunch::CHOICE);
    if choice.exists() {
        leave_sharding_to_rankshim();
        flags.push(flag("--gtest_flagfile=", choice.as_ref()));
    }
    if let Ok(shard) = fs::read_to_string(brief.folder.join(GtestLaunch::SHARD)) {
        for (name, value) in gtest::SHARDING.iter().zip(shard.split(' ')) {
            sys::set_variable(name.as_ref(), value.as_ref());
        }
    }
    let rank = entry.place.rank.filter(|rank| *rank > 0).map(|rank| format!(".rank{rank}"));
    let mark: String =
        rank.into_iter().chain((number > 1).then(|| format!(".launch{number}"))).collect();
    let output = gtest::flag("output", argv, &Env::default()).filter(|_| !mark.is_empty());
    flags.extend(output.map(|output| marked_output(&output, &mark, &argv[0]).into()));
    Ok(flags)
}

/// GoogleTest deals out the cases that match its filter, so another filter would change the shard.
fn leave_sharding_to_rankshim() {
    gtest::SHARDING.iter().for_each(|name| sys::remove_variable(name.as_ref()));
}

/// The user's `--gtest_output`, with `mark` in the file's name.
fn marked_output(output: &str, mark: &str, program: &OsStr) -> String {
    let (format, path) = output.split_once(':').unwrap_or((output, "test_detail"));
    let extension = Path::new(path).extension().and_then(OsStr::to_str);
    let file = match extension {
        _ if path.ends_with('/') => {
            let program = Path::new(program).file_name().unwrap_or_default().display();
            format!("{path}{program}{mark}.{format}")
        }
        Some(extension) => {
            format!("{}{mark}.{extension}", &path[..path.len() - extension.len() - 1])
        }
        None => format!("{path}{mark}.{format}"),
    };
    format!("--gtest_output={format}:{file}")
}
