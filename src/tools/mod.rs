//! The modes that do something other than run one test.

pub(crate) mod audit;
pub(crate) mod devices;
pub(crate) mod explain;
pub mod list;
pub mod matrix;
pub(crate) mod report;
