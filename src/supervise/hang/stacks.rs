//! Taking the stacks of live processes with py-spy, eu-stack or gdb.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::fs::MemfdFlags;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::base::env::Env;
use crate::base::sys::{self, SignalSet, Spawn};
use crate::base::text;
use crate::process::table::Process;

/// Function names, innermost first, or why there are none.
pub type Stack = Result<Vec<String>, String>;

/// gdb can take a gigabyte for one rank of a GPU program.
const AT_ONCE: usize = 8;

/// Ranks that spin inside one of these libraries are caught in different helpers of the same call.
const LIBRARY_CALLS: [&str; 8] =
    ["MPI_", "shmem_", "rocshmem::rocshmem_", "nvshmem_", "nccl", "hip", "cuda", "ze"];

struct Tool {
    /// The process id goes last.
    command: &'static [&'static str],
    only_python: bool,
    frame: fn(&str) -> Option<&str>,
}

/// Best first.
const TOOLS: [Tool; 3] = [
    Tool {
        command: &["py-spy", "dump", "--nonblocking", "--pid"],
        only_python: true,
        // `    test_ring (test_ring.py:12)`
        frame: |line| line.strip_prefix("    "),
    },
    Tool {
        command: &["eu-stack", "-1", "-p"],
        only_python: false,
        // `#0  0x00007f3c pause`
        frame: |line| Some(line.strip_prefix('#')?.split_once(" 0x")?.1.split_once(' ')?.1),
    },
    Tool {
        command: &["gdb", "-nx", "-batch", "-ex", "backtrace 200", "-p"],
        only_python: false,
        // `#1  0x00007f3c in main ()`
        frame: |line| {
            let call = line.strip_prefix('#')?.split_once(' ')?.1.split(" (").next()?;
            Some(call.split_once(" in ").map_or(call, |(_, function)| function))
        },
    },
];

impl Tool {
    fn start(&self, process: &Process) -> io::Result<(Pid, File)> {
        let output = File::from(rustix::fs::memfd_create("stack", MemfdFlags::CLOEXEC)?);
        let input = File::open("/dev/null")?;
        let pid = process.pid.as_raw_nonzero().to_string();
        let argv: Vec<_> = self.command.iter().chain([&&*pid]).map(OsString::from).collect();
        let streams = [&input, &output, &output].map(|file| Some(file.as_fd()));
        // With our mask, gdb would wait for ever for a SIGCHLD.
        let tool =
            sys::spawn(&Spawn { argv: &argv, streams, group: None, mask: SignalSet::of([]) });
        Ok((tool?, output))
    }

    fn read(&self, mut output: File) -> Stack {
        let mut bytes = Vec::new();
        let _ = output.rewind().and_then(|()| output.take(1 << 20).read_to_end(&mut bytes));
        let output = String::from_utf8_lossy(&bytes);
        // py-spy lists every thread, the main one first.
        let lines = output.lines().skip_while(|line| (self.frame)(line).is_none());
        let frames = lines.take_while(|line| !line.starts_with("Thread ")).filter_map(self.frame);
        let frames = tidy(frames);
        if !frames.is_empty() {
            return Ok(frames);
        }
        // Numbers go, so that one complaint about several processes folds into one line.
        let complaint = output.lines().rfind(|line| line.contains(": ")).unwrap_or("it gave none");
        let complaint = text::excerpt(&complaint.replace(|c: char| c.is_ascii_digit(), ""), 120);
        Err(format!("{}: {complaint}", self.command[0]))
    }
}

/// From the outermost library call, if there is one, out to `main`.
fn tidy<'a>(frames: impl Iterator<Item = &'a str>) -> Vec<String> {
    let names = frames.filter_map(|frame| frame.trim().split('@').next());
    let names = names.filter(|name| !["", "??"].contains(name));
    // PMPI_Barrier is MPI_Barrier under its other name.
    let mut names: Vec<_> =
        names.map(|name| &name[usize::from(name.starts_with("PMPI_"))..]).collect();
    if let Some(main) = names.iter().position(|name| *name == "main") {
        names.truncate(main + 1);
    }
    // `hipMalloc` is such a call, and `zero_buffer` is not.
    let is_call = |name: &&str| {
        let begins_so = |prefix: &&str| {
            name.strip_prefix(prefix)
                .is_some_and(|rest| prefix.ends_with('_') || rest.starts_with(char::is_uppercase))
        };
        LIBRARY_CALLS.iter().any(begins_so)
    };
    let call = names.iter().rposition(is_call).unwrap_or(0);
    names[call..].iter().map(|name| text::excerpt(name, 100)).collect()
}

/// A stack for each process that an installed tool can look at. `pause` is called to pass the
/// time, and returns false to give up.
pub fn take(
    processes: &[&Process],
    deadline: Instant,
    mut pause: impl FnMut() -> bool,
) -> Vec<Option<Stack>> {
    // There is no time to download symbols.
    sys::set_variable("DEBUGINFOD_URLS".as_ref(), "".as_ref());
    let has_ended = |tool| !matches!(waitpid(Some(tool), WaitOptions::NOHANG), Ok(None));
    let mut stacks = vec![None; processes.len()];
    for tool in TOOLS.iter().filter(|tool| Env::default().find_program(tool.command[0]).is_some()) {
        let is_python = |process: &Process| {
            ["python", "pytest"].iter().any(|name| process.name.starts_with(name))
        };
        let wanted = |index: &usize| {
            !matches!(stacks[*index], Some(Ok(_)))
                && (!tool.only_python || is_python(processes[*index]))
        };
        let mut waiting: Vec<_> = (0..processes.len()).filter(wanted).rev().collect();
        let mut running = Vec::new();
        for index in &waiting {
            stacks[*index] = Some(Err(format!("{} did not answer in time", tool.command[0])));
        }
        while !(waiting.is_empty() && running.is_empty()) && Instant::now() < deadline {
            while running.len() < AT_ONCE
                && let Some(index) = waiting.pop()
            {
                match tool.start(processes[index]) {
                    Ok((child, output)) => running.push((index, child, output)),
                    Err(cause) => {
                        stacks[index] = Some(Err(format!("{}: {cause}", tool.command[0])))
                    }
                }
            }
            if !pause() {
                break;
            }
            for (index, _, output) in running.extract_if(.., |(_, child, _)| has_ended(*child)) {
                stacks[index] = Some(tool.read(output));
            }
        }
        if !running.is_empty() {
            for (_, child, _) in running {
                let _ = kill_process(child, Signal::KILL);
            }
            break;
        }
    }
    stacks
}
