//! Whether a process can be stopped for a moment without noticing.
//!
//! The kernel resumes most system calls after a debugger's stop. The others are fragile: they
//! fail with EINTR or return early: see "Interruption of system calls by stop signals" in signal(7).

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::process::table::Process;

/// Event loops that wait again after EINTR. Every rank of Open MPI has a thread in one of them.
const RETRYING_LIBRARIES: [&str; 6] =
    ["/libevent", "/libopen-pal.", "/libpmix.", "/libucs.", "/libfabric.", "/libuv."];

#[derive(Clone, Copy)]
pub enum Threads {
    Main,
    All,
}

/// The fragile call that one of these threads is blocked in, if any.
pub fn fragile_call(process: &Process, threads: Threads) -> Option<&'static str> {
    let Ok(main) = fs::read_to_string(process.path("syscall")?) else {
        return process.is_still_alive().then_some("a call that /proc does not show");
    };
    let in_main = Call::parse(&main).and_then(|call| call.name_if_fragile(process));
    match threads {
        Threads::Main => in_main,
        Threads::All => in_main.or_else(|| fragile_call_of_any_thread(process)),
    }
}

fn fragile_call_of_any_thread(process: &Process) -> Option<&'static str> {
    fs::read_dir(process.path("task")?).ok()?.flatten().find_map(|thread| {
        let call = Call::parse(&fs::read_to_string(thread.path().join("syscall")).ok()?)?;
        let name = call.name_if_fragile(process)?;
        let will_retry = call
            .caller(process)
            .is_some_and(|file| RETRYING_LIBRARIES.iter().any(|library| file.contains(library)));
        (!will_retry).then_some(name)
    })
}

struct Call {
    number: libc::c_long,
    arguments: [u64; 6],
    stack_pointer: u64,
}

impl Call {
    /// Reads a line of proc_pid_syscall(5). `None` if the thread is blocked in no call.
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let values: Vec<_> =
            words.filter_map(|word| hexadecimal(word.strip_prefix("0x")?)).collect();
        Some(Self { number, arguments: *values.first_chunk()?, stack_pointer: *values.get(6)? })
    }

    fn name_if_fragile(&self, process: &Process) -> Option<&'static str> {
        let [fd, _, third, fourth, ..] = self.arguments;
        let times_out = |direction| may_time_out(process, fd, direction);
        let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        // A write that has moved some of its bytes returns their number.
        let may_be_half_done = third > libc::PIPE_BUF as u64;
        let (name, is_fragile) = match self.number {
            #[cfg(not(any(
                target_arch = "aarch64",
                target_arch = "riscv64",
                target_arch = "loongarch64"
            )))]
            libc::SYS_epoll_wait => ("epoll_wait", true),
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => ("epoll_wait", true),
            #[cfg(not(any(target_arch = "powerpc64", target_arch = "s390x")))]
            libc::SYS_semop | libc::SYS_semtimedop => ("semop", true),
            libc::SYS_rt_sigtimedwait => ("sigtimedwait", true),
            libc::SYS_io_getevents => ("io_getevents", true),
            libc::SYS_io_uring_enter => ("io_uring_enter", true),
            #[cfg(not(target_arch = "s390x"))]
            libc::SYS_accept => ("accept", times_out(Timeout::Recv)),
            libc::SYS_accept4 => ("accept", times_out(Timeout::Recv)),
            libc::SYS_connect => ("connect", times_out(Timeout::Send)),
            libc::SYS_read | libc::SYS_readv | libc::SYS_preadv2 | libc::SYS_splice => {
                ("read", times_out(Timeout::Recv))
            }
            libc::SYS_recvfrom => ("recv", waits_for_all(fourth) || times_out(Timeout::Recv)),
            libc::SYS_recvmsg => ("recv", waits_for_all(third) || times_out(Timeout::Recv)),
            libc::SYS_recvmmsg => ("recv", true),
            libc::SYS_write => ("write", may_be_half_done || times_out(Timeout::Send)),
            libc::SYS_sendto => ("send", may_be_half_done || times_out(Timeout::Send)),
            libc::SYS_writev | libc::SYS_pwritev2 => ("write", true),
            libc::SYS_sendmsg | libc::SYS_sendmmsg => ("send", true),
            _ => return None,
        };
        is_fragile.then_some(name)
    }

    /// The file whose code made the call: the first one, other than libc, that the stack points to.
    fn caller(&self, process: &Process) -> Option<String> {
        let mut top = [0; 256];
        File::open(process.path("mem")?).ok()?.read_exact_at(&mut top, self.stack_pointer).ok()?;
        let maps = String::from_utf8_lossy(&process.file("maps")).into_owned();
        let addresses = top.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let mut files = addresses.filter_map(|address| code_at(address, &maps));
        files.find(|file| !file.contains("/libc.so") && !file.contains("/libc-")).map(String::from)
    }
}

/// Whether `fd` is a socket with a timeout, or one that we may not examine.
fn may_time_out(process: &Process, fd: u64, direction: Timeout) -> bool {
    let target = process.path(&format!("fd/{fd}")).and_then(|link| link.read_link().ok());
    if !target.is_some_and(|target| target.to_string_lossy().starts_with("socket:")) {
        return false;
    }
    let timeout = pidfd_open(process.pid, PidfdFlags::empty())
        .and_then(|pidfd| pidfd_getfd(pidfd, fd as i32, PidfdGetfdFlags::empty()))
        .and_then(|socket| socket_timeout(socket, direction));
    timeout != Ok(None)
}

/// The file whose code lies at `address`, by the lines of proc_pid_maps(5).
fn code_at(address: u64, maps: &str) -> Option<&str> {
    maps.lines().find_map(|line| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let is_here = (hexadecimal(start)?..hexadecimal(end)?).contains(&address);
        (is_here && rest.starts_with("r-x")).then(|| rest.rsplit(' ').next())?
    })
}

fn hexadecimal(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}
