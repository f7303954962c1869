//! What stops rankshim before it can give a verdict. Each of these exits 2.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::plural::count;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Error {
    Usage(String),
    /// `origin` is the flag or variable that the value came from.
    Value {
        origin: String,
        value: String,
        expected: &'static str,
    },
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    Content {
        file: PathBuf,
        line: Option<usize>,
        cause: String,
    },
    Machine(MachineFault),
    WrongLauncher(WrongLauncher),
}

/// A program loads an MPI that cannot talk to its launcher.
#[derive(Clone, Debug)]
pub struct WrongLauncher {
    pub program: PathBuf,
    pub library: PathBuf,
    pub library_mpi: &'static str,
    pub launcher: PathBuf,
    pub launcher_mpi: &'static str,
}

/// The machine's GPUs are not those that the caller counts on.
#[derive(Debug)]
pub enum MachineFault {
    Uncounted,
    /// `found` is unset if they could not be counted.
    FewerThanExpected {
        expected: usize,
        found: Option<usize>,
        counted: Counted,
    },
    BadCtestAssignment {
        id: String,
        visible: usize,
    },
}

/// Where the GPUs were counted.
#[derive(Clone, Debug)]
pub enum Counted {
    InAllocation,
    /// With the masks that hid some.
    Here(Option<String>),
    /// Here, though the job may run elsewhere.
    HereOnly,
}

impl Error {
    pub fn io(action: &'static str, path: impl AsRef<Path>, cause: io::Error) -> Self {
        Self::Io { action, path: path.as_ref().into(), cause }
    }

    pub fn in_file(file: &Path, cause: impl fmt::Display) -> Self {
        Self::Content { file: file.into(), line: None, cause: cause.to_string() }
    }

    pub fn at_line(file: &Path, line: usize, cause: impl fmt::Display) -> Self {
        Self::Content { file: file.into(), line: Some(line), cause: cause.to_string() }
    }

    pub fn json(file: &Path, cause: &serde_json::Error) -> Self {
        let place = format!(" at line {} column", cause.line());
        Self::at_line(file, cause.line(), cause.to_string().replace(&place, " at column"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Usage(cause) => write!(f, "{cause} (see rankshim --help)"),
            Self::Value { origin, value, expected } => {
                write!(f, "{origin}: expected {expected}, found {value:?}")
            }
            Self::Io { action, path, cause } => {
                write!(f, "cannot {action} {}: {cause}", path.display())
            }
            Self::Content { file, line: Some(line), cause } => {
                write!(f, "{}:{line}: {cause}", file.display())
            }
            Self::Content { file, line: None, cause } => write!(f, "{}: {cause}", file.display()),
            Self::Machine(fault) => fault.fmt(f),
            Self::WrongLauncher(fault) => fault.fmt(f),
        }
    }
}

impl fmt::Display for WrongLauncher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { program, library, library_mpi, launcher, launcher_mpi } = self;
        write!(
            f,
            "wrong launcher: {} loads {library_mpi} ({}), but {} is {launcher_mpi}'s, so each \
             rank would be a world of one; use {library_mpi}'s launcher, or set watch_ranks = \
             false to run it anyway",
            program.display(),
            library.display(),
            launcher.display()
        )
    }
}

impl fmt::Display for MachineFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uncounted => f.write_str("the GPUs could not be counted"),
            Self::FewerThanExpected { expected, found, counted } => {
                write!(f, "expected {} (--expect-gpus), but ", count(*expected, "usable GPU"))?;
                let Some(found) = found else { return f.write_str("they could not be counted") };
                match counted {
                    Counted::InAllocation => write!(f, "found {found} in the Slurm allocation"),
                    Counted::HereOnly => write!(f, "found {found} on this host"),
                    Counted::Here(Some(masks)) => write!(f, "found {found} under {masks}"),
                    Counted::Here(None) => write!(f, "found {found}"),
                }
            }
            Self::BadCtestAssignment { id, visible } => write!(
                f,
                "CTest assigned GPU {id:?}, but this test sees {}; write the spec file with \
                 --resource-spec",
                count(*visible, "GPU")
            ),
        }
    }
}

impl From<lexopt::Error> for Error {
    fn from(error: lexopt::Error) -> Self {
        Self::Usage(error.to_string())
    }
}

/// A hint to append to the complaint about a misspelt word; empty if nothing known is near it.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&word, known), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, nearest)) if likeness > 0.7 => format!("; did you mean `{nearest}`?"),
        _ => String::new(),
    }
}
