//! Many cases on one launch: the service that the pytest plugin drives.
//!
//! pytest starts one `rankshim --serve` with a socket for its standard input, and asks it to run
//! each test. The service is the front process of every launch. Each rank connects to it, and
//! reports how its part of a case went; the verdict, retry, log and record are made here.

mod attempt;
pub mod gtest;
mod launch;
mod messages;
mod parts;
mod pool;
mod ranks;
mod runner;
mod service;
mod session;
mod transcript;
mod wear;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use launch::Host;
use messages::{Bytes, Opening, Reply, Session, Spec};
use rustix::event::{PollFd, PollFlags};
use serde::de::DeserializeOwned;
use service::Service;

use crate::base::channel::Channel;
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::base::exit::Exit;
use crate::command::rank;
use crate::plan::Site;
use crate::process::{self, Signals};
use crate::run;

pub fn serve(site: &Site) -> Result<Exit> {
    let mut pytest = Channel::new(take_standard_input().map_err(cannot_serve)?);
    let Some(Opening { session, command }) = next_message(&mut pytest, None)? else {
        return Err(Error::Usage("--serve is for the pytest plugin".into()));
    };
    if let Some((spec, argv)) = command {
        return run_command(&session, &spec, argv, site, &pytest);
    }
    let mut pytest = pytest.hearing();
    let mut signals = Signals::catch().map_err(cannot_serve)?;
    signals.needs_parent = true;
    let failures = Cell::new(0);
    let host = Host { machine: &site.machine, signals: &signals, failures: &failures };
    let mut service = Service::new(session, site, host);
    pytest.send(&Reply::Opened { outer_ranks: rank::enclosing_job_size(&Env::default()) });
    while let Some(request) = next_message(&mut pytest, Some(&signals))? {
        if let Err(cause) = service.answer(request, &pytest) {
            pytest.send(&Reply::Refused(cause.to_string()));
        }
    }
    Ok(signals.cancellation().map_or(Exit::SUCCESS, Exit::Signal))
}

/// For the `rankshim` fixture.
fn run_command(
    session: &Session,
    spec: &Spec,
    argv: Vec<Bytes>,
    site: &Site,
    pytest: &Channel<Opening, Reply>,
) -> Result<Exit> {
    if argv.is_empty() {
        return Err(Error::Usage("no command given".into()));
    }
    let test = spec.test(argv.into_iter().map(|word| word.0).collect(), &session.options()?)?;
    let outcome = run::only_test(&test, site);
    pytest.send(&Reply::Exited { verdict: outcome.verdict, reason: outcome.reason });
    Ok(outcome.exit)
}

/// Leaves `/dev/null` in its place, for what we start.
fn take_standard_input() -> io::Result<UnixStream> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket.into())
}

/// Waits for a message. `None` once pytest has gone, or we are cancelled.
fn next_message<In: DeserializeOwned>(
    pytest: &mut Channel<In, Reply>,
    signals: Option<&Signals>,
) -> Result<Option<In>> {
    while signals.is_none_or(|signals| signals.check().is_ok()) && !pytest.is_closed() {
        if let Some(message) = pytest.receive() {
            return message.map(Some).map_err(|cause| cannot_serve(cause.into()));
        }
        let fds = [pytest.as_fd()].into_iter().chain(signals.map(AsFd::as_fd));
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        if !pytest.is_closed() {
            process::poll(&mut fds, None);
        }
    }
    Ok(None)
}

fn cannot_serve(cause: io::Error) -> Error {
    Error::io("serve pytest on", "standard input", cause)
}
