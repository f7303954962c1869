//! The loopback port to which a rank's GoogleTest streams its events, which we copy to the roster.
//!
//! The rank's children connect too, as death tests and programs that run themselves again do.
//! So only one connection is heard at a time, and only if it is of this user.
//!
//! A short program may be over before we can ask whose its connection was. But between connecting
//! and its first event, GoogleTest creates the file that `STATUS_FILE` names, which no other user
//! can do. So a connection that closed before that file appeared was not the rank's, and once it has
//! appeared, one connection was.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::peer::Peer;
use crate::base::env::Env;
use crate::base::sys;
use crate::process;
use crate::roster::{Entry, GtestLaunch};

const STATUS_FILE: &str = "GTEST_SHARD_STATUS_FILE";
/// More than a process can have sent before we look at its connection.
const MOST_HELD: usize = 16 << 20;
/// How long the last events may take, while a child of the rank keeps the connection open.
const LAST_EVENTS: Duration = Duration::from_millis(100);

pub struct GtestPort {
    listener: TcpListener,
    callers: Vec<Caller>,
    events: PathBuf,
    status_file: PathBuf,
    has_heard_any: bool,
    /// What was sent by callers that were gone when we asked, and may have been the rank.
    unowned: Vec<Vec<u8>>,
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
    Ours,
    Heard,
    Unowned,
    Ignored,
}

impl GtestPort {
    /// Also tells the rank, through our variables.
    pub fn open(entry: &Entry) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?.to_string();
        sys::set_variable("GTEST_STREAM_RESULT_TO".as_ref(), address.as_ref());
        // A runner that names a file of its own expects GoogleTest to create it.
        let _ = Env::default().get(STATUS_FILE).map(File::create);
        let [events, status_file] =
            [GtestLaunch::EVENTS, GtestLaunch::STATUS].map(|kind| entry.path(kind));
        sys::set_variable(STATUS_FILE.as_ref(), status_file.as_ref());
        let (callers, unowned) = (Vec::new(), Vec::new());
        Ok(Self { listener, callers, events, status_file, has_heard_any: false, unowned })
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let callers = self.callers.iter().map(|caller| PollFd::new(&caller.socket, PollFlags::IN));
        callers.chain([PollFd::new(&self.listener, PollFlags::IN)])
    }

    pub fn serve(&mut self) {
        // In this order, so that a program which follows another does not find it still there.
        self.read_callers();
        while let Ok((socket, _)) = self.listener.accept() {
            let standing = match Peer::of(&socket) {
                Peer::ThisUser if self.is_taken() => Standing::Ignored,
                Peer::ThisUser => Standing::Ours,
                Peer::Gone if self.status_file.exists() => Standing::Unowned,
                // Hung up on, or idle connections could use up our descriptors.
                Peer::Gone | Peer::Stranger => continue,
            };
            if socket.set_nonblocking(true).is_ok() {
                self.callers.push(Caller { socket, standing, held: Vec::new(), has_left: false });
            }
            self.read_callers();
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
        // The rank has made one connection, so if there was only one, it is the rank's.
        if let ([events], false) = (&self.unowned[..], self.has_heard_any) {
            append(&self.events, events);
        }
    }

    fn is_taken(&self) -> bool {
        self.callers.iter().any(|caller| caller.standing == Standing::Heard)
    }

    fn read_callers(&mut self) {
        let mut is_taken = self.is_taken();
        for caller in &mut self.callers {
            caller.read();
            if caller.standing == Standing::Ours && has_event(&caller.held) {
                caller.standing = if is_taken { Standing::Ignored } else { Standing::Heard };
                (is_taken, self.has_heard_any) = (true, true);
            }
            match caller.standing {
                Standing::Heard => append(&self.events, &std::mem::take(&mut caller.held)),
                Standing::Unowned if caller.has_left && has_event(&caller.held) => {
                    self.unowned.push(std::mem::take(&mut caller.held));
                    // Two are as doubtful as any number.
                    self.unowned.truncate(2);
                }
                Standing::Ignored => caller.held.clear(),
                _ if caller.held.len() >= MOST_HELD => caller.standing = Standing::Ignored,
                _ => {}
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
fn append(file: &Path, events: &[u8]) {
    if !events.is_empty() {
        let file = File::options().create(true).append(true).open(file);
        let _ = file.and_then(|mut file| file.write_all(events));
    }
}
