//! Every unsafe block: the system calls that neither `std` nor `rustix` wraps safely.
//!
//! rankshim never starts a thread. `fork`, `spawn` and `set_variable` rely on that.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::io;
use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::time::Duration;

use rustix::process::{PTracer, Pid, Signal, Uid};

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Ends the process without running destructors or flushing anything.
pub fn exit(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

/// Returns the child's id in the parent and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: there is no other thread whose locks the child could inherit.
    check(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// `None` if the group's leader is outside our PID namespace, which `rustix` takes for impossible.
pub fn process_group() -> Option<Pid> {
    // SAFETY: `getpgrp` has no preconditions.
    Pid::from_raw(unsafe { libc::getpgrp() })
}

/// As `process_group`, for the session.
pub fn session() -> Option<Pid> {
    // SAFETY: `getsid` has no preconditions, and cannot fail for the caller itself.
    Pid::from_raw(unsafe { libc::getsid(0) })
}

/// The user at the other end of a local socket, and the process if it is in our PID namespace.
pub fn peer(socket: BorrowedFd) -> io::Result<(Uid, Option<Pid>)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut size) = (socket.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes.
    check(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    })?;
    Ok((Uid::from_raw(peer.uid), Pid::from_raw(peer.pid)))
}

/// Closes a descriptor above stderr if this process inherited it, and leaves alone any of our own.
pub fn close_if_inherited(fd: c_int) {
    // SAFETY: all that we open is marked close-on-exec, so nothing here owns an unmarked one.
    unsafe {
        if fd > libc::STDERR_FILENO && libc::fcntl(fd, libc::F_GETFD) == 0 {
            libc::close(fd);
        }
    }
}

pub fn set_variable(name: &OsStr, value: &OsStr) {
    // SAFETY: there is no other thread that could be reading the environment.
    unsafe { std::env::set_var(name, value) }
}

pub fn remove_variable(name: &OsStr) {
    // SAFETY: as for `set_variable`.
    unsafe { std::env::remove_var(name) }
}

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: all zeros is the empty set, and `sigaddset` checks the number it is given.
        unsafe {
            let mut set = mem::zeroed();
            for signal in signals {
                libc::sigaddset(&mut set, signal);
            }
            Self(set)
        }
    }

    /// SIGKILL and SIGSTOP are in it, but can be neither blocked nor read.
    pub fn all() -> Self {
        let mut set = Self::of([]);
        // SAFETY: the pointer is to an initialised set.
        unsafe { libc::sigfillset(&mut set.0) };
        set
    }

    fn apply(&self, how: c_int) -> Self {
        let mut before = Self::of([]);
        // SAFETY: both pointers are to initialised sets.
        unsafe { libc::sigprocmask(how, &self.0, &mut before.0) };
        before
    }

    /// Blocks these signals and returns the mask that was in force.
    pub fn block(&self) -> Self {
        self.apply(libc::SIG_BLOCK)
    }

    pub fn unblock(&self) {
        self.apply(libc::SIG_UNBLOCK);
    }

    /// Makes this the whole mask.
    pub fn restore(&self) {
        self.apply(libc::SIG_SETMASK);
    }

    /// A descriptor for [`read_signal`]. After a fork it yields the signals of whoever reads it.
    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        // SAFETY: the set is initialised, and the new descriptor has no other owner.
        unsafe {
            let fd = check(libc::signalfd(-1, &self.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }
}

#[derive(Clone, Copy)]
pub enum Sender {
    /// On behalf of a terminal, for the signals that concern us.
    Kernel,
    /// `None` if it is outside our PID namespace.
    Process(Option<Pid>),
}

/// The next pending signal.
pub fn read_signal(fd: BorrowedFd) -> Option<(c_int, Sender)> {
    // SAFETY: the structure is plain integers, and `read` is given its exact size.
    let (read, info) = unsafe {
        let mut info: libc::signalfd_siginfo = mem::zeroed();
        (libc::read(fd.as_raw_fd(), (&raw mut info).cast(), size_of_val(&info)), info)
    };
    let sender = match info.ssi_code {
        libc::SI_KERNEL => Sender::Kernel,
        _ => Sender::Process(Pid::from_raw(info.ssi_pid as i32)),
    };
    (read > 0).then_some((info.ssi_signo as c_int, sender))
}

pub enum Disposition {
    Default,
    /// Fails the system call in progress and does nothing else. Unlike ignoring a signal, this
    /// does not pass to a program that we start.
    Interrupt,
}

pub fn set_disposition(signal: c_int, disposition: Disposition) {
    extern "C" fn do_nothing(_: c_int) {}
    // SAFETY: all zeros is a valid `sigaction`, and an empty handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = match disposition {
            Disposition::Default => libc::SIG_DFL,
            Disposition::Interrupt => do_nothing as extern "C" fn(c_int) as usize,
        };
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, which the call only fills in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Sends any signal, real-time ones too.
pub fn send_signal(pid: Pid, signal: c_int) {
    // SAFETY: `kill` checks its arguments.
    unsafe { libc::kill(pid.as_raw_pid(), signal) };
}

pub fn signal_thread(process: Pid, thread: Pid, signal: c_int) {
    // SAFETY: `tgkill` checks its arguments.
    unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw_pid(), thread.as_raw_pid(), signal) };
}

pub fn raise(signal: c_int) {
    send_signal(rustix::process::getpid(), signal);
}

/// Runs a blocking system call, which returns early once `limit` has passed. SIGALRM must be
/// unblocked and set to [`Disposition::Interrupt`].
pub fn interrupt_after<T>(limit: Duration, call: impl FnOnce() -> T) -> T {
    let set_timer = |period: Duration| {
        let period =
            libc::timeval { tv_sec: period.as_secs() as _, tv_usec: period.subsec_micros() as _ };
        // It repeats, in case it first fires before the call has begun to block.
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the pointer is to an initialised timer; the old value is not asked for.
        unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) };
    };
    set_timer(limit);
    let result = call();
    set_timer(Duration::ZERO);
    result
}

pub struct Spawn<'a> {
    /// Looked for on PATH unless it has a slash.
    pub file: &'a OsStr,
    pub argv: &'a [OsString],
    /// What to put in place of descriptors 0, 1 and 2.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    pub group: Option<Pid>,
    pub mask: SignalSet,
    /// What it is sent should this process die first.
    pub orphan_signal: Signal,
}

/// Starts a program as a shell would.
///
/// `posix_spawn` will not do: glibc's leaves two signals ignored in the child, refuses a script
/// without `#!`, and spends over a hundred system calls on resetting handlers.
pub fn spawn(spawn: &Spawn) -> io::Result<Pid> {
    spawn_for_debugger(spawn, None)
}

/// Under Yama, only a process that the program has named, or a descendant of that `debugger`, may
/// attach to it.
pub fn spawn_for_debugger(spawn: &Spawn, debugger: Option<Pid>) -> io::Result<Pid> {
    struct Shared<'a> {
        spawn: &'a Spawn<'a>,
        debugger: Option<Pid>,
        file: CString,
        argv: Vec<*const c_char>,
        error: Option<io::Error>,
    }

    extern "C" fn child(shared: *mut c_void) -> c_int {
        // SAFETY: the parent is suspended until we exec or exit, so nothing else touches `shared`,
        // whose `argv` is a null-terminated array of C strings. Nothing here allocates.
        unsafe {
            let shared = &mut *shared.cast::<Shared>();
            for (target, stream) in (0..).zip(shared.spawn.streams) {
                if let Some(stream) = stream {
                    libc::dup2(stream.as_raw_fd(), target);
                }
            }
            if let Some(group) = shared.spawn.group {
                let _ = rustix::process::setpgid(None, Some(group));
            }
            let _ =
                rustix::process::set_parent_process_death_signal(Some(shared.spawn.orphan_signal));
            if let Some(debugger) = shared.debugger {
                let _ = rustix::process::set_ptracer(PTracer::ProcessID(debugger));
            }
            shared.spawn.mask.restore();
            libc::execvp(shared.file.as_ptr(), shared.argv.as_ptr());
            shared.error = Some(io::Error::last_os_error());
            libc::_exit(127)
        }
    }

    let words = spawn.argv.iter().map(|word| CString::new(word.as_bytes()));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let argv = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    let mut shared =
        Shared { spawn, debugger, file: CString::new(spawn.file.as_bytes())?, argv, error: None };
    // `execvp` keeps a path on the stack and, for a script, a copy of `argv`.
    let mut stack = Vec::<MaybeUninit<u128>>::with_capacity(4096 + words.len());
    // SAFETY: the stack is aligned and unused, and like `shared` it outlives the child's use of
    // it, because CLONE_VFORK returns only after the exec or exit.
    let pid = check(unsafe {
        libc::clone(
            child,
            stack.as_mut_ptr().add(stack.capacity()).cast(),
            libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD,
            (&raw mut shared).cast(),
        )
    })?;
    let pid = Pid::from_raw(pid).expect("clone gives the parent a positive id");
    match shared.error {
        None => Ok(pid),
        Some(error) => {
            let _ = rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty());
            Err(error)
        }
    }
}

/// The requests of ptrace(2) that touch no memory. A number is the signal to deliver, or 0.
pub enum Trace {
    /// Begins to trace the thread, and all threads and processes that it goes on to start.
    Seize,
    Continue(c_int),
    /// Leaves the thread stopped until job control wakes it.
    Listen,
    Detach(c_int),
}

pub fn trace(thread: Pid, request: Trace) -> io::Result<()> {
    const FOLLOW_ALL: c_int = libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC;
    let (request, data) = match request {
        Trace::Seize => (libc::PTRACE_SEIZE, FOLLOW_ALL),
        Trace::Continue(signal) => (libc::PTRACE_CONT, signal),
        Trace::Listen => (libc::PTRACE_LISTEN, 0),
        Trace::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: these requests take no address, and their data is a number.
    let result = unsafe { libc::ptrace(request, thread.as_raw_pid(), 0usize, data as usize) };
    check(result as c_int).map(drop)
}

fn range_lock(
    fd: BorrowedFd,
    command: c_int,
    kind: c_int,
    bytes: Range<i64>,
) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid `flock`, and the lock commands take a pointer to one.
    unsafe {
        let mut lock: libc::flock = mem::zeroed();
        lock.l_type = kind as _;
        lock.l_start = bytes.start;
        lock.l_len = bytes.end - bytes.start;
        check(libc::fcntl(fd.as_raw_fd(), command, &mut lock))?;
        Ok(lock)
    }
}

/// Takes a shared lock that lasts until the last copy of `fd`, in any process, is closed.
pub fn lock_range(fd: BorrowedFd, bytes: Range<i64>) -> io::Result<()> {
    range_lock(fd, libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
}

pub fn unlock_range(fd: BorrowedFd, bytes: Range<i64>) -> io::Result<()> {
    range_lock(fd, libc::F_OFD_SETLK, libc::F_UNLCK, bytes).map(drop)
}

/// Some lock of another holder that overlaps `bytes`, which must not be empty.
pub fn find_lock(fd: BorrowedFd, bytes: Range<i64>) -> io::Result<Option<Range<i64>>> {
    let lock = range_lock(fd, libc::F_OFD_GETLK, libc::F_WRLCK, bytes)?;
    let end = if lock.l_len == 0 { i64::MAX } else { lock.l_start.saturating_add(lock.l_len) };
    Ok((c_int::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_start..end))
}
