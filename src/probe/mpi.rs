//! Which MPI a program loads, by the word of its own loader. The program is not run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cache::{self, Answer, file_stamp};
use super::elf::Elf;
use crate::base::env::{Env, is_executable};
use crate::base::sys;

pub const LOADER_VARIABLES: &[&str] = &["LD_LIBRARY_PATH", "LD_PRELOAD"];
const LOADER_DEADLINE: Duration = Duration::from_secs(5);
/// It is written anew when the system's libraries change.
const LOADERS_CACHE: &str = "/etc/ld.so.cache";
const SYSTEM_FOLDERS: [&str; 4] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];

/// These reach a launcher without MPI's help, or swap one MPI for another.
const GO_BETWEENS: [&str; 3] = ["libnvshmem", "libsma.", "libwi4mpi"];

/// An answer is this and the library, or else a `STAMP\tFILE` line for each file that it rests on.
const FOUND: &str = "found ";

#[derive(Clone, Copy, PartialEq)]
pub enum Mpi {
    OpenMpi,
    /// With those derived from it: Intel's, Cray's, MVAPICH.
    Mpich,
}

impl Mpi {
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "MPICH",
        }
    }

    /// With one of these set, it may load a library that speaks to other launchers.
    pub fn bridge_variables(self) -> &'static [&'static str] {
        match self {
            Self::OpenMpi => &["FLUX_JOB_ID"],
            Self::Mpich => &["I_MPI_PMI_LIBRARY", "I_MPI_PMI"],
        }
    }

    /// A symbol that only this family has. File names do not tell: both have used `libmpi.so.12`.
    fn symbol(self) -> &'static str {
        match self {
            Self::OpenMpi => "ompi_mpi_comm_world\0",
            Self::Mpich => "MPIR_Dup_fn\0",
        }
    }
}

/// The library of `mpi` that `program` loads, if it is certain that the program loads no other MPI,
/// and that this one cannot talk to the other family's launcher.
pub fn library_bound_to_launcher(mpi: Mpi, program: &Path, env: &Env) -> Option<PathBuf> {
    if mpi.bridge_variables().iter().any(|name| env.get(name).is_some()) {
        return None;
    }
    let program = std::path::absolute(program).ok()?;
    let variables: Vec<_> = LOADER_VARIABLES.iter().map(|name| env.get(name)).collect();
    let has_relative_path =
        |list: &OsString| std::env::split_paths(list).any(|path| path.is_relative());
    let folder = match variables.iter().flatten().any(has_relative_path) {
        true => std::path::absolute(env.path(".")).ok(),
        false => None,
    };
    let question = format!("{} {program:?} {variables:?} {folder:?}", mpi.name());
    let ask = || ask(mpi, &program, env);
    let answer = cache::remember_while(&question, &file_stamp(&program), &still_holds, ask).ok()?;
    answer.strip_prefix(FOUND).map(PathBuf::from)
}

/// A finding stops a test, so it is never taken from the cache.
fn still_holds(answer: &str) -> bool {
    let is_unchanged = |(stamp, file): (&str, &str)| file_stamp(file.as_ref()) == stamp;
    answer.lines().all(|line| line.split_once('\t').is_some_and(is_unchanged))
}

fn ask(mpi: Mpi, program: &Path, env: &Env) -> Answer {
    let libraries = libraries_of(program, env)?;
    if let Some(library) = find_bound(mpi, &libraries) {
        return Ok(format!("{FOUND}{}", library.display()));
    }
    let is_systems = |file: &Path| SYSTEM_FOLDERS.iter().any(|folder| file.starts_with(folder));
    let others = libraries.iter().map(PathBuf::as_path).filter(|file| !is_systems(file));
    let line = |file: &Path| format!("{}\t{}\n", file_stamp(file), file.display());
    Ok(others.chain([Path::new(LOADERS_CACHE)]).map(line).collect())
}

/// Every library that is loaded before the program starts. A script or static program has none.
fn libraries_of(program: &Path, env: &Env) -> Result<Vec<PathBuf>, cache::Failure> {
    // Any other interpreter might take `--list` as a call to run the program.
    let is_loader = |file: &PathBuf| has_prefix(file, "ld-") || has_prefix(file, "ld64.so");
    let elf = is_executable(program).then(|| Elf::open(program)).flatten();
    let loader = elf.and_then(|elf| elf.interpreter()).filter(is_loader);
    // `$ORIGIN` is the folder of the file itself, not of a link to it.
    let (Some(loader), Ok(program)) = (loader, program.canonicalize()) else {
        return Ok(Vec::new());
    };
    let argv = [loader.into(), "--list".into(), program.into()];
    let listing = super::run(&argv, LOADER_DEADLINE, || {
        let _ = std::env::set_current_dir(env.path("."));
        for name in LOADER_VARIABLES {
            match env.get(name) {
                Some(value) => sys::set_variable(name.as_ref(), &value),
                None => sys::remove_variable(name.as_ref()),
            }
        }
    })?;
    let files = listing.lines().filter_map(listed_file);
    Ok(files.filter_map(|file| std::path::absolute(env.path(file)).ok()).collect())
}

/// From `NAME => FILE (0xADDRESS)`, or `FILE (0xADDRESS)`.
fn listed_file(line: &str) -> Option<&str> {
    let (names, _address) = line.trim_start().rsplit_once(" (0x")?;
    let file = names.split_once(" => ").map_or(names, |(_, file)| file);
    (!file.starts_with("linux-vdso")).then_some(file)
}

fn find_bound(mpi: Mpi, libraries: &[PathBuf]) -> Option<&PathBuf> {
    let loads = |prefix| libraries.iter().any(|file| has_prefix(file, prefix));
    let candidates = libraries.iter().filter(|file| has_prefix(file, "libmpi"));
    let with_names = |file| Some((file, Elf::open(PathBuf::as_path(file))?.symbol_names()?));
    let candidates: Vec<_> = candidates.filter_map(with_names).collect();
    let with_symbol = |symbol: &str| {
        let has_it = |names: &[u8]| memchr::memmem::find(names, symbol.as_bytes()).is_some();
        // A language's bindings come before the library that they bind.
        candidates.iter().rfind(|(_, names)| has_it(names)).map(|(file, _)| *file)
    };
    let may_talk = match mpi {
        // Without its runtime, the library only imitates Open MPI.
        Mpi::OpenMpi => !loads("libopen-pal") || with_symbol(Mpi::Mpich.symbol()).is_some(),
        Mpi::Mpich => {
            loads("libpmi")
                || with_symbol("PMIx_Init\0").is_some()
                || with_symbol(Mpi::OpenMpi.symbol()).is_some()
        }
    };
    with_symbol(mpi.symbol()).filter(|_| !may_talk && !GO_BETWEENS.into_iter().any(loads))
}

fn has_prefix(file: &Path, prefix: &str) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}
