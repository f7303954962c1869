//! From a matrix's entries to tests, under the variables that RCCL's runner honours.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use super::file::{Kind, Matrix, MatrixEntry, Scalar};
use super::template::Values;
use crate::base::env::{Env, is_executable};
use crate::base::error::{Error, Result, did_you_mean};
use crate::cli::Invocation;
use crate::cli::options::{self, Options, StatedNeed};
use crate::plan::Test;

/// Folders under each install variable, in the order in which they are searched.
const PROGRAM_FOLDERS: [(&str, &str); 3] =
    [("MPI_HOME", "bin"), ("ROCM_PATH", "bin"), ("ROCM_PATH", "llvm/bin")];
const LIBRARY_FOLDERS: [(&str, &str); 4] = [
    ("ROCSHMEM_INSTALL_DIR", "lib"),
    ("RCCL_INSTALL_PREFIX", "lib"),
    ("MPI_HOME", "lib"),
    ("ROCM_PATH", "lib"),
];
/// Searched last, and only where they exist.
const BUNDLED_LIBRARIES: [(&str, &str); 2] =
    [("ROCM_PATH", "lib/rocm_sysdeps/lib"), ("ROCM_PATH", "core/lib/rocm_sysdeps/lib")];

pub struct Setup<'a> {
    matrix: &'a Matrix,
    /// What each entry runs with.
    env: Env,
    /// The same, and what only templates see.
    variables: Env,
    options: Options,
    end_size: u64,
    /// Where debug logs go, if debugging is on.
    pub debug_folder: Option<PathBuf>,
}

/// An entry's test, and why it cannot run if it cannot.
pub type Prepared = (Test, Option<String>);

impl<'a> Setup<'a> {
    pub fn new(matrix: &'a Matrix, call: &Invocation) -> Result<Self> {
        let env = extended_env();
        let number = |name, default| {
            let given =
                options::variable(&env, name, |v| options::parse(v, "a whole number above 0"))?;
            Ok::<_, Error>(given.map_or(default, NonZeroU64::get))
        };
        let ranks = number("NP", 8)?;
        let end_size = ranks.checked_mul(number("MSG_SIZE", 32 << 20)?);
        let end_size =
            end_size.ok_or_else(|| Error::Usage("NP times MSG_SIZE is too large".into()))?;

        let mut variables = env.clone();
        for (ours, theirs, default) in [
            ("RANKSHIM_TIMEOUT", "BENCH_TIMEOUT", "600s"),
            ("RANKSHIM_KILL_AFTER", "BENCH_KILL_AFTER", "30s"),
        ] {
            options::variable(&env, theirs, options::time)?;
            variables.set(
                ours,
                env.get(theirs).or_else(|| env.get(ours)).unwrap_or_else(|| default.into()),
            );
        }
        let options = Options::resolve(&call.flags, &variables)?;
        variables.set("NP", ranks.to_string());
        variables.set("E", end_size.to_string());
        if let (None, Some(folder)) =
            (env.get("ROCSHMEM_TESTS_BIN_DIR"), under(&env, ("ROCSHMEM_INSTALL_DIR", "bin")))
        {
            variables.set("ROCSHMEM_TESTS_BIN_DIR", folder);
        }

        let debug_folder =
            env.get("RCCL_CI_DEBUG").filter(|_| !matrix.debug_env.is_empty()).map(|_| {
                let by_default = || {
                    under(&env, ("SLURM_SUBMIT_DIR", "nccl-debug"))
                        .or(std::path::absolute("nccl-debug").ok())
                };
                env.get("RCCL_CI_DEBUG_DIR")
                    .map(PathBuf::from)
                    .or_else(by_default)
                    .unwrap_or_default()
            });
        Ok(Self { matrix, env, variables, options, end_size, debug_folder })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn prepare(&self, entry: &MatrixEntry) -> Result<Prepared> {
        let mut options = self.options.clone();
        let kind = self.matrix.kinds.get(&entry.kind).ok_or_else(|| {
            let hint = did_you_mean(&entry.kind, self.matrix.kinds.keys().map(String::as_str));
            format!(
                "unknown kind `{}`{}",
                entry.kind,
                if hint.is_empty() { "; define it under `kinds`" } else { &hint }
            )
        });
        let uses_gpus = kind.as_ref().is_ok_and(|kind| kind.gpu_per_rank);
        let (argv, file, mut fault) =
            match kind.and_then(|kind| self.command(entry, kind, &mut options)) {
                Ok((argv, file)) => (argv, file, None),
                Err(fault) => (Vec::new(), None, Some(fault)),
            };
        let mut test = Test::new(Some((&entry.name).into()), argv, self.env.clone(), options)?;
        test.uses_gpus = uses_gpus;
        if let Some(file) = file {
            if !Path::new(&file).exists() {
                fault = Some(format!("{file} is missing"));
            } else if test
                .command
                .executable_file()
                .is_some_and(|program| program == file && !is_executable(&program))
                && !test.command.launcher.runs_python_scripts()
            {
                fault = Some(format!("{file} is not executable"));
            }
        }
        Ok((test, fault))
    }

    /// The entry's command and the file that it needs.
    fn command(
        &self,
        entry: &MatrixEntry,
        kind: &Kind,
        options: &mut Options,
    ) -> Result<(Vec<OsString>, Option<String>), String> {
        let mut values = self.values(entry);
        let file = kind.file.as_deref().map(|template| values.fill(template)).transpose()?;
        if let Some(file) = &file {
            values.variables.set("file", file);
        }
        let settings = &mut options.from_variables;
        settings.timeout =
            setting(&values, kind.timeout.as_ref(), options::time)?.or(settings.timeout);
        let gpus = setting(&values, kind.gpus.as_ref(), |value| {
            options::parse(value, "a number of GPUs")
        })?;
        settings.need = gpus.map(StatedNeed::Exactly).or(settings.need);
        match values.words(&kind.command)? {
            words if words.is_empty() => {
                Err(format!("kind `{}` gives an empty command", entry.kind))
            }
            words => Ok((words.into_iter().map(OsString::from).collect(), file)),
        }
    }

    fn values(&self, entry: &MatrixEntry) -> Values<'static> {
        let debug = self.debug_folder.iter().flat_map(|folder| {
            self.matrix
                .debug_env
                .iter()
                .map(|item| item.replace("{LOGDIR}", &folder.to_string_lossy()))
        });
        let env: Vec<_> = entry.env.iter().cloned().chain(debug).collect();
        let x_env = env.iter().flat_map(|item| ["-x".into(), item.clone()]).collect();
        let args =
            entry.args.iter().map(|word| word.replace("{E}", &self.end_size.to_string())).collect();
        let mut variables = self.variables.clone();
        for (name, value) in &entry.vars {
            variables.set(name, value);
        }
        variables.set("name", &entry.name);
        variables.set("bin", &entry.bin);
        Values {
            lists: [
                ("mca", self.matrix.mca.clone()),
                ("env", env),
                ("x_env", x_env),
                ("args", args),
            ]
            .into(),
            variables,
        }
    }
}

fn setting<T>(
    values: &Values,
    template: Option<&Scalar>,
    parse: fn(&std::ffi::OsStr) -> Result<T, &'static str>,
) -> Result<Option<T>, String> {
    let read = |template: &Scalar| {
        let value = values.fill(&template.to_string())?;
        parse(value.as_ref()).map_err(|what| {
            options::bad_value(template.to_string(), value.as_ref(), what).to_string()
        })
    };
    template.map(read).transpose()
}

fn under(env: &Env, (variable, folder): (&str, &str)) -> Option<PathBuf> {
    let mut path = env.get(variable)?;
    path.push(format!("/{folder}"));
    Some(path.into())
}

fn extended_env() -> Env {
    let mut env = Env::default();
    for (name, first, last) in [
        ("PATH", &PROGRAM_FOLDERS[..], &[][..]),
        ("LD_LIBRARY_PATH", &LIBRARY_FOLDERS, &BUNDLED_LIBRARIES),
    ] {
        let first = first.iter().filter_map(|folder| under(&env, *folder));
        let last =
            last.iter().filter_map(|folder| under(&env, *folder)).filter(|folder| folder.is_dir());
        // An empty element would put the working folder on the path.
        let folders: Vec<OsString> =
            first.map(Into::into).chain(env.get(name)).chain(last.map(Into::into)).collect();
        env.set(name, folders.join(":".as_ref()));
    }
    env.set("OMPI_ALLOW_RUN_AS_ROOT", "1");
    env.set("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    env
}
