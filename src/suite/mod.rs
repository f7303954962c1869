//! Tools that work on many tests at once.

pub(crate) mod audit;
pub mod list;
pub mod matrix;
pub(crate) mod report;
