//! A test: its name, its command, and the options that it was given.

use std::borrow::Cow;
use std::ffi::OsString;

use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::cli::options::Options;
use crate::command::rank::{self, OneOfMany};
use crate::command::{Command, Launcher};
use crate::record::file_stem;
use crate::record::files::Claim;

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

    /// Which files are this test's.
    pub fn claim(&self) -> Claim<'_> {
        Claim {
            folder: self.env.path(&self.options.log_dir),
            name: &self.name,
            rank: self.rank.map(|rank| rank.rank),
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
