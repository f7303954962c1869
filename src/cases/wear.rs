//! What to do about ranks that a test has left unfit for the next, though it did not fail.

use super::messages::Wear;

/// What earlier tests of the session did to their ranks.
#[derive(Default)]
pub struct History {
    /// The last case's ranks were replaced for their size.
    has_just_grown: bool,
    has_said_no_fork: bool,
}

pub struct Replacement {
    /// For the test that did it.
    pub warning: Option<String>,
    /// The ranks may be unable to end cleanly, which is then no news.
    pub is_in_doubt: bool,
}

impl History {
    /// `wear` has the ranks' complaints about one case.
    pub fn judge(&mut self, wear: &[(usize, Wear)]) -> Option<Replacement> {
        // If new ranks grow as far at once, that is what the suite needs, and replacing them
        // again would only make each test pay for a launch.
        let is_growth_normal = std::mem::take(&mut self.has_just_grown);
        let counts = |(_, wear): &&(_, _)| !(is_growth_normal && matches!(wear, Wear::Grew { .. }));
        let (rank, first) = wear.iter().find(counts)?;
        let what = match first {
            Wear::LeftMessage { source, tag } => {
                format!(
                    "a message from rank {source} to rank {rank}, with tag {tag}, was left on COMM_WORLD"
                )
            }
            Wear::FinalisedMpi => format!("rank {rank} finalised MPI"),
            Wear::Grew { mib } => {
                self.has_just_grown = true;
                format!("the memory of rank {rank} has grown by {mib} MiB")
            }
            Wear::CannotFork(cause) => {
                let warning = (!std::mem::replace(&mut self.has_said_no_fork, true)).then(|| {
                    format!("tests get new processes and not forks, since an import has {cause}")
                });
                return Some(Replacement { warning, is_in_doubt: false });
            }
        };
        let is_in_doubt = wear
            .iter()
            .any(|(_, wear)| matches!(wear, Wear::LeftMessage { .. } | Wear::FinalisedMpi));
        let warning = Some(format!("{what}, so the next test gets new processes"));
        Some(Replacement { warning, is_in_doubt })
    }
}
