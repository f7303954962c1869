//! Looking at the processes of this host. The watchdog and a far rank's keeper both do.

use std::time::Instant;

use super::stacks::{self, Care, NoStack};
use crate::command::is_shell;
use crate::process::table::{self, Process};
use crate::roster::{Brief, Sighting, StackLine, shim};

/// Frames shown of one stack, innermost first.
const DEEPEST: usize = 14;

pub fn descendants() -> Vec<Sighting> {
    table::live_test_processes().iter().map(|one| describe(one, &one.file("environ"))).collect()
}

pub(super) fn describe(process: &Process, environ: &[u8]) -> Sighting {
    let waits_in = String::from_utf8_lossy(&process.file("wchan")).into_owned();
    let file = process.path("exe").and_then(|link| link.read_link().ok());
    let is_open_mpis = memchr::memmem::find(environ, b"OMPI_COMM_WORLD_RANK=").is_some();
    Sighting {
        pid: process.pid.as_raw_pid(),
        parent: process.parent_number(),
        started: process.start_ticks,
        name: process.name.clone(),
        command: process.show_command(&as_written(process.words())),
        state: process.state().into(),
        cpu_ms: process.cpu_time().map(|time| time.as_millis() as u64),
        waits_in: (waits_in.len() > 1).then_some(waits_in),
        is_shell: file.is_some_and(|file| is_shell(file.as_os_str().as_encoded_bytes())),
        open_mpi_age_ms: is_open_mpis.then(|| process.age().as_millis() as u64),
    }
}

/// A launcher's words without the watchers', which would crowd out the program.
fn as_written(mut words: Vec<String>) -> Vec<String> {
    let shim = shim::words().map(|word| word.to_string_lossy().into_owned());
    while let Some(binary) = words.windows(4).position(|watcher| watcher[1] == Brief::FLAG) {
        let start = if words[..binary].ends_with(&shim) { binary - shim.len() } else { binary };
        words.drain(start..binary + 4);
    }
    words
}

/// Which of one rank's processes is the test's program, whose file has the name `program`.
pub(super) fn find_program<'a>(
    of_one_rank: impl IntoIterator<Item = &'a Sighting>,
    program: &str,
) -> Option<usize> {
    let all: Vec<_> = of_one_rank.into_iter().collect();
    let named = all.iter().rposition(|one| program.starts_with(&one.name));
    named.filter(|at| !all[*at].is_shell).or_else(|| innermost(&all))
}

/// Behind a wrapper that we do not know, the program is the innermost descendant of the rank's
/// first process. A daemon that the wrapper let go of is not among those.
fn innermost(parents_first: &[&Sighting]) -> Option<usize> {
    let first = parents_first.iter().min_by_key(|one| (one.started, one.pid))?;
    let mut family = vec![first.pid];
    for one in parents_first {
        if family.contains(&one.parent) {
            family.push(one.pid);
        }
    }
    parents_first.iter().position(|one| Some(&one.pid) == family.last())
}

/// For a process whose descendants are one rank.
pub fn stack_of_program(
    program: &str,
    care: Care,
    deadline: Instant,
    pause: impl FnMut() -> bool,
) -> Option<StackLine> {
    let processes = table::live_test_processes();
    let sightings: Vec<_> = processes.iter().map(|process| describe(process, &[])).collect();
    let process = &processes[find_program(&sightings, program)?];
    stack_lines(&[process], care, deadline, pause).pop()?
}

pub(super) fn stack_lines(
    processes: &[&Process],
    care: Care,
    deadline: Instant,
    pause: impl FnMut() -> bool,
) -> Vec<Option<StackLine>> {
    if !table::proc_is_ours() {
        return Vec::new();
    }
    let line = |stack: stacks::Stack| match stack {
        Ok(frames) if frames.len() > DEEPEST => {
            StackLine::Taken(frames[..DEEPEST].join(" < ") + " < ...")
        }
        Ok(frames) => StackLine::Taken(frames.join(" < ")),
        Err(NoStack::Failed(why)) => StackLine::Failed(why),
        Err(NoStack::LeftAlone(call)) => StackLine::LeftAlone(call.into()),
    };
    let stacks = stacks::take(processes, care, deadline, pause);
    stacks.into_iter().map(|stack| stack.map(line)).collect()
}
