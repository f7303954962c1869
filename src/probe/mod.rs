//! Asking a program a question, under a deadline and leaving nothing of it behind.

pub mod build;
pub mod cache;
pub mod elf;
pub mod mpi;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::base::exit::Exit;
use crate::process::{self, Front, Order, Signals, Tree, Watchdog};
use cache::{Answer, Failure};

const OUTPUT_LIMIT: usize = 1 << 20;

/// The program's standard output, if it exits 0. It inherits the variables and folder that
/// `prepare` sets; we do not.
pub fn run(argv: &[OsString], limit: Duration, prepare: impl FnOnce()) -> Answer {
    let not_started = |cause| Failure::Other(format!("could not be started: {cause}"));
    let signals = Signals::catch().map_err(not_started)?;
    let mut watchdog = Watchdog::start(&signals, |front| {
        prepare();
        let answer = collect(argv, limit, front, &signals);
        front.report(answer.unwrap_or_else(|cause| Err(not_started(cause))));
    })
    .map_err(not_started)?;
    let answer = watchdog.report();
    watchdog.finish(false);
    drop(watchdog);
    signals.hand_back();
    answer.unwrap_or_else(|| Err(Failure::Other("was killed".into())))
}

fn collect(
    argv: &[OsString],
    limit: Duration,
    front: &mut Front<Answer>,
    signals: &Signals,
) -> io::Result<Answer> {
    let (mut pipe, writer) = io::pipe()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let streams = [null.as_fd(), writer.as_fd(), null.as_fd()].map(Some);
    let mut tree = Tree::spawn(argv, streams, signals)?;
    let deadline = Instant::now() + limit;
    let (mut output, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
    // `writer` stays open, so the pipe is ready only when it holds something.
    let answer = loop {
        let mut fds = vec![PollFd::new(&pipe, PollFlags::IN)];
        fds.extend(front.interests());
        process::poll(
            &mut fds,
            Some(if tree.status().is_some() { Instant::now() } else { deadline }),
        );
        if !fds[0].revents().is_empty() && output.len() < OUTPUT_LIMIT {
            let length = pipe.read(&mut chunk)?;
            output.extend(&chunk[..length.min(OUTPUT_LIMIT - output.len())]);
            continue;
        }
        let is_cancelled = matches!(front.next_order(), Some(Order::Cancel(_)));
        match tree.status() {
            _ if output.len() == OUTPUT_LIMIT => break Ok(()),
            Some(Exit::SUCCESS) => break Ok(()),
            Some(status) => break Err(Failure::Other(format!("ended with {status}"))),
            None if is_cancelled => break Err(Failure::cancelled()),
            None if Instant::now() >= deadline => break Err(Failure::TimedOut),
            None => tree.reap(),
        };
    };
    process::kill_children(&[]);
    Ok(answer.map(|()| String::from_utf8_lossy(&output).into_owned()))
}
