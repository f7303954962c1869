//! A test: its name, its command, and the options that it was given.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh64::xxh64;

use super::properties::Properties;
use super::rocshmem::{self, ranks_in_name};
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::cli::options::{Options, StatedNeed};
use crate::command::rank::{self, OneOfMany};
use crate::command::{Command, Launcher};
use crate::record::files::Claim;
use crate::record::{Folder, file_stem};

const NAME_LIMIT: usize = 4096;

pub struct Test {
    pub name: OsString,
    pub command: Command,
    /// What rankshim was, or would be, started with.
    pub env: Env,
    pub options: Options,
    pub properties: Properties,
    /// Set when rankshim itself is one rank of the job.
    pub rank: Option<OneOfMany>,
    /// The caller knows that each rank uses a GPU, whatever the test is called.
    pub uses_gpus: bool,
    is_named: bool,
    is_rocshmems: OnceCell<bool>,
    rocshmem_probe: OnceCell<Option<PathBuf>>,
}

impl Test {
    pub fn new(
        name: Option<OsString>,
        mut argv: Vec<OsString>,
        env: Env,
        mut options: Options,
    ) -> Result<Self> {
        let properties = Properties::read(&mut options, &env)?;
        if options.ctest_properties.is_some()
            && let Some(program) = argv.first_mut()
            && let Some(found) = properties.program_as_ctest_finds_it(program.as_ref(), &env)
        {
            *program = found;
        }
        let command = Command::read(argv, &env);
        let is_named = name.is_some();
        let name = match name {
            Some(name) => checked_name(name)?,
            // The user did not choose this name, so it is shortened and not refused.
            None => checked_name(command.implied_name())
                .unwrap_or_else(|_| file_stem(&command.implied_name()).into()),
        };
        let rank = (!command.launcher.is_external()).then(|| rank::one_of_many(&env)).flatten();
        Ok(Self {
            name,
            command,
            env,
            options,
            properties,
            rank,
            uses_gpus: false,
            is_named,
            is_rocshmems: OnceCell::new(),
            rocshmem_probe: OnceCell::new(),
        })
    }

    pub fn name(&self) -> Cow<'_, str> {
        self.name.to_string_lossy()
    }

    pub fn ranks(&self) -> Option<usize> {
        let is_alone = self.command.launcher == Launcher::None && self.rank.is_none();
        let stated = self.command.ranks.or(self.rank.and_then(|rank| rank.exact_size));
        stated.or_else(|| ranks_in_name(&self.name())).or(is_alone.then_some(1))
    }

    /// Whether a tool is discovering tests with it. One that the CMake module added is a test itself.
    pub fn is_listing(&self) -> bool {
        self.command.is_listing() && self.options.ctest_properties.is_none()
    }

    /// Whether rocSHMEM's conventions apply to it.
    pub fn is_rocshmems(&self) -> bool {
        let has_probe = || self.rocshmem_probe().is_some();
        let has_sign = || rocshmem::has_sign(&self.name(), &self.command, has_probe);
        *self.is_rocshmems.get_or_init(has_sign)
    }

    /// The probe of the built-in rules, if this test has it.
    pub(super) fn rocshmem_probe(&self) -> Option<&Path> {
        self.rocshmem_probe.get_or_init(|| rocshmem::find_probe(&self.command)).as_deref()
    }

    /// Which files are this test's.
    pub fn claim(&self) -> Claim<'_> {
        Claim {
            folder: self.log_folder(),
            name: &self.name,
            rank: self.rank.map(|rank| rank.rank),
            command: &self.command.argv,
            working_folder: self.env.path("."),
            command_hash: self.command_hash(),
            max_log: self.options.max_log,
        }
    }

    /// For a test that was given no name: a hash of all that makes it another test than one which
    /// implies the same name. A timeout or a retry count does not. A test with a name has one only
    /// if CTest has given that name to others before it.
    pub fn command_hash(&self) -> Option<u64> {
        if self.is_named {
            return self.properties.namesakes;
        }
        let need = match self.options.from_flags.need.or(self.options.from_variables.need) {
            Some(StatedNeed::Exactly(gpus)) => format!("{gpus} GPUs"),
            Some(StatedNeed::RanksPerGpu(ranks)) => format!("{ranks} ranks a GPU"),
            None => String::new(),
        };
        let backend = self.options.backend.as_deref().unwrap_or_default();
        let setting = format!("{} {need} {backend}", self.ranks().unwrap_or(0));
        let add = |hash, word: &OsString| xxh64(word.as_encoded_bytes(), hash);
        Some(self.command.argv.iter().fold(xxh64(setting.as_bytes(), 0), add))
    }

    fn log_folder(&self) -> Folder {
        match (&self.options.log_dir, &self.options.default_log_root) {
            (Some(chosen), _) => Folder::chosen(self.env.path(chosen)),
            (None, Some(root)) => Folder::default_under(&self.env.path(root)),
            // rocSHMEM's scripts look for the logs in the working folder.
            (None, None) if self.is_rocshmems() => Folder::chosen(self.env.path(".")),
            (None, None) => Folder::default_under(&self.env.path("")),
        }
    }
}

pub fn checked_name(name: OsString) -> Result<OsString> {
    match name.len() {
        0 => Err(Error::Usage("the test's name is empty".into())),
        1..=NAME_LIMIT => Ok(name),
        length => {
            Err(Error::Usage(format!("a test's name of {length} bytes is over the limit of 4 KiB")))
        }
    }
}
