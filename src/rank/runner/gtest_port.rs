//! The loopback port to which a rank's GoogleTest streams its events, which we copy to the roster.
//!
//! The rank's children connect too, as death tests and programs that run themselves again do.
//! So only one connection is heard at a time, and only if it is of this user.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::gtest_gate::Gate;
use super::peer::is_this_users;
use crate::base::sys;
use crate::process;
use crate::roster::{Entry, GtestLaunch};

/// More than a process can have sent before we look at its connection.
const MOST_HELD: usize = 16 << 20;
/// How long the last events may take, while a child of the rank keeps the connection open.
const LAST_EVENTS: Duration = Duration::from_millis(100);

pub struct GtestPort {
    listener: TcpListener,
    callers: Vec<Caller>,
    events: PathBuf,
    /// `None` where the roster's file system has no FIFOs.
    gate: Option<Gate>,
}

struct Caller {
    socket: TcpStream,
    standing: Standing,
    held: Vec<u8>,
    has_left: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// It has sent no event yet. A death test's child never does.
    Silent,
    Heard,
    Ignored,
}

impl GtestPort {
    /// Also tells the rank, through our variables.
    pub fn open(entry: &Entry) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?.to_string();
        sys::set_variable("GTEST_STREAM_RESULT_TO".as_ref(), address.as_ref());
        let events = entry.path(GtestLaunch::EVENTS);
        Ok(Self { listener, callers: vec![], events, gate: Gate::new(entry).ok() })
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let callers = self.callers.iter().map(|caller| PollFd::new(&caller.socket, PollFlags::IN));
        let gate = self.gate.iter().map(|gate| PollFd::new(gate, PollFlags::IN));
        callers.chain(gate).chain([PollFd::new(&self.listener, PollFlags::IN)])
    }

    pub fn serve(&mut self) {
        // In this order, so that a program which follows another does not find it still there.
        self.read_callers();
        while let Ok((socket, _)) = self.listener.accept() {
            // Another user is hung up on, or idle connections could use up our descriptors.
            if is_this_users(&socket) && socket.set_nonblocking(true).is_ok() {
                let standing = if self.is_taken() { Standing::Ignored } else { Standing::Silent };
                self.callers.push(Caller { socket, standing, held: Vec::new(), has_left: false });
            }
            self.read_callers();
        }
        if let Some(gate) = &mut self.gate {
            gate.set(!self.callers.is_empty());
        }
    }

    /// Takes the last events of a rank that has ended.
    pub fn close(mut self) {
        let give_up = Instant::now() + LAST_EVENTS;
        self.serve();
        while self.is_taken() && Instant::now() < give_up {
            process::poll(&mut self.interests().collect::<Vec<_>>(), Some(give_up));
            self.serve();
        }
    }

    fn is_taken(&self) -> bool {
        self.callers.iter().any(|caller| caller.standing == Standing::Heard)
    }

    fn read_callers(&mut self) {
        let mut is_taken = self.is_taken();
        for caller in &mut self.callers {
            caller.read();
            if caller.standing == Standing::Silent && has_event(&caller.held) {
                caller.standing = if is_taken { Standing::Ignored } else { Standing::Heard };
                is_taken = true;
            }
            match caller.standing {
                Standing::Heard => append(&self.events, &std::mem::take(&mut caller.held)),
                Standing::Ignored => caller.held.clear(),
                _ if caller.held.len() >= MOST_HELD => caller.standing = Standing::Ignored,
                Standing::Silent => {}
            }
        }
        self.callers.retain(|caller| !caller.has_left);
    }
}

impl Caller {
    fn read(&mut self) {
        self.has_left = match (&self.socket).take(MOST_HELD as u64).read_to_end(&mut self.held) {
            Ok(length) => length < MOST_HELD,
            Err(cause) => cause.kind() != ErrorKind::WouldBlock,
        };
    }
}

fn has_event(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"\nevent=").is_some()
}

/// The file is closed each time, since only that makes NFS show the events to other hosts.
fn append(file: &PathBuf, events: &[u8]) {
    if !events.is_empty() {
        let file = File::options().create(true).append(true).open(file);
        let _ = file.and_then(|mut file| file.write_all(events));
    }
}
