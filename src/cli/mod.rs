//! From arguments to a mode.

pub mod options;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use lexopt::Arg::{Long, Short, Value};

use crate::base::error::{Error, Result, did_you_mean};
use options::{Flag, SPECS, Target, bad_value};

#[derive(Default, PartialEq)]
pub enum Mode {
    #[default]
    Test,
    Matrix(PathBuf),
    Report(PathBuf),
    CheckRules,
    Devices,
    Workers,
    ResourceSpec,
    CmakeModule,
    /// For the pytest plugin alone, and so in no manual.
    Serve,
    Help,
    Version,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Format {
    #[default]
    Text,
    Json,
    Junit,
    Markdown,
    Trace,
}

#[derive(Default)]
pub struct Invocation {
    pub mode: Mode,
    pub explain: bool,
    pub format: Format,
    pub tests: Option<PathBuf>,
    pub since: Option<Duration>,
    pub baseline: Option<PathBuf>,
    pub flags: Vec<Flag>,
    pub name: Option<OsString>,
    pub command: Vec<OsString>,
}

/// The flags that have no variable, for suggestions.
const TOOL_FLAGS: &str = "name explain format tests since baseline matrix report check-rules \
                          devices workers resource-spec cmake-module help version";

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Invocation> {
    let mut parser = lexopt::Parser::from_args(arguments);
    let mut call = Invocation::default();
    // `--` before NAME means that there is no NAME, so lexopt must not swallow it.
    while parser.raw_args()?.peek().is_some_and(|word| word != "--") {
        match parser.next()? {
            Some(Value(_)) if call.name.is_some() => {
                return Err(Error::Usage("after --name, put `--` before the command".into()));
            }
            Some(Value(name)) => {
                call.name = Some(name);
                break;
            }
            Some(Short('h') | Long("help")) => return Ok(Invocation::only(Mode::Help)),
            Some(Short('V') | Long("version")) => return Ok(Invocation::only(Mode::Version)),
            Some(Long(flag)) => {
                let flag = flag.to_owned();
                call.take_flag(&flag, &mut parser)?;
            }
            Some(other) => return Err(other.unexpected().into()),
            None => break,
        }
    }
    let mut rest = parser.raw_args()?;
    rest.next_if(|word| word == "--");
    call.command = rest.collect();
    match call.contradiction() {
        Some(cause) => Err(Error::Usage(cause.into())),
        None => Ok(call),
    }
}

impl Invocation {
    fn only(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }

    fn take_flag(&mut self, flag: &str, parser: &mut lexopt::Parser) -> Result<()> {
        match flag {
            "explain" => self.explain = true,
            "name" => self.name = Some(parser.value()?),
            "tests" => self.tests = Some(parser.value()?.into()),
            "baseline" => self.baseline = Some(parser.value()?.into()),
            "since" => {
                let value = parser.value()?;
                let since = options::time(&value);
                self.since = Some(since.map_err(|e| bad_value("--since".into(), &value, e))?);
            }
            "format" => self.format = format(parser.value()?)?,
            "matrix" => self.choose(Mode::Matrix(parser.value()?.into()))?,
            "report" => self.choose(Mode::Report(parser.value()?.into()))?,
            "check-rules" => self.choose(Mode::CheckRules)?,
            "devices" => self.choose(Mode::Devices)?,
            "workers" => self.choose(Mode::Workers)?,
            "resource-spec" => self.choose(Mode::ResourceSpec)?,
            "serve" => self.choose(Mode::Serve)?,
            "cmake-module" => self.choose(Mode::CmakeModule)?,
            _ => {
                let Some(spec) = SPECS.iter().find(|spec| spec.flag == flag) else {
                    let known = SPECS.iter().map(|spec| spec.flag).chain(TOOL_FLAGS.split(' '));
                    let hint = did_you_mean(flag, known).replacen('`', "`--", 1);
                    return Err(Error::Usage(format!("unknown option --{flag}{hint}")));
                };
                let value = match spec.target {
                    Target::Switch(_) => parser.optional_value().unwrap_or_else(|| "1".into()),
                    _ => parser.value()?,
                };
                self.flags.push((spec, value));
            }
        }
        Ok(())
    }

    fn choose(&mut self, mode: Mode) -> Result<()> {
        match std::mem::replace(&mut self.mode, mode) {
            Mode::Test => Ok(()),
            _ => Err(Error::Usage("two tools were asked for in one call".into())),
        }
    }

    /// A flag that would be silently without effect, or a missing command.
    fn contradiction(&self) -> Option<&'static str> {
        let is_test = self.mode == Mode::Test;
        let is_report = matches!(self.mode, Mode::Report(_));
        let runs = matches!(self.mode, Mode::Test | Mode::Matrix(_));
        let takes_list = is_report || self.mode == Mode::CheckRules || (is_test && self.explain);
        let lists = self.tests.is_some();
        [
            (self.explain && !runs, "--explain goes with a test, --tests or --matrix"),
            (lists && !takes_list, "--tests goes with --explain, --check-rules or --report"),
            (self.since.is_some() && !is_report, "--since goes with --report"),
            (self.baseline.is_some() && !is_report, "--baseline goes with --report"),
            (
                !matches!(self.format, Format::Text | Format::Json) && !is_report,
                "the formats junit, markdown and trace go with --report",
            ),
            (
                !is_test && (self.name.is_some() || !self.command.is_empty()),
                "this tool takes no test name or command",
            ),
            (lists && self.name.is_some(), "with --tests, put `--` and no name before a command"),
            (
                is_test && !lists && self.command.is_empty(),
                "no command given: rankshim [OPTIONS] NAME COMMAND, or rankshim -- COMMAND",
            ),
        ]
        .into_iter()
        .find_map(|(holds, cause)| holds.then_some(cause))
    }
}

fn format(value: OsString) -> Result<Format> {
    Ok(match value.to_str() {
        Some("text") => Format::Text,
        Some("json") => Format::Json,
        Some("junit") => Format::Junit,
        Some("markdown") => Format::Markdown,
        Some("trace") => Format::Trace,
        _ => {
            return Err(bad_value(
                "--format".into(),
                &value,
                "text, json, junit, markdown or trace",
            ));
        }
    })
}
