//! The frames of one stopped thread, with file and line, from gdb or eu-stack.

use std::collections::VecDeque;
use std::fmt;

use rustix::process::Pid;

use crate::base::env::Env;
use crate::base::text;
use crate::supervise::hang::stacks::{Inspection, complaint_in};

const DEEPEST: usize = 24;

struct Tool {
    /// The thread's id goes last.
    command: &'static [&'static str],
    read: fn(&str) -> Vec<Frame<'_>>,
}

/// Best first.
#[rustfmt::skip]
const TOOLS: [Tool; 2] = [
    Tool {
        command: &[
            "gdb", "-nx", "-batch",
            "-iex", "set auto-load python-scripts off",
            "-ex", "set print frame-info location-and-address",
            "-ex", "set print frame-arguments presence",
            "-ex", "backtrace 100",
            "-p",
        ],
        read: read_gdb,
    },
    Tool { command: &["eu-stack", "-1", "-i", "-m", "-s", "-n", "100", "-p"], read: read_eu_stack },
];

pub struct Frame<'a> {
    address: Option<u64>,
    function: &'a str,
    /// File and line, or else the library.
    place: Option<&'a str>,
}

impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let function = if self.function.is_empty() { "??" } else { self.function };
        f.write_str(&text::excerpt(function, 100))?;
        self.place.map_or(Ok(()), |place| write!(f, " ({})", text::excerpt(place, 200)))
    }
}

pub fn has_tool() -> bool {
    installed_tools().next().is_some()
}

fn installed_tools() -> impl Iterator<Item = &'static Tool> {
    TOOLS.iter().filter(|tool| Env::default().find_program(tool.command[0]).is_some())
}

/// One line a frame, or why there are none. `handled_at` are the addresses of faults that went to a
/// handler. `pause` waits a moment, and returns false to give up.
pub fn take(
    thread: Pid,
    handled_at: &VecDeque<u64>,
    mut pause: impl FnMut() -> bool,
) -> Result<Vec<String>, String> {
    let mut failure = String::new();
    for tool in installed_tools() {
        let name = tool.command[0];
        let mut inspection =
            Inspection::start(tool.command, thread).map_err(|cause| format!("{name}: {cause}"))?;
        while !inspection.has_ended() {
            if !pause() {
                return Err(format!("{name} did not answer in time"));
            }
        }
        let output = inspection.output();
        let frames = (tool.read)(&output);
        if !frames.is_empty() {
            return Ok(describe(without_handler(&frames, handled_at)));
        }
        failure = format!("{name}: {}", complaint_in(&output));
    }
    Err(failure)
}

fn without_handler<'a>(frames: &'a [Frame], handled_at: &VecDeque<u64>) -> &'a [Frame<'a>] {
    let is_fault = |frame: &Frame| frame.address.is_some_and(|at| handled_at.contains(&at));
    let Some(outermost) = frames.iter().rposition(is_fault) else { return frames };
    // Calls that were inlined share the address.
    let is_elsewhere = |frame: &Frame| frame.address != frames[outermost].address;
    &frames[frames[..outermost].iter().rposition(is_elsewhere).map_or(0, |inner| inner + 1)..]
}

fn describe(frames: &[Frame]) -> Vec<String> {
    let main = frames.iter().position(|frame| frame.function == "main");
    let frames = main.map_or(frames, |main| &frames[..=main]);
    let more = (frames.len() > DEEPEST).then(|| "...".into());
    frames.iter().take(DEEPEST).map(Frame::to_string).chain(more).collect()
}

/// The address and the rest of a line such as `#1  0x00007f3c rest`.
fn split_frame(line: &str) -> Option<(Option<u64>, &str)> {
    let rest = line.strip_prefix('#')?.split_once(' ')?.1.trim_start();
    let Some(rest) = rest.strip_prefix("0x") else { return Some((None, rest)) };
    let (address, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    Some((u64::from_str_radix(address, 16).ok(), rest))
}

/// `#1  0x00007f3c in fill (...) at ring.c:12`, or `… in pause () from /lib/libc.so.6`
fn read_gdb(output: &str) -> Vec<Frame<'_>> {
    let mut frames = Vec::new();
    for (address, rest) in output.lines().filter_map(split_frame) {
        let call = rest.strip_prefix("in ").unwrap_or(rest);
        let placed = call.rsplit_once(") at ").or_else(|| call.rsplit_once(") from "));
        let (call, place) = placed.map_or((call, None), |(call, place)| (call, Some(place)));
        let function = call.rsplit_once(" (").map_or(call, |(function, _)| function);
        frames.push(Frame { address, function, place });
    }
    frames
}

/// `#1  0x00007f3c fill - /src/ring`, and under it `    /src/ring.c:12:3` if that is known.
fn read_eu_stack(output: &str) -> Vec<Frame<'_>> {
    let mut frames = Vec::<Frame>::new();
    for line in output.lines() {
        if let Some((address, rest)) = split_frame(line) {
            let (function, library) = rest.rsplit_once("- ").unzip();
            frames.push(Frame {
                address,
                function: function.unwrap_or(rest).trim(),
                place: library,
            });
        } else if let (Some(source), Some(frame)) = (line.strip_prefix("    "), frames.last_mut()) {
            frame.place = Some(source);
        }
    }
    frames
}
