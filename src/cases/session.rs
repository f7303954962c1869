//! From what pytest says of a test to the [`Test`] that rules and plans know.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use xxhash_rust::xxh64::xxh64;

use super::messages::{Session, Spec};
use crate::base::env::Env;
use crate::base::error::Result;
use crate::cli::options::{self, Options, StatedNeed};
use crate::plan::Test;
use crate::plan::test::checked_name;

impl Session {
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
        let python = self.python.0.clone();
        let argv = match spec.ranks {
            Some(ranks) => {
                let launcher = self.launcher.iter().map(|word| word.0.clone());
                launcher.chain(["-n".into(), ranks.to_string().into(), python]).collect()
            }
            None if spec.isolated || spec.gpus.is_some() => vec![python],
            None => Vec::new(),
        };
        spec.test(argv, options)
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
