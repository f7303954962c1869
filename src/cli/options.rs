//! The settings that a flag or a variable can give.

use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU8, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::base::duration;
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::base::exit::Exit;
use crate::machine::Vendor;

/// A need for GPUs that the user stated.
#[derive(Clone, Copy)]
pub enum StatedNeed {
    Exactly(usize),
    RanksPerGpu(NonZeroUsize),
}

/// The settings that a rule can give too.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub keep_children: Option<bool>,
    pub skip_on_exit: Option<NonZeroU8>,
    pub need: Option<StatedNeed>,
    pub watch_ranks: Option<bool>,
    pub rank_logs: Option<bool>,
    pub crash_stacks: Option<bool>,
}

impl Settings {
    pub fn or(self, weaker: Self) -> Self {
        Self {
            timeout: self.timeout.or(weaker.timeout),
            retries: self.retries.or(weaker.retries),
            keep_children: self.keep_children.or(weaker.keep_children),
            skip_on_exit: self.skip_on_exit.or(weaker.skip_on_exit),
            need: self.need.or(weaker.need),
            watch_ranks: self.watch_ranks.or(weaker.watch_ranks),
            rank_logs: self.rank_logs.or(weaker.rank_logs),
            crash_stacks: self.crash_stacks.or(weaker.crash_stacks),
        }
    }
}

#[derive(Clone, Default)]
pub struct Options {
    pub rules: Option<PathBuf>,
    pub backend: Option<String>,
    pub log_dir: Option<PathBuf>,
    /// Where the default log folder goes, in place of the working folder. No flag sets it.
    pub default_log_root: Option<PathBuf>,
    /// In bytes; `None` is no limit.
    pub max_log: Option<u64>,
    pub quiet: bool,
    pub no_banner: bool,
    pub kill_after: Duration,
    pub skip_code: u8,
    pub per_gpu: Option<NonZeroUsize>,
    pub no_place: bool,
    pub expect_gpus: Option<usize>,
    pub run_skipped: bool,
    pub gtest: bool,
    pub vendor: Option<Vendor>,
    /// The variable in which the CMake module passes the test's properties.
    pub ctest_properties: Option<String>,
    /// These beat rules, which beat `from_variables`.
    pub from_flags: Settings,
    pub from_variables: Settings,
}

/// Stores a value, or says what was expected in its place.
pub type Setter<T> = fn(&mut T, &OsStr) -> Result<(), &'static str>;

pub enum Target {
    Switch(fn(&mut Options, bool)),
    Value(Setter<Options>),
    /// A value that a rule can give too, under this key.
    Setting(&'static str, Setter<Settings>),
}

pub struct Spec {
    pub flag: &'static str,
    /// Weakest first.
    variables: &'static [&'static str],
    pub target: Target,
}

/// A flag as it was given.
pub type Flag = (&'static Spec, OsString);

const fn spec(flag: &'static str, variables: &'static [&'static str], target: Target) -> Spec {
    Spec { flag, variables, target }
}

const ANY_COUNT: &str = "a whole number";
const POSITIVE: &str = "a whole number above 0";

#[rustfmt::skip]
pub static SPECS: [Spec; 23] = {
    use StatedNeed::{Exactly, RanksPerGpu};
    use Target::{Setting, Switch, Value};
    [
        spec("rules", &["RANKSHIM_RULES"], Value(|o, v| put(&mut o.rules, path(v).map(Some)))),
        spec("backend", &["RANKSHIM_BACKEND"], Value(|o, v| put(&mut o.backend, parse(v, "a name").map(Some)))),
        spec("log-dir", &["LOG_DIR", "ROCSHMEM_TEST_LOG_DIR", "RANKSHIM_LOG_DIR"], Value(|o, v| put(&mut o.log_dir, path(v).map(Some)))),
        spec("max-log", &["RANKSHIM_MAX_LOG"], Value(|o, v| put(&mut o.max_log, log_limit(v)))),
        spec("quiet", &["RANKSHIM_QUIET"], Switch(|o, on| o.quiet = on)),
        spec("no-banner", &["RANKSHIM_NO_BANNER"], Switch(|o, on| o.no_banner = on)),
        spec("timeout", &["RANKSHIM_TIMEOUT"], Setting("timeout", |s, v| put(&mut s.timeout, time(v).map(Some)))),
        spec("kill-after", &["RANKSHIM_KILL_AFTER"], Value(|o, v| put(&mut o.kill_after, time(v)))),
        spec("retries", &["RANKSHIM_RETRIES"], Setting("retries", |s, v| put(&mut s.retries, parse(v, ANY_COUNT).map(Some)))),
        spec("keep-children", &["RANKSHIM_KEEP_CHILDREN"], Switch(|o, on| o.from_flags.keep_children = Some(on))),
        spec("no-watch-ranks", &["RANKSHIM_NO_WATCH_RANKS"], Switch(|o, on| o.from_flags.watch_ranks = Some(!on))),
        spec("rank-logs", &["RANKSHIM_RANK_LOGS"], Switch(|o, on| o.from_flags.rank_logs = Some(on))),
        spec("crash-stacks", &["RANKSHIM_CRASH_STACKS"], Switch(|o, on| o.from_flags.crash_stacks = Some(on))),
        spec("skip-code", &["RANKSHIM_SKIP_CODE"], Value(|o, v| put(&mut o.skip_code, parse(v, "an exit code from 0 to 255")))),
        spec("skip-on-exit", &["RANKSHIM_SKIP_ON_EXIT"], Setting("skip_on_exit", |s, v| put(&mut s.skip_on_exit, parse(v, "an exit code from 1 to 255").map(Some)))),
        spec("ranks-per-gpu", &["RANKSHIM_RANKS_PER_GPU"], Setting("ranks_per_gpu", |s, v| put(&mut s.need, parse(v, POSITIVE).map(RanksPerGpu).map(Some)))),
        spec("gpus", &["RANKSHIM_GPUS"], Setting("need_gpus", |s, v| put(&mut s.need, parse(v, ANY_COUNT).map(Exactly).map(Some)))),
        spec("per-gpu", &["RANKSHIM_PER_GPU"], Value(|o, v| put(&mut o.per_gpu, parse(v, POSITIVE).map(Some)))),
        spec("no-place", &["RANKSHIM_NO_PLACE"], Switch(|o, on| o.no_place = on)),
        spec("expect-gpus", &["RANKSHIM_EXPECT_GPUS"], Value(|o, v| put(&mut o.expect_gpus, parse(v, ANY_COUNT).map(Some)))),
        spec("run-skipped", &["RANKSHIM_RUN_SKIPPED"], Switch(|o, on| o.run_skipped = on)),
        spec("gtest", &["RANKSHIM_GTEST"], Switch(|o, on| o.gtest = on)),
        spec("ctest-properties", &[], Value(|o, v| put(&mut o.ctest_properties, parse(v, "a variable's name").map(Some)))),
    ]
};

impl Options {
    pub fn resolve(flags: &[Flag], env: &Env) -> Result<Self> {
        let (options, mistake) = Self::resolve_what_is_valid(flags, env);
        mistake.map_or(Ok(options), Err)
    }

    /// The options without the bad values, and the first of those.
    pub fn resolve_what_is_valid(flags: &[Flag], env: &Env) -> (Self, Option<Error>) {
        let mut options = Self {
            max_log: Some(2 << 30),
            kill_after: Duration::from_secs(5),
            skip_code: Exit::DEFAULT_SKIP_CODE,
            ..Self::default()
        };
        let set_vendor =
            |value: &OsStr| put(&mut options.vendor, parse(value, Vendor::EXPECTED).map(Some));
        let mut mistake = variable(env, "RANKSHIM_VENDOR", set_vendor).err();
        for spec in &SPECS {
            for name in spec.variables {
                mistake = mistake.or(variable(env, name, |value| options.set(spec, value)).err());
            }
        }
        options.from_variables = std::mem::take(&mut options.from_flags);
        for (spec, value) in flags {
            let expected = options.set(spec, value).err();
            mistake =
                mistake.or(expected.map(|what| bad_value(format!("--{}", spec.flag), value, what)));
        }
        (options, mistake)
    }

    fn set(&mut self, spec: &Spec, value: &OsStr) -> Result<(), &'static str> {
        match spec.target {
            Target::Value(set) => set(self, value),
            Target::Setting(_, set) => set(&mut self.from_flags, value),
            Target::Switch(set) => {
                let is_off =
                    ["0", "false", "no", "off"].iter().any(|w| value.eq_ignore_ascii_case(w));
                set(self, !is_off);
                Ok(())
            }
        }
    }
}

/// Parses a variable, if it is set, and names it in the error.
pub fn variable<T>(
    env: &Env,
    name: &str,
    parse: impl FnOnce(&OsStr) -> Result<T, &'static str>,
) -> Result<Option<T>> {
    let parsed = |value: OsString| parse(&value).map_err(|e| bad_value(name.into(), &value, e));
    env.get(name).map(parsed).transpose()
}

pub fn bad_value(origin: String, value: &OsStr, expected: &'static str) -> Error {
    Error::Value { origin, value: value.to_string_lossy().into_owned(), expected }
}

fn put<T>(slot: &mut T, value: Result<T, &'static str>) -> Result<(), &'static str> {
    *slot = value?;
    Ok(())
}

pub fn parse<T: FromStr>(value: &OsStr, expected: &'static str) -> Result<T, &'static str> {
    let text = value.to_str().map(str::trim).filter(|text| !text.is_empty());
    text.and_then(|text| text.parse().ok()).ok_or(expected)
}

pub fn time(value: &OsStr) -> Result<Duration, &'static str> {
    value.to_str().and_then(duration::parse).ok_or(duration::EXPECTED)
}

fn path(value: &OsStr) -> Result<PathBuf, &'static str> {
    if value.is_empty() { Err("a path") } else { Ok(value.into()) }
}

/// A size in bytes, whose units are powers of 1024 however they are spelt. 0 is no limit.
pub fn log_limit(value: &OsStr) -> Result<Option<u64>, &'static str> {
    const EXPECTED: &str = "a size of at least 1K, such as 500K, 8M or 2G, or 0 for no limit";
    let text = value.to_str().ok_or(EXPECTED)?.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit: u64 = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return Err(EXPECTED),
    };
    match parse::<f64>(number.as_ref(), EXPECTED)? * unit as f64 {
        // A size that is only too small to tell from 0 must not lift the limit.
        0.0 if !number.contains(|c| matches!(c, '1'..='9')) => Ok(None),
        bytes @ 1024.0.. => Ok(Some(bytes as u64)),
        _ => Err(EXPECTED),
    }
}
