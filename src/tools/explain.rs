//! `--explain`: the plan, shown and not carried out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::base::exit::Exit;
use crate::base::{console, text};
use crate::cli::options::Options;
use crate::cli::{Format, Invocation};
use crate::command::{Launcher, rank};
use crate::plan::fit::Fit;
use crate::plan::{Facts, Need, Plan, Site, Test, allocated_gpus};
use crate::rules::Origin;
use crate::tools::list;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum Action {
    Run,
    Skip,
    #[default]
    Error,
}

impl From<Action> for &str {
    fn from(action: Action) -> Self {
        ["run", "skip", "error"][action as usize]
    }
}

#[derive(Default, Serialize)]
pub struct Explanation<'a> {
    pub name: Cow<'a, str>,
    launcher: Launcher,
    executable: Option<Cow<'a, str>>,
    ranks: Option<usize>,
    remote: bool,
    rank_env: BTreeMap<String, String>,
    backend: Option<String>,
    gpus_needed: Option<usize>,
    gpus_available: Option<usize>,
    pub action: Action,
    pub reason: Option<String>,
    xfail: Option<String>,
    timeout: Option<f64>,
    rules: Vec<Origin>,
    retries: u32,
    /// Whether a rule judges the output.
    watches_output: bool,
    watches_ranks: bool,
    /// Why a launcher's ranks will not be watched.
    unwatched_reason: Option<&'static str>,
    /// Which rank the asking process is, if a launcher started it.
    own_rank: Option<usize>,
    pub command: Vec<String>,
    log: Option<String>,
    /// Whether the skip is for lack of GPUs.
    #[serde(skip)]
    pub unfit: bool,
}

impl<'a> Explanation<'a> {
    pub fn of(test: &'a Test, site: &Site) -> Result<Self> {
        let rules = site.rules(&test.options, &test.env)?;
        let facts = Facts::gather(test, &rules, site)?;
        let command = &test.command;
        let mut shown = Self {
            name: test.name(),
            launcher: command.launcher,
            executable: command.executable().map(|word| word.to_string_lossy()),
            ranks: test.ranks(),
            remote: command.remote,
            rank_env: command.rank_env.clone(),
            backend: Some(facts.backend().into()),
            own_rank: rank::own(&test.env),
            command: text::strings(&command.argv),
            log: Some(test.claim().log_path().to_string_lossy().into()),
            ..Self::default()
        };
        if test.is_listing() {
            let reason = Some("a listing run is passed straight through".into());
            shown = Self { action: Action::Run, reason, ..shown };
        } else {
            match Plan::decide(&facts) {
                Ok(plan) => shown.add(&plan, test, site),
                Err(error @ (Error::Machine(_) | Error::WrongLauncher(_))) => {
                    shown.reason = Some(error.to_string());
                }
                Err(error) => return Err(error),
            }
        }
        shown.gpus_available = shown.gpus_available.or_else(|| match command.remote {
            true => allocated_gpus(&test.env),
            false => site.machine.gpus(&command.env, test.options.vendor).count(),
        });
        Ok(shown)
    }

    fn add(&mut self, plan: &Plan, test: &Test, site: &Site) {
        // A plan to skip by rule never got as far as the need.
        let had_it_run = plan.skip.and_then(|_| {
            let need = Need::gather(test, plan.settings.need, &plan.set_env, &site.machine)?;
            Fit::decide(test, &need).ok()
        });
        let fit = had_it_run.as_ref().unwrap_or(&plan.fit);
        self.gpus_needed = fit.needed;
        self.gpus_available = fit.available;
        self.reason = plan.reason_to_skip().map(String::from);
        self.action = if self.reason.is_some() { Action::Skip } else { Action::Run };
        self.unfit = self.reason.is_some() && plan.skip.is_none();
        self.reason = self.reason.take().or_else(|| plan.caveat());
        self.xfail = plan.xfail.map(String::from);
        self.retries = plan.settings.retries.unwrap_or(0);
        self.watches_output = plan.watches_output();
        if self.action == Action::Run && self.launcher.is_external() {
            self.watches_ranks = plan.watches_ranks();
            self.unwatched_reason = plan.why_unwatched();
        }
        self.timeout = plan.timeout().map(|timeout| timeout.as_secs_f64());
        self.rules = plan.rules.iter().map(|origin| (*origin).clone()).collect();
        if !plan.set_env.is_empty() {
            self.rank_env
                .extend(plan.set_env.iter().map(|(name, value)| ((*name).into(), (*value).into())));
            self.command = text::strings(&test.command.argv_forwarding(&plan.set_env, &test.env));
        }
    }

    /// `skip NAME (REASON)`
    pub fn headline(&self) -> String {
        let xfail = self.xfail.as_ref().map(|reason| format!("expected to fail: {reason}"));
        let remark = self.reason.clone().or(xfail).map(|remark| format!(" ({remark})"));
        format!("{:5} {}{}", <&str>::from(self.action), self.name, remark.unwrap_or_default())
    }

    fn write_in_full(&self, out: &mut dyn Write) -> io::Result<()> {
        let number = |number: Option<usize>| number.map_or("unknown".into(), |n| n.to_string());
        let filled = |text: String| Some(text).filter(|text| !text.is_empty());
        let variables = self.rank_env.iter().map(|(name, value)| format!("{name}={value}"));
        let place = if self.remote { "may be on other hosts" } else { "on this host" };
        let watched = match self.unwatched_reason {
            Some(reason) => Some(format!("no: {reason}")),
            None => self.watches_ranks.then(|| "yes".into()),
        };
        let rows = [
            ("command", Some(text::shell_line(&self.command))),
            ("launcher", Some(<&str>::from(self.launcher).into())),
            ("executable", Some(self.executable.as_deref().unwrap_or("unknown").into())),
            ("ranks", Some(format!("{}, {place}", number(self.ranks)))),
            ("ranks watched", watched),
            ("variables", filled(text::shell_line(&variables.collect::<Vec<_>>()))),
            ("backend", self.backend.clone()),
            ("GPUs needed", self.gpus_needed.map(|gpus| gpus.to_string())),
            ("GPUs available", Some(number(self.gpus_available))),
            ("timeout", self.timeout.map(|seconds| format!("{seconds}s"))),
            ("xfail", self.xfail.clone()),
            ("rules", filled(text::join(&self.rules, ", "))),
        ];
        let rows: Vec<_> =
            rows.into_iter().filter_map(|(key, value)| Some([key.into(), value?])).collect();
        write!(out, "{}\n{}", self.headline(), text::table(&rows))
    }
}

pub fn print(call: &Invocation, site: &Site) -> Result<Exit> {
    let env = Env::default();
    let options = Options::resolve(&call.flags, &env)?;
    let Some(list) = &call.tests else {
        let test = Test::new(call.name.clone(), call.command.clone(), env, options)?;
        let shown = Explanation::of(&test, site)?;
        return console::output(|out| match call.format {
            Format::Json => console::json_line(out, &shown),
            _ => shown.write_in_full(out),
        });
    };
    // Bad rules are an error even if the list is empty.
    site.rules(&options, &env)?;
    let mut lines = Vec::new();
    for listed in list::read(list)? {
        let test = listed.into_test(call, &options)?;
        let shown = Explanation::of(&test, site)?;
        let written = match call.format {
            Format::Json => console::json_line(&mut lines, &shown),
            _ => writeln!(lines, "{}", shown.headline()),
        };
        written.expect("writing to memory");
    }
    console::output(|out| out.write_all(&lines))
}
