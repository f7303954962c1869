//! The watchdog's life: start the command, watch it, rule on it and report.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::events::Events;
use super::launch::{Launch, Report};
use super::output::Tee;
use super::{phase, post_mortem};
use crate::base::sys;
use crate::process::{Front, Tree};
use crate::record::Verdict;
use crate::roster::Roster;
use crate::verdict::{Ending, Judge, Ruling};

impl Launch<'_> {
    /// The whole life of the watchdog.
    pub fn supervise(&self, front: &mut Front<Report>) {
        let Judge { test, plan, .. } = self.judge;
        let mut tee = Tee::new(self.files, plan, test.options.quiet || self.judge.may_retry());
        let started = Instant::now();
        let spawned = self.spawn(&mut tee).inspect(|tree| front.tell_started(tree.root()));
        // The disk's work overlaps the test's start; its first output waits in the pipe.
        if let Some(heading) = self.log_heading {
            tee.log = self.files.start_log(heading);
        }

        let mut events = Events::new(front, tee, plan.timeout().map(|limit| started + limit));
        let (ending, keeps_children) = match spawned {
            Ok(tree) => phase::watch(self, tree, started, &mut events),
            Err(cause) => (Ending::NotStarted(cause), false),
        };
        let (ruling, ranks) = self.rule(&ending, started, &events.tee);
        let post_mortem = self.roster.and_then(|roster| {
            post_mortem::show(roster, self.files, plan, &ruling, &ranks, &mut events.tee)
        });
        let log = events.tee.settle_log();
        self.announce(&ruling, log.as_deref(), &mut events.tee);
        events.front.report(Report {
            ruling,
            ranks,
            post_mortem,
            log: log.map(PathBuf::into_os_string),
            keeps_children,
        });

        events.wait_for_reader(matches!(ending, Ending::Finished { .. }));
        if keeps_children {
            events.log_kept_children();
        } else if events.front.is_gone() {
            for folder in self.session_folder.into_iter().chain(self.roster.map(Roster::path)) {
                let _ = std::fs::remove_dir_all(folder);
            }
        }
    }

    fn spawn(&self, tee: &mut Tee) -> io::Result<Tree> {
        let ours = self.variables.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        for (name, value) in self.judge.test.env.assignments().chain(ours) {
            sys::set_variable(name, value);
        }
        let ends = if self.is_interactive { Vec::new() } else { tee.connect()? };
        let streams = [None, ends.first().map(AsFd::as_fd), ends.last().map(AsFd::as_fd)];
        Tree::spawn(self.argv, streams, self.signals)
    }

    /// Shows or drops the output that was held, and says how the launch ended.
    fn announce(&self, ruling: &Ruling, log: Option<&Path>, tee: &mut Tee) {
        let (Judge { test, attempt, .. }, outcome) = (self.judge, &ruling.outcome);
        if ruling.retry || (test.options.quiet && !outcome.verdict.is_failure()) {
            tee.discard_held();
        }
        tee.release();
        if ruling.retry {
            // No reason here: it may quote the output, which CTest's patterns must not judge.
            tee.show_line(format_args!(
                "rankshim: attempt {attempt}: {}; trying again",
                outcome.verdict
            ));
        } else if let Some(lines) = outcome.closing_lines(test, log)
            // There the cases have the last word.
            && !test.options.gtest
            // Warm ranks are cancelled after any failure, which is no news.
            && !(self.log_heading.is_none() && outcome.verdict == Verdict::Cancelled)
        {
            tee.show_line(lines);
        }
    }
}
