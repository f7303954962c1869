//! rankshim by hand: an interactive bash on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::{MPIS, Sandbox, await_that};

struct Terminal {
    master: File,
    screen: String,
    shell: Child,
}

impl Terminal {
    fn open(sandbox: &Sandbox) -> Self {
        let master =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        let slave = || {
            pty::ioctl_tiocgptpeer(
                &master,
                OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
            )
            .unwrap()
        };
        let mut shell = sandbox.command("setsid");
        shell
            .args(["--ctty", "env", "--default-signal", "bash", "--norc", "--noediting", "-i"])
            .env("PS1", "prompt> ");
        let shell = shell.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        Self { master: master.into(), screen: String::new(), shell }
    }

    /// Types `keys`, waits for `text`, and forgets the screen up to it.
    #[track_caller]
    fn answers(&mut self, keys: &str, text: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        await_that(text, || {
            let _ = self.master.read_to_string(&mut self.screen);
            self.screen.contains(text)
        });
        self.screen = self.screen.split_once(text).unwrap().1.into();
    }

    fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(&self.master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    fn has_mode(&self, mode: LocalModes) -> bool {
        tcgetattr(&self.master).unwrap().local_modes.contains(mode)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.shell.kill(), self.shell.wait());
    }
}

#[test]
fn stdin_ctrl_z_fg_and_ctrl_c_work() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox);
    terminal.answers("stty tostop; rankshim t sed -u s/ping/pong/\n", "Test: t");
    terminal.answers("ping 1\n", "pong 1");
    terminal.answers("\x1a", "Stopped");
    terminal.answers("fg\n", "s/ping/pong/");
    terminal.answers("ping 2\n", "pong 2");
    terminal.answers("\x03", "prompt> ");
    terminal.answers("echo status $?\n", "status 130");
    assert_eq!(sandbox.verdict("t"), "cancelled");
}

#[test]
fn ctrl_c_is_not_repeated_to_the_launcher_and_a_second_kills() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "bin/mpirun",
        "trap 'echo got >> signals; echo heard' INT TERM; echo ready; while :; do sleep 0.01; done",
    );
    let mut terminal = Terminal::open(&sandbox);
    terminal.answers("rankshim --kill-after 1h t mpirun a\n", "ready");
    terminal.answers("\x03", "heard");
    // Time enough for a wrong second signal to arrive.
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(sandbox.read("signals"), "got\n");
    terminal.answers("\x03", "cancelled by SIGINT");
}

#[test]
fn a_debugger_gets_the_terminal_and_no_deadline() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox);
    terminal.answers("TERM=dumb rankshim --timeout 0.01 t gdb -q -nx --args true\n", "(gdb)");
    terminal.answers("shell test -t 1 && echo on a ter''minal\n", "on a terminal");
    terminal.answers("", "(gdb)");
    terminal.answers("\x03", "Quit");
    terminal.answers("quit\n", "prompt> ");
    assert_eq!(sandbox.verdict("t"), "passed");
}

/// The log without the command at its head.
fn logged(sandbox: &Sandbox) -> String {
    sandbox.read("t.log").split_once('\n').unwrap().1.into()
}

#[test]
fn a_line_printed_before_a_crash_is_shown_and_logged() {
    let sandbox = Sandbox::new();
    sandbox
        .write("crash.c", "#include <stdio.h>\nint main() { puts(\"so far\"); __builtin_trap(); }");
    sandbox.sh("cc -o crash crash.c").exits(0);
    let mut terminal = Terminal::open(&sandbox);
    for flags in ["", "--quiet"] {
        terminal.answers(&format!("rankshim {flags} t ./crash\n"), "so far\r\n");
        terminal.answers("", "prompt> ");
        assert_eq!(logged(&sandbox), "so far\n");
    }
}

#[test]
fn each_stream_is_a_terminal_only_if_ours_is() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "which",
        "[ -t 1 ] && out=out; [ -t 2 ] && err=err; echo \"[$out$err]\" > /dev/tty",
    );
    let mut terminal = Terminal::open(&sandbox);
    terminal.answers("rankshim t ./which\n", "[outerr]");
    terminal.answers("rankshim t ./which > file\n", "[err]");
    terminal.answers("rankshim t ./which 2> file\n", "[out]");
    terminal.answers("rankshim t ./which 2>&1 | cat\n", "[]");
}

#[test]
fn the_log_and_the_rules_get_every_byte_as_it_was_written() {
    let mut sandbox = Sandbox::new();
    sandbox.rules("[[rule]]\nfail_on_output = '^last$'");
    let lines = (0..30_000).map(|number| format!("{number}{}\n", "\r".repeat(number % 3)));
    let data = lines.collect::<String>() + "last\n";
    sandbox.write("data", &data);
    let mut terminal = Terminal::open(&sandbox);
    for _ in 0..5 {
        terminal.answers("rankshim t cat data; echo status $?\n", "\n29997\r\n29998\r\r\n");
        terminal.answers("", "status 1");
        assert!(logged(&sandbox) == data);
    }
}

#[test]
fn the_window_size_is_passed_on() {
    let sandbox = Sandbox::new();
    sandbox
        .script("size", "trap 'stty size <&1' WINCH; stty size <&1; while :; do sleep 0.01; done");
    let mut terminal = Terminal::open(&sandbox);
    terminal.resize(31, 97);
    terminal.answers("rankshim t ./size\n", "31 97");
    terminal.resize(45, 133);
    terminal.answers("", "45 133");
}

#[test]
fn modes_set_through_stdout_reach_the_keyboard_and_outlast_ctrl_z() {
    let sandbox = Sandbox::new();
    sandbox
        .script("key", "stty -icanon -echo <&1; echo \"got $(head -c 1)\"; stty icanon echo <&1");
    let mut terminal = Terminal::open(&sandbox);
    terminal.answers("rankshim t ./key\n", "Test: t");
    await_that("the test's modes", || !terminal.has_mode(LocalModes::ICANON));
    // Until the reader itself has stopped, it could take a key that is meant for the shell.
    let reader_is = |state: &str| {
        let mut readers =
            sandbox.survivors().into_iter().filter(|(_, words)| words.starts_with("head"));
        readers.any(|(pid, _)| sandbox.read(format!("/proc/{pid}/stat")).contains(state))
    };
    await_that("the reader", || reader_is(") S "));
    terminal.answers("\x1a", "Stopped");
    await_that("the reader to stop", || reader_is(") T "));
    terminal.answers("sleep 0.5; echo sl''ept\n", "slept");
    assert!(terminal.has_mode(LocalModes::ICANON));
    terminal.answers("fg\n", "./key");
    await_that("the test's modes again", || !terminal.has_mode(LocalModes::ICANON));
    terminal.answers("x", "got x");
    terminal.answers("", "prompt> ");
    assert!(terminal.has_mode(LocalModes::ICANON | LocalModes::ECHO));
}

#[test]
fn a_rank_can_prompt_and_be_interrupted() {
    for mpi in MPIS {
        let sandbox = Sandbox::new();
        sandbox.script("ask", "printf 'name? '; read name; echo \"hello $name\"; sleep 1000");
        let mut terminal = Terminal::open(&sandbox);
        terminal.answers(&format!("rankshim t mpirun.{mpi} -n 1 ./ask\n"), "name? ");
        terminal.answers("you\n", "hello you");
        terminal.answers("\x03", "cancelled by SIGINT");
        assert!(logged(&sandbox).starts_with("name? hello you\n"));
    }
}

#[test]
fn pipes_serve_where_no_pseudo_terminal_can_be_had() {
    let sandbox = Sandbox::new();
    sandbox.script("test", "[ -p /dev/stdout ] && echo on a pipe");
    sandbox.script("confined", "mount --bind /dev/null /dev/ptmx && exec rankshim t ./test");
    let mut terminal = Terminal::open(&sandbox);
    terminal.answers("unshare -Urm ./confined\n", "on a pipe");
    terminal.answers("", "prompt> ");
}

#[test]
fn keys_go_to_whichever_of_stdin_and_stderr_is_read() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "pager",
        "stty -icanon -echo <&2; echo ready; echo \"got $(head -c 1 <&2)\"; stty icanon echo <&2",
    );
    sandbox.script("late", "sleep 0.5; read line; echo \"got $line\"");
    let mut terminal = Terminal::open(&sandbox);
    terminal.answers("rankshim t ./pager\n", "ready");
    terminal.answers("q", "got q");
    terminal.answers("", "prompt> ");
    terminal.answers("rankshim t ./late\ntyped ahead\n", "got typed ahead");
}
