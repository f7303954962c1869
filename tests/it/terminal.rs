//! rankshim by hand: an interactive bash on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{self, OpenptFlags};

use crate::support::{Sandbox, await_that};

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
