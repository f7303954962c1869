//! A test, and what can be known about it. Each fact is gathered when first asked for.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::cli::options::Options;
use crate::command::rank::{self, OneOfMany};
use crate::command::{Command, Launcher};
use crate::lease;
use crate::machine::{Gpus, Machine};
use crate::probe::backend::{self, Build, Probes};
use crate::record::file_stem;
use crate::rules::Rules;
use crate::rules::condition::Fact;

const NAME_LIMIT: usize = 4096;

pub struct Test {
    pub name: OsString,
    pub command: Command,
    /// What rankshim was, or would be, started with.
    pub env: Env,
    pub options: Options,
    /// Set when rankshim itself is one rank of the job.
    pub rank: Option<OneOfMany>,
    /// The caller knows that each rank uses a GPU, whatever the test is called.
    pub uses_gpus: bool,
}

impl Test {
    pub fn new(
        name: Option<OsString>,
        argv: Vec<OsString>,
        env: Env,
        options: Options,
    ) -> Result<Self> {
        let command = Command::read(argv, &env);
        let name = match name {
            Some(name) => checked_name(name)?,
            // The user did not choose this name, so it is shortened and not refused.
            None => checked_name(command.implied_name())
                .unwrap_or_else(|_| file_stem(&command.implied_name()).into()),
        };
        let rank = (!command.launcher.is_external()).then(|| rank::one_of_many(&env)).flatten();
        Ok(Self { name, command, env, options, rank, uses_gpus: false })
    }

    pub fn name(&self) -> Cow<'_, str> {
        self.name.to_string_lossy()
    }

    pub fn ranks(&self) -> Option<usize> {
        let alone = (self.command.launcher == Launcher::None).then_some(1);
        let stated = self.command.ranks.or(self.rank.map(|rank| rank.size));
        stated.or_else(|| ranks_in_name(&self.name())).or(alone)
    }

    pub fn log_dir(&self) -> PathBuf {
        self.env.path(&self.options.log_dir)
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

/// Splits `tag` and the digits after it off the front of `text`.
fn tagged_number<'a>(text: &'a str, tag: &str) -> Option<(&'a str, &'a str)> {
    let text = text.strip_prefix(tag)?;
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    (digits > 0).then(|| text.split_at(digits))
}

/// Each `_n<digits>` in a name, as the digits and what follows them.
pub fn counts_in_name(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.match_indices('_').filter_map(|(at, _)| tagged_number(&name[at..], "_n"))
}

/// rocSHMEM's form: `_n<ranks>_w<groups>_`, then `z<threads>` or `wf<waves>`.
fn ranks_in_name(name: &str) -> Option<usize> {
    counts_in_name(name).find_map(|(ranks, rest)| {
        let (_, rest) = tagged_number(rest, "_w")?;
        tagged_number(rest, "_z").or_else(|| tagged_number(rest, "_wf"))?;
        ranks.parse().ok()
    })
}

/// What the tests of one call share, so that a suite pays for each thing once.
pub struct Site {
    pub machine: Machine,
    probes: Probes,
    rules: RefCell<BTreeMap<Option<PathBuf>, Rc<Rules>>>,
}

impl Site {
    pub fn new(env: &Env) -> Self {
        Self { machine: Machine::new(env), probes: Probes::default(), rules: RefCell::default() }
    }

    pub fn rules(&self, options: &Options, env: &Env) -> Result<Rc<Rules>> {
        let path = options.rules.as_ref().map(|path| env.path(path));
        if let Some(rules) = self.rules.borrow().get(&path) {
            return Ok(rules.clone());
        }
        let rules = Rc::new(Rules::load(path.as_deref())?);
        self.rules.borrow_mut().insert(path, rules.clone());
        Ok(rules)
    }
}

pub struct Facts<'a> {
    pub test: &'a Test,
    pub rules: &'a Rules,
    site: &'a Site,
    backend: OnceCell<String>,
    build: OnceCell<Option<Rc<Build>>>,
    gpus: OnceCell<Rc<Gpus>>,
}

impl<'a> Facts<'a> {
    pub fn new(test: &'a Test, rules: &'a Rules, site: &'a Site) -> Self {
        Self {
            test,
            rules,
            site,
            backend: OnceCell::new(),
            build: OnceCell::new(),
            gpus: OnceCell::new(),
        }
    }

    pub fn backend(&self) -> &str {
        let detection = &self.rules.backend;
        self.backend.get_or_init(|| match &self.test.options.backend {
            Some(given) => detection.named_by(given).unwrap_or_else(|| given.to_lowercase()),
            None => detection.detect(&self.test.command.env, || self.build()),
        })
    }

    fn build(&self) -> Option<&Build> {
        let ask = || self.site.probes.build(&self.test.command, &self.rules.backend);
        self.build.get_or_init(ask).as_deref()
    }

    /// The GPUs as the command line leaves them to the ranks.
    pub fn gpus(&self) -> &Rc<Gpus> {
        self.gpus.get_or_init(|| self.gpus_under(&self.test.command.env))
    }

    pub fn gpus_under(&self, env: &Env) -> Rc<Gpus> {
        self.site.machine.gpus(env, self.test.options.vendor)
    }

    /// Whether an outer rankshim has already turned CTest's assignment of GPUs into a mask.
    pub fn assignment_is_taken(&self) -> bool {
        lease::assignment_is_taken(&self.test.env, &self.site.machine)
    }

    pub fn text(&self, fact: &Fact) -> Option<Cow<'_, str>> {
        let command = &self.test.command;
        Some(match fact {
            Fact::Test => self.test.name(),
            Fact::Executable => command.executable_name()?,
            Fact::Launcher => <&str>::from(command.launcher).into(),
            Fact::Variable(name) => command.env.text(name).unwrap_or_default().into(),
            Fact::Backend => Some(self.backend())
                .filter(|b| ![backend::UNKNOWN, backend::SEVERAL].contains(b))?
                .into(),
            Fact::BuildRow(key) => self.build()?.row(key)?.into(),
            Fact::Vendor => self.gpus().vendor_name()?.into(),
            Fact::Arch => self.gpus().arch()?.into(),
            _ => return None,
        })
    }

    pub fn number(&self, fact: &Fact) -> Option<u64> {
        match fact {
            Fact::Ranks => self.test.ranks().map(|ranks| ranks as u64),
            Fact::Gpus => self.gpus().count().map(|count| count as u64),
            Fact::GpuMemoryMib => self.gpus().memory_mib(),
            Fact::ShmMib => Some(self.site.machine.shm().size_mib),
            _ => None,
        }
    }
}
