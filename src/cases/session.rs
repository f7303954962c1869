//! From what pytest says of a test to the [`Test`] that rules and plans know.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use xxhash_rust::xxh64::xxh64;

use super::messages::{Bytes, Session, Spec};
use crate::base::env::Env;
use crate::base::error::Result;
use crate::cli::options::{self, Options, StatedNeed};
use crate::plan::Test;
use crate::plan::test::checked_name;

/// What starts a test's processes.
#[derive(Clone, Copy, PartialEq)]
pub enum Starter {
    /// There is one worker, and no launcher.
    Nothing,
    /// Any that takes `-n`.
    Launcher,
    Torchrun,
    /// `python/rankshim/fork.py`.
    Fork,
}

impl Starter {
    /// Set if the ranks meet on a port: the variable that tells it to the launcher.
    pub fn port_variable(self) -> Option<&'static str> {
        match self {
            Self::Nothing | Self::Launcher => None,
            Self::Torchrun => Some("PET_MASTER_PORT"),
            Self::Fork => Some("MASTER_PORT"),
        }
    }
}

impl Session {
    pub fn starter(&self, spec: &Spec) -> Starter {
        let is_torchrun = |word: &Bytes| {
            word.0 == "torch.distributed.run" || Path::new(&word.0).ends_with("torchrun")
        };
        match &self.launcher[..] {
            _ if spec.ranks.is_none() => Starter::Nothing,
            [only] if only.0 == "fork" => Starter::Fork,
            words if words.iter().any(is_torchrun) => Starter::Torchrun,
            _ => Starter::Launcher,
        }
    }

    /// The options that our variables give, with pytest's own laid over them.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::resolve(&[], &Env::default())?;
        // A test may change folder before it runs a command.
        let from_start = |path: &Path| Path::new(&self.start.0).join(path);
        let rules = self.rules.as_ref().map(|rules| rules.0.as_ref()).or(options.rules.as_deref());
        options.rules = rules.map(from_start);
        options.log_dir = options.log_dir.as_deref().map(from_start);
        options.default_log_root = Some(self.root.0.clone().into());
        (options.no_banner, options.quiet) = (true, false);
        Ok(options)
    }

    pub fn start_timeout(&self) -> Result<Duration> {
        time("rankshim_start_timeout", &self.start_timeout)
    }

    pub fn test(&self, spec: &Spec, options: &Options) -> Result<Test> {
        let words_of = |words: &[Bytes]| Vec::from_iter(words.iter().map(|word| word.0.clone()));
        let python = words_of(&self.python);
        let Some(ranks) = spec.ranks else {
            let has_process = spec.isolated || spec.gpus.is_some();
            return spec.test(if has_process { python } else { Vec::new() }, options);
        };
        let (starter, count) = (self.starter(spec), &*ranks.to_string());
        let mut argv =
            words_of(if starter == Starter::Fork { &self.python } else { &self.launcher });
        let words = match starter {
            Starter::Fork => &["-m", "rankshim.fork", count][..],
            // Every version of torchrun knows these spellings.
            Starter::Torchrun => &["--nproc_per_node", count, "--no_python"],
            _ => &["-n", count],
        };
        argv.extend(words.iter().map(OsString::from));
        if let Some(threads) = spec.threads {
            argv.extend(["env".into(), format!("OMP_NUM_THREADS={threads}").into()]);
        }
        argv.extend(python);
        let mut test = spec.test(argv, options)?;
        // We know it even of a launcher whose words we cannot read.
        test.command.ranks = Some(ranks);
        Ok(test)
    }
}

impl Spec {
    pub fn test(&self, argv: Vec<OsString>, options: &Options) -> Result<Test> {
        let timeout = |given: &Option<String>| {
            given
                .as_ref()
                .map(|text| time(&format!("the timeout of {}", self.name), text))
                .transpose()
        };
        let mut options = options.clone();
        options.from_flags.need = self.gpus.map(StatedNeed::Exactly);
        options.from_flags.timeout = timeout(&self.timeout)?;
        options.from_flags.retries = self.retries;
        let weakest = &mut options.from_variables;
        weakest.timeout = timeout(&self.default_timeout)?.or(weakest.timeout);
        Test::new(Some(self.short_name()), argv, Env::default(), options)
    }

    /// A long parameter can take a node id past the limit on names.
    fn short_name(&self) -> OsString {
        checked_name((&self.name).into()).unwrap_or_else(|_| {
            let start = &self.name[..self.name.floor_char_boundary(4000)];
            format!("{start}{:016x}", xxh64(self.name.as_bytes(), 0)).into()
        })
    }
}

fn time(origin: &str, text: &str) -> Result<Duration> {
    let text = text.as_ref();
    options::time(text).map_err(|expected| options::bad_value(origin.into(), text, expected))
}
