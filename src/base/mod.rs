//! What every other folder uses, and which knows nothing of tests.

pub(crate) mod channel;
pub mod colour;
pub(crate) mod console;
pub mod duration;
pub mod env;
pub(crate) mod error;
pub(crate) mod exit;
mod plural;
pub(crate) mod sort;
#[allow(unsafe_code)]
pub(crate) mod sys;
pub(crate) mod text;
