//! Running one test, as the front process sees it: record, plan, placement, attempts, record.

mod placement;

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::time::{Instant, SystemTime};

use placement::Placement;

use crate::base::exit::Exit;
use crate::base::{console, text};
use crate::command::Launcher;
use crate::plan::Plan;
use crate::plan::{Facts, Site, Test};
use crate::process::{Signals, Watchdog};
use crate::record::files::Files;
use crate::record::{Moment, Record, Verdict};
use crate::supervise::{Attempt, Report};
use crate::verdict::{Judge, Outcome};

pub fn test(test: &Test, site: &Site) -> Outcome {
    console::speak_of_test(&test.name());
    if test.command.is_listing() {
        let argv = &test.command.argv;
        let cause = std::process::Command::new(&argv[0]).args(&argv[1..]).exec();
        let outcome = Outcome::not_started(&argv[0], &cause);
        console::note(outcome.reason.as_deref().unwrap_or_default());
        return outcome;
    }
    Run::begin(test).decide(site, Outcome::skipped)
}

/// A run whose record says `running`. It is begun before anything that could hang or be killed,
/// so that an earlier pass is never left standing.
pub struct Run<'a> {
    test: &'a Test,
    files: Files,
    record: Record,
    started: Instant,
}

impl<'a> Run<'a> {
    pub fn begin(test: &'a Test) -> Self {
        let record = Record {
            started: Some(Moment(SystemTime::now())),
            command: text::strings(&test.command.argv),
            ranks: test.ranks(),
            rank: test.rank.map(|rank| rank.rank),
            ..Record::new(test.name().into(), Verdict::Running)
        };
        let mut files = Files::claim(test.claim());
        files.write_record(&record);
        Self { test, files, record, started: Instant::now() }
    }

    /// Plans the test and acts on the plan. `unfit` is what becomes of a test that lacks GPUs.
    pub fn decide(mut self, site: &Site, unfit: fn(&Test, String) -> Outcome) -> Outcome {
        let test = self.test;
        let rules = match site.rules(&test.options, &test.env) {
            Ok(rules) => rules,
            Err(error) => return self.end_unrun(Outcome::error(error)),
        };
        let facts = match Facts::gather(test, &rules, site) {
            Ok(facts) => facts,
            Err(error) => return self.end_unrun(Outcome::error(error)),
        };
        self.record.backend = Some(facts.backend().into());
        if !test.options.no_banner {
            console::say(banner(&facts));
        }
        let plan = match Plan::decide(&facts) {
            Ok(plan) => plan,
            Err(error) => return self.end_unrun(Outcome::error(error)),
        };
        match (plan.skip, plan.reason_to_skip()) {
            (Some(reason), _) => self.end_unrun(Outcome::skipped(test, reason.into())),
            (None, Some(shortage)) => self.end_unrun(unfit(test, shortage.into())),
            (None, None) => {
                plan.caveat().inspect(|caveat| console::note(caveat));
                self.record.ignored_skip = plan.ignored_skip.map(String::from);
                self.carry_out(&plan, site).unwrap_or_else(|cause| {
                    self.end_unrun(Outcome::error(format_args!(
                        "cannot supervise the test: {cause}"
                    )))
                })
            }
        }
    }

    /// Ends a run whose verdict no watchdog has announced.
    pub fn end_unrun(&mut self, outcome: Outcome) -> Outcome {
        let outcome = outcome.never_as_skip(self.test.options.skip_code);
        outcome
            .closing_lines(
                self.test,
                self.record.log.as_ref().map(|_| self.files.log_path()).as_deref(),
            )
            .inspect(|lines| console::say(lines));
        self.write_outcome(&outcome);
        outcome
    }

    fn carry_out(&mut self, plan: &Plan, site: &Site) -> io::Result<Outcome> {
        let (test, machine) = (self.test, &site.machine);
        let is_interactive = test.command.debugger && io::stdin().is_terminal();
        let mut signals = Signals::catch()?;
        let mut placement = match Placement::take(test, plan, machine, &signals) {
            Ok(placement) => placement,
            Err(signal) => return Ok(self.end_unrun(Outcome::cancelled(signal))),
        };
        signals.leave_keyboard_alone = is_interactive;
        let argv = test.command.argv_forwarding(&plan.set_env, &test.env);
        let heading = format!("# {}\n{}", text::shell_line(&argv), placement.log_lines());
        let variables: Vec<_> = placement.variables().collect();
        // Time spent waiting for GPUs is not the test's.
        (self.started, self.record.started) = (Instant::now(), Some(Moment(SystemTime::now())));
        self.record.command = text::strings(&argv);
        self.record.gpus = placement.gpus.clone();
        let retries = plan.settings.retries.filter(|_| !is_interactive).unwrap_or(0);
        loop {
            self.record.attempts += 1;
            let attempt = Attempt {
                judge: Judge { test, plan, machine, attempt: self.record.attempts },
                argv: &argv,
                files: &self.files,
                log_heading: &heading,
                variables: &variables,
                session_folder: placement.session_folder(),
                signals: &signals,
                may_retry: self.record.attempts <= retries,
                is_interactive,
            };
            let mut watchdog = Watchdog::start(&signals, |front| attempt.supervise(front))?;
            // The record says `running` already; the details are added while the test starts.
            self.record.log = Some(absolute(self.files.log_path()));
            self.files.write_record(&self.record);
            let Some(Report { outcome, retry, has_log, lingers }) = watchdog.report() else {
                let killed = || Outcome::error("the watchdog was killed, so the test was ended");
                let outcome = watchdog.finish(false).map_or_else(killed, Outcome::cancelled);
                return Ok(self.end_unrun(outcome));
            };
            self.files.restore_record();
            self.record.log.take_if(|_| !has_log);
            if retry {
                if let Some(signal) = watchdog.finish(false) {
                    return Ok(self.end_unrun(Outcome::cancelled(signal)));
                }
                self.files.retire_log(true);
                self.record.log = None;
                continue;
            }
            // The record and the GPUs do not wait for a slow reader.
            let outcome = watchdog.cancelled().map_or(outcome, Outcome::cancelled);
            self.write_outcome(&outcome);
            if lingers {
                placement.keep_session_folder();
            }
            drop(placement);
            return Ok(match watchdog.finish(lingers) {
                Some(signal) if outcome.verdict != Verdict::Cancelled => {
                    self.end_unrun(Outcome::cancelled(signal))
                }
                _ => outcome,
            });
        }
    }

    fn write_outcome(&mut self, outcome: &Outcome) {
        let record = &mut self.record;
        (record.verdict, record.reason) = (outcome.verdict, outcome.reason.clone());
        (record.exit_code, record.signal) = match outcome.exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(signal) => (None, Some(signal)),
        };
        record.duration_s = Some(self.started.elapsed().as_micros() as f64 / 1e6);
        self.files.write_record(record);
    }
}

fn absolute(path: std::path::PathBuf) -> String {
    std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned()
}

fn banner(facts: &Facts) -> String {
    let command = &facts.test.command;
    let launcher = match command.launcher {
        Launcher::None => "none",
        Launcher::Slr => "SLR",
        _ => "MPI",
    };
    let executable = command.executable().unwrap_or("<not found>".as_ref()).display();
    format!(
        "Test: {} (Launcher: {launcher}, Backend: {}, Executable: {executable})",
        facts.test.name(),
        facts.backend()
    )
}
