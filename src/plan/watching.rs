//! Whether a watcher is to stand in front of each rank.

use super::Test;
use crate::cli::options::Settings;
use crate::command::Obstacle;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum RankWatching {
    #[default]
    NoJob,
    On,
    /// For this cause.
    Off(&'static str),
    /// The settings ask for watchers, but there can be none, for this cause.
    Refused(&'static str),
}

impl RankWatching {
    pub(super) fn decide(test: &Test, settings: Settings, obstacle: Option<Obstacle>) -> Self {
        let is_gtest = test.options.gtest;
        let wants_lone_stack = settings.crash_stacks == Some(true) && !test.command.debugger;
        let is_demanded = settings.watch_ranks == Some(true);
        let is_needed = settings.rank_logs == Some(true) || settings.crash_stacks == Some(true);
        let is_wanted = is_demanded || is_needed || is_gtest;
        let cause = match obstacle {
            _ if settings.watch_ranks == Some(false) => return Self::Off("watch_ranks is false"),
            // These need a watcher even where there is no launcher.
            Some(Obstacle::NoJob) if is_gtest || wants_lone_stack => return Self::On,
            Some(Obstacle::NoJob) => return Self::NoJob,
            None => return Self::On,
            Some(Obstacle::UnusualLauncher) if is_wanted => return Self::On,
            // Watching changes such a job's verdict, so a wish for logs or stacks is not enough.
            Some(Obstacle::ToleratesFaults) if is_demanded => return Self::On,
            Some(Obstacle::UnusualLauncher) => "this launcher needs watch_ranks = true",
            Some(Obstacle::ToleratesFaults) => "a fault-tolerant job needs watch_ranks = true",
            Some(Obstacle::InTheWay(cause)) => cause,
        };
        if is_wanted { Self::Refused(cause) } else { Self::Off(cause) }
    }

    pub fn why_not(self) -> Option<&'static str> {
        match self {
            Self::Off(cause) | Self::Refused(cause) => Some(cause),
            Self::NoJob | Self::On => None,
        }
    }
}
