//! What torchrun starts for each rank: `PYTHON -u [-m] PROGRAM ARGUMENTS`, or the program alone.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::grammar::{Opts, Role};
use super::line::Command;
use super::word::{Word, base_name, os};

/// How to start a rank without torchrun's help.
#[derive(Default)]
pub struct PythonStart {
    /// The words that torchrun puts before the program. There are none under `--no-python`.
    pub interpreter: Vec<OsString>,
    /// Where torchrun's own `-m` stands.
    pub module_flags: Vec<usize>,
}

impl Command {
    /// `Err` says why no other program can stand in the interpreter's place.
    pub(super) fn python_start(&self) -> Result<PythonStart, &'static str> {
        let words = self.words();
        let (start, program_at) = (self.forwarding.option_starts[0], self.parts[0].command.start);
        let opts = self.launcher.grammar().read(&words[..program_at], start, None);
        // Each of its flags can be given by a variable too.
        let by_variable = |name| self.launcher_env.number(name).is_some_and(|value| value != 0);
        let is_on = |role, variable| opts.has(role) || by_variable(variable);

        if is_on(Role::RunPath, "PET_RUN_PATH") {
            return Err("torchrun runs the script in its own workers");
        }
        if words[start - 1].ends_with(b".launch") && !is_on(Role::UseEnv, "PET_USE_ENV") {
            return Err("torch.distributed.launch adds an argument, unless it has --use-env");
        }
        if words.get(program_at + 1).is_some_and(|word| *word == b"--") {
            return Err("torchrun acts on the `--` after the program");
        }
        if is_on(Role::NoPython, "PET_NO_PYTHON") {
            return Ok(PythonStart::default());
        }
        if by_variable("PET_MODULE") {
            return Err("PET_MODULE makes torchrun run a module");
        }
        let python =
            self.torchruns_python().ok_or("torchrun's Python is unknown; set PYTHON_EXEC")?;
        Ok(PythonStart::with(python, &opts))
    }

    fn torchruns_python(&self) -> Option<OsString> {
        if let Some(chosen) = self.launcher_env.get("PYTHON_EXEC") {
            return Some(chosen);
        }
        let word = &self.argv[self.forwarding.launcher_at?];
        if is_python(word.as_bytes()) {
            return Some(word.clone());
        }
        let is_file_ours = !self.launcher_in_container && !self.has_opaque_wrapper;
        python_of_script(self.launcher_file().filter(|_| is_file_ours)?)
    }
}

impl PythonStart {
    fn with(python: OsString, opts: &Opts) -> Self {
        let module_flags: Vec<_> = opts.all(Role::ProgramIsModule).map(|opt| opt.at).collect();
        let mut interpreter = vec![python, "-u".into()];
        interpreter.extend(module_flags.first().map(|_| "-m".into()));
        Self { interpreter, module_flags }
    }
}

fn python_of_script(file: &Path) -> Option<OsString> {
    let mut head = Vec::new();
    File::open(file).ok()?.take(4096).read_to_end(&mut head).ok()?;
    let mut lines = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n');
    let words: Vec<_> = words_of(lines.next()?).collect();
    let python = match words[..] {
        // pip's form for a path that is too long for the first line.
        [b"/bin/sh"] => {
            let line = lines.next()?.strip_prefix(b"'''exec' ")?;
            let path = line.strip_suffix(br#" "$0" "$@""#)?;
            let is_quote = |byte: &u8| b"\"'".contains(byte);
            path.split(is_quote)
                .find(|piece| !piece.is_empty())
                .filter(|it| it.starts_with(b"/"))?
        }
        [env, program, ..] if base_name(env) == b"env" => program,
        _ => words.first()?,
    };
    is_python(python).then(|| os(python).into())
}

fn words_of(line: Word<'_>) -> impl Iterator<Item = Word<'_>> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn is_python(word: Word) -> bool {
    base_name(word).starts_with(b"python")
}
