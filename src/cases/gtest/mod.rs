//! `--gtest`: a verdict for each case of a GoogleTest program, from as few launches as can be.
//!
//! The first launch runs the command as it is, and its watchers pass on the events that each rank
//! streams. Only if cases are left over, or rules may skip some, is the program asked for its list.

mod aftermath;
pub mod board;
pub mod events;
mod follow;
mod ledger;
mod listing;
mod trial;

use std::{fs, io, mem};

use aftermath::Aftermath;
use board::Board;
use ledger::Ledger;
use listing::Listing;
use trial::Trial;

use crate::base::text;
use crate::command::{Launcher, gtest};
use crate::plan::{CaseRules, Plan, Site, Test};
use crate::process::Watchdog;
use crate::record::Verdict;
use crate::roster::GtestLaunch;
use crate::run::{self, CANNOT_WATCH, IfUnfit, Run, Stage, Watching};
use crate::supervise::Report;
use crate::verdict::{Judge, Outcome};

const MOST_BARREN_LAUNCHES: u32 = 6;
const NOT_HEARD: &str = "its events were not heard: it must not stream them elsewhere, and in a \
    container or on another host it must share its loopback and the log folder with rankshim's watcher";

pub(crate) fn run(test: &Test, site: &Site) -> Outcome {
    if test.command.is_listing() {
        return run::only_test(test, site);
    }
    run::carry_out(test, site, IfUnfit::Skip, launch_until_settled)
}

fn launch_until_settled(run: &mut Run, stage: Stage, mut plan: Plan) -> Result<Outcome, Outcome> {
    let test = run.test;
    if test.rank.is_some() {
        return Err(Outcome::error(
            "--gtest starts the ranks again, so it must precede the launcher",
        ));
    }
    let under_slr = (test.command.launcher == Launcher::Slr).then_some("the program starts them");
    if let Some(cause) = plan.why_unwatched().or(under_slr) {
        return Err(Outcome::error(format_args!(
            "--gtest needs watchers, but {CANNOT_WATCH}: {cause}"
        )));
    }
    let rules = stage.site.rules(&test.options, &test.env).map_err(Outcome::error)?;
    let rules = CaseRules::new(test, &rules, stage.site, &ledger::prefix(test), plan.settings)
        .map_err(Outcome::error)?;
    let lists_first = rules.may_skip();
    let ledger = Ledger::new(test, &mut run.case, rules, &plan);
    // These are for the cases, and not for a launch.
    let xfail = plan.xfail.take();
    (plan.settings.timeout, plan.settings.retries) = (None, None);

    let mut session = Session { test, stage, plan, ledger, listing: None, past: Past::default() };
    let stopped_by = session.launch_all(lists_first).err();
    Ok(session.conclude(stopped_by, xfail))
}

struct Session<'a> {
    test: &'a Test,
    stage: Stage<'a>,
    plan: Plan<'a>,
    ledger: Ledger<'a>,
    /// Less the cases that have their verdict.
    listing: Option<Listing>,
    past: Past,
}

/// What the launches so far have shown.
#[derive(Default)]
struct Past {
    launches: u32,
    /// The launches that were not for a list.
    runs: u32,
    /// How many of those in a row have told of no case.
    barren: u32,
    has_run_a_case: bool,
    has_lost_events: bool,
    /// The program overrules the filter that it is given, so a case can be chosen only as a shard.
    has_own_filter: bool,
    /// Why a global set-up skipped every case.
    skip_of_all: Option<String>,
}

impl<'a> Session<'a> {
    fn launch_all(&mut self, lists_first: bool) -> Result<(), Outcome> {
        let command = &self.test.command;
        let fails_fast = gtest::is_on("fail_fast", &command.argv, &command.env);
        let is_whole = !lists_first && self.run_cases(None)?;
        let has_told_nothing = self.ledger.progress() == 0 && self.past.skip_of_all.is_none();
        let may_be_empty_shard = has_told_nothing && listing::shard(command).is_some();
        if !is_whole || may_be_empty_shard {
            self.list_cases()?;
        }
        while !(fails_fast && self.ledger.count(Verdict::is_failure) > 0) {
            let listed = self.listing.as_mut().map(|listing| &mut listing.cases);
            let listed = listed.map_or(&[][..], |cases| {
                self.ledger.sift(cases);
                cases
            });
            let mut choice = self.ledger.next_choice(listed);
            if self.past.has_own_filter {
                choice.truncate(1);
            }
            if choice.is_empty() {
                break;
            }
            self.run_cases(Some(&choice))?;
        }
        Ok(())
    }

    /// Launches the `choice` of cases, or all, and says whether the launch got through them.
    /// It is an error if it got nowhere, so that there is an end to the launches.
    fn run_cases(&mut self, choice: Option<&[String]>) -> Result<bool, Outcome> {
        self.past.runs += 1;
        let watching = self.watch(GtestLaunch::Runs(self.past.runs))?;
        if let Some(names) = choice {
            self.tell_choice(names, &watching).map_err(run::cannot_supervise)?;
        }
        self.ledger.solo = choice.filter(|names| names.len() == 1).map(|names| names[0].clone());
        let before = self.ledger.progress();

        let has_launcher = self.test.command.launcher.is_external();
        let size = if has_launcher { self.test.command.ranks } else { Some(1) };
        let mut board = Board::new(size, has_launcher);
        board.chosen = choice.map(|names| names.iter().cloned().collect());
        let judge = Judge { test: self.test, plan: &self.plan, attempt: 1 };
        let mut watchdog = self.stage.launch(judge, self.ledger.run, Some(&watching))?;
        let was_cut = follow::follow(&mut watchdog, &watching.roster, &mut board, &mut self.ledger);
        let (outcome, post_mortem) = self.wait_for_end(watchdog)?;

        self.ledger.post_mortem = post_mortem;
        if board.has_ignored_choice() {
            return self.turn_to_shards(board, outcome).map(|()| false);
        }
        if self.repeats_for_lost_events(&mut board, &outcome) {
            let failed = board.open.into_values().filter(Trial::has_failed);
            failed.for_each(|trial| self.ledger.take(trial));
            return Ok(false);
        }
        self.take_skip_of_all(&mut board, choice.unwrap_or_default())?;
        // Watchers that the launcher kills may take the last events with them.
        let ends = || board.ranks.iter().map(|rank| &rank.life.end);
        let were_killed = !was_cut && ends().len() > 0 && ends().all(Option::is_none);
        let barren = if board.has_heard_of_a_case() { 0 } else { self.past.barren + 1 };
        self.past.barren = barren;
        let is_silent = !board.ranks.iter().any(|rank| rank.has_begun);
        if (is_silent && !were_killed) || (were_killed && barren > MOST_BARREN_LAUNCHES) {
            return Err(board.troubles.pop().unwrap_or_else(|| unheard(outcome)));
        }
        let is_whole = Aftermath { board, ledger: &mut self.ledger, outcome, was_cut }.settle();
        match (self.ledger.progress() > before, choice) {
            (false, None) if is_whole => Ok(true),
            (false, _) => Err(self.ledger.unexplained.take().unwrap_or_else(|| {
                Outcome::error("a launch ran none of the cases that were left")
            })),
            (true, _) => Ok(is_whole),
        }
    }

    fn tell_choice(&self, names: &[String], watching: &Watching) -> io::Result<()> {
        let listing = self.listing.as_ref().filter(|_| self.past.has_own_filter);
        if let Some(shard) = listing.and_then(|listing| listing.shard_of_one(&names[0])) {
            return fs::write(watching.roster.path().join(GtestLaunch::SHARD), shard);
        }
        // A filter cannot escape its own separators.
        let patterns = names.iter().map(|name| name.replace(['-', ':'], "?"));
        let flags = format!("--gtest_filter={}\n", text::join(patterns, ":"));
        fs::write(watching.roster.path().join(GtestLaunch::CHOICE), flags)
    }

    /// After a launch that ran cases which it was not asked for. Those that it was still count.
    fn turn_to_shards(&mut self, mut board: Board, outcome: Outcome) -> Result<(), Outcome> {
        if self.ledger.solo.take().is_some() {
            // The case was not alone after all, so it is in doubt still.
            board.open.retain(|_, trial| !trial.is_in_doubt());
        }
        self.past.has_run_a_case = true;
        Aftermath { board, ledger: &mut self.ledger, outcome, was_cut: true }.settle();
        match mem::replace(&mut self.past.has_own_filter, true) {
            false => Ok(()),
            true => Err(Outcome::error(
                "the program ran cases that it was not asked for, whether by filter or by shard",
            )),
        }
    }

    /// A rank that ran unheard fails the run, unless the launch passed and is the first such.
    fn repeats_for_lost_events(&mut self, board: &mut Board, outcome: &Outcome) -> bool {
        let Some(rank) = board.ranks.iter().find(|rank| rank.was_not_heard()) else { return false };
        let trouble = format!("{}GoogleTest ran, but {NOT_HEARD}", board.label(rank));
        board.troubles.insert(0, Outcome::error(trouble));
        outcome.verdict.is_pass() && !mem::replace(&mut self.past.has_lost_events, true)
    }

    /// A global set-up that skips only after cases have run may be tripping over what they left.
    fn take_skip_of_all(&mut self, board: &mut Board, choice: &[String]) -> Result<(), Outcome> {
        self.past.has_run_a_case |= board.has_heard_of_a_case();
        let Some(reason) = board.skip_of_all.take().filter(|_| !board.has_heard_of_a_case()) else {
            return Ok(());
        };
        if self.past.has_run_a_case {
            let cause = "a global set-up that had passed skipped all cases on a later launch";
            return Err(Outcome::error(format_args!("{cause}: {reason}")));
        }
        self.ledger.skip(choice, &reason);
        self.past.skip_of_all = Some(reason);
        Ok(())
    }

    fn list_cases(&mut self) -> Result<(), Outcome> {
        let watching = self.watch(GtestLaunch::Lists)?;
        let mut plan = Plan::default();
        plan.settings.timeout = self.ledger.timeout_outside_cases;
        let judge = Judge { test: self.test, plan: &plan, attempt: 1 };
        let watchdog = self.stage.launch(judge, self.ledger.run, Some(&watching))?;
        let (outcome, _) = self.wait_for_end(watchdog)?;
        let listing = Listing::read(&watching.roster.lives(), &self.test.command);
        self.listing = Some(listing.ok_or_else(|| match outcome.verdict.is_pass() {
            true => Outcome::error(
                "the program wrote no list under --gtest_list_tests; does it overrule --gtest_output?",
            ),
            false => outcome.with_remark("that was under --gtest_list_tests"),
        })?);
        Ok(())
    }

    fn watch(&mut self, launch: GtestLaunch) -> Result<Watching, Outcome> {
        self.stage.signals.check().map_err(Outcome::cancelled)?;
        self.past.launches += 1;
        if self.past.launches == 1 {
            self.ledger.run.begin_attempt(self.test, &self.plan);
        } else {
            self.ledger.run.continue_log();
        }
        Watching::begin(self.test, &self.plan, self.ledger.run, Some(launch))
            .map_err(|cause| Outcome::error(format_args!("{CANNOT_WATCH}: {cause}")))
    }

    /// Gives the launch's outcome, and what was shown of ranks that crashed.
    fn wait_for_end(
        &mut self,
        mut watchdog: Watchdog<Report>,
    ) -> Result<(Outcome, Option<String>), Outcome> {
        let report = self.stage.report_of(&mut watchdog)?;
        let signals = self.stage.signals;
        self.ledger.run.end_attempt(&report.ruling, report.log.map(Into::into), signals);
        watchdog.finish(report.keeps_children);
        signals.check().map_err(Outcome::cancelled)?;
        Ok((report.ruling.outcome, report.post_mortem))
    }

    /// The outcome of the whole run.
    fn conclude(mut self, stopped_by: Option<Outcome>, xfail: Option<&'a str>) -> Outcome {
        let (test, ledger) = (self.test, &mut self.ledger);
        if let Some(stop) = &stopped_by {
            let listed = self.listing.as_ref().map_or(&[][..], |listing| &listing.cases);
            let unrun = Outcome::error("it was not run to its end, since the run had to stop");
            ledger.abandon(listed, if stop.verdict == Verdict::Cancelled { stop } else { &unrun });
        }
        ledger.show_summary(self.past.launches);
        let (all, failed) = (ledger.count(|_| true), ledger.count(Verdict::is_failure));
        let of_cases =
            ledger.outcome().unwrap_or_else(|| match (self.past.skip_of_all, self.listing) {
                (Some(reason), _) => Outcome::skipped(test, reason),
                (_, Some(Listing { total: 1.., .. })) => {
                    Outcome::skipped(test, "this shard has no case")
                }
                _ => Outcome::failed("no case was run; does the filter match any?"),
            });
        let mut troubles =
            ledger.troubles.drain(..).chain(ledger.unexplained.take()).chain(stopped_by);
        // A signal would read as a crash of the run, though its cases have their verdicts.
        let as_failure = |trouble: Outcome| match trouble.verdict {
            Verdict::Crashed if all > 0 => {
                Outcome { reason: trouble.reason, ..Outcome::failed("") }
            }
            _ => trouble,
        };
        let outcome = match (troubles.next().map(as_failure), &of_cases.reason) {
            (Some(trouble), _) if failed == 0 => trouble,
            (Some(trouble), Some(reason)) if trouble.verdict.is_failure() => {
                trouble.with_remark(reason)
            }
            _ => of_cases,
        };
        // A rule that took the cases has had its word.
        self.plan.xfail = xfail.filter(|_| !ledger.has_xfail);
        let judge = Judge { test, plan: &self.plan, attempt: 1 };
        judge.rule_on_endings(&[outcome]).outcome
    }
}

/// The outcome of a launch of which no rank sent an event.
fn unheard(outcome: Outcome) -> Outcome {
    match outcome.verdict.is_pass() {
        true => Outcome::error(format_args!("no rank ran GoogleTest's cases, or {NOT_HEARD}")),
        false => outcome,
    }
}
