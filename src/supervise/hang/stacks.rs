//! Taking the stacks of live processes with py-spy, eu-stack or gdb.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::fs::MemfdFlags;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::blocked::{self, Threads};
use crate::base::env::Env;
use crate::base::sys::{self, SignalSet, Spawn};
use crate::base::text;
use crate::process::table::Process;
use crate::supervise::thread::Thread;

/// Function names, innermost first, or why there are none.
pub type Stack = Result<Vec<String>, NoStack>;

#[derive(Clone, PartialEq)]
pub enum NoStack {
    Failed(String),
    /// Stopping the process would have interrupted this system call.
    LeftAlone(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    /// The test is lost anyway.
    None,
    InterruptNothing,
}

/// How often a process is looked at before it is stopped. One look could fall between two waits.
const LOOKS: usize = 5;

/// The signal on which a tracer of ours exits: a real-time one, which no launcher passes on.
pub const LET_GO: i32 = 60;

/// gdb can take a gigabyte for one rank of a GPU program.
const AT_ONCE: usize = 8;

/// Ranks that spin inside one of these libraries are caught in different helpers of the same call.
const LIBRARY_CALLS: [&str; 8] =
    ["MPI_", "shmem_", "rocshmem::rocshmem_", "nvshmem_", "nccl", "hip", "cuda", "ze"];

struct Tool {
    /// The process id goes last.
    command: &'static [&'static str],
    only_python: bool,
    stops: Option<Threads>,
    /// The function's name, if the line is a frame.
    frame: fn(&str) -> Option<&str>,
}

/// Best first.
const TOOLS: [Tool; 3] = [
    Tool {
        command: &["py-spy", "dump", "--nonblocking", "--pid"],
        only_python: true,
        stops: None,
        // `    test_ring (test_ring.py:12)`
        frame: |line| line.strip_prefix("    "),
    },
    Tool {
        command: &["eu-stack", "-1", "-p"],
        only_python: false,
        stops: Some(Threads::Main),
        // `#0  0x00007f3c pause`
        frame: |line| Some(line.strip_prefix('#')?.split_once(" 0x")?.1.split_once(' ')?.1),
    },
    Tool {
        command: &["gdb", "-nx", "-batch", "-ex", "backtrace 200", "-p"],
        only_python: false,
        stops: Some(Threads::All),
        // `#1  0x00007f3c in main ()`
        frame: |line| {
            let call = line.strip_prefix('#')?.split_once(' ')?.1.split(" (").next()?;
            Some(call.split_once(" in ").map_or(call, |(_, function)| function))
        },
    },
];

/// A tool at work on one process. It is killed if dropped before its end.
pub struct Inspection {
    tool: Option<Pid>,
    output: File,
}

impl Inspection {
    /// `target` is added to the command.
    pub fn start(command: &[&str], target: Pid) -> io::Result<Self> {
        // There is no time to download symbols.
        sys::set_variable("DEBUGINFOD_URLS".as_ref(), "".as_ref());
        let output = File::from(rustix::fs::memfd_create("stack", MemfdFlags::CLOEXEC)?);
        let input = File::open("/dev/null")?;
        let pid = target.as_raw_nonzero().to_string();
        let argv: Vec<_> = command.iter().chain([&&*pid]).map(OsString::from).collect();
        let streams = [&input, &output, &output].map(|file| Some(file.as_fd()));
        // No signal stays blocked, or gdb would wait for ever for a SIGCHLD.
        let tool = sys::spawn(&Spawn {
            file: &argv[0],
            orphan_signal: Signal::TERM,
            argv: &argv,
            streams,
            group: None,
            mask: SignalSet::of([]),
        });
        Ok(Self { tool: Some(tool?), output })
    }

    pub fn has_ended(&mut self) -> bool {
        self.tool.take_if(|tool| !matches!(waitpid(Some(*tool), WaitOptions::NOHANG), Ok(None)));
        self.tool.is_none()
    }

    pub fn output(&self) -> String {
        let (mut file, mut bytes) = (&self.output, Vec::new());
        let _ = file.rewind().and_then(|()| file.take(1 << 20).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into()
    }
}

impl Drop for Inspection {
    fn drop(&mut self) {
        if let Some(tool) = self.tool {
            let _ = kill_process(tool, Signal::KILL);
        }
    }
}

/// Why a tool gave no frames. Numbers go, so that one complaint about several processes is one line.
pub fn complaint_in(output: &str) -> String {
    let complaint = output.lines().rfind(|line| line.contains(": ")).unwrap_or("it gave none");
    text::excerpt(&complaint.replace(|c: char| c.is_ascii_digit(), ""), 120)
}

impl Tool {
    fn read(&self, output: &str) -> Stack {
        // py-spy lists every thread, the main one first.
        let lines = output.lines().skip_while(|line| (self.frame)(line).is_none());
        let frames = lines.take_while(|line| !line.starts_with("Thread ")).filter_map(self.frame);
        let frames = trim(frames);
        if frames.is_empty() { Err(self.failure(complaint_in(output))) } else { Ok(frames) }
    }

    fn failure(&self, cause: impl Display) -> NoStack {
        NoStack::Failed(format!("{}: {cause}", self.command[0]))
    }

    fn is_installed(&self) -> bool {
        Env::default().find_program(self.command[0]).is_some()
    }

    fn can_read(&self, process: &Process) -> bool {
        !self.only_python || ["python", "pytest"].iter().any(|name| process.name.starts_with(name))
    }
}

/// The frames from the outermost library call, if there is one, out to `main`.
fn trim<'a>(frames: impl Iterator<Item = &'a str>) -> Vec<String> {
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
        let has_prefix = |prefix: &&str| {
            name.strip_prefix(prefix)
                .is_some_and(|rest| prefix.ends_with('_') || rest.starts_with(char::is_uppercase))
        };
        LIBRARY_CALLS.iter().any(has_prefix)
    };
    let call = names.iter().rposition(is_call).unwrap_or(0);
    names[call..].iter().map(|name| text::excerpt(name, 100)).collect()
}

/// A stack for each process that an installed tool can look at. `pause` waits a moment, and returns
/// false to give up.
pub fn take(
    processes: &[&Process],
    care: Care,
    deadline: Instant,
    mut pause: impl FnMut() -> bool,
) -> Vec<Option<Stack>> {
    let mut stacks = vec![None; processes.len()];
    for tool in TOOLS.iter().filter(|tool| tool.is_installed()) {
        let jobs = processes.iter().zip(&mut stacks).map(|(process, stack)| Job { process, stack });
        let jobs = jobs.filter(|job| job.is_open() && tool.can_read(job.process)).collect();
        if !run(tool, jobs, care, || Instant::now() < deadline && pause()) {
            break;
        }
    }
    stacks
}

/// A process, and the place for its stack.
struct Job<'a> {
    process: &'a Process,
    stack: &'a mut Option<Stack>,
}

impl Job<'_> {
    /// Whether another tool is worth a try.
    fn is_open(&self) -> bool {
        matches!(self.stack, None | Some(Err(NoStack::Failed(_))))
    }

    /// Closes the job if stopping these threads would interrupt a system call.
    fn leave_alone_if_fragile(&mut self, stopped: Option<Threads>) -> bool {
        let call = stopped.and_then(|threads| blocked::fragile_call(self.process, threads));
        call.inspect(|call| *self.stack = Some(Err(NoStack::LeftAlone(call)))).is_some()
    }
}

/// Tells the tracers of `--crash-stacks` to let go, and says whether there were any.
fn dismiss_our_tracers(jobs: &[Job]) -> bool {
    let tracers = jobs.iter().filter_map(|job| Thread::read(job.process.pid)?.tracer());
    let is_ours = |tracer: &Pid| Thread::read(*tracer).is_some_and(|tracer| tracer.is_watchers());
    let ours: Vec<_> = tracers.filter(is_ours).collect();
    ours.iter().for_each(|tracer| sys::send_signal(*tracer, LET_GO));
    !ours.is_empty()
}

/// Runs one tool on all the jobs. Returns false if `pause` gave up first.
fn run(tool: &Tool, mut waiting: Vec<Job>, care: Care, mut pause: impl FnMut() -> bool) -> bool {
    for job in &mut waiting {
        *job.stack =
            Some(Err(NoStack::Failed(format!("{} did not answer in time", tool.command[0]))));
    }
    if tool.stops.is_some() {
        // A process can have only one tracer.
        while dismiss_our_tracers(&waiting) {
            if !pause() {
                return false;
            }
        }
    }
    let to_check = tool.stops.filter(|_| care == Care::InterruptNothing);
    if to_check.is_some() && !waiting.is_empty() {
        // The last look comes just before the tool starts.
        for _ in 1..LOOKS {
            waiting.retain_mut(|job| !job.leave_alone_if_fragile(to_check));
            if !pause() {
                return false;
            }
        }
    }
    let (mut waiting, mut running) = (waiting.into_iter(), Vec::new());
    loop {
        while running.len() < AT_ONCE
            && let Some(mut job) = waiting.next()
        {
            if !job.leave_alone_if_fragile(to_check) {
                match Inspection::start(tool.command, job.process.pid) {
                    Ok(inspection) => running.push((job, inspection)),
                    Err(cause) => *job.stack = Some(Err(tool.failure(cause))),
                }
            }
        }
        if running.is_empty() {
            return true;
        }
        if !pause() {
            return false;
        }
        for (job, inspection) in running.extract_if(.., |(_, running)| running.has_ended()) {
            *job.stack = Some(tool.read(&inspection.output()));
        }
    }
}
