//! Telling from a failed command's output that its program could not be found or loaded.
//!
//! Tests print these words too, so the exit code, the line's place or its speaker must agree.

use super::line::Command;
use super::shell;
use super::word::base_name;
use crate::base::env::is_executable;
use crate::base::text::excerpt;

/// What shells and loaders exit with when they cannot run a program.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How a shell or wrapper ends its line about a program that it cannot run.
const CAUSES: [&str; 7] = [
    "not found",
    "command not found",
    "No such file or directory",
    "No such file",
    "Permission denied",
    "Exec format error",
    "Is a directory",
];

/// What glibc's loader says after the program's name.
const OF_GLIBC: [&str; 3] =
    [": error while loading shared libraries: ", ": symbol lookup error: ", ": relocation error: "];

impl Command {
    /// `lines` are the output without the launcher's own.
    pub(super) fn never_ran(&self, lines: &[&str], code: u8) -> Option<String> {
        let last = lines.iter().rfind(|line| !line.trim().is_empty() && !line.starts_with("Try '"));
        let by_loader = lines.iter().find(|line| self.is_loaders(line, Some(*line) == last, code));
        // Shells write a message in pieces, and several ranks' pieces arrive mixed.
        let may_be_mixed =
            self.launcher.is_external() && matches!(code, NOT_EXECUTABLE | NOT_FOUND);
        let has_cause =
            |line: &&&str| CAUSES.iter().any(|cause| line.contains(&format!(": {cause}")));
        let line = by_loader
            .or(last.filter(|line| self.is_starters(line, code)))
            .or_else(|| may_be_mixed.then(|| lines.iter().rfind(has_cause)).flatten());
        line.map(|line| excerpt(line, 200)).or_else(|| self.missing_file())
    }

    /// Whether the dynamic loader or Python says on `line` that it cannot start the program.
    fn is_loaders(&self, line: &str, is_last: bool, code: u8) -> bool {
        let Some((program, usual_code)) = unloadable(line) else { return false };
        if self.names(program) {
            // A launcher or wrapper may exit with a code of its own.
            return code == usual_code || self.is_wrapped();
        }
        // A script may end by running it.
        let exists = || self.env.find_program(program).is_some_and(|file| is_executable(&file));
        is_last && code == usual_code && exists()
    }

    /// Whether `line`, the last, is that of a shell or wrapper which did not run its command.
    fn is_starters(&self, line: &str, code: u8) -> bool {
        let Some((speaker, message)) = line.split_once(": ") else { return false };
        let speaker = base_name(last_word(speaker).as_bytes());
        let has_cause = message.contains(": ") && CAUSES.iter().any(|cause| line.ends_with(cause));
        let wrappers = &self.argv[..self.program.as_ref().map_or(0, |program| program.start)];
        if wrappers.iter().any(|word| base_name(word.as_encoded_bytes()) == speaker) {
            return has_cause || matches!(code, 125..=NOT_FOUND);
        }
        let lacks_script = shell::is_shell(speaker) && message.starts_with("0: cannot open ");
        lacks_script || (has_cause && matches!(code, NOT_EXECUTABLE | NOT_FOUND))
    }

    /// Some wrappers and launchers have other words for this, or none.
    fn missing_file(&self) -> Option<String> {
        if !self.is_wrapped() || self.remote || self.in_container {
            return None;
        }
        let folder = self.env.path("");
        if !folder.join(".").exists() {
            return Some(format!("cannot enter {}: there is no such folder", folder.display()));
        }
        let file = self.executable_file().filter(|file| !file.exists())?;
        Some(format!("cannot run {}: there is no such file", file.display()))
    }

    fn is_wrapped(&self) -> bool {
        self.program.as_ref().is_none_or(|program| program.start > 0)
    }

    /// Whether one of the command's words, or of a job's in its shell string, is `program`.
    fn names(&self, program: &str) -> bool {
        let name = base_name(program.as_bytes());
        let mut words = self.argv.iter().chain(self.shell_jobs.iter().flat_map(|job| &job.argv));
        !name.is_empty() && words.any(|word| base_name(word.as_encoded_bytes()) == name)
    }
}

/// The program that `line` says cannot be loaded, and the code that it then exits with.
fn unloadable(line: &str) -> Option<(&str, u8)> {
    let before = |text| line.split_once(text).map(|(before, _)| last_word(before));
    let after = |text| line.split_once(text).map(|(_, after)| after);
    if let Some(program) = OF_GLIBC.into_iter().find_map(before) {
        return Some((program, NOT_FOUND));
    }
    if line.contains(": version `") && line.contains("' not found (required by ") {
        let (prefix, _) = line.split_once(": version `")?;
        let (program, _library) = prefix.rsplit_once(": ")?;
        return Some((last_word(program), 1));
    }
    // musl's two.
    if let Some(rest) = after("Error loading shared library ") {
        return Some((last_word(rest).trim_end_matches(')'), NOT_FOUND));
    }
    if let Some(rest) = after("Error relocating ") {
        return Some((rest.split_once(": ")?.0, NOT_FOUND));
    }
    // Python's two.
    if let Some(rest) = after(": can't open file '") {
        return Some((rest.split_once('\'')?.0, 2));
    }
    after(": No module named ").filter(|module| !module.starts_with('\'')).map(|module| (module, 1))
}

/// Launchers may put the rank before each line: `[0] `, `0: `, `[1,0]<stderr>:`.
fn last_word(text: &str) -> &str {
    text.rsplit([' ', ':']).next().unwrap_or(text)
}
