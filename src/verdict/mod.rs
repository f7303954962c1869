//! From how a case ended, and what its output showed, to a verdict and an exit code.
//!
//! A case has a part on each rank that we can tell apart. A plain command is one part, whose
//! outcome comes from its launch's [`Ending`] and, if they were watched, from its [`Ranks`].
//! The [`Judge`] rules on the parts together.

mod as_ctest;
mod ending;
mod findings;
mod judge;
mod lines;
mod outcome;
mod ranks;

pub(crate) use ending::Ending;
pub(crate) use findings::Findings;
pub(crate) use judge::{Judge, Ruling};
pub use lines::Lines;
pub(crate) use outcome::Outcome;
pub(crate) use ranks::{RankFindings, Ranks};
