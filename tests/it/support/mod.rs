//! A folder and an environment of its own for each test.

pub mod fixtures;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

pub const RANKSHIM: &str = env!("CARGO_BIN_EXE_rankshim");
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
pub const MPIS: [&str; 2] = ["openmpi", "mpich"];

/// These limits only turn a hang into a failure; nothing here is timed.
const LONGEST_RUN: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_secs(90);

pub struct Sandbox {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    /// On a machine without GPUs.
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("rs").unwrap();
        let mut sandbox = Self { folder, variables: Vec::new() };
        for (name, folder) in [
            ("HOME", "home"),
            ("TMPDIR", "tmp"),
            ("RANKSHIM_SYSROOT", "root"),
            ("RANKSHIM_CACHE_DIR", "cache"),
            ("RANKSHIM_LOCK_DIR", "locks"),
            // Every descendant inherits this one, which is how survivors are found.
            ("SANDBOX", "bin"),
        ] {
            fs::create_dir(sandbox.path(folder)).unwrap();
            sandbox.set(name, sandbox.path(folder).display().to_string());
        }
        std::os::unix::fs::symlink(RANKSHIM, sandbox.path("bin/rankshim")).unwrap();
        sandbox.set("PATH", format!("{}:/usr/sbin:/usr/bin:/bin", sandbox.path("bin").display()));
        for name in [
            "OMPI_ALLOW_RUN_AS_ROOT",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
            "OMPI_MCA_rmaps_base_oversubscribe",
        ] {
            sandbox.set(name, "1");
        }
        sandbox.set("LOG_DIR", ".");
        // Open MPI tries ssh for any host word that it does not know.
        sandbox.set("OMPI_MCA_plm_rsh_agent", "false");
        sandbox.set("OMPI_MCA_btl", "self,vader");
        sandbox.set("OMPI_MCA_pml", "ob1");
        sandbox
            .set("OMPI_MCA_btl_vader_backing_directory", sandbox.path("tmp").display().to_string());
        sandbox.set("UCX_TLS", "self,sm");
        sandbox
    }

    pub fn on(machine: &str) -> Self {
        let sandbox = Self::new();
        fixtures::build_machine(machine, &sandbox.path("root"));
        sandbox
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let bytes = fs::read(self.path(&path));
        String::from_utf8_lossy(&bytes.unwrap_or_else(|e| panic!("{:?}: {e}", path.as_ref())))
            .into()
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// Written by another process: a file that one of our threads has open cannot be executed.
    pub fn script(&self, path: &str, body: &str) {
        let mut install = Command::new("install");
        let mut install = install
            .args(["-D", "/dev/stdin"])
            .arg(self.path(path))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        writeln!(install.stdin.take().unwrap(), "#!/bin/sh\n{body}").unwrap();
        assert!(install.wait().unwrap().success());
    }

    /// Makes `text` the rules of every run.
    pub fn rules(&mut self, text: impl AsRef<[u8]>) {
        self.write("rules.toml", text);
        self.set("RANKSHIM_RULES", "rules.toml");
    }

    pub fn build_barrier(&self, mpi: &str) {
        self.sh(&format!("mpicc.{mpi} -O0 -o barrier {PROJECT}/tests/data/barrier.c")).exits(0);
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// rankshim with `line` split as a shell would; leading `A=b` words are variables.
    pub fn shim(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let assignments =
            words.iter().map_while(|word| word.split_once('=').filter(|_| !word.starts_with('-')));
        let mut command = self.command(RANKSHIM);
        command.args(&words[assignments.clone().count()..]).envs(assignments);
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        finish(self.start(line))
    }

    pub fn start(&self, line: &str) -> Child {
        self.shim(line).spawn().unwrap()
    }

    pub fn sh(&self, script: &str) -> Ran {
        finish(self.command("bash").args(["-c", script]).spawn().unwrap())
    }

    /// `line` may begin with variables.
    pub fn explain(&self, line: &str) -> Value {
        self.with_flags("--explain --format json", line).exits(0).json()
    }

    pub fn with_flags(&self, flags: &str, line: &str) -> Ran {
        let given = self.shim(line);
        let mut command = self.shim(flags);
        command
            .args(given.get_args())
            .envs(given.get_envs().map(|(name, value)| (name, value.unwrap())));
        finish(command.spawn().unwrap())
    }

    pub fn record(&self, stem: &str) -> Value {
        serde_json::from_str(&self.read(format!("{stem}.rankshim.json"))).unwrap()
    }

    pub fn verdict(&self, stem: &str) -> String {
        self.record(stem)["verdict"].as_str().unwrap().into()
    }

    pub fn await_file(&self, path: &str) {
        await_that(path, || self.has(path));
    }

    /// Starts a test that runs until it is given to [`release`], and waits for it to be running.
    pub fn hold(&self, flags_and_name: &str) -> Child {
        let marker = format!("holding.{}", fastrand::u64(..));
        let mut command = self.shim(&format!("{flags_and_name} sh -c 'touch {marker}; cat'"));
        let child = command.stdin(Stdio::piped()).spawn().unwrap();
        self.await_file(&marker);
        child
    }

    /// The live processes that this sandbox started, directly or not.
    pub fn survivors(&self) -> Vec<(Pid, String)> {
        let mark = format!("SANDBOX={}\0", self.path("bin").display());
        let survivor = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let read = |name| {
                fs::read(entry.path().join(name))
                    .ok()
                    .map(|b| String::from_utf8_lossy(&b).into_owned())
            };
            read("environ")?.contains(&mark).then(|| (pid, read("cmdline").unwrap_or_default()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(survivor).collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        for (pid, _) in self.survivors() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

#[track_caller]
pub fn finish(child: Child) -> Ran {
    let (sender, receiver) = mpsc::channel();
    let pid = Pid::from_child(&child);
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let Ok(Output { status, stdout, stderr }) = receiver.recv_timeout(LONGEST_RUN) else {
        panic!("process {pid} did not end, or something of it still holds its output");
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: status.code(), signal: status.signal(), out: text(&stdout), err: text(&stderr) }
}

/// Hydra tells its proxy when standard input ends, and dies of SIGPIPE if a short job is over by
/// then. So a short job gets an input that stays open.
pub fn run_short(mut command: Command) -> Ran {
    let (input, _open) = std::io::pipe().unwrap();
    finish(command.stdin(input).spawn().unwrap())
}

pub fn release(mut holder: Child) {
    drop(holder.stdin.take());
    finish(holder).exits(0);
}

pub fn signal(child: &Child, signal: Signal) {
    rustix::process::kill_process(Pid::from_child(child), signal).unwrap();
}

#[track_caller]
pub fn await_that(what: &str, mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + LONGEST_WAIT;
    while !holds() {
        assert!(Instant::now() < give_up, "gave up waiting for: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn dies_of(self, signal: Signal) -> Self {
        assert_eq!(self.signal, Some(signal.as_raw()), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in stderr:\n{}", self.err);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.out.contains(text),
            "no {text:?} in stdout:\n{}\nstderr:\n{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn prints_just(self, text: &str) -> Self {
        assert_eq!(self.out.trim_end(), text, "stderr:\n{}", self.err);
        self
    }

    #[track_caller]
    pub fn never_shows(self, text: &str) -> Self {
        assert!(!self.out.contains(text) && !self.err.contains(text), "{text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn warns(self, times: usize) -> Self {
        assert_eq!(self.err.matches("warning:").count(), times, "{}", self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
